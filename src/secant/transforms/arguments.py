"""Checking and converting what a transform is given."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from secant.base.errors import DTypeError
from secant.base.trees import map_leaves
from secant.ops._support.conversion import value_of
from secant.tensor import wrap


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


def with_tensors(arguments: Any, transform: str) -> Any:
    """The tree with tensors standing for its NumPy arrays and numbers."""

    def converted(leaf: Any) -> Any:
        is_numpy = isinstance(leaf, np.ndarray | np.number)
        return wrap(value_of(leaf, f"{transform}: an array argument")).standing_for(leaf) if is_numpy else leaf

    return map_leaves(converted, arguments)
