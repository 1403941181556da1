"""Convolution, pooling, and ops that rearrange windows. Images are (batch, channels, *spatial)."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from secant import nn, ops
from secant.base.sizes import Size, ceil_divide, product
from secant.interop.common.scattering import numbered
from secant.interop.formats.pytorch.ops.common import along, aten, widened
from secant.interop.formats.pytorch.ops.indexing import scatter
from secant.interop.formats.pytorch.ops.shapes import Sizes, unflatten
from secant.interop.graph.op_table import Weight
from secant.nn.pooling import Pooling, framed
from secant.nn.resizing import adaptive_pool
from secant.nn.spatial import channels_first, channels_last, spread
from secant.primitives.reductions import reduce_sum
from secant.tensor import Tensor, wrap


def batched(rank: int, x: Tensor, function: Callable[[Tensor], Any]) -> list[Tensor]:
    """Apply a function of a batch of images to x, which may be one image."""
    is_single = x.ndim == rank + 1
    results = function(x[None] if is_single else x)
    return [y[0] if is_single else y for y in (results if isinstance(results, tuple | list) else [results])]


def for_each_rank(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a function for 1, 2 and 3 spatial dimensions. That number is its first argument, and fills the names."""

    def add(function: Callable[..., Any]) -> Callable[..., Any]:
        for rank in (1, 2, 3):
            aten(*(name.format(rank) for name in names))(functools.partial(function, rank))
        return function

    return add


@aten("conv1d", "conv2d", "conv3d", autocasts=True)
def conv(
    x: Tensor,
    weight: Weight,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    return batched(weight.ndim - 2, x, lambda x: nn.conv(x, weight, bias, stride, padding, dilation, groups))[0]


@aten("conv_transpose1d", "conv_transpose2d", "conv_transpose3d", autocasts=True)
def conv_transpose(
    x: Tensor,
    weight: Weight,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    settings = stride, padding, output_padding, groups, dilation
    return batched(weight.ndim - 2, x, lambda x: nn.conv_transpose(x, weight, bias, *settings))[0]


@aten("convolution", autocasts=True)
def convolution(
    x: Tensor,
    weight: Weight,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Tensor:
    if transposed:
        return conv_transpose(x, weight, bias, stride, padding, output_padding, groups, dilation)
    return conv(x, weight, bias, stride, padding, dilation, groups)


@for_each_rank("max_pool{}d", "max_pool{}d_with_indices")
def max_pool(
    rank: int,
    x: Tensor,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> list[Tensor]:
    """The trace drops the indices if nothing reads them."""
    settings = kernel_size, stride or None, padding, dilation, ceil_mode
    return batched(rank, x, lambda x: [nn.max_pool(x, *settings), nn.max_pool_with_indices(x, *settings)[1]])


@for_each_rank("avg_pool{}d")
def avg_pool(
    rank: int,
    x: Tensor,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    def pooled(images: Tensor) -> Tensor:
        if divisor_override is None:
            return nn.avg_pool(images, kernel_size, stride or None, padding, ceil_mode, count_include_pad)
        pooling = Pooling.over(images.value, kernel_size, stride or None, padding, 1, ceil_mode)
        totals = pooling.reduce(reduce_sum, framed(channels_last(widened(images)[0].value), pooling.border, 0))
        return wrap(channels_first(totals)) / divisor_override

    return batched(rank, x, pooled)[0]


@for_each_rank("adaptive_avg_pool{}d", "_adaptive_avg_pool{}d")
def adaptive_avg_pool(rank: int, x: Tensor, output_size: Sizes) -> Tensor:
    return batched(rank, x, lambda x: adaptive_pool(x, output_size, ops.mean))[0]


@for_each_rank("adaptive_max_pool{}d")
def adaptive_max_pool(rank: int, x: Tensor, output_size: Sizes) -> list[Tensor]:
    """From the last dimension to the first, so that of equal elements the first in memory is chosen."""
    found = [x, ops.broadcast_to(numbered(x.shape[-rank:]), x.shape)]
    for dim, count in zip(range(-1, -rank - 1, -1), spread(output_size, rank, "output_size")[::-1]):
        size, parts = x.shape[dim], []
        for i in range(count):
            window = [y[along(y, dim, slice(i * size // count, ceil_divide((i + 1) * size, count)))] for y in found]
            parts.append([ops.take_along_axis(y, ops.argmax(window[0], dim, True), dim) for y in window])
        found = [ops.concat(each, dim) for each in zip(*parts)]
    return found


def unpooled(x: Tensor, indices: Tensor, sizes: Sizes, reduce: Any = None) -> Tensor:
    """Images of these spatial sizes, with x at the places that a max pool gave."""
    leading = x.shape[: -len(sizes)]
    *batch, channels = leading
    # With the channels last, as the convolutions around it have them
    x, indices = (ops.flatten(ops.moveaxis(y, len(batch), -1), len(batch), -2) for y in (x, indices))
    flat = scatter(ops.zeros((*batch, product(sizes), channels), x.dtype), -2, indices, x, reduce=reduce)
    return ops.moveaxis(ops.reshape(flat, (*batch, *sizes, channels)), -1, len(batch))


@aten("max_unpool2d", "max_unpool3d")
def max_unpool(x: Tensor, indices: Tensor, output_size: Sizes, stride: Sizes = (), padding: Sizes = ()) -> Tensor:
    return unpooled(x, indices, output_size)


@aten("im2col")
def image_to_columns(x: Tensor, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Tensor:
    return nn.unfold(x, kernel_size, dilation, padding, stride)


@aten("col2im")
def columns_to_image(
    x: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Tensor:
    settings = output_size, kernel_size, dilation, padding, stride
    return nn.fold(x, *(spread(setting, 2, "a setting") for setting in settings))


def _on_last_three(function: Callable[..., Tensor], x: Tensor, factor: int) -> Tensor:
    images = ops.reshape(x, (product(x.shape[:-3]), *x.shape[-3:]))
    y = function(images, factor, channels_first=True, mode="CRD")
    return ops.reshape(y, (*x.shape[:-3], *y.shape[1:]))


@aten("pixel_shuffle")
def pixel_shuffle(x: Tensor, upscale_factor: int) -> Tensor:
    return _on_last_three(ops.depth_to_space, x, upscale_factor)


@aten("pixel_unshuffle")
def pixel_unshuffle(x: Tensor, downscale_factor: int) -> Tensor:
    return _on_last_three(ops.space_to_depth, x, downscale_factor)


@aten("channel_shuffle", "native_channel_shuffle")
def channel_shuffle(x: Tensor, groups: Size) -> Tensor:
    sizes: Sequence[Size] = [groups, -1]
    return ops.reshape(ops.swapaxes(unflatten(x, 1, sizes), 1, 2), x.shape)
