"""NumPy's shorthands for adding axes, joining, splitting and turning."""

from collections.abc import Callable, Sequence
from typing import Any

from secant.base.errors import ArgumentError
from secant.base.sizes import Shape, smaller
from secant.ops._support.arguments import as_axes, as_axis, as_int, plain
from secant.ops._support.conversion import TensorLike, promoted, value_of
from secant.ops._support.definition import op
from secant.ops.manipulation import concat, flip, parts_of, split, swapaxes
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = [
    "append",
    "array_split",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "column_stack",
    "dstack",
    "fliplr",
    "flipud",
    "hstack",
    "rot90",
    "vstack",
]

Lift = Callable[[Shape], Shape]  # adds axes of size 1


def _to_vector(shape: Shape) -> Shape:
    return shape or (1,)


def _to_rows(shape: Shape) -> Shape:
    return (1,) * (2 - len(shape)) + shape


def _to_columns(shape: Shape) -> Shape:
    return shape + (1,) * (2 - len(shape))


def _to_planes(shape: Shape) -> Shape:
    return shape if len(shape) > 2 else (*_to_rows(shape), 1)


# Adding axes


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
    return _lifted(arrays, _to_vector)


@op(method=False)
def atleast_2d(*arrays: TensorLike) -> Any:
    """Each tensor with two axes or more: a vector becomes a row. Several give a tuple.

    >>> sc.atleast_2d([1, 2])
    Tensor([[1, 2]], dtype=int64)
    """
    return _lifted(arrays, _to_rows)


@op(method=False)
def atleast_3d(*arrays: TensorLike) -> Any:
    """Each tensor with three axes or more: a row or a matrix gets a last one. Several give a tuple.

    >>> sc.atleast_3d([1, 2]).shape
    (1, 2, 1)
    """
    return _lifted(arrays, _to_planes)


# Joining and splitting


def _joined(arrays: Sequence[TensorLike], lift: Lift, axis: int) -> Tensor:
    parts = [reshape_to(part, lift(part.shape)) for part in parts_of(arrays)]
    return concat(parts, min(axis, parts[0].ndim - 1))


@op(method=False)
def vstack(arrays: Sequence[TensorLike], /) -> Tensor:
    """Tensors joined along the first axis, with vectors as rows.

    >>> sc.vstack([[1, 2], [3, 4]])
    Tensor([[1, 2],
            [3, 4]], dtype=int64)
    """
    return _joined(arrays, _to_rows, 0)


@op(method=False)
def hstack(arrays: Sequence[TensorLike], /) -> Tensor:
    """Tensors joined along the second axis, or vectors along their only one.

    >>> sc.hstack([[1, 2], 3])
    Tensor([1, 2, 3], dtype=int64)
    """
    return _joined(arrays, _to_vector, 1)


@op(method=False)
def column_stack(arrays: Sequence[TensorLike], /) -> Tensor:
    """Tensors joined along the second axis, with vectors as columns.

    >>> sc.column_stack([[1, 2], [3, 4]])
    Tensor([[1, 3],
            [2, 4]], dtype=int64)
    """
    return _joined(arrays, _to_columns, 1)


@op(method=False)
def dstack(arrays: Sequence[TensorLike], /) -> Tensor:
    """Tensors joined along the third axis, after `atleast_3d`.

    >>> sc.dstack([sc.zeros((2, 3)), sc.ones((2, 3))]).shape
    (2, 3, 2)
    """
    return _joined(arrays, _to_planes, 2)


@op(method=False)
def append(x: TensorLike, values: TensorLike, /, axis: int | None = None) -> Tensor:
    """A new tensor of x followed by `values` along an axis. With None both are flattened first.

    >>> sc.append([1, 2], 3)
    Tensor([1, 2, 3], dtype=int64)
    """
    return concat(promoted({"x": x, "values": values}), axis)


@op()
def array_split(x: TensorLike, /, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """`split`, except that the parts need not be equal: the first ones take one element more.

    >>> sc.array_split(sc.arange(3), 2)
    [Tensor([0, 1], dtype=int64), Tensor([2], dtype=int64)]
    """
    shape, cuts = value_of(x, "x").shape, plain(indices_or_sections)
    if not isinstance(cuts, tuple | list | range):
        count, size = as_int(cuts, "indices_or_sections", least=1), shape[as_axis(axis, len(shape))]
        cuts = [i * (size // count) + smaller(i, size % count) for i in range(1, count)]
    return split(x, cuts, axis)


# Turning


@op()
def flipud(x: TensorLike, /) -> Tensor:
    """x reversed along its first axis.

    >>> sc.flipud([[1], [2]])
    Tensor([[2],
            [1]], dtype=int64)
    """
    return flip(x, 0)


@op()
def fliplr(x: TensorLike, /) -> Tensor:
    """x reversed along its second axis.

    >>> sc.fliplr([[1, 2]])
    Tensor([[2, 1]], dtype=int64)
    """
    return flip(x, 1)


@op()
def rot90(x: TensorLike, /, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Tensor:
    """x after k quarter turns in the plane of two axes, from the first towards the second.

    >>> sc.rot90([[1, 2], [3, 4]])
    Tensor([[2, 4],
            [1, 3]], dtype=int64)
    """
    plane, turns = as_axes(axes, value_of(x, "x").ndim, "axes"), as_int(k, "k") % 4
    if len(plane) != 2:
        raise ArgumentError(f"axes must name two axes, not {axes}.")
    flipped = flip(x, [(), plane[1:], plane, plane[:1]][turns])
    return swapaxes(flipped, *plane) if turns % 2 else flipped
