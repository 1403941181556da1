"""Importing a library that only one of secant's extras installs."""

import importlib
from typing import Any

from secant.base.errors import MissingPackageError


def from_extra(extra: str, module: str, needed_by: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingPackageError(f'{needed_by} needs {module}. Run: pip install "secant[{extra}]"') from error
