"""Scattering, reducing by segment, and counting. Each gives a new tensor.

In the segment functions `segment_ids` has the shape of the first axes of `data`, and says to which row of the result
each slice belongs. Ids need not be sorted. A negative one drops its slice, and one that is too large raises.
"""

from collections.abc import Callable
from typing import Any

from secant.base import dtypes
from secant.base.config import config
from secant.base.dtypes import INEXACT, NUMERIC, ORDERED, DType, int64
from secant.base.errors import ArgumentError, ShapeError, TraceError
from secant.base.sizes import Size, hints, must_equal
from secant.core.value import Value
from secant.interpreters.staging import known_elements
from secant.ops._support.arguments import as_axis, as_int, as_shape, as_size, dtype_or, possible
from secant.ops._support.conversion import TensorLike, promoted
from secant.ops._support.definition import op
from secant.ops._support.selection import as_indices
from secant.ops._support.steps import filled_like, flattened, positions, size_value
from secant.primitives import indexing, segments
from secant.primitives.elementwise import maximum, minimum, select
from secant.primitives.indexing import added_at, checked_indices
from secant.primitives.movement import replaced, slice_axis
from secant.primitives.rules import broadcast_to, reshape_to
from secant.tensor import Tensor, wrap

__all__ = [
    "bincount",
    "one_hot",
    "scatter",
    "scatter_add",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_prod",
    "segment_sum",
]

# Scattering


@op()
def scatter(x: TensorLike, indices: TensorLike, updates: TensorLike, /, axis: int = 0) -> Tensor:
    """x with `updates` written where `take` would read. Of several writes to one element, the last stays.

    >>> sc.scatter([0, 0, 0], [2, 0], [5, 7])
    Tensor([7, 0, 5], dtype=int64)
    """
    return _scattered(x, indices, updates, axis, add=False)


@op()
def scatter_add(x: TensorLike, indices: TensorLike, updates: TensorLike, /, axis: int = 0) -> Tensor:
    """x with `updates` added where `take` would read, as often as an index occurs.

    >>> sc.scatter_add([0, 0, 0], [2, 2, 0], 1)
    Tensor([1, 0, 2], dtype=int64)
    """
    return _scattered(x, indices, updates, axis, add=True)


def _scattered(x: TensorLike, indices: TensorLike, updates: TensorLike, axis: int, add: bool) -> Tensor:
    value, new = promoted({"x": x, "updates": updates}, NUMERIC if add else dtypes.ALL)
    axis = as_axis(axis, value.ndim)
    places = checked_indices(as_indices(indices, "indices"), value.shape[axis], axis, "scatter" + "_add" * add)
    new = broadcast_to(new, possible(replaced(value.shape, axis, *places.shape)))
    return wrap(
        added_at(value, places, new, axis) if add else indexing.scatter(value, places, new, axis=axis, add=False)
    )


# Segments

Fold = Callable[[Value, Value, Size], Value]  # (rows, their ids, the number of segments) -> a row for each segment


def _by_segment(
    name: str, fold: Fold, data: TensorLike, segment_ids: TensorLike, num_segments: Any, accepts: frozenset[DType]
) -> Tensor:
    (value,), ids = promoted({"data": data}, accepts), as_indices(segment_ids, "segment_ids")
    if ids.ndim > value.ndim or not all(map(must_equal, ids.shape, value.shape)):
        raise ShapeError(f"the shape of data {hints(value.shape)} must begin with segment_ids' {hints(ids.shape)}.")
    if num_segments is None:
        num_segments = _slots_for(ids, "num_segments")
    count, *rest = as_shape((as_size(num_segments, "num_segments", least=0), *value.shape[ids.ndim :]))
    rows, ids = reshape_to(value, (ids.size, *rest)), flattened(ids)
    if ids.dtype in dtypes.SIGNED:
        # What is dropped goes to one more segment, which is cut off.
        kept = checked_indices(maximum(ids, ids.like(0)), count, 0, name, from_end=False)
        ids = select(ids < 0, size_value(count), kept)
    else:
        ids = checked_indices(ids, count, 0, name)
    return wrap(slice_axis(fold(rows, ids, count + 1), 0, 0, count).astype(value.dtype))


def _slots_for(indices: Value, argument: str) -> int:
    """One more than the largest index."""
    known = known_elements(indices)
    if known is None:
        raise TraceError(f"the size of the result depends on numbers that are being traced. Pass {argument}=.")
    return max(int(known.max()) + 1, 0) if known.size else 0


def _totals(rows: Value, ids: Value, count: Size) -> Value:
    """Terms are added one by one, so floats are added in 64 bits, or a long segment would drift."""
    wide = dtypes.promote(rows.dtype, dtypes.float64) if rows.dtype in INEXACT else rows.dtype
    return segments.segment_sum(rows.astype(wide), ids, count)


def _combining(combine: str) -> Fold:
    return lambda rows, ids, count: segments.segment_reduce(rows, ids, count=count, combine=combine)


@op(tensorflow="UnsortedSegmentSum")
def segment_sum(data: TensorLike, segment_ids: TensorLike, num_segments: int | None = None) -> Tensor:
    """The sum of each segment. Outside `jit` and `vmap`, `num_segments` defaults to one more than the largest id.

    >>> sc.segment_sum([1, 2, 4], [0, 2, 0], 3)
    Tensor([5, 0, 2], dtype=int64)
    """
    return _by_segment("segment_sum", _totals, data, segment_ids, num_segments, NUMERIC)


@op()
def segment_mean(data: TensorLike, segment_ids: TensorLike, num_segments: int | None = None) -> Tensor:
    """The mean of each segment, or 0 for an empty one.

    >>> sc.segment_mean([1, 2, 4], [0, 2, 0], 3)
    Tensor([2.5, 0. , 2. ], dtype=float32)
    """

    def fold(rows: Value, ids: Value, count: Size) -> Value:
        totals, members = _totals(rows, ids, count), maximum(_totals(filled_like(ids, 1), ids, count), ids.like(1))
        return totals / reshape_to(members, (count, *(1,) * (rows.ndim - 1))).astype(totals.dtype)

    return _by_segment("segment_mean", fold, data, segment_ids, num_segments, INEXACT)


@op(tensorflow="UnsortedSegmentProd")
def segment_prod(data: TensorLike, segment_ids: TensorLike, num_segments: int | None = None) -> Tensor:
    """The product of each segment.

    >>> sc.segment_prod([3, 2, 4], [0, 2, 0], 3)
    Tensor([12,  1,  2], dtype=int64)
    """
    return _by_segment("segment_prod", _combining("multiply"), data, segment_ids, num_segments, NUMERIC)


@op()
def segment_max(data: TensorLike, segment_ids: TensorLike, num_segments: int | None = None) -> Tensor:
    """The largest element of each segment. An empty one gives minus infinity, or the lowest integer.

    >>> sc.segment_max([1.0, 2.0, 4.0], [0, 2, 0], 3)
    Tensor([  4., -inf,   2.], dtype=float32)
    """
    return _by_segment("segment_max", _combining("maximum"), data, segment_ids, num_segments, ORDERED)


@op()
def segment_min(data: TensorLike, segment_ids: TensorLike, num_segments: int | None = None) -> Tensor:
    """The smallest element of each segment. An empty one gives infinity, or the highest integer.

    >>> sc.segment_min([1, 2, 4], [0, 1, 0])
    Tensor([1, 2], dtype=int64)
    """
    return _by_segment("segment_min", _combining("minimum"), data, segment_ids, num_segments, ORDERED)


# Counting


@op(tensorflow="Bincount")
def bincount(x: TensorLike, /, weights: TensorLike = None, minlength: int = 0, *, length: int | None = None) -> Tensor:
    """How often each of 0, 1, 2, … occurs in x, or the sum of its weights. A negative element raises.

    `length` fixes the size of the result, as `jit` and `vmap` need, and larger elements are then left out. Integer
    weights are added in 64 bits, as in `sum`.

    >>> sc.bincount([1, 3, 1])
    Tensor([0, 2, 0, 1], dtype=int64)
    """
    given = as_indices(x, "x", dtypes.EXACT)
    terms = filled_like(given, 1).astype(int64) if weights is None else promoted({"weights": weights}, NUMERIC)[0]
    if terms.dtype not in INEXACT:
        terms = terms.astype(dtypes.uint64 if terms.dtype in dtypes.UNSIGNED else int64)
    if terms.ndim != given.ndim or not all(map(must_equal, terms.shape, given.shape)):
        raise ShapeError(f"weights {hints(terms.shape)} must have the shape of x {hints(given.shape)}.")
    if length is None:
        length = max(_slots_for(given, "length"), as_int(minlength, "minlength", least=0))
    elif minlength:
        raise ArgumentError("give minlength or length, not both.")
    (count,) = as_shape(as_size(length, "length", least=0))
    bins = flattened(given if given.dtype == dtypes.uint64 else given.astype(int64))
    bins = checked_indices(minimum(bins, size_value(count, bins.dtype)), count + 1, 0, "bincount", from_end=False)
    totals = _totals(flattened(terms), bins, count + 1)
    return wrap(slice_axis(totals, 0, 0, count).astype(terms.dtype))


@op()
def one_hot(x: TensorLike, /, num_classes: int, *, axis: int = -1, dtype: Any = None) -> Tensor:
    """A new axis with a 1 at each index of x, by default of the default float. An index outside it gives zeros.

    >>> sc.one_hot([2, -1], 3)
    Tensor([[0., 0., 1.],
            [0., 0., 0.]], dtype=float32)
    """
    indices = as_indices(x, "x").astype(int64)
    axis = as_axis(axis, indices.ndim + 1)
    before, after = indices.shape[:axis], indices.shape[axis:]
    shape = as_shape((*before, as_size(num_classes, "num_classes", least=0), *after))
    is_hot = reshape_to(indices, (*before, 1, *after)).equals(positions(shape, axis, indices.device))
    return wrap(is_hot.astype(dtype_or(dtype, config.default_float)))
