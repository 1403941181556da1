"""The functions of `keras.ops.image`. Each is written for a batch with its channels last."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from secant import linalg, ops
from secant.base.dtypes import INTEGERS, float32, int64
from secant.base.errors import ModelError
from secant.base.sizes import product
from secant.interop.common.padding import Window, same_padding
from secant.interop.common.sampling import summed_columns
from secant.interop.formats.keras.ops.common import each, floating, tensorflow_op
from secant.interop.formats.keras.ops.images import depthwise_conv, patches
from secant.interop.formats.keras.ops.operations.common import operation, sizes_in, tensor
from secant.interop.formats.keras.ops.preprocessing import fitted
from secant.tensor import Tensor

LUMA = (0.2989, 0.587, 0.114)
SOBEL = np.outer([-1, 0, 1], [1, 2, 1])
KERNELS = {"lanczos3": "lanczos3", "lanczos5": "lanczos5"}  # TensorFlow's names for them
KERNELS |= dict.fromkeys(["linear", "bilinear", "trilinear", "triangle"], "triangle")
KERNELS |= dict.fromkeys(["cubic", "bicubic", "tricubic"], "keyscubic")


def _on_images(names: str) -> Callable[[Any], Any]:
    """The op also takes one image, and channels first."""

    def register(function: Callable[..., Tensor]) -> Any:
        @functools.wraps(function)
        def run(images: Tensor, *others: Any, data_format: str | None = None, **options: Any) -> Tensor:
            size = options.get("size")
            rank = 3 if isinstance(size, tuple) and len(size) == 3 else 2
            is_single, is_first = images.ndim == rank + 1, data_format == "channels_first"
            x = images[None] if is_single else images
            y = function(ops.moveaxis(x, 1, -1) if is_first else x, *others, **options)
            y = ops.moveaxis(y, rank + 1, 1) if is_first else y
            return y[0] if is_single else y

        operation(names, run)
        return function

    return register


@_on_images("ops.RGBToGrayscale tf.image.rgb_to_grayscale")
def _to_grayscale(x: Tensor, *, data_format: None = None) -> Tensor:
    return x if x.shape[-1] == 1 else (floating(x) @ tensor(LUMA, floating(x).dtype)[:, None]).astype(x.dtype)


@_on_images("ops.RGBToHSV tf.image.rgb_to_hsv")
def _to_hsv(x: Tensor, *, data_format: None = None) -> Tensor:
    return tensorflow_op("RGBToHSV")(x)


@_on_images("ops.HSVToRGB tf.image.hsv_to_rgb")
def _to_rgb(x: Tensor, *, data_format: None = None) -> Tensor:
    return tensorflow_op("HSVToRGB")(x)


@_on_images("ops.Resize")
def _resize(
    x: Tensor,
    *,
    size: Any,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: None = None,
) -> Tensor:
    filler = fill_value if pad_to_aspect_ratio else None
    return fitted(x, sizes_in(size), interpolation, antialias, crop_to_aspect_ratio, filler)


@_on_images("ops.AffineTransform")
def _transformed(
    x: Tensor,
    transform: Any,
    *,
    interpolation: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: float = 0,
    data_format: None = None,
) -> Tensor:
    arguments = x, ops.atleast_2d(tensor(transform, float32)), list(x.shape[1:3]), tensor(fill_value, float32)
    modes = {"interpolation": interpolation.upper(), "fill_mode": fill_mode.upper()}
    return tensorflow_op("ImageProjectiveTransformV3")(*arguments, **modes)


@_on_images("ops.PerspectiveTransform")
def _in_perspective(
    x: Tensor, start: Any, end: Any, *, interpolation: str = "bilinear", fill_value: float = 0, data_format: None = None
) -> Tensor:
    """The transform is the homography that takes the four end points back to their starts."""
    start, end = (tensor(points, float32).reshape([-1, 4, 2]) for points in (start, end))
    point = ops.pad(end, [(0, 0), (0, 0), (0, 1)], constant_values=1)
    rows = [ops.concat([point * (1 - i), point * i, -start[..., i : i + 1] * end], axis=-1) for i in range(2)]
    transform = linalg.solve(ops.stack(rows, axis=2).reshape([-1, 8, 8]), start.reshape([-1, 8, 1]))[..., 0]
    return _transformed(x, transform, interpolation=interpolation, fill_value=fill_value)


@_on_images("ops.ExtractPatches")
def _extract_patches(
    x: Tensor,
    *,
    size: Any,
    strides: Any = None,
    dilation_rate: Any = 1,
    padding: str = "valid",
    data_format: None = None,
) -> Tensor:
    return patches(x, size, strides or size, dilation_rate, padding)


@_on_images("ops.ReconstructPatches")
def _reconstruct_patches(
    x: Tensor,
    *,
    size: Any,
    output_size: Any = None,
    strides: Any = None,
    padding: str = "valid",
    reduction: str = "mean",
    data_format: None = None,
) -> Tensor:
    batch, *grid, depth = x.shape
    steps, taps = each(strides or size, len(grid)), product(size)
    sizes = output_size or [(count - 1) * step + reach for count, step, reach in zip(grid, steps, size)]
    margins = same_padding(sizes, size, steps, odd_after=True) if padding == "same" else [(0, 0)] * len(grid)
    window = Window([*steps], [*margins], [1] * len(grid))
    columns = ops.permute_dims(x.reshape([batch, product(grid), taps, depth // taps]), (0, 3, 2, 1))
    y = summed_columns(columns.reshape([batch, depth, product(grid)]), sizes, size, window)
    if reduction == "mean":
        counts = summed_columns(ops.ones((1, taps, product(grid)), dtype=x.dtype), sizes, size, window)
        y = (y / ops.maximum(counts, 1)).astype(x.dtype)
    return ops.moveaxis(y, 1, -1)


def _margins(before: int | None, after: int | None, total: Any) -> tuple[Any, Any]:
    """Of two margins and their sum, any two tell the third."""
    margins = total - after if before is None else before, total - before if after is None else after
    if min(margins) < 0:
        raise ModelError(f"the margins {margins} must not be negative.")
    return margins


@_on_images("ops.PadImages")
def _padded(
    x: Tensor,
    *,
    top_padding: int | None = None,
    left_padding: int | None = None,
    bottom_padding: int | None = None,
    right_padding: int | None = None,
    target_height: int | None = None,
    target_width: int | None = None,
    data_format: None = None,
) -> Tensor:
    rows = _margins(top_padding, bottom_padding, (target_height or 0) - x.shape[1])
    return ops.pad(x, [(0, 0), rows, _margins(left_padding, right_padding, (target_width or 0) - x.shape[2]), (0, 0)])


@_on_images("ops.CropImages")
def _cropped(
    x: Tensor,
    *,
    top_cropping: int | None = None,
    left_cropping: int | None = None,
    bottom_cropping: int | None = None,
    right_cropping: int | None = None,
    target_height: int | None = None,
    target_width: int | None = None,
    data_format: None = None,
) -> Tensor:
    top, bottom = _margins(top_cropping, bottom_cropping, x.shape[1] - (target_height or 0))
    left, right = _margins(left_cropping, right_cropping, x.shape[2] - (target_width or 0))
    return x[:, top : x.shape[1] - bottom, left : x.shape[2] - right]


def _filtered(x: Tensor, filters: np.ndarray, padding: Any) -> Tensor:
    """Each channel by each of the filters (height, width, count)."""
    kernel = ops.broadcast_to(tensor(filters[:, :, None], x.dtype), (*filters.shape[:2], x.shape[-1], filters.shape[2]))
    return depthwise_conv(x, kernel, padding=padding)


def _gaussian(sizes: Any, sigmas: Any) -> np.ndarray:
    lines = [np.exp(-0.5 * ((np.arange(n) - (n - 1) / 2) / sigma) ** 2) for n, sigma in zip(sizes, sigmas)]
    return np.outer(*(line / line.sum() for line in lines))[..., None]


@_on_images("ops.GaussianBlur")
def _blurred(x: Tensor, *, kernel_size: Any = (3, 3), sigma: Any = (1.0, 1.0), data_format: None = None) -> Tensor:
    return _filtered(x, _gaussian(kernel_size, sigma), "same")


@_on_images("ops.SobelEdges tf.image.sobel_edges")
def _edges(x: Tensor, *, data_format: None = None) -> Tensor:
    padded = ops.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect")
    return _filtered(padded, np.stack([SOBEL, SOBEL.T], axis=-1), "valid").reshape([*x.shape, 2])


def _ssim(
    image1: Any,
    image2: Any,
    max_val: float = 1.0,
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    data_format: str | None = None,
) -> Tensor:
    """Wang et al., "Image Quality Assessment: From Error Visibility to Structural Similarity", 2004."""
    channels = -3 if data_format == "channels_first" else -1
    x, y = (ops.moveaxis(floating(tensor(image)), channels, -1) for image in (image1, image2))
    window = _gaussian([filter_size] * 2, [filter_sigma] * 2)
    mean_x, mean_y, squares, products = (
        _filtered(z.reshape([-1, *z.shape[-3:]]), window, "valid") for z in (x, y, x * x + y * y, x * y)
    )
    both, own, c1, c2 = mean_x * mean_y, mean_x**2 + mean_y**2, (k1 * max_val) ** 2, (k2 * max_val) ** 2
    similarity = (2 * both + c1) * (2 * (products - both) + c2) / ((own + c1) * (squares - own + c2))
    return ops.mean(similarity, axis=(1, 2, 3)).reshape(x.shape[:-3])


def _inside(index: Tensor, size: Any, mode: str) -> Tensor:
    if mode == "wrap":
        return index % size
    if mode == "mirror":
        return ops.abs((index + size - 1) % max(2 * size - 2, 1) - (size - 1))
    if mode == "reflect":
        return ops.minimum(index % (2 * size), 2 * size - 1 - index % (2 * size))
    return ops.clip(index, 0, size - 1)


def _like(y: Tensor, x: Tensor) -> Tensor:
    return (ops.round(y) if x.dtype in INTEGERS else y).astype(x.dtype)


def _map_coordinates(
    inputs: Any, coordinates: Any, order: int, fill_mode: str = "constant", fill_value: float = 0
) -> Tensor:
    x, total, taps = tensor(inputs), ops.asarray(0), []
    for place in ops.unstack(floating(tensor(coordinates))):
        below = ops.floor(place)
        taps.append([(below, 1 - place + below), (below + 1, place - below)] if order else [(ops.round(place), 1.0)])
    for corner in itertools.product(*taps):
        indices = [place.astype(int64) for place, _ in corner]
        safe = [_inside(index, size, fill_mode) for index, size in zip(indices, x.shape, strict=True)]
        found = x[tuple(safe)]
        if fill_mode == "constant":
            found = ops.where(ops.all(ops.stack(safe) == ops.stack(indices), axis=0), found, fill_value)
        total = total + math.prod(weight for _, weight in corner) * found
    return _like(total, x)


def _scale_and_translate(
    images: Tensor,
    output_shape: Any,
    scale: Any,
    translation: Any,
    spatial_dims: Any,
    method: str,
    antialias: bool = True,
) -> Tensor:
    """One axis at a time, as the rows of images that are one pixel wide."""
    y, options = floating(images), {"kernel_type": KERNELS[method], "antialias": antialias}
    for number, axis in enumerate(spatial_dims):
        lines = ops.moveaxis(y, axis, 0)
        motion = tensor((tensor(scale, float32)[number], 1)), tensor((tensor(translation, float32)[number], 0))
        column = lines.reshape([1, lines.shape[0], 1, -1])
        moved = tensorflow_op("ScaleAndTranslate")(column, [output_shape[axis], 1], *motion, **options)
        y = ops.moveaxis(moved.reshape([output_shape[axis], *lines.shape[1:]]), 0, axis)
    return _like(ops.clip(y, ops.min(images), ops.max(images)) if images.dtype in INTEGERS else y, images)


operation("ops.MapCoordinates", _map_coordinates)
operation("ops.ScaleAndTranslate", _scale_and_translate)
operation("ops.SSIM", _ssim)
