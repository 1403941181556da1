"""Inputs that other libraries got wrong: special values, edges of ranges, and long or empty axes."""

import numpy as np
import pytest
from numpy import inf, nan

import secant as sc
from secant.base import dtypes
from tests.ops.checks import assert_close, assert_exact

INTEGERS = sorted(dtypes.INTEGERS, key=str)


def test_tan_holds_for_huge_arguments(tensor, run):
    found = run(sc.tan, tensor([1e4, 1e6, 1e9, 2.0**100, np.pi / 2]))
    np.testing.assert_allclose(found, [0.320971135, -0.373624454, 0.651452202, -1.78295515, -22877332.4], rtol=5e-7)


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (sc.sqrt, [0, -0.0, nan, inf, 2]),
        (sc.rsqrt, [inf, -inf, nan, 0, 0.5]),
        (sc.reciprocal, [inf, -inf, -1, 0, 0.25]),
    ],
)
def test_special_values_follow_ieee_754(tensor, run, op, expected):
    assert_exact(run(op, tensor([0.0, -0.0, -1.0, inf, 4.0])), expected, sc.float32)


def test_a_float_function_of_integers_gives_floats(tensor, run):
    assert_exact(run(sc.reciprocal, tensor([0, 1, 2, 4], dtype=sc.int32)), [inf, 1, 0.5, 0.25], sc.float32)


KEEP_NAN = {
    **{name: getattr(sc, name) for name in ("max", "min", "logsumexp", "sign", "cumulative_sum")},
    **{name: getattr(sc.nn, name) for name in ("relu", "leaky_relu", "elu", "selu", "gelu", "silu", "softplus")},
    **{name: getattr(sc.nn, name) for name in ("hardsigmoid", "hardswish", "softmax", "log_softmax")},
    "maximum": lambda x: sc.maximum(x, 1),
    "maximum, second": lambda x: sc.maximum(1, x),
    "minimum": lambda x: sc.minimum(x, 1),
    "minimum, second": lambda x: sc.minimum(1, x),
    "clip": lambda x: sc.clip(x, 0, 1),
    "clip, min": lambda x: sc.clip(0.5, x, 1),
    "clip, max": lambda x: sc.clip(0.5, 0, x),
    "max_pool": lambda x: sc.nn.max_pool1d(x[None], 3, padding=1),
}


@pytest.mark.parametrize("name", KEEP_NAN)
def test_nan_is_never_dropped(tensor, run, name):
    for place in (0, 17, 36):
        x = np.linspace(-2, 2, 37, dtype=np.float32)
        x[place] = nan
        assert np.isnan(np.asarray(run(KEEP_NAN[name], tensor(x)))).any()


def test_argmax_gives_the_first_winner_and_nan_wins(tensor, run):
    x = np.array([[1, 7, 7, 1], [9, nan, -9, nan], [-inf] * 4, [inf] * 4], np.float32)
    assert_exact(run(lambda x: sc.argmax(x, 1), tensor(x)), x.argmax(1))
    assert_exact(run(lambda x: sc.argmin(x, 1), tensor(x)), x.argmin(1))


def test_long_reductions_do_not_drift(tensor, run):
    assert float(run(sc.sum, tensor(np.full(20_000_000, 0.1, np.float32)))) == pytest.approx(2e6, rel=1e-5)


def test_long_reductions_down_columns_do_not_drift(tensor, run):
    found = run(lambda x: sc.mean(x, 0), tensor(np.full((2_000_000, 2), 0.1, np.float32)))
    np.testing.assert_allclose(found, 0.1, rtol=1e-5)


@pytest.mark.parametrize("dtype", [sc.float16, sc.bfloat16])
def test_halves_accumulate_in_float32(tensor, run, dtype):
    total, mean, running = run(
        lambda x: (x.sum(), (x * 512).mean(), x.cumulative_sum()), tensor([1] * 4096, dtype=dtype)
    )
    assert_exact(sc.stack([total, mean, running[-1]]), [4096, 512, 4096], dtype)


def test_integers_never_pass_through_floats(tensor, run):
    big = 2**53 + 1
    found = run(
        lambda x: [x * 3 + 1, x // 1, x % (big + 1), x.sum(), x.max(), x.round(), x**1, x @ x**0], tensor([big])
    )
    assert [part.item() for part in found] == [big * 3 + 1] + [big] * 7


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_edges_are_as_in_numpy(tensor, run, dtype):
    low, high = dtypes.extremes(dtype)
    edges = np.array([low, high, 0, 1, 7, 8 * dtype.itemsize, 100, *([-1, -7] if low else [])], dtype)
    names = ["floor_divide", "remainder", "fmod", "bitwise_left_shift", "bitwise_right_shift", "multiply", "subtract"]
    found = run(lambda x: [getattr(sc, name)(x[:, None], x) for name in names], tensor(edges))
    with np.errstate(all="ignore"):
        for name, result in zip(names, found):
            assert_exact(result, getattr(np, name)(edges[:, None], edges), dtype)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_a_cast_to_an_integer_saturates(tensor, run, dtype):
    low, high = dtypes.extremes(dtype)
    assert run(lambda x: x.astype(dtype), tensor([nan, inf, 1e30, -inf, 2.9])).tolist() == [0, high, high, low, 2]


def test_empty_axes_give_identities(tensor, run):
    def results(x, y):
        return [x.sum(1), x @ y, x.prod(1), x.any(1), x.all(1), x.mean(1), x.logsumexp(1)]

    found = run(results, tensor(np.zeros((2, 0), np.float32)), tensor(np.zeros((0, 3), np.float32)))
    for result, expected in zip(found, [[0, 0], np.zeros((2, 3)), [1, 1], [0, 0], [1, 1], [nan] * 2, [-inf] * 2]):
        assert_exact(result, expected)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(3, 70_001, 2), (1, 70_001, 1), (1, 5, 7), (5, 1, 7), (5, 7, 1)]
)
def test_matmuls_with_long_or_single_sizes(tensor, run, rows, depth, columns):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((rows, depth), np.float32), rng.standard_normal((depth, columns), np.float32)
    assert_close(run(sc.matmul, tensor(x), tensor(y)), x.astype(np.float64) @ y, 1e-5)


def test_exponentials_do_not_overflow_on_the_way(tensor, run):
    x = tensor([[1000.0, 1000.0], [-inf, 0.0], [-inf, -inf], [inf, 0.0]])
    np.testing.assert_allclose(run(lambda x: sc.logsumexp(x, 1), x), [1000 + np.log(2), 0, -inf, inf], rtol=1e-7)
    assert_exact(run(sc.nn.softmax, x[:2]), [[0.5, 0.5], [0, 1]])
    assert_exact(run(lambda x: sc.nn.softplus(x, threshold=inf), tensor([1000.0, -1000.0])), [1000, 0])


def test_variance_is_accurate_far_from_zero(tensor, run):
    assert_exact(run(sc.var, tensor([1e6 + 1, 1e6 + 3])), 1)


def test_nextafter_takes_one_step_of_its_own_dtype(tensor, run):
    for dtype in (sc.float16, sc.float32, sc.float64):
        x, y = np.array([1, 1, 0, 1], dtype), np.array([2, 0, -1, 1], dtype)
        assert_exact(run(sc.nextafter, tensor(x), tensor(y)), np.nextafter(x, y), dtype)


def test_isclose_at_infinity_and_nan(tensor, run):
    x, y = np.array([inf, inf, 1, nan, nan]), np.array([inf, -inf, inf, nan, 1])
    for equal_nan in (False, True):
        assert_exact(
            run(sc.isclose, tensor(x), tensor(y), 1e-5, 1e-8, equal_nan), np.isclose(x, y, equal_nan=equal_nan)
        )


def test_rounding_keeps_signed_zeros_and_halves_go_to_even(tensor, run):
    x = np.array([-2.5, -0.5, -0.0, 0.5, 1.5, 2.5, 1e30], np.float32)
    for name in ("round", "floor", "ceil", "trunc"):
        assert_exact(run(getattr(sc, name), tensor(x)), getattr(np, name)(x))


MANY = 4096  # more ones than a float16 or a bfloat16 can add up one by one
FIRST = np.zeros(MANY, np.int64)

SUMS_INTO_ONE_PLACE = {
    "scatter_add": lambda x: sc.scatter_add(0 * x[:1], FIRST, x),
    "scatter_nd": lambda x: sc.scatter_nd(FIRST[:, None], x, (1,)),
    "tensor_scatter_add": lambda x: sc.tensor_scatter_add(0 * x[:1], FIRST[:, None], x),
    "the gradient of an index": lambda x: sc.grad(lambda table: table[FIRST].sum())(x[:1]),
}


@pytest.mark.parametrize("dtype", [sc.float16, sc.bfloat16])
@pytest.mark.parametrize("name", SUMS_INTO_ONE_PLACE)
def test_narrow_floats_that_meet_in_one_place_are_rounded_once(device, name, dtype):
    for function in (SUMS_INTO_ONE_PLACE[name], sc.jit(SUMS_INTO_ONE_PLACE[name])):
        total = function(sc.ones(MANY, dtype, device=device))
        assert (total.dtype, total.item()) == (dtype, MANY)


@pytest.mark.parametrize("dtype", [sc.float16, sc.bfloat16])
@pytest.mark.parametrize("largest", [sc.max, lambda x: sc.segment_max(x, np.zeros(x.size, np.int64), 1)[0]])
def test_many_ties_of_narrow_floats_share_the_whole_gradient(device, largest, dtype):
    gradient = sc.grad(largest)(sc.ones(2**16, dtype, device=device))
    assert set(np.asarray(gradient, np.float64)) == {2.0**-16}


@pytest.mark.parametrize("weights", [None, np.ones(2**17, np.float16)])
def test_the_density_of_more_elements_than_float16_counts(device, weights):
    x = sc.asarray(np.tile(np.float16([0, 0, 0, 1]), 2**15), device=device)
    density, _ = sc.histogram(x, 2, density=True, weights=weights)
    assert (density.dtype, density.tolist()) == (sc.float16, [1.5, 0.5])
