"""Checks of a node's axes, lists and numbers, which the ops of all formats share."""

from collections.abc import Iterable
from typing import Any, TypeVar

from secant import ops
from secant.base.errors import AxisError, ModelError, ShapeError
from secant.base.sizes import Shape, hints, must_equal
from secant.interop.common import control_flow
from secant.interpreters.staging import Staged
from secant.primitives import indexing
from secant.tensor import Tensor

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


def require_shape(x: Tensor, shape: Shape, name: str) -> None:
    """For an input that the format does not broadcast."""
    if x.ndim != len(shape) or not all(map(must_equal, x.shape, shape)):
        raise ShapeError(f"{name} must have the shape {hints(shape)}, not {hints(x.shape)}.")


def require(condition: Tensor, message: str) -> None:
    """Raise unless every element is true. What is known while tracing leaves nothing in the program."""
    holds = ops.all(condition)
    if isinstance(holds.value, Staged) and holds.value.known:
        return
    # Both sides of a branch are traced, and under vmap both run, but only the one that is taken may fail.
    for is_taken in control_flow.branches_taken.get():
        holds = holds | ~is_taken
    indexing.require(holds.value, message, "")
