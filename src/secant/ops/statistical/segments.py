"""Reducing by segment.

`segment_ids` has the shape of the first axes of `data`, and says to which row of the result each slice belongs. Ids
need not be sorted. A negative one drops its slice, and one that is too large raises.
"""

from collections.abc import Callable
from typing import Any

from secant.base import dtypes
from secant.base.dtypes import INEXACT, NUMERIC, ORDERED, DType
from secant.base.errors import ShapeError, TraceError
from secant.base.sizes import Size, hints, must_equal, same
from secant.composites.segments import reduce_segments
from secant.core.value import Value
from secant.interpreters.staging import known_elements
from secant.ops._support.arguments import as_shape, as_size
from secant.ops._support.conversion import TensorLike, promoted
from secant.ops._support.definition import op
from secant.ops._support.selection import as_indices
from secant.ops._support.steps import filled, flattened
from secant.primitives.elementwise import maximum
from secant.primitives.indexing import checked_indices
from secant.primitives.reductions import reduce_max
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["segment_max", "segment_mean", "segment_min", "segment_prod", "segment_sum"]

Fold = Callable[[Value, Value, Size], Value]  # (rows, their ids, segment count) -> a row for each segment


def _by_segment(
    name: str,
    fold: Fold,
    data: TensorLike,
    segment_ids: TensorLike,
    num_segments: Any,
    accepts: frozenset[DType],
) -> Tensor:
    (value,), ids = promoted({"data": data}, accepts), as_indices(segment_ids, "segment_ids")
    if ids.ndim > value.ndim or not all(map(must_equal, ids.shape, value.shape)):
        raise ShapeError(f"the shape of data {hints(value.shape)} must begin with segment_ids' {hints(ids.shape)}.")
    if num_segments is None:
        num_segments = slots_for(ids, "num_segments")
    count, *rest = as_shape((as_size(num_segments, "num_segments", least=0), *value.shape[ids.ndim :]))
    rows, ids = reshape_to(value, (ids.size, *rest)), flattened(ids)
    if not same(ids.size, 0):
        largest = reduce_max(ids, axes=(0,))
        checked_indices(maximum(largest, largest.like(0)), count, 0, name, from_end=False)
    return wrap(fold(rows, ids, count).astype(value.dtype))


def slots_for(indices: Value, argument: str) -> int:
    """One more than the largest index."""
    known = known_elements(indices)
    if known is None:
        raise TraceError(f"the size of the result depends on numbers that are being traced. Pass {argument}=.")
    return max(int(known.max()) + 1, 0) if known.size else 0


def _combining(combine: str) -> Fold:
    return lambda rows, ids, count: reduce_segments(rows, ids, count=count, combine=combine, dtype=rows.dtype)


@op(tensorflow="UnsortedSegmentSum")
def segment_sum(data: TensorLike, segment_ids: TensorLike, num_segments: int | None = None) -> Tensor:
    """The sum of each segment. Outside `jit` and `vmap`, `num_segments` defaults to one more than the largest id.

    >>> sc.segment_sum([1, 2, 4], [0, 2, 0], 3)
    Tensor([5, 0, 2], dtype=int64)
    """
    return _by_segment("segment_sum", _combining("add"), data, segment_ids, num_segments, NUMERIC)


@op()
def segment_mean(data: TensorLike, segment_ids: TensorLike, num_segments: int | None = None) -> Tensor:
    """The mean of each segment, or 0 for an empty one.

    >>> sc.segment_mean([1, 2, 4], [0, 2, 0], 3)
    Tensor([2.5, 0. , 2. ], dtype=float32)
    """

    def fold(rows: Value, ids: Value, count: Size) -> Value:
        totals = reduce_segments(
            rows, ids, count=count, combine="add", dtype=dtypes.promote(rows.dtype, dtypes.float64)
        )
        members = reduce_segments(
            filled((1,), 1, dtypes.int64, ids.device), ids, count=count, combine="add", dtype=dtypes.int64
        )
        members = maximum(members, members.like(1))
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
