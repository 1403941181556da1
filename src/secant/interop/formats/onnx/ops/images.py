"""Convolution, pooling and resizing. Images are (batch, channels, *spatial)."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from secant import nn, ops
from secant.base.errors import ModelError, ShapeError
from secant.base.sizes import Size, ceil_divide, hints, product
from secant.composites.norms import norm_root
from secant.interop.common.checks import one_each
from secant.interop.common.padding import Window, extents, same_padding, transposed_padding
from secant.interop.formats.onnx.ops.common import distinct_axes, in_float32, onnx_op, pairs
from secant.interop.graph.op_table import Flag, Ints, Numbers, Sizes, Weight
from secant.ops._support.resampling import Resampling, Stretch
from secant.ops.linalg.norms import vector_norm
from secant.tensor import Tensor, wrap

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def window_of(x: Tensor, taps: Sequence[Size], auto_pad: str, pads: Ints, strides: Ints, dilations: Ints) -> Window:
    rank = len(taps)
    if x.ndim != rank + 2:
        raise ShapeError(f"the window {hints(taps)} needs an input with {rank + 2} axes, not {hints(x.shape)}.")
    stride, dilation = (
        one_each(strides or [1] * rank, rank, "strides"),
        one_each(dilations or [1] * rank, rank, "dilations"),
    )
    if auto_pad.startswith("SAME"):
        padding = same_padding(x.shape[2:], extents(taps, dilation), stride, odd_after=auto_pad == "SAME_UPPER")
    else:
        padding = [*pairs(pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank, rank, "pads")]
    return Window(stride, padding, dilation)


def taps_of(weight: Tensor, kernel_shape: Ints) -> Sequence[Size]:
    if kernel_shape and kernel_shape != weight.shape[2:]:
        raise ModelError(f"kernel_shape is {kernel_shape}, but the weight has the shape {hints(weight.shape)}.")
    return weight.shape[2:]


def to_channels_first(x: Tensor) -> Tensor:
    return ops.moveaxis(x, -1, 1)


def to_channels_last(x: Tensor) -> Tensor:
    return ops.moveaxis(x, 1, -1)


@onnx_op("Conv", since=1)
def conv(
    x: Tensor,
    weight: Weight,
    bias: Weight | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window = window_of(x, taps_of(weight, kernel_shape), auto_pad, pads, strides, dilations)
    return nn.conv(x, weight, bias, groups=group, **window._asdict())


@onnx_op("ConvTranspose", since=1)
def conv_transpose(
    x: Tensor,
    weight: Weight,
    bias: Weight | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    taps, sizes = taps_of(weight, kernel_shape), x.shape[2:]
    stride, padding, dilation = window_of(x, taps, "NOTSET", pads if auto_pad == "NOTSET" else (), strides, dilations)
    extra = one_each(output_padding or [0] * len(taps), len(taps), "output_padding")
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-len(taps) :] or [size * step for size, step in zip(sizes, stride)]
        parts = zip(sizes, stride, extents(taps, dilation), extra)
        full = [(size - 1) * step + reach + more for size, step, reach, more in parts]
        padding = transposed_padding(full, wanted, odd_after=auto_pad == "SAME_UPPER")
    padding = [(before, after - more) for (before, after), more in zip(padding, extra)]
    return nn.conv_transpose(x, weight, bias, stride=stride, padding=padding, groups=group, dilation=dilation)


@onnx_op("MaxPool", since=1, outputs=2)
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: Flag = 0,
    strides: Ints = (),
    output_count: int,
) -> list[Tensor]:
    window, rounds_up = window_of(x, kernel_shape, auto_pad, pads, strides, dilations), _rounds_up(ceil_mode, auto_pad)
    if output_count == 1:
        return [nn.max_pool(x, kernel_shape, ceil_mode=rounds_up, **window._asdict())]
    y, places = nn.max_pool_with_indices(x, kernel_shape, ceil_mode=rounds_up, **window._asdict())
    area = product(x.shape[2:])
    if storage_order:  # column-major indices
        places = ops.ravel(ops.reshape(ops.arange(area), x.shape[:1:-1]).T)[places]
    planes = ops.reshape(ops.arange(x.shape[0] * x.shape[1]), (*x.shape[:2], *(1,) * len(kernel_shape)))
    return [y, planes * area + places]


@onnx_op("LpPool", since=2)
@in_float32
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window, rounds_up = window_of(x, kernel_shape, auto_pad, pads, strides, dilations), _rounds_up(ceil_mode, auto_pad)
    return wrap(norm_root(window_sums(ops.abs(x) ** p, kernel_shape, window, rounds_up).value, order=p))


def window_sums(x: Tensor, taps: Ints, window: Window, rounds_up: bool) -> Tensor:
    stride, padding, dilation = window
    if rounds_up:  # more zeros complete the last window, unless it would start in the padding
        axes = zip(x.shape[2:], extents(taps, dilation), stride, padding)
        padding = []
        for size, reach, step, (before, after) in axes:
            last = min(ceil_divide(size + before + after - reach, step), (size + before - 1) // step)
            padding.append((before, max(0, last * step + reach - size - before)))
    return nn.avg_pool(ops.pad(x, [(0, 0), (0, 0), *padding]), taps, stride, dilation=dilation) * math.prod(taps)


@onnx_op("AveragePool", since=7)
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window, rounds_up = window_of(x, kernel_shape, auto_pad, pads, strides, dilations), _rounds_up(ceil_mode, auto_pad)
    counted = bool(count_include_pad)
    return nn.avg_pool(x, kernel_shape, ceil_mode=rounds_up, count_include_pad=counted, **window._asdict())


def _rounds_up(ceil_mode: int, auto_pad: str) -> bool:
    """With auto_pad, the specification's two formulas for the size give the same."""
    return bool(ceil_mode) and auto_pad == "NOTSET"


@onnx_op("GlobalAveragePool", since=1)
def global_average_pool(x: Tensor) -> Tensor:
    return ops.mean(x, axis=tuple(range(2, x.ndim)), keepdims=True)


@onnx_op("GlobalMaxPool", since=1)
def global_max_pool(x: Tensor) -> Tensor:
    return ops.max(x, axis=tuple(range(2, x.ndim)), keepdims=True)


@onnx_op("GlobalLpPool", since=2)
@in_float32
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return vector_norm(x, axis=tuple(range(2, x.ndim)), keepdims=True, ord=p)


@onnx_op("DepthToSpace", since=1)
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    return ops.depth_to_space(x, blocksize, channels_first=True, mode=mode)


@onnx_op("SpaceToDepth", since=1)
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    return ops.space_to_depth(x, blocksize, channels_first=True, mode=mode)


@onnx_op("Upsample", since=7)
def upsample_by_attribute(
    x: Tensor, *, scales: tuple[float, ...], mode: Literal["nearest", "linear"] = "nearest"
) -> Tensor:
    return resize_by_scales(x, list(scales), mode=mode)


@onnx_op("Upsample", since=9)
@onnx_op("Resize", since=10)
def resize_by_scales(x: Tensor, scales: Numbers, *, mode: Literal["nearest", "linear"] = "nearest") -> Tensor:
    """The specification leaves the rounding open. ONNX Runtime rounds down to grow an axis, and up to shrink it."""
    stretches = dict(enumerate(_by_scales(x.shape, scales)))
    for rounding, shrinks in (("ceil", True), ("floor", False)):
        chosen = {axis: stretch for axis, stretch in stretches.items() if (scales[axis] < 1) == shrinks}
        x = Resampling(mode, "asymmetric", rounding, runtime="onnxruntime").resize(x, chosen)
    return x


@onnx_op("Resize", since=11)
def resize(
    x: Tensor,
    roi: Numbers | None = None,
    scales: Numbers | None = None,
    sizes: Sizes | None = None,
    *,
    antialias: Flag = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: Literal[
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "tf_half_pixel_for_nn",
        "asymmetric",
        "align_corners",
        "tf_crop_and_resize",
    ] = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: Flag = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
) -> Tensor:
    resized = distinct_axes(axes, x.ndim)
    old = [x.shape[axis] for axis in resized]
    if bool(scales) == bool(sizes):
        raise ModelError("exactly one of scales and sizes must be given.")
    if scales:
        stretches = _by_scales(old, scales)
    else:
        stretches = _by_sizes(old, one_each(sizes or (), len(old), "sizes"), keep_aspect_ratio_policy)
    if roi and coordinate_transformation_mode == "tf_crop_and_resize":
        stretches = [stretch._replace(region=region) for stretch, region in zip(stretches, pairs(roi, len(old), "roi"))]
    return Resampling(
        mode=mode,
        coordinates=coordinate_transformation_mode,
        rounding=nearest_mode,
        cubic_coefficient=cubic_coeff_a,
        exclude_outside=bool(exclude_outside),
        antialias=bool(antialias),
        filler=extrapolation_value,
        runtime="onnxruntime",
    ).resize(x, dict(zip(resized, stretches)))


def _by_scales(old: Sequence[Size], scales: Sequence[float]) -> list[Stretch]:
    """Sizes are multiplied in float32, as in ONNX Runtime: 1.3 makes 13 of 10, but 116 of 90."""
    if not all(0 < scale < math.inf for scale in one_each(scales, len(old), "scales")):
        raise ModelError(f"the scales must be positive, not {list(scales)}.")
    stretches = [Stretch.by_factor(size, np.float32(scale)) for size, scale in zip(old, scales)]
    if not all(1 <= scale < 2 for scale in scales):
        return stretches
    growth = sum(stretch.new - stretch.old for stretch in stretches)
    return [stretch.repeating_unless(growth) for stretch in stretches]  # ONNX Runtime copies if no size changes


def _by_sizes(old: list[Size], new: list[Size], policy: str) -> list[Stretch]:
    if policy == "stretch":
        return [Stretch(before, after, after, before) for before, after in zip(old, new)]
    pick = min if policy == "not_larger" else max
    up, down = pick(zip(new, old), key=lambda ratio: ratio[0] / ratio[1])
    sizes = [math.floor(float(np.float32(up / down) * np.float32(int(size))) + 0.5) for size in old]
    return [Stretch(before, after, up, down) for before, after in zip(old, sizes)]
