"""The `Packed` layout: several neighbouring values share a byte, the first in its lowest bits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from secant.base.dtypes import uint8
from secant.base.errors import ShapeError
from secant.base.sizes import Shape, ceil_divide, same_shape
from secant.core.value import ArrayType, Value, from_host
from secant.primitives.elementwise import bitwise_right_shift
from secant.primitives.movement import slice_axis
from secant.primitives.rules import broadcast_shapes, reshape_to
from secant.quantization.scheme import Scheme, Terms


class Packed(NamedTuple):
    """Rows of `length` unsigned values, padded to whole groups. The first array is (..., rows, bytes), and each
    parameter (..., rows, groups)."""

    length: int

    def shape(self, scheme: Scheme, arrays: Sequence[ArrayType]) -> Shape:
        (values, *parameters), groups = arrays, ceil_divide(self.length, scheme.group_size)
        group_bytes, spare_bits = divmod(scheme.group_size * scheme.bits, 8)
        fits = values.dtype == uint8 and not spare_bits and same_shape(values.shape[-1:], (groups * group_bytes,))
        if not (fits and all(same_shape(x.shape[-2:], (*values.shape[-2:-1], groups)) for x in parameters)):
            raise ShapeError(
                f"{', '.join(map(str, arrays))} are not the packed {scheme.bits}-bit values and the scales or zero "
                f"points of rows of {self.length} weights in blocks of {scheme.group_size}."
            )
        return (*broadcast_shapes(*(array.shape[:-1] for array in arrays)), self.length)

    def terms(self, scheme: Scheme, arrays: Sequence[Value]) -> Terms:
        packed, *parameters = arrays
        shape = (*packed.shape[:-1], parameters[0].shape[-1], scheme.group_size)
        values = reshape_to(unpack_bits(packed, scheme.bits), shape)
        return scheme.named([values, *(reshape_to(x, (*x.shape, 1)) for x in parameters)])

    def ungrouped(self, numbers: Value) -> Value:
        *rows, groups, group_size = numbers.shape
        return slice_axis(reshape_to(numbers, (*rows, groups * group_size)), len(rows), 0, self.length)


def unpack_bits(packed: Value, bits: int) -> Value:
    """One uint8 for each value, in a longer last axis."""
    *rows, count = packed.shape
    shifts = from_host(np.arange(0, 8, bits, dtype=uint8))
    values = bitwise_right_shift(reshape_to(packed, (*rows, count, 1)), shifts) & (2**bits - 1)
    return reshape_to(values, (*rows, count * (8 // bits)))


def pack_bits(values: np.ndarray, bits: int, group_size: int) -> np.ndarray:
    """The bytes of a matrix of uint8 values, with its rows padded to whole groups."""
    rows, length = values.shape
    by_byte = np.pad(values, ((0, 0), (0, -length % group_size))).reshape(rows, -1, 8 // bits)
    return np.asarray(sum(by_byte[..., place] << place * bits for place in range(8 // bits)))
