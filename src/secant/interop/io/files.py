"""A model's file and the files beside it, and reading weights from them."""

import ctypes
import mmap
import os
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

import numpy as np

from secant.base import system
from secant.base.errors import MissingFileError, ModelError

BYTES_LABEL = "<bytes>"
MADV_POPULATE_WRITE = 23
SMALLEST_LARGE = 128 << 10  # bytes of a weight

# Starts the thread that imports while weights are read, unless it has run already, and says whether it is at work.
import_meanwhile: ContextVar[Callable[[], bool]] = ContextVar("import_meanwhile", default=lambda: False)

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

    @property
    def address(self) -> str:
        """A path that finds it from any working directory."""
        return self.label if self.label.startswith("hf://") else os.path.abspath(self.path)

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

    def one_level_up(self) -> "ModelFile":
        """The model's folder in the place of its file, so that `beside` reads from the folder above."""
        return ModelFile(self.path.absolute().parent, self.label, lambda name: self.fetch(f"../{name}"))

    def beside(self, name: str) -> Path:
        """A file that the model names. It must be the model's own, since its bytes can reach an output."""
        relative = PureWindowsPath(name)  # which splits at either kind of slash
        if not relative.parts or relative.anchor or ".." in relative.parts or "\0" in name:
            raise ModelError(f"{self.label} names the file {name!r}, but a model may read only inside its own folder.")
        self.fetch(relative.as_posix())
        target = Path(os.path.realpath(self.path.parent.joinpath(*relative.parts)))
        if not os.path.isfile(target):
            advice = "Pass the model's path instead." if self.label == BYTES_LABEL else "Put it beside the model."
            raise MissingFileError(f"{self.label} keeps weights in {name!r}, which is missing. {advice}")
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
    memory = weight_memory(size)
    return memory[: file.readinto(memory)]  # type: ignore[attr-defined]


def weight_memory(size: int) -> np.ndarray:
    """Bytes to read a weight into."""
    is_importing = size >= SMALLEST_LARGE and import_meanwhile.get()()
    if size < SMALLEST_LARGE or system.NAME != "linux":
        return np.empty(size, np.uint8)
    memory = np.frombuffer(system.anonymous_memory(size), np.uint8)
    # Twice as quick as a fault for each page. Huge pages can be quicker still, but in a virtual machine often are not.
    # The mmap module would hold the GIL meanwhile. A kernel that refuses the advice is only slower.
    if not is_importing:  # it locks the process's memory map, which would stall the imports
        system.c_library().madvise(ctypes.c_void_p(memory.ctypes.data), ctypes.c_size_t(size), MADV_POPULATE_WRITE)
    return memory


def refuse_impostor(start: bytes, label: str) -> None:
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for beginning, what in IMPOSTORS.items():
        if text.startswith(beginning):
            raise ModelError(f"{label} is {what}.")
