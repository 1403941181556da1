"""Grayscale morphology, with channels first: a convolution that adds each tap and takes the maximum."""

from secant.base.dtypes import FLOATS
from secant.base.errors import ShapeError
from secant.base.sizes import hints, must_equal
from secant.core.value import Value
from secant.nn.pooling import Pooling, framed
from secant.nn.spatial import Padding, PerAxis, channels_first, channels_last, with_rank
from secant.ops._support.conversion import TensorLike, promoted
from secant.ops._support.definition import op
from secant.ops._support.steps import moved_last, without_axes
from secant.primitives.reductions import reduce_max
from secant.tensor import Tensor, wrap

__all__ = ["dilation2d"]


@op(tensorflow="Dilation2D", method=False)
def dilation2d(
    x: TensorLike, weight: TensorLike, stride: PerAxis = 1, padding: Padding = 0, dilation: PerAxis = 1
) -> Tensor:
    """The largest sum of a pixel and its weight in each window of x (batch, channels, height, width).

    `weight` is (channels, window height, window width), and the padding never wins. The batch axis may be left out.

    >>> sc.nn.dilation2d([[[1.0, 5.0, 2.0]]], [[[0.0, 1.0]]])
    Tensor([[[6., 5.]]], dtype=float32)
    """
    return with_rank(2, _dilated, *promoted({"x": x, "weight": weight}, FLOATS), stride, padding, dilation)


def _dilated(x: Value, weight: Value, stride: PerAxis, padding: Padding, dilation: PerAxis) -> Tensor:
    if weight.ndim != 3 or not must_equal(weight.shape[0], x.shape[1]):
        raise ShapeError(f"weight {hints(weight.shape)} must hold a window for each channel of x {hints(x.shape)}.")
    pooling = Pooling.over(x, weight.shape[1:], stride, padding, dilation, ceil_mode=False)
    sums = pooling.windows(framed(channels_last(x), pooling.border, float("-inf"))) + moved_last(weight, [0])
    return wrap(channels_first(without_axes(reduce_max(sums, axes=pooling.axes), pooling.axes)))
