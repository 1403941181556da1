"""Finding a model's file, in a folder, a zip or a Hugging Face repository, and the files that belong to it."""

import ctypes
import functools
import mmap
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import BinaryIO

import numpy as np

from secant.base.errors import ArgumentError, MissingFileError, ModelError, SecantError
from secant.interop.io import detection
from secant.interop.io.detection import KERAS_CONFIG, KERAS_WEIGHTS

# The suffixes by which a model is found in a folder -> what it must contain, where other files have the suffix too
SUFFIXES = {
    ".onnx": b"",
    ".pb": b"",
    ".keras": b"",
    ".json": detection.TOPOLOGY,
    ".h5": b"model_config",
    ".hdf5": b"model_config",
}
COMPANIONS = ("fingerprint.pb", "keras_metadata.pb")  # of a SavedModel
# In a folder without a model, such a file is what the user took for one.
NEAR_MISSES = ("model.json", ".h5", ".hdf5", ".tflite", ".pt", ".pth", ".safetensors", ".gguf", ".ort", ".pbtxt")
DEEPEST = 4  # levels of folders that are searched
MADV_POPULATE_WRITE = 23
SMALLEST_PREFAULTED = 128 << 10
_LIBC = ctypes.CDLL(None)

# How a file begins, in lower case -> what was saved in the model's place
IMPOSTORS = {
    b"version https://git-lfs": "a Git LFS pointer, not the file that it points to. Run `git lfs pull`",
    b"<!doctype html": "an HTML page, not a model. Download the raw file, not the page that shows it",
    b"<html": "an HTML page, not a model. Download the raw file, not the page that shows it",
    b"<?xml": "an XML document, perhaps a server's error, not a model",
}


@dataclass(frozen=True)
class ModelFile:
    path: Path
    label: str  # the path as the user wrote it, for messages
    fetch: Callable[[str], object] = lambda name: None  # downloads a file that lies beside the model

    def mapped(self) -> mmap.mmap:
        """The file's bytes, of which only those that are looked at are read."""
        if not self.path.is_file():
            raise ModelError(f"{self.label} is a pipe or a device. Save the model to a file first.")
        try:
            with self.path.open("rb") as file:
                if not (start := file.read(256)):
                    raise ModelError(f"{self.label} is empty. Download it again.")
                refuse_impostor(start, self.label)
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise ModelError(f"{self.label} cannot be read: {error.strerror}.") from error

    def beside(self, name: str) -> Path:
        """A file that the model names. It must be the model's own, since its bytes can reach an output."""
        relative = PureWindowsPath(name)  # which splits at either kind of slash
        if not relative.parts or relative.anchor or ".." in relative.parts or "\0" in name:
            raise ModelError(f"{self.label} names the file {name!r}, but a model may read only inside its own folder.")
        self.fetch(relative.as_posix())
        target = Path(os.path.realpath(self.path.parent.joinpath(*relative.parts)))
        if not os.path.isfile(target):
            raise MissingFileError(
                f"{self.label} keeps weights in {name!r}, which is missing. Put it beside the model."
            )
        # The Hugging Face cache is made of links into folders named blobs.
        folders = (self.path.parent.resolve(), self.path.resolve().parent)
        if not any(map(target.is_relative_to, folders)) and "blobs" not in target.parent.parts[-2:]:
            raise ModelError(
                f"{self.label} names the file {name!r}, a link to {target}, but a model may read only inside its own "
                "folder. Copy the file there."
            )
        return target


def read_weight(file: BinaryIO, offset: int, size: int) -> np.ndarray:
    """Up to `size` bytes. They are copied, not mapped: a mapped file that is overwritten would change the live model,
    and one that is cut short would crash it."""
    file.seek(offset)
    if size < SMALLEST_PREFAULTED or sys.platform != "linux":
        return np.fromfile(file, np.uint8, size)
    memory = np.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), np.uint8)
    # Twice as quick as a fault for each page. Huge pages can be quicker still, but in a virtual machine often are not.
    # The mmap module would hold the GIL meanwhile. A kernel that refuses the advice is only slower.
    _LIBC.madvise(ctypes.c_void_p(memory.ctypes.data), ctypes.c_size_t(size), MADV_POPULATE_WRITE)
    return memory[: file.readinto(memory)]  # type: ignore[attr-defined]


def refuse_impostor(start: bytes, label: str) -> None:
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for beginning, what in IMPOSTORS.items():
        if text.startswith(beginning):
            raise ModelError(f"{label} is {what}.")


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[ModelFile]:
    """The model that a path stands for. Its files last only as long as the context."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"load: path must be a str or a Path, not {type(path).__name__}.")
    label = os.fsdecode(path)
    file = _downloaded(label) if label.startswith("hf://") else _local(label)
    if file.path.is_dir():
        file = _in_folder(file.path, label)
    if _is_zip(file.path):
        with tempfile.TemporaryDirectory(prefix="secant-") as folder:
            yield _in_zip(file, Path(folder))
    else:
        yield file


def _local(label: str) -> ModelFile:
    path = Path(os.path.expanduser(label))
    if not label or not os.path.exists(path):
        advice = " Download it first, or use hf://owner/repo/file.onnx." if "://" in label else ""
        raise MissingFileError(f"there is no file {label!r}.{advice}")
    return ModelFile(path, label)


def _in_folder(folder: Path, label: str) -> ModelFile:
    """The one model in a folder, or else in the folders inside it."""
    seen: list[str] = []
    for depth in range(1, DEEPEST + 1):
        paths = sorted(filter(os.path.isfile, folder.glob("/".join(["[!.]*"] * depth))))
        names = [path.relative_to(folder).as_posix() for path in paths]
        if name := _only([name for name in names if _is_model(folder / name)], label):
            return ModelFile(folder / name, os.path.join(label, name))
        seen += names
    name = _near_miss(seen, label)
    return ModelFile(folder / name, os.path.join(label, name))


def _is_model(path: Path) -> bool:
    mark = SUFFIXES.get(path.suffix.lower())
    if mark is None or path.name.lower() in COMPANIONS:
        return False
    if not mark or (path.name == KERAS_CONFIG and os.path.isfile(path.with_name(KERAS_WEIGHTS))):
        return True
    with suppress(SecantError), ModelFile(path, path.name).mapped() as content:
        return content.find(mark) >= 0
    return False


def _only(names: Sequence[str], label: str) -> str | None:
    if len(names) > 1:
        raise ArgumentError(f"{label} holds several models: {', '.join(names)}. Pass the path of one.")
    return names[0] if names else None


def _near_miss(names: Sequence[str], label: str) -> str:
    """The file whose own error best tells why there is no model."""
    for ending in NEAR_MISSES:
        if found := [name for name in names if name.lower().endswith(ending)]:
            return found[0]
    raise MissingFileError(
        f"{label} holds no model: no .onnx, .pb, .keras, .h5 or .hdf5 file, and no JSON of a TF.js model."
    )


def _is_zip(path: Path) -> bool:
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(4) == detection.ZIP_START


def _in_zip(file: ModelFile, folder: Path) -> ModelFile:
    """The model in a zip, which for Keras is the zip itself."""
    try:
        with zipfile.ZipFile(file.path) as archive:
            detection.refuse_foreign_zip(archive, file.label)
            if detection.is_keras_archive(archive):
                return file
            size = sum(member.file_size for member in archive.infolist())
            if size > shutil.disk_usage(folder).free // 2:
                raise ModelError(f"{file.label} would unpack to {size:,} bytes, more than half of the free disk.")
            archive.extractall(folder)  # which keeps every member inside the folder, and makes no links
    except SecantError:
        raise
    except Exception as error:  # zipfile passes on the errors of each decompressor, and many built-in ones
        raise ModelError(
            f"{file.label} is a zip that cannot be unpacked, so it is cut off or damaged: {error}."
        ) from error
    return _in_folder(folder, file.label)


def _downloaded(address: str) -> ModelFile:
    from secant.interop.io.hub import Repository

    repository = Repository(address)
    try:
        name, path = repository.fetch_model(lambda names: _in_listing(names, repository.path, address))
    except MissingFileError as error:
        if not repository.path and PurePosixPath(repository.id).suffix in SUFFIXES:
            raise ArgumentError(f"{error} If that is a file, write hf://owner/repo/file.onnx.") from error
        raise
    folder = PurePosixPath(name).parent
    if path.name == KERAS_CONFIG:  # nothing in the model names its assets
        for asset in repository.names():
            if PurePosixPath(asset).is_relative_to(folder / "assets"):
                repository.fetch(asset)
    return ModelFile(path, address, functools.cache(lambda other: repository.fetch(str(folder / other))))


def _in_listing(names: Sequence[str], folder: str, label: str) -> str:
    """The one model in a folder of a repository, as far as names tell."""
    if folder in names:
        return folder
    paths = [path for path in map(PurePosixPath, sorted(names)) if path.is_relative_to(folder)]
    if folder and not paths:
        raise MissingFileError(f"{folder} could not be fetched for {label}: there is no such file or folder.")
    models = [
        path
        for path in paths
        if (SUFFIXES.get(path.suffix.lower()) == b"" and path.name not in COMPANIONS)
        or path.name == "model.json"
        or (path.name == KERAS_CONFIG and path.with_name(KERAS_WEIGHTS) in paths)
    ]
    depth = min((len(path.parts) for path in models), default=0)
    nearest = [str(path) for path in models if len(path.parts) == depth]
    hdf5 = [str(path) for path in paths if path.suffix.lower() in (".h5", ".hdf5")]
    return _only(nearest or hdf5, label) or _near_miss(list(map(str, paths)), label)
