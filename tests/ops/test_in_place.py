"""`x[i] = v` reuses x's memory when nothing else holds it, and only then."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import secant as sc


def address(x):
    buffer = x.value.buffer
    return buffer.ctypes.data if isinstance(buffer, np.ndarray) else buffer.memory.blocks[0].address


@pytest.mark.parametrize("key", [3, (2, 5), np.s_[1:4, ::-2], [4, -1, 4], ([0, 1], [2, -3]), np.s_[None, :, [1, 0]]])
@pytest.mark.parametrize("size", [8, 500])
def test_writing_in_a_loop_copies_nothing(key, size, tensor):
    want = np.zeros((size, size), np.float32)
    x = tensor(want) + 0
    before = address(x)
    for iteration in range(3):
        want[key] = x[key] = iteration + np.arange(want[key].size, dtype=np.float32).reshape(want[key].shape)
        x[0, 0] += x[0, 1]
        want[0, 0] += want[0, 1]
        assert address(x) == before
    np.testing.assert_array_equal(x, want)


@pytest.mark.parametrize("size", [8, 100_000])
@pytest.mark.parametrize(
    "hold",
    [np.asarray, sc.Tensor, lambda x: x.copy(), lambda x: x.reshape(2, -1), lambda x: x[:2], sc.jit(lambda x: x)],
)
def test_whatever_holds_the_old_numbers_keeps_them(hold, size, tensor):
    x = tensor(np.zeros(size, np.float32)) + 1
    held = hold(x)
    x[0] = 5
    assert (np.asarray(held) == 1).all() and x[0].item() == 5


def test_a_saved_gradient_and_a_prepacked_weight_are_right_after_a_write():
    weight, x = sc.ones((40, 40)), sc.ones((20, 40))
    _, pull = sc.vjp(lambda x: x @ weight, x)
    product = sc.jit(lambda x: x @ weight)
    for iteration in range(2, 5):
        weight[:, 0] = iteration
        assert product(x)[0, 0].item() == 40 * iteration
    assert pull(x)[0][0, 0].item() == 40


def test_compiled_writes_spare_what_is_still_needed(tensor):
    def function(x):
        y = x * 2
        view, total = y[::-1], y.copy()
        y[0] = 7
        y[1] = y[0] + 1
        total[2] = 0
        return view + y, total, x

    results = sc.jit(function)(tensor([1, 2, 3]))
    assert [result.tolist() for result in results] == [[13, 12, 8], [2, 4, 0], [1, 2, 3]]


def test_threads_that_write_different_elements_lose_none():
    x = sc.zeros(8000)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda first: [x.__setitem__(i, 1) for i in range(first, 8000, 4)], range(4)))
    assert x.sum().item() == 8000
