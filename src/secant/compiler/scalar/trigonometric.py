"""Trigonometric functions and their inverses.

An angle is first reduced to n π/2 + r, with a quadrant n and |r| up to about π/4. Below 2¹⁷ that takes three
fused subtractions (Cody and Waite); above, an integer product with the bits of 2/π (Payne and Hanek).
"""

import math
from collections.abc import Callable
from itertools import pairwise

from secant.base.dtypes import float32, int32, uint32
from secant.compiler.scalar.floats import (
    ROUNDER,
    at_least,
    at_most,
    bits,
    fma,
    isfinite,
    isnan,
    odd_series,
    polynomial,
    product_and_error,
    signbit,
    split,
    sqrt,
    sum_and_error,
    times_sign,
)
from secant.compiler.scalar.forms import transcendental
from secant.compiler.scalar.program import Scalar, constant, multiply_add, named, rare, select

HALF_PI = (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15)  # three float32s that add up to π/2
TWO_OVER_PI = 0xA2F9836E_4E441529_FC2757D1_F534DDC0_DB629599_3C439041_FE5163AB  # its first 224 bits
LONG_REDUCTION_EXPONENT = 17

# sin(r) = r + r³ P(r²) for |r| ≤ 0.795, within 4.2e-9
SIN = (-0.16666654, 0.008332104, -0.00019507472)
# cos(r) = P(r²) on the same interval, within 1.5e-10
COS = (1, -0.5, 0.041666646, -0.0013887294, 2.4429424e-05)
# tan(r) = (r + r³ P(r²)) / Q(r²) on the same interval, within 1.9e-8
TAN_ABOVE, TAN_BELOW = (-0.09579378,), (1, -0.42912766, 0.009713888)
# asin(x) = x + x³ P(x²) for |x| ≤ ½, within 4.9e-9
ASIN = (0.16666752, 0.074953094, 0.04546915, 0.024184778, 0.042158306)
# atan(x) = x + x³ P(x²) for |x| ≤ 1, within 1.7e-8
ATAN = (-0.33333153, 0.19993769, -0.14211024, 0.10665893, -0.075519934, 0.043209426, -0.01636652, 0.0029203598)


@named
def multiply_high(a: Scalar, b: Scalar) -> Scalar:
    """The upper half of the product of two uint32s."""
    a_high, a_low, b_high, b_low = a >> 16, a & 0xFFFF, b >> 16, b & 0xFFFF
    middle = a_high * b_low + ((a_low * b_low) >> 16)
    return a_high * b_high + (middle >> 16) + ((a_low * b_high + (middle & 0xFFFF)) >> 16)


def _short_reduction(angle: Scalar) -> tuple[Scalar, Scalar]:
    shifted = multiply_add(angle, 2 / math.pi, ROUNDER)
    rest = angle
    for part in HALF_PI:
        rest = fma(shifted - ROUNDER, -part, rest)
    return bits(shifted), rest


def _bits_of_two_over_pi(skipped: Scalar) -> list[Scalar]:
    """Three words of 2/π, after this many bits (under 128). With none skipped they suit the smallest long angle."""
    aligned = TWO_OVER_PI >> (25 - LONG_REDUCTION_EXPONENT)
    words = [constant((aligned >> shift) & 0xFFFFFFFF, uint32) for shift in range(192, -1, -32)]
    for stride in (2, 1):
        words = [select((skipped & 32 * stride).equals(0), word, later) for word, later in zip(words, words[stride:])]
    shift = skipped & 31
    return [(word << shift) | (following >> 1 >> (31 - shift)) for word, following in pairwise(words)]


def _long_reduction(angle: Scalar) -> tuple[Scalar, Scalar]:
    # Earlier bits of 2/π would only add multiples of 2π. The product has two bits before its point and 62 after it.
    significand = (bits(angle) & 0x7FFFFF) | 0x800000
    first, second, third = _bits_of_two_over_pi((bits(angle) >> 23) - (127 + LONG_REDUCTION_EXPONENT))
    carried = multiply_high(significand, third)
    lower = significand * second + carried
    upper = significand * first + multiply_high(significand, second) + (lower < carried).cast(uint32)

    # Read as signed, the fraction is the distance to the nearest multiple of π/2. Each piece of it fits a float32.
    pieces = (upper << 2).view(int32) >> 10, ((upper & 0xFF) << 14) | (lower >> 18), lower & 0x3FFFF
    a, b, c = (piece.view(int32).cast(float32) * 2.0**-point for piece, point in zip(pieces, (22, 44, 62)))
    high, low = sum_and_error(a, b)
    rest, rest_low = product_and_error(high, HALF_PI[0])
    rest += multiply_add(low + c, HALF_PI[0], multiply_add(high, HALF_PI[1], rest_low))
    return (upper + (1 << 29)) >> 30, select(isfinite(angle), rest, math.nan)


def _periodic(x: Scalar, function: Callable[[Scalar, Scalar], Scalar]) -> Scalar:
    """`function(quadrant, remainder)` of |x|. Only the quadrant's low two bits are meaningful."""
    angle = abs(x)
    is_long = angle >= 2.0**LONG_REDUCTION_EXPONENT
    return rare(is_long, function(*_long_reduction(angle)), function(*_short_reduction(angle)))


def _is_odd(quadrant: Scalar) -> Scalar:
    return signbit(quadrant << 31)


def _sine(quadrant: Scalar, rest: Scalar) -> Scalar:
    return times_sign(select(_is_odd(quadrant), polynomial(rest * rest, COS), odd_series(rest, SIN)), quadrant << 30)


def _tangent(quadrant: Scalar, rest: Scalar) -> Scalar:
    above, below, is_odd = odd_series(rest, TAN_ABOVE), polynomial(rest * rest, TAN_BELOW), _is_odd(quadrant)
    return times_sign(select(is_odd, below, above) / select(is_odd, above, below), quadrant << 31)


@transcendental
def sin(x: Scalar) -> Scalar:
    return times_sign(_periodic(x, _sine), x)


@transcendental
def cos(x: Scalar) -> Scalar:
    return _periodic(x, lambda quadrant, rest: _sine(quadrant + 1, rest))


@transcendental
def tan(x: Scalar) -> Scalar:
    return times_sign(_periodic(x, _tangent), x)


def _taken_from(total: float, angle: Scalar) -> Scalar:
    high, low = split(total)
    return high - (angle - low)


def _small_arcsine(x: Scalar) -> tuple[Scalar, Scalar]:
    """Whether |x| > ½, and then half of acos(|x|), or else asin(|x|)."""
    is_steep = abs(x) > 0.5
    return is_steep, odd_series(select(is_steep, sqrt(multiply_add(abs(x), -0.5, 0.5)), abs(x)), ASIN)


@transcendental
def asin(x: Scalar) -> Scalar:
    is_steep, angle = _small_arcsine(x)
    return times_sign(select(is_steep, _taken_from(math.pi / 2, angle + angle), angle), x)


@transcendental
def acos(x: Scalar) -> Scalar:
    is_steep, angle = _small_arcsine(x)
    near_an_end = select(x < 0, _taken_from(math.pi, angle + angle), angle + angle)
    return select(is_steep, near_an_end, _taken_from(math.pi / 2, times_sign(angle, x)))


def _first_quadrant(is_steep: Scalar, ratio: Scalar) -> Scalar:
    """The angle from the ratio of the shorter side to the longer."""
    angle = odd_series(ratio, ATAN)
    return select(is_steep, _taken_from(math.pi / 2, angle), angle)


@transcendental
def atan(x: Scalar) -> Scalar:
    return times_sign(_first_quadrant(abs(x) > 1, at_most(abs(x), 1 / abs(x))), x)


@transcendental
def atan2(y: Scalar, x: Scalar) -> Scalar:
    rise, run = abs(y), abs(x)
    ratio = at_most(rise, run) / at_least(run, rise)  # NaN if either is, and for two zeros or two infinities
    ratio = select(isnan(ratio) & rise.equals(run), at_most(rise, 1), ratio)
    angle = _first_quadrant(rise > run, ratio)
    return times_sign(select(signbit(x), _taken_from(math.pi, angle), angle), y)
