"""The C library's functions of float64, for a target that has no such library.

Most are the float32 functions with longer tables. Those that `doubles.py` has a fast path for serve only the arguments
that it leaves out.
"""

import functools
import math
from collections.abc import Callable

from secant.base.dtypes import float64
from secant.compiler.scalar import doubles
from secant.compiler.scalar.doubles import BIAS, FAST_PATHS, LOG2_E, PERIODIC, ROUNDER, Pair
from secant.compiler.scalar.exponential import in_domain, power
from secant.compiler.scalar.fits import ERF, ERFC_ROOT
from secant.compiler.scalar.floats import (
    at_least,
    at_most,
    bits,
    polynomial,
    power_of_two,
    product_and_error,
    smallest,
    sum_and_error,
    times_sign,
)
from secant.compiler.scalar.forms import transcendentals
from secant.compiler.scalar.gamma_functions import tgamma
from secant.compiler.scalar.program import Scalar, multiply_add, select
from secant.compiler.scalar.trigonometric import long_reduction

RAISED_BY = 54  # the power of two that makes every denormal normal
EXP_SATURATES, ERF_SATURATES = 760, 6
LN2_LOW = 2.3190468138462996e-17  # what float64 loses of ln 2


def _scaled(expm1: Pair, n: Scalar) -> Scalar:
    """(1 + expm1) 2ⁿ, in two steps so that it overflows and underflows as it should."""
    whole, lost = sum_and_error(n.like(1), expm1.high)
    half = (0.5 * n).unary("floor")
    first, second = (power_of_two(bits(part + (ROUNDER + BIAS))) for part in (half, n - half))
    return (whole + (lost + expm1.low)) * first * second


def _exp(x: Scalar, x_low: Scalar | None = None, doublings: int = 0) -> Scalar:
    low = None if x_low is None else select(abs(x) < EXP_SATURATES, x_low, 0)
    x = at_most(at_least(x, -EXP_SATURATES), EXP_SATURATES)
    n = (x * LOG2_E.rounded()).unary("round")
    return _scaled(doubles.reduced_expm1(x, n, low), n + doublings)


def _exp2(x: Scalar) -> Scalar:
    x = at_most(at_least(x, -2 * EXP_SATURATES), 2 * EXP_SATURATES)
    n = x.unary("round")
    r, r_low = product_and_error(x - n, math.log(2))
    return _scaled(doubles.reduced_expm1(r, x.like(0), multiply_add(x - n, LN2_LOW, r_low)), n)


def _logarithm(name: str, of_two: float, x: Scalar) -> Scalar:
    return in_domain(x, multiply_add(x.like(-RAISED_BY), of_two, FAST_PATHS[name](x * 2.0**RAISED_BY)[1]))


def _decompose(x: Scalar) -> tuple[Scalar, Scalar]:
    is_denormal = x < smallest(float64)
    e, f = doubles.decompose(select(is_denormal, x * 2.0**RAISED_BY, x))
    return e - select(is_denormal, x.like(RAISED_BY), 0), f


def _periodic(name: str, x: Scalar) -> Scalar:
    quadrant, *rest = long_reduction(abs(x))
    return PERIODIC[name](x, quadrant, Pair(*sum_and_error(*rest)))


def _erf(x: Scalar) -> Scalar:
    near = multiply_add(abs(x), polynomial(x * x, ERF[float64]), abs(x))
    # The tail needs only a small absolute error, and its eighth root is so smooth that one polynomial fits it.
    tail = polynomial(at_most(abs(x), ERF_SATURATES) - 1, ERFC_ROOT[float64])
    fourth = (tail * tail) * (tail * tail)
    return times_sign(select(abs(x) < 1, near, multiply_add(fourth, -fourth, 1)), x)


FUNCTIONS: dict[str, Callable[..., Scalar]] = {
    "exp": _exp,
    "exp2": _exp2,
    "expm1": _exp,
    "sinh": lambda x: times_sign(_exp(abs(x), doublings=-1), x),
    "cosh": lambda x: _exp(abs(x), doublings=-1),
    "tanh": lambda x: x,
    "log": functools.partial(_logarithm, "log", math.log(2)),
    "log2": functools.partial(_logarithm, "log2", 1),
    "log10": functools.partial(_logarithm, "log10", math.log10(2)),
    "log1p": lambda x: in_domain(1 + x, x),
    "pow": lambda x, y: power(x, y, _decompose, _exp),
    "erf": _erf,
    "tgamma": tgamma,
    **{name: functools.partial(_periodic, name) for name in PERIODIC},
}


def without_library(call: Scalar) -> Scalar:
    """What a `library` step computes."""
    return (FUNCTIONS.get(call.detail) or transcendentals[call.detail])(*call.operands)
