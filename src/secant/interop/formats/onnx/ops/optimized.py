"""What ONNX Runtime's optimizer makes of convolutional networks: fused activations, and channels last."""

from collections.abc import Callable
from typing import Any, Literal

from secant import linalg, ops
from secant.interop.common.checks import only
from secant.interop.formats.onnx.ops import activations, images, indexing, layers, microsoft, retired, sampling
from secant.interop.formats.onnx.ops.common import in_float32, onnx_op
from secant.interop.formats.onnx.ops.images import AutoPad
from secant.interop.formats.onnx.ops.quantization import WithSurrogate, q_linear_conv, quantized_op
from secant.interop.graph.op_table import Carried, Flag, Integers, Ints, Weight
from secant.tensor import Tensor

# An activation's name -> its op, and the attributes that FusedConv's parameters stand for
ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "": (lambda x: x, ()),
    "Clip": (ops.clip, ("min", "max")),
    "Elu": (activations.elu, ("alpha",)),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "HardSwish": (activations.hard_swish, ()),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "ParametricSoftplus": (retired.parametric_softplus, ("alpha", "beta")),
    "Relu": (activations.relu, ()),
    "ScaledTanh": (retired.scaled_tanh, ("alpha", "beta")),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "Sigmoid": (ops.sigmoid, ()),
    "Softplus": (activations.softplus, ()),
    "Softsign": (activations.softsign, ()),
    "Tanh": (ops.tanh, ()),
    "ThresholdedRelu": (activations.thresholded_relu, ("alpha",)),
}
Activation: Any = Literal[tuple(ACTIVATIONS)]


@onnx_op("com.microsoft.FusedConv", since=1)
@in_float32
def fused_conv(
    x: Tensor,
    weight: Weight,
    bias: Weight | None = None,
    residual: Tensor | None = None,
    *,
    activation: Activation = "",
    activation_params: tuple[float, ...] = (),
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window: Any = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    y = images.conv(x, weight, bias, auto_pad=auto_pad, group=group, **window)
    function, names = ACTIVATIONS[activation]
    return function(y if residual is None else y + residual, **dict(zip(names, activation_params)))


@onnx_op("com.microsoft.FusedGemm", since=1)
@in_float32
def fused_gemm(
    a: Weight,
    b: Weight,
    c: Weight | None = None,
    *,
    activation: Activation = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Tensor:
    function, names = ACTIVATIONS[activation]
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    y = layers.gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return function(y, **{name: x for name, x in given.items() if name in names and x is not None})


@quantized_op("com.microsoft.QLinearConv", since=1)
def q_linear_conv_in_either_layout(
    x: Any,
    *parameters: Any,
    auto_pad: AutoPad = "NOTSET",
    channels_last: Flag = 0,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    if channels_last:
        x = WithSurrogate(*map(images.to_channels_first, x)) if isinstance(x, tuple) else images.to_channels_first(x)
    window: Any = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    y = q_linear_conv(x, *parameters, auto_pad=auto_pad, group=group, **window)
    return images.to_channels_last(y) if channels_last else y


@onnx_op("com.microsoft.NhwcMaxPool", since=1)
def max_pool_with_channels_last(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window: Any = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    (y,) = images.max_pool(
        images.to_channels_first(x), auto_pad=auto_pad, ceil_mode=ceil_mode, output_count=1, **window
    )
    return images.to_channels_last(y)


# Converters wrote these before ONNX had ops for them.
onnx_op("com.microsoft.GridSample", since=1)(sampling.grid_sample_of_images)
onnx_op("com.microsoft.TransposeMatMul", since=1)(microsoft.fused_matmul)
onnx_op("com.microsoft.Trilu", since=1)(indexing.triangle)


@onnx_op("com.microsoft.ExpandDims", since=1)
def expand_dims(x: Carried, axis: Integers) -> Tensor:
    return ops.expand_dims(x, axis=only(axis, "axis"))


@onnx_op("com.microsoft.Inverse", since=1)
@in_float32
def inverse(x: Tensor) -> Tensor:
    return linalg.inv(x)
