"""Special functions that are primitives, each beside its derivative. The set is closed under differentiation."""

import functools
import math
from collections.abc import Sequence
from typing import NoReturn

from secant.base.dtypes import FLOATS
from secant.base.errors import UnsupportedError
from secant.base.series import bessel_asymptotic_series, bessel_series
from secant.core.value import Value
from secant.primitives.bounds import least
from secant.primitives.elementwise import (
    Elementwise,
    Partial,
    Slope,
    abs,
    cosh,
    exp,
    exponential,
    select,
    sign,
    singular_at_zero,
    sinh,
    smooth_between,
    sqrt,
)

HALF_SQRT_PI = math.sqrt(math.pi) / 2
BESSEL_FAR = 25  # from here on, 20 terms of the asymptotic series fill a float64


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule. The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def no_derivative(function: str, operand: str) -> Partial:
    def refuse(*operands: Value) -> NoReturn:
        raise UnsupportedError(f"{function} has no derivative by {operand}. Pass that through sc.stop_gradient.")

    return refuse


def _erfcx_slope(x: Value, y: Value) -> Value:
    """2xy - 2/√π. Far out those terms cancel, and Laplace's continued fraction gives what is left."""
    rest = x.like(0)
    for k in range(16, 0, -1):
        rest = 0.5 * k / (x + rest)
    return select(x > 5, -2 * y * rest, 2 * x * y - 1 / HALF_SQRT_PI)


def i1_over_x_near_zero(x: Value) -> Value:
    """For |x| < ½. As a series it has a value and derivatives at 0."""
    return 0.5 * polynomial(0.25 * x * x, bessel_series(1, 8))


def _scaled_bessel_slope(order: int, x: Value, y: Value) -> Value:
    """Of i0e or i1e. Near 0 the usual formula has wrong derivatives, and far out its terms cancel."""
    is_near, is_far = abs(x) < 0.5, abs(x) > BESSEL_FAR
    between = (i0e(x) - y / select(is_near, 1, x) if order else i1e(x)) - sign(x) * y
    near = _scaled_bessel_slope_near_zero(order, select(is_near, x, 0))
    inverse = 1 / select(is_far, abs(x), BESSEL_FAR)
    terms = [-(k + 0.5) * c / BESSEL_FAR**k for k, c in enumerate(bessel_asymptotic_series(order, 20))]
    far = polynomial(BESSEL_FAR * inverse, terms) * inverse * sqrt(inverse)
    return select(is_near, near, select(is_far, far if order else sign(x) * far, between))


def _scaled_bessel_slope_near_zero(order: int, x: Value) -> Value:
    """With exp(-|x|) as cosh(x) - sign(x) sinh(x), each derivative at 0 is the mean of those on its two sides."""
    i0, i1_over_x = polynomial(0.25 * x * x, bessel_series(0, 8)), i1_over_x_near_zero(x)
    bessel, slope = (x * i1_over_x, i0 - i1_over_x) if order else (i0, x * i1_over_x)
    even, odd = cosh(x), sinh(x)
    return (even - sign(x) * odd) * slope + (odd - sign(x) * even) * bessel


exp2 = Elementwise("exp2", FLOATS, exponential(lambda x, y: math.log(2) * y))
cbrt = Elementwise("cbrt", FLOATS, singular_at_zero(lambda x, y: 1 / (3 * y * y)))

# The tails of the error function, and its inverses. erfcx(x) is exp(x²) erfc(x).
erfc = Elementwise("erfc", FLOATS, lambda x, y: exp(-(x * x)) * (-1 / HALF_SQRT_PI))
erfcx = Elementwise("erfcx", FLOATS, smooth_between(-3, math.inf, _erfcx_slope))
ndtr = Elementwise("ndtr", FLOATS, lambda x, y: exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi)))
erfinv = Elementwise("erfinv", FLOATS, smooth_between(-1, 1, lambda x, y: HALF_SQRT_PI * exp(y * y)))
erfcinv = Elementwise("erfcinv", FLOATS, smooth_between(0, 2, lambda x, y: -HALF_SQRT_PI * exp(y * y)))

# The gamma function, under C's names, and Hurwitz's zeta(s, q): the sum of (q + k)⁻ˢ over k = 0, 1, …
tgamma = Elementwise("tgamma", FLOATS, smooth_between(0, 9, lambda x, y: y * digamma(x)))
lgamma = Elementwise("lgamma", FLOATS, smooth_between(0, math.inf, lambda x, y: digamma(x)))
digamma: Elementwise = Elementwise("digamma", FLOATS, smooth_between(0, math.inf, lambda x, y: zeta(x.like(2), x)))
zeta: Elementwise = Elementwise(
    "zeta",
    FLOATS,
    no_derivative("zeta(x, q) or polygamma(n, x)", "its order"),
    Slope(lambda s, q, y: -s * zeta(s + 1, q), lambda s, q: least(q) > 0),
)

# Modified Bessel functions of the first kind, times exp(-|x|)
i0e: Elementwise = Elementwise("i0e", FLOATS, functools.partial(_scaled_bessel_slope, 0))
i1e: Elementwise = Elementwise("i1e", FLOATS, functools.partial(_scaled_bessel_slope, 1))
