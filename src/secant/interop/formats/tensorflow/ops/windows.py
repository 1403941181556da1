"""Convolution and pooling. sc.nn has channels first, and the compiler cancels the transposes on the way there."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from secant import nn, ops
from secant.base.dtypes import INTEGERS, DType, extremes, int64
from secant.base.errors import ShapeError, UnsupportedError
from secant.base.sizes import Size, hints, must_equal, product
from secant.interop.common.checks import one_each
from secant.interop.common.padding import Padding, Window, extents, same_padding
from secant.interop.formats.tensorflow.ops.common import pairs, tf_op
from secant.interop.formats.tensorflow.ops.layers import Layout, fused, with_fused_uses
from secant.interop.graph.op_table import Integers, Ints, Sizes, Weight
from secant.tensor import Tensor

Border = Literal["SAME", "VALID", "EXPLICIT"]


def _is_first(layout: str) -> bool:
    return layout.startswith("NC")


def _channels_first(x: Tensor, layout: str) -> Tensor:
    return x if _is_first(layout) else ops.moveaxis(x, -1, 1)


def _in_layout(y: Tensor, layout: str) -> Tensor:
    return y if _is_first(layout) else ops.moveaxis(y, 1, -1)


def _spatial(items: Sequence[Any], layout: str, neutral: Any = None) -> list[Any]:
    """The spatial entries of a per-axis attribute. The others must equal `neutral`, if that is given."""
    others = (items[0], items[1 if _is_first(layout) else -1])
    if neutral is not None and others != (neutral, neutral):
        raise UnsupportedError(f"a window cannot move along the batch or the channels, as {tuple(items)} asks.")
    return list(items[2:] if _is_first(layout) else items[1:-1])


def _window(
    shape: Sequence[Size],
    taps: Sequence[Size],
    layout: str,
    border: str,
    strides: Sequence[int],
    dilations: Sequence[int] = (),
    explicit: Ints = (),
) -> Window:
    rank = len(taps) + 2
    if len(shape) != rank:
        raise ShapeError(f"the window {hints(taps)} needs an input with {rank} axes, not {hints(shape)}.")
    stride = _spatial(one_each(strides, rank, "strides"), layout, 1)
    dilation = _spatial(one_each(dilations or [1] * rank, rank, "dilations"), layout, 1)
    padding: Padding = [(0, 0)] * len(taps)
    if border == "SAME":
        padding = same_padding(_spatial(shape, layout), extents(taps, dilation), stride, odd_after=True)
    elif border == "EXPLICIT":
        padding = _spatial(pairs(explicit, rank, "explicit_paddings"), layout, (0, 0))
    return Window(stride, padding, dilation)


# Convolution. A filter is (*window, channels in, channels out).


def _weight(filter: Tensor) -> Tensor:
    return ops.moveaxis(filter, (-1, -2), (0, 1))


def _as_groups(filter: Tensor) -> Tensor:
    """A depthwise filter (*window, channels, multiplier) as that of a convolution with a group for each channel."""
    return ops.reshape(filter, (*filter.shape[:-2], 1, product(filter.shape[-2:])))


def _groups(channels: Size, filter: Tensor) -> int:
    if not must_equal(channels % filter.shape[-2], 0):
        raise ShapeError(f"{channels} channels do not fit the filter {hints(filter.shape)}.")
    return int(channels // filter.shape[-2])


def convolve(
    x: Tensor, filter: Tensor, layout: str, border: str, strides: Ints, dilations: Ints, explicit: Ints = ()
) -> Tensor:
    window = _window(x.shape, filter.shape[:-2], layout, border, strides, dilations, explicit)
    images = _channels_first(x, layout)
    y = nn.conv(images, _weight(filter), groups=_groups(images.shape[1], filter), **window._asdict())
    return _in_layout(y, layout)


def _register_convolution(
    plain: Sequence[str], fusing: Sequence[str], transposed: Sequence[str], as_filter: Callable[[Tensor], Tensor]
) -> None:
    # Channels are last by default whatever the rank, so one function serves images and volumes.
    @tf_op(*plain)
    def convolution(
        x: Tensor,
        filter: Weight,
        *,
        strides: Ints,
        padding: Border,
        explicit_paddings: Ints = (),
        data_format: Layout = "NHWC",
        dilations: Ints = (),
        use_cudnn_on_gpu: bool = True,
    ) -> Tensor:
        return convolve(x, as_filter(filter), data_format, padding, strides, dilations, explicit_paddings)

    @tf_op(*fusing)
    @with_fused_uses
    def fused_convolution(
        x: Tensor,
        filter: Weight,
        *extra: Weight,
        strides: Ints,
        padding: Border,
        explicit_paddings: Ints = (),
        data_format: Layout = "NHWC",
        filter_format: Literal["HWIO"] = "HWIO",
        dilations: Ints = (),
        use_cudnn_on_gpu: bool = True,
        num_args: int = 0,
        num_host_args: Literal[0] = 0,
        fused_ops: tuple[str, ...] = (),
        epsilon: float = 1e-4,
        leakyrelu_alpha: float = 0.2,
    ) -> Tensor:
        y = convolve(x, as_filter(filter), data_format, padding, strides, dilations, explicit_paddings)
        return fused(y, fused_ops, extra, data_format, epsilon, leakyrelu_alpha)

    @tf_op(*transposed)
    def transposed_convolution(
        shape: Sizes,
        filter: Weight,
        x: Tensor,
        *,
        strides: Ints,
        padding: Border,
        explicit_paddings: Ints = (),
        data_format: Layout = "NHWC",
        dilations: Ints = (),
        use_cudnn_on_gpu: bool = True,
    ) -> Tensor:
        """The transpose of the convolution that takes `shape`, which may leave out the batch and the channels."""
        if len(shape) == x.ndim - 2:
            batch, channels = x.shape[0], filter.shape[-2]
            shape = [batch, channels, *shape] if _is_first(data_format) else [batch, *shape, channels]
        filter, images = as_filter(filter), _channels_first(x, data_format)
        taps = filter.shape[:-2]
        stride, border, dilation = _window(shape, taps, data_format, padding, strides, dilations, explicit_paddings)
        crops = []
        axes = zip(_spatial(shape, data_format), images.shape[2:], stride, extents(taps, dilation), border)
        for size, places, step, reach, (before, after) in axes:
            if not must_equal((size + before + after - reach) // step + 1, places):
                raise ShapeError(f"a convolution of {hints(shape)} does not give {hints(x.shape)}.")
            crops.append((before, (places - 1) * step + reach - before - size))
        groups = _groups(shape[1 if _is_first(data_format) else -1], filter)
        y = nn.conv_transpose(images, _weight(filter), stride=stride, padding=crops, groups=groups, dilation=dilation)
        return _in_layout(y, data_format)


_register_convolution(
    ["Conv2D", "Conv3D"],
    ["_FusedConv2D", "_FusedConv3D"],
    ["Conv2DBackpropInput", "Conv3DBackpropInputV2"],
    lambda x: x,
)
_register_convolution(
    ["DepthwiseConv2dNative", "DepthwiseConv2d"],
    ["FusedDepthwiseConv2dNative", "_FusedDepthwiseConv2dNative"],
    ["DepthwiseConv2dNativeBackpropInput"],
    _as_groups,
)


@tf_op("Conv1D")
def conv1d(
    x: Tensor,
    filter: Weight,
    *,
    stride: int,
    padding: Literal["SAME", "VALID"],
    data_format: Literal["NWC", "NCW"] = "NWC",
    dilation: int = 1,
) -> Tensor:
    """Only TensorFlow.js has it."""
    strides, dilations = ((1, 1, step) if _is_first(data_format) else (1, step, 1) for step in (stride, dilation))
    return convolve(x, filter, data_format, padding, strides, dilations)


@tf_op("Conv")
def conv_with_any_batch(
    x: Tensor,
    filter: Weight,
    *,
    strides: Ints,
    padding: Border,
    explicit_paddings: Ints = (),
    data_format: Literal["CHANNELS_LAST", "CHANNELS_FIRST"] = "CHANNELS_LAST",
    dilations: Ints = (),
    batch_dims: int = 1,
    groups: int = 1,  # unused, since the shapes imply it
) -> Tensor:
    batch, layout = x.shape[:batch_dims], "NCHW" if data_format == "CHANNELS_FIRST" else "NHWC"
    images = ops.reshape(x, (product(batch), *x.shape[batch_dims:]))
    y = convolve(images, filter, layout, padding, strides, dilations, explicit_paddings)
    return ops.reshape(y, (*batch, *y.shape[1:]))


@tf_op("Dilation2D")
def dilation2d(x: Tensor, filter: Weight, *, strides: Ints, rates: Ints, padding: Literal["SAME", "VALID"]) -> Tensor:
    if x.dtype in INTEGERS:  # sc.nn would give floats, and these sums wrap round
        taps = (1, *map(int, filter.shape[:-1]), 1)
        found, inside = (
            patches(y, ksizes=taps, strides=strides, rates=rates, padding=padding) for y in (x, ops.ones_like(x))
        )
        sums = ops.where(inside > 0, found + ops.reshape(filter, (filter.size,)), extremes(x.dtype)[0])
        return ops.max(ops.reshape(sums, (*sums.shape[:3], product(taps), x.shape[3])), axis=3)
    window = _window(x.shape, filter.shape[:-1], "NHWC", padding, strides, rates)
    return _in_layout(nn.dilation2d(_channels_first(x, "NHWC"), ops.moveaxis(filter, -1, 0), *window), "NHWC")


@tf_op("ExtractImagePatches")
def patches(x: Tensor, *, ksizes: Ints, strides: Ints, rates: Ints = (), padding: Literal["SAME", "VALID"]) -> Tensor:
    taps = _spatial(ksizes, "NHWC", 1)
    stride, border, dilation = _window(x.shape, taps, "NHWC", padding, strides, rates)
    y = ops.pad(x, [(0, 0), *border, (0, 0)])
    for axis, (count, step, gap) in reversed(list(enumerate(zip(taps, stride, dilation), 1))):
        starts = ops.arange((y.shape[axis] - (count - 1) * gap - 1) // step + 1) * step
        y = ops.take(y, starts[:, None] + ops.arange(count) * gap, axis=axis)
        y = ops.moveaxis(y, axis + 1, len(taps) + 1)
    return ops.reshape(y, (*y.shape[: len(taps) + 1], product(y.shape[len(taps) + 1 :])))


tf_op("ExtractVolumePatches")(patches)

# Pooling


@tf_op("MaxPool", "MaxPool3D")
def max_pool(
    x: Tensor,
    *,
    ksize: Ints,
    strides: Ints,
    padding: Border,
    explicit_paddings: Ints = (),
    data_format: Layout = "NHWC",
) -> Tensor:
    taps = _spatial(ksize, data_format, 1)
    window = _window(x.shape, taps, data_format, padding, strides, (), explicit_paddings)
    return _in_layout(nn.max_pool(_channels_first(x, data_format), taps, *window), data_format)


@tf_op("MaxPoolV2")
def max_pool_by_inputs(
    x: Tensor, ksize: Integers, strides: Integers, *, padding: Border, data_format: Layout = "NHWC"
) -> Tensor:
    return max_pool(x, ksize=tuple(ksize), strides=tuple(strides), padding=padding, data_format=data_format)


@tf_op("MaxPoolWithArgmax", outputs=2)
def max_pool_with_argmax(
    x: Tensor,
    *,
    ksize: Ints,
    strides: Ints,
    padding: Literal["SAME", "VALID"],
    Targmax: DType = int64,
    include_batch_in_index: bool = False,
) -> list[Tensor]:
    taps = _spatial(ksize, "NHWC", 1)
    window = _window(x.shape, taps, "NHWC", padding, strides)
    y, pixels = (_in_layout(z, "NHWC") for z in nn.max_pool_with_indices(_channels_first(x, "NHWC"), taps, *window))
    places = pixels * x.shape[3] + ops.arange(x.shape[3])
    if include_batch_in_index:
        places = places + ops.arange(x.shape[0])[:, None, None, None] * product(x.shape[1:])
    return [y, ops.astype(places, Targmax)]


@tf_op("AvgPool", "AvgPool3D")
def average_pool(
    x: Tensor, *, ksize: Ints, strides: Ints, padding: Literal["SAME", "VALID"], data_format: Layout = "NHWC"
) -> Tensor:
    taps = _spatial(ksize, data_format, 1)
    stride, border, _ = _window(x.shape, taps, data_format, padding, strides)
    y = nn.avg_pool(_channels_first(x, data_format), taps, stride, border, count_include_pad=False)
    return _in_layout(y, data_format)
