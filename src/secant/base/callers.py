"""Telling the user's code from secant's own and from that of other libraries."""

import os
import sys
import warnings
from collections.abc import Mapping
from typing import Any

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_INSTALL_FOLDERS = f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}"


def package_of(module_name: Any) -> str:
    return module_name.partition(".")[0] if isinstance(module_name, str) else ""


def is_library(namespace: Mapping[str, Any]) -> bool:
    """Whether the module with these globals is secant, part of Python, or installed."""
    name, file = namespace.get("__name__"), namespace.get("__file__") or ""
    if package_of(name) == "secant" or name in sys.builtin_module_names:
        return True
    return name != "__main__" and (file.startswith(_STANDARD_LIBRARY) or any(x in file for x in _INSTALL_FOLDERS))


def apparent_class(traced: Any, plain: type) -> type:
    """The `__class__` of a traced number, which `isinstance` consults. User code sees `plain` (int or float), so it
    takes the same branch traced as eager. secant's own code sees the real class."""
    frame = sys._getframe(2)  # past this function and the property
    while frame.f_back and frame.f_globals.get("__name__") == "abc":
        frame = frame.f_back
    return type(traced) if package_of(frame.f_globals.get("__name__")) == "secant" else plain


def is_called_by_secant() -> bool:
    """Whether the function that asks was."""
    return package_of(sys._getframe(2).f_globals.get("__name__")) == "secant"


def warn(message: str) -> None:
    """Warn, and point at the line that called secant."""
    frame, level = sys._getframe(), 1
    while frame.f_back and package_of(frame.f_globals.get("__name__")) == "secant":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
