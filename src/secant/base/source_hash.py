"""A hash of secant's source, for cache keys. The version number would not do: a checkout or a patch leaves it alone."""

import functools
import os
import time
from pathlib import Path

from secant.base import disk_cache, system

SECTION = "source_hashes"

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__))
_IMPORTED_AT = time.time_ns()


@functools.cache
def digest() -> str | None:
    """A hash of the source files. None if there are none, or one has changed since the import."""
    files = _files_at_first_use()
    if not files or any(changed > _IMPORTED_AT for *_, changed in files):
        return None
    key = disk_cache.digest(repr(files).encode())  # reading them all takes several times as long as listing them
    if known := disk_cache.read(SECTION, key):
        return known.decode()
    try:
        contents = [(path.removeprefix(_PACKAGE_FOLDER), Path(path).read_bytes()) for path, *_ in files]
    except OSError:
        return None
    if not is_unchanged():
        return None
    found = disk_cache.digest(b"\0".join(part for name, text in contents for part in (os.fsencode(name), text)))
    disk_cache.write(SECTION, key, found.encode())
    return found


def is_unchanged() -> bool:
    return _files() == _files_at_first_use()


def _files() -> list[tuple[str, int, int, int, int]]:
    """Each source file's path, inode, size, mtime and time of its last change."""
    found, folders = [], [_PACKAGE_FOLDER]
    try:
        for folder in folders:
            for entry in list(os.scandir(folder)):
                if entry.name.endswith(".py"):
                    status = entry.stat()
                    changed = system.changed_at(status)
                    found.append((entry.path, status.st_ino, status.st_size, status.st_mtime_ns, changed))
                elif entry.name != "__pycache__" and entry.is_dir():
                    folders.append(entry.path)
    except OSError:
        return []
    return sorted(found)


_files_at_first_use = functools.cache(_files)
