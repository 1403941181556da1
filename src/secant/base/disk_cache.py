"""Bytes kept between runs. It is only a cache: a damaged entry or an unwritable folder costs a compilation."""

import hashlib
import os
import re
import threading
from contextlib import suppress
from pathlib import Path

from secant.base.config import config

CHECKSUM_BYTES = 32
MOST_BYTES = 512 << 20  # on each shelf
BLOCK_BYTES = 4096  # what even a small file takes
TRIMS_PER_FILLING = 32

_ENTRY = re.compile(r"[0-9a-f]{64}(\.\d+\.\d+)?")  # or a draft. The folder may hold others' files too


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read(shelf: str, key: str) -> bytes | None:
    """What was written under this key, which is a `digest`, if it is still there and whole."""
    path = config.cache_dir / shelf / key
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)  # so that the entries in use are the last to go
    content = stored[CHECKSUM_BYTES:]
    return content if stored[:CHECKSUM_BYTES] == _checksum(key, content) else None


def write(shelf: str, key: str, content: bytes) -> None:
    path = config.cache_dir / shelf / key
    draft = path.with_name(f"{key}.{os.getpid()}.{threading.get_native_id()}")
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(_checksum(key, content) + content)
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)
        # Listing a full shelf is slow, and processes share no count of what they write. So the key casts a lot.
        if int(key, 16) % (MOST_BYTES // TRIMS_PER_FILLING) < len(content) + BLOCK_BYTES:
            _trim(path.parent)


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
