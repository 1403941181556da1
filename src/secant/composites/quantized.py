"""Quantized values, and exact products of them. A level q stands for the number (q - zero) * scale."""

from collections.abc import Callable

import numpy as np

from secant.base.dtypes import DType, float32, int8, int32, uint8
from secant.base.errors import DTypeError, ShapeError
from secant.base.sizes import ceil_divide, hint, hints, product, same, same_shape
from secant.core.primitive import Composite
from secant.core.value import ArrayType, Value, from_host
from secant.primitives import movement
from secant.primitives.convolution import Geometry, conv
from secant.primitives.elementwise import bitwise_right_shift, maximum, minimum
from secant.primitives.matmul import matmul
from secant.primitives.movement import concat
from secant.primitives.reductions import reduce_max, reduce_min
from secant.primitives.rules import broadcast_shapes, full, reshape_to

BYTES = frozenset({int8, uint8})
EXACT_DEPTH = 256  # float32 holds a sum of this many products of two 8-bit differences exactly


def _composite(type_rule: Callable[..., ArrayType]) -> Callable[[Callable[..., Value]], Composite]:
    return lambda decomposition: Composite(decomposition, type_rule)


def _centred(levels: Value, zero: Value, dtype: DType = int32) -> Value:
    return levels.astype(dtype) - zero.astype(dtype)


def _centred_type(levels: ArrayType, zero: ArrayType) -> ArrayType:
    if levels.dtype not in BYTES or zero.dtype != levels.dtype:
        raise DTypeError(
            f"levels and their zero point must be both int8 or both uint8, not {levels.dtype} and {zero.dtype}."
        )
    if not same_shape(broadcast_shapes(levels.shape, zero.shape), levels.shape):
        raise ShapeError(f"a zero point of {hints(zero.shape)} does not fit levels of {hints(levels.shape)}.")
    return ArrayType(levels.shape, int32)


@_composite(lambda x: ArrayType((2,), x.dtype))
def value_range(x: Value) -> Value:
    """The ends of the shortest interval that holds 0 and all of x. Where x holds a NaN, so does one of the ends."""
    if same(x.size, 0):
        return full((2,), 0, x.dtype)
    flat, zero = reshape_to(x, (x.size,)), x.like(0)
    return concat(minimum(reduce_min(flat, axes=(0,)), zero), maximum(reduce_max(flat, axes=(0,)), zero), axis=0)


@_composite(lambda *types: ArrayType(broadcast_shapes(*(type.shape for type in types)), float32))
def dequantize(levels: Value, scale: Value, zero: Value) -> Value:
    """The float32 numbers for 8-bit levels. A product of two such values can be taken in integers."""
    return _centred(levels, zero, float32) * scale


@_composite(lambda x, y, x_zero, y_zero: matmul.type_rule(_centred_type(x, x_zero), _centred_type(y, y_zero)))
def integer_matmul(x: Value, y: Value, x_zero: Value, y_zero: Value) -> Value:
    return _centred(x, x_zero) @ _centred(y, y_zero)


def _conv_type(x: ArrayType, filters: ArrayType, x_zero: ArrayType, zero: ArrayType, geometry: Geometry) -> ArrayType:
    return conv.type_rule(_centred_type(x, x_zero), _centred_type(filters, zero), geometry)


@_composite(_conv_type)
def integer_conv(x: Value, filters: Value, x_zero: Value, filter_zero: Value, *, geometry: Geometry) -> Value:
    """In the layout of `conv`. Floats multiply faster, so they serve small groups, where they cannot round."""
    dtype = float32 if geometry.groups > 1 and hint(product(filters.shape[:-1])) <= EXACT_DEPTH else int32
    return conv(_centred(x, x_zero, dtype), _centred(filters, filter_zero, dtype), geometry=geometry).astype(int32)


def codes_of(packed: Value, bits: int) -> Value:
    """A longer last axis, from bytes that hold several codes each, the first in the lowest bits."""
    *rows, count = packed.shape
    shifts = from_host(np.arange(0, 8, bits, dtype=uint8))
    codes = bitwise_right_shift(reshape_to(packed, (*rows, count, 1)), shifts) & (2**bits - 1)
    return reshape_to(codes, (*rows, count * (8 // bits)))


def _unpacked_type(
    codes: ArrayType, scales: ArrayType, zeros: ArrayType, bits: int, span: int, depth: int
) -> ArrayType:
    rows, spans = codes.shape[0], ceil_divide(depth, span)
    fits = same_shape(codes.shape, (rows, spans * span * bits // 8)) and codes.dtype == uint8
    if not (fits and span * bits % 8 == 0 and all(same_shape(x.shape, (rows, spans)) for x in (scales, zeros))):
        raise ShapeError(
            f"{codes}, {scales} and {zeros} are not the {bits}-bit codes, the scales and the zero points of rows of "
            f"{depth} weights in blocks of {span}."
        )
    return ArrayType((rows, depth), scales.dtype)


@_composite(_unpacked_type)
def unpack(codes: Value, scales: Value, zeros: Value, *, bits: int, span: int, depth: int) -> Value:
    """Rows of `depth` weights from packed codes, which have a scale and a zero point for each span of a row.

    A product with the transpose of this can read the codes as they are.
    """
    rows, spans = scales.shape
    levels = reshape_to(codes_of(codes, bits), (rows, spans, span))
    zeros, scales = (reshape_to(x, (rows, spans, 1)) for x in (zeros, scales))
    weights = reshape_to(_centred(levels, zeros, scales.dtype) * scales, (rows, spans * span))
    return movement.slice(weights, starts=(0, 0), shape=(rows, depth), steps=(1, 1))
