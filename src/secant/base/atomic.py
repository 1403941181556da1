"""Writing files so that nobody ever sees half of one, and a failure leaves the old one whole.

A file is written under a hidden name in its own folder, flushed to the disk, and renamed into place. Its companions,
such as a model's weights, get new names, so that the old file keeps its own until that one rename.
"""

import mmap
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from secant.base import system
from secant.base.errors import ArgumentError, DTypeError, MissingFileError, SecantError, WriteError

TOKEN_BYTES = 6
LONGEST_STEM = 48  # in characters, so that a name stays within a file system's 255 bytes


class Draft:
    """A file being written at `path`, which will replace `target`."""

    def __init__(self, target: Path) -> None:
        self.target = target
        self.path = target.with_name(f".{_new_name(target)}{target.suffix}")
        self.companions: list[Path] = []

    def companion(self, suffix: str) -> Path:
        """A new path beside the target, for a file that the draft refers to by its name. A failure removes it."""
        self.companions.append(self.target.with_name(_new_name(self.target) + suffix))
        self.create(self.companions[-1])
        return self.companions[-1]

    def create(self, path: Path) -> None:
        """Create an empty file with the target's permissions, so that a private file stays private."""
        path.touch(self.target.stat().st_mode | 0o600 if self._has_mode() else 0o666, exist_ok=False)

    def finish(self) -> None:
        for written in (*self.companions, self.path):
            with written.open("rb+") as file:
                os.fsync(file.fileno())
            if self._has_mode():
                shutil.copymode(self.target, written)

    def _has_mode(self) -> bool:
        return system.HAS_PERMISSION_BITS and self.target.exists() and not self.target.is_symlink()


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Draft]:
    """Write `draft.path` inside the block, and it becomes `path` at the end. A link is replaced, not followed."""
    target = writable_path(path)
    draft = Draft(target)
    is_complete = False
    try:
        draft.create(draft.path)
        yield draft
        draft.finish()
        is_complete = True
        os.replace(draft.path, target)
    except OSError as error:
        if isinstance(error, SecantError):
            raise
        raise WriteError(f"cannot save {os.fspath(path)!r}: {error.strerror or error}.") from error
    finally:
        # Ctrl-C may come just after the rename, when the companions are already in use.
        if not is_complete or draft.path.exists():
            for written in (draft.path, *draft.companions):
                with suppress(OSError):
                    written.unlink()


@contextmanager
def replacing_together(paths: Sequence[Path], removed: Sequence[Path] = ()) -> Iterator[list[Draft]]:
    """As `replacing`, for files that belong together and cannot get new names. The `removed` ones go at the same time.

    The first is the one without which the others cannot be opened. It is away while they are renamed, so even a
    killed process leaves no mixture of old and new that opens. Any other failure puts the old files back.
    """
    drafts = [Draft(writable_path(path)) for path in paths]
    # One rename needs no way back.
    displaced = [*(draft.target for draft in drafts), *removed] if len(drafts) + len(removed) > 1 else []
    aside = [(path, Draft(path).path) for path in displaced if os.path.lexists(path)]
    begun: list[tuple[Path, Path]] = []
    try:
        for draft in drafts:
            draft.create(draft.path)
        yield drafts
        for draft in drafts:
            draft.finish()
        for source, target in (*aside, *((draft.path, draft.target) for draft in reversed(drafts))):
            begun.append((source, target))
            os.replace(source, target)
    except BaseException:
        for source, target in reversed(begun if displaced else []):
            if not os.path.lexists(source):
                os.replace(target, source)
        raise
    finally:
        for draft in drafts:
            draft.path.unlink(missing_ok=True)
    for _, old in aside:
        old.unlink()


@contextmanager
def folder_lock(folder: Path) -> Iterator[None]:
    """Lock the folder against other writers, for a set of files that cannot be replaced by a single rename."""
    with ExitStack() as stack:
        with suppress(OSError):  # some file systems have no locks, and the write will say if there is no folder
            stack.enter_context(system.locked(folder))
        yield


def write_file(path: str | os.PathLike[str], content: bytes | str) -> None:
    with replacing(path) as draft:
        draft.path.write_bytes(content.encode() if isinstance(content, str) else content)


def writable_path(path: str | os.PathLike[str]) -> Path:
    """The absolute path, if a file can go there. Call it before long work, to fail early."""
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"path must be a string or a Path, not {type(path).__name__}.")
    if "\0" in os.fspath(path):
        raise ArgumentError(f"cannot save {os.fspath(path)!r}: a path cannot hold a null character.")
    target = _absolute(path)
    if os.path.isdir(target) or os.fspath(path).endswith((os.sep, "/")):
        raise WriteError(f"cannot save {os.fspath(path)!r}: it is a folder. Give a file's name.")
    if os.path.exists(target) and not os.path.isfile(target):
        raise WriteError(f"cannot save {os.fspath(path)!r}: it is a device or a pipe, which a file must not replace.")
    if not os.path.isdir(target.parent):
        raise MissingFileError(f"cannot save {os.fspath(path)!r}: there is no folder {str(target.parent)!r}.")
    return target


def remove_companions(path: str | os.PathLike[str], names: Iterable[str]) -> None:
    """Remove the companions that a replaced file named, if `Draft.companion` made them and nothing else needs them.

    A copy of the old file may lie in the folder under any name, so a companion stays while any file there mentions it.
    """
    target = _absolute(path)
    is_ours = re.compile(rf"{re.escape(_stem(target))}-[0-9a-f]{{{2 * TOKEN_BYTES}}}[\w.-]*").fullmatch
    with suppress(OSError):  # what cannot be read or removed only takes room
        unused = set(filter(is_ours, names))
        kinds = {Path(name).suffix for name in unused}  # a copy may be named as a companion is, after a date or a hash
        for other in target.parent.iterdir():
            is_companion = is_ours(other.name) and other.suffix in kinds
            if unused and other.is_file() and other.stat().st_size and not is_companion:
                with other.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                    unused = {name for name in unused if content.find(name.encode()) < 0}
        for name in unused:
            target.with_name(name).unlink(missing_ok=True)


def remove_drafts(path: str | os.PathLike[str]) -> None:
    """Remove the drafts that killed processes left, and folders named after them. Nobody may be writing the file."""
    target = _absolute(path)
    for draft in target.parent.glob(f".{_stem(target)}-{'[0-9a-f]' * 2 * TOKEN_BYTES}{target.suffix}*"):
        (shutil.rmtree if draft.is_dir() else os.unlink)(draft)


def _absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path)).absolute()


def _stem(target: Path) -> str:
    """In ASCII, so that a companion's name is spelt alike in JSON, in a URL and on every file system."""
    return re.sub(r"[^\w-]", "_", target.stem, flags=re.ASCII)[:LONGEST_STEM]


def _new_name(target: Path) -> str:
    return f"{_stem(target)}-{os.urandom(TOKEN_BYTES).hex()}"
