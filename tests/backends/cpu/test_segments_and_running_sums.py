"""Scatter, segment reductions and running sums against the reference, on any number of threads."""

import numpy as np
import pytest

import secant as sc
from secant.base.dtypes import REAL
from secant.transforms.jit import Jitted
from tests.backends.cpu.comparing import assert_same_bits, awkward, on_any_threads, results_on
from tests.backends.cpu.guard_pages import guard_programs
from tests.ops.checks import assert_close, assert_exact


def whole_numbers(shape, dtype, seed=0):
    """Their sums are exact in any order."""
    return np.random.default_rng(seed).integers(0, 4, shape).astype(dtype)


def assert_equal_to_reference(function, *arrays):
    for ours, theirs in zip(on_any_threads(function, *arrays), results_on("reference", function, *arrays), strict=True):
        assert_exact(ours, theirs, theirs.dtype)


@pytest.mark.parametrize("dtype", sorted(REAL, key=str), ids=str)
def test_segments_of_every_dtype(dtype):
    def function(x, extreme, ids):
        return sc.segment_sum(x, ids, 7), sc.segment_max(extreme, ids, 7), sc.segment_min(extreme, ids, 40)

    ids, extreme = np.random.default_rng(0).integers(-2, 6, 31, np.int8), awkward((31, 19), dtype)
    assert_equal_to_reference(function, whole_numbers((31, 19), dtype), np.where(extreme == 0, 1, extreme), ids)


@pytest.mark.parametrize(("shape", "count"), [((70_001,), 5), ((9001, 3), 9), ((2001, 37), 11), ((2001, 37), 1500)])
def test_shared_segments_and_scatters_stay_inside_their_memory(monkeypatch, shape, count):
    def function(x, ids, table):
        written = sc.scatter(table, ids, x), sc.scatter_add(table, ids, x)
        return sc.segment_sum(x, ids, count), sc.bincount(abs(ids), length=count - 2), *written

    guard_programs(monkeypatch)
    x, ids = whole_numbers(shape, np.float32), np.random.default_rng(0).integers(-3, count, shape[0])
    assert_equal_to_reference(sc.jit(function), x, ids, whole_numbers((count, *shape[1:]), np.float32))


def test_no_rows_and_no_segments():
    x, ids = np.zeros((0, 3), np.float32), np.zeros(0, np.int64)
    assert_equal_to_reference(lambda x, ids: [sc.segment_sum(x, ids, 0), sc.segment_prod(x, ids, 2)], x, ids)


def test_the_first_bad_index_is_reported_whichever_thread_meets_it():
    indices = np.zeros(100_000, np.int64)
    indices[[40_000, 99_999]] = 7, 9
    with pytest.raises(IndexError, match="index 7 "):
        sc.take(sc.ones(3), indices)


@pytest.mark.parametrize("dtype", [np.int8, np.uint64, np.float32, np.complex64])
@pytest.mark.parametrize("shape", [(7, 29), (3, 2, 3), (5, 300), (0, 3)])
def test_running_sums_and_products_along_each_axis(dtype, shape):
    def function(x):
        return [(x.cumsum(axis, dtype=dtype), (x * 0 + 1).cumprod(axis, dtype=dtype)) for axis in range(x.ndim)]

    assert_equal_to_reference(function, whole_numbers(shape, dtype))


def sums_both_ways(x):
    sums, pull = sc.vjp(lambda x: x.cumsum(-1), x)
    return sums, *pull(x)


def test_the_bits_of_a_running_sum_do_not_depend_on_how_rows_are_shared(every_instruction_set):
    x = np.random.default_rng(0).standard_normal((2, 150_003))
    by_rows = Jitted(sums_both_ways, dynamic_dims=lambda shapes: [["rows", "length"]])
    by_rows(sc.ones((9, 10), dtype=sc.float64))
    forward, backward = found = on_any_threads(sums_both_ways, x)
    assert_same_bits(results_on("cpu", by_rows, x), found)
    assert_close(forward, x.cumsum(-1), 1e-13)
    assert_close(backward, x[:, ::-1].cumsum(-1)[:, ::-1], 1e-13)


def test_a_running_sum_of_weights_never_falls_and_stands_still_at_a_zero():
    rng = np.random.default_rng(0)
    weights = np.exp(20 * rng.standard_normal(200_001)) * (rng.random(200_001) < 0.5)
    steps = np.diff(np.asarray(sc.cumsum(weights)))
    assert (steps >= 0).all() and not steps[weights[1:] == 0].any()


def test_a_running_sum_keeps_minus_zero_and_what_comes_before_a_nan():
    x = np.array([-0.0] * 9 + [1, 2, np.inf, 3, np.nan] + [1] * 9, np.float32)
    assert_exact(sc.cumsum(x), x.cumsum())
