"""Images from a folder that has one folder for each class."""

import functools
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from secant.base.errors import ArgumentError, MissingFileError, named_by_default
from secant.base.extras import from_extra
from secant.data.dataset import Dataset
from secant.data.image_pipeline import Pipeline

METADATA_FOLDERS = ("__MACOSX", "@eaDir")  # what macOS and Synology keep about the files beside them


def images(
    folder: str | os.PathLike[str],
    size: int | tuple[int, int] | None = None,
    *,
    channels: int = 3,
    channels_last: bool = False,
    crop: float = False,
    mean: Any = 0.0,
    std: Any = 1.0,
    augment: bool | Sequence[str] = False,
) -> Dataset:
    """A Dataset of (image, label) from `folder/CLASS/*`. Labels count the classes by name, which are in `.classes`.

    An image is read when it is needed: float32 from 0 to 1, upright, stretched to `size` (height, width), and of the
    shape (channels, height, width) unless `channels_last`. What is transparent is white, unless `channels` is 4. It
    needs the extra `images`.

    With `crop` it keeps its proportions, and its middle is cut out; a number such as 0.875 keeps only that share of
    each side. Last, it becomes `(pixels - mean) / std`. `augment` lists random changes out of "crop", "flip" and
    "color", and True is the first two. They follow the rules of `Dataset.augment`.

    >>> import pathlib, tempfile, PIL.Image
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     pathlib.Path(folder, "cats").mkdir()
    ...     PIL.Image.new("RGB", (64, 48)).save(f"{folder}/cats/tom.png")
    ...     data = sc.data.images(folder, size=32)
    ...     data.classes, data[0][0].shape
    (('cats',), (3, 32, 32))
    """
    from_extra("images", "PIL", "data.images")
    with named_by_default("data.images"):
        pipeline = Pipeline.of(size, channels, channels_last, crop, mean, std, augment)
    by_class = _files_by_class(Path(folder).expanduser().absolute())
    examples = [(path, label) for label, paths in enumerate(by_class.values()) for path in paths]
    data = Dataset(examples)._reading(functools.partial(_read, pipeline))
    data.classes = tuple(by_class)
    return data


def _files_by_class(root: Path) -> dict[str, list[Path]]:
    if not root.is_dir():
        raise MissingFileError(f"data.images: there is no folder {str(root)!r}.")
    folders, strays = _contents(root)
    # An empty folder is still a class, so that folders for training and for validation number theirs alike.
    found = {folder.name: sorted(_images_under(folder, root, set())) for folder in folders if not _holds(folder, root)}
    if not any(found.values()):
        raise ArgumentError(f"data.images: {str(root)!r} needs a folder of images for each class, as in cats/1.jpg.")
    if strays:
        raise ArgumentError(f"data.images: {str(strays[0])!r} has no class. Move it into the folder of one, or away.")
    return found


def _images_under(folder: Path, root: Path, seen: set[Path]) -> Iterator[Path]:
    """Links are followed, but no folder is read twice, and none that would bring in all the other classes."""
    if (real := folder.resolve()) in seen or _holds(folder, root):
        return
    seen.add(real)
    folders, files = _contents(folder)
    yield from files
    for inner in folders:
        yield from _images_under(inner, root, seen)


def _holds(folder: Path, root: Path) -> bool:
    return root.resolve().is_relative_to(folder.resolve())


def _contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """The folders and the images in a folder, by name."""
    from secant.data.image_files import is_image

    folders, files = [], []
    try:
        for name in sorted(os.listdir(folder)):
            if name.startswith(".") or name in METADATA_FOLDERS:
                continue
            mode = (path := folder / name).stat().st_mode
            if stat.S_ISDIR(mode):
                folders.append(path)
            elif stat.S_ISREG(mode) and is_image(path):
                files.append(path)
    except OSError as error:
        what = "is a link to something that cannot be read" if os.path.islink(error.filename) else "cannot be read"
        raise ArgumentError(f"data.images: {str(error.filename)!r} {what}: {error.strerror}.") from error
    return folders, files


def _read(pipeline: Pipeline, example: tuple[Path, int], rng: np.random.Generator | None) -> tuple[np.ndarray, int]:
    with named_by_default("data.images"):
        return pipeline.read(example[0], rng), example[1]
