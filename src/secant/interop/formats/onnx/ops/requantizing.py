"""The ops from quantized values to quantized values that ONNX Runtime's quantizer writes. Each is a float op between
dequantizing its inputs and quantizing its result, and the compiler fuses the three."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from secant import nn, ops
from secant.interop.common.checks import axis_of
from secant.interop.formats.onnx.ops import images, layers
from secant.interop.formats.onnx.ops.activations import over_the_rest
from secant.interop.formats.onnx.ops.images import AutoPad
from secant.interop.formats.onnx.ops.quantization import (
    WithSurrogate,
    dequantize_linear,
    described,
    quantize_linear,
    quantized_op,
    without_surrogate,
)
from secant.interop.graph.op_table import Flag, Ints
from secant.tensor import Tensor, wrap


class Unrounded(NamedTuple):
    numbers: Tensor
    scale: Tensor | None  # without one, the op gives the numbers
    zero_point: Tensor | None  # without one, the result has the dtype of the first input


def _requantizing(name: str) -> Callable[[Callable[..., Unrounded]], Any]:
    """Registers an op that is written up to where it quantizes its result."""

    def register(function: Callable[..., Unrounded]) -> Any:
        @functools.wraps(function)
        def op(*inputs: Any, **attributes: Any) -> Any:
            numbers, scale, zero_point = function(*inputs, **attributes)
            if scale is None:
                return numbers
            zero_point = ops.zeros((), dtype=without_surrogate(inputs[0]).dtype) if zero_point is None else zero_point
            has_surrogate = any(isinstance(x, WithSurrogate) for x in inputs)
            return quantize_linear(WithSurrogate(numbers, numbers) if has_surrogate else numbers, scale, zero_point)

        return quantized_op(f"com.microsoft.{name}", since=1)(op)

    return register


def _register_binary(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @_requantizing(name)
    def binary(a: Tensor, a_scale: Tensor, *rest: Any) -> Unrounded:
        a_zero_point, b, b_scale, b_zero_point, scale, zero_point = (*rest, None)[:6]
        terms = dequantize_linear(a, a_scale, a_zero_point), dequantize_linear(b, b_scale, b_zero_point)
        return Unrounded(function(*terms), scale, zero_point)


_register_binary("QLinearAdd", ops.add)
_register_binary("QLinearMul", ops.multiply)


def _unary(function: Callable[[Tensor], Tensor], x: Tensor, parameters: tuple[Any, ...]) -> Unrounded:
    x_scale, x_zero_point, scale, zero_point = (*parameters, None)[:4]
    return Unrounded(function(dequantize_linear(x, x_scale, x_zero_point)), scale, zero_point)


@_requantizing("QLinearSigmoid")
def sigmoid(x: Tensor, *parameters: Any) -> Unrounded:
    return _unary(nn.sigmoid, x, parameters)


@_requantizing("QLinearLeakyRelu")
def leaky_relu(x: Tensor, *parameters: Any, alpha: float = 0.01) -> Unrounded:
    return _unary(lambda x: nn.leaky_relu(x, alpha), x, parameters)


@_requantizing("QLinearSoftmax")
def softmax(x: Tensor, *parameters: Any, opset: int, axis: int = -1) -> Unrounded:
    if opset < 13:
        return _unary(lambda x: over_the_rest(nn.softmax, x, axis), x, parameters)
    return _unary(lambda x: nn.softmax(x, axis_of(axis, x.ndim)), x, parameters)


def _pooled(pool: Callable[[Tensor], Tensor], x: Tensor, parameters: tuple[Any, ...], channels_last: int) -> Unrounded:
    if channels_last:
        return _unary(lambda x: images.to_channels_last(pool(images.to_channels_first(x))), x, parameters)
    return _unary(pool, x, parameters)


@_requantizing("QLinearGlobalAveragePool")
def global_average_pool(x: Tensor, *parameters: Any, channels_last: Flag = 0) -> Unrounded:
    return _pooled(images.global_average_pool, x, parameters, channels_last)


@_requantizing("QLinearAveragePool")
def average_pool(
    x: Tensor,
    *parameters: Any,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    channels_last: Flag = 0,
    count_include_pad: Flag = 0,
    pads: Ints = (),
    strides: Ints = (),
) -> Unrounded:
    def pool(x: Tensor) -> Tensor:
        if count_include_pad and ceil_mode and auto_pad == "NOTSET":  # unlike AveragePool, it counts the overhang
            window = images.window_of(x, kernel_shape, auto_pad, pads, strides, ())
            return images.window_sums(x, kernel_shape, window, rounds_up=True) / math.prod(kernel_shape)
        settings: Any = {"kernel_shape": kernel_shape, "auto_pad": auto_pad, "pads": pads, "strides": strides}
        return images.average_pool(x, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **settings)

    return _pooled(pool, x, parameters, channels_last)


@_requantizing("QLinearConcat")
def concat(scale: Tensor, zero_point: Tensor, *parts: Tensor, axis: int) -> Unrounded:
    numbers = [dequantize_linear(*parts[first : first + 3]) for first in range(0, len(parts), 3)]
    return Unrounded(ops.concat(numbers, axis=axis), scale, zero_point)


@_requantizing("QLinearWhere")
def where(condition: Tensor, *inputs: Tensor) -> Unrounded:
    return Unrounded(ops.where(condition, dequantize_linear(*inputs[:3]), dequantize_linear(*inputs[3:6])), *inputs[6:])


@_requantizing("QGemm")
def gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    c: Tensor | None = None,
    scale: Tensor | None = None,
    zero_point: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Unrounded:
    """The bias is quantized too, with the product of the two scales."""
    left = dequantize_linear(a, a_scale, a_zero_point)
    right = dequantize_linear(b, b_scale, b_zero_point, axis=1 - transB)
    bias = None if c is None else wrap(described(c, a_scale * b_scale, None, None).dequantized(left.dtype))
    numbers = layers.gemm(left, right, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return Unrounded(numbers, scale, zero_point)
