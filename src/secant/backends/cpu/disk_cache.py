"""Object code kept between runs. It is only a cache: a damaged entry or an unwritable folder costs a compilation."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from secant.base.config import config

CHECKSUM_BYTES = 32


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    digest = hashlib.sha256(key.encode()).hexdigest()
    path = config.cache_dir / "cpu" / digest
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:CHECKSUM_BYTES] == _checksum(digest, stored[CHECKSUM_BYTES:]):
            return stored[CHECKSUM_BYTES:]
    code = make()
    with contextlib.suppress(OSError):
        _write_atomically(path, _checksum(digest, code) + code)
    return code


def _checksum(digest: str, code: bytes) -> bytes:
    return hashlib.sha256(digest.encode() + code).digest()


def _write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(content)
        os.replace(draft, path)
