"""The unique elements of a tensor, and membership.

The result of the `unique` functions has a data-dependent shape, which `jit` and `vmap` cannot know. There they need
`size`, to which the result is cut or padded.
"""

import functools
from typing import NamedTuple

import numpy as np

from secant.base.dtypes import EXACT, int64
from secant.base.sizes import Size
from secant.composites import searching
from secant.core.value import Value
from secant.ops._support.arguments import as_flag, number_as
from secant.ops._support.conversion import TensorLike, promoted, value_of
from secant.ops._support.coordinates import true_indices
from secant.ops._support.definition import op
from secant.ops._support.small_calls import from_new_array, small_array
from secant.ops._support.steps import filled, filled_like, flattened, positions, size_value
from secant.ops.sorting import order_of
from secant.primitives import sorting as primitive
from secant.primitives.elementwise import minimum
from secant.primitives.indexing import scatter, take
from secant.primitives.movement import pad, slice_axis
from secant.primitives.reductions import cumulative_sum
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["isin", "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values"]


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

    def __init__(self, x: TensorLike, size: Size | None, fill_value: TensorLike, needs_order: bool = True) -> None:
        value = value_of(x, "x")
        self._shape, self._filler = value.shape, number_as(fill_value, "fill_value", value.dtype)
        self._line = flattened(value)
        self._sorted = line = (
            take(self._line, self._order, axis=0) if needs_order else searching.sort(self._line, descending=False)
        )
        previous = pad(line, line.like(0), widths=((1, -1),))
        self._is_first = ~line.equals(previous) | positions(line.shape, 0, line.device).equals(0)
        self._starts = true_indices(self._is_first, size)

    @functools.cached_property
    def _order(self) -> Value:
        return order_of(self._line, 0)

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


def _unique_values(x: TensorLike, size: Size | None, fill_value: TensorLike) -> Tensor:
    is_plain = size is None and type(fill_value) is int and not fill_value
    if is_plain and (array := small_array(x)) is not None and array.dtype in EXACT:
        line, is_first = np.sort(array, axis=None), np.ones(array.size, bool)
        np.not_equal(line[1:], line[:-1], out=is_first[1:])
        return from_new_array(line[is_first])
    return _Runs(x, size, fill_value, needs_order=False).values()


@op()
def unique_values(x: TensorLike, /, *, size: int | None = None, fill_value: TensorLike = 0) -> Tensor:
    """The different elements, sorted. Each NaN differs from every other.

    >>> sc.unique_values([3, 1, 3])
    Tensor([1, 3], dtype=int64)
    """
    return _unique_values(x, size, fill_value)


@op()
def unique_counts(x: TensorLike, /, *, size: int | None = None, fill_value: TensorLike = 0) -> UniqueCounts:
    """The different elements, and how often each occurs.

    >>> sc.unique_counts([3, 1, 3]).counts
    Tensor([1, 2], dtype=int64)
    """
    runs = _Runs(x, size, fill_value, needs_order=False)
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
    if return_index is return_inverse is return_counts is False:
        return _unique_values(x, size, fill_value)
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
