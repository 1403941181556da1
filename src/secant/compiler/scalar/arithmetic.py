"""Arithmetic, comparisons, signs and rounding of real numbers: the functions that need no approximation."""

import math
import operator

from secant.base.dtypes import ALL, EXACT, FLOATS, HALVES, INTEGERS, float32
from secant.compiler.scalar.floats import (
    WIDE,
    at_least,
    at_most,
    bits,
    copysign,
    exponent_bias,
    fma,
    fraction_bits,
    infinity_bits,
    isfinite,
    isinf,
    isnan,
    magnitude_bits,
    power_of_two,
    sign_bit,
    sign_mask,
    signbit,
    signed_bits,
    sqrt,
    times_sign,
)
from secant.compiler.scalar.forms import define, form, transcendental
from secant.compiler.scalar.program import Scalar, multiply_add, rare, repeat, select

define(ALL, where=select)
define(EXACT | WIDE, equal=Scalar.equals, not_equal=Scalar.differs, less=operator.lt, less_equal=operator.le)
define(INTEGERS | WIDE, add=operator.add, subtract=operator.sub, multiply=operator.mul, negative=operator.neg)
define(WIDE, divide=operator.truediv, reciprocal=lambda x: 1 / x, sqrt=sqrt, rsqrt=lambda x: 1 / sqrt(x))
define(WIDE, abs=abs, isnan=isnan, isinf=isinf, isfinite=isfinite)
define(WIDE, **{step: operator.methodcaller("unary", step) for step in ("floor", "ceil", "trunc", "round")})
define(FLOATS, copysign=copysign, signbit=signbit)

# These only touch the sign, so halves keep their other bits.
define(HALVES, abs=lambda x: magnitude_bits(x).view(x.dtype))
define(HALVES, negative=lambda x: (bits(x) ^ sign_mask(x.dtype)).view(x.dtype))

# When y is a constant, the NaN test folds away, so ReLU is one instruction.
define(WIDE, maximum=lambda x, y: select(isnan(y), y, at_least(x, y)))
define(WIDE, minimum=lambda x, y: select(isnan(y), y, at_most(x, y)))


@form("scale", WIDE)
def scale(x: Scalar, y: Scalar) -> Scalar:
    return select(x.differs(0), x * y, 0)


@form("chain", WIDE)
def chain(x: Scalar, y: Scalar) -> Scalar:
    return select(x.differs(0) & y.differs(0), x * y, 0)


@form("sign", WIDE)
def sign(x: Scalar) -> Scalar:
    return select(x.equals(0), 0, select(isnan(x), x, copysign(1, x)))


@form("nextafter", FLOATS)
def nextafter(x: Scalar, toward: Scalar) -> Scalar:
    """Floats of one sign are in the order of their bits."""
    size, target_size, infinity = magnitude_bits(x), magnitude_bits(toward), infinity_bits(x.dtype)
    shrinks = (size > target_size) | sign_bit(x).differs(sign_bit(toward))
    moved = select(size.equals(0), sign_bit(toward) | 1, select(shrinks, bits(x) - 1, bits(x) + 1))
    stays = bits(x).equals(bits(toward)) | (size | target_size).equals(0) | (target_size > infinity)
    return select(size > infinity, x, select(stays, toward, moved.view(x.dtype)))


@transcendental
def hypot(x: Scalar, y: Scalar) -> Scalar:
    size = at_least(abs(x), abs(y))
    limit, shift = (50, 100) if x.dtype == float32 else (480, 600)
    is_huge, is_tiny = size > 2.0**limit, size < 2.0**-limit  # the squares would leave the dtype's range
    scale, inverse = (select(is_huge, 2.0**-n, select(is_tiny, x.like(2.0**n), 1)) for n in (shift, -shift))
    a, b = x * scale, y * scale
    return select(isinf(x) | isinf(y), math.inf, sqrt(multiply_add(a, a, b * b)) * inverse)


def significand_and_exponent(x: Scalar) -> tuple[Scalar, Scalar]:
    """The integers m and e for which |x| is m 2^(e - bias - fraction bits)."""
    exponent = at_least(magnitude_bits(x) >> fraction_bits(x.dtype), 1)
    return magnitude_bits(x) - ((exponent - 1) << fraction_bits(x.dtype)), exponent


def _long_remainder(a: Scalar, b: Scalar) -> Scalar:
    """fmod of any two sizes, by long division of the significands, eight bits at a time."""
    (dividend, high), (divisor, low) = significand_and_exponent(a), significand_and_exponent(b)
    divisor = at_least(divisor, 1)

    def bring_down(rest: Scalar, left: Scalar) -> tuple[Scalar, Scalar]:
        count = at_most(left, 8)
        return (rest << count) % divisor, left - count

    rest, _ = repeat((dividend % divisor, at_least(high, low) - low), lambda rest, left: left.differs(0), bring_down)
    exact = signed_bits(rest).cast(a.dtype) * 2.0 ** -fraction_bits(a.dtype) * power_of_two(low)
    return select(isfinite(a) & (b > 0), select(a < b, a, exact), math.nan)


@transcendental
def fmod(x: Scalar, y: Scalar) -> Scalar:
    a, b = abs(x), abs(y)
    quotient = a / b
    rest = fma(-quotient.unary("trunc"), b, a)  # exact, but the quotient may have been rounded up to an integer
    is_short = (quotient < 2.0**22) & (a + b < 2.0 ** exponent_bias(x.dtype))
    return times_sign(rare(~is_short, _long_remainder(a, b), select(rest < 0, rest + b, rest)), x)


def _was_rounded_up(x: Scalar, y: Scalar) -> Scalar:
    """Whether the truncated quotient lies above the true one."""
    return fmod(x, y).differs(0) & (fmod(x, y) < 0).differs(y < 0)


@form("remainder", WIDE)
def remainder(x: Scalar, y: Scalar) -> Scalar:
    return copysign(select(_was_rounded_up(x, y), fmod(x, y) + y, fmod(x, y)), y)


@form("floor_divide", WIDE)
def floor_divide(x: Scalar, y: Scalar) -> Scalar:
    """As in Python, it goes with `remainder`: 1 // 0.1 is 9, although 1 / 0.1 rounds to 10."""
    nearly = (x - fmod(x, y)) / y - _was_rounded_up(x, y).cast(x.dtype)
    below = nearly.unary("floor")
    is_exact = y.equals(0) | isinf(x) | isinf(y)  # Python gives NaN for inf // 1, but the Array API prefers inf
    return select(is_exact, x / y, copysign(select(nearly - below > 0.5, below + 1, below), x / y))
