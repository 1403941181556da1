"""Ops that read an image at computed places, or in regions."""

import functools
import math
from typing import Any, Literal

import numpy as np

from secant import ops
from secant.base import dtypes
from secant.base.errors import ModelError
from secant.base.sizes import product
from secant.interop.common.checks import one_each
from secant.interop.common.padding import Window
from secant.interop.common.sampling import summed_columns, window_places
from secant.interop.formats.onnx.ops.common import from_zero, in_float32, onnx_op, pairs
from secant.interop.formats.onnx.ops.images import taps_of
from secant.interop.graph.op_table import Flag, Integers, Ints, Sizes, Weight
from secant.nn.sampling import affine_points, sampled, sampled_on_grid, taps_at
from secant.nn.spatial import channels_last
from secant.ops._support.interpolation import weighted_corners
from secant.tensor import Tensor, wrap

Padding = Literal["zeros", "border", "reflection"]


@onnx_op("GridSample", since=16)
def grid_sample_of_images(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: Flag = 0,
    mode: Literal["bilinear", "nearest", "bicubic"] = "bilinear",
    padding_mode: Padding = "zeros",
) -> Tensor:
    renamed: Any = mode.removeprefix("bi")
    return grid_sample(x, grid, align_corners=align_corners, mode=renamed, padding_mode=padding_mode)


@onnx_op("GridSample", since=20)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: Flag = 0,
    mode: Literal["linear", "nearest", "cubic"] = "linear",
    padding_mode: Padding = "zeros",
) -> Tensor:
    return sampled_on_grid(x, grid, mode, padding_mode, align_corners)


@onnx_op("AffineGrid", since=20)
@in_float32
def affine_grid(theta: Tensor, size: Sizes, *, align_corners: Flag = 0) -> Tensor:
    return affine_points(theta, size, align_corners)


def _window(rank: int, pads: Ints, strides: Ints, dilations: Ints) -> Window:
    steps, gaps = (one_each(given or [1] * rank, rank, "strides and dilations") for given in (strides, dilations))
    return Window(steps, [*pairs(pads or [0] * 2 * rank, rank, "pads")], gaps)


@onnx_op("DeformConv", since=19)
@in_float32
def deformable_conv(
    x: Tensor,
    weight: Weight,
    offset: Tensor,
    bias: Weight | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    batch, sizes = x.shape[0], x.shape[2:]
    places = window_places(sizes, taps_of(weight, kernel_shape), _window(len(sizes), pads, strides, dilations))
    (count, *windows), parts = places[0].shape, batch * offset_group
    shifts = ops.reshape(offset, (parts, count, len(sizes), *windows))
    taps = [taps_at(shifts[:, :, axis] + place, size) for axis, (place, size) in enumerate(zip(places, sizes))]
    read = sampled(ops.reshape(x, (parts, x.shape[1] // offset_group, *sizes)), taps, x.dtype)
    read = read if mask is None else read * ops.reshape(mask, (parts, 1, count, *windows))
    columns = ops.reshape(read, (batch, group, weight.shape[1] * count, product(windows)))
    y = ops.reshape(ops.reshape(weight, (group, -1, columns.shape[2])) @ columns, (batch, weight.shape[0], *windows))
    return y if bias is None else y + ops.reshape(bias, (-1, *(1,) * len(sizes)))


@onnx_op("Col2Im", since=18)
def columns_to_image(
    x: Tensor, sizes: Sizes, block: Integers, *, dilations: Ints = (), pads: Ints = (), strides: Ints = ()
) -> Tensor:
    return summed_columns(x, sizes, block, _window(len(block), pads, strides, dilations))


@onnx_op("RoiAlign", since=10)
@in_float32
def roi_align_without_shift(
    x: Tensor,
    regions: Tensor,
    images: Tensor,
    *,
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    corners = regions * spatial_scale
    extents = ops.maximum(corners[:, 2:] - corners[:, :2], 1)
    return _aligned(x, corners[:, :2], extents, images, mode, (output_width, output_height), sampling_ratio)


@onnx_op("RoiAlign", since=16)
@in_float32
def roi_align(
    x: Tensor,
    regions: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    is_shifted = coordinate_transformation_mode == "half_pixel"
    corners = regions * spatial_scale - 0.5 * is_shifted
    extents = ops.maximum(corners[:, 2:] - corners[:, :2], -math.inf if is_shifted else 1)
    return _aligned(x, corners[:, :2], extents, images, mode, (output_width, output_height), sampling_ratio)


def _aligned(x: Tensor, starts: Tensor, extents: Tensor, images: Tensor, mode: str, bins: Ints, ratio: int) -> Tensor:
    """Each bin's mean or maximum over a grid of samples. `starts`, `extents` and `bins` are (x, y)."""
    taps, used = [], ops.asarray(True)
    for axis, size in ((1, x.shape[2]), (0, x.shape[3])):
        width = extents[:, axis, None, None] / bins[axis]
        samples = ops.full_like(width, ratio) if ratio > 0 else ops.ceil(width)
        # Every region takes as many samples as the largest, and leaves out those that it does not need.
        steps = ops.astype(ops.arange(ratio if ratio > 0 else int(np.asarray(samples).max(initial=1))), width.dtype)
        place = starts[:, axis, None, None] + width * ops.arange(bins[axis])[:, None]
        place = place + (steps + 0.5) * width / ops.maximum(samples, 1)
        others = (3, 4) if axis else (1, 2)  # of (region, row, sample, column, sample)
        place, needed = ops.expand_dims(place, axis=others), ops.expand_dims(steps < samples, axis=others)
        near, used = (place >= -1) & (place <= size), used & needed
        linear = taps_at(place, size, padding="border")
        taps.append([tap._replace(weight=ops.where(near, tap.weight, 0).value) for tap in linear])
    which = ops.reshape(from_zero(images, x.shape[0], "batch_indices"), (-1, 1, 1, 1, 1)).value
    terms = list(map(wrap, weighted_corners(channels_last(x.value), which, taps, x.value.like(0), x.dtype)))
    used = used[..., None]
    count = ops.sum(used, axis=(2, 4))
    if mode == "avg":
        y = ops.sum(ops.where(used, functools.reduce(ops.add, terms), 0), axis=(2, 4)) / ops.maximum(count, 1)
    else:
        y = ops.where(
            count > 0, ops.max(ops.where(used, functools.reduce(ops.maximum, terms), -math.inf), axis=(2, 4)), 0
        )
    return ops.astype(ops.moveaxis(y, -1, 1), x.dtype)


@onnx_op("MaxRoiPool", since=1)
@in_float32
def max_roi_pool(x: Tensor, regions: Tensor, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Tensor:
    if min(one_each(pooled_shape, 2, "pooled_shape")) < 1:
        raise ModelError(f"pooled_shape must be positive, not {pooled_shape}.")
    scaled = regions[:, 1:] * spatial_scale
    corners = ops.trunc(scaled + ops.copysign(0.5, scaled))
    y, is_empty = x[from_zero(ops.astype(regions[:, 0], dtypes.int64), x.shape[0], "rois")], ops.asarray(False)
    for axis, count in zip((1, 0), pooled_shape):  # each iteration pools axis 2, and puts it last
        start, end = corners[:, axis, None, None], corners[:, axis + 2, None, None]
        width, bins, places = (
            ops.maximum(end - start + 1, 1) / count,
            ops.arange(count),
            ops.arange(y.shape[2])[:, None],
        )
        inside = (places >= ops.floor(bins * width) + start) & (places < ops.ceil((bins + 1) * width) + start)
        y = ops.max(ops.where(inside[:, None, :, None], y[..., None], -math.inf), axis=2)
        is_empty = is_empty | ops.expand_dims(~ops.any(inside, axis=1), axis=(1, 2 + axis))
    return ops.where(is_empty, 0, y)
