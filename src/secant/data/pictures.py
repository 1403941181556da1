"""Images from a folder that has one folder for each class."""

import functools
import os
from pathlib import Path
from typing import Any

import numpy as np

from secant.base.errors import ArgumentError, MissingFileError
from secant.base.extras import from_extra
from secant.data.dataset import Dataset
from secant.ops.arguments import as_flag, as_int, listed

SUFFIXES = frozenset({".avif", ".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # by the number of channels


def images(
    folder: str | os.PathLike[str],
    size: int | tuple[int, int] | None = None,
    *,
    channels: int = 3,
    channels_last: bool = False,
) -> Dataset:
    """A Dataset of (image, label) from `folder/CLASS/*`. Labels count the classes by name, which are in `.classes`.

    An image is read when it is needed: float32 from 0 to 1, upright, stretched to `size` (height, width), and of the
    shape (channels, height, width) unless `channels_last`. It needs the extra `images`.

    >>> import pathlib, tempfile, PIL.Image
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     pathlib.Path(folder, "cats").mkdir()
    ...     PIL.Image.new("RGB", (64, 48)).save(f"{folder}/cats/tom.png")
    ...     data = sc.data.images(folder, size=32)
    ...     data.classes, data[0][0].shape
    (('cats',), (3, 32, 32))
    """
    from_extra("images", "PIL", "data.images")
    sizes = None if size is None else [as_int(side, "data.images: size", 1) for side in listed(size)]
    if sizes is not None and len(sizes) not in (1, 2):
        raise ArgumentError(f"data.images: size must be a number or (height, width), not {size!r}.")
    if channels not in MODES:
        raise ArgumentError(f"data.images: channels must be 1, 3 or 4, not {channels!r}.")
    by_class = _files_by_class(Path(folder).expanduser().absolute())
    examples = [(path, label) for label, paths in enumerate(by_class.values()) for path in paths]
    shape = None if sizes is None else (sizes[-1], sizes[0])
    data = Dataset(examples).map(functools.partial(_read, shape, channels, as_flag(channels_last, "channels_last")))
    data.classes = tuple(by_class)
    return data


def _files_by_class(root: Path) -> dict[str, list[Path]]:
    if not root.is_dir():
        raise MissingFileError(f"data.images: there is no folder {str(root)!r}.")

    def is_shown(path: Path) -> bool:
        return not any(part.startswith(".") or part == "__MACOSX" for part in path.relative_to(root).parts)

    def is_image(path: Path) -> bool:
        return path.suffix.lower() in SUFFIXES and is_shown(path) and path.is_file()

    # An empty folder is still a class, so that folders for training and for validation number theirs alike.
    classes = sorted((path for path in root.iterdir() if path.is_dir() and is_shown(path)), key=lambda path: path.name)
    found = {folder.name: sorted(filter(is_image, folder.rglob("*"))) for folder in classes}
    if not any(found.values()):
        raise ArgumentError(f"data.images: {str(root)!r} needs a folder of images for each class, as in cats/1.jpg.")
    return found


def _read(
    width_and_height: tuple[int, int] | None, channels: int, channels_last: bool, example: tuple[Path, int]
) -> tuple[np.ndarray, int]:
    from PIL import Image, ImageOps

    path, label = example
    try:
        with Image.open(path) as stored:
            image: Any = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):  # 16 bits, which Pillow would clip to 255 rather than scale
            image = Image.fromarray(np.rint(np.clip(np.asarray(image) / (65535 // 255), 0, 255)).astype(np.uint8))
        image = (image.convert("RGBA") if image.mode == "P" else image).convert(MODES[channels])
    except (OSError, Image.DecompressionBombError) as error:
        raise ArgumentError(f"data.images: {str(path)!r} cannot be read: {error}. Repair or remove it.") from error
    if width_and_height:
        image = image.resize(width_and_height, Image.Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(image, np.float32) / 255)
    return pixels if channels_last else np.ascontiguousarray(pixels.transpose(2, 0, 1)), label
