"""Sorting. It is always stable, and NaN counts as larger than any number."""

from typing import Any, NamedTuple

from secant.base.dtypes import ORDERED
from secant.base.errors import ArgumentError
from secant.base.sizes import Size, hint, must_reach, settled
from secant.composites import searching
from secant.core.value import Value
from secant.ops._support.arguments import as_axis, as_flag, as_size, listed
from secant.ops._support.conversion import TensorLike, promoted, value_of
from secant.ops._support.definition import op
from secant.ops._support.selection import index_of
from secant.ops._support.steps import along_axis, moved_last, taken_along
from secant.primitives import sorting as primitive
from secant.primitives.movement import permuted
from secant.tensor import Tensor, wrap

__all__ = ["argpartition", "argsort", "partition", "sort", "topk"]


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def order_of(x: Value, axis: int, descending: bool = False, count: Size | None = None) -> Value:
    """The indices that sort x along an axis, or the first `count` of them."""
    count = x.shape[axis] if count is None else count
    return _moved_back(primitive.argsort(moved_last(x, [axis]), count=count, descending=descending), axis)


def _moved_back(x: Value, axis: int) -> Value:
    return permuted(x, [*range(axis), x.ndim - 1, *range(axis, x.ndim - 1)])


@op()
def sort(x: TensorLike, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """A copy of x sorted along an axis. With None, x is flattened first.

    >>> sc.sort([3, 1, 2])
    Tensor([1, 2, 3], dtype=int64)
    """
    value, axis = along_axis(value_of(x, "x"), axis)
    return wrap(
        _moved_back(searching.sort(moved_last(value, [axis]), descending=as_flag(descending, "descending")), axis)
    )


@op()
def argsort(x: TensorLike, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """The indices that sort x along an axis. Equal elements keep their order, in either direction.

    >>> sc.argsort([30, 10, 30], descending=True)
    Tensor([0, 2, 1], dtype=int64)
    """
    return wrap(order_of(*along_axis(value_of(x, "x"), axis), as_flag(descending, "descending")))


@op(tensorflow="TopKV2")
def topk(x: TensorLike, /, k: int, axis: int = -1, largest: bool = True) -> TopK:
    """The k largest elements along an axis, or the k smallest, best first, and their indices.

    >>> sc.topk([1, 9, 4, 7], 2)
    TopK(values=Tensor([9, 7], dtype=int64), indices=Tensor([1, 3], dtype=int64))
    """
    (value,) = promoted({"x": x}, ORDERED)
    axis, count = as_axis(axis, value.ndim), settled(as_size(k, "k", least=0))
    if not must_reach(value.shape[axis], count):
        raise ArgumentError(f"k is {hint(count)}, but axis {axis} has only {hint(value.shape[axis])} elements.")
    order = order_of(value, axis, as_flag(largest, "largest"), count)
    return TopK(wrap(taken_along(value, order, axis)), wrap(order))


def _partitioned(x: TensorLike, kth: Any, axis: int | None) -> tuple[Value, int]:
    value, axis = along_axis(value_of(x, "x"), axis)
    for place in listed(kth):
        index_of(as_size(place, "kth"), value.shape[axis], axis)
    return value, axis


@op(method=False)
def partition(x: TensorLike, /, kth: Any, axis: int | None = -1) -> Tensor:
    """x with its kth smallest element in place, and none larger before it. It sorts all of x: `topk` is quicker.

    >>> sc.partition([3, 1, 2], 1)[1]
    Tensor(2, dtype=int64)
    """
    return sort(*_partitioned(x, kth, axis))


@op()
def argpartition(x: TensorLike, /, kth: Any, axis: int | None = -1) -> Tensor:
    """The indices that give `partition`.

    >>> sc.argpartition([30, 10, 20], 1)[:2]
    Tensor([1, 2], dtype=int64)
    """
    return argsort(*_partitioned(x, kth, axis))
