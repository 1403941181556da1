"""Transcendental functions in float64. The C library has them all, but takes one element at a time.

So the common ones have a form that vectorises, for ordinary arguments. Infinities, NaN, denormals, overflow and huge
angles are left to the library. Leading terms are carried as a Pair, which keeps each function near half an ULP with or
without a fused multiply-add.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from secant.base.dtypes import float64, uint64
from secant.compiler.scalar.fits import COS, EXP, LOG, SIN
from secant.compiler.scalar.floats import (
    at_least,
    at_most,
    bits,
    polynomial,
    power_of_two,
    signbit,
    smallest,
    sum_and_error,
    times_sign,
)
from secant.compiler.scalar.program import Scalar, fast_path, library, multiply_add, select

FRACTION_BITS, BIAS = 52, 1023
ROUNDER = 1.5 * 2**FRACTION_BITS  # adding it rounds to an integer, which the sum's low bits then hold
EXP_IS_NORMAL, EXP_VANISHES, EXPM1_SATURATES = 708, -746, 40
LARGEST_ANGLE = 2.0**20


class Pair(NamedTuple):
    """A number as the sum of two floats, of which the second is much the smaller."""

    high: Any
    low: Any

    def rounded(self) -> Scalar:
        return self.high + self.low


# Each high part is so short that its products with exponents, quadrants and `_leading` bits are exact.
LN2 = Pair(0.6931471805598903, 5.497923018708371e-14)
LOG2_E = Pair(1.4426950216293335, 1.9259629911266175e-08)
LOG10_E = Pair(0.4342944771051407, 4.798111141615973e-09)
LOG10_2 = Pair(0.30102999566395283, 2.8363394551044964e-14)
HALF_PI = Pair(1.5707963267341256, 6.077100506506192e-11)


def _leading(x: Scalar) -> Scalar:
    """The first 26 bits of x. The product of two such numbers is exact."""
    return (bits(x) & (2**64 - 2**27)).view(float64)


def _sum(large: Scalar, small: Scalar, least: Any) -> Pair:
    high, low = sum_and_error(large, small)
    return Pair(high, low + least)


def _quotient(above: Pair, below: Pair) -> Scalar:
    inverse = 1 / below.rounded()
    rough, divisor = _leading(above.rounded() * inverse), _leading(below.high)
    left_over = multiply_add(-rough, (below.high - divisor) + below.low, (above.high - rough * divisor) + above.low)
    return multiply_add(left_over, inverse, rough)


def reduced_expm1(x: Scalar, n: Scalar, x_low: Scalar | None = None) -> Pair:
    """exp(x + x_low) / 2ⁿ - 1, for the n nearest to x / ln 2."""
    rest = n * -LN2.low if x_low is None else multiply_add(n, -LN2.low, x_low)
    r, r_low = sum_and_error(multiply_add(n, -LN2.high, x), rest)
    return Pair(r, multiply_add(r * r, polynomial(r, EXP[float64]), multiply_add(r, r_low, r_low)))


def _exp_parts(x: Scalar) -> tuple[Scalar, Pair]:
    """2ⁿ, and exp(x) / 2ⁿ - 1."""
    shifted = multiply_add(x, LOG2_E.rounded(), ROUNDER + BIAS)
    return power_of_two(bits(shifted)), reduced_expm1(x, shifted - (ROUNDER + BIAS))


def _exp(x: Scalar) -> tuple[Scalar, Scalar]:
    scale, rest = _exp_parts(at_least(x, -EXP_IS_NORMAL))
    vanishes = x < EXP_VANISHES  # as a masked score of a softmax does
    return (abs(x) < EXP_IS_NORMAL) | vanishes, select(vanishes, 0, scale * _sum(x.like(1), *rest).rounded())


def _long_expm1(x: Scalar) -> Pair:
    scale, rest = _exp_parts(x)
    whole = scale - 1
    lost = select(scale < 1, scale - (whole + 1), (scale - whole) - 1)
    return _sum(whole, scale * rest.high, multiply_add(scale, rest.low, lost))


def _expm1(x: Scalar) -> tuple[Scalar, Scalar]:
    return x < EXP_IS_NORMAL, select(x.equals(0), x, _long_expm1(at_least(x, -EXPM1_SATURATES)).rounded())


def _sinh(x: Scalar) -> tuple[Scalar, Scalar]:
    grown = _long_expm1(abs(x))
    twice = grown.high + (grown.low + grown.rounded() / (grown.rounded() + 1))
    return abs(x) < EXP_IS_NORMAL, times_sign(0.5 * twice, x)


def _cosh(x: Scalar) -> tuple[Scalar, Scalar]:
    scale, rest = _exp_parts(abs(x))
    high, low = (part * (0.5 * scale) for part in _sum(x.like(1), *rest))
    return abs(x) < EXP_IS_NORMAL, high + (low + 0.25 / (high + low))


def _tanh(x: Scalar) -> tuple[Scalar, Scalar]:
    grown = _long_expm1(at_most(2 * abs(x), EXPM1_SATURATES))
    below = _sum(at_least(grown.high, 2), at_most(grown.high, 2), grown.low)
    return x.equals(x), times_sign(_quotient(grown, below), x)


def decompose(x: Scalar) -> tuple[Scalar, Scalar]:
    """e and f, for which a normal x is 2^e (1 + f) and 1 + f is from √½ to √2."""
    one, root_of_half = np.array([1, math.sqrt(0.5)]).view(uint64).tolist()
    biased = (bits(x) + (one - root_of_half)) >> FRACTION_BITS
    f = (bits(x) + one - (biased << FRACTION_BITS)).view(float64) - 1
    return (bits(x.like(ROUNDER)) + biased).view(float64) - (ROUNDER + BIAS), f


def _long_log(x: Scalar, x_low: Scalar | None = None) -> tuple[Scalar, Pair]:
    """e and log(1 + f)."""
    e, f = decompose(x)
    s, half_square = f / (2 + f), 0.5 * f * f
    rest = s * multiply_add(s * s, polynomial(s * s, LOG[float64]), half_square)
    high = _leading(f - half_square)
    return e, Pair(high, ((f - high) - half_square) + (rest if x_low is None else rest + x_low / x))


def _is_normal(x: Scalar) -> Scalar:
    return (x >= smallest(float64)) & (x < math.inf)


def _natural(e: Scalar, fraction: Pair) -> Scalar:
    return _sum(e * LN2.high, fraction.high, multiply_add(e, LN2.low, fraction.low)).rounded()


def _log(x: Scalar) -> tuple[Scalar, Scalar]:
    return _is_normal(x), _natural(*_long_log(x))


def _log1p(x: Scalar) -> tuple[Scalar, Scalar]:
    whole, lost = sum_and_error(at_least(x, 1), at_most(x, 1))
    return _is_normal(whole), select(whole.equals(1), x, _natural(*_long_log(whole, lost)))


def _log_to_base(of_two: Pair, of_e: Pair, x: Scalar) -> tuple[Scalar, Scalar]:
    e, (high, low) = _long_log(x)
    least = multiply_add(e, of_two.low, multiply_add(high, of_e.low, low * of_e.rounded()))
    return _is_normal(x), _sum(e * of_two.high, high * of_e.high, least).rounded()


def _periodic(function: Callable[[Scalar, Scalar, Pair], Scalar], x: Scalar) -> tuple[Scalar, Scalar]:
    """Whether the range reduction of |x| kept enough bits, and `function(x, quadrant, remainder)`."""
    angle = abs(x)
    shifted = multiply_add(angle, 2 / math.pi, ROUNDER)
    n = shifted - ROUNDER
    rest = Pair(*sum_and_error(multiply_add(n, -HALF_PI.high, angle), n * -HALF_PI.low))
    return (angle < LARGEST_ANGLE) & (abs(rest.high) >= n * 2.0**-27), function(x, bits(shifted), rest)


def _sine_and_cosine(r: Scalar, r_low: Scalar) -> tuple[Pair, Pair]:
    square = r * r
    parabola, lost = sum_and_error(r.like(1), -0.5 * square)
    sine = Pair(r, multiply_add(r * square, polynomial(square, SIN[float64]), r_low * parabola))
    return sine, Pair(parabola, multiply_add(square * square, polynomial(square, COS[float64]), lost - r * r_low))


def _sine_after(quadrant: Scalar, rest: Pair) -> Scalar:
    sine, cosine = _sine_and_cosine(*rest)
    return times_sign(select(signbit(quadrant << 63), cosine.rounded(), sine.rounded()), quadrant << 62)


def _tan(x: Scalar, quadrant: Scalar, rest: Pair) -> Scalar:
    sine, cosine = _sine_and_cosine(*rest)
    swapped_if_odd = functools.partial(select, signbit(quadrant << 63))
    above, below = Pair(*map(swapped_if_odd, cosine, sine)), Pair(*map(swapped_if_odd, sine, cosine))
    return times_sign(times_sign(_quotient(above, below), quadrant << 63), x)


PERIODIC: dict[str, Callable[[Scalar, Scalar, Pair], Scalar]] = {
    "sin": lambda x, quadrant, rest: times_sign(_sine_after(quadrant, rest), x),
    "cos": lambda x, quadrant, rest: _sine_after(quadrant + 1, rest),
    "tan": _tan,
}

# The library's name -> whether an argument is ordinary, and the result if it is.
FAST_PATHS: dict[str, Callable[[Scalar], tuple[Scalar, Scalar]]] = {
    "exp": _exp,
    "expm1": _expm1,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "log": _log,
    "log1p": _log1p,
    "log2": functools.partial(_log_to_base, Pair(1, 0), LOG2_E),
    "log10": functools.partial(_log_to_base, LOG10_2, LOG10_E),
    **{name: functools.partial(_periodic, function) for name, function in PERIODIC.items()},
}


def in_float64(name: str, *operands: Scalar) -> Scalar:
    call = library(name, *operands)
    return fast_path(call, *FAST_PATHS[name](*operands)) if name in FAST_PATHS else call
