"""Writing a file so that nobody ever sees half of it."""

import os
from pathlib import Path

from secant.base.errors import MissingFileError


def save_text(path: str | os.PathLike[str], text: str) -> None:
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise MissingFileError(f"cannot save {os.fspath(path)!r}: there is no folder {str(target.parent)!r}.")
    temporary = target.with_name(f".{target.name}.{os.urandom(4).hex()}")
    try:
        temporary.write_text(text, encoding="utf-8")
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
