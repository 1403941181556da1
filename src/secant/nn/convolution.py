"""Convolution and its transpose, with channels first and weights laid out as in PyTorch."""

from functools import partial

from secant.base.dtypes import DType
from secant.base.errors import ArgumentError, ShapeError
from secant.base.sizes import Shape, hint, hints, must_equal, must_reach
from secant.core.value import Value
from secant.nn.dense import layer_operands, with_bias
from secant.nn.spatial import (
    LARGEST_SETTING,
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
from secant.ops._support.arguments import as_choice, possible
from secant.ops._support.conversion import TensorLike
from secant.ops._support.definition import op
from secant.primitives import convolution as primitive
from secant.primitives.convolution import Geometry
from secant.primitives.movement import Widths, permuted
from secant.tensor import Tensor, wrap

__all__ = [
    "conv",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
]


@op(method=False)
def conv(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """The cross-correlation of x (batch, channels, *spatial) with a weight (out channels, channels / groups, *window).

    `padding` is a number of zeros, one for each axis, a pair (before, after) for each, "valid" or "same".

    >>> sc.nn.conv([[[1.0, 2.0, 3.0]]], [[[1.0, 10.0]]], padding=[(1, 0)])
    Tensor([[[10., 21., 32.]]], dtype=float32)
    """
    images, filters, offsets, dtype = _operands(x, weight, bias)
    window, rank = filters.shape[:-2], images.ndim - 2
    strides, dilations = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    widths = (
        named_padding(padding, window, strides, dilations) if isinstance(padding, str) else as_widths(padding, rank)
    )
    geometry = Geometry(strides, dilations, widths, _group_count(groups))
    padded = (before + size + after for size, (before, after) in zip(images.shape[1:-1], widths))
    possible((images.shape[0], *padded, max(hint(images.shape[-1]), hint(filters.shape[-1]))))
    return wrap(channels_first(with_bias(partial(primitive.conv, geometry=geometry), images, filters, offsets, dtype)))


@op(method=False)
def conv_transpose(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """The transpose of `conv`, for a weight (channels, out channels / groups, *window).

    `padding` is cut from the result, or added to it if negative, and `output_padding` is added at the end.

    >>> sc.nn.conv_transpose([[[1.0, 2.0]]], [[[1.0, 10.0, 100.0]]], stride=2)
    Tensor([[[  1.,  10., 102.,  20., 200.]]], dtype=float32)
    """
    images, filters, offsets, dtype = _operands(x, weight, bias)
    rank, groups = images.ndim - 2, _group_count(groups)
    strides, dilations = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    extras = per_axis(output_padding, rank, "output_padding", least=0)
    cuts = as_widths(padding, rank, least=-LARGEST_SETTING)
    widths = tuple((before, after - extra) for (before, after), extra in zip(cuts, extras))
    if not must_equal(filters.shape[-1] % groups, 0):
        raise ShapeError(f"the weight's {hint(filters.shape[-1])} input channels do not split into {groups} groups.")
    given = images.shape[1:-1]
    spatial = tuple(
        (size - 1) * step + extent(taps, gap) - before - after
        for size, taps, step, gap, (before, after) in zip(given, filters.shape, strides, dilations, widths)
    )
    if not all(must_reach(size, 1) for size in (*given, *spatial)):
        raise ShapeError(f"an input of {hints(given)} gives a result of {hints(spatial)}, but neither may be empty.")
    possible((images.shape[0], *spatial, filters.shape[-2] * groups))
    geometry = Geometry(strides, dilations, widths, groups)
    transposed = partial(primitive.conv_input_gradient, geometry=geometry, spatial=spatial)
    return wrap(channels_first(with_bias(transposed, images, filters, offsets, dtype)))


def _operands(x: TensorLike, weight: TensorLike, bias: TensorLike) -> tuple[Value, Value, Value | None, DType]:
    """In the primitives' layouts."""
    images, filters, offsets, dtype = layer_operands(x, weight, bias)
    rank = spatial_rank(images)
    if filters.ndim != images.ndim or not all(must_reach(taps, 1) for taps in filters.shape[2:]):
        raise ShapeError(
            f"for x {hints(images.shape)}, weight must have two axes of channels and a window of {rank} that is not "
            f"empty, but has the shape {hints(filters.shape)}."
        )
    return channels_last(images), permuted(filters, (*range(2, rank + 2), 1, 0)), offsets, dtype


def _group_count(groups: int) -> int:
    return per_axis(groups, 1, "groups")[0]


def named_padding(name: str, window: Shape, strides: tuple[int, ...], dilations: tuple[int, ...]) -> Widths:
    if as_choice(name, "padding", ("valid", "same")) == "valid":
        return ((0, 0),) * len(window)
    if set(strides) != {1}:
        raise ArgumentError(f'padding="same" needs a stride of 1, not {strides}. Give a pair (before, after) an axis.')
    totals = [extent(taps, dilation) - 1 for taps, dilation in zip(window, dilations)]
    return tuple((total // 2, total - total // 2) for total in totals)


@op(method=False)
def conv1d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """`conv` of x (batch, channels, length), whose batch axis may be left out.

    >>> sc.nn.conv1d(sc.ones((1, 3, 8)), sc.ones((4, 3, 3))).shape
    (1, 4, 6)
    """
    return with_rank(1, conv, x, weight, bias, stride, padding, dilation, groups)


@op(method=False)
def conv2d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """`conv` of x (batch, channels, height, width), whose batch axis may be left out.

    >>> sc.nn.conv2d(sc.ones((1, 3, 8, 8)), sc.ones((4, 3, 3, 3))).shape
    (1, 4, 6, 6)
    """
    return with_rank(2, conv, x, weight, bias, stride, padding, dilation, groups)


@op(method=False)
def conv3d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """`conv` of x (batch, channels, depth, height, width), whose batch axis may be left out.

    >>> sc.nn.conv3d(sc.ones((1, 3, 8, 8, 8)), sc.ones((4, 3, 3, 3, 3))).shape
    (1, 4, 6, 6, 6)
    """
    return with_rank(3, conv, x, weight, bias, stride, padding, dilation, groups)


@op(method=False)
def conv_transpose1d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """`conv_transpose` of x (batch, channels, length), whose batch axis may be left out.

    >>> sc.nn.conv_transpose1d(sc.ones((1, 3, 4)), sc.ones((3, 5, 2)), stride=2).shape
    (1, 5, 8)
    """
    return with_rank(1, conv_transpose, x, weight, bias, stride, padding, output_padding, groups, dilation)


@op(method=False)
def conv_transpose2d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """`conv_transpose` of x (batch, channels, height, width), whose batch axis may be left out.

    >>> sc.nn.conv_transpose2d(sc.ones((1, 3, 4, 4)), sc.ones((3, 5, 2, 2)), stride=2).shape
    (1, 5, 8, 8)
    """
    return with_rank(2, conv_transpose, x, weight, bias, stride, padding, output_padding, groups, dilation)


@op(method=False)
def conv_transpose3d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """`conv_transpose` of x (batch, channels, depth, height, width), whose batch axis may be left out.

    >>> sc.nn.conv_transpose3d(sc.ones((1, 3, 4, 4, 4)), sc.ones((3, 5, 2, 2, 2)), stride=2).shape
    (1, 5, 8, 8, 8)
    """
    return with_rank(3, conv_transpose, x, weight, bias, stride, padding, output_padding, groups, dilation)
