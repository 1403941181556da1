"""Searching: where the extremes, the elements that are not 0, and the insertion points lie.

The result of `nonzero` and its relatives has a data-dependent shape, which `jit` and `vmap` cannot know. There they
need `size`, to which the result is cut or padded.
"""

from typing import Any

import numpy as np

from secant.base.dtypes import ORDERED, bool_, float64, int64
from secant.base.errors import ShapeError
from secant.base.sizes import Size, hints, must_equal, must_reach
from secant.composites.searching import arg_extreme
from secant.core.value import Value
from secant.ops._support.arguments import Axes, as_axis, as_choice, as_flag, number_as
from secant.ops._support.conversion import TensorLike, deliver, promoted, value_of
from secant.ops._support.coordinates import true_indices, unravelled
from secant.ops._support.definition import op
from secant.ops._support.reducing import reduced, reduction_operand
from secant.ops._support.selection import as_indices, from_front
from secant.ops._support.small_calls import from_new_array, small_array
from secant.ops._support.steps import flattened, size_value, summed, taken_along
from secant.ops.sorting import sort
from secant.primitives import elementwise, sorting
from secant.primitives.elementwise import select
from secant.primitives.indexing import checked_indices, require
from secant.primitives.movement import concat, on_device, slice_axis, stop_gradient
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = [
    "argmax",
    "argmin",
    "argwhere",
    "count_nonzero",
    "digitize",
    "flatnonzero",
    "nonzero",
    "searchsorted",
    "where",
]


@op(tensorflow="ArgMax")
def argmax(x: TensorLike, /, axis: int | None = None, keepdims: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The index of the first largest element, or of the first NaN. With None it is an index into x flattened.

    >>> sc.argmax([1, 7, 7])
    Tensor(1, dtype=int64)
    """
    return _index_of(x, axis, keepdims, out, largest=True)


@op(tensorflow="ArgMin")
def argmin(x: TensorLike, /, axis: int | None = None, keepdims: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The index of the first smallest element, or of the first NaN. With None it is an index into x flattened.

    >>> sc.argmin([[3, 1], [0, 2]], axis=1)
    Tensor([1, 0], dtype=int64)
    """
    return _index_of(x, axis, keepdims, out, largest=False)


def _index_of(x: TensorLike, axis: int | None, keepdims: bool, out: Tensor | None, largest: bool) -> Tensor:
    def fold(x: Value, axes: tuple[int, ...]) -> Value:
        if len(axes) == 1:
            return arg_extreme(x, axis=axes[0], largest=largest)
        return reshape_to(arg_extreme(flattened(x), axis=0, largest=largest), (1,) * x.ndim)

    value = stop_gradient(reduction_operand(x, None, ORDERED))
    return reduced(fold, value, None if axis is None else as_axis(axis, value.ndim), keepdims, out)


@op(onnx="Where", tensorflow="SelectV2", method=False, takes_numbers=True)
def where(condition: TensorLike, x1: TensorLike = None, x2: TensorLike = None, /, *, out: Tensor | None = None) -> Any:
    """x1 where the condition holds, and x2 elsewhere. The branch that is not selected adds nothing to a gradient.

    The condition alone gives its `nonzero`, as in NumPy.

    >>> sc.where([True, False], [1, 2], 0)
    Tensor([1, 0], dtype=int64)
    """
    if x1 is None and x2 is None and out is None:
        return nonzero(condition)
    return deliver(elementwise.where(value_of(condition, "condition", bool_), *promoted({"x1": x1, "x2": x2})), out)


@op()
def count_nonzero(x: TensorLike, /, axis: Axes = None, keepdims: bool = False, *, out: Tensor | None = None) -> Tensor:
    """How many elements are not 0.

    >>> sc.count_nonzero([0, 2, 3])
    Tensor(2, dtype=int64)
    """
    return reduced(summed, value_of(x, "x", bool_).astype(int64), axis, keepdims, out)


def _small_mask(x: TensorLike, size: Size | None, fill_value: TensorLike) -> np.ndarray | None:
    is_plain = size is None and type(fill_value) is int and not fill_value
    return array.astype(bool, copy=False) if is_plain and (array := small_array(x)) is not None and array.ndim else None


def _nonzero_coordinates(mask: Value, size: Size | None, fill_value: TensorLike) -> list[Value]:
    if not mask.ndim:
        raise ShapeError("x must have an axis. Give a scalar one with x[None].")
    places, filler = true_indices(flattened(mask), size), number_as(fill_value, "fill_value", int64)
    found = unravelled(places, mask.shape)
    return found if size is None else [select(places < size_value(mask.size), line, filler) for line in found]


@op()
def nonzero(x: TensorLike, /, *, size: int | None = None, fill_value: int = 0) -> tuple[Tensor, ...]:
    """The indices of the elements that are not 0, in row-major order: one vector for each axis.

    >>> sc.nonzero([[0, 5], [7, 0]])
    (Tensor([0, 1], dtype=int64), Tensor([1, 0], dtype=int64))
    """
    if (array := _small_mask(x, size, fill_value)) is not None:
        return tuple(map(from_new_array, array.nonzero()))
    return tuple(map(wrap, _nonzero_coordinates(value_of(x, "x", bool_), size, fill_value)))


@op()
def flatnonzero(x: TensorLike, /, *, size: int | None = None, fill_value: int = 0) -> Tensor:
    """The indices into x flattened of the elements that are not 0.

    >>> sc.flatnonzero([[0, 5], [7, 0]], size=3, fill_value=-1)
    Tensor([ 1,  2, -1], dtype=int64)
    """
    if (array := _small_mask(x, size, fill_value)) is not None:
        return from_new_array(array.ravel().nonzero()[0])
    return wrap(_nonzero_coordinates(flattened(value_of(x, "x", bool_)), size, fill_value)[0])


@op(tensorflow="Where")
def argwhere(x: TensorLike, /, *, size: int | None = None, fill_value: int = 0) -> Tensor:
    """The index of each element that is not 0, as a row.

    >>> sc.argwhere([[0, 5], [0, 0]])
    Tensor([[0, 1]], dtype=int64)
    """
    if (array := _small_mask(x, size, fill_value)) is not None:
        return from_new_array(np.array(array.nonzero()).T)
    lines = _nonzero_coordinates(value_of(x, "x", bool_), size, fill_value)
    return wrap(concat(*(reshape_to(line, (line.size, 1)) for line in lines), axis=1))


@op()
def searchsorted(x1: TensorLike, x2: TensorLike, /, side: str = "left", sorter: TensorLike = None) -> Tensor:
    """Where each element of x2 would go in the sorted x1: before its equals, or with "right" after them.

    `sorter` holds the indices that sort x1, if it is not sorted. A stack of lines in x1 goes with one in x2.

    >>> sc.searchsorted([10, 20, 30], [20, 25])
    Tensor([1, 2], dtype=int64)
    """
    table, wanted = promoted({"x1": x1, "x2": x2})
    if not table.ndim or wanted.ndim < table.ndim - 1 or not all(map(must_equal, table.shape[:-1], wanted.shape)):
        raise ShapeError(
            f"x1 {hints(table.shape)} must be a vector, or a stack of them whose shape begins that of "
            f"x2 {hints(wanted.shape)}."
        )
    if sorter is not None:
        order, axis = as_indices(sorter, "sorter"), table.ndim - 1
        if order.ndim != table.ndim or not all(map(must_equal, order.shape, table.shape)):
            raise ShapeError(f"sorter {hints(order.shape)} must have the shape of x1 {hints(table.shape)}.")
        order = checked_indices(order, table.shape[axis], axis, "searchsorted")
        table = taken_along(table, from_front(order, table.shape[axis]), axis)
    return wrap(sorting.searchsorted(table, wanted, side=as_choice(side, "side", ("left", "right"))))


@op()
def digitize(x: TensorLike, /, bins: TensorLike, right: bool = False) -> Tensor:
    """The bin of each element: how many of the rising or falling edges it has passed. A bin holds its lower edge, or
    with `right` its upper.

    >>> sc.digitize([0.5, 2.0, 9.0], [1, 2, 3])
    Tensor([0, 2, 3], dtype=int64)
    """
    if (value := value_of(x, "x")).dtype == float64:  # a list's 0.1 must not pass through float32 on its way
        bins = value_of(bins, "bins", float64 if isinstance(bins, list | tuple) else None)
    value, edges = promoted({"x": value, "bins": bins}, ORDERED)
    if edges.ndim != 1 or not must_reach(edges.size, 1):
        raise ShapeError(f"bins must be a vector of one edge or more, but has the shape {hints(edges.shape)}.")
    before, after = (slice_axis(edges, 0, start, edges.size - 1) for start in (0, 1))
    rises, falls = (reshape_to(summed(steps.astype(int64), (0,)), ()) for steps in (after > before, after < before))
    require(rises.equals(0) | falls.equals(0), "bins must only rise or only fall. Sort them.", "digitize")
    rising = sort(on_device(edges, edges.device or value.device))
    passed = searchsorted(rising, value, "left" if as_flag(right, "right") else "right").value
    return wrap(select(falls > 0, size_value(edges.size) - passed, passed))
