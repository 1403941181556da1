"""Slices, transposes and broadcasts cost no copy, cannot be told from copies, and keep no large base alive."""

import copy
import pickle
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import secant as sc
from secant.core.strided import Strided

SIDE = 1024  # a base takes 4 MB
BASE_BYTES = 4 * SIDE * SIDE


@pytest.fixture
def allocated():
    """A function that gives the bytes in use, and the most since it was last called."""

    def measure():
        sc.debug.release_memory()
        found = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        return found

    sc.debug.release_memory()
    tracemalloc.start()
    yield measure
    tracemalloc.stop()


def base():
    return sc.asarray(np.arange(SIDE * SIDE, dtype=np.float32).reshape(SIDE, SIDE) % 7)


def address(x):
    return x.value.array.ctypes.data


def random_key(rng, shape):
    def item(size):
        if rng.random() < 0.15:
            return int(rng.integers(-size, size))
        ends = slice(
            int(rng.integers(size // 2 + 1)), size - int(rng.integers(size // 3 + 1)), int(rng.choice([1, 1, 2]))
        )
        return [ends, ends, slice(None), slice(None, None, -1)][rng.integers(4)]

    return tuple(item(size) for size in shape[: rng.integers(1, 4)] if size)


def random_view(rng, shape):
    """A function that takes the same view in NumPy and in secant."""
    key, axes = random_key(rng, shape) if all(shape) else (), tuple(map(int, rng.permutation(len(shape))))
    views = [
        lambda xp, x: x[key],
        lambda xp, x: x[key],
        lambda xp, x: xp.permute_dims(x, axes),
        lambda xp, x: x.reshape(shape[::-1]),
        lambda xp, x: xp.flip(x),
        lambda xp, x: xp.broadcast_to(x, (2, *shape)) if len(shape) < 4 else x[None][0],
    ]
    return views[rng.integers(len(views))]


@pytest.mark.parametrize(("seed", "dtype"), [(0, np.float32), (1, np.int16), (2, np.float32), (3, np.int64)])
def test_any_sequence_of_views_writes_and_deaths_acts_as_copies_do(seed, dtype):
    rng, double = np.random.default_rng(seed), sc.jit(lambda x: x + x)
    tensors, copies, exported = [], [], []

    def add(tensor, array):
        tensors.append(tensor), copies.append(np.array(array))

    def write(i):
        key, other = random_key(rng, copies[i].shape), rng.integers(len(tensors))
        fits = copies[other].shape == copies[i].shape
        tensors[i][key] = tensors[other][key] if fits else 5
        copies[i][key] = copies[other][key].copy() if fits else 5

    for _ in range(250):
        if len(tensors) < 3:
            add(sc.asarray(array := rng.integers(9, size=(6, 40, 50)).astype(dtype)), array)
        i, action = rng.integers(len(tensors)), rng.integers(14)
        if action < 5:
            view = random_view(rng, copies[i].shape)
            add(view(sc, tensors[i]).copy() if action else view(sc, tensors[i]), view(np, copies[i]))
        elif action < 8 and not tensors[i].is_view and copies[i].size:
            write(i)
        elif action == 8:
            tensors[i] += 1
            copies[i] += 1
        elif action == 9:
            share = [np.asarray, lambda x: np.from_dlpack(x, copy=False), lambda x: pickle.loads(pickle.dumps(x))]
            exported.append((share[rng.integers(3)](tensors[i]), copies[i].copy()))
        elif action == 10 and copies[i].ndim == 3:
            np.testing.assert_array_equal(double(tensors[i]), 2 * copies[i])
        else:
            np.testing.assert_array_equal(tensors.pop(i) * 2, copies.pop(i) * 2)
    for found, expected in [*zip(tensors, copies), *exported]:
        np.testing.assert_array_equal(found, expected)


VIEWS = {
    "transpose": lambda xp, x: x.T,
    "rows": lambda xp, x: x[5:],
    "inside": lambda xp, x: x[1:-1, 3:],
    "backwards": lambda xp, x: x[::-1, ::-2],
    "broadcast": lambda xp, x: xp.broadcast_to(x[:, 3:4], x.shape),
}
READERS = {
    "arithmetic": lambda xp, x: x * x[:1] + 2,
    "sums": lambda xp, x: xp.concat([x.sum(axis=0), x.sum(axis=1), x.sum()[None]]),
    "argmax": lambda xp, x: xp.argmax(x, axis=1),
    "by a vector": lambda xp, x: x @ x[0],
    "by a matrix": lambda xp, x: x[:20] @ x.T,
    "gather": lambda xp, x: x[np.array([3, 1, -1])],
    "sort": lambda xp, x: xp.sort(x, axis=0),
    "cumsum": lambda xp, x: xp.cumsum(x, axis=1),
    "reshape": lambda xp, x: x.reshape(-1),
    "undone": lambda xp, x: xp.concat([x.T]),
}


@pytest.mark.parametrize("shape", [(53, 47), (530, 517)])
@pytest.mark.parametrize("view", VIEWS)
def test_ops_read_a_view_where_it_lies(view, shape):
    array = np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32)
    x = sc.asarray(array)
    for name, read in READERS.items():
        lazy = VIEWS[view](sc, x)
        for _ in range(10 if x.size < 10_000 else 1):  # uncached, and then cached
            np.testing.assert_array_equal(read(sc, lazy), read(np, VIEWS[view](np, array)), name)
        assert type(lazy.value) is Strided, name


@pytest.mark.parametrize("call", [lambda x: x.T @ x[0], lambda x: x[1:, 1:].sum(), lambda x: x.reshape(-1)[::3].max()])
def test_reading_a_view_allocates_no_copy(call, allocated):
    call(x := base())
    before, _ = allocated()
    call(x)
    assert allocated()[1] - before < BASE_BYTES // 20


@pytest.mark.parametrize(
    "cut",
    [
        lambda x: x[:8],
        lambda x: x[:, 5],
        lambda x: x.T[3:9],
        lambda x: x.reshape(-1)[:5000],
        lambda x: x[1:][1:][:8],
        lambda x: np.asarray(x[:8]),
        lambda x: x[:8].reshape(-1) * 1,
        lambda x: sc.concat([x[:8]]),
        lambda x: sc.split(x, 64)[3],
        lambda x: list(x)[5],
    ],
)
def test_a_small_slice_keeps_no_large_base_alive(cut, allocated):
    expected = np.array(cut(base()))
    before, _ = allocated()
    part = cut(base())
    assert allocated()[0] - before < BASE_BYTES // 8
    np.testing.assert_array_equal(part, expected)


@pytest.mark.parametrize("leave", [list.clear, lambda views: [np.asarray(view) for view in views] and views.clear()])
def test_views_that_outlive_their_base_share_it_until_few_are_left(leave, allocated):
    np.asarray(base()[:256])
    before, _ = allocated()
    x = base()
    windows, small = [x[start : start + 256] for start in range(12)], x[:4]
    del x
    assert allocated()[0] - before < 1.5 * BASE_BYTES
    leave(windows)
    assert allocated()[0] - before < BASE_BYTES // 8
    np.testing.assert_array_equal(small, np.asarray(base())[:4])


@pytest.mark.parametrize("write", [lambda x: x.__setitem__(0, -1), sc.jit(lambda x: x.__setitem__(0, -1))])
def test_a_write_copies_the_views_or_the_base_whichever_is_less(write):
    x = base()
    before, few = address(x), [x[:100], x[:, :9]]
    write(x)
    assert address(x) == before
    assert all(view.min() == 0 for view in few)
    x = base()
    many = [x[: 300 + extra] for extra in range(5)]
    write(x)
    assert len({address(view) for view in many}) == 1
    assert x.min() == -1 and all(view.min() == 0 for view in many)


def test_printing_a_view_leaves_it_as_it_is():
    x = base()
    assert "..." in repr(view := x.T) and "..." in str(view)
    assert type(view.value) is Strided


def test_a_view_of_borrowed_memory_is_a_copy():
    array = np.ones((100, 100), np.float32)
    x = sc.asarray(array, copy=False)
    views = [x[1:], x.T, x.reshape(-1), sc.broadcast_to(x, (2, 100, 100))]
    array[...] = 0
    assert all(view.all() for view in views)


def test_transforms_see_a_view_as_it_was_cut():
    array = np.random.default_rng(0).integers(9, size=(60, 70)).astype(np.float32)
    x = sc.asarray(array)
    view, expected = x[2:, ::2].T, array[2:, ::2].T
    _, pull = sc.vjp(lambda w: w @ view, sc.ones(35))
    closure, duplicate = sc.jit(lambda: view + 1), copy.deepcopy(view)
    gradient = sc.grad(lambda x: (x[2:, ::2].T * view).sum())(x)
    x[...] = 0
    np.testing.assert_array_equal(pull(sc.ones(58))[0], expected.sum(1))
    np.testing.assert_array_equal(gradient[2:, ::2].T, expected)
    np.testing.assert_array_equal(closure(), expected + 1)
    np.testing.assert_array_equal(sc.vmap(sc.sum)(x.T + 1), np.full(70, 60))
    np.testing.assert_array_equal(duplicate, expected)


def test_a_view_keeps_its_numbers_while_other_threads_write_and_copy_it_out():
    x, handed, stop = sc.zeros((64, 256)), [(sc.zeros(1), 0)], threading.Event()

    def write():
        try:
            for number in range(1, 1500):
                x[...] = number
                handed[0] = x[3 : 11 + number % 2 * 40, ::2], number
        finally:
            stop.set()

    def read(op):
        while not stop.is_set():
            view, number = handed[0]
            assert (np.asarray(op(view)) == number).all()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            readers = [pool.submit(read, op) for op in (np.asarray, lambda view: view + 0, lambda view: view.T.max(0))]
            for future in [pool.submit(write), *readers]:
                future.result()
    finally:
        sys.setswitchinterval(interval)
