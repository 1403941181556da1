"""Preprocessing layers, and the augmentation layers, which pass their input through."""

import inspect
from typing import Any, Literal

import numpy as np

from secant import ops
from secant.base.dtypes import float32, int32, int64
from secant.base.errors import ModelError
from secant.interop.common.checks import require
from secant.interop.formats.keras.config import Writer
from secant.interop.formats.keras.ops.common import DataFormat, floating, layer, spatial_axes
from secant.interop.formats.keras.ops.images import Interpolation, resized
from secant.tensor import Tensor

_FILLING = "fill_mode fill_value interpolation"

# Layers that pass their input on, as they do in inference -> their options
TRAINING_ONLY = {
    "ActivityRegularization": "l1 l2",
    "RandomFlip": "mode",
    "RandomRotation": _FILLING,
    "RandomTranslation": f"height_factor width_factor {_FILLING}",
    "RandomZoom": f"height_factor width_factor {_FILLING}",
    "RandomShear": f"x_factor y_factor {_FILLING}",
    "RandomWidth": "interpolation",
    "RandomHeight": "interpolation",
    "RandomErasing": "scale fill_value",
    "RandomGaussianBlur": "kernel_size sigma",
    "RandomPerspective": f"scale {_FILLING}",
    "RandomElasticTransform": f"scale {_FILLING}",
    "RandomColorJitter": "brightness_factor contrast_factor saturation_factor hue_factor",
    "RandAugment": "num_ops interpolation",
    "MixUp": "alpha",
    **dict.fromkeys(["RandomBrightness", "RandomContrast", "RandomHue", "RandomSaturation", "RandomSharpness"], ""),
    **dict.fromkeys(["RandomGrayscale", "RandomInvert", "RandomColorDegeneration", "CutMix"], ""),
}


def _register_training_only(name: str, options: str) -> None:
    def passing(x: Tensor, **_: Any) -> Tensor:
        return floating(x)

    known = [*options.split(), "factor", "value_range", "data_format", "bounding_box_format"]
    keywords = [inspect.Parameter(option, inspect.Parameter.KEYWORD_ONLY, default=None) for option in known]
    first = inspect.signature(passing).parameters["x"]
    passing.__signature__ = inspect.Signature([first, *keywords])  # type: ignore[attr-defined]
    layer(name)(passing)


for _name, _options in TRAINING_ONLY.items():
    _register_training_only(_name, _options)


@layer("Rescaling")
def rescaling(x: Tensor, *, scale: Any, offset: Any = 0.0) -> Tensor:
    x = floating(x)
    return x * np.asarray(scale, x.dtype) + np.asarray(offset, x.dtype)


def _middle(x: Tensor, sizes: tuple[Any, Any], data_format: str) -> Tensor:
    kept = dict(zip(spatial_axes(x, data_format), sizes, strict=True))
    starts = {axis: (x.shape[axis] - size) // 2 for axis, size in kept.items()}
    return x[tuple(slice(starts[a], starts[a] + kept[a]) if a in kept else slice(None) for a in range(x.ndim))]


@layer("Resizing")
def resizing(
    x: Tensor,
    *,
    height: int,
    width: int,
    interpolation: Interpolation = "bilinear",
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    antialias: bool = False,
    data_format: DataFormat = "channels_last",
    bounding_box_format: str | None = None,
    writer: Writer,
) -> Tensor:
    x, size = floating(x), (height, width)
    if writer.is_tfjs:  # which never crops, and takes the option for whether to align the corners
        return resized(
            x, size, interpolation, data_format, align_corners=not crop_to_aspect_ratio, half_pixel_centers=False
        )
    filler = fill_value if pad_to_aspect_ratio else None
    return fitted(x, size, interpolation, antialias, crop_to_aspect_ratio, filler, data_format)


def fitted(
    x: Tensor,
    size: Any,
    interpolation: str,
    antialias: bool,
    crops: bool,
    filler: float | None,
    data_format: str = "channels_last",
) -> Tensor:
    """Images resized, after being cropped or, with a filler, padded to the new proportions."""
    (height, width), axes = size, spatial_axes(x, data_format)
    rows, columns = (x.shape[axis] for axis in axes)
    fitting = columns * height // width, rows * width // height
    if crops:
        x = _middle(x, (max(min(rows, fitting[0]), 1), max(min(columns, fitting[1]), 1)), data_format)
    elif filler is not None:
        margins = {axis: max(wanted - x.shape[axis], 0) // 2 for axis, wanted in zip(axes, fitting)}
        x = ops.pad(x, [(margins.get(axis, 0),) * 2 for axis in range(x.ndim)], constant_values=filler)
    return resized(x, size, interpolation, data_format, half_pixel_centers=True, antialias=antialias)


@layer("CenterCrop")
def center_crop(
    x: Tensor,
    *,
    height: int,
    width: int,
    data_format: DataFormat = "channels_last",
    bounding_box_format: str | None = None,
    writer: Writer,
) -> Tensor:
    """An image that is too small is cropped to the right proportions, and enlarged."""
    rows, columns = (x.shape[axis] for axis in spatial_axes(x, data_format))
    if rows >= height and columns >= width:
        return _middle(floating(x), (height, width), data_format)
    if writer.is_tfjs:
        return resized(floating(x), (height, width), "bilinear", data_format, half_pixel_centers=False)
    return resizing(x, height=height, width=width, crop_to_aspect_ratio=True, data_format=data_format, writer=writer)


@layer("CategoryEncoding")
def category_encoding(
    x: Tensor,
    *,
    num_tokens: int,
    output_mode: Literal["one_hot", "multi_hot", "count", "binary", "oneHot", "multiHot"] = "multi_hot",
    sparse: bool = False,
    writer: Writer,
) -> Tensor:
    if writer.version < (3, 0):  # Keras 3 counts no such token
        tokens = x.astype(int64)
        require((tokens >= 0) & (tokens < num_tokens), f"each token must be from 0 to {num_tokens - 1}.")
    return encoded(x, num_tokens, output_mode)


def encoded(x: Tensor, num_tokens: int, output_mode: str) -> Tensor:
    if x.ndim == 2 and output_mode not in ("one_hot", "oneHot"):  # a vocabulary may be too long for a row each token
        tokens = x.astype(int64)
        places = ops.where((tokens >= 0) & (tokens < num_tokens), tokens, num_tokens)
        places = places + ops.arange(x.shape[0])[:, None] * (num_tokens + 1)
        counts = ops.bincount(places, length=x.shape[0] * (num_tokens + 1)).reshape([x.shape[0], num_tokens + 1])
        return (counts if output_mode == "count" else counts > 0)[:, :-1].astype(float32)
    hot = ops.one_hot(x.astype(int64), num_tokens, dtype=float32)
    if output_mode in ("one_hot", "oneHot"):
        return hot[..., 0, :] if x.ndim > 1 and x.shape[-1] == 1 else hot
    return (ops.sum if output_mode == "count" else ops.max)(hot, axis=1 if x.ndim > 1 else 0)


@layer("Discretization")
def discretization(
    x: Tensor,
    *,
    bin_boundaries: tuple[float, ...] | None,
    output_mode: Literal["int", "one_hot", "multi_hot", "count"] = "int",
    num_bins: int | None = None,
    epsilon: float = 0.01,
    sparse: bool = False,
    dtype: str | None = None,
    writer: Writer,
) -> Tensor:
    if bin_boundaries is None:
        raise ModelError("the layer has no bin boundaries. Call its adapt() in Keras, and save the model again.")
    bins = ops.sum(floating(x)[..., None] >= np.asarray(bin_boundaries, np.float32), axis=-1)
    if output_mode == "int":
        return bins.astype(int32) if writer.version >= (3, 0) and dtype != "int64" else bins
    return encoded(bins, len(bin_boundaries) + 1, output_mode)
