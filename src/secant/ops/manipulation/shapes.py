"""Reshaping, adding and dropping axes of size 1, and broadcasting."""

from collections.abc import Callable, Sequence
from typing import Any

from secant.base.errors import ArgumentError, ShapeError
from secant.base.sizes import Shape, Size, exact_quotient, hint, hints, product
from secant.ops._support.arguments import Axes, ShapeLike, as_axes, as_axis, as_shape, as_sizes, listed, possible
from secant.ops._support.conversion import TensorLike, value_of
from secant.ops._support.definition import op
from secant.ops._support.steps import flattened, without_axes
from secant.primitives import rules
from secant.primitives.movement import replaced
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = [
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "expand_dims",
    "flatten",
    "ravel",
    "reshape",
    "squeeze",
]


@op(tensorflow="Reshape")
def reshape(x: TensorLike, /, shape: ShapeLike, *more: Size, copy: bool | None = None) -> Tensor:
    """The same elements in another shape, of which one size may be -1: whatever is left.

    >>> sc.arange(6).reshape(2, -1)
    Tensor([[0, 1, 2],
            [3, 4, 5]], dtype=int64)
    """
    value, sizes = value_of(x, "x"), (shape, *more) if more else shape
    return wrap(reshape_to(value, reshaped(value.shape, sizes))).viewing(None if copy else x)


def reshaped(old: Shape, new: ShapeLike) -> Shape:
    """The new shape, with its -1 worked out."""
    sizes, total = as_sizes(new, "shape"), product(old)
    if -1 in hints(sizes):
        axis = hints(sizes).index(-1)
        rest = product(as_shape(replaced(sizes, axis, 1), "shape, beside its one -1,"))
        if not hint(rest) or hint(total) % hint(rest):
            raise ShapeError(f"no one size for -1 turns the shape {hints(old)} into {hints(sizes)}.")
        exact = exact_quotient(total, rest)
        sizes = replaced(sizes, axis, total // rest if exact is None else exact)
    return as_shape(sizes)


@op()
def ravel(x: TensorLike, /) -> Tensor:
    """All the elements along one axis.

    >>> sc.ravel([[1, 2], [3, 4]])
    Tensor([1, 2, 3, 4], dtype=int64)
    """
    return wrap(flattened(value_of(x, "x"))).viewing(x)


@op()
def flatten(x: TensorLike, /, start_axis: int = 0, end_axis: int = -1) -> Tensor:
    """A copy of x in which the axes from start_axis to end_axis, both included, are one.

    >>> sc.zeros((2, 3, 4)).flatten(1).shape
    (2, 12)
    """
    value = value_of(x, "x")
    shape = value.shape or (1,)
    start, end = as_axis(start_axis, len(shape), "start_axis"), as_axis(end_axis, len(shape), "end_axis")
    if start > end:
        raise ArgumentError(f"start_axis {start_axis} lies after end_axis {end_axis}.")
    return wrap(reshape_to(value, (*shape[:start], product(shape[start : end + 1]), *shape[end + 1 :])))


@op(tensorflow="ExpandDims")
def expand_dims(x: TensorLike, /, axis: int | Sequence[int] = 0) -> Tensor:
    """x with axes of size 1 at these places of the result.

    >>> sc.expand_dims(sc.zeros(3), (0, -1)).shape
    (1, 3, 1)
    """
    value, new = value_of(x, "x"), listed(axis)
    rank = value.ndim + len(new)
    axes, sizes = as_axes(new, rank), iter(value.shape)
    return wrap(reshape_to(value, possible(tuple(1 if a in axes else next(sizes) for a in range(rank))))).viewing(x)


@op(tensorflow="Squeeze")
def squeeze(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """x without these axes of size 1, or without all such.

    >>> sc.squeeze(sc.zeros((1, 3, 1)), 0).shape
    (3, 1)
    """
    value = value_of(x, "x")
    axes = [a for a, size in enumerate(value.shape) if size == 1] if axis is None else as_axes(axis, value.ndim)
    if any(value.shape[a] != 1 for a in axes):
        raise ShapeError(f"only an axis of size 1 can be dropped, but axis is {axis} and x is {hints(value.shape)}.")
    return wrap(without_axes(value, axes)).viewing(x)


# Broadcasting


@op(tensorflow="BroadcastTo")
def broadcast_to(x: TensorLike, /, shape: ShapeLike) -> Tensor:
    """x repeated along new leading axes and those of size 1.

    >>> sc.broadcast_to([1, 2], (2, 2))
    Tensor([[1, 2],
            [1, 2]], dtype=int64)
    """
    return wrap(rules.broadcast_to(value_of(x, "x"), as_shape(shape))).viewing(x)


@op(method=False)
def broadcast_shapes(*shapes: ShapeLike) -> Shape:
    """The shape to which all of these broadcast.

    >>> sc.broadcast_shapes((2, 1), (3,))
    (2, 3)
    """
    return rules.broadcast_shapes((), *map(as_shape, shapes))


@op(method=False)
def broadcast_arrays(*arrays: TensorLike) -> tuple[Tensor, ...]:
    """The tensors, each broadcast to their common shape.

    >>> [x.shape for x in sc.broadcast_arrays([[1], [2]], [3, 4, 5])]
    [(2, 3), (2, 3)]
    """
    values = [value_of(x, f"arrays[{i}]") for i, x in enumerate(arrays)]
    shape = possible(rules.broadcast_shapes((), *(value.shape for value in values)))
    return tuple(wrap(rules.broadcast_to(value, shape)).viewing(x) for value, x in zip(values, arrays))


# A least number of axes


Lift = Callable[[Shape], Shape]  # adds axes of size 1


def at_least_vector(shape: Shape) -> Shape:
    return shape or (1,)


def at_least_rows(shape: Shape) -> Shape:
    return (1,) * (2 - len(shape)) + shape


def at_least_columns(shape: Shape) -> Shape:
    return shape + (1,) * (2 - len(shape))


def at_least_planes(shape: Shape) -> Shape:
    return shape if len(shape) > 2 else (*at_least_rows(shape), 1)


def _lifted(arrays: Sequence[TensorLike], lift: Lift) -> Any:
    values = [value_of(x, f"arrays[{i}]") for i, x in enumerate(arrays)]
    results = tuple(wrap(reshape_to(value, lift(value.shape))).viewing(x) for value, x in zip(values, arrays))
    return results[0] if len(results) == 1 else results


@op(method=False)
def atleast_1d(*arrays: TensorLike) -> Any:
    """Each tensor with one axis or more. Several give a tuple.

    >>> sc.atleast_1d(5)
    Tensor([5], dtype=int64)
    """
    return _lifted(arrays, at_least_vector)


@op(method=False)
def atleast_2d(*arrays: TensorLike) -> Any:
    """Each tensor with two axes or more: a vector becomes a row. Several give a tuple.

    >>> sc.atleast_2d([1, 2])
    Tensor([[1, 2]], dtype=int64)
    """
    return _lifted(arrays, at_least_rows)


@op(method=False)
def atleast_3d(*arrays: TensorLike) -> Any:
    """Each tensor with three axes or more: a row or a matrix gets a last one. Several give a tuple.

    >>> sc.atleast_3d([1, 2]).shape
    (1, 2, 1)
    """
    return _lifted(arrays, at_least_planes)
