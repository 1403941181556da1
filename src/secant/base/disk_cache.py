"""Bytes kept between runs. It is only a cache: a damaged entry or an unwritable folder costs a compilation.

Entries hold machine code that this process runs, so a folder or a file that another user can write is never used.
"""

import hashlib
import os
import re
import threading
import warnings
from contextlib import suppress
from pathlib import Path

from secant.base import system
from secant.base.config import config

CHECKSUM_BYTES = 32
MOST_BYTES = 512 << 20  # in each section
BLOCK_BYTES = 4096  # what even a small file takes
TRIMS_PER_FILLING = 32
FILE_MODE = 0o644

_ENTRY = re.compile(r"[0-9a-f]{64}(\.\d+\.\d+)?")  # or a draft. The folder may hold others' files too


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read(section: str, key: str) -> bytes | None:
    """What was written under this key, which is a `digest`, if it is still there and whole."""
    path = config.cache_dir / section / key
    try:
        if not (_is_usable(config.cache_dir) and _is_usable(path.parent)):
            return None
        with path.open("rb") as file:
            stored = file.read() if system.is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)  # so that the entries in use are the last to go
    content = stored[CHECKSUM_BYTES:]
    return content if stored[:CHECKSUM_BYTES] == _checksum(key, content) else None


def write(section: str, key: str, content: bytes) -> None:
    path = config.cache_dir / section / key
    draft = path.with_name(f"{key}.{os.getpid()}.{threading.get_native_id()}")
    with suppress(OSError):
        for folder in (config.cache_dir, path.parent):
            folder.mkdir(system.PRIVATE_FOLDER_MODE, parents=True, exist_ok=True)
            if not _is_usable(folder):
                return
        try:
            draft.touch(FILE_MODE)
            draft.write_bytes(_checksum(key, content) + content)
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)
        # Listing a full section is slow, and processes share no count of their writes. So a random few trim it.
        if int(key, 16) % (MOST_BYTES // TRIMS_PER_FILLING) < len(content) + BLOCK_BYTES:
            _trim(path.parent)


def _is_usable(folder: Path) -> bool:
    """A container's cache is often root's, and read by another user."""
    if system.is_private(folder.stat()):
        return True
    warnings.warn(
        f"secant does not use its cache, since another user can write to {str(folder)!r} and could put code there. "
        "If the folder is yours, run `chmod -R go-w` on it. Otherwise set SECANT_CACHE_DIR to one that is.",
        stacklevel=1,  # one place, so that Python shows it once
    )
    return False


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _trim(folder: Path) -> None:
    """Remove the entries that were used longest ago, leaving room for what is written until the next time."""
    entries = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):  # another process may be trimming too
            if _ENTRY.fullmatch(path.name):
                entries.append((path.stat(), path))
    room = MOST_BYTES * 3 // 4
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        room -= status.st_size + BLOCK_BYTES
        if room < 0:
            path.unlink(missing_ok=True)
