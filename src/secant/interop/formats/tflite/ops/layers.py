"""Convolutions, pools, matmuls and resizing. Images have their channels last, and a 2-D filter its outputs first."""

from collections.abc import Callable
from typing import Literal

from secant import ops
from secant.base.dtypes import int32
from secant.base.errors import ShapeError
from secant.base.sizes import hints
from secant.interop.formats.tensorflow.ops import images, windows
from secant.interop.formats.tflite.ops.common import (
    ACTIVATIONS,
    TENSORFLOW,
    Activation,
    Padding,
    as_in_tensorflow,
    lite_op,
)
from secant.interop.graph.op_table import Sizes, Weight
from secant.tensor import Tensor

as_in_tensorflow("LOCAL_RESPONSE_NORMALIZATION=LRN RESIZE_NEAREST_NEIGHBOR=ResizeNearestNeighbor")

conv_transpose = TENSORFLOW["Conv2DBackpropInput"][0].function  # for any rank


def _finished(y: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    """Without a bias, some files have one with no elements."""
    return ACTIVATIONS[activation](y if bias is None or bias.size == 0 else y + ops.reshape(bias, y.shape[-1:]))


@lite_op("FULLY_CONNECTED")
def fully_connected(
    x: Tensor,
    weights: Weight,
    bias: Weight | None = None,
    *,
    activation: Activation = "NONE",
    weights_format: Literal["DEFAULT"] = "DEFAULT",
    keep_num_dims: bool = False,
) -> Tensor:
    """Without `keep_num_dims`, x is cut into rows as long as those of the weights, whatever its shape."""
    if weights.ndim != 2:
        raise ShapeError(f"the weights must be a matrix, not {hints(weights.shape)}.")
    rows = x if keep_num_dims else ops.reshape(x, (-1, weights.shape[1]))
    return _finished(rows @ weights.mT, bias, activation)


@lite_op("BATCH_MATMUL")
def batch_matmul(
    x: Weight, y: Weight, *, adj_x: bool = False, adj_y: bool = False, integer_sums: bool = False
) -> Tensor:
    """The reader sets `integer_sums` for a result of int32, for which LiteRT ignores scales and zero points."""
    x, y = (ops.astype(operand, int32) if integer_sums else operand for operand in (x, y))
    return (x.mT if adj_x else x) @ (y.mT if adj_y else y)


def _register_convolution(name: str, outputs_last: Callable[[Tensor], Tensor]) -> None:
    @lite_op(name)
    def convolution(
        x: Tensor,
        filter: Weight,
        bias: Weight | None = None,
        *,
        padding: Padding = "SAME",
        stride_w: int = 0,
        stride_h: int = 0,
        dilation_w: int = 1,
        dilation_h: int = 1,
        activation: Activation = "NONE",
    ) -> Tensor:
        strides, dilations = (1, stride_h, stride_w, 1), (1, dilation_h, dilation_w, 1)
        y = windows.convolve(x, outputs_last(filter), "NHWC", padding, strides, dilations)
        return _finished(y, bias, activation)


_register_convolution("CONV_2D", lambda filter: ops.moveaxis(filter, 0, 3))
_register_convolution("DEPTHWISE_CONV_2D", lambda filter: ops.moveaxis(filter, 0, 2))  # from (1, *window, outputs)


@lite_op("TRANSPOSE_CONV")
def transposed_convolution(
    shape: Sizes,
    filter: Weight,
    x: Tensor,
    bias: Weight | None = None,
    *,
    padding: Padding = "SAME",
    stride_w: int = 0,
    stride_h: int = 0,
    activation: Activation = "NONE",
) -> Tensor:
    """The batch is that of x, even where the file has a constant for it."""
    strides = (1, stride_h, stride_w, 1)
    y = conv_transpose([x.shape[0], *shape[1:]], ops.moveaxis(filter, 0, 2), x, strides=strides, padding=padding)
    return _finished(y, bias, activation)


@lite_op("CONV_3D")
def convolution_3d(
    x: Tensor,
    filter: Weight,
    bias: Weight | None = None,
    *,
    padding: Padding = "SAME",
    stride_d: int = 0,
    stride_w: int = 0,
    stride_h: int = 0,
    dilation_d: int = 1,
    dilation_w: int = 1,
    dilation_h: int = 1,
    activation: Activation = "NONE",
) -> Tensor:
    strides, dilations = (1, stride_d, stride_h, stride_w, 1), (1, dilation_d, dilation_h, dilation_w, 1)
    return _finished(windows.convolve(x, filter, "NDHWC", padding, strides, dilations), bias, activation)


@lite_op("CONV_3D_TRANSPOSE")
def transposed_convolution_3d(
    shape: Sizes,
    filter: Weight,
    x: Tensor,
    bias: Weight | None = None,
    *,
    padding: Padding = "SAME",
    stride_d: int = 0,
    stride_w: int = 0,
    stride_h: int = 0,
    dilation_d: int = 1,
    dilation_w: int = 1,
    dilation_h: int = 1,
    activation: Activation = "NONE",
) -> Tensor:
    strides, dilations = (1, stride_d, stride_h, stride_w, 1), (1, dilation_d, dilation_h, dilation_w, 1)
    y = conv_transpose([x.shape[0], *shape[1:]], filter, x, strides=strides, dilations=dilations, padding=padding)
    return _finished(y, bias, activation)


def _register_pool(name: str, pool: Callable[..., Tensor]) -> None:
    @lite_op(name)
    def pooling(
        x: Tensor,
        *,
        padding: Padding = "SAME",
        stride_w: int = 0,
        stride_h: int = 0,
        filter_w: int = 0,
        filter_h: int = 0,
        activation: Activation = "NONE",
    ) -> Tensor:
        y = pool(x, ksize=(1, filter_h, filter_w, 1), strides=(1, stride_h, stride_w, 1), padding=padding)
        return ACTIVATIONS[activation](ops.astype(y, x.dtype))


_register_pool("MAX_POOL_2D", windows.max_pool)
_register_pool("AVERAGE_POOL_2D", windows.average_pool)
_register_pool("L2_POOL_2D", lambda x, **window: ops.sqrt(windows.average_pool(x * x, **window)))


@lite_op("RESIZE_BILINEAR")
def resize_bilinear(x: Tensor, size: Sizes, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
    """Unlike TensorFlow's, it keeps the dtype."""
    y = images.resize_bilinear(x, size, align_corners=align_corners, half_pixel_centers=half_pixel_centers)
    return ops.astype(ops.round(y) if x.dtype.kind in "iu" else y, x.dtype)
