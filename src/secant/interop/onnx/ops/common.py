"""The table of ONNX ops, and the conventions that many of them share."""

from collections.abc import Iterable
from typing import Any, TypeVar

from secant.base.errors import AxisError, ModelError
from secant.interop.table import OpTable

Item = TypeVar("Item")

TABLE = OpTable()
onnx_op = TABLE.register


def axis_of(axis: Any, rank: int) -> int:
    if not -rank <= axis < rank:
        raise AxisError(f"there is no axis {axis} among {rank}.")
    return int(axis) % rank


def axes_of(axes: Iterable[Any] | None, rank: int) -> tuple[int, ...]:
    """Axes counted from the front. None is all of them."""
    return tuple(range(rank)) if axes is None else tuple(axis_of(axis, rank) for axis in axes)


def one_each(items: Iterable[Item], count: int, name: str) -> list[Item]:
    listed = list(items)
    if len(listed) != count:
        raise ModelError(f"{name} must have {count} elements, not {len(listed)}.")
    return listed


def only(items: Iterable[Item], name: str) -> Item:
    """A scalar, which exporters also write as a vector of one."""
    return one_each(items, 1, name)[0]


def pairs(flat: Iterable[Item], count: int, name: str) -> list[tuple[Item, Item]]:
    """ONNX lists the beginnings of all axes, and then their ends."""
    listed = one_each(flat, 2 * count, name)
    return list(zip(listed[:count], listed[count:]))
