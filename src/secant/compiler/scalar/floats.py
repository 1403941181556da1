"""The tools from which float functions are built: bits, signs, limits, exact products and polynomials."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from secant.base.dtypes import DType, float32, float64
from secant.compiler.scalar.program import Scalar, multiply_add, named, select

LONG_POLYNOMIAL = 8  # terms. The processor overlaps shorter ones by itself
WIDE = frozenset({float32, float64})  # the floats that a program computes in

# Adding this to a float32 below 2²² rounds it to an integer, which can then be read from the sum's low bits.
ROUNDER = 1.5 * 2**23


def unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def bits(x: Scalar) -> Scalar:
    return x.view(unsigned(x.dtype))


def fraction_bits(dtype: DType) -> int:
    return int(np.finfo(dtype).nmant)


def exponent_bias(dtype: DType) -> int:
    return int(np.finfo(dtype).maxexp) - 1


def signed_bits(x: Scalar) -> Scalar:
    return x.view(np.dtype(f"i{x.dtype.itemsize}"))


def sign_mask(dtype: DType) -> int:
    return 1 << (8 * dtype.itemsize - 1)


def sign_bit(x: Scalar) -> Scalar:
    return bits(x) & sign_mask(x.dtype)


def magnitude_bits(x: Scalar) -> Scalar:
    return bits(x) & (sign_mask(x.dtype) - 1)


def signbit(x: Scalar) -> Scalar:
    return signed_bits(x) < 0


def copysign(x: Any, sign: Scalar) -> Scalar:
    return (magnitude_bits(sign.like(x)) | sign_bit(sign)).view(sign.dtype)


def times_sign(x: Scalar, sign: Scalar) -> Scalar:
    """x, negated where `sign` has its sign bit set. This makes an odd function from its right half."""
    return (bits(x) ^ sign_bit(sign)).view(x.dtype)


def infinity_bits(dtype: DType) -> int:
    return int(np.array(math.inf, dtype).view(unsigned(dtype)))


def largest(dtype: DType) -> float:
    return float(np.finfo(dtype).max)


def smallest(dtype: DType) -> float:
    """The smallest normal number."""
    return float(np.finfo(dtype).smallest_normal)


@named
def isnan(x: Scalar) -> Scalar:
    return magnitude_bits(x) > infinity_bits(x.dtype)


def isinf(x: Scalar) -> Scalar:
    return abs(x).equals(math.inf)


def isfinite(x: Scalar) -> Scalar:
    return abs(x) < math.inf


def at_most(x: Scalar, limit: Any) -> Scalar:
    """A NaN in x is kept."""
    return select(x > limit, limit, x)


def at_least(x: Scalar, limit: Any) -> Scalar:
    """A NaN in x is kept."""
    return select(x < limit, limit, x)


def sqrt(x: Scalar) -> Scalar:
    return x.unary("sqrt")


def power_of_two(biased_exponent: Scalar) -> Scalar:
    """The float of this integer's width that has its low bits as its sign and exponent."""
    dtype = np.dtype(f"f{biased_exponent.dtype.itemsize}")
    return (biased_exponent << fraction_bits(dtype)).view(dtype)


@named
def fma(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    """a * b + c with the product not rounded, for sums in which c cancels most of it.

    Range reduction rests on this. A target whose compiler may reorder sums must keep these in their order.
    """
    # Halves of a significand multiply exactly (Dekker).
    mask = 2 * sign_mask(a.dtype) - (2 << fraction_bits(a.dtype) // 2)
    a_high, b_high = ((bits(x) & mask).view(x.dtype) for x in (a, b))
    a_low, b_low = a - a_high, b - b_high
    lost = (a_high * b_high - a * b) + a_high * b_low + a_low * b_high + a_low * b_low
    return (c + a * b) + lost


def sum_and_error(large: Scalar, small: Scalar) -> tuple[Scalar, Scalar]:
    """The rounded sum, and exactly what the rounding lost."""
    total = large + small
    return total, small - (total - large)


def product_and_error(a: Scalar, b: Scalar | float) -> tuple[Scalar, Scalar]:
    """The rounded product, and exactly what the rounding lost."""
    product = a * b
    return product, fma(a, b, -product)


def split(number: float) -> tuple[float, float]:
    """The nearest float32, and what is left."""
    high = float(np.float32(number))
    return high, number - high


@named
def in_order(x: Scalar) -> Scalar:
    """x, with all its lanes computed before the next such step. LLVM would otherwise finish a polynomial for one
    register of a wide vector before it starts the next, and wait for each multiply-add."""
    return x


def polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """Horner's rule. The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
        total = in_order(total) if len(coefficients) >= LONG_POLYNOMIAL else total
    return total


def odd_series(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """x + x³ P(x²). The leading term is exact, so the rounding errors of the others hardly show."""
    square = x * x
    return multiply_add(x * square, polynomial(square, coefficients), x)
