"""Reducing the rows that share an id. Ids are an int64 vector, trusted to lie in [0, count)."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from secant.base.dtypes import COMPLEX, bool_, extremes, float32, int64, promote
from secant.base.sizes import Size
from secant.core.primitive import Primitive
from secant.core.registry import batchers, gradients
from secant.core.value import ArrayType, Value
from secant.primitives.elementwise import abs, chain, isfinite, isnan, maximum, scale, select
from secant.primitives.indexing import added_at, take
from secant.primitives.movement import iota, permuted, stop_gradient
from secant.primitives.rules import all_batched, full, reshape_to


def segment_sum(rows: Value, ids: Value, count: Size) -> Value:
    return added_at(full((count, *rows.shape[1:]), 0, rows.dtype), ids, rows, 0)


def _segment_reduce_type(rows: ArrayType, ids: ArrayType, count: Size, combine: str) -> ArrayType:
    return ArrayType((count, *rows.shape[1:]), rows.dtype)


# `combine` is "maximum", "minimum" or "multiply". An empty segment gets its identity.
segment_reduce = Primitive("segment_reduce", _segment_reduce_type, family="cpu")


@gradients.register("segment_reduce")
def _segment_reduce_derivative(primals: Sequence[Value], tangents: Any, count: Size, combine: str) -> Any:
    (rows, ids), (d_rows, _) = primals, tangents
    result = segment_reduce(rows, ids, count=count, combine=combine)
    if combine == "multiply":
        others = _product_of_others(rows.astype(promote(rows.dtype, float32)), _Peers(ids, count))
        return result, segment_sum(scale(d_rows, others.astype(rows.dtype)), ids, count)
    wins = rows.equals(take(result, ids, axis=0)) | isnan(rows)
    ties = segment_sum(wins.astype(promote(rows.dtype, float32)), ids, count)
    share = (1 / maximum(ties, ties.like(1))).astype(rows.dtype)
    return result, scale(segment_sum(select(wins, d_rows, 0), ids, count), share)


class _Peers(NamedTuple):
    """Reduces each segment, and gives the result to each of its elements."""

    ids: Value
    segments: Size

    def reduced(self, x: Value, combine: str) -> Value:
        return take(segment_reduce(x, self.ids, count=self.segments, combine=combine), self.ids, axis=0)

    def others(self, x: Value) -> Value:
        """The sum of the other elements, or how many of them are true."""
        x = x.astype(int64) if x.dtype == bool_ else x
        return take(segment_sum(x, self.ids, self.segments), self.ids, axis=0) - x


def _product_of_others(rows: Value, peers: _Peers) -> Value:
    """For each element, the product of the rest of its segment. Zeros and infinities are counted, not divided out."""
    is_zero, is_finite = rows.equals(0), isfinite(rows)
    signs = rows.like(1) if rows.dtype in COMPLEX else select(rows < 0, -1, rows.like(1))
    ordinary = _divided_out(select(is_finite & ~is_zero, rows, signs), peers)
    zeros, lone_zero = peers.others(is_zero), peers.others(select(is_zero, rows, 0))  # 0, but it has a slope
    of_zeros = select(zeros.equals(0), 1, select(zeros.equals(1), lone_zero, 0))
    finite = chain(ordinary, of_zeros)  # 0 even if the ordinary ones overflow
    all_unbounded = peers.reduced(select(is_finite, 1, rows * signs), "multiply")
    other_unbounded = select(peers.others(isnan(rows)) > 0, math.nan, rows.like(math.inf))
    return select(peers.others(~is_finite) > 0, finite * select(is_finite, all_unbounded, other_unbounded), finite)


def _divided_out(x: Value, peers: _Peers) -> Value:
    """The same for finite elements that are not 0. A product out of range is taken without its most extreme factor."""
    product, sizes = peers.reduced(x, "multiply"), abs(stop_gradient(x))
    underflows = abs(product) < float(np.finfo(sizes.dtype).tiny)
    ranks, last = select(underflows, -sizes, sizes), extremes(int64)[1]
    places = iota(shape=(x.shape[0], *(1,) * (x.ndim - 1)), start=0)
    candidates = select(ranks.equals(peers.reduced(ranks, "maximum")), places, last)
    is_extreme = places.equals(peers.reduced(candidates, "minimum"))
    rest, extreme = (peers.reduced(select(flags, x, 1), "multiply") for flags in (~is_extreme, is_extreme))
    return select(underflows | ~isfinite(product), select(is_extreme, rest, rest * (extreme / x)), product / x)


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
