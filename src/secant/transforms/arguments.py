"""Checks of what a transform itself is given."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

from secant.base.errors import DTypeError


def require_function(transform: str, **functions: Any) -> None:
    for argument, function in functions.items():
        if not callable(function):
            advice = f" Write {transform}(f)(x), not {transform}(f(x))." if argument == "fun" else ""
            raise DTypeError(f"{transform}: {argument} must be a function, not {type(function).__name__}.{advice}")


def positions(given: Any, name: str) -> list[int]:
    """One position of an argument, or several."""
    listed = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(position, Integral) for position in listed):
        raise DTypeError(f"{name} must be an int or a tuple of ints, not {given!r}.")
    return list(map(int, listed))
