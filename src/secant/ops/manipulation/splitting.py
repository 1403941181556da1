"""Splitting a tensor along an axis."""

import itertools
from typing import Any

from secant.base.errors import ShapeError
from secant.base.sizes import hints, must_equal, smaller
from secant.ops._support.arguments import as_axis, as_int, plain
from secant.ops._support.conversion import TensorLike, value_of
from secant.ops._support.definition import op
from secant.ops._support.selection import span_of
from secant.ops._support.steps import without_axes
from secant.primitives.movement import slice_axis
from secant.tensor import Tensor, wrap

__all__ = ["array_split", "split", "unstack"]


@op(tensorflow="Unpack")
def unstack(x: TensorLike, /, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices of x along an axis, each without that axis.

    >>> sc.unstack([[1, 2], [3, 4]], axis=1)
    (Tensor([1, 3], dtype=int64), Tensor([2, 4], dtype=int64))
    """
    value = value_of(x, "x")
    axis = as_axis(axis, value.ndim)
    slices = (without_axes(slice_axis(value, axis, i, 1), [axis]) for i in range(value.shape[axis]))
    return tuple(wrap(part).viewing(x) for part in slices)


@op()
def split(x: TensorLike, /, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """x cut along an axis: into so many equal parts, or before each of a list of indices.

    >>> sc.split(sc.arange(4), [1])
    [Tensor([0], dtype=int64), Tensor([1, 2, 3], dtype=int64)]
    """
    value, cuts = value_of(x, "x"), plain(indices_or_sections)
    axis = as_axis(axis, value.ndim)
    size = value.shape[axis]
    if isinstance(cuts, tuple | list | range):
        spans = [span_of(slice(*ends), size)[:2] for ends in itertools.pairwise([None, *cuts, None])]
    else:
        count = as_int(cuts, "indices_or_sections", least=1)
        if not must_equal(size % count, 0):
            raise ShapeError(f"axis {axis} of {hints(value.shape)} has no {count} equal parts. List where to cut it.")
        spans = [(i * (size // count), size // count) for i in range(count)]
    return [wrap(slice_axis(value, axis, *span)).viewing(x) for span in spans]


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
