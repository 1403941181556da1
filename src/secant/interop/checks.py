"""Checks of a node's axes and lists, which the ops of ONNX and of TensorFlow share."""

from collections.abc import Iterable
from typing import Any, TypeVar

from secant.base.errors import AxisError, ModelError

Item = TypeVar("Item")


def axis_of(axis: Any, rank: int) -> int:
    if not -rank <= axis < rank:
        raise AxisError(f"there is no axis {axis} among {rank}.")
    return int(axis) % rank


def one_each(items: Iterable[Item], count: int, name: str) -> list[Item]:
    listed = list(items)
    if len(listed) != count:
        raise ModelError(f"{name} must have {count} elements, not {len(listed)}.")
    return listed


def only(items: Iterable[Item], name: str) -> Item:
    """A scalar, which files also hold as a vector of one."""
    return one_each(items, 1, name)[0]
