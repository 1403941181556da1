"""Searching, and sets.

How many elements `nonzero` and the `unique` functions give depends on the numbers, which `jit` and `vmap` do not
know. There they need `size`, to which the result is cut or padded.
"""

from typing import NamedTuple

import numpy as np

from secant.base.dtypes import bool_, int64
from secant.base.errors import ShapeError, TraceError
from secant.base.sizes import Shape, Size, hints, must_equal, product
from secant.core.value import Value, from_host
from secant.interpreters.staging import known_elements
from secant.ops._support.arguments import ShapeLike, as_choice, as_flag, as_shape, as_size, number_as
from secant.ops._support.conversion import TensorLike, promoted, value_of
from secant.ops._support.definition import op
from secant.ops._support.selection import as_indices, from_front
from secant.ops._support.steps import filled, filled_like, flattened, positions, size_value, taken_along
from secant.ops.sorting import order_of
from secant.primitives import sorting as primitive
from secant.primitives.elementwise import floor_divide, minimum, remainder, select
from secant.primitives.indexing import checked_indices, scatter, take
from secant.primitives.movement import concat, on_device, pad, slice_axis
from secant.primitives.reductions import cumulative_sum
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = [
    "argwhere",
    "flatnonzero",
    "isin",
    "nonzero",
    "searchsorted",
    "unique",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "unravel_index",
]

# Searching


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
    return wrap(primitive.searchsorted(table, wanted, side=as_choice(side, "side", ("left", "right"))))


def _true_places(mask: Value, size: Size | None) -> Value:
    """The indices at which a vector is true. Padding up to `size` holds the vector's length."""
    if size is None:
        known = known_elements(mask)
        if known is None:
            raise TraceError(
                "the size of the result depends on numbers that are being traced. Pass size=, to which the result "
                "is cut or padded, or keep the shape with sc.where."
            )
        return on_device(from_host(np.flatnonzero(known).astype(np.int64)), mask.device)
    (size,) = as_shape(as_size(size, "size", least=0))
    spare = size_value(size)  # one more slot takes whatever is not wanted
    slots = select(mask, minimum(cumulative_sum(mask.astype(int64), 0) - 1, spare), spare)
    padding = filled((size + 1,), 0, int64, mask.device) + size_value(mask.size)
    return slice_axis(scatter(padding, slots, positions(mask.shape, 0, mask.device), axis=0, add=False), 0, 0, size)


def _unravelled(offsets: Value, shape: Shape) -> list[Value]:
    found = []
    for length in map(size_value, shape[:0:-1]):
        found.append(remainder(offsets, length))
        offsets = floor_divide(offsets, length)
    return [offsets, *reversed(found)]


def _coordinates(mask: Value, size: Size | None, fill_value: TensorLike) -> list[Value]:
    if not mask.ndim:
        raise ShapeError("x must have an axis. Give a scalar one with x[None].")
    places, filler = _true_places(flattened(mask), size), number_as(fill_value, "fill_value", int64)
    found = _unravelled(places, mask.shape)
    return found if size is None else [select(places < size_value(mask.size), line, filler) for line in found]


@op()
def nonzero(x: TensorLike, /, *, size: int | None = None, fill_value: int = 0) -> tuple[Tensor, ...]:
    """The indices of the elements that are not 0, in row-major order: one vector for each axis.

    >>> sc.nonzero([[0, 5], [7, 0]])
    (Tensor([0, 1], dtype=int64), Tensor([1, 0], dtype=int64))
    """
    return tuple(map(wrap, _coordinates(value_of(x, "x", bool_), size, fill_value)))


@op()
def flatnonzero(x: TensorLike, /, *, size: int | None = None, fill_value: int = 0) -> Tensor:
    """The indices into x flattened of the elements that are not 0.

    >>> sc.flatnonzero([[0, 5], [7, 0]], size=3, fill_value=-1)
    Tensor([ 1,  2, -1], dtype=int64)
    """
    return wrap(_coordinates(flattened(value_of(x, "x", bool_)), size, fill_value)[0])


@op(tensorflow="Where")
def argwhere(x: TensorLike, /, *, size: int | None = None, fill_value: int = 0) -> Tensor:
    """The index of each element that is not 0, as a row.

    >>> sc.argwhere([[0, 5], [0, 0]])
    Tensor([[0, 1]], dtype=int64)
    """
    lines = _coordinates(value_of(x, "x", bool_), size, fill_value)
    return wrap(concat(*(reshape_to(line, (line.size, 1)) for line in lines), axis=1))


@op(tensorflow="UnravelIndex")
def unravel_index(indices: TensorLike, /, shape: ShapeLike) -> tuple[Tensor, ...]:
    """Indices into a flattened tensor, such as `argmax` gives, as an index for each axis of its shape.

    >>> sc.unravel_index(5, (2, 3))
    (Tensor(1, dtype=int64), Tensor(2, dtype=int64))
    """
    sizes = as_shape(shape)
    offsets = checked_indices(as_indices(indices, "indices"), product(sizes), 0, "unravel_index", from_end=False)
    return tuple(map(wrap, _unravelled(offsets, sizes))) if sizes else ()


# Sets


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


class _Runs:
    """The runs of equal elements in x once it is sorted. Each NaN is a run of its own."""

    def __init__(self, x: TensorLike, size: Size | None, fill_value: TensorLike) -> None:
        value = value_of(x, "x")
        self._shape, self._filler = value.shape, number_as(fill_value, "fill_value", value.dtype)
        self._order = order_of(flattened(value), 0)
        self._sorted = line = take(flattened(value), self._order, axis=0)
        previous = pad(line, line.like(0), widths=((1, -1),))
        self._is_first = ~line.equals(previous) | positions(line.shape, 0, line.device).equals(0)
        self._starts = _true_places(self._is_first, size)

    def _at_starts(self, line: Value, filler: Value) -> Tensor:
        return wrap(take(pad(line, filler, widths=((0, 1),)), self._starts, axis=0))

    def values(self) -> Tensor:
        return self._at_starts(self._sorted, self._filler)

    def indices(self) -> Tensor:
        return self._at_starts(self._order, self._order.like(0))

    def _run_of_each(self) -> Value:
        return cumulative_sum(self._is_first.astype(int64), 0) - 1

    def inverse_indices(self) -> Tensor:
        runs = scatter(self._order, self._order, self._run_of_each(), axis=0, add=False)
        return wrap(reshape_to(runs, self._shape))

    def counts(self) -> Tensor:
        count = self._starts.size
        runs = minimum(self._run_of_each(), size_value(count))
        totals = scatter(filled((count + 1,), 0, int64, runs.device), runs, filled_like(runs, 1), axis=0, add=True)
        return wrap(slice_axis(totals, 0, 0, count))


@op()
def unique_values(x: TensorLike, /, *, size: int | None = None, fill_value: TensorLike = 0) -> Tensor:
    """The different elements, sorted. Each NaN differs from every other.

    >>> sc.unique_values([3, 1, 3])
    Tensor([1, 3], dtype=int64)
    """
    return _Runs(x, size, fill_value).values()


@op()
def unique_counts(x: TensorLike, /, *, size: int | None = None, fill_value: TensorLike = 0) -> UniqueCounts:
    """The different elements, and how often each occurs.

    >>> sc.unique_counts([3, 1, 3]).counts
    Tensor([1, 2], dtype=int64)
    """
    runs = _Runs(x, size, fill_value)
    return UniqueCounts(runs.values(), runs.counts())


@op()
def unique_inverse(x: TensorLike, /, *, size: int | None = None, fill_value: TensorLike = 0) -> UniqueInverse:
    """The different elements, and the indices into them that give x back.

    >>> sc.unique_inverse([3, 1, 3]).inverse_indices
    Tensor([1, 0, 1], dtype=int64)
    """
    runs = _Runs(x, size, fill_value)
    return UniqueInverse(runs.values(), runs.inverse_indices())


@op()
def unique_all(x: TensorLike, /, *, size: int | None = None, fill_value: TensorLike = 0) -> UniqueAll:
    """The different elements, where each first occurs in x flattened, the indices that give x back, and the counts.

    >>> sc.unique_all([3, 1, 3]).indices
    Tensor([1, 0], dtype=int64)
    """
    runs = _Runs(x, size, fill_value)
    return UniqueAll(runs.values(), runs.indices(), runs.inverse_indices(), runs.counts())


@op()
def unique(
    x: TensorLike,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    size: int | None = None,
    fill_value: TensorLike = 0,
) -> Tensor | tuple[Tensor, ...]:
    """NumPy's spelling of `unique_all`: the different elements, followed by the parts that are asked for.

    >>> sc.unique([3, 1, 3], return_counts=True)
    (Tensor([1, 3], dtype=int64), Tensor([1, 2], dtype=int64))
    """
    runs = _Runs(x, size, fill_value)
    parts = [runs.indices()] if as_flag(return_index, "return_index") else []
    parts += [runs.inverse_indices()] if as_flag(return_inverse, "return_inverse") else []
    parts += [runs.counts()] if as_flag(return_counts, "return_counts") else []
    return (runs.values(), *parts) if parts else runs.values()


@op()
def isin(x1: TensorLike, x2: TensorLike, /, *, invert: bool = False) -> Tensor:
    """Where an element of x1 equals some element of x2, or with `invert` none.

    >>> sc.isin([1, 2, 3], [3, 1])
    Tensor([ True, False,  True], dtype=bool)
    """
    wanted, members = promoted({"x1": x1, "x2": x2})
    members = flattened(members)
    table = take(members, order_of(members, 0), axis=0)
    places = primitive.searchsorted(table, wanted, side="left")
    nearest = take(pad(table, table.like(0), widths=((0, 1),)), places, axis=0)
    found = nearest.equals(wanted) & (places < size_value(table.size))
    return wrap(~found if as_flag(invert, "invert") else found)
