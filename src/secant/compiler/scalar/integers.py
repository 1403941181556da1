"""Integer and bool arithmetic. It wraps around, and gives NumPy's answer wherever C would leave one undefined."""

import operator

from secant.base.dtypes import BOOL, EXACT, INTEGERS, SIGNED, UNSIGNED
from secant.compiler.scalar.floats import at_least, at_most, bits
from secant.compiler.scalar.forms import define, form
from secant.compiler.scalar.program import Scalar, repeat, select

define(EXACT, bitwise_and=operator.and_, bitwise_or=operator.or_, bitwise_xor=operator.xor)
define(EXACT, bitwise_invert=operator.invert)
define(BOOL, maximum=operator.or_, minimum=operator.and_)
define(INTEGERS, maximum=at_least, minimum=at_most)
define(SIGNED, abs=lambda x: select(x < 0, -x, x), sign=lambda x: at_least(at_most(x, 1), -1))
define(UNSIGNED, abs=lambda x: x, sign=lambda x: at_most(x, 1))


def _safe_divisor(y: Scalar) -> Scalar:
    """1 in place of the divisors that can trap: 0, and -1 under the smallest integer."""
    return select(y.equals(0) | y.equals(-1) if y.dtype in SIGNED else y.equals(0), 1, y)


@form("fmod", INTEGERS)
def fmod(x: Scalar, y: Scalar) -> Scalar:
    return x % _safe_divisor(y)


def _was_rounded_up(x: Scalar, y: Scalar) -> Scalar:
    """Whether the truncated quotient lies above the true one."""
    return fmod(x, y).differs(0) & ((x ^ y) < 0)


@form("remainder", INTEGERS)
def remainder(x: Scalar, y: Scalar) -> Scalar:
    return fmod(x, y) + select(_was_rounded_up(x, y), y, 0)


@form("floor_divide", INTEGERS)
def floor_divide(x: Scalar, y: Scalar) -> Scalar:
    divisor = _safe_divisor(y)
    floored = x / divisor - _was_rounded_up(x, y).cast(x.dtype)
    return select(divisor.equals(y), floored, x * y)  # for y of 0 and -1, the product is the answer


@form("pow", INTEGERS)
def pow(base: Scalar, exponent: Scalar) -> Scalar:
    def square_and_multiply(result: Scalar, factor: Scalar, left: Scalar) -> tuple[Scalar, ...]:
        return select((left & 1).equals(1), result * factor, result), factor * factor, left >> 1

    # Under a negative exponent only 1 and -1 are not truncated to 0, and for them only its parity matters.
    is_negative = exponent < 0
    first = base.like(1), base, select(is_negative, exponent & 1, exponent)
    power, *_ = repeat(first, lambda result, factor, left: left.differs(0), square_and_multiply)
    return select(is_negative & (base.equals(0) | (bits(base) + 1 > 2)), 0, power)


def _limited(count: Scalar) -> tuple[Scalar, Scalar]:
    """The nearest count by which it is safe to shift, and whether this one is. A negative count is a huge one."""
    highest = 8 * count.dtype.itemsize - 1
    return at_most(bits(count), highest).view(count.dtype), bits(count) <= highest


@form("bitwise_left_shift", INTEGERS)
def left_shift(x: Scalar, count: Scalar) -> Scalar:
    count, fits = _limited(count)
    return select(fits, x << count, 0)


@form("bitwise_right_shift", INTEGERS)
def right_shift(x: Scalar, count: Scalar) -> Scalar:
    count, fits = _limited(count)
    return x >> count if x.dtype in SIGNED else select(fits, x >> count, 0)
