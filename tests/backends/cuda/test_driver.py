"""Graphs, transfers, threads and errors, as the stand-in for NVIDIA's library sees them."""

import functools
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import secant as sc
from secant import nn
from secant.backends.cuda import library, modules, staging
from secant.backends.cuda.backend import open_backend
from secant.base.caching import empty_all
from secant.transforms.jit import Jitted
from tests.backends.gpu.checks import check, floats
from tests.ops.checks import assert_close, assert_exact
from tests.simulator import header
from tests.simulator.gpu import Gpu
from tests.simulator.library import Library


def calls_in(stand_in, function):
    before = stand_in.calls.copy()
    function()
    return stand_in.calls - before


def test_each_constant_and_struct_is_that_of_nvidias_header():
    own = {name: x for name, x in vars(library).items() if type(x) is int and name != "OLDEST_VERSION"}
    known = header.constants()
    assert len(own) > 10 and own == {name: known.get(f"CU_{name}") or known[f"CUDA_{name}"] for name in own}
    theirs, ours = header.struct("CUDA_KERNEL_NODE_PARAMS_v2"), library.KernelNodeParams
    names = "func gridDimX blockDimX sharedMemBytes kernelParams extra kern ctx".split()  # noqa: SIM905
    assert [getattr(ours, name).offset for name, _ in ours._fields_] == [getattr(theirs, x).offset for x in names]


@pytest.mark.parametrize("capability", [(7, 5), (12, 1)], ids=str)
def test_the_oldest_and_the_newest_gpu_compute(cuda_variant, capability):
    device = cuda_variant(capability=capability, has_pools=False)
    check(lambda x, y: nn.softmax(nn.relu(x @ y)), floats(40, 33), floats(33, 50), device=device)
    sc.debug.release_memory()


def test_one_graph_serves_new_inputs_and_new_sizes(stand_in, cuda_variant):
    device = cuda_variant()
    function = Jitted(lambda x: sc.cumulative_sum(nn.softmax(x), axis=0) * 2, dynamic_dims=lambda _: [["rows", None]])
    inputs, results = [floats(rows, 5) for rows in (3, 3, 7, 11, 3, 7)], []
    calls = calls_in(stand_in, lambda: results.extend(function(sc.asarray(x, device=device)) for x in inputs))
    assert (calls["cuGraphInstantiate"], calls["cuGraphLaunch"], calls["cuLaunchKernel"]) == (1, 6, 0)
    assert calls["cuModuleLoadDataEx"] <= calls["cuGraphAddKernelNode"] == 3
    for x, result in zip(inputs, results):  # none of the launches has run yet
        assert_close(result, 2 * np.cumsum(np.exp(x) / np.exp(x).sum(1, keepdims=True), 0), 1e-6)


def test_a_step_that_updates_state_replays_one_graph(stand_in, cuda_variant):
    expected = floats(6, 6)
    state = sc.asarray(expected, device=cuda_variant()) * 1
    step = sc.jit(lambda: state.__iadd__(sc.tanh(state @ state.T) @ state / 100) is None)
    step()
    calls = calls_in(stand_in, step)
    assert {name: n for name, n in calls.items() if not name.startswith("cuCtx")} == {"cuGraphLaunch": 1}
    for _ in range(2):
        expected = expected + np.tanh(expected @ expected.T) @ expected / 100
    assert_close(state, expected, 1e-5)


def test_a_graph_is_destroyed_after_its_program(stand_in, cuda_variant):
    x = sc.asarray(floats(4, 4), device=cuda_variant())
    sc.jit(lambda x: sc.cumulative_sum(x * x, axis=0))(x)
    empty_all()
    gc.collect()
    calls = calls_in(stand_in, lambda: sc.jit(lambda x: sc.cumulative_sum(x + x, axis=0))(x))
    assert calls["cuGraphExecDestroy"] == calls["cuGraphDestroy"] >= 1


def test_staging_memory_is_not_reused_before_its_copy(cuda_variant, monkeypatch):
    monkeypatch.setattr(staging, "CHUNK_BYTES", 1024)
    device, arrays = cuda_variant(), [floats(size) for size in (3, 250, 2000, 1, 256, 257, 70) * 2]
    for array, doubled in [(array, sc.asarray(array, device=device) * 2) for array in arrays]:
        assert_exact(doubled, array * 2)


def test_threads_share_two_gpus_and_leave_no_context_current(stand_in):
    def work(number):
        x = sc.arange(5, device=f"cuda:{number % 2}") * number
        return x.device, x.to_device("cuda").tolist(), stand_in.has_current_context

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(work, range(12)))
    assert found == [(["cuda", "cuda:1"][n % 2], [n * i for i in range(5)], False) for n in range(12)]
    with pytest.raises(sc.DeviceError):
        sc.ones(2, device="cuda") + sc.ones(2, device="cuda:1")


def test_ptx_comes_from_the_disk_cache(cuda_variant, monkeypatch):
    for device in (cuda_variant(), cuda_variant()):
        assert (sc.asarray([1, 2], device=device) * 3).tolist() == [3, 6]
        monkeypatch.setattr(modules, "compile_ir", None)


def test_too_little_memory_leaves_state_whole(cuda_variant):
    state = sc.arange(1000.0, device=cuda_variant(capacity=8 << 20)) * 1

    @sc.jit
    def step():
        state[...] += 1
        return state[:, None] * sc.ones(3000, device=state.device)

    with pytest.raises(sc.OutOfMemoryError, match="not enough memory on Simulated sm_90"):
        step()
    assert (state + 1).tolist() == list(range(1, 1001))


def test_idle_memory_is_given_back_when_it_runs_out(cuda_variant):
    device = cuda_variant(capacity=8 << 20)
    for count in (5 << 17, 6 << 17, 7 << 17):  # any two are too much
        found = (sc.asarray(np.ones(count), device=device)[:2] * 2).tolist()
        assert found == [2, 2]


def test_a_failed_gpu_is_an_error_from_then_on(stand_in, cuda_variant):
    x = sc.ones(5, device=cuda_variant()) + 1
    stand_in.gpus[-1].failure = header.constants()["CUDA_ERROR_ILLEGAL_ADDRESS"]
    for use in (lambda: np.asarray(x), lambda: x * 2, lambda: sc.synchronize(x.device)):
        with pytest.raises(sc.DeviceError, match=r"has failed .*CUDA_ERROR_ILLEGAL_ADDRESS.*Start the program again"):
            use()
    assert not stand_in.has_current_context


def no_library():
    raise OSError("libcuda.so.1: cannot open shared object file")


@pytest.mark.parametrize(
    ("opened", "message"),
    [
        (no_library, "needs NVIDIA's driver, which cannot be loaded"),
        (lambda: Library(Gpu(), version=11_080), "this one is for CUDA 11.8. Install release 525"),
        (Library, "found no GPU .*CUDA_ERROR_NO_DEVICE.*CUDA_VISIBLE_DEVICES"),
        (lambda: Library(Gpu((7, 0))), "needs compute capability 7.5 or later, and GPU 0 is Simulated sm_70"),
    ],
    ids=["no driver", "old driver", "no GPU", "old GPU"],
)
def test_what_is_missing_is_named(monkeypatch, opened, message):
    monkeypatch.setattr(library, "open_shared_object", opened)
    monkeypatch.setattr(library, "_started", functools.cache(library._started.__wrapped__))
    with pytest.raises(sc.DeviceError, match=message):
        open_backend("cuda")
    assert "cuda" not in {device.name for device in sc.devices()}
    assert ".target sm_90a" in sc.debug.generated_code(sc.sqrt, sc.ones(100), language="ptx")


def test_a_read_on_another_gpu_does_not_hide_a_bad_index(stand_in):
    state, other = (sc.arange(4.0, device=name) * 1 for name in ("cuda", "cuda:1"))
    wrong = state[sc.asarray([1, 2], device="cuda") * 2]
    assert other.tolist() == [0, 1, 2, 3]
    with pytest.raises(sc.OutOfRangeError, match="index 4"):
        state += sc.sum(wrong)
    assert state.tolist() == [0, 1, 2, 3]
