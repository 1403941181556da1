"""Sorting, searching, sets and segments, where the samples do not go: ties, NaN, and sizes that depend on data."""

import numpy as np
import pytest

import secant as sc
from secant.base import dtypes
from tests.ops.checks import assert_close, assert_exact

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize("dtype", [sc.float32, sc.bfloat16, sc.float16])
def test_sorting_is_stable_and_takes_nan_as_largest(tensor, run, dtype):
    x = tensor([1, NAN, 0.0, INF, -0.0, 1, NAN], dtype=dtype)
    assert run(sc.argsort, x).tolist() == [2, 4, 0, 5, 3, 1, 6]
    assert run(lambda x: sc.argsort(x, descending=True), x).tolist() == [1, 6, 3, 0, 5, 2, 4]
    assert_exact(run(sc.sort, x), [0.0, -0.0, 1, 1, INF, NAN, NAN], dtype)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("holes", [0, 0.01, 0.99])
def test_a_few_of_a_long_line_are_the_first_of_the_whole_order(tensor, largest, holes):
    rng = np.random.default_rng(0)
    x = np.where(rng.random((3, 600)) < holes, NAN, rng.integers(0, 40, (3, 600)))
    keys = np.nan_to_num(x, nan=99) * (-1 if largest else 1)
    assert_exact(sc.topk(tensor(x), 25, largest=largest).indices, np.argsort(keys, kind="stable")[:, :25])


@pytest.mark.parametrize("dtype", sorted(dtypes.ORDERED, key=str), ids=str)
def test_long_lines_are_sorted_like_short_ones(dtype):
    low, high = dtypes.extremes(dtype)
    pool = [low, high, 0, 1] + [-0.0, NAN, -NAN, -2, 1e-40] * (dtype in dtypes.FLOATS)
    x = np.random.default_rng(0).choice(np.array(pool, dtype), (2, 500))
    wide = x.astype(np.float64)
    keys = np.where(np.isnan(wide), INF, np.nan_to_num(wide))
    assert_exact(sc.argsort(x), np.argsort(keys, kind="stable"))
    assert_exact(sc.argsort(x, descending=True), np.argsort(-keys, kind="stable"))


def test_integers_never_pass_through_floats(tensor, run):
    x = tensor([2**64 - 1, 2**64 - 2, 0], dtype=sc.uint64)
    assert run(sc.argsort, x).tolist() == [2, 1, 0]
    assert run(sc.isin, x, x[1:2]).tolist() == [False, True, False]


@pytest.mark.parametrize(
    "numbers", [[[3, 1, 3], [0, 1, 1]], [NAN, 2.0, NAN, 2.0], [1j, 1, 1j], [True, False, True], [], 5], ids=str
)
def test_unique_is_numpys(tensor, numbers):
    x = np.array(numbers)
    for actual, expected in zip(sc.unique_all(tensor(x)), np.unique_all(x), strict=True):
        assert_exact(actual, expected, expected.dtype)


def test_nan_is_in_no_set(tensor, run):
    assert run(sc.isin, tensor([NAN, 0.0, -0.0, 7.0]), tensor([NAN, 0.0])).tolist() == [False, True, True, False]


def test_nonzero_is_numpys(tensor):
    x = np.random.default_rng(0).integers(0, 2, (3, 4, 5))
    assert [line.tolist() for line in sc.nonzero(tensor(x))] == [line.tolist() for line in np.nonzero(x)]
    assert_exact(sc.where(tensor(x))[1], np.where(x)[1])
    assert_exact(sc.argwhere(tensor(x)), np.argwhere(x))
    assert sc.argwhere(tensor(np.zeros((2, 0)))).shape == (0, 2)


def test_a_size_may_depend_on_data_under_grad(tensor):
    assert sc.grad(lambda x: sc.unique_values(x).sum())(tensor([2.0, 1.0, 2.0])).tolist() == [1, 1, 0]
    assert sc.grad(lambda x: x[sc.nonzero(x)].sum())(tensor([2.0, 0.0])).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("function", "way_out"),
    [
        (sc.nonzero, "size="),
        (sc.unique_all, "size="),
        (sc.bincount, "length="),
        (lambda x: sc.segment_sum(x, x), "num_segments="),
    ],
)
def test_but_not_under_jit(tensor, function, way_out):
    with pytest.raises(sc.TraceError, match=way_out):
        sc.jit(function)(tensor([1, 0]))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sum", [3, 0, NAN]),
        ("mean", [1.5, 0, NAN]),
        ("prod", [2, 1, NAN]),
        ("max", [2, -INF, NAN]),
        ("min", [1, INF, NAN]),
    ],
)
def test_segments_that_are_empty_dropped_or_hold_nan(tensor, run, name, expected):
    data, ids = tensor([1, 9, 2, NAN, 5]), tensor([0, -1, 0, 2, 2])
    assert_exact(run(lambda data, ids: getattr(sc, f"segment_{name}")(data, ids, 3), data, ids), expected)


def test_the_derivatives_of_a_segments_product_at_zeros(tensor, run):
    def total(x):
        return sc.segment_prod(x, [0, 0, 0, 1, 1, 1], 2).sum()

    x = tensor([2.0, 0.0, 3.0, 0.0, 0.0, 5.0])
    assert run(sc.grad(total), x).tolist() == [0, 6, 0, 0, 0, 0]
    assert run(sc.grad(lambda x: sc.grad(total)(x).sum()), x).tolist() == [3, 5, 2, 5, 5, 0]


def test_a_long_segment_does_not_drift(tensor):
    assert_close(sc.segment_sum(tensor(np.full(10**6, 0.1, np.float32)), np.zeros(10**6, int)), [1e5], 1e-5)


def test_bincount_finds_its_own_length(tensor):
    assert sc.bincount(tensor([3, 0, 3], dtype=sc.uint8), minlength=5).tolist() == [1, 0, 0, 2, 0]
    assert sc.bincount(tensor([], dtype=sc.int64)).shape == (0,)


def test_quantiles_beside_nan_and_infinity(tensor, run):
    x = tensor([[1, NAN, 3], [1, 2, INF], [INF, INF, 0], [NAN, NAN, NAN], [-3e38, NAN, 3e38]])
    assert_exact(run(lambda x: sc.median(x, 1), x), [NAN, 2, INF, NAN, NAN])
    assert_exact(run(lambda x: sc.nanmedian(x, 1), x), [2, 2, INF, NAN, 0])
    assert_exact(run(lambda x: sc.nanmax(x, 1), x), [3, INF, INF, NAN, 3e38])


def test_interp_at_its_knots_and_past_them(tensor, run):
    at, knots, heights = np.array([-1, 0, 1, 1.5, 2, 3, NAN]), np.array([0.0, 1, 1, 2]), np.array([5.0, 6, 8, 9])
    assert_exact(run(sc.interp, *map(tensor, (at, knots, heights))), np.interp(at, knots, heights))
    slopes = sc.grad(lambda at: sc.interp(at, [0.0, 1.0, 2.0], [0.0, 2.0, 5.0]).sum())
    assert run(slopes, tensor([-1.0, 0.0, 1.0, 2.0, 3.0])).tolist() == [0, 2, 3, 3, 0]


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda x: sc.topk(x, 4), ValueError, "topk: k is 4"),
        (lambda x: sc.sort(x, 1), IndexError, "sort: axis 1"),
        (lambda x: sc.searchsorted(x, 1, side="up"), ValueError, "side"),
        (lambda x: sc.searchsorted(x, 1, sorter=x), IndexError, "index 5"),
        (lambda x: sc.scatter(x, x, 0), IndexError, "scatter: index 5"),
        (lambda x: sc.scatter_add(x, [0], [1, 2]), ValueError, "broadcast"),
        (lambda x: sc.segment_max(x, x, 5), IndexError, "segment_max: index 5"),
        (lambda x: sc.segment_sum(x, x[1:], 9), ValueError, "must begin with"),
        (lambda x: sc.bincount(-x, length=9), IndexError, "bincount: index -1"),
        (lambda x: sc.quantile(x, 1.5), ValueError, "between 0 and 1"),
        (lambda x: sc.histogram(x, [2, 1]), ValueError, "must increase"),
        (lambda x: sc.interp(x, x, x[1:]), ValueError, "equally long"),
    ],
)
def test_errors(tensor, run, function, error, words):
    with pytest.raises(error, match=words) as caught:
        np.asarray(run(function, tensor([0, 1, 5])))
    assert isinstance(caught.value, sc.SecantError)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.uint32, np.int32])
def test_narrow_integer_weights_do_not_wrap_round(tensor, run, dtype):
    most = int(np.iinfo(dtype).max)
    x, weights = tensor([0, 0, 0, 1]), tensor(np.full(4, most, dtype))
    assert run(lambda x, w: sc.bincount(x, w, length=2), x, weights).tolist() == [3 * most, most]
    assert run(lambda x, w: sc.histogram(x, 2, (0, 1), weights=w)[0], x, weights).tolist() == [3 * most, most]
