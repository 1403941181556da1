"""Checks on the numbers in a tensor. Compiled code makes them too, before it writes any state."""

from secant.base.dtypes import int64
from secant.base.errors import current_place
from secant.base.sizes import Size
from secant.core.value import Value
from secant.primitives.indexing import Complaint, checked


def require(condition: Value, message: str, op: str) -> None:
    """Raise an ArgumentError unless every element is true."""
    checked(condition.astype(int64), low=1, high=1, complaint=Complaint("condition", message, op, current_place.get()))


def checked_labels(labels: Value, classes: Size, op: str) -> Value:
    """The labels, which are int64, if each is one of the classes."""
    return checked(labels, low=0, high=classes - 1, complaint=Complaint("label", "", op, current_place.get()))
