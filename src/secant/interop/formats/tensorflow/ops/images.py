"""Resizing, cropping, colour, and the suppression of boxes. Images are (batch, height, width, channels)."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from secant import image, ops
from secant.base.dtypes import float32, float64, int32
from secant.base.errors import ShapeError
from secant.base.sizes import Size, exact_quotient, hints, larger, must_equal, must_reach, same, smaller
from secant.core.value import Value
from secant.image.geometry import cropped
from secant.image.sampling import as_fill, as_images, sampled
from secant.interop.common.bicubic import keys_cubic, pixel_scale, ramp, resized_bicubic
from secant.interop.common.checks import one_each, only, require, require_shape
from secant.interop.formats.tensorflow.ops.common import numbers, size_tensor, tf_op
from secant.interop.graph.op_table import Integers, Numbers, Sizes
from secant.ops._support.steps import size_value
from secant.primitives.suppression import suppress as suppression
from secant.tensor import Tensor, wrap
from secant.transforms import cond

Interpolation = Literal["NEAREST", "BILINEAR"]
FillMode = Literal["CONSTANT", "REFLECT", "WRAP", "NEAREST"]


@tf_op("ResizeBilinear")
def resize_bilinear(x: Tensor, size: Sizes, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
    floats = ops.astype(x, float32)
    return image.resize(floats, size, "bilinear", align_corners=align_corners, half_pixel_centers=half_pixel_centers)


@tf_op("ResizeNearestNeighbor")
def resize_nearest(x: Tensor, size: Sizes, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
    """TensorFlow's positions are float32, and their rounding decides which pixel one on a border reads."""
    if x.ndim != 4 or not all(must_reach(side, 1) for side in (*x.shape[1:3], *one_each(size, 2, "size"))):
        raise ShapeError(f"images of {hints(x.shape)} cannot be resized to {hints(size)}.")
    factors = [exact_quotient(new, old) for old, new in zip(x.shape[1:3], size)]
    if not align_corners and all(isinstance(n, int) and (half_pixel_centers or n.bit_count() == 1) for n in factors):
        return image.resize(
            x, size, "nearest", half_pixel_centers=half_pixel_centers
        )  # rounding cannot change the pixel
    less = int(align_corners)
    for axis, (old, new) in enumerate(zip(x.shape[1:3], size), 1):
        positions = (ramp(new) + 0.5 * half_pixel_centers) * pixel_scale(old - less, larger(new - less, 1), False)
        places = ops.astype(positions, int32)
        if align_corners:
            places = places + ops.astype(positions - ops.floor(positions) >= 0.5, int32)
        x = ops.take(x, ops.minimum(places, size_tensor(old - 1, int32)), axis=axis)
    return x


def _mixed(x: Tensor, weights: list[Tensor]) -> Tensor:
    """Resize the images with one (new, old) matrix for their rows and one for their columns."""
    x, (down, across) = ops.astype(x, float32), (ops.astype(matrix, float32) for matrix in weights)

    def by(einsum: Callable[..., Tensor]) -> Callable[[], Tensor]:
        return lambda: einsum("xw,nywc->nyxc", across, einsum("yh,nhwc->nywc", down, x))

    return cond(ops.all(ops.isfinite(x)), by(ops.einsum), by(_einsum_without_zeros))


def _einsum_without_zeros(equation: str, weights: Tensor, x: Tensor) -> Tensor:
    """A pixel that is not finite must not reach the results that give it a weight of 0."""

    def reached(chosen: Tensor, pixels: Tensor) -> Tensor:
        return ops.einsum(equation, ops.astype(chosen, float32), ops.astype(pixels, float32)) > 0

    y = ops.einsum(equation, weights, ops.where(ops.isfinite(x), x, 0))
    for end in (math.inf, -math.inf):  # a NaN counts as both
        is_end = reached(weights > 0, ops.isnan(x) | (x == end)) | reached(weights < 0, ops.isnan(x) | (x == -end))
        y = ops.where(is_end, y + end, y)
    return y


@tf_op("ResizeBicubic")
def resize_bicubic(x: Tensor, size: Sizes, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
    return resized_bicubic(x, one_each(size, 2, "size"), align_corners, half_pixel_centers)


@tf_op("ResizeArea")
def resize_area(x: Tensor, size: Sizes, *, align_corners: bool = False) -> Tensor:
    def shares(old: Any, new: Any) -> Tensor:
        scale, pixels = pixel_scale(old, new, align_corners), ramp(old)
        starts = ramp(new)[:, None] * scale
        ends = ops.where(ops.arange(old) == old - 1, math.inf, pixels + 1)  # the last pixel goes on past the edge
        return ops.maximum(ops.minimum(starts + scale, ends) - ops.maximum(starts, pixels), 0) / scale

    return _mixed(x, [shares(old, new) for old, new in zip(x.shape[1:3], one_each(size, 2, "size"))])


def _lanczos(distance: Tensor, radius: int) -> Tensor:
    angle = math.pi * ops.maximum(distance, 1e-3)
    weights = radius * ops.sin(angle) * ops.sin(angle / radius) / (angle * angle)
    return ops.where(distance > radius, 0, ops.where(distance <= 1e-3, 1, weights))


def _mitchell(distance: Tensor) -> Tensor:
    near = (7 / 6 * distance - 2) * distance * distance + 8 / 9
    far = ((-7 / 18 * distance + 2) * distance - 10 / 3) * distance + 16 / 9
    return ops.where(distance < 1, near, ops.where(distance < 2, far, 0))


KERNELS: dict[str, Any] = {
    "box": lambda d: ops.where(d < 0.5, 1.0, ops.where(d == 0.5, 0.5, ops.zeros_like(d))),
    "gaussian": lambda d: ops.where(d < 1.5, ops.exp(-2 * d * d), 0),
    "keyscubic": lambda d: keys_cubic(d, -0.5),
    "lanczos1": lambda d: _lanczos(d, 1),
    "lanczos3": lambda d: _lanczos(d, 3),
    "lanczos5": lambda d: _lanczos(d, 5),
    "mitchellcubic": _mitchell,
    "triangle": lambda d: ops.maximum(1 - d, 0),
}
Kernel = Literal["box", "gaussian", "keyscubic", "lanczos1", "lanczos3", "lanczos5", "mitchellcubic", "triangle"]


@tf_op("ScaleAndTranslate")
def scale_and_translate(
    x: Tensor, size: Sizes, scale: Tensor, shift: Tensor, *, kernel_type: Kernel = "lanczos3", antialias: bool = True
) -> Tensor:
    require(scale > 0, "the scale must be positive.")

    def weights(axis: int, old: Any, new: Any) -> Tensor:
        step = 1 / scale[axis]
        centres = ((ramp(new) + 0.5) * step - step * shift[axis])[:, None]
        distances = ops.abs(ramp(old) + 0.5 - centres)
        found = KERNELS[kernel_type](distances / ops.maximum(step, 1) if antialias else distances)
        total = ops.sum(found, axis=1, keepdims=True)
        counts = (centres >= 0) & (centres <= ops.astype(size_tensor(old), float32)) & (ops.abs(total) > 1e-35)
        return ops.where(counts, found / ops.where(counts, total, 1), 0)

    return _mixed(x, [weights(axis, x.shape[axis + 1], new) for axis, new in enumerate(one_each(size, 2, "size"))])


@tf_op("CropAndResize")
def crop_and_resize(
    x: Tensor,
    boxes: Tensor,
    which: Tensor,
    size: Sizes,
    *,
    method: Literal["bilinear", "nearest"] = "bilinear",
    extrapolation_value: float = 0.0,
    exact: bool = False,  # as in TF.js, whose positions are not rounded to float32
) -> Tensor:
    arguments = ops.astype(x, float32), boxes, which, size, method, extrapolation_value
    if exact:
        return image.crop_and_resize(*arguments)
    require(ops.isfinite(boxes), "a box has a corner that is not finite.")
    return cropped(*arguments, _spaced_in_float32)


def _spaced_in_float32(start: Value, end: Value, last: Value, steps: Value, gaps: Size) -> Value:
    """Positions are rounded to float32, which can put an image's last sample outside it, as in TensorFlow."""
    start, end, last, steps = (x.astype(float32) for x in (start, end, last, steps))
    if same(gaps, 0):
        return (0.5 * (start + end) * last).astype(float64)
    return (start * last + steps * ((end - start) * last / size_value(gaps, float32))).astype(float64)


@tf_op("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def transform(
    x: Tensor,
    transforms: Tensor,
    size: Sizes,
    fill: Tensor | None = None,
    *,
    interpolation: Interpolation,
    fill_mode: FillMode = "CONSTANT",
    dtype: Any = None,  # that of x
) -> Tensor:
    """Positions are float32, as in TensorFlow, since their rounding decides which pixel is the nearest."""
    if x.ndim != 4 or transforms.ndim != 2:
        raise ShapeError(f"images {hints(x.shape)} must have 4 axes, and transforms {hints(transforms.shape)} 2.")
    require_shape(transforms, (1 if same(transforms.shape[0], 1) else x.shape[0], 8), "transforms")
    (height, width), method = one_each(size, 2, "output_shape"), interpolation.lower()
    if not (must_reach(height, 1) and must_reach(width, 1)):
        raise ShapeError(f"output_shape must be 1 or more, not {hints(size)}.")

    def placed(position: Tensor, pixels: Size) -> Value:
        position = ops.astype(_wrapped(position, pixels) if fill_mode == "WRAP" else position, float64)
        if (method, fill_mode) == ("nearest", "CONSTANT"):
            position = ops.where(position == -0.5, -1, position)  # a half is rounded away from 0
        return position.value

    a, b, c, d, e, f, g, h = ops.unstack(ops.reshape(transforms, (-1, 8, 1, 1)), axis=1)
    row, column = ramp(height)[:, None], ramp(width)
    depth = g * column + h * row + 1
    rows = placed((d * column + e * row + f) / depth, x.shape[1])
    columns = placed((a * column + b * row + c) / depth, x.shape[2])
    pixels, which = as_images(x, method), ops.arange(x.shape[0])[:, None, None].value
    outside = as_fill(0 if fill is None else ops.astype(fill, x.dtype), "fill_value", pixels)
    mode = "nearest" if fill_mode == "WRAP" else fill_mode.lower()
    return ops.astype(wrap(sampled(pixels, which, rows, columns, method, mode, outside)), x.dtype)


def _wrapped(position: Tensor, pixels: Size) -> Tensor:
    """TensorFlow counts periods by the distance between the outer pixels, so the image does not repeat exactly."""
    last = ops.astype(size_tensor(pixels - 1), float32)
    periods = ops.trunc(position / ops.maximum(last, 1))
    periods = ops.where(position < 0, periods - 1, ops.where(position > last, periods, 0))
    return position - periods * (last + 1)


# Colour


@tf_op("RGBToHSV")
def rgb_to_hsv(x: Tensor) -> Tensor:
    red, green, blue = one_each(ops.unstack(x, axis=-1), 3, "a pixel")
    value = ops.max(x, axis=-1)
    spread = value - ops.min(x, axis=-1)
    by = ops.where(spread > 0, spread, 1)
    sector = ops.where(green == value, (blue - red) / by + 2, (red - green) / by + 4)
    hue = ops.where(red == value, (green - blue) / by, sector) / 6
    saturation = ops.where(value > 0, spread / ops.where(value > 0, value, 1), 0)
    return ops.stack([ops.where(hue < 0, hue + 1, hue), saturation, value], axis=-1)


@tf_op("HSVToRGB")
def hsv_to_rgb(x: Tensor) -> Tensor:
    hue, saturation, value = one_each(ops.unstack(x, axis=-1), 3, "a pixel")
    ramps = [ops.abs(6 * hue - 3) - 1, 2 - ops.abs(6 * hue - 2), 2 - ops.abs(6 * hue - 4)]
    return ops.stack([(1 + saturation * (ops.clip(part, 0, 1) - 1)) * value for part in ramps], axis=-1)


@tf_op("AdjustHue")
def adjust_hue(x: Tensor, delta: Tensor) -> Tensor:
    lowest = ops.min(x, axis=-1, keepdims=True)  # a pixel with no positive channel has a hue, but no saturation
    hue, saturation, value = ops.unstack(rgb_to_hsv(x - lowest), axis=-1)
    return hsv_to_rgb(ops.stack([(hue + ops.astype(delta, x.dtype)) % 1, saturation, value], axis=-1)) + lowest


@tf_op("AdjustSaturation")
def adjust_saturation(x: Tensor, factor: Tensor) -> Tensor:
    hue, saturation, value = ops.unstack(rgb_to_hsv(x), axis=-1)
    return hsv_to_rgb(ops.stack([hue, ops.clip(saturation * ops.astype(factor, x.dtype), 0, 1), value], axis=-1))


@tf_op("AdjustContrastv2")
def adjust_contrast(x: Tensor, factor: Tensor) -> Tensor:
    mean = ops.mean(x, axis=(-3, -2), keepdims=True)
    return (x - mean) * ops.astype(factor, x.dtype) + mean


# Boxes


def exceeding(boxes: Tensor, overlap: float) -> tuple[Tensor, float]:
    """TensorFlow drops a box whose overlap exceeds the threshold, and sc.image one whose overlap reaches it."""
    if overlap == 1:  # nothing exceeds it, just as boxes without an area overlap nothing
        return ops.zeros_like(boxes), overlap
    return boxes, max(float(np.nextafter(np.float32(overlap), np.float32(2))), 1e-30) if overlap >= 0 else overlap


def _decayed(boxes: Tensor, scores: Tensor, most: Any, floor: float, sigma: float, pads: bool) -> list[Tensor]:
    """Soft suppression, in which TensorFlow drops no box for its overlap, not even a duplicate."""
    if (boxes.ndim, scores.ndim) != (2, 1) or not all(map(must_equal, boxes.shape, (*scores.shape, 4))):
        raise ShapeError(f"boxes must be (n, 4) and scores (n,), not {hints(boxes.shape)} and {hints(scores.shape)}.")
    count = most if pads else smaller(most, scores.shape[0])
    settings = {"iou_threshold": math.inf, "score_threshold": float(floor), "sigma": float(sigma)}
    # A negative score rises as it decays, but TensorFlow keeps such boxes in their first order. So do ties at 0.
    order = ops.argsort(ops.where(scores < 0, -scores, 0), stable=True)
    merits = ops.where((scores < 0) & (scores > floor), 0, scores)
    places, decays = map(wrap, suppression(boxes[order].value, merits[order].value, count=count, **settings))
    indices = ops.take(ops.pad(order, [(0, 1)], constant_values=-1), places)
    valid = ops.sum(indices >= 0)
    kept = ops.take(ops.pad(scores, [(0, 1)]), indices) * decays  # the index -1 of the padding reads the zero
    length = count if pads else int(numbers(valid))
    return [ops.maximum(indices, 0)[:length], kept[:length], valid]


@tf_op("NonMaxSuppression")
def suppress_by_attribute(boxes: Tensor, scores: Tensor, most: Sizes, *, iou_threshold: float = 0.5) -> Tensor:
    return suppress(boxes, scores, most, [iou_threshold])


@tf_op("NonMaxSuppressionV2", "NonMaxSuppressionV3")
def suppress(boxes: Tensor, scores: Tensor, most: Sizes, overlap: Numbers, floor: Numbers | None = None) -> Tensor:
    return suppress_softly(boxes, scores, most, overlap, floor or [-math.inf], [0.0])[0]


@tf_op("NonMaxSuppressionV4", outputs=2)
def suppress_and_count(
    boxes: Tensor,
    scores: Tensor,
    most: Sizes,
    overlap: Numbers,
    floor: Numbers,
    *,
    pad_to_max_output_size: bool = False,
) -> list[Tensor]:
    found = suppress_softly(boxes, scores, most, overlap, floor, [0.0], pad_to_max_output_size=pad_to_max_output_size)
    return found[::2]  # without the scores


@tf_op("NonMaxSuppressionV5", outputs=3)
def suppress_softly(
    boxes: Tensor,
    scores: Tensor,
    most: Sizes,
    overlap: Numbers,
    floor: Numbers,
    sigma: Numbers,
    *,
    pad_to_max_output_size: bool = False,
) -> list[Tensor]:
    settings: list[Any] = [only(setting, "each setting") for setting in (most, overlap, floor, sigma)]
    corners, settings[1] = exceeding(boxes, settings[1])
    if settings[3] > 0:
        indices, kept, count = _decayed(boxes, scores, settings[0], settings[2], settings[3], pad_to_max_output_size)
    elif pad_to_max_output_size:
        indices, kept, count = image.non_max_suppression_padded(corners, scores, *settings)
    else:
        indices, kept = image.non_max_suppression_with_scores(corners, scores, *settings)
        count = size_tensor(indices.size)
    return [ops.astype(indices, int32), kept, ops.astype(count, int32)]


@tf_op("CombinedNonMaxSuppression", outputs=4)
def suppress_in_each_class(
    boxes: Tensor,
    scores: Tensor,
    most_per_class: Integers,
    most: Integers,
    overlap: Numbers,
    floor: Numbers,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> list[Tensor]:
    """The best boxes of all classes, their scores and classes, padded with zeros, and how many each image has."""
    if (boxes.ndim, scores.ndim) != (4, 3):
        raise ShapeError(f"boxes {hints(boxes.shape)} must have 4 axes, and scores {hints(scores.shape)} 3.")
    batch, count, classes = scores.shape
    each, total = only(most_per_class, "max_output_size_per_class"), only(most, "max_total_size")
    total = min(total, each * int(classes)) if pad_per_class else total
    each = int(smaller(each, count))
    corners = ops.broadcast_to(ops.moveaxis(boxes, 2, 1), (batch, classes, count, 4))
    compared, limit = exceeding(corners, only(overlap, "iou_threshold"))
    found = image.non_max_suppression_padded(compared, scores.mT, each, limit, only(floor, "score_threshold"))
    merits = ops.where(ops.arange(each) < found.valid[..., None], found.scores, -math.inf)
    best, places = ops.topk(ops.reshape(merits, (batch, classes * each)), min(total, int(classes) * each))
    chosen = ops.reshape(ops.take_along_axis(corners, found.indices[..., None], axis=2), (batch, classes * each, 4))
    chosen = ops.take_along_axis(ops.clip(chosen, 0, 1) if clip_boxes else chosen, places[..., None], axis=1)
    valid, room = best > -math.inf, [(0, 0), (0, total - best.shape[1])]
    return [
        ops.pad(ops.where(valid[..., None], chosen, 0), [*room, (0, 0)]),
        ops.pad(ops.where(valid, best, 0), room),
        ops.pad(ops.where(valid, ops.astype(places // max(each, 1), float32), 0), room),
        ops.sum(valid, axis=1, dtype=int32),
    ]
