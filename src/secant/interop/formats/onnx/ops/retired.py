"""The ops that ONNX has dropped or replaced, which old models have and ONNX Runtime still runs."""

from secant import nn, ops
from secant.base.errors import ShapeError
from secant.base.sizes import hints
from secant.interop.common.checks import one_each
from secant.interop.formats.onnx.ops import activations, indexing, shapes
from secant.interop.formats.onnx.ops.common import onnx_op
from secant.interop.graph.op_table import Carried, Flag, Ints
from secant.tensor import Tensor

onnx_op("DynamicSlice", since=1)(indexing.slice_by_inputs)
onnx_op("ThresholdedRelu", since=1)(activations.thresholded_relu)


@onnx_op("Affine", since=1)
def affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return alpha * x + beta


@onnx_op("Scale", since=1)
def scaled(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return x * scale


@onnx_op("ScaledTanh", since=1)
def scaled_tanh(x: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return alpha * ops.tanh(beta * x)


@onnx_op("ParametricSoftplus", since=1)
def parametric_softplus(x: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return alpha * nn.softplus(beta * x)


@onnx_op("ImageScaler", since=1)
def image_scaler(x: Tensor, *, bias: tuple[float, ...] = (), scale: float = 1.0) -> Tensor:
    shifts = one_each(bias, int(x.shape[1]), "bias") if bias else [0]
    return x * scale + ops.asarray(shifts, dtype=x.dtype)[:, None, None]


@onnx_op("Crop", since=1)
def crop(x: Tensor, *, border: Ints, scale: Ints = ()) -> Tensor:
    """`scale` is the result's height and width, which replace the lower and the right border."""
    left, top, right, bottom = one_each(border, 4, "border")
    _, _, height, width = x.shape
    rows, columns = one_each(scale, 2, "scale") if scale else (height - top - bottom, width - left - right)
    if min(border) < 0 or not (0 <= rows <= height - top and 0 <= columns <= width - left):
        raise ShapeError(f"the border {border} and the scale {scale} do not fit images of {hints(x.shape)}.")
    return x[:, :, top : top + rows, left : left + columns]


@onnx_op("MeanVarianceNormalization", since=1)
def mean_variance_normalization(x: Tensor, *, across_channels: Flag = 0, normalize_variance: Flag = 1) -> Tensor:
    axes = (0, 1, 2, 3) if across_channels else (0, 2, 3)
    centered = x - ops.mean(x, axis=axes, keepdims=True)
    return centered / ops.std(x, axis=axes, keepdims=True) if normalize_variance else centered


@onnx_op("Reshape", since=1)
def reshape_by_attribute(x: Carried, *, consumed_inputs: Ints = (), shape: Ints) -> Tensor:
    return shapes.reshape(x, list(shape))
