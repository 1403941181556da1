"""An eager op that is called repeatedly goes through the dispatch cache, which must change nothing but the time."""

import operator
import tracemalloc
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import secant as sc
from secant.backends.cpu import varying_shapes
from secant.backends.cpu.program import Program
from secant.core.primitive import dispatch_cache, forget_eager_ops
from secant.ops._support.dispatch_cache import CALLS_BEFORE_CACHING, LARGE, MOST_FORMS
from tests.ops.checks import as_list, assert_exact
from tests.ops.samples import SAMPLES


def often(function, *arguments):
    return [function(*arguments) for _ in range(CALLS_BEFORE_CACHING + 2)]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.op)
def test_a_cached_call_gives_the_bits_of_an_uncached_one(sample):
    first, second = ([sc.asarray(x) for x in sample.draw(sample.dtypes[0], seed=seed)] for seed in (0, 1))
    dispatch_cache.clear()
    expected = as_list(sample.call(sc, *second))
    often(lambda: sample.call(sc, *first))
    for found, wanted in zip(as_list(sample.call(sc, *second)), expected, strict=True):
        assert_exact(found, wanted, wanted.dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("clip", {"min": 0, "max": 2}),
        ("argmax", {}),
        ("tril", {"k": 2}),
        ("argmin", {"axis": 1}),
        ("roll", {"shift": (1, -5), "axis": (0, 1)}),
    ],
)
def test_a_large_call_is_one_program_from_the_start(name, settings, dtype):
    array = np.random.default_rng(0).integers(-9, 9, (LARGE // 100, 101)).astype(dtype)
    if array.dtype.kind == "f":
        array[3, 5:9] = -0.0, np.inf, np.nan, -np.inf
    x = sc.asarray(array)
    dispatch_cache.clear()
    np.testing.assert_array_equal(getattr(sc, name)(x, **settings), getattr(np, name)(array, **settings))
    assert [*map(callable, dispatch_cache.values())] == [True]


@pytest.mark.parametrize("op", [sc.sum, sc.mean, sc.var, sc.argmax, sc.count_nonzero, sc.any])
def test_a_reduction_makes_no_widened_copy(op):
    op(sc.ones(LARGE, sc.uint8))  # so that compiling is not counted
    x = sc.ones(8 << 20, sc.uint8)
    sc.debug.release_memory()
    tracemalloc.start()
    try:
        op(x)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes // 2
    finally:
        tracemalloc.stop()


def test_equal_settings_of_different_meaning_have_their_own_entries():
    x, flags = sc.asarray([1, 2]), sc.asarray([True, False])
    for number, dtype in [(1, sc.int64), (1.0, sc.float32), (True, sc.bool)]:
        assert often(sc.where, flags, number, number)[-1].dtype == dtype
    for zero in (0.0, -0.0):
        assert_exact(often(sc.multiply, x, zero)[-1], [zero, zero])
        assert_exact(often(sc.full, 2, zero)[-1], [zero, zero])


@pytest.mark.parametrize("dtype", [sc.float32, sc.bfloat16, sc.float16, sc.complex64, sc.int8, sc.uint64, sc.bool])
@pytest.mark.parametrize("op", [sc.subtract, sc.greater, lambda x, n: sc.clip(x, n), lambda x, n: sc.where(x, n, x)])
def test_one_entry_serves_every_number(op, dtype):
    def outcome(number):
        try:
            return np.asarray(result := op(x, number)).tobytes(), result.dtype
        except sc.SecantError as error:
            return str(error)

    x = sc.asarray([0, 1, 100]).astype(dtype)
    numbers = [0.1, -0.0, 1e39, np.nan, 1 + 2**-8 + 2**-40, 3, -1, 300, 2**24 + 1, 2**63, -(2**70)]
    expected = [dispatch_cache.clear() or outcome(number) for number in numbers]
    often(outcome, 0.5), often(outcome, 2)
    entries = len(dispatch_cache)
    assert [outcome(number) for number in numbers] == expected
    assert len(dispatch_cache) == entries


def test_an_op_has_more_forms_than_it_tests_for_in_line():
    parts = [sc.full(2, i) for i in range(MOST_FORMS + 3)]
    for count in range(1, len(parts), 1):
        assert often(sc.concat, parts[:count])[-1].tolist() == np.repeat(range(count), 2).tolist()


@pytest.mark.parametrize("op", [sc.copy, sc.ravel, sc.positive, sc.transpose, lambda x: sc.concat([x])])
@pytest.mark.parametrize("size", [3, LARGE])
def test_a_cached_call_holds_on_to_no_numpy_array(op, size):
    array = np.ones(size, np.float32)
    results = often(op, array)
    array[:] = 0
    assert all(result.all() for result in results)


def test_writing_to_a_cached_result_changes_no_later_one():
    for result in often(lambda: sc.zeros(3)):
        result[0] = 1
    assert sc.zeros(3).tolist() == [0, 0, 0]


def test_cached_writes_are_whole_or_nothing_and_read_before_they_write():
    x, order = sc.arange(5), np.array([1, 2, 3, 4, 0])
    expected = np.arange(5)
    for _ in range(CALLS_BEFORE_CACHING + 2):
        x[order] = x + 0
        x[order] = x
        x[x] = x + 0
        for key in (order, order, None):
            expected[expected.copy() if key is None else key] = expected.copy()
        with pytest.raises(IndexError, match=r"setitem.*5"):
            x[order + 1] = x + 7
        assert x.tolist() == expected.tolist()


def test_cached_draws_give_the_sequence_of_uncached_ones():
    def draws(is_cached):
        generator, found = sc.random.Generator(3), []
        for _ in range(CALLS_BEFORE_CACHING + 2):
            is_cached or dispatch_cache.clear()
            found += [generator.normal(3), generator.permutation(5), generator.choice(9, 2, replace=False)]
            found += [sc.nn.dropout(sc.ones(9), generator=generator), sc.jit(generator.uniform)()]
        return [x.tolist() for x in found]

    assert draws(is_cached=True) == draws(is_cached=False)


def test_threads_never_draw_the_same_numbers():
    generator = sc.random.Generator(0)
    calls = [lambda: generator.bits(dtype=sc.uint64)] * 3
    calls.append(sc.jit(calls[0]))
    with ThreadPoolExecutor(4) as pool:
        drawn = list(pool.map(lambda call: [call().item() for _ in range(2000)], calls))
    assert len(np.unique(np.array(drawn, np.uint64))) == 8000


def test_a_cached_loss_still_refuses_a_softmax():
    x, labels = sc.ones((2, 3)), sc.asarray([0, 1])
    often(sc.nn.cross_entropy, x, labels)
    with pytest.raises(sc.ArgumentError, match=r"cross_entropy.*output of a softmax"):
        sc.nn.cross_entropy(often(sc.nn.softmax, x)[-1], labels)


def test_views_errors_writes_and_draws_stay_as_they_are():
    x, good = sc.zeros((2, 3)), sc.asarray([1])
    with pytest.raises(sc.ArgumentError, match="cut from another"):
        often(lambda: x[0])[-1][1] = 5
    often(lambda: sc.take(x, good, axis=0))
    with pytest.raises(IndexError, match=r"take.*7"):
        sc.take(x, sc.asarray([7]), axis=0)
    often(lambda: sc.add(x, 1, out=x))
    assert x.max().item() == CALLS_BEFORE_CACHING + 2
    ones = sc.ones(100)
    assert len({np.asarray(y).tobytes() for y in often(lambda: sc.nn.dropout(ones, 0.5))}) == CALLS_BEFORE_CACHING + 2


def test_the_cache_yields_to_settings_and_to_a_users_kernel(settings):
    x = sc.asarray([1, 4])
    often(lambda: sc.sqrt(x))
    settings(default_float=sc.float64)
    assert often(lambda: sc.sqrt(x))[-1].dtype == sc.float64
    with sc.extend.kernel("sqrt", np.negative, replace=True):
        assert sc.sqrt(x).tolist() == [-1, -4]


@pytest.mark.parametrize("size", [6, LARGE])
@pytest.mark.parametrize("update", [operator.iadd, operator.imul, operator.ipow, operator.ixor])
def test_an_in_place_operator_changes_its_own_tensor_alone(update, size):
    expected = np.arange(size, dtype=np.int32) % 5
    x, held = sc.asarray(expected), []
    others = [lambda x: 3, lambda x: x & 3, lambda x: x[::-1] & 1]
    holders = [np.asarray, sc.copy, lambda x: x[1:], lambda x: x[: size // 3], lambda x: x.reshape(2, -1)]
    for step in range(3 * CALLS_BEFORE_CACHING + 12):
        if step >= 3 * CALLS_BEFORE_CACHING:
            held += [(hold(x), np.array(hold(sc.asarray(expected)))) for hold in holders[step % 6 :][:1]]
        assert update(x, others[step % 3](x)) is x
        update(expected, others[step % 3](expected))
    held.append((x.copy(), expected.copy()))
    for _ in range(CALLS_BEFORE_CACHING + 2):
        x += x[::-1]
        x -= x
        x += 1
    assert x.min() == x.max() == 1
    for found, wanted in held:
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize(
    "update",
    [
        lambda x, step: operator.iadd(x, 1),
        lambda x, step: operator.setitem(x, ..., step),
        lambda x, step: operator.setitem(x, np.array([0, 1]), step),
    ],
    ids=["operator", "slice", "indices"],
)
def test_another_thread_never_sees_half_an_update(update):
    x = sc.zeros((2, 4 * LARGE))
    with ThreadPoolExecutor(1) as pool:
        updates = pool.submit(lambda: [update(x, step) for step in range(1, 201)])
        while not updates.done():
            copy = x.copy()
            first = copy[0, 0].item()
            assert copy.min() == copy.max() == first
            del copy  # so that the next update can be in place
            wait([updates], timeout=0.001)
    updates.result()
    assert x.min() == x.max() == 200


def test_a_large_tensor_is_updated_where_it_lies_or_not_at_all():
    x, exponents = sc.full(LARGE, 1, sc.int8), sc.ones(LARGE, sc.int8)
    often(operator.iadd, x, 1), often(operator.ipow, x, exponents)
    place = x.value.buffer.ctypes.data
    x += 1
    assert x.value.buffer.ctypes.data == place
    exponents[-1] = -1
    for update, other, error in [
        (operator.iadd, 300, "300"),
        (operator.iadd, 0.5, "int8"),
        (operator.ipow, exponents, "negative"),
    ]:
        with pytest.raises(sc.SecantError, match=error):
            update(x, other)
    assert x.min() == x.max() == CALLS_BEFORE_CACHING + 4


def test_a_cached_histogram_still_checks_its_edges():
    x = sc.asarray([0.0, 1.0, 4.0])
    assert often(sc.histogram, x, sc.asarray([0.0, 2.0, 4.0]))[-1][0].tolist() == [2, 1]
    with pytest.raises(sc.ArgumentError, match=r"must increase, but are"):
        sc.histogram(x, sc.asarray([0.0, 5.0, 4.0]))


@pytest.mark.parametrize("dtype", [sc.bfloat16, sc.complex64, sc.int8, sc.bool])
def test_small_results_of_data_dependent_shape_are_the_references(dtype):
    array = np.random.default_rng(0).integers(3, size=(9, 10, 11)).astype(dtype)
    calls = [
        lambda x: [
            x[x != 0],
            x.T[x[0, 0] != 0],
            x[:, x[0] != 0],
            x[1, ..., x[0, 0] != 0],
            x[x != x],
            x[x[0, 0, 0] == 0],
        ],
        lambda x: [*sc.nonzero(x.T), sc.flatnonzero(x.T), sc.argwhere(x), sc.unique(x), sc.unique(x[:0])],
        lambda x: [sc.bincount((x != 0).astype(sc.int8)[0, 0], minlength=4), sc.bincount(x != 0)],
    ]
    for call in calls:
        for found, wanted in zip(call(sc.asarray(array)), call(sc.asarray(array, device="reference")), strict=True):
            assert_exact(found, wanted, wanted.dtype)
    with pytest.raises(IndexError, match="does not fit"):
        (x := sc.asarray(array))[:, x[0, 0] != 0]


VARYING = {
    "broadcast": lambda x, w: x * w[0] + x[:, :1],
    "sums": lambda x, w: sc.concat([x.sum(axis=0), x.mean(axis=1), x.sum()[None]]),
    "matmul": lambda x, w: x @ w @ x.T,
    "softmax": lambda x, w: sc.nn.softmax(x, 0),
    "take": lambda x, w: w[x.argmax(axis=1)],
    "draw": lambda x, w: sc.random.Generator(0).uniform(x.shape),
}


@pytest.mark.parametrize("name", VARYING)
def test_changing_shapes_share_a_program_and_keep_their_bits(name, monkeypatch):
    rng, compiled = np.random.default_rng(0), []
    w, *xs = (sc.asarray(rng.standard_normal((rows, 12), np.float32)) for rows in [12, *range(33, 100)])
    expected = [forget_eager_ops() or VARYING[name](x, w) for x in xs[-3:]]
    monkeypatch.setattr(varying_shapes, "Program", lambda *given: compiled.append(1) or Program(*given))
    for x in xs[:20]:
        VARYING[name](x, w)
    compiled.clear()
    for x, wanted in zip(xs[-3:], expected):
        assert_exact(VARYING[name](x, w), wanted, wanted.dtype)
    assert not compiled


def test_threads_update_their_own_tensors_and_meet_new_shapes_side_by_side():
    def work(number):
        x = sc.zeros(LARGE + number)
        for length in range(40, 70):
            before = x[:length]
            x += sc.ones(length).sum()
            assert (x[-length:] - before == length).all()
        return x.min().item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [sum(range(40, 70))] * 4
