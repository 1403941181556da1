"""Checks that layers and losses share. Compiled code runs the checks of values too, before it writes any state."""

import numbers
from typing import Any

from secant.base.dtypes import FLOATS, DType
from secant.base.errors import ArgumentError, DTypeError, Function, current_place
from secant.base.sizes import Shape, Size, must_equal
from secant.core.value import Value
from secant.ops._support.conversion import TensorLike, promoted, value_of
from secant.ops._support.dispatch_cache import cached
from secant.ops._support.synonyms import taking_synonyms
from secant.primitives.indexing import Complaint, checked
from secant.primitives.movement import on_device
from secant.tensor import Tensor, wrap


def named_in_errors(function: Function) -> Function:
    """For a function made of public ops: its errors carry its name, not that of an op inside.

    Its eager calls are cached as an op's are.
    """
    return cached(function.__name__, taking_synonyms(function))


def checked_labels(labels: Value, classes: Size, op: str) -> Value:
    """The labels, which are int64, if each is one of the classes."""
    return checked(labels, low=0, high=classes - 1, complaint=Complaint("label", "", op, current_place.get()))


def beside(x: TensorLike, name: str, other: Tensor | None, dtype: DType | None = None) -> Tensor:
    """An argument as a Tensor. An array or a list, which has no device, goes to that of the other."""
    value = value_of(x, name, dtype)
    return wrap(value if other is None or value.device else on_device(value, other.device))


def floats(x: TensorLike, name: str = "x", near: Tensor | None = None) -> Tensor:
    if isinstance(x, dict):
        raise DTypeError(f"{name} is a dict, such as a loaded model returns. Pick one of its values: {list(x)}.")
    return beside(promoted({name: x}, FLOATS)[0], name, near)


def has_shape(x: Value | Tensor, shape: Shape) -> bool:
    return x.ndim == len(shape) and all(map(must_equal, x.shape, shape))


def fraction(number: Any, name: str) -> float:
    if not isinstance(number, numbers.Real) or not 0 <= float(number) <= 1:
        raise ArgumentError(f"{name} must be a number from 0 to 1, not {number!r:.60}")
    return float(number)
