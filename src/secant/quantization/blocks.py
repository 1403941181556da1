"""The `Blocks` layout, in which each block of bytes holds its values and their scales, and the table of such schemes.

A block format is a list of bit fields, so adding one takes a row and no code. The formats are those of GGML.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from secant.base.dtypes import float32, int8, int32, int64, uint8
from secant.base.errors import ShapeError
from secant.base.sizes import Shape, must_equal
from secant.core.value import ArrayType, Value, constant, from_host
from secant.primitives.elementwise import bitwise_right_shift
from secant.primitives.indexing import take
from secant.primitives.rules import broadcast_to, reshape_to
from secant.quantization.scheme import Scheme, Terms


class Bits(NamedTuple):
    """`width` bits of each of several numbers. They lie within one byte, at these offsets in bits from the block's."""

    width: int
    offsets: tuple[int, ...]


def bits_at(byte: int, width: int, count: int, run: int = 1) -> Bits:
    """The usual order: `run` numbers lie in the lowest bits of `run` bytes, the next `run` in the bits above those, and
    so on until the bytes are full. Then come the next `run` bytes."""
    per_byte = 8 // width
    places = (divmod(i // run, per_byte) for i in range(count))
    return Bits(width, tuple(8 * (byte + n * run + i % run) + k * width for i, (n, k) in enumerate(places)))


class Field(NamedTuple):
    """Numbers that each block holds. Each is `(its bits, read by the encoding) - bias`, times `factor`."""

    parts: tuple[Bits, ...]  # the lowest bits first
    encoding: Literal["unsigned", "int8", "float16", "e8m0"] = "unsigned"
    bias: int = 0
    factor: float = 1

    @property
    def length(self) -> int:
        return len(self.parts[0].offsets)

    def read(self, blocks: Value) -> Value:
        """float32 (..., length) from uint8 (..., a block's bytes)."""
        number: Value = constant(0, int32)
        shift = 0
        for width, offsets in self.parts:
            places, shifts = np.divmod(np.array(offsets, int64), 8)
            found = take(blocks, from_host(places), axis=blocks.ndim - 1).astype(int32)
            number += (bitwise_right_shift(found, from_host(shifts.astype(int32))) & (2**width - 1)) * 2**shift
            shift += width
        if self.encoding in ("float16", "e8m0"):
            number = take(from_host(_float_table(self.encoding)), number.astype(int64), axis=0)
        number = (number.astype(int8) if self.encoding == "int8" else number).astype(float32)
        return (number - self.bias) * self.factor

    def write(self, blocks: np.ndarray, bits: np.ndarray) -> None:
        """Add integers (length, blocks), as they are before `encoding`, to zeroed uint8 (a block's bytes, blocks)."""
        shift = 0
        for width, offsets in self.parts:
            for row, offset in zip((bits >> shift).astype(np.uint8) & (2**width - 1), offsets):
                blocks[offset // 8] |= row << offset % 8
            shift += width


@functools.cache
def _float_table(encoding: str) -> np.ndarray:
    """Each float by its bits. GGML halves the powers of two of e8m0, and doubles the codebook that they scale."""
    if encoding == "float16":
        return np.arange(2**16, dtype=np.uint16).view(np.float16)
    return np.ldexp(np.float32(1), np.arange(256) - 128)


class Blocks(NamedTuple):
    """One uint8 array (..., a row's bytes). A row is a sequence of blocks of `size` bytes.

    The scale is the product of its fields, and so is the minimum. Two-level scales have one field for the whole block,
    and one with a number for each group.
    """

    size: int
    values: Field
    scale: tuple[Field, ...]
    minimum: tuple[Field, ...] = ()

    def shape(self, scheme: Scheme, arrays: Sequence[ArrayType]) -> Shape:
        (array,) = arrays
        if array.dtype != uint8 or not must_equal(array.shape[-1] % self.size, 0):
            raise ShapeError(f"{array} does not hold rows of whole blocks of {self.size} bytes.")
        return (*array.shape[:-1], array.shape[-1] // self.size * self.values.length)

    def terms(self, scheme: Scheme, arrays: Sequence[Value]) -> Terms:
        (array,), groups = arrays, self.values.length // scheme.group_size
        *rows, count = *array.shape[:-1], array.shape[-1] // self.size
        blocks = reshape_to(array, (*rows, count, self.size))

        def by_group(fields: Sequence[Field]) -> Value:
            product = functools.reduce(operator.mul, (field.read(blocks) for field in fields))
            return reshape_to(broadcast_to(product, (*rows, count, groups)), (*rows, count, groups, 1))

        values = reshape_to(self.values.read(blocks), (*rows, count, groups, scheme.group_size))
        zero_point = values.like(scheme.zero_point) if scheme.zero_point else None
        return Terms(values, by_group(self.scale), zero_point, by_group(self.minimum) if self.minimum else None)

    def ungrouped(self, numbers: Value) -> Value:
        return reshape_to(numbers, (*numbers.shape[:-3], math.prod(numbers.shape[-2:], start=numbers.shape[-3])))


def half_at(byte: int, factor: float = 1) -> Field:
    return Field((bits_at(byte, 8, 1), bits_at(byte + 1, 8, 1)), "float16", factor=factor)


def _four_bits(byte: int) -> Field:
    return Field((bits_at(byte, 4, 32, run=16),))


def _five_bits(byte: int) -> Field:
    return Field((bits_at(byte + 4, 4, 32, run=16), bits_at(byte, 1, 32)))


def _eight_bits(byte: int) -> Field:
    return Field((bits_at(byte, 8, 32),), "int8")


def _six_bits(byte: int, shift: int) -> Field:
    """The eight scales or minimums of Q4_K and Q5_K. The first four lie whole in the four bytes from `byte`. The others
    have their low bits at `shift` in bytes 12 to 15, and their high bits above the first four."""
    own, shared = [8 * (byte + i) for i in range(4)], [8 * (12 + i) + shift for i in range(4)]
    return Field((Bits(4, (*own, *shared)), Bits(2, tuple(at + above for above in (4, 6) for at in own))))


def _two_levels(size: int, *values: Bits) -> Blocks:
    return Blocks(size, Field(values), (half_at(0), _six_bits(4, 0)), (half_at(2, -1), _six_bits(8, 4)))


# K-quants and IQ4_XS: blocks of 256 values, with a float16 scale for the block and a small integer for each group.
_Q2_K = Blocks(
    84,
    Field((bits_at(16, 2, 256, run=32),)),
    (half_at(80), Field((Bits(4, tuple(range(0, 128, 8))),))),
    (half_at(82, -1), Field((Bits(4, tuple(range(4, 128, 8))),))),
)
_Q3_K = Blocks(
    110,
    Field((bits_at(32, 2, 256, run=32), bits_at(0, 1, 256, run=32))),
    (half_at(108), Field((bits_at(96, 4, 16, run=8), bits_at(104, 2, 16, run=4)), bias=32)),
)
_Q4_K = _two_levels(144, bits_at(16, 4, 256, run=32))
_Q5_K = _two_levels(176, bits_at(48, 4, 256, run=32), bits_at(16, 1, 256, run=32))
_Q6_K = Blocks(
    210,
    Field((bits_at(0, 4, 256, run=64), bits_at(128, 2, 256, run=32))),
    (half_at(208), Field((bits_at(192, 8, 16),), "int8")),
)
_IQ4_XS = Blocks(
    136, Field((bits_at(8, 4, 256, run=16),)), (half_at(0), Field((bits_at(4, 4, 8), bits_at(2, 2, 8)), bias=32))
)

_SCALE, _MINIMUM, _EXPONENT = (half_at(0),), (half_at(2),), (Field((bits_at(0, 8, 1),), "e8m0"),)
NONLINEAR_4 = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
TWICE_FLOAT_4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)

# Scheme(bits, kind, group size, zero point, layout)
BLOCK_SCHEMES = {
    "q4_0": Scheme(4, "unsigned", 32, 8, Blocks(18, _four_bits(2), _SCALE)),
    "q4_1": Scheme(4, "unsigned", 32, 0, Blocks(20, _four_bits(4), _SCALE, _MINIMUM), has_minimum=True),
    "q5_0": Scheme(5, "unsigned", 32, 16, Blocks(22, _five_bits(2), _SCALE)),
    "q5_1": Scheme(5, "unsigned", 32, 0, Blocks(24, _five_bits(4), _SCALE, _MINIMUM), has_minimum=True),
    "q8_0": Scheme(8, "signed", 32, 0, Blocks(34, _eight_bits(2), _SCALE)),
    "q8_1": Scheme(8, "signed", 32, 0, Blocks(36, _eight_bits(4), _SCALE)),
    "iq4_nl": Scheme(4, "unsigned", 32, 0, Blocks(18, _four_bits(2), _SCALE), codebook=NONLINEAR_4),
    "mxfp4": Scheme(4, "unsigned", 32, 0, Blocks(17, _four_bits(1), _EXPONENT), codebook=TWICE_FLOAT_4),
    "q2_k": Scheme(2, "unsigned", 16, 0, _Q2_K, has_minimum=True),
    "q3_k": Scheme(3, "unsigned", 16, 4, _Q3_K),
    "q4_k": Scheme(4, "unsigned", 32, 0, _Q4_K, has_minimum=True),
    "q5_k": Scheme(5, "unsigned", 32, 0, _Q5_K, has_minimum=True),
    "q6_k": Scheme(6, "unsigned", 16, 32, _Q6_K),
    "iq4_xs": Scheme(4, "unsigned", 32, 0, _IQ4_XS, codebook=NONLINEAR_4),
}


def block_name(scheme: Scheme) -> str | None:
    """Its key in BLOCK_SCHEMES, if it has one."""
    return next((name for name, known in BLOCK_SCHEMES.items() if known == scheme), None)
