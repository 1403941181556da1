"""Where work runs and values lie, when Python waits, and what happens when something goes wrong."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import secant as sc
from secant import nn
from secant.backends.gpu.kernels.gemm import run_gemm
from secant.backends.gpu.kernels.loops import run_nest
from secant.backends.webgpu import wgsl
from secant.core.backend import backend_of
from tests.backends.gpu import checks
from tests.ops.checks import assert_close, assert_exact

X = np.linspace(-1, 1, 4096, dtype=np.float32).reshape(64, 64)


def places(profile):
    return {(kernel.name, kernel.where) for kernel in profile.kernels}


def test_a_compiled_call_is_one_submit_and_one_read(on_gpu):
    weight = on_gpu(X)
    function = sc.jit(lambda x: nn.softmax(sc.tanh(x @ weight + 1)))
    with sc.debug.gpu_traffic() as traffic:
        result = function(X)
        assert traffic.submits == 0
        np.asarray(result)
    assert traffic == sc.debug.Traffic(2, 1, 1, X.nbytes, 1, X.nbytes)


def test_eager_ops_are_batched_and_uploads_do_not_overtake_them(on_gpu):
    x = on_gpu(X)
    with sc.debug.gpu_traffic() as traffic:
        for number in range(200):
            x = x + np.full(X.shape, number, np.float32)
        assert_close(x, X + sum(range(200)), 1e-6)
    assert (traffic.dispatches, traffic.downloads) == (200, 1) and traffic.submits <= 4


def test_small_host_tensors_stay_on_the_cpu_and_large_ones_do_not(gpu, settings):
    settings(gpu_threshold=1024)
    function = sc.jit(lambda x: sc.exp(x) + 1)
    for rows, dispatches in (2, 0), (3, 0), (64, 3), (4, 0):
        with sc.debug.gpu_traffic() as traffic:
            x = sc.asarray(X[:rows], device=gpu)
            for result in (function(x), sc.exp(x) + 1):
                assert result.device == gpu
                assert_close(result, np.exp(X[:rows]) + 1, 1e-6)
        assert traffic.dispatches == dispatches


def test_the_profiler_shows_each_transfer(gpu, on_gpu):
    x = on_gpu(X)
    with sc.profile() as profile:
        found = sc.jit(lambda x: sc.exp(sc.abs(sc.fft.fft(x * 2)) / 100))(x)
    assert_close(found, np.exp(abs(np.fft.fft(X * 2)) / 100), 1e-5)
    transfers = {("download", f"{gpu} -> cpu"), ("fft", "cpu"), ("upload", f"cpu -> {gpu}")}
    assert transfers < places(profile) and {where for _, where in places(profile) - transfers} == {gpu}
    assert f"{gpu} -> cpu" in profile.table()


def test_float64_runs_on_the_cpu_and_is_never_narrowed():
    x = checks.on_gpu(X)
    with sc.profile() as profile:
        found = sc.jit(lambda x: (x * 2).astype(sc.float64) / 3 + 1e-12)(x)
    assert_exact(found, (X * 2).astype(np.float64) / 3 + 1e-12, sc.float64)
    assert {("multiply", "webgpu"), ("convert, divide, add", "cpu")} < places(profile)


def test_a_scan_never_waits_for_the_device(on_gpu):
    x = on_gpu(X)
    with sc.debug.gpu_traffic() as traffic:
        last, sums = sc.scan(lambda total, row: (total + row, total + row), x[0] * 0, x)
    assert traffic.downloads == 0
    assert_close(sums, X.cumsum(0), 1e-6)
    assert_exact(last, np.asarray(sums)[-1])


def test_work_on_weights_is_done_once_and_again_when_they_change(on_gpu):
    weight, x = on_gpu(X), on_gpu(X[:4])
    function = sc.jit(lambda x: x @ sc.exp(weight))
    for change, dispatches in (0, 2), (0, 1), (1, 3):
        with sc.debug.gpu_traffic() as traffic:
            if change:
                weight += change
            assert_close(function(x), X[:4] @ np.exp(X + change), 1e-5)
        assert traffic.dispatches == dispatches


def test_training_agrees_with_the_cpu_and_moves_only_the_batch(gpu):
    ids, labels = np.arange(48).reshape(8, 6) % 30, np.arange(8) % 3
    found = {}
    for device in ("cpu", gpu):
        rng = np.random.default_rng(0)
        table, head = (sc.asarray(rng.normal(size=s), dtype=sc.float32, device=device) for s in ((30, 64), (64, 3)))
        optimizer = sc.optim.AdamW([table, head], lr=0.01)

        def loss(weights, ids, labels):
            return nn.cross_entropy(sc.mean(nn.gelu(weights[0][ids]), axis=1) @ weights[1], labels)

        step = sc.jit(lambda *batch, o=optimizer: o.step(sc.grad(loss)(o.weights, *batch)))
        for _ in range(2):
            step(ids, labels)
        with sc.debug.gpu_traffic() as traffic:
            step(ids, labels)
        found[device] = np.asarray(table), np.asarray(head)
    assert traffic.downloads == 0 and traffic.uploaded_bytes < 1000
    for actual, expected in zip(found[gpu], found["cpu"]):
        assert_close(actual, expected, 1e-5)


def test_indices_on_the_host_are_checked_at_once(on_gpu):
    with pytest.raises(sc.OutOfRangeError, match="index 100000000 is out of range"):
        sc.jit(sc.take)(on_gpu(X[0]), np.array([1, 10**8]))


@pytest.mark.parametrize("count", [3, 5000])
def test_indices_on_the_device_are_checked_at_the_next_read(on_gpu, count):
    x, indices = on_gpu(X[0]), on_gpu(np.array([1] * count + [10**8]))
    with sc.debug.gpu_traffic() as traffic:
        wrong = sc.take(x, indices) + 1
    assert traffic.downloads == 0
    with pytest.raises(sc.OutOfRangeError, match="take: index 100000000 is out of range"):
        np.asarray(x)
    assert_exact(x, X[0])
    with pytest.raises(sc.OutOfRangeError), ThreadPoolExecutor(1) as pool:  # a spoilt value is never shown
        pool.submit(np.asarray, wrong).result()


def test_a_failed_check_leaves_state_unwritten(on_gpu):
    state, indices = on_gpu(X[0]), on_gpu(np.array([1, 64]))

    def add():
        state[...] += sc.sum(state[indices])

    def assign():
        state[indices] = 0

    for write in (add, assign, sc.jit(add), sc.jit(assign), lambda: state.__iadd__(sc.sum(state[indices]))):
        with pytest.raises(sc.OutOfRangeError):
            write()
        assert_exact(state, X[0])


def test_a_write_in_place_through_a_slice_that_is_the_whole_tensor(on_gpu):
    x, expected = on_gpu(X[:1]), X[:1].copy()
    x[::2, [3, 5]] = expected[::2, [3, 5]] = 7
    assert_exact(x, expected)


def test_eight_threads_each_get_their_own_result(on_gpu):
    weight = on_gpu(X)
    function = sc.jit(lambda x: sc.tanh(x @ weight))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: np.asarray(function(X[n : n + 2]) + n), range(48)))
    for n, result in enumerate(results):
        assert_close(result, np.tanh(X[n : n + 2] @ X) + n, 1e-5)


def test_many_sizes_share_their_shaders_and_their_memory(variant, monkeypatch):
    name, rendered, render = variant(), [], wgsl.render
    monkeypatch.setattr(wgsl, "render", lambda *arguments: rendered.append(arguments) or render(*arguments))
    function, backend = sc.jit(lambda x: sc.sum(x * 2)), backend_of[name]
    for size in range(2, 1502):
        assert float(function(sc.asarray(np.ones(size, np.float32), device=name))) == 2 * size
    assert len(rendered) < 10 and backend.residence.pools.idle_bytes < 100_000


def test_memory_that_a_cycle_held_serves_again_and_can_be_released(variant):
    name = variant()
    cycle = [sc.asarray(X, device=name).reshape(-1)]
    cycle.append(cycle)
    sc.synchronize(name)
    del cycle
    gc.collect()
    assert_exact(sc.asarray(X, device=name) + 1, X + 1)
    assert backend_of[name].residence.pools.idle_bytes >= 2 * X.nbytes
    sc.debug.release_memory()
    assert backend_of[name].residence.pools.idle_bytes == 0


@pytest.mark.too_large_to_simulate
def test_forty_million_elements(gpu):
    x = sc.arange(40_000_000, dtype=sc.int32, device=gpu)
    with sc.profile() as profile:
        y = x + 1
    assert ("add", gpu) in places(profile)
    assert np.asarray(y[1 << 25 :][:2]).tolist() == [(1 << 25) + 1, (1 << 25) + 2] and int(y[-1]) == 40_000_000
    assert int(sc.sum(y)) == 40_000_000 * 40_000_001 // 2


def test_one_expression_of_forty_tensors(gpu):
    tensors = [sc.asarray(X + n, device=gpu) for n in range(40)]
    with sc.profile() as profile:
        assert_close(sc.jit(lambda *xs: sum(x * x for x in xs))(*tensors), sum((X + n) ** 2 for n in range(40)), 1e-6)
    assert "cpu" not in {kernel.where for kernel in profile.kernels}


def test_a_tensor_of_terabytes_is_refused(gpu):
    with pytest.raises(sc.OutOfMemoryError):
        sc.ones((1 << 22, 1 << 22), device=gpu)


def test_programs_share_their_prepacked_weights(on_gpu):
    weight, x = on_gpu(X), on_gpu(X[:4])
    functions = [sc.jit(lambda x: x @ sc.exp(weight)), sc.jit(lambda x: x @ sc.exp(weight) + 0.5)]
    for function, shift, dispatches in zip(functions, (0, 0.5), (2, 1)):
        with sc.debug.gpu_traffic() as traffic:
            assert_close(function(x), X[:4] @ np.exp(X) + shift, 1e-5)
        assert traffic.dispatches == dispatches


def test_a_driver_may_replace_a_portable_kernel(variant):
    shapes = []

    def own_gemm(dispatches, nest):
        shapes.append(nest.shape)
        run_nest(dispatches, nest)

    x = sc.asarray(X, device=variant(own_launchers={run_gemm: own_gemm}))
    assert_close(sc.jit(lambda x: nn.relu(x @ x))(x), np.maximum(X @ X, 0), 1e-5)
    assert shapes == [(64, 64, 64)]
