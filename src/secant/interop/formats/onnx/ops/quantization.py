"""ONNX's quantized ops. They describe their inputs to `secant.quantization`, which does the arithmetic.

To take gradients, `straight_through.py` calls each op a second time with `WithSurrogate` inputs. An op that gives
quantized values then gives their surrogate instead.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from secant import ops
from secant.base import dtypes
from secant.base.dtypes import DType
from secant.base.errors import UnsupportedError
from secant.base.sizes import Shape, ceil_divide
from secant.core.value import Value, constant
from secant.interop.common.checks import axis_of
from secant.interop.formats.onnx.narrow import BITS, is_integer, narrowed, widened
from secant.interop.formats.onnx.ops.common import in_float32, onnx_op
from secant.interop.formats.onnx.ops.images import AutoPad, taps_of, window_of
from secant.interop.formats.onnx.tensors import dtype_of, element_type
from secant.interop.graph.op_table import Flag, Function, Ints
from secant.nn.spatial import as_widths, channels_first, per_axis
from secant.primitives.convolution import Geometry
from secant.primitives.matmul import swap_last
from secant.primitives.movement import replaced
from secant.primitives.rules import reshape_to
from secant.quantization.packing import Packed, unpack_bits
from secant.quantization.quantized import Quantized, conv_sums, matmul_sums, packed_matrix, quantized, requantized
from secant.quantization.ranges import quantized_dynamically
from secant.quantization.scheme import Plain, Scheme, scheme_of
from secant.tensor import Tensor, wrap

TAKE_SURROGATES: dict[str, Callable[..., Any]] = {}  # by the op's name


class WithSurrogate(NamedTuple):
    """An input with the floats that carry its tangent. A float input is its own surrogate."""

    values: Any
    surrogate: Tensor


def quantized_op(name: str, **registration: Any) -> Callable[[Function], Function]:
    """Registers an op that also takes `WithSurrogate` inputs."""

    def register(function: Function) -> Function:
        TAKE_SURROGATES[name] = function
        return onnx_op(name, **registration)(function)

    return register


def without_surrogate(x: Any) -> Any:
    return x.values if isinstance(x, WithSurrogate) else x


def _parameter(parameter: Any, shape: Shape, axis: int | None) -> Value:
    """A scale or a zero point: a scalar, or a vector along the axis. With no axis it keeps its own shape."""
    value = widened(without_surrogate(parameter)).value
    if value.size == 1 or axis is None:
        return reshape_to(value, ()) if value.size == 1 else value
    axis = axis_of(axis, len(shape))
    return reshape_to(value, (shape[axis], *(1,) * (len(shape) - axis - 1)))


def _parameters(scale: Any, zero_point: Any, like: Value, axis: int | None, block_size: int = 0) -> list[Value]:
    """The scale and the zero point for values like these. Without them, they are 1 and 0."""
    given = zip((scale, zero_point), (constant(1, dtypes.float32), like.like(0)))
    return [default if x is None else _parameter(x, like.shape, None if block_size else axis) for x, default in given]


def _scheme(dtype: DType, rank: int, axis: int | None, block_size: int) -> Scheme:
    if not block_size or axis is None:
        return scheme_of(dtype)
    return scheme_of(dtype)._replace(group_size=block_size, layout=Plain(axis_of(axis, rank) - rank))


def described(x: Any, scale: Any, zero_point: Any, axis: int | None, block_size: int = 0) -> Quantized:
    """Quantized values with a scale and a zero point for all of them, for each place on an axis, or for each block."""
    stored = without_surrogate(x)
    values, surrogate = widened(stored).value, x.surrogate.value if isinstance(x, WithSurrogate) else None
    parameters = _parameters(scale, zero_point, values, axis, block_size)
    block_size = block_size if any(parameter.ndim for parameter in parameters) else 0
    return Quantized(_scheme(stored.dtype, values.ndim, axis, block_size), (values, *parameters), surrogate)


def _held_as(dtype: DType) -> DType:
    """The dtype of the tensor that stands for an ONNX type, until `_result` narrows it."""
    return dtype if dtype not in BITS else dtypes.int8 if is_integer(dtype) else dtypes.float32


def _result(y: Quantized, dtype: DType, arrange: Callable[[Value], Value] = lambda x: x, saturate: bool = True) -> Any:
    """What an op gives for quantized values: the values in their ONNX type, or else their surrogate."""
    if y.surrogate is not None:
        return wrap(arrange(y.surrogate))
    return narrowed(wrap(arrange(y.values)), dtype, saturate) if dtype in BITS else wrap(arrange(y.values))


@quantized_op("com.microsoft.QuantizeLinear", since=1)
@quantized_op("QuantizeLinear", since=10)
def quantize_linear(
    x: Any,
    scale: Any,
    zero_point: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: Flag = 1,
) -> list[Any]:
    dtype = zero_point.dtype if zero_point is not None else element_type(output_dtype) if output_dtype else dtypes.uint8
    numbers = without_surrogate(x).value
    step, zero = _parameters(scale, zero_point, numbers, axis, block_size)
    working = dtype_of(precision) if precision else step.dtype if step.dtype in dtypes.FLOATS else dtypes.float64
    scheme = _scheme(dtype, numbers.ndim, axis, block_size if step.ndim or zero.ndim else 0)
    parameters = [step] if zero_point is None else [step, zero]  # adding 0 would lose the sign of a float8's -0
    scheme = scheme._replace(zero_point=0) if zero_point is None else scheme
    y = quantized(numbers.astype(working), parameters, scheme, _held_as(dtype), isinstance(x, WithSurrogate))
    return [_result(y, dtype, saturate=bool(saturate))]


@quantized_op("com.microsoft.DequantizeLinear", since=1)
@quantized_op("DequantizeLinear", since=10)
def dequantize_linear(
    x: Any, scale: Any, zero_point: Any = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    source = described(x, scale, zero_point, axis, block_size)
    dtype = dtype_of(output_dtype) if output_dtype else source.scale.dtype
    is_narrow_matrix = isinstance(x, np.ndarray) and is_integer(x.dtype) and x.ndim == 2 and x.size
    if is_narrow_matrix and (found := packed_matrix(x, source.scale, source.zero_point, source.scheme)):
        packed, is_transposed = found
        return wrap(swap_last(packed.dequantized(dtype)) if is_transposed else packed.dequantized(dtype))
    return wrap(source.dequantized(dtype))


@quantized_op("DynamicQuantizeLinear", since=11, outputs=3)
def dynamic_quantize_linear(x: Any) -> list[Tensor]:
    y = quantized_dynamically(without_surrogate(x).value, isinstance(x, WithSurrogate))
    return [_result(y, dtypes.uint8), wrap(y.scale), wrap(y.zero_point)]


def _along(parameter: Any, axis: int) -> int | None:
    """The parameters of a batch of matrices have its axes already."""
    return None if parameter is not None and without_surrogate(parameter).ndim > 1 else axis


def _matrix(x: Any, scale: Any, zero_point: Any, axis: int) -> Quantized:
    """An operand of a matmul, with parameters for each row (axis -2) or column (-1). A vector becomes one of those."""
    source = described(x, None, None, None)
    shape = source.shape if len(source.shape) > 1 else (1, *source.shape) if axis == -2 else (*source.shape, 1)
    given = zip((scale, zero_point), source.arrays[1:])
    parameters = [default if own is None else _parameter(own, shape, _along(own, axis)) for own, default in given]
    surrogate = source.surrogate and reshape_to(source.surrogate, shape)
    return Quantized(source.scheme, (reshape_to(source.values, shape), *parameters), surrogate)


def _without_added_axes(a: Any, b: Any) -> Callable[[Value], Value]:
    """Drops the axes that `_matrix` gave to vectors."""
    added = (-2,) * (without_surrogate(a).ndim == 1) + (-1,) * (without_surrogate(b).ndim == 1)
    return lambda y: ops.squeeze(wrap(y), axis=added).value


@quantized_op("MatMulInteger", since=10)
def matmul_integer(a: Any, b: Any, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None) -> Tensor:
    sums = matmul_sums(_matrix(a, None, a_zero_point, -2), _matrix(b, None, b_zero_point, -1))
    return _result(sums, dtypes.int32, _without_added_axes(a, b))


@quantized_op("QLinearMatMul", since=10)
def q_linear_matmul(
    a: Any,
    a_scale: Tensor,
    a_zero_point: Any,
    b: Any,
    b_scale: Tensor,
    b_zero_point: Any,
    y_scale: Tensor,
    y_zero_point: Any,
) -> list[Any]:
    sums = matmul_sums(_matrix(a, a_scale, a_zero_point, -2), _matrix(b, b_scale, b_zero_point, -1))
    scale, zero_point = (_parameter(x, sums.shape, _along(x, -2)) for x in (y_scale, y_zero_point))
    dtype = y_zero_point.dtype
    y = requantized(sums, scale, zero_point, scheme_of(dtype), _held_as(dtype))
    return [_result(y, dtype, _without_added_axes(a, b))]


def _convolved(
    x: Quantized,
    weight: Quantized,
    bias: Tensor | None,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: Ints,
    *steps: Ints,
) -> Quantized:
    """The sums, with channels last. `steps` are the pads, the strides and the dilations."""
    window = window_of(wrap(x.values), taps_of(wrap(weight.values), kernel_shape), auto_pad, *steps)
    rank = x.values.ndim - 2
    strides, dilations = per_axis(window.stride, rank, "strides"), per_axis(window.dilation, rank, "dilations")
    geometry = Geometry(strides, dilations, as_widths(window.padding, rank), per_axis(group, 1, "group")[0])
    image, filters = x.permuted((0, *range(2, rank + 2), 1)), weight.permuted((*range(2, rank + 2), 1, 0))
    return conv_sums(image, filters, geometry, None if bias is None else _parameter(bias, filters.shape, -1))


@quantized_op("ConvInteger", since=10)
def conv_integer(
    x: Any,
    weight: Any,
    x_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    operands = described(x, None, x_zero_point, 1), described(weight, None, weight_zero_point, 0)
    sums = _convolved(*operands, None, auto_pad, group, kernel_shape, pads, strides, dilations)
    return _result(sums, dtypes.int32, channels_first)


@quantized_op("QLinearConv", since=10)
def q_linear_conv(
    x: Any,
    x_scale: Tensor,
    x_zero_point: Tensor,
    weight: Any,
    weight_scale: Tensor,
    weight_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    operands = described(x, x_scale, x_zero_point, 1), described(weight, weight_scale, weight_zero_point, 0)
    sums = _convolved(*operands, bias, auto_pad, group, kernel_shape, pads, strides, dilations)
    scale, zero_point = (_parameter(parameter, sums.shape, -1) for parameter in (y_scale, y_zero_point))
    dtype = y_zero_point.dtype
    return _result(requantized(sums, scale, zero_point, scheme_of(dtype), dtype), dtype, channels_first)


@quantized_op("com.microsoft.MatMulIntegerToFloat", since=1)
def matmul_integer_to_float(
    a: Any,
    b: Any,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    left = _matrix(a, None, a_zero_point, -2)
    left = replace(left, arrays=(left.values, a_scale.value, left.zero_point))  # it broadcasts against the result
    sums = matmul_sums(left, _matrix(b, b_scale, b_zero_point, -1))
    y = wrap(_without_added_axes(a, b)(sums.dequantized(dtypes.float32)))
    return ops.astype(y if bias is None else y + bias, a_scale.dtype)


@quantized_op("com.microsoft.DynamicQuantizeMatMul", since=1)
def dynamic_quantize_matmul(
    a: Any, b: Any, b_scale: Tensor, b_zero_point: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    left = quantized_dynamically(without_surrogate(a).value, isinstance(a, WithSurrogate))
    values = wrap(left.values) if left.surrogate is None else WithSurrogate(wrap(left.values), wrap(left.surrogate))
    return matmul_integer_to_float(values, b, wrap(left.scale), b_scale, wrap(left.zero_point), b_zero_point, bias)


def _unpacked(packed: Tensor, bits: int) -> Tensor:
    return wrap(unpack_bits(packed.value, bits))


@onnx_op("com.microsoft.GatherBlockQuantized", since=1)
def gather_block_quantized(
    x: Any,
    indices: Tensor,
    scales: Tensor,
    zero_points: Any = None,
    *,
    bits: Literal[2, 4, 8] = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Only the rows that are asked for are dequantized. A uint8 table is packed along its last axis.

    As in ONNX Runtime, an index out of range gives zeros, and a `block_size` of 0 makes the whole axis one block.
    """
    gathered, blocked = axis_of(gather_axis, x.ndim), axis_of(quantize_axis, x.ndim)
    if gathered == blocked:
        raise UnsupportedError("gather_axis must differ from quantize_axis.")
    count = x.shape[gathered]
    inside = (indices >= -count) & (indices < count)
    indices = ops.where(inside, indices, 0)
    scales = ops.broadcast_to(scales, replaced(x.shape, blocked, scales.shape[blocked]))
    values, scale = (ops.take(widened(part), indices, axis=gathered) for part in (x, scales))
    zero = None if zero_points is None else ops.take(widened(zero_points), indices, axis=gathered)
    if x.dtype == dtypes.uint8:
        values = _unpacked(values, bits)
        middle = 2 ** (bits - 1)
        zero = ops.asarray(middle, dtype=x.dtype) if zero is None else _unpacked(zero, bits)[..., : scale.shape[-1]]
    axis = blocked + (indices.ndim - 1) * (blocked > gathered)
    y = dequantize_linear(values, scale, zero, axis=axis, block_size=block_size or int(values.shape[axis]))
    return ops.where(ops.reshape(inside, (*indices.shape, *(1,) * (x.ndim - gathered - 1))), y, 0)


@onnx_op("com.microsoft.MatMulNBits", since=1)
@in_float32
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    group_indices: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: int = 0,  # the least accuracy that will do; 4 is int8
    weight_prepacked: Literal[0] = 0,
) -> Tensor:
    if group_indices is not None:
        raise UnsupportedError("the deprecated input 'g_idx' is not supported.")
    arrays = [ops.reshape(array, (N, -1)) for array in (b, scales, zero_points) if array is not None]
    if zero_points is not None and zero_points.dtype == dtypes.uint8:
        arrays[2] = _unpacked(arrays[2], bits)[:, : ceil_divide(K, block_size)]
    scheme = Scheme(bits, "unsigned", block_size, 2 ** (bits - 1) if zero_points is None else None, Packed(K))
    rows = a if a.ndim > 1 else a[None]
    weights = Quantized(scheme, tuple(array.value for array in arrays))
    y = wrap(weights.times(rows.value, transposed=True, int8_activations=accuracy_level == 4))
    y = y if a.ndim > 1 else y[0]
    return y if bias is None else y + bias
