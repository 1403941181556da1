"""A jitted function writes over the tensors that it updates, and nobody can tell but by the memory."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import secant as sc


def address(tensor):
    return tensor.value.buffer.ctypes.data


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def swap(a, b, xp):
    old = a + 0
    a[...] = b
    b[...] = old


def shift(a, b, xp):
    a[1:] = a[:-1] * 1


def transposed(a, b, xp):
    a[...] = a.T + b


def square(a, b, xp):
    a[...] = 0.1 * (a @ a) + a


def each_from_the_other(a, b, xp):
    a[...], b[...] = a.T * 0.5 + b, b.T * 0.5 - a


def old_after_new(a, b, xp):
    old = a * 1
    a += 1
    return a @ old


def both_alike(a, b, xp):
    a[...] = b[...] = a * 2
    return a * 1


def only_written(a, b, xp):
    a[...] = 3


def old_as_result(a, b, xp):
    old = xp.asarray(a, copy=True)
    a *= 2
    return old


def first_row_added(a, b, xp):
    a[...] = a + a[:1]


def centred(a, b, xp):
    a -= xp.mean(a, axis=0)
    return xp.sort(a, axis=0)


UPDATES = [swap, shift, transposed, square, each_from_the_other, old_after_new, both_alike, only_written]


@pytest.mark.parametrize("passed", [False, True])
@pytest.mark.parametrize("update", [*UPDATES, old_as_result, first_row_added, centred])
def test_updates_in_place_give_numpys_results(update, passed):
    expected = numbers(150, 150) / 10, numbers(150, 150, seed=1)
    a, b = map(sc.asarray, expected)
    step = sc.jit(lambda *given: update(*(given or (a, b)), sc))
    results, places = [], set()
    for _ in range(3):
        results.append((step(a, b) if passed else step(), update(*expected, np)))
        places.add((address(a), address(b)))
    assert len(places) == 1
    for found, wanted in [*results, *zip((a, b), expected)]:
        if wanted is not None:
            assert_allclose(found, wanted, rtol=1e-4, atol=1e-3)


def test_whatever_holds_the_old_value_keeps_it():
    w = sc.zeros(5)
    step = sc.jit(lambda: w.__iadd__(1))
    first = step()
    view, copy = np.asarray(w), w.copy()
    step(), step()
    for held in (first, view, copy):
        assert_array_equal(held, np.ones(5))
    assert_array_equal(w, np.full(5, 3))


def with_first_set(x):
    x[0] = 7
    return x.sum()


TRANSFORMS = {
    "jit": sc.jit,
    "jit in jit": lambda f: lambda x: sc.jit(lambda: sc.jit(f)(x))(),
    "grad": sc.grad,
    "grad of jit": lambda f: sc.grad(sc.jit(f)),
    "vmap": sc.vmap,
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_an_assignment_that_would_not_reach_a_numpy_argument_is_an_error(name):
    x, function = np.zeros((2, 2), np.float32), TRANSFORMS[name](with_first_set)
    function(sc.asarray(x))
    with pytest.raises(sc.ArgumentError, match=r"setitem: .* NumPy array .*\.copy\(\)"):
        function(x)
    TRANSFORMS[name](lambda x: with_first_set(x.copy()))(x)
    TRANSFORMS[name](lambda x: with_first_set(sc.asarray(x)))(x)
    assert not x.any()


@pytest.mark.parametrize("name", TRANSFORMS)
def test_an_update_that_would_not_reach_a_numpy_argument_is_an_error(name):
    def step(parameters):
        parameters["w"] -= 1
        return parameters["w"].sum()

    with pytest.raises(sc.ArgumentError, match="NumPy array"):
        TRANSFORMS[name](step)({"w": np.ones((2, 2), np.float32)})


@pytest.mark.parametrize("outer", [lambda f: f, *TRANSFORMS.values()])
@pytest.mark.parametrize("kind", ["jvp", "vjp"])
def test_a_function_with_a_custom_rule_cannot_write_to_an_argument(kind, outer):
    if kind == "jvp":
        function = sc.custom_jvp(with_first_set)
        function.defjvp(lambda xs, dxs: (function(*xs), dxs[0].sum()))
    else:
        function = sc.custom_vjp(with_first_set)
        function.defvjp(lambda x: (with_first_set(x), None), lambda _, g: (None,))
    x = sc.zeros((2, 2))
    with pytest.raises(sc.ArgumentError, match="with_first_set: the function writes to an argument"):
        outer(function)(x)
    assert not x.any()


@pytest.mark.parametrize("transform", [sc.jit, sc.vmap, sc.custom_jvp, sc.custom_vjp])
@pytest.mark.parametrize("function", [lambda x: x, lambda x: x[::-1]])
def test_a_result_that_was_a_numpy_argument_may_be_assigned_to(transform, function):
    x = np.zeros((2, 2), np.float32)
    result = transform(function)(x)
    result[0] = 7
    assert result.tolist() == [[7, 7], [0, 0]]
    assert not x.any()


def test_an_array_that_is_only_an_example_may_be_assigned_to():
    assert sc.trace(with_first_set, np.zeros(2, np.float32))(sc.ones(2)).item() == 8


def test_a_numpy_argument_is_never_written_to():
    x = np.zeros(5, np.float32)
    assert_array_equal(sc.jit(lambda x: x.copy().__iadd__(1))(x), np.ones(5))
    assert_array_equal(x, np.zeros(5))


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_failed_check_leaves_state_that_was_written_before_it(in_a_loop):
    w, table = sc.zeros(5), sc.arange(4)

    @sc.jit
    def step(i):
        w[...] += 1
        index = i + sc.astype(w[0], sc.int64)
        return sc.scan(lambda c, _: (c, table[index]), 0, sc.arange(2))[1] if in_a_loop else table[index]

    step(0)
    with pytest.raises(IndexError):
        step(7)
    assert_array_equal(w, np.ones(5))


def test_prepared_weights_follow_an_update():
    w, x = sc.asarray(numbers(40, 40)), numbers(20, 40)
    predict, double = sc.jit(lambda x: x @ w), sc.jit(lambda: w.__imul__(2).sum())
    double()
    before = predict(x)
    double()
    assert_array_equal(predict(x), before * 2)


def test_threads_lose_no_update():
    count = sc.zeros(100_000)
    step = sc.jit(lambda: count.__iadd__(1)[0])
    with ThreadPoolExecutor(4) as pool:
        seen = sorted(pool.map(lambda _: float(step()), range(100)))
    assert seen == list(range(1, 101))


CAPACITY = 1 << 15


class Decoder(sc.nn.Module):
    """Two layers that share one cache. With `routes`, an index that depends on the cache is checked after each."""

    def __init__(self, routes):
        self.cache, self.at = sc.nn.Buffer(sc.zeros((2, 2, CAPACITY, 8))), sc.nn.Buffer(sc.asarray(0))
        self.routes = routes

    def forward(self, x, offset):
        return decode(self.cache, self.at, x, offset, self.routes)


def decode(cache, at, x, offset, routes):
    for layer in range(2):
        cache[layer, :, at : at + x.shape[1]] = x
        live = cache[layer, :, :16]
        x = sc.nn.scaled_dot_product_attention(x, live, live, sc.arange(16) < at + x.shape[1])
        if routes:
            x = x * sc.arange(1.0, 9.0)[sc.argmax(x[0, 0]) + offset * layer]
    at += x.shape[1]
    return x


@pytest.mark.parametrize("routes", [False, True])
@pytest.mark.parametrize("passed", [False, True])
def test_writing_a_cache_costs_its_slice_and_a_failure_undoes_it(passed, routes):
    model, plain = Decoder(routes), Decoder(routes)
    step = sc.jit(lambda *xs: decode(*xs, routes)) if passed else sc.jit(model)
    state = (model.cache, model.at) if passed else ()
    for turn in range(3):
        x = numbers(2, 2, 8, seed=turn)
        sc.debug.memory(reset_peak=True)
        before = sc.debug.memory().peak_bytes
        found = step(*state, x, 0)
        assert sc.debug.memory().peak_bytes - before < model.cache.nbytes // 8
        assert_allclose(found, plain(sc.asarray(x), 0), rtol=1e-5, atol=1e-6)
    written = np.array(model.cache)
    assert_allclose(written, plain.cache, rtol=1e-5, atol=1e-6)
    if routes:
        with pytest.raises(sc.OutOfRangeError):
            step(*state, x, 100)
    assert_array_equal(model.cache, written)
    assert model.at == 6 and step.trace_count == 1


def test_a_cache_that_is_written_and_returned_is_not_copied():
    @sc.jit
    def write(cache, at):
        cache[at : at + 2] = at
        return cache

    cache = write(sc.zeros(8), 1)
    place, cache = address(cache), write(cache, 3)
    assert address(cache) == place
    later = write(given := cache.copy(), 6)
    later[0] = 9
    assert cache.tolist() == [0, 1, 1, 3, 3, 0, 0, 0] and given.tolist() == [0, 1, 1, 3, 3, 0, 6, 6]
