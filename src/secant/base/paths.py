"""Checking a path that a user gives."""

import os
from pathlib import Path
from typing import Any

from secant.base.errors import ArgumentError, MissingFileError


def existing_file(path: Any, reader: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"{reader}: path must be a str or a Path, not {type(path).__name__}.")
    if not (file := Path(path).expanduser()).is_file():
        raise MissingFileError(f"{reader}: there is no file {str(file)!r}.")
    return file
