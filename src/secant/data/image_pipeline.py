"""From an image file to what a model takes: cropped, resized, augmented and normalized."""

import math
import os
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from secant.base.errors import ArgumentError, named_by_default
from secant.base.extras import from_extra
from secant.base.paths import existing_file
from secant.ops._support.arguments import as_choice, as_flag, as_int, listed

Box = tuple[float, float, float, float]  # left, top, right, bottom

AUGMENTATIONS = ("crop", "flip", "color")
LEAST_AREA = 0.5  # of a random crop, as a share of the largest
MOST_STRETCH = 4 / 3  # of a random crop's aspect ratio
COLOR_JITTER = 0.3  # brightness, contrast and saturation each change by up to this share


class Pipeline(NamedTuple):
    size: tuple[int, int] | None  # (width, height)
    channels: int
    channels_last: bool
    crop: float
    mean: np.ndarray
    std: np.ndarray
    augmentations: tuple[str, ...]

    @classmethod
    def of(cls, size: Any, channels: int, channels_last: bool, crop: float, mean: Any, std: Any, augment: Any) -> Self:
        """From a user's arguments, which it checks."""
        sizes = None if size is None else [as_int(side, "size", 1) for side in listed(size)]
        if sizes is not None and len(sizes) not in (1, 2):
            raise ArgumentError(f"size must be a number or (height, width), not {size!r}.")
        if channels not in (1, 3, 4):
            raise ArgumentError(f"channels must be 1, 3 or 4, not {channels!r}.")
        if not isinstance(crop, int | float) or not 0 <= crop <= 1:
            raise ArgumentError(f"crop must be True, False, or the share of each side to keep, not {crop!r:.60}.")
        names = AUGMENTATIONS[:2] * augment if isinstance(augment, bool) else listed(augment)
        names = tuple(as_choice(name, "each of augment", AUGMENTATIONS) for name in names)
        if sizes is None and (crop or "crop" in names):
            raise ArgumentError("cropping needs the size that each crop is brought to. Pass size=.")
        mean, std = _per_channel(mean, "mean", channels), _per_channel(std, "std", channels)
        if not std.all():
            raise ArgumentError("std cannot be 0.")
        shape = None if sizes is None else (sizes[-1], sizes[0])
        return cls(shape, channels, as_flag(channels_last, "channels_last"), float(crop), mean, std, names)

    def read(self, path: Path, rng: np.random.Generator | None = None) -> np.ndarray:
        """Without a generator, nothing is augmented."""
        from secant.data.image_files import read_pixels

        wanted = self.augmentations if rng else ()
        area, stretch, left, top, flip, *jitters = rng.random(8).tolist() if rng else [0.0] * 8

        def box(width: int, height: int) -> Box | None:
            if "crop" in wanted:
                share, ratio = math.sqrt(1 - area * (1 - LEAST_AREA)), MOST_STRETCH ** (2 * stretch - 1)
                return self._box(width, height, share, ratio, left, top)
            return self._box(width, height, self.crop) if self.crop else None

        pixels = read_pixels(path, self.channels, self.size, box)
        if "flip" in wanted and flip < 0.5:
            pixels = pixels[:, ::-1]
        if "color" in wanted:
            pixels = _jittered(pixels, *(1 + COLOR_JITTER * (2 * jitter - 1) for jitter in jitters))
        planes = np.ascontiguousarray(pixels if self.channels_last else pixels.transpose(2, 0, 1))
        mean, std = (x if self.channels_last else x[:, None, None] for x in (self.mean, self.std))
        return planes if not mean.any() and (std == 1).all() else (planes - mean) / std

    def _box(
        self, width: int, height: int, share: float, stretch: float = 1, left: float = 0.5, top: float = 0.5
    ) -> Box:
        """Part of the largest box with the result's proportions, or without `crop` with the image's."""
        assert self.size
        ratio = (self.size[0] / self.size[1] if self.crop else width / height) * stretch
        across, down = share * min(width, height * ratio), share * min(height, width / ratio)
        left, top = left * (width - across), top * (height - down)
        return left, top, min(left + across, width), min(top + down, height)


def _per_channel(numbers: Any, name: str, channels: int) -> np.ndarray:
    items = listed(numbers)
    if len(items) not in (1, channels) or not all(isinstance(x, int | float) and math.isfinite(x) for x in items):
        raise ArgumentError(f"{name} must be a number, or one for each of {channels} channels, not {numbers!r:.60}.")
    return np.array(items, np.float32)


def _jittered(pixels: np.ndarray, brightness: float, contrast: float, saturation: float) -> np.ndarray:
    color = pixels[..., :3] * brightness
    gray = color.mean(-1, keepdims=True)
    color = (gray + (color - gray) * saturation - gray.mean()) * contrast + gray.mean()
    return np.dstack([color.clip(0, 1), pixels[..., 3:]])


def read_image(
    path: str | os.PathLike[str],
    size: int | tuple[int, int] | None = None,
    *,
    channels: int = 3,
    channels_last: bool = False,
    crop: float = False,
    mean: Any = 0.0,
    std: Any = 1.0,
) -> np.ndarray:
    """One image, as `images` reads each with the same options.

    >>> import tempfile, PIL.Image
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     PIL.Image.new("RGB", (64, 48), "white").save(f"{folder}/snow.png")
    ...     sc.data.read_image(f"{folder}/snow.png", 1, mean=0.5, std=0.25).ravel()
    array([2., 2., 2.], dtype=float32)
    """
    from_extra("images", "PIL", "data.read_image")
    file = existing_file(path, "data.read_image")
    with named_by_default("data.read_image"):
        return Pipeline.of(size, channels, channels_last, crop, mean, std, False).read(file)
