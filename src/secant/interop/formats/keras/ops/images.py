"""Convolution, pooling, padding, cropping and upsampling. A kernel is (*window, channels, out channels)."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from secant import image, nn, ops
from secant.base.sizes import Size
from secant.interop.common.bicubic import resized_bicubic
from secant.interop.common.padding import Padding, extents, same_padding
from secant.interop.formats.keras.config import Writer
from secant.interop.formats.keras.ops.common import (
    Axes,
    DataFormat,
    channels_back,
    channels_first,
    each,
    floating,
    layer,
    ranks,
    spatial_axes,
    tensorflow_op,
)
from secant.interop.graph.op_table import Weight
from secant.tensor import Tensor

PaddingMode: TypeAlias = Literal["valid", "same", "causal"]
Interpolation: TypeAlias = Literal[
    "nearest", "bilinear", "bicubic", "area", "gaussian", "lanczos3", "lanczos5", "mitchellcubic"
]


def _padding(x: Tensor, reach: Sequence[Size], strides: Sequence[int], mode: str) -> Padding:
    if mode == "same":
        return same_padding(x.shape[2:], reach, strides, odd_after=True)
    return [(extent - 1 if mode == "causal" else 0, 0) for extent in reach]


@layer(*ranks("Conv{}D"))
def conv(
    x: Tensor,
    kernel: Weight,
    bias: Weight | None = None,
    *,
    strides: Axes = 1,
    padding: PaddingMode = "valid",
    data_format: DataFormat = "channels_last",
    dilation_rate: Axes = 1,
    groups: int = 1,
    filters: int | None = None,
    kernel_size: Axes = 1,
    use_bias: bool = True,
) -> Tensor:
    rank = kernel.ndim - 2
    batch = x.shape[: -rank - 1]  # Keras 2 allows more than one axis here
    x = x.reshape([-1, *x.shape[-rank - 1 :]]) if batch[1:] else x
    x, stride, dilation = (
        channels_first(floating(x, kernel), data_format),
        each(strides, rank),
        each(dilation_rate, rank),
    )
    pads = _padding(x, extents(kernel.shape[:rank], dilation), stride, padding)
    y = nn.conv(x, ops.moveaxis(kernel, (-1, -2), (0, 1)), bias, stride, pads, dilation, groups)
    y = channels_back(y, data_format)
    return y.reshape([*batch, *y.shape[1:]]) if batch[1:] else y


@layer("DepthwiseConv1D", "DepthwiseConv2D")
def depthwise_conv(
    x: Tensor,
    kernel: Weight,
    bias: Weight | None = None,
    *,
    strides: Axes = 1,
    padding: PaddingMode = "valid",
    data_format: DataFormat = "channels_last",
    dilation_rate: Axes = 1,
    groups: Literal[1] = 1,
    depth_multiplier: int = 1,
    filters: int | None = None,
    kernel_size: Axes = 1,
    use_bias: bool = True,
) -> Tensor:
    *window, channels, multiplier = kernel.shape
    return conv(
        x,
        kernel.reshape([*window, 1, channels * multiplier]),
        bias,
        strides=strides,
        padding=padding,
        data_format=data_format,
        dilation_rate=dilation_rate,
        groups=int(channels),
    )


@layer("SeparableConv1D", "SeparableConv2D")
def separable_conv(
    x: Tensor,
    depthwise: Weight,
    pointwise: Weight,
    bias: Weight | None = None,
    *,
    strides: Axes = 1,
    padding: PaddingMode = "valid",
    data_format: DataFormat = "channels_last",
    dilation_rate: Axes = 1,
    groups: Literal[1] = 1,
    depth_multiplier: int = 1,
    filters: int | None = None,
    kernel_size: Axes = 1,
    use_bias: bool = True,
) -> Tensor:
    y = depthwise_conv(
        x, depthwise, strides=strides, padding=padding, data_format=data_format, dilation_rate=dilation_rate
    )
    return conv(y, pointwise, bias, data_format=data_format)


@layer(*ranks("Conv{}DTranspose"))
def conv_transpose(
    x: Tensor,
    kernel: Weight,  # (*window, out channels, channels)
    bias: Weight | None = None,
    *,
    strides: Axes = 1,
    padding: Literal["valid", "same"] = "valid",
    output_padding: Axes | None = None,
    data_format: DataFormat = "channels_last",
    dilation_rate: Axes = 1,
    groups: Literal[1] = 1,
    filters: int | None = None,
    kernel_size: Axes = 1,
    use_bias: bool = True,
) -> Tensor:
    rank = kernel.ndim - 2
    stride, dilation, cuts = each(strides, rank), each(dilation_rate, rank), []
    for reach, step, extra in zip(extents(kernel.shape[:rank], dilation), stride, each(output_padding, rank)):
        # How much shorter than the full result Keras wants it. Its start is cut as a convolution would pad it.
        if padding == "same":
            total = reach - step if extra is None else reach // 2 * 2 - extra
        else:
            total = min(reach - step, 0) if extra is None else -extra
        before = max(total, 0) // 2
        cuts.append((before, total - before))
    x, kernel = channels_first(floating(x, kernel), data_format), ops.moveaxis(kernel, (-1, -2), (0, 1))
    return channels_back(nn.conv_transpose(x, kernel, bias, stride, cuts, dilation=dilation), data_format)


def _register_pool(pattern: str, pool: Any, **fixed: Any) -> None:
    @layer(*ranks(pattern))
    def pooling(
        x: Tensor,
        *,
        pool_size: Axes = 2,
        strides: Axes | None = None,
        padding: Literal["valid", "same"] = "valid",
        data_format: DataFormat = "channels_last",
    ) -> Tensor:
        x = channels_first(x if pool is nn.max_pool else floating(x), data_format)
        window, stride = each(pool_size, x.ndim - 2), each(strides or pool_size, x.ndim - 2)
        return channels_back(pool(x, window, stride, _padding(x, window, stride, padding), **fixed), data_format)


_register_pool("MaxPooling{}D", nn.max_pool)
_register_pool("AveragePooling{}D", nn.avg_pool, count_include_pad=False)


@layer(*ranks("GlobalMaxPooling{}D"))
def global_max_pooling(x: Tensor, *, data_format: DataFormat = "channels_last", keepdims: bool = False) -> Tensor:
    return ops.max(x, axis=spatial_axes(x, data_format), keepdims=keepdims)


@layer("GlobalAveragePooling2D", "GlobalAveragePooling3D")
def global_average_pooling(x: Tensor, *, data_format: DataFormat = "channels_last", keepdims: bool = False) -> Tensor:
    return ops.mean(x, axis=spatial_axes(x, data_format), keepdims=keepdims)


@layer("GlobalAveragePooling1D")
def average_over_time(
    x: Tensor, mask: Tensor | None = None, *, data_format: DataFormat = "channels_last", keepdims: bool = False
) -> Tensor:
    if mask is None:
        return global_average_pooling(x, data_format=data_format, keepdims=keepdims)
    (axis,) = spatial_axes(x, data_format)
    live = ops.expand_dims(mask.astype(x.dtype), axis=3 - axis)
    return ops.sum(x * live, axis=axis, keepdims=keepdims) / ops.sum(live, axis=axis, keepdims=keepdims)


def _margins(x: Tensor, amounts: Any, data_format: str) -> list[tuple[int, ...]]:
    """(before, after) for every axis of x. For one spatial axis, a pair of numbers is those two."""
    axes = spatial_axes(x, data_format)
    given = dict(zip(axes, each(amounts, len(axes)) if axes[1:] else [amounts], strict=True))
    return [each(given.get(axis, 0), 2) for axis in range(x.ndim)]


@layer(*ranks("ZeroPadding{}D"))
def zero_padding(x: Tensor, *, padding: Any = 1, data_format: DataFormat = "channels_last") -> Tensor:
    return ops.pad(x, _margins(x, padding, data_format))


@layer(*ranks("Cropping{}D"))
def cropping(x: Tensor, *, cropping: Any, data_format: DataFormat = "channels_last") -> Tensor:
    return x[tuple(slice(before or None, -after or None) for before, after in _margins(x, cropping, data_format))]


def resized(x: Tensor, size: Sequence[Size], interpolation: str, data_format: str, **options: Any) -> Tensor:
    if data_format == "channels_first":
        return ops.moveaxis(resized(ops.moveaxis(x, 1, -1), size, interpolation, "channels_last", **options), -1, 1)
    if interpolation == "area":
        return tensorflow_op("ResizeArea")(x, list(size))
    if interpolation not in ("nearest", "bilinear", "bicubic"):
        scale = ops.asarray(list(size), dtype="float32") / ops.asarray(list(x.shape[1:3]), dtype="float32")
        kernel = {"kernel_type": interpolation, "antialias": options.get("antialias", False)}
        return tensorflow_op("ScaleAndTranslate")(x, list(size), scale, ops.zeros(2), **kernel)
    if interpolation != "bicubic" or options.get("antialias"):
        return image.resize(x, size, interpolation, **options)
    y = resized_bicubic(x, size, options.get("align_corners", False), options["half_pixel_centers"])
    return floating(y, floating(x))


@layer(*ranks("UpSampling{}D"))
def up_sampling(
    x: Tensor,
    *,
    size: Axes = 2,
    data_format: DataFormat = "channels_last",
    interpolation: Interpolation = "nearest",
    writer: Writer,
) -> Tensor:
    axes = spatial_axes(x, data_format)
    factors = dict(zip(axes, each(size, len(axes)), strict=True))
    if interpolation != "nearest":
        centred = writer.version >= (2, 3) and not writer.is_tfjs  # TensorFlow 1 and TF.js align the first pixels
        wanted = [x.shape[axis] * factor for axis, factor in factors.items()]
        return resized(x, wanted, interpolation, data_format, half_pixel_centers=centred)
    for axis, factor in factors.items():
        x = ops.repeat(x, factor, axis=axis)
    return x


def _register_adaptive_pool(kind: str, pattern: str) -> None:
    @layer(*ranks(f"Adaptive{kind}Pooling{{}}D"))
    def pooling(x: Tensor, *, output_size: Axes, data_format: DataFormat = "channels_last") -> Tensor:
        pool = getattr(nn, pattern.format(x.ndim - 2))
        return channels_back(pool(channels_first(floating(x), data_format), each(output_size, x.ndim - 2)), data_format)


_register_adaptive_pool("Average", "adaptive_avg_pool{}d")
_register_adaptive_pool("Max", "adaptive_max_pool{}d")


def patches(x: Tensor, size: Axes, strides: Axes, dilation: Axes, padding: str) -> Tensor:
    """The windows of channels-last images, each flattened with its channels last."""
    taps, steps, gaps = ((1, *each(option, x.ndim - 2), 1) for option in (size, strides, dilation))
    return tensorflow_op("ExtractImagePatches")(x, ksizes=taps, strides=steps, rates=gaps, padding=padding.upper())
