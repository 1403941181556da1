"""Quantized values, and the products of them. Sums of integers are exact."""

from typing import Any, Literal

import ml_dtypes
import numpy as np

from secant import ops
from secant.base import dtypes
from secant.base.dtypes import DType
from secant.base.errors import ShapeError, UnsupportedError
from secant.base.sizes import Shape, ceil_divide, hints
from secant.composites import quantized
from secant.interop.common.checks import axis_of
from secant.interop.formats.onnx.narrow import BITS, is_integer, narrowed, widened
from secant.interop.formats.onnx.ops.common import in_float32, onnx_op, wide
from secant.interop.formats.onnx.ops.images import AutoPad, taps_of, window_of
from secant.interop.formats.onnx.tensors import dtype_of, element_type
from secant.interop.graph.op_table import Flag, Ints
from secant.nn.spatial import as_widths, channels_first, channels_last, per_axis
from secant.primitives.convolution import Geometry
from secant.primitives.movement import replaced
from secant.tensor import Tensor, wrap

LONGEST_SPAN = 256  # of packed codes that share a scale


def spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point for all of x, for each place on an axis or for each block, made to broadcast."""
    if parameter.size == 1:
        return ops.reshape(parameter, ())
    axis = axis_of(axis, x.ndim)
    if not block_size:
        return ops.reshape(parameter, (x.shape[axis], *(1,) * (x.ndim - axis - 1)))
    _require_blocks(parameter, x.shape, axis, block_size)
    return ops.take(parameter, ops.arange(x.shape[axis]) // block_size, axis=axis)


def _require_blocks(parameter: Tensor, shape: Shape, axis: int, block_size: int) -> None:
    if parameter.ndim != len(shape) or parameter.shape[axis] != ceil_divide(shape[axis], block_size):
        raise ShapeError(f"{hints(parameter.shape)} does not fit the blocks of {block_size} in {hints(shape)}.")


def _saturated(steps: Tensor, zero_point: Tensor | int, dtype: DType) -> Any:
    """The nearest integers, counted from the zero point and held within the dtype."""
    levels = ops.round(ops.astype(steps, dtypes.promote(steps.dtype, dtypes.float32))) + zero_point
    if dtype not in BITS:
        return ops.astype(levels, dtype)  # which saturates
    limits = ml_dtypes.iinfo(dtype)
    return narrowed(ops.clip(levels, int(limits.min), int(limits.max)), dtype)


@onnx_op("com.microsoft.QuantizeLinear", since=1)
@onnx_op("QuantizeLinear", since=10)
def quantize_linear(
    x: Tensor,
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
    step = spread(widened(scale), x, axis, block_size)
    working = dtype_of(precision) if precision else step.dtype if step.dtype in dtypes.FLOATS else dtypes.float64
    steps = ops.astype(x, working) / ops.astype(step, working)
    zero = 0 if zero_point is None else spread(widened(zero_point), x, axis, block_size)
    if is_integer(dtype):
        return [_saturated(steps, zero, dtype)]
    return [narrowed(steps if zero_point is None else steps + zero, dtype, bool(saturate))]


@onnx_op("com.microsoft.DequantizeLinear", since=1)
@onnx_op("DequantizeLinear", since=10)
def dequantize_linear(
    x: Any, scale: Any, zero_point: Any = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    if x.dtype in BITS and is_integer(x.dtype) and x.ndim == 2 and x.size and widened(scale).dtype in dtypes.FLOATS:
        y = _through_codes(x, widened(scale), zero_point, axis, block_size)
        if y is not None:
            return ops.astype(y, dtype_of(output_dtype)) if output_dtype else y
    levels = widened(x)
    step = spread(widened(scale), levels, axis, block_size)
    zero = spread(_zero(zero_point, levels), levels, axis, block_size)
    if levels.dtype in quantized.BYTES and (step.dtype, zero.dtype) == (dtypes.float32, levels.dtype):
        y = wrap(quantized.dequantize(levels.value, step.value, zero.value))
    else:
        y = (ops.astype(levels, dtypes.float32) - zero) * step
    return ops.astype(y, dtype_of(output_dtype) if output_dtype else step.dtype)


def _through_codes(x: np.ndarray, scale: Tensor, zero_point: Any, axis: int, block_size: int) -> Tensor | None:
    """A matrix of 2-bit or 4-bit integers, dequantized from packed codes, which a product can then read instead."""
    bits, lowest = BITS[x.dtype], int(ml_dtypes.iinfo(x.dtype).min)
    zero = ops.astype(_zero(zero_point, scale) - lowest, dtypes.uint8)
    if block_size and scale.size > 1:
        deep, span = axis_of(axis, 2), block_size
        _require_blocks(scale, x.shape, deep, span)
    else:  # the spans lie across the axis that has the scales
        deep, span = 1 - axis_of(axis, 2) if scale.size > 1 else 0, LONGEST_SPAN
        scale, zero = (ops.expand_dims(ops.reshape(part, (-1,)), axis=deep) for part in (scale, zero))
    if span * bits % 8 or span > LONGEST_SPAN:
        return None
    levels = np.moveaxis(x.astype(np.int8) - lowest, deep, 1)
    rows, depth = levels.shape
    codes = np.pad(levels.view(np.uint8), ((0, 0), (0, -depth % span))).reshape(rows, -1, 8 // bits)
    packed = sum(codes[..., place] << place * bits for place in range(8 // bits))
    shape = (rows, ceil_divide(depth, span))
    parts = [ops.broadcast_to(part if deep or not part.ndim else part.T, shape).value for part in (scale, zero)]
    y = wrap(quantized.unpack(ops.asarray(packed).value, *parts, bits=bits, span=span, depth=depth))
    return y if deep else y.T


def _zero(zero_point: Any, levels: Tensor) -> Tensor:
    return ops.zeros((), dtype=levels.dtype) if zero_point is None else widened(zero_point)


@onnx_op("DynamicQuantizeLinear", since=11, outputs=3)
def dynamic_quantize_linear(x: Tensor) -> list[Tensor]:
    low, high = wrap(quantized.value_range(x.value))
    scale = ops.where(high == low, 1, (high - low) / 255)
    zero_point = _saturated(-low / scale, 0, dtypes.uint8)
    return [_saturated(x / scale, zero_point, dtypes.uint8), scale, zero_point]


def _centred(x: Any, zero_point: Any, axis: int) -> Tensor:
    levels = widened(x)
    return levels - along(_zero(zero_point, levels), levels, axis)


def along(parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    """The parameters of a batch of matrices have its axes already."""
    return parameter if parameter.ndim > 1 else spread(parameter, x, axis)


@onnx_op("MatMulInteger", since=10)
def matmul_integer(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    zeros = along(_zero(a_zero_point, a), left, -2), along(_zero(b_zero_point, b), right, -1)
    total = wrap(quantized.integer_matmul(left.value, right.value, *(zero.value for zero in zeros)))
    return ops.squeeze(total, axis=(-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1))


@onnx_op("QLinearMatMul", since=10)
def quantized_matmul(
    a: Any,
    a_scale: Tensor,
    a_zero_point: Any,
    b: Any,
    b_scale: Tensor,
    b_zero_point: Any,
    y_scale: Tensor,
    y_zero_point: Any,
) -> list[Any]:
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):  # 8-bit floats
        total = _centred(a, a_zero_point, -2) @ _centred(b, b_zero_point, -1)
    else:
        total = matmul_integer(a, b, a_zero_point, b_zero_point)
    factor = along(wide(a_scale), total, -2) * along(b_scale, total, -1) / along(y_scale, total, -2)
    steps, zero = ops.astype(total, dtypes.float32) * factor, along(widened(y_zero_point), total, -2)
    dtype = y_zero_point.dtype
    return [_saturated(steps, zero, dtype) if is_integer(dtype) else narrowed(steps + zero, dtype)]


@onnx_op("ConvInteger", since=10)
def conv_integer(
    x: Tensor,
    weight: Tensor,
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
    window = window_of(x, taps_of(weight, kernel_shape), auto_pad, pads, strides, dilations)
    rank = x.ndim - 2
    steps = per_axis(window.stride, rank, "strides"), per_axis(window.dilation, rank, "dilations")
    geometry = Geometry(*steps, as_widths(window.padding, rank), per_axis(group, 1, "group")[0])
    image, filters = wrap(channels_last(x.value)), ops.permute_dims(weight, (*range(2, rank + 2), 1, 0))
    zeros = spread(_zero(x_zero_point, x), image, -1), spread(_zero(weight_zero_point, weight), filters, -1)
    operands = (operand.value for operand in (image, filters, *zeros))
    return wrap(channels_first(quantized.integer_conv(*operands, geometry=geometry)))


@onnx_op("QLinearConv", since=10)
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    weight: Tensor,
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
    window = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    total = conv_integer(x, weight, x_zero_point, weight_zero_point, auto_pad=auto_pad, group=group, **window)
    if bias is not None:
        total = total + spread(bias, total, 1)
    factor = spread(x_scale, total, 1) * spread(weight_scale, total, 1) / spread(y_scale, total, 1)
    return _saturated(ops.astype(total, dtypes.float32) * factor, spread(y_zero_point, total, 1), y_zero_point.dtype)


@onnx_op("com.microsoft.MatMulIntegerToFloat", since=1)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    y = ops.astype(matmul_integer(a, b, a_zero_point, b_zero_point), dtypes.float32) * (wide(a_scale) * b_scale)
    return ops.astype(y if bias is None else y + bias, a_scale.dtype)


@onnx_op("com.microsoft.DynamicQuantizeMatMul", since=1)
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero_point: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    levels, scale, zero_point = dynamic_quantize_linear(a)
    return matmul_integer_to_float(levels, b, scale, b_scale, zero_point, b_zero_point, bias)


def _codes(packed: Tensor, bits: int) -> Tensor:
    return wrap(quantized.codes_of(packed.value, bits))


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
    """Only the rows that are asked for are dequantized. Bytes hold several codes each, along the last axis.

    As in ONNX Runtime, an index out of range gives zeros, and a `block_size` of 0 makes the whole axis one block.
    """
    gathered, blocked = axis_of(gather_axis, x.ndim), axis_of(quantize_axis, x.ndim)
    if gathered == blocked:
        raise UnsupportedError("gather_axis must differ from quantize_axis.")
    count = x.shape[gathered]
    inside = (indices >= -count) & (indices < count)
    indices = ops.where(inside, indices, 0)
    scales = ops.broadcast_to(scales, replaced(x.shape, blocked, scales.shape[blocked]))
    levels, step = (ops.take(widened(part), indices, axis=gathered) for part in (x, scales))
    zero = None if zero_points is None else ops.take(widened(zero_points), indices, axis=gathered)
    if x.dtype == dtypes.uint8:
        levels = _codes(levels, bits)
        middle = 2 ** (bits - 1)
        zero = ops.asarray(middle, dtype=x.dtype) if zero is None else _codes(zero, bits)[..., : step.shape[-1]]
    axis = blocked + (indices.ndim - 1) * (blocked > gathered)
    y = dequantize_linear(levels, step, zero, axis=axis, block_size=block_size or int(levels.shape[axis]))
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
    accuracy_level: int = 0,  # the least accuracy that will do
    weight_prepacked: Literal[0] = 0,
) -> Tensor:
    if group_indices is not None:
        raise UnsupportedError("the deprecated input 'g_idx' is not supported.")
    if zero_points is None:
        zero_points = ops.full((N, ceil_divide(K, block_size)), 2 ** (bits - 1), dtype=dtypes.uint8)
    elif zero_points.dtype == dtypes.uint8:
        zero_points = _codes(ops.reshape(zero_points, (N, -1)), bits)[:, : ceil_divide(K, block_size)]
    parts = (ops.reshape(part, (N, -1)).value for part in (b, scales, zero_points))
    y = a @ wrap(quantized.unpack(*parts, bits=bits, span=block_size, depth=K)).mT
    return y if bias is None else y + bias
