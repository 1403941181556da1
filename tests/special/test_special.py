"""Special functions over their whole range: against mpmath, at their poles, and in their derivatives."""

import itertools

import mpmath as mp
import numpy as np
import pytest
import scipy.special

import secant as sc
from tests.devices import DEVICES
from tests.special.cases import CASES, arguments_and_answers, worst_error

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@both_dtypes
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.function}, {case.where}")
def test_error_is_within_its_bound(case, dtype):
    columns, exact = arguments_and_answers(case, dtype, 40)
    for device in DEVICES:
        error, where = worst_error(case, columns, exact, device)
        assert error <= case.bound, f"{error} ULP at {where} on {device}"


inf, nan = np.inf, np.nan
EDGES = [-inf, -1e30, -3, -2.5, -2, -1, -0.5, -0.0, 0.0, 0.5, 1, 2, 3, 1e30, inf, nan]

# Where SciPy gives NaN although there is a limit, or departs from C99.
LIMITS = {
    "i0": {inf: inf, -inf: inf},
    "i1": {inf: inf, -inf: -inf},
    "sinc": {inf: 0, -inf: 0, 1e30: 0, -1e30: 0},
    "gammaln": {-inf: inf},
    "gamma": {-inf: nan},
}
UNARY = "erfc erfcx erfinv erfcinv ndtr log_ndtr ndtri gamma gammaln digamma logit log_expit entr i0 i0e i1 i1e sinc"


@both_dtypes
@pytest.mark.parametrize("name", [*UNARY.split(), "exp2", "cbrt"])
def test_poles_ends_and_nan(name, device, dtype):
    x = np.array(EDGES, dtype)
    with np.errstate(all="ignore"):
        expected = getattr(scipy.special, name)(x.astype(np.float64)).astype(dtype)
    expected = [LIMITS.get(name, {}).get(edge, answer) for edge, answer in zip(EDGES, expected)]
    found = getattr(sc.special, name)(sc.asarray(x, device=device))
    np.testing.assert_allclose(found, expected, rtol=16 * np.finfo(dtype).eps, atol=1e-16 * (name == "sinc"))


@both_dtypes
@pytest.mark.parametrize(
    ("name", "firsts", "seconds"),
    [
        ("xlogy", [-1, 0, 2, inf, nan], [-1, 0, 1, 2, inf, nan]),
        ("xlog1py", [-1, 0, 2, inf, nan], [-2, -1, 0, 2, inf, nan]),
        ("gammainc", [-1, 0, 0.5, 1, 20, 1e30, inf, nan], [-1, 0, 0.5, 1, 20, 1e30, inf, nan]),
        ("gammaincc", [-1, 0, 0.5, 1, 20, 1e30, inf, nan], [-1, 0, 0.5, 1, 20, 1e30, inf, nan]),
        ("betaln", [-2.5, 0, 0.5, 20, 1e30, nan], [0.25, 1, 30, nan]),
        ("zeta", [0.5, 1, 2, 2.5, 3, nan], [-2.25, -2, 0.5, 1, 1e9]),
        ("polygamma", [0, 1, 2], [-2.5, -2, 0, 1, 1e9, nan]),
    ],
)
def test_poles_ends_and_nan_of_two_arguments(name, firsts, seconds, device, dtype):
    a, b = np.array(list(itertools.product(firsts, seconds)), dtype).T
    with np.errstate(all="ignore"):
        expected = getattr(scipy.special, name)(a.astype(np.float64), b.astype(np.float64)).astype(dtype)
    expected[np.isnan(a) | np.isnan(b)] = nan
    found = getattr(sc.special, name)(sc.asarray(a, device=device), b)
    np.testing.assert_allclose(found, expected, rtol=200 * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny)


@both_dtypes
def test_whole_numbers_come_out_exactly(dtype):
    n = np.arange(-149, 128).astype(dtype)
    np.testing.assert_array_equal(sc.special.exp2(n), np.ldexp(dtype(1), n.astype(int)))
    np.testing.assert_array_equal(sc.special.cbrt(n**3), n)
    np.testing.assert_array_equal(sc.special.sinc(n), n == 0)
    np.testing.assert_array_equal(sc.special.gamma(np.arange(1, 14, dtype=dtype)), np.cumprod([1, *range(1, 13)]))


def test_a_high_polygamma_does_not_overflow_on_the_way():
    np.testing.assert_allclose(
        sc.special.polygamma([40, 15], [30.0, 500.0]), scipy.special.polygamma([40, 15], [30, 500]), rtol=1e-7
    )


def test_the_upper_incomplete_gamma_keeps_its_digits_for_a_tiny_a():
    a, x = np.array([1e-30, 1e-10, 1e-10]), np.array([0.5, 1e-5, 3])
    np.testing.assert_allclose(sc.special.gammaincc(a, x), scipy.special.gammaincc(a, x), rtol=1e-13)


@pytest.mark.parametrize(
    ("function", "oracle", "points", "orders"),
    [
        (sc.special.gammaln, mp.loggamma, [-2.3, 0.01, 1, 50], 5),
        (sc.special.sinc, mp.sincpi, [0, 1e-9, 0.5, 2.25], 4),
        (sc.special.i0, lambda x: mp.besseli(0, x), [0, 1e-9, -0.5, 7], 4),
        (sc.special.i1, lambda x: mp.besseli(1, x), [0, 1e-9, -0.5, 7], 3),
        (sc.special.erfcx, lambda x: mp.exp(x * x) * mp.erfc(x), [-2, 0, 4.9, 5.1, 1e4], 2),
        (sc.special.log_ndtr, lambda x: mp.log(mp.ncdf(x)), [-1e4, -30, 0, 6], 2),
        (sc.special.log_expit, lambda x: -mp.log1p(mp.exp(-x)), [-800, 0, 40], 2),
        (lambda a: sc.special.betaln(a, 12.0), lambda a: mp.log(mp.beta(a, 12)), [0.1, 10, 12, 1e6], 2),
        (lambda a: sc.special.gammainc(a, 12.0), lambda a: mp.gammainc(a, 0, 12, regularized=True), [2, 12, 30], 2),
        (lambda x: sc.special.gammainc(12.0, x), lambda x: mp.gammainc(12, 0, x, regularized=True), [2, 12, 30], 2),
    ],
)
def test_derivatives_hold_in_the_tails_and_where_the_method_changes(function, oracle, points, orders):
    x = sc.asarray(points, dtype=sc.float64, device="reference")
    for order in range(1, orders + 1):
        function = sc.grad(lambda x, inner=function: inner(x).sum())
        with mp.workdps(40):
            expected = [float(mp.diff(oracle, point, order).real) for point in points]
        np.testing.assert_allclose(function(x), expected, rtol=1e-10, atol=1e-25, err_msg=f"order {order}")


def test_xlogy_has_both_derivatives_where_x_is_zero():
    by_x, by_y = sc.grad(lambda x, y: sc.special.xlogy(x, y).sum(), argnums=(0, 1))(sc.zeros(2), sc.asarray([0.0, 1.0]))
    assert by_x.tolist() == [-inf, 0] and by_y.tolist() == [0, 0]


def test_mistakes_are_named():
    with pytest.raises(sc.ArgumentError, match="polygamma: n must be a whole number"):
        sc.special.polygamma(-1, 2.0)
    with pytest.raises(sc.UnsupportedError, match="stop_gradient"):
        sc.grad(sc.special.zeta)(2.0)
    with pytest.raises(sc.DTypeError, match="complex64"):
        sc.special.gamma(1j)
