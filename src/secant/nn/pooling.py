"""Pooling, with channels first: a reduction of each window of an image."""

import math
from typing import Any, NamedTuple, Self

from secant.base import dtypes
from secant.base.sizes import Shape, Size, is_static, larger, same, smaller
from secant.composites.precision import widened
from secant.core.primitive import Composite
from secant.core.value import ArrayType, Value
from secant.nn.spatial import (
    Padding,
    PerAxis,
    as_widths,
    channels_first,
    channels_last,
    extent,
    per_axis,
    spatial_rank,
    with_rank,
)
from secant.ops._support.arguments import as_flag, possible
from secant.ops._support.borders import padded
from secant.ops._support.conversion import TensorLike, promoted
from secant.ops._support.definition import op
from secant.ops._support.steps import filled, without_axes
from secant.primitives.convolution import Geometry, windows
from secant.primitives.elementwise import select
from secant.primitives.movement import Widths, iota
from secant.primitives.reductions import Reduction, reduce_max, reduce_min, reduce_sum
from secant.tensor import Tensor, wrap

__all__ = [
    "avg_pool",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "max_pool",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_pool_with_indices",
]


class Pooling(NamedTuple):
    """The windows over an image. `overhang` is how far past the padding `ceil_mode` lets the last of them reach."""

    window: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Widths
    overhang: Shape

    @classmethod
    def over(
        cls, x: Value, kernel_size: PerAxis, stride: PerAxis, padding: Padding, dilation: PerAxis, ceil_mode: bool
    ) -> Self:
        """From a user's arguments, which it checks."""
        rank, spatial = spatial_rank(x), x.shape[2:]
        window = per_axis(kernel_size, rank, "kernel_size")
        strides = window if stride is None else per_axis(stride, rank, "stride")
        dilations, widths = per_axis(dilation, rank, "dilation"), as_widths(padding, rank)
        overhang: Shape = (0,) * rank
        if as_flag(ceil_mode, "ceil_mode"):
            overhang = tuple(map(_overhang, spatial, map(extent, window, dilations), strides, widths))
        pooling = cls(window, strides, dilations, widths, overhang)
        possible((*pooling.result_shape(x.shape), *window))
        possible((*x.shape[:2], *(before + size + after for size, (before, after) in zip(spatial, pooling.border))))
        return pooling

    @property
    def border(self) -> Widths:
        return tuple((before, after + more) for (before, after), more in zip(self.padding, self.overhang))

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(range(1 + len(self.window), 1 + 2 * len(self.window)))

    def result_shape(self, shape: Shape) -> Shape:
        return *shape[:2], *Geometry(self.strides, self.dilations, self.border).positions(shape[2:], self.window)

    def windows(self, images: Value) -> Value:
        """Of images with channels last, and their border already on. Each window lies along `axes`."""
        return windows(images, window=self.window, strides=self.strides, dilations=self.dilations)

    def reduce(self, reduction: Reduction, images: Value) -> Value:
        return without_axes(reduction(self.windows(images), axes=self.axes), self.axes)


def _overhang(size: Size, span: Size, stride: int, padding: tuple[Size, Size]) -> Size:
    """`ceil_mode` is stride - 1 more padding at the end, except that no window may start past the image."""
    before, after = padding
    most = larger(smaller(stride - 1, span - 1 - after), 0)
    if not is_static((size, before, after)):
        return most  # unused padding is harmless, so one width serves every dynamic size
    needed = (span - before - size - after) % stride
    return needed if needed <= most else 0


def framed(images: Value, widths: Widths, filler: Any) -> Value:
    return padded(images, ((0, 0), *widths, (0, 0)), images.like(filler))


def _pooled_type(x: ArrayType, *, pooling: Pooling, count_include_pad: bool = False) -> ArrayType:
    return ArrayType(pooling.result_shape(x.shape), x.dtype)


def _largest(x: Value, *, pooling: Pooling) -> Value:
    images = framed(channels_last(x), pooling.border, dtypes.extremes(x.dtype)[0])
    return channels_first(pooling.reduce(reduce_max, images))


def _mean(x: Value, *, pooling: Pooling, count_include_pad: bool) -> Value:
    totals = pooling.reduce(reduce_sum, framed(channels_last(widened(x)), pooling.border, 0))
    counted, ignored = x.shape[2:], pooling.border
    if count_include_pad:
        counted = tuple(before + size + after for size, (before, after) in zip(counted, pooling.padding))
        ignored = tuple((0, more) for more in pooling.overhang)
    counts = totals.like(math.prod(pooling.window))
    if not all(same(width, 0) for pair in ignored for width in pair):
        ones = filled((1, *counted, 1), 1, totals.dtype, totals.device)
        counts = pooling.reduce(reduce_sum, framed(ones, ignored, 0))
    return channels_first((totals / counts).astype(x.dtype))


_max_pool = Composite(_largest, _pooled_type, name="nn.max_pool")
_avg_pool = Composite(_mean, _pooled_type, name="nn.avg_pool")


@op(method=False)
def max_pool(
    x: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest element in each window of x (batch, channels, *spatial). By default the stride is the window.

    With `ceil_mode` a last window that only partly fits is kept. Elements that tie share the gradient equally.

    >>> sc.nn.max_pool([[[1.0, 4.0, 3.0, 2.0, 5.0]]], 2, ceil_mode=True)
    Tensor([[[4., 3., 5.]]], dtype=float32)
    """
    (value,) = promoted({"x": x}, dtypes.REAL)
    return wrap(_max_pool(value, pooling=Pooling.over(value, kernel_size, stride, padding, dilation, ceil_mode)))


@op(tensorflow="MaxPoolWithArgmax", method=False)
def max_pool_with_indices(
    x: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    """`max_pool`, and where each result lies in its channel with the spatial axes flattened.

    Of elements that tie it is the first, and for a window that holds only padding it is -1.

    >>> sc.nn.max_pool_with_indices([[[1.0, 4.0, 3.0, 2.0]]], 2)
    (Tensor([[[4., 3.]]], dtype=float32), Tensor([[[1, 2]]], dtype=int64))
    """
    (value,) = promoted({"x": x}, dtypes.REAL)
    pooling = Pooling.over(value, kernel_size, stride, padding, dilation, ceil_mode)
    found = pooling.windows(framed(channels_last(value), pooling.border, dtypes.extremes(value.dtype)[0]))
    largest = reduce_max(found, axes=pooling.axes)
    nowhere = dtypes.extremes(dtypes.int64)[1]
    places = pooling.windows(framed(iota(shape=(1, *value.shape[2:], 1), start=0), pooling.border, nowhere))
    wins = found.equals(largest) | ~found.equals(found)  # a NaN wins too
    first = reduce_min(select(wins, places, nowhere), axes=pooling.axes)
    results = (largest, select(first < nowhere, first, -1))
    values, indices = (wrap(channels_first(without_axes(result, pooling.axes))) for result in results)
    return values, indices


@op(method=False)
def avg_pool(
    x: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    dilation: PerAxis = 1,
) -> Tensor:
    """The mean of each window of x (batch, channels, *spatial). By default the stride is the window.

    The padding's zeros count only if `count_include_pad`. What `ceil_mode` adds beyond them never does.

    >>> sc.nn.avg_pool([[[1.0, 4.0, 3.0, 2.0, 5.0]]], 2, ceil_mode=True)
    Tensor([[[2.5, 2.5, 5. ]]], dtype=float32)
    """
    (value,) = promoted({"x": x}, dtypes.FLOATS)
    pooling = Pooling.over(value, kernel_size, stride, padding, dilation, ceil_mode)
    return wrap(_avg_pool(value, pooling=pooling, count_include_pad=as_flag(count_include_pad, "count_include_pad")))


@op(method=False)
def max_pool1d(
    x: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """`max_pool` of x (batch, channels, length), whose batch axis may be left out.

    >>> sc.nn.max_pool1d(sc.ones((1, 3, 8)), 2).shape
    (1, 3, 4)
    """
    return with_rank(1, max_pool, x, kernel_size, stride, padding, dilation, ceil_mode)


@op(method=False)
def max_pool2d(
    x: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """`max_pool` of x (batch, channels, height, width), whose batch axis may be left out.

    >>> sc.nn.max_pool2d(sc.ones((1, 3, 8, 8)), 2).shape
    (1, 3, 4, 4)
    """
    return with_rank(2, max_pool, x, kernel_size, stride, padding, dilation, ceil_mode)


@op(method=False)
def max_pool3d(
    x: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """`max_pool` of x (batch, channels, depth, height, width), whose batch axis may be left out.

    >>> sc.nn.max_pool3d(sc.ones((1, 3, 8, 8, 8)), 2).shape
    (1, 3, 4, 4, 4)
    """
    return with_rank(3, max_pool, x, kernel_size, stride, padding, dilation, ceil_mode)


@op(method=False)
def avg_pool1d(
    x: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """`avg_pool` of x (batch, channels, length), whose batch axis may be left out.

    >>> sc.nn.avg_pool1d(sc.ones((1, 3, 8)), 2).shape
    (1, 3, 4)
    """
    return with_rank(1, avg_pool, x, kernel_size, stride, padding, ceil_mode, count_include_pad)


@op(method=False)
def avg_pool2d(
    x: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """`avg_pool` of x (batch, channels, height, width), whose batch axis may be left out.

    >>> sc.nn.avg_pool2d(sc.ones((1, 3, 8, 8)), 2).shape
    (1, 3, 4, 4)
    """
    return with_rank(2, avg_pool, x, kernel_size, stride, padding, ceil_mode, count_include_pad)


@op(method=False)
def avg_pool3d(
    x: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """`avg_pool` of x (batch, channels, depth, height, width), whose batch axis may be left out.

    >>> sc.nn.avg_pool3d(sc.ones((1, 3, 8, 8, 8)), 2).shape
    (1, 3, 4, 4, 4)
    """
    return with_rank(3, avg_pool, x, kernel_size, stride, padding, ceil_mode, count_include_pad)
