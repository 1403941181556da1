"""The profiler, and the count of memory."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import secant as sc


def calls(profile):
    return {(kernel.name, kernel.shapes): kernel.calls for kernel in profile.kernels}


def test_eager_ops_count_only_inside_the_block():
    x = sc.ones(3)
    x + x
    with sc.profile() as profile, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: x + x, range(100)))
    x + x
    assert calls(profile) == {("add", "float32[3] float32[3] -> float32[3]"): 100}


def test_fused_kernels_have_their_ops_and_actual_shapes():
    f = sc.jit(lambda x: sc.sort(sc.exp(x) * 2))
    inputs = [sc.ones(size) for size in (3, 4, 5)]
    expected = [f(x).tolist() for x in inputs]
    traces = f.trace_count
    with sc.profile() as profile:
        assert [f(x).tolist() for x in inputs] == expected
    assert calls(profile)["exp, multiply", "float32[5] -> float32[5]"] == 1
    assert any("sort" in kernel.name for kernel in profile.kernels) and f.trace_count == traces
    assert "exp, multiply" in str(profile) and "not shown" in profile.table(1)


def test_the_time_goes_to_the_kernel_that_took_it():
    with sc.extend.primitive("slow", lambda x: x, lambda x: time.sleep(0.05) or x) as slow, sc.profile() as profile:
        sc.jit(lambda x: sc.exp(slow(x + 1)))(np.ones(3))
    first, *others = profile.kernels
    assert first.name == "slow" and first.is_compiled and first.seconds >= 0.05 > sum(k.seconds for k in others)


@pytest.mark.parametrize("transform", [sc.jit, lambda f: f])
def test_every_turn_of_a_long_loop_counts(transform):
    f = transform(lambda x: sc.scan(lambda x, _: (sc.cos(x), x.max()), x, None, length=100_000))
    with sc.profile() as profile:
        result, _ = f(sc.ones(300))  # too many for the loop to be one kernel
    assert calls(profile)["cos", "float32[300] -> float32[300]"] == 100_000
    np.testing.assert_allclose(result, 0.7390851, rtol=1e-6)


def test_checks_still_raise_and_other_devices_are_timed_whole():
    take = sc.jit(lambda x, i: x[i])
    with sc.profile() as profile:
        with pytest.raises(sc.OutOfRangeError):
            take(sc.ones(3), 7)
        take(sc.ones(3, device="reference"), 1)
    assert any(kernel.name.startswith("a program of") for kernel in profile.kernels)


@pytest.mark.parametrize("rows", ["all", -1])
def test_a_table_takes_a_count_of_rows(rows):
    with sc.profile() as p, pytest.raises(sc.SecantError, match="rows"):
        p.table(rows)


def test_the_saved_trace(tmp_path):
    x = sc.ones(3)
    with sc.profile() as profile:
        sc.jit(sc.exp)(x + x)
    profile.save(tmp_path / "trace.json")
    first, second = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(event["name"], event["cat"]) for event in (first, second)] == [("add", "eager"), ("exp", "compiled")]
    assert 0 < first["ts"] < first["ts"] + first["dur"] < second["ts"] < 60e6
    assert [path.name for path in tmp_path.iterdir()] == ["trace.json"]
    with pytest.raises(sc.MissingFileError, match="no folder"):
        profile.save(tmp_path / "missing" / "trace.json")


def test_memory_follows_tensors():
    sc.debug.release_memory()
    sc.debug.memory(reset_peak=True)
    before = sc.debug.memory()
    x = sc.ones(1 << 20)
    same = sc.Tensor(x)
    during = sc.debug.memory()
    assert (during.tensors - before.tensors, during.tensor_bytes - before.tensor_bytes) == (2, 4 << 20)
    del x, same
    after = sc.debug.memory()
    assert after.tensor_bytes == before.tensor_bytes and after.peak_bytes == before.peak_bytes + (4 << 20)
    assert after.idle_bytes >= 4 << 20 and "MiB" in str(after)
    sc.debug.release_memory()
    assert sc.debug.memory().idle_bytes == 0


def test_memory_counts_prepared_weights():
    weights, before = sc.ones((256, 256)), sc.debug.memory().prepared_bytes
    f = sc.jit(lambda x: x @ weights)
    f(sc.ones((64, 256)))
    assert sc.debug.memory().prepared_bytes - before >= 256 * 256 * 4
