"""Special functions that are made of primitives. They take floats, which broadcast."""

import functools
import math
from collections.abc import Callable

from secant.base.dtypes import FLOATS
from secant.base.series import LOG_SQRT_TWO_PI, SINC, STIRLING
from secant.composites.precision import widened
from secant.core.primitive import Composite
from secant.core.registry import gradients
from secant.core.value import ArrayType, Value
from secant.primitives.elementwise import (
    abs,
    atanh,
    chain,
    exp,
    floor,
    isfinite,
    isinf,
    isnan,
    log,
    log1p,
    round,
    scale_singular,
    select,
    sin,
)
from secant.primitives.rules import broadcast_shapes, common_dtype
from secant.primitives.special import (
    digamma,
    erfcinv,
    erfcx,
    i0e,
    i1_over_x_near_zero,
    i1e,
    lgamma,
    ndtr,
    polynomial,
    tgamma,
    zeta,
)

LARGE = 10  # from here on eight terms of Stirling's series are exact in float64


def _broadcast_type(*operands: ArrayType) -> ArrayType:
    return ArrayType(broadcast_shapes(*(x.shape for x in operands)), common_dtype(operands, FLOATS))


def elementwise(function: Callable[..., Value]) -> Composite:
    """Make a composite that works in float32 at least."""

    @functools.wraps(function)
    def decomposition(*operands: Value) -> Value:
        return function(*map(widened, operands)).astype(operands[0].dtype)

    return Composite(decomposition, _broadcast_type)


def _alternating(whole: Value) -> Value:
    """(-1)ⁿ"""
    return select(floor(0.5 * whole).equals(0.5 * whole), 1, whole.like(-1))


@elementwise
def logit(p: Value) -> Value:
    return select(p < 0.25, log(p / (1 - p)), 2 * atanh(2 * p - 1))


@elementwise
def log_expit(x: Value) -> Value:
    return select(x < 0, x, 0) - log1p(exp(select(x < 0, x, -x)))


def _unless_zero(x: Value, factor: Value, y: Value) -> Value:
    """x times the factor, and 0 where x is, unless y is NaN. There `chain` still has the derivative by x."""
    return select(x.equals(0) & ~isnan(y) & ~isfinite(factor), chain(x, factor), x * factor)


@elementwise
def xlogy(x: Value, y: Value) -> Value:
    return _unless_zero(x, log(y), y)


@elementwise
def xlog1py(x: Value, y: Value) -> Value:
    return _unless_zero(x, log1p(y), y)


@elementwise
def entr(x: Value) -> Value:
    return select(x < 0, -math.inf, _unless_zero(x, -log(x), x))


@elementwise
def ndtri(p: Value) -> Value:
    return 0 - math.sqrt(2) * erfcinv(2 * p)


@elementwise
def log_ndtr(x: Value) -> Value:
    return select(x < 0, log(0.5 * erfcx(-math.sqrt(0.5) * x)) - 0.5 * x * x, log1p(-ndtr(-x)))


@elementwise
def polygamma(n: Value, x: Value) -> Value:
    higher = -_alternating(n) * tgamma(n + 1) * zeta(n + 1, x)
    return select(n.equals(0), digamma(x), select((n > 0) & floor(n).equals(n), higher, math.nan))


def stirling_excess(x: Value) -> Value:
    """What Stirling's formula leaves out of lgamma(x), for a large x."""
    inverse = 1 / x
    return inverse * polynomial(inverse * inverse, STIRLING[:8])


@elementwise
def betaln(a: Value, b: Value) -> Value:
    """Beside a large argument the three lgammas cancel, so their Stirling series are subtracted by hand."""
    p, q = select(a < b, a, b), select(a < b, b, a)
    growth, excess = log1p(p / q), stirling_excess(q) - stirling_excess(p + q)
    one_large = lgamma(p) - p * log(q) + (excess + (p - (p + q - 0.5) * growth))
    both_large = (p - 0.5) * (log(p / q) - growth) - q * growth - 0.5 * log(q)
    both_large += LOG_SQRT_TWO_PI + excess + stirling_excess(p)
    small = lgamma(p) + (lgamma(q) - lgamma(p + q))
    result = select(p >= LARGE, both_large, select((q >= LARGE) & (p + q >= LARGE), one_large, small))
    return select(isinf(q) & (p > 0), -q, result)


def _unscaled(scaled: Value, x: Value) -> Value:
    root = exp(0.5 * abs(x))  # the whole of exp(|x|) would overflow before the result does
    return select(isinf(x), root, scaled * root * root)


@elementwise
def i0(x: Value) -> Value:
    return _unscaled(i0e(x), x)


@elementwise
def i1(x: Value) -> Value:
    return select(isinf(x), x, _unscaled(i1e(x), x))


def _i1_slope(x: Value) -> Value:
    return i0(x) - select(abs(x) < 0.5, i1_over_x_near_zero(x), select(isinf(i1(x)), 0, i1(x) / x))


# By the product rule, terms would cancel near 0.
gradients["i0"] = lambda x, dx: (i0(*x), scale_singular(*dx, i1(*x)))
gradients["i1"] = lambda x, dx: (i1(*x), scale_singular(*dx, _i1_slope(*x)))


@elementwise
def sinc(x: Value) -> Value:
    """The whole part is taken off before π comes in, so the zeros are exact. The series keeps derivatives at 0."""
    whole = round(x)
    far = _alternating(whole) * sin(math.pi * (x - whole)) * (1 / math.pi) / x
    return select(abs(x) < 0.5, polynomial(x * x, SINC), select(isinf(x), 0, far))
