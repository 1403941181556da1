"""Finding a model's file, in a folder, a zip or a Hugging Face repository, and the files that belong to it."""

import mmap
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath

from secant.base.errors import ArgumentError, MissingFileError, ModelError

SUFFIXES = (".onnx",)  # by which a model is found in a folder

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
    label: str  # the path as the user knows it
    fetch: Callable[[str], object] = lambda name: None  # makes a file beside the model exist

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
    local = Path(os.path.expanduser(label))
    if label.startswith("hf://"):
        yield _downloaded(label)
    elif not label or not os.path.exists(local):
        advice = " Download it first, or use hf://owner/repo/file.onnx." if "://" in label else ""
        raise MissingFileError(f"there is no file {label!r}.{advice}")
    elif local.is_dir():
        yield _in_folder(local, label)
    elif _is_zip(local):
        with tempfile.TemporaryDirectory(prefix="secant-") as folder:
            _unzip(local, folder, label)
            yield _in_folder(Path(folder), label)
    else:
        yield ModelFile(local, label)


def _in_folder(folder: Path, label: str) -> ModelFile:
    """The one model in a folder, or else in the folders just inside it."""
    for pattern in ("[!.]*", "[!.]*/[!.]*", "[!.]*/[!.]*/[!.]*"):
        found = sorted(path for path in folder.glob(pattern) if path.suffix.lower() in SUFFIXES and path.is_file())
        names = [path.relative_to(folder).as_posix() for path in found]
        if len(found) > 1:
            raise ArgumentError(f"{label} holds several models: {', '.join(names)}. Pass the path of one.")
        if found:
            return ModelFile(found[0], os.path.join(label, names[0]))
    raise MissingFileError(f"{label} holds no model: no file in it ends with {' or '.join(SUFFIXES)}.")


def _is_zip(path: Path) -> bool:
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PK\3\4"


def _unzip(path: Path, folder: str, label: str) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            if size > shutil.disk_usage(folder).free // 2:
                raise ModelError(f"{label} would unpack to {size:,} bytes, more than half of the free disk.")
            archive.extractall(folder)  # which keeps every member inside the folder, and makes no links
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise ModelError(f"{label} is a zip that cannot be unpacked: {error}.") from error


def _downloaded(address: str) -> ModelFile:
    import huggingface_hub

    parts = address.removeprefix("hf://").split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise ArgumentError(f"{address!r} must have the form hf://owner/repo/file.onnx, or …/repo@revision/….")
    repository, _, revision = f"{parts[0]}/{parts[1]}".partition("@")

    def download(name: str) -> Path:
        try:
            return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision or None))
        except Exception as error:  # the hub's errors share no base class with those of its HTTP client
            raise MissingFileError(f"{name} could not be fetched for {address}: {error}") from error

    return ModelFile(download(parts[2]), address, lambda name: download(str(PurePosixPath(parts[2]).parent / name)))
