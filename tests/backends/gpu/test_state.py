"""State is updated in place, unless something else could notice, and a program keeps its addresses."""

import numpy as np
import pytest

import secant as sc
from secant.core.backend import backend_of
from tests.backends.gpu import checks
from tests.backends.gpu.checks import floats
from tests.ops.checks import assert_close, assert_exact

X = floats(64, 64)


def addresses(tensor):
    return [block.address for block in tensor.value.buffer.memory.blocks]


def test_an_optimizer_step_overwrites_its_weights(on_gpu):
    weight, x, expected = on_gpu(X), floats(48, 64), X.astype(float)
    optimizer = sc.optim.SGD([weight], lr=0.01)
    step = sc.jit(lambda x: optimizer.step(sc.grad(lambda weights: sc.sum((x @ weights[0]) ** 2) / 2)([weight])))
    before = addresses(weight)
    for _ in range(3):
        step(x)
        expected -= 0.01 * x.T @ (x @ expected)
        assert addresses(weight) == before
    assert_close(weight, expected, 1e-5)


@pytest.mark.parametrize("is_position_on_device", [False, True])
def test_a_cache_is_written_in_place_and_then_read(on_gpu, is_position_on_device):
    cache, expected = on_gpu(X), X.copy()

    @sc.jit
    def append(new, at):
        cache[at : at + 2] = new
        return sc.sum(cache, axis=0)

    before = addresses(cache)
    for at in (0, 7, 62):
        expected[at : at + 2] = new = floats(2, 64)
        with sc.profile() as profile:
            total = append(new, on_gpu(np.array(at)) if is_position_on_device else at)
        assert [kernel.name for kernel in profile.kernels].count("dynamic_update_slice") == 1
        assert_close(total, expected.sum(0), 1e-5)
        assert addresses(cache) == before
    with pytest.raises(sc.OutOfRangeError):
        append(new, on_gpu(np.array(63)) if is_position_on_device else 63)
    assert_exact(cache, expected)


@pytest.mark.parametrize("page_bytes", [1 << 20, 8192], ids=["one page", "two pages"])
def test_what_shares_the_memory_of_state_keeps_its_numbers(variant, page_bytes):
    state = sc.asarray(X, device=variant(page_bytes=page_bytes)) * 1
    double = sc.jit(lambda: state.__imul__(2))
    kept = [state.copy(), double(), double()]
    for power, tensor in enumerate(kept):
        assert_exact(tensor, X * 2**power)


def test_old_values_can_be_returned_and_swapped(on_gpu):
    a, b, c = on_gpu(X), on_gpu(2 * X), on_gpu(3 * X)

    @sc.jit
    def rotate():
        old = a.copy()
        a[...], b[...], c[...] = b.T + 1, c, old * 2
        return old

    assert_exact(rotate(), X)
    for found, expected in ((a, 2 * X.T + 1), (b, 3 * X), (c, 2 * X)):
        assert_exact(found, expected)


def test_state_that_a_branch_has_passed_on_is_not_overwritten_under_it(on_gpu):
    state = on_gpu(X)

    @sc.jit
    def step(flag):
        chosen = sc.cond(flag, lambda x: x, lambda x: -x, state)
        state[...] += sc.sum(chosen) * 0 + 1
        return chosen

    assert_exact(step(np.array(True)), X)
    assert_exact(state, X + 1)


def test_a_program_keeps_its_addresses_while_tensors_come_and_go(monkeypatch):
    state, driver = checks.on_gpu(X), backend_of["webgpu"].device.driver
    step = sc.jit(lambda: state.__iadd__(sc.tanh(state @ state.T) @ state / 1000) is None)
    enqueue, used, others = driver.enqueue, [], []
    monkeypatch.setattr(driver, "enqueue", lambda *command: used.append(command) or enqueue(*command))
    calls = []
    for _ in range(3):
        used.clear()
        step()
        calls.append(list(used))
        others.append(state + 1)
    assert len(calls[0]) > 1 and calls[0] == calls[1] == calls[2]
