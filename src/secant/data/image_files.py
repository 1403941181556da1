"""An image file's pixels, as a viewer shows them."""

import functools
import io
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from secant.base.errors import ArgumentError

MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # by the number of channels
# These are images even where Pillow has no plugin for them, so that they are an error and not left out.
OTHER_SUFFIXES = ".arw .avif .cr2 .cr3 .dcm .dng .exr .hdr .heic .heif .jxl .mpo .nef .orf .pam .pfm .raf .rw2 .svg"
NO_IMAGES = ("BUFR", "GRIB", "HDF5", "MPEG", "PDF")  # among Pillow's formats
KNOWN_BY_CONTENT = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF")  # some others would accept any file
OVERSHOOT = 0.01  # how far beyond black or white a float may be rounded
# A PNG gives its transparent color in its own bit depth, but Pillow converts the pixels to 8 bits.
TRANSPARENT_IN_8_BITS = {
    "L;2": lambda gray: gray * 85,
    "L;4": lambda gray: gray * 17,
    "RGB;16B": lambda color: tuple(part >> 8 for part in color),
}


def is_image(path: Path) -> bool:
    """By its suffix, or else by its content, since downloads often have no suffix or a mangled one."""
    if path.suffix.lower() in _suffixes():
        return True
    with path.open("rb") as file:
        try:
            Image.open(file, formats=[format for format in KNOWN_BY_CONTENT if format in Image.OPEN])
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            return isinstance(error, Image.DecompressionBombError)
    return True


@functools.cache
def _suffixes() -> frozenset[str]:
    known = [suffix for suffix, format in Image.registered_extensions().items() if format not in NO_IMAGES]
    return frozenset([*known, *OTHER_SUFFIXES.split()])


def read_pixels(
    path: Path, channels: int, width_and_height: tuple[int, int] | None, box: Callable[[int, int], Any]
) -> np.ndarray:
    """Float32 from 0 to 1, as (height, width, channels). Without an alpha channel, the background is white.

    `box` gives the part to resize, from the width and the height of the upright image.
    """
    try:
        # Given a path, Pillow maps the file, and then scrambles a gray TIFF that has to be rotated.
        with path.open("rb") as file, Image.open(file) as image:
            is_deep = image.mode[0] in "IF"
            layers = _deep_layers(image, channels) if is_deep else [_in_8_bits(image, channels)]
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many built-in errors
        cause = "it is damaged, or in a format that Pillow lacks" if type(error) is UnidentifiedImageError else error
        raise ArgumentError(
            f"{str(path)!r} cannot be read: {cause}. Repair it, save it as a PNG, or remove it."
        ) from error
    if width_and_height:
        layers = [layer.resize(width_and_height, Image.Resampling.BILINEAR, box(*layer.size)) for layer in layers]
    arrays = [np.asarray(layer, np.float32) for layer in layers]
    return np.dstack(arrays) if is_deep else np.atleast_3d(arrays[0] / 255)


def _in_8_bits(image: Image.Image, channels: int) -> Image.Image:
    if image.format == "PNG" and "transparency" in image.info:
        scaled = TRANSPARENT_IN_8_BITS.get(image.tile[0][3], lambda color: color)  # type: ignore[attr-defined]
        image.info["transparency"] = scaled(image.info["transparency"])
    image = _upright(image)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        from PIL import ImageCms

        with suppress(ImageCms.PyCMSError):  # viewers ignore a damaged profile too
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    if image.mode == "LAB":
        image = image.convert("RGB")
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if channels != 4:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image.convert(MODES[channels])


def _deep_layers(image: Image.Image, channels: int) -> list[Image.Image]:
    """A layer of floats for each channel, from gray of more than 8 bits, which Pillow would clip rather than scale."""
    tags = getattr(image, "tag_v2", {})
    bits, is_signed = tags.get(ExifTags.Base.BitsPerSample, [16])[0], 2 in tags.get(ExifTags.Base.SampleFormat, [])
    stored = np.asarray(_upright(image))
    if image.mode == "F":
        white = 1
    elif is_signed:  # Pillow itself saves 16-bit gray as int32
        white = min(2 ** (bits - 1), 2**16) - 1
    else:
        stored, white = stored.astype(np.uint32), 2**bits - 1
    gray = stored / white
    if not (gray.min() >= -OVERSHOOT and gray.max() <= 1 + OVERSHOOT):
        raise ValueError(f"its values run from {stored.min()} to {stored.max()}, but black is 0 and white is {white}")
    gray = np.clip(1 - gray if tags.get(ExifTags.Base.PhotometricInterpretation) == 0 else gray, 0, 1)
    is_opaque = stored != image.info.get("transparency", np.nan)
    layers = [gray] * 3 + [is_opaque] if channels == 4 else [np.where(is_opaque, gray, 1)] * channels
    return [Image.fromarray(layer.astype(np.float32)) for layer in layers]


def _upright(image: Image.Image) -> Image.Image:
    image.load()  # which already rotates a TIFF upright
    return ImageOps.exif_transpose(image) or image
