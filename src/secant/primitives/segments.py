"""Reducing the rows that share an id. Ids are an int64 vector, trusted to lie in [0, count)."""

from collections.abc import Sequence
from typing import Any

from secant.base.dtypes import float32, promote
from secant.base.sizes import Size
from secant.core.primitive import Primitive
from secant.core.registry import batchers, gradients
from secant.core.value import ArrayType, Value
from secant.primitives.elementwise import chain, isnan, maximum, select
from secant.primitives.indexing import added_at, take
from secant.primitives.movement import iota, permuted
from secant.primitives.rules import all_batched, full, reshape_to


def segment_sum(rows: Value, ids: Value, count: Size) -> Value:
    return added_at(full((count, *rows.shape[1:]), 0, rows.dtype), ids, rows, 0)


def _segment_reduce_type(rows: ArrayType, ids: ArrayType, count: Size, combine: str) -> ArrayType:
    return ArrayType((count, *rows.shape[1:]), rows.dtype)


# `combine` is "maximum", "minimum" or "multiply". An empty segment gets its identity.
segment_reduce = Primitive("segment_reduce", _segment_reduce_type, family="host")


@gradients.register("segment_reduce")
def _segment_reduce_derivative(primals: Sequence[Value], tangents: Any, count: Size, combine: str) -> Any:
    (rows, ids), (d_rows, _) = primals, tangents
    result = segment_reduce(rows, ids, count=count, combine=combine)
    if combine == "multiply":
        return result, segment_sum(chain(d_rows, _product_of_others(rows, ids, result)), ids, count)
    wins = rows.equals(take(result, ids, axis=0)) | isnan(rows)
    ties = segment_sum(wins.astype(promote(rows.dtype, float32)), ids, count)
    share = (1 / maximum(ties, ties.like(1))).astype(rows.dtype)
    return result, chain(segment_sum(select(wins, d_rows, 0), ids, count), share)


def _product_of_others(rows: Value, ids: Value, products: Value) -> Value:
    """For each element, the product of the rest of its segment. A zero cannot be divided out, so zeros are counted."""
    count, is_zero = products.shape[0], rows.equals(0)
    nonzero = select(is_zero, 1, rows)
    without_zeros = take(segment_reduce(nonzero, ids, count=count, combine="multiply"), ids, axis=0)
    zeros = take(segment_sum(is_zero.astype(ids.dtype), ids, count), ids, axis=0)
    other_zero = take(segment_sum(select(is_zero, rows, 0), ids, count), ids, axis=0) - rows  # 0, but it has a slope
    at_zero = without_zeros * select(zeros.equals(1), 1, select(zeros.equals(2), other_zero, 0))
    return select(is_zero, at_zero, take(products, ids, axis=0) / nonzero)


@batchers.register("segment_reduce")
def _segment_reduce_batched(operands: Sequence[Value], is_batched: Sequence[bool], count: Size, combine: str) -> Value:
    rows, ids = operands
    if not is_batched[1]:
        swap = (1, 0, *range(2, rows.ndim))
        return permuted(segment_reduce(permuted(rows, swap), ids, count=count, combine=combine), swap)
    # Each lane gets segments of its own.
    rows, ids = all_batched(operands, is_batched)
    lanes, length, *rest = rows.shape
    ids = reshape_to(ids + iota(shape=(lanes, 1), start=0) * iota(shape=(), start=count), (lanes * length,))
    result = segment_reduce(reshape_to(rows, (lanes * length, *rest)), ids, count=lanes * count, combine=combine)
    return reshape_to(result, (lanes, count, *rest))
