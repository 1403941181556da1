"""Trigonometric functions and their inverses.

An angle is first reduced to n π/2 + r, with a quadrant n and |r| up to about π/4. Below 2¹⁷ that takes three
fused subtractions (Cody and Waite); above, an integer product with the bits of 2/π (Payne and Hanek).
"""

import math
from collections.abc import Callable
from itertools import pairwise

from secant.base.dtypes import DType, float32, float64
from secant.compiler.scalar import fits
from secant.compiler.scalar.floats import (
    ROUNDER,
    at_least,
    at_most,
    bits,
    exponent_bias,
    fma,
    fraction_bits,
    isfinite,
    isnan,
    odd_series,
    polynomial,
    product_and_error,
    signbit,
    signed_bits,
    split,
    sqrt,
    sum_and_error,
    times_sign,
)
from secant.compiler.scalar.forms import transcendental
from secant.compiler.scalar.program import Scalar, multiply_add, named, rare, select

HALF_PI = (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15)  # three float32s that add up to π/2
PI_LOW = 1.2246467991473532e-16  # what float64 loses of π
TWO_OVER_PI = int(
    "A2F9836E4E441529FC2757D1F534DDC0DB6295993C439041FE5163ABDEBBC561B7246E3A424D"
    "D2E006492EEA09D1921CFE1DEB1CB129A73EE88235F52EBB4484E99C7026B45F7E413991D639"
    "835339F49C845F8BBDF9283B1FF897FFDE05980FEF2F118B5A0A6D1F6D367ECF27CB09B74F46"
    "3F669E5FEA2D7527BAC7EBE5F17B3D0739F78A5292EA6BFB5FB11F8D5D0856033046FC7B6BAB",
    16,
)  # its first 1,216 bits
# dtype -> the exponent of the smallest angle that takes the long reduction, and log2 of the words that 2/π moves by
LONG_REDUCTION = {float32: (17, 2), float64: (0, 4)}

# sin(r) = r + r³ P(r²) for |r| ≤ 0.795, within 4.2e-9
SIN = (-0.16666654, 0.008332104, -0.00019507472)
# cos(r) = P(r²) on the same interval, within 1.5e-10
COS = (1, -0.5, 0.041666646, -0.0013887294, 2.4429424e-05)
# tan(r) = (r + r³ P(r²)) / Q(r²) on the same interval, within 1.9e-8
TAN_ABOVE, TAN_BELOW = (-0.09579378,), (1, -0.42912766, 0.009713888)
# asin(x) = x + x³ P(x²) for |x| ≤ ½, within 4.9e-9
ASIN = fits.ASIN | {float32: (0.16666752, 0.074953094, 0.04546915, 0.024184778, 0.042158306)}
# atan(x) = x + x³ P(x²) for |x| ≤ 1, within 1.7e-8
ATAN = fits.ATAN | {
    float32: (-0.33333153, 0.19993769, -0.14211024, 0.10665893, -0.075519934, 0.043209426, -0.01636652, 0.0029203598)
}


@named
def multiply_high(a: Scalar, b: Scalar) -> Scalar:
    """The upper half of the product of two unsigned integers."""
    half, mask = 4 * a.dtype.itemsize, 16**a.dtype.itemsize - 1
    a_high, a_low, b_high, b_low = a >> half, a & mask, b >> half, b & mask
    middle = a_high * b_low + ((a_low * b_low) >> half)
    return a_high * b_high + (middle >> half) + ((a_low * b_high + (middle & mask)) >> half)


def _short_reduction(angle: Scalar) -> tuple[Scalar, Scalar]:
    shifted = multiply_add(angle, 2 / math.pi, ROUNDER)
    rest = angle
    for part in HALF_PI:
        rest = fma(shifted - ROUNDER, -part, rest)
    return bits(shifted), rest


def _bits_of_two_over_pi(angle: Scalar) -> list[Scalar]:
    """The three words of 2/π that matter to this angle. Earlier bits would only add multiples of 2π."""
    (least, steps), width, point = LONG_REDUCTION[angle.dtype], 8 * angle.dtype.itemsize, fraction_bits(angle.dtype)
    skipped, count = (bits(angle) >> point) - (exponent_bias(angle.dtype) + least), 2**steps + 3
    aligned = TWO_OVER_PI >> (TWO_OVER_PI.bit_length() - (least - point + count * width - 2))
    words = [skipped.like((aligned >> place * width) % 2**width) for place in reversed(range(count))]
    for stride in (2**step for step in reversed(range(steps))):
        stays = (skipped & width * stride).equals(0)
        words = [select(stays, word, later) for word, later in zip(words, words[stride:])]
    shift = skipped & (width - 1)
    return [(word << shift) | (following >> 1 >> (width - 1 - shift)) for word, following in pairwise(words)]


def long_reduction(angle: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """The quadrant, and the remainder as the sum of two floats."""
    dtype, width, point = angle.dtype, 8 * angle.dtype.itemsize, fraction_bits(angle.dtype)
    # The product has two words, with two bits before its point.
    significand = (bits(angle) & (2**point - 1)) | 2**point
    first, second, third = _bits_of_two_over_pi(angle)
    carried = multiply_high(significand, third)
    lower = significand * second + carried
    upper = significand * first + multiply_high(significand, second) + (lower < carried).cast(lower.dtype)

    # Read as signed, the fraction is the distance to the nearest multiple of π/2. Each piece of it fits a float.
    piece = point - 1
    in_upper, last = width - 2 - piece, 2 * (width - 1 - piece)  # bits: of the second piece, and of the third
    middle = ((upper & (2**in_upper - 1)) << (piece - in_upper)) | (lower >> last)
    pieces = signed_bits(upper << 2) >> (width - piece), signed_bits(middle), signed_bits(lower & (2**last - 1))
    a, b, c = (x.cast(dtype) * 2.0**-scale for x, scale in zip(pieces, (piece, 2 * piece, 2 * width - 2)))
    (high, low), (half_pi, half_pi_low) = sum_and_error(a, b), _in_two_floats(math.pi / 2, dtype)
    rest, rest_low = product_and_error(high, half_pi)
    rest_low = multiply_add(low + c, half_pi, multiply_add(high, half_pi_low, rest_low))
    return (upper + (1 << width - 3)) >> (width - 2), select(isfinite(angle), rest, math.nan), rest_low


def _in_two_floats(multiple_of_pi: float, dtype: DType) -> tuple[float, float]:
    return split(multiple_of_pi) if dtype == float32 else (multiple_of_pi, multiple_of_pi / math.pi * PI_LOW)


def _periodic(x: Scalar, function: Callable[[Scalar, Scalar], Scalar]) -> Scalar:
    """`function(quadrant, remainder)` of |x|. Only the quadrant's low two bits are meaningful."""
    angle = abs(x)
    is_long, (quadrant, rest, rest_low) = angle >= 2.0 ** LONG_REDUCTION[float32][0], long_reduction(angle)
    return rare(is_long, function(quadrant, rest + rest_low), function(*_short_reduction(angle)))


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
    high, low = _in_two_floats(total, angle.dtype)
    return high - (angle - low)


def _small_arcsine(x: Scalar) -> tuple[Scalar, Scalar]:
    """Whether |x| > ½, and then half of acos(|x|), or else asin(|x|)."""
    is_steep = abs(x) > 0.5
    return is_steep, odd_series(select(is_steep, sqrt(multiply_add(abs(x), -0.5, 0.5)), abs(x)), ASIN[x.dtype])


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
    angle = odd_series(ratio, ATAN[ratio.dtype])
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
