"""From a generator's state to random bits, and from those to the plainest random numbers.

An element's bits are a hash of its row-major position under the draw's key. So no element waits for another, and
neither threads nor vector width can change one.
"""

import math
from typing import NamedTuple

from secant.base.dtypes import DType, float64, int32, int64, uint64
from secant.base.sizes import Shape
from secant.core.value import Value
from secant.primitives.elementwise import bitwise_right_shift, log, log1p, select, sin, sqrt
from secant.primitives.movement import iota
from secant.primitives.random import threefry

LOW_WORD = 2**32 - 1


def shifted(bits: Value, count: int) -> Value:
    return bitwise_right_shift(bits, bits.like(count))


def _leading(bits: Value, count: int, dtype: DType) -> Value:
    """The integer in the leading bits as a float, by way of the signed integer that converts most quickly."""
    return shifted(bits, 64 - count).astype(int32 if count < 32 else int64).astype(dtype)


def _inside(bits: Value, dtype: DType) -> Value:
    """A number in (0, 1], from more bits than the float holds, so that small ones are finely spaced."""
    count = 62 if dtype == float64 else 31
    return (_leading(bits, count, dtype) + 0.5) * 2.0**-count


def _multiply_high(a: Value, b: Value) -> Value:
    """The upper half of the product of two uint64s."""
    a_high, a_low, b_high, b_low = shifted(a, 32), a & LOW_WORD, shifted(b, 32), b & LOW_WORD
    middle = a_high * b_low + shifted(a_low * b_low, 32)
    return a_high * b_high + shifted(middle, 32) + shifted(a_low * b_high + (middle & LOW_WORD), 32)


class Tail(NamedTuple):
    """A uniform number in (0, 1) as its distance from the nearer end, where a float could not tell it from 1."""

    distance: Value
    is_upper: Value

    def signed(self, x: Value) -> Value:
        return select(self.is_upper, x, -x)


class Noise:
    """The randomness of one draw. Each method gives numbers that are independent of all that came before."""

    def __init__(self, state: Value, lane: Value, shape: Shape, dtype: DType) -> None:
        self.dtype = dtype  # of the draw's result
        self._key, self._used = threefry(state, lane.astype(uint64)), 0
        self.counter = iota(shape=shape, start=0).astype(uint64)

    def key(self) -> Value:
        self._used += 1
        return self._key + (self._used - 1) if self._used > 1 else self._key

    def bits(self) -> Value:
        return threefry(self.key(), self.counter)

    def below(self, count: Value) -> Value:
        """A uint64 below `count`, for which 0 stands for 2⁶⁴.

        It is the whole part of `count` times a fraction of 128 bits, so no result is favoured by more than 2⁻⁶⁴.
        """
        high, low = self.bits(), self.bits()
        spill = _multiply_high(low, count)
        carry = (high * count + spill < spill).astype(uint64)
        return select(count.equals(0), high, _multiply_high(high, count) + carry)

    def chance(self, p: Value) -> Value:
        """True with the probability p, which counts to its last bit even if it is tiny."""
        return (self.bits() < (p * 2.0**64).astype(uint64)) | (p >= 1)

    def unit(self, dtype: DType) -> Value:
        """Evenly spaced numbers in [0, 1), as many as the float can hold."""
        count = 53 if dtype == float64 else 24
        return _leading(self.bits(), count, dtype) * 2.0**-count

    def tail(self, dtype: DType) -> Tail:
        bits = self.bits()
        return Tail(0.5 * _inside(bits, dtype), (bits & 1).equals(1))

    def exponential(self, dtype: DType) -> Value:
        """Never 0 and never infinite."""
        distance, is_upper = self.tail(dtype)
        return -select(is_upper, log(distance), log1p(-distance))

    def normal(self, dtype: DType) -> Value:
        """The Box-Muller transform. An angle within ±π/2 gives every sine, and for float32 one hash is enough."""
        bits = self.bits()
        angle, width = (self.bits().astype(int64), 64) if dtype == float64 else (bits.astype(int32), 32)
        return sqrt(-2 * log(_inside(bits, dtype))) * sin(angle.astype(dtype) * (math.pi / 2**width))
