"""Matmul and convolution of floats by quantized weights, and of 8-bit integers by each other.

The first two are linear in the floats, and the transpose of each is the same composite again. So a backward pass saves
the quantized arrays, and no float copy of the weights.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from secant.base.dtypes import DType, float32, int8, int32, uint8
from secant.base.errors import DTypeError, ShapeError
from secant.base.sizes import Shape, hint, hints, is_one, product, same_shape
from secant.core.primitive import Composite
from secant.core.registry import batchers, gradients, transposes
from secant.core.value import ArrayType, Typed, Value
from secant.primitives.batching import as_more_images
from secant.primitives.convolution import Geometry, conv, conv_input_gradient
from secant.primitives.matmul import by_constant, matmul, swap_last
from secant.primitives.reductions import reduce_sum
from secant.primitives.rules import Tangents, aligned, broadcast_shapes, lane_by_lane, sum_to
from secant.quantization.conversion import dequantize, tensor_type
from secant.quantization.scheme import Scheme

BYTES = frozenset({int8, uint8})
EXACT_K = 256  # float32 holds a sum of this many products of two 8-bit differences exactly


def _matmul_type(x: ArrayType, *arrays: ArrayType, scheme: Scheme, transposed: bool, **_: bool) -> ArrayType:
    *batch, rows, columns = tensor_type(*arrays, scheme=scheme, dtype=x.dtype).shape
    return matmul.type_rule(x, ArrayType((*batch, *((columns, rows) if transposed else (rows, columns))), x.dtype))


@partial(Composite, type_rule=_matmul_type)
def quantized_matmul(
    x: Value, *arrays: Value, scheme: Scheme, transposed: bool, is_backward: bool, int8_activations: bool = False
) -> Value:
    """x @ W, or x @ W.mT if `transposed`. With `is_backward`, a back end must not keep W dequantized between calls.

    With `int8_activations`, a back end may round x to int8, with a scale for each 32 elements of a row.
    """
    weights = dequantize(*arrays, scheme=scheme, dtype=x.dtype)
    return by_constant(x, swap_last(weights) if transposed else weights)


lane_by_lane(quantized_matmul)


@transposes.register("quantized_matmul")
def _matmul_transpose(ct: Value, x: Typed, *arrays: Value, scheme: Scheme, transposed: bool, **_: Any) -> Tangents:
    for_x = quantized_matmul(ct, *arrays, scheme=scheme, transposed=not transposed, is_backward=True)
    return [sum_to(for_x, x.shape), *[None] * len(arrays)]


def _conv_type(
    x: ArrayType, *arrays: ArrayType, scheme: Scheme, geometry: Geometry, spatial: Shape | None
) -> ArrayType:
    filters = tensor_type(*arrays, scheme=scheme, dtype=x.dtype)
    if spatial is None:
        return conv.type_rule(x, filters, geometry)
    return conv_input_gradient.type_rule(x, filters, geometry, spatial)


@partial(Composite, type_rule=_conv_type)
def quantized_conv(x: Value, *arrays: Value, scheme: Scheme, geometry: Geometry, spatial: Shape | None) -> Value:
    """`conv` by quantized filters. With `spatial` it is the backward pass, `conv_input_gradient`."""
    filters = dequantize(*arrays, scheme=scheme, dtype=x.dtype)
    if spatial is None:
        return conv(x, filters, geometry=geometry)
    return conv_input_gradient(x, filters, geometry=geometry, spatial=spatial)


@transposes.register("quantized_conv")
def _conv_transpose(ct: Value, x: Typed, *arrays: Value, spatial: Shape | None, **params: Any) -> Tangents:
    for_x = quantized_conv(ct, *arrays, spatial=x.shape[1:-1] if spatial is None else None, **params)
    return [for_x, *[None] * len(arrays)]


@batchers.register("quantized_conv")
def _conv_batch(
    operands: Sequence[Value], is_batched: Sequence[bool], scheme: Scheme, geometry: Geometry, spatial: Shape | None
) -> Value:
    if not any(is_batched[1:]):
        return as_more_images(quantized_conv, *operands, scheme=scheme, geometry=geometry, spatial=spatial)
    x, filters = operands[0], dequantize(*aligned(operands[1:], is_batched[1:]), scheme=scheme, dtype=operands[0].dtype)
    if spatial is None:
        return batchers["conv"]([x, filters], [is_batched[0], True], geometry=geometry)
    return batchers["conv_input_gradient"]([x, filters], [is_batched[0], True], geometry=geometry, spatial=spatial)


def _derivative(composite: Composite, primals: Sequence[Value], tangents: Any, **params: Any) -> Any:
    if any(tangents[1:]):  # a scale is being trained, so the decomposition is differentiated
        return NotImplemented
    return composite(*primals, **params), composite(tangents[0], *primals[1:], **in_floats(params))


def in_floats(params: dict[str, Any]) -> dict[str, Any]:
    """The params for a tangent, which is never rounded to int8."""
    return {name: value for name, value in params.items() if name != "int8_activations"}


for _composite in (quantized_matmul, quantized_conv):
    gradients[_composite.name] = partial(_derivative, _composite)


def centered(values: Value, zero_point: Value, dtype: DType = int32) -> Value:
    return values.astype(dtype) - zero_point.astype(dtype)


def _centered_type(values: ArrayType, zero_point: ArrayType) -> ArrayType:
    if values.dtype not in BYTES or zero_point.dtype != values.dtype:
        raise DTypeError(
            "quantized values and their zero point must be both int8 or both uint8, not "
            f"{values.dtype} and {zero_point.dtype}."
        )
    if not same_shape(broadcast_shapes(values.shape, zero_point.shape), values.shape):
        raise ShapeError(f"a zero point of {hints(zero_point.shape)} does not fit values of {hints(values.shape)}.")
    return ArrayType(values.shape, int32)


def _integer_matmul_type(x: ArrayType, y: ArrayType, x_zero: ArrayType, y_zero: ArrayType) -> ArrayType:
    return matmul.type_rule(_centered_type(x, x_zero), _centered_type(y, y_zero))


@partial(Composite, type_rule=_integer_matmul_type)
def integer_matmul(x: Value, y: Value, x_zero: Value, y_zero: Value) -> Value:
    """(x - x_zero) @ (y - y_zero), exact in int32. Zero points that are constant along K are taken off afterwards, so
    that the matmul itself has 8-bit operands."""
    if not is_one(product(x_zero.shape[-1:])) or not is_one(product(y_zero.shape[-2:-1])):
        return centered(x, x_zero) @ centered(y, y_zero)
    row_sums = reduce_sum(centered(x, x_zero), axes=(x.ndim - 1,))
    column_sums = reduce_sum(y.astype(int32), axes=(y.ndim - 2,))
    return matmul(x, y, dtype=int32) - x_zero.astype(int32) * column_sums - row_sums * y_zero.astype(int32)


def _integer_conv_type(
    x: ArrayType, filters: ArrayType, x_zero: ArrayType, filter_zero: ArrayType, geometry: Geometry
) -> ArrayType:
    return conv.type_rule(_centered_type(x, x_zero), _centered_type(filters, filter_zero), geometry)


@partial(Composite, type_rule=_integer_conv_type)
def integer_conv(x: Value, filters: Value, x_zero: Value, filter_zero: Value, *, geometry: Geometry) -> Value:
    """The same for `conv`. Small groups are summed in float32, which is faster and still exact."""
    dtype = float32 if geometry.groups > 1 and hint(product(filters.shape[:-1])) <= EXACT_K else int32
    return conv(centered(x, x_zero, dtype), centered(filters, filter_zero, dtype), geometry=geometry).astype(int32)
