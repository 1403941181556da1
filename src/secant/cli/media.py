"""An image or a sound file as a model's input. Few models say how to prepare one, so what was done is reported."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from secant.base.dtypes import FLOATS, int8
from secant.base.errors import ArgumentError
from secant.base.extras import from_extra
from secant.cli import terminal
from secant.transforms.spec import Spec

SOUND_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif")
USUAL_RATE = 16000

# The mean and the standard deviation, for pixels from 0 to 1
SCALES: dict[str, tuple[Any, Any]] = {
    "0..1": (0.0, 1.0),
    "-1..1": (0.5, 0.5),
    "0..255": (0.0, 1 / 255),
    "-128..127": (128 / 255, 1 / 255),
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}


def is_media(path: str) -> bool:
    return path.lower().endswith(SOUND_SUFFIXES + IMAGE_SUFFIXES)


@dataclass
class MediaReader:
    pixels: str | None = None
    sample_rate: int | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)  # how each input was prepared

    def read(self, path: Path, name: str, spec: Spec) -> np.ndarray:
        is_sound = path.suffix.lower() in SOUND_SUFFIXES
        found = spec.shape and (self._sound(path, spec) if is_sound else self._image(path, name, spec))
        if not found:
            raise ArgumentError(
                f"{path} does not fit the input {name!r}, which is {terminal.type_text(terminal.described(spec))} and "
                f"so no {'waveform' if is_sound else 'single image'}. Prepare it in Python, and pass an .npy."
            )
        array, self.notes[name] = found
        return array

    def _image(self, path: Path, name: str, spec: Spec) -> tuple[np.ndarray, str] | None:
        from secant.data import read_image

        shape: Any = spec.shape
        if len(shape) not in (3, 4) or not all(map(_takes_one, shape[:-3])) or spec.dtype.kind in "bcOUT":
            return None
        ends = [end for end in (-3, -1) if shape[end] in (1, 3, 4) or "channel" in str(shape[end])]
        if len(ends) != 1:
            return None
        is_last, channels = ends[0] == -1, shape[ends[0]] if isinstance(shape[ends[0]], int) else 3
        from_extra("images", "PIL", "an image")
        sides = shape[-3:-1] if is_last else shape[-2:]
        size = _completed(sides, read_image(path, channels=1).shape[1:] if not _is_fixed(sides) else sides)
        (mean, std), scale = self._scale(name, spec)
        pixels = read_image(path, size, channels=channels, channels_last=is_last, mean=mean, std=std)
        pixels = pixels if spec.dtype in FLOATS else pixels.round()
        return pixels.astype(spec.dtype)[(None,) * (len(shape) - 3)], f"{size[0]} x {size[1]}, pixels {scale}"

    def _scale(self, name: str, spec: Spec) -> tuple[tuple[Any, Any], str]:
        if spec.dtype not in FLOATS:
            if self.pixels not in (None, own := "-128..127" if spec.dtype == int8 else "0..255"):
                raise ArgumentError(f"the input {name!r} is {spec.dtype}, so its pixels are {own}. Leave out --pixels.")
            return SCALES[own], own
        if self.pixels:
            if self.pixels not in SCALES:
                raise ArgumentError(f"--pixels must be one of {', '.join(SCALES)}, not {self.pixels!r}.")
            return SCALES[self.pixels], self.pixels
        if isinstance(all_stated := self.metadata.get("normalization"), dict) and (stated := all_stated.get(name)):
            return (np.divide(stated["mean"], 255), np.divide(stated["std"], 255)), "as the model's metadata says"
        return SCALES["0..1"], "0..1. That is a guess: check it, and set --pixels"

    def _sound(self, path: Path, spec: Spec) -> tuple[np.ndarray, str] | None:
        from secant.data import read_audio

        shape = tuple(spec.shape or ())
        axis = max((axis for axis, size in enumerate(shape) if size != 1), default=None)
        if axis is None or spec.dtype not in FLOATS or len(shape) > 3 or not all(map(_takes_one, shape[:axis])):
            return None
        if sum(size != 1 for size in shape[1:]) > 1:  # such as (batch, frames, mels)
            return None
        samples, rate = read_audio(path, self.sample_rate or USUAL_RATE)
        (length,) = _completed(shape[axis : axis + 1], samples.shape)
        note = f"{len(samples) / rate:.2f} s at {rate} Hz"
        if length != len(samples):
            note += f", {'cut' if length < len(samples) else 'padded'} to {length / rate:.2f} s"
        note += ". That rate is a guess: check it, and set --sample-rate" * (self.sample_rate is None)
        fitted = np.pad(samples[:length], (0, max(length - len(samples), 0))).astype(spec.dtype)
        return fitted.reshape([length if a == axis else 1 for a in range(len(shape))]), note


def _takes_one(size: Any) -> bool:
    return size == 1 or not isinstance(size, int)


def _is_fixed(sizes: tuple[Any, ...]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def _completed(wanted: tuple[Any, ...], own: tuple[Any, ...]) -> Any:
    return tuple(size if isinstance(size, int) else other for size, other in zip(wanted, own))
