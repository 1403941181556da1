"""Hyperbolic functions, their inverses, and the error function."""

import math

from secant.base.dtypes import float32, float64
from secant.compiler.scalar.exponential import LN2, log1p, moderate_expm1, scaled_exp
from secant.compiler.scalar.floats import at_least, at_most, odd_series, polynomial, sqrt, times_sign
from secant.compiler.scalar.forms import transcendental
from secant.compiler.scalar.program import Scalar, multiply_add, select

# sinh(x) = x + x³ P(x²) for |x| ≤ 1, within 2.4e-8
SINH = (0.16666716, 0.008330273, 0.00020372942)
# erf(x) = x P(x²) / Q(x²) for |x| ≤ 3.92, beyond which it rounds to 1. Fitted within 2e-8, and then scaled and
# nudged to where float32 evaluates it best.
ERF_ABOVE = (1.5609676, 0.2639235, 0.07302839, 0.005228543, 0.0003939947, 2.8248164e-06)
ERF_BELOW = (1.3833715, 0.6950191, 0.15806001, 0.020746907, 0.0016119073, 5.2573796e-05)

LARGE = {float32: 2.0**13, float64: 2.0**28}  # from here on, x² ± 1 rounds to x²


@transcendental
def sinh(x: Scalar) -> Scalar:
    half = scaled_exp(abs(x), -1)
    return times_sign(select(abs(x) < 1, odd_series(abs(x), SINH), half - 0.25 / half), x)


@transcendental
def cosh(x: Scalar) -> Scalar:
    half = scaled_exp(abs(x), -1)
    return half + 0.25 / half


@transcendental
def tanh(x: Scalar) -> Scalar:
    size = at_most(abs(x), 10)
    grown = moderate_expm1(size + size)
    return times_sign(grown / (grown + 2), x)


def _log1p_or_log_of_twice(x: Scalar, moderate: Scalar) -> Scalar:
    """log1p(moderate), except that for a large x, whose square could overflow, it is log(2x)."""
    is_large = x > LARGE[x.dtype]
    return log1p(select(is_large, x - 1, moderate)) + select(is_large, x.like(LN2), 0)


@transcendental
def asinh(x: Scalar) -> Scalar:
    return times_sign(_log1p_or_log_of_twice(abs(x), abs(x) + x * x / (1 + sqrt(multiply_add(x, x, 1)))), x)


@transcendental
def acosh(x: Scalar) -> Scalar:
    excess = select(x < 1, math.nan, x - 1)
    return _log1p_or_log_of_twice(x, excess + sqrt(multiply_add(excess, excess, excess + excess)))


@transcendental
def atanh(x: Scalar) -> Scalar:
    size = abs(x)
    return times_sign(0.5 * log1p((size + size) / (1 - size)), x)


@transcendental
def erf(x: Scalar) -> Scalar:
    square = at_most(x * x, 3.92**2)  # past this the quotient is a straight line, which the clamp cuts off
    return at_most(at_least(x * polynomial(square, ERF_ABOVE) / polynomial(square, ERF_BELOW), -1), 1)
