"""Special functions that are primitives, each beside its derivative. The set is closed under differentiation."""

import math
from collections.abc import Sequence
from typing import NoReturn

from secant.base.dtypes import FLOATS
from secant.base.errors import UnsupportedError
from secant.base.series import bessel_series
from secant.core.value import Value
from secant.primitives.bounds import least
from secant.primitives.elementwise import (
    Elementwise,
    Partial,
    Slope,
    abs,
    exp,
    exponential,
    select,
    sign,
    singular_at_zero,
    smooth_between,
)

HALF_SQRT_PI = math.sqrt(math.pi) / 2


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


def _i1e_slope(x: Value, y: Value) -> Value:
    return i0e(x) - select(abs(x) < 0.5, i1_over_x_near_zero(x) * exp(-abs(x)), y / x) - sign(x) * y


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
i0e: Elementwise = Elementwise("i0e", FLOATS, lambda x, y: i1e(x) - sign(x) * y)
i1e: Elementwise = Elementwise("i1e", FLOATS, _i1e_slope)
