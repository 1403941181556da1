"""Reducing the rows that share an id, as one op, so that the CPU reads the rows and the ids once and as they are."""

from collections.abc import Sequence
from typing import Any

from secant.base.dtypes import INEXACT, DType, float64, int64, promote
from secant.base.sizes import Size
from secant.core.primitive import Composite
from secant.core.registry import gradients
from secant.core.value import ArrayType, Value
from secant.primitives.elementwise import select
from secant.primitives.movement import iota, slice_axis
from secant.primitives.rules import broadcast_to
from secant.primitives.segments import segment_reduce, segment_sum


def _reduce_segments(rows: Value, ids: Value, count: Size, combine: str, dtype: DType) -> Value:
    """`combine` is "add", "multiply", "maximum" or "minimum". A single row stands for them all. `ids` is a vector of
    any integers, and one outside [0, count) drops its row. The result has the given dtype.

    Terms are added one by one, so floats are added in 64 bits, or a long segment would drift.
    """
    ids, spare = ids.astype(int64), iota(shape=(), start=count)  # what is dropped goes to one more segment
    ids, rows = select((ids >= 0) & (ids < spare), ids, spare), broadcast_to(rows, (ids.size, *rows.shape[1:]))
    if combine == "add":
        found = segment_sum(
            rows.astype(promote(rows.dtype, float64)) if rows.dtype in INEXACT else rows, ids, count + 1
        )
    else:
        found = segment_reduce(rows, ids, count=count + 1, combine=combine)
    return slice_axis(found, 0, 0, count).astype(dtype)


def _reduced_type(rows: ArrayType, ids: ArrayType, count: Size, combine: str, dtype: DType) -> ArrayType:
    return ArrayType((count, *rows.shape[1:]), dtype)


reduce_segments = Composite(_reduce_segments, _reduced_type, name="reduce_segments")


@gradients.register("reduce_segments")
def _derivative(primals: Sequence[Value], tangents: Any, **params: Any) -> Any:
    if params["combine"] != "add":
        return NotImplemented
    return reduce_segments(*primals, **params), _reduce_segments(tangents[0], primals[1], **params)
