"""Changing the order of the axes."""

from collections.abc import Sequence
from typing import Any

from secant.base.callers import warn
from secant.base.errors import ArgumentError, ShapeError
from secant.base.sizes import hints
from secant.ops._support.arguments import Axes, as_axes, as_axis, listed
from secant.ops._support.conversion import TensorLike, value_of
from secant.ops._support.definition import op
from secant.primitives.matmul import swap_last
from secant.primitives.movement import permuted
from secant.tensor import Tensor, wrap

__all__ = ["matrix_transpose", "moveaxis", "permute_dims", "swapaxes", "transpose"]


@op(tensorflow="Transpose")
def permute_dims(x: TensorLike, /, axes: Axes) -> Tensor:
    """x with its axes in this order.

    >>> sc.permute_dims(sc.zeros((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    value = value_of(x, "x")
    order = as_axes(listed(axes), value.ndim, "axes")
    if len(order) != value.ndim:
        raise ArgumentError(f"axes is {axes}, but must name all {value.ndim} axes of x. To move some, use moveaxis.")
    return wrap(permuted(value, order)).viewing(x)


@op()
def transpose(x: TensorLike, /, axes: Any = None, *more: int) -> Tensor:
    """NumPy's `permute_dims`, which by default reverses the axes. What PyTorch calls `transpose` is `swapaxes`.

    >>> sc.transpose([[1, 2], [3, 4]])
    Tensor([[1, 3],
            [2, 4]], dtype=int64)
    """
    rank = value_of(x, "x").ndim
    if len(more) == 1 and rank > 2:
        raise ArgumentError(f"it takes the order of all {rank} axes. To swap two, write x.swapaxes({axes}, {more[0]}).")
    if len(more) == 1 and rank == 2 and as_axes((axes, *more), rank, "axes") == (0, 1):
        warn(
            f"transpose({axes}, {more[0]}) keeps a matrix as it is, as in NumPy. To swap its axes, as PyTorch does, "
            f"write x.swapaxes({axes}, {more[0]}) or x.T. If the order is meant, pass it as one tuple."
        )
    return permute_dims(x, range(rank)[::-1] if axes is None else (axes, *more) if more else axes)


@op()
def matrix_transpose(x: TensorLike, /) -> Tensor:
    """x with its last two axes swapped, as `x.mT`.

    >>> sc.matrix_transpose(sc.zeros((2, 3, 4))).shape
    (2, 4, 3)
    """
    value = value_of(x, "x")
    if value.ndim < 2:
        raise ShapeError(f"x must be a matrix or a stack of them, but has the shape {hints(value.shape)}.")
    return wrap(swap_last(value)).viewing(x)


@op()
def moveaxis(x: TensorLike, /, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """x with some axes moved to new places, and the rest in their order.

    >>> sc.moveaxis(sc.zeros((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    value = value_of(x, "x")
    sources = as_axes(listed(source), value.ndim, "source")
    places = as_axes(listed(destination), value.ndim, "destination")
    if len(sources) != len(places):
        raise ArgumentError(f"source {source} and destination {destination} must name equally many axes.")
    moved, rest = dict(zip(places, sources)), (axis for axis in range(value.ndim) if axis not in sources)
    return wrap(permuted(value, [moved[a] if a in moved else next(rest) for a in range(value.ndim)])).viewing(x)


@op()
def swapaxes(x: TensorLike, /, axis1: int, axis2: int) -> Tensor:
    """x with two axes swapped.

    >>> sc.swapaxes(sc.zeros((2, 3, 4)), 0, 1).shape
    (3, 2, 4)
    """
    value = value_of(x, "x")
    first, second = as_axis(axis1, value.ndim, "axis1"), as_axis(axis2, value.ndim, "axis2")
    return wrap(permuted(value, [{first: second, second: first}.get(a, a) for a in range(value.ndim)])).viewing(x)
