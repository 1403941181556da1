"""Reductions along axes and by segment, running totals, and counts."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from secant import ops
from secant.base import dtypes
from secant.base.dtypes import DType, int32, int64
from secant.base.errors import ShapeError
from secant.base.sizes import hints
from secant.interop.common.checks import axis_of, only, require
from secant.interop.common.gather import gathered
from secant.interop.common.integer_division import mean_in_kind, truncated_quotient
from secant.interop.formats.tensorflow.ops.common import along, size_tensor, tf_op
from secant.interop.graph.op_table import Integers, Sizes, Weight
from secant.ops.linalg.norms import vector_norm
from secant.tensor import Tensor

Reduce = Callable[[Tensor, tuple[int, ...], bool], Tensor]  # (x, axes, whether they are kept)


def _extreme(reduce: Reduce, end: int) -> Reduce:
    """A maximum or minimum. That of no elements is the opposite end of the dtype's range."""

    def extreme(x: Tensor, axes: tuple[int, ...], keep: bool) -> Tensor:
        if all(x.shape[axis] != 0 for axis in axes):
            return reduce(x, axes, keep)
        return ops.full(ops.sum(x, axes, keep).shape, dtypes.extremes(x.dtype)[end], dtype=x.dtype)

    return extreme


REDUCTIONS: dict[str, Reduce] = {
    "All": ops.all,
    "Any": ops.any,
    "EuclideanNorm": lambda x, axes, keep: vector_norm(x, axis=axes, keepdims=keep),
    "Max": _extreme(ops.max, 0),
    "Mean": mean_in_kind,
    "Min": _extreme(ops.min, 1),
    "Prod": lambda x, axes, keep: ops.prod(x, axes, keep, dtype=x.dtype),
    "Sum": lambda x, axes, keep: ops.sum(x, axes, keep, dtype=x.dtype),
}


def _register_reduction(name: str, reduce: Reduce) -> None:
    @tf_op(name)
    def reduction(x: Tensor, axes: Integers, *, keep_dims: bool = False) -> Tensor:
        return ops.astype(reduce(x, tuple({axis_of(axis, x.ndim) for axis in axes}), keep_dims), x.dtype)


for _name, _reduce in REDUCTIONS.items():
    _register_reduction(_name, _reduce)


def _without_nan(x: Tensor, instead: float) -> Tensor:
    """TensorFlow's search passes over NaN, where NumPy's stops at it."""
    return ops.where(ops.isnan(x), instead, x) if x.dtype in dtypes.FLOATS else x


@tf_op("ArgMax")
def argmax(x: Tensor, axis: Integers, *, output_type: DType = int64) -> Tensor:
    return ops.astype(ops.argmax(_without_nan(x, -math.inf), only(axis, "dimension")), output_type)


@tf_op("ArgMin")
def argmin(x: Tensor, axis: Integers, *, output_type: DType = int64) -> Tensor:
    return ops.astype(ops.argmin(_without_nan(x, math.inf), only(axis, "dimension")), output_type)


@tf_op("L2Loss")
def half_sum_of_squares(x: Tensor) -> Tensor:
    return ops.sum(x * x) / 2


def _register_running(name: str, accumulate: Callable[..., Tensor]) -> None:
    @tf_op(name)
    def running(x: Tensor, axis: Integers, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
        line = axis_of(only(axis, "the axis"), x.ndim)
        y = accumulate(ops.flip(x, line) if reverse else x, axis=line, dtype=x.dtype, include_initial=exclusive)
        y = along(y, line, 0, x.shape[line])
        return ops.flip(y, line) if reverse else y


_register_running("Cumsum", ops.cumulative_sum)
_register_running("Cumprod", ops.cumulative_prod)

# Segments


def _members(data: Tensor, ids: Tensor, count: Any) -> Tensor:
    """The size of each segment, shaped to broadcast over its row."""
    sizes = ops.segment_sum(ops.ones_like(ids, dtype=int64), ids, count)
    return ops.reshape(sizes, (sizes.size, *[1] * (data.ndim - ids.ndim)))


def _segment_mean(data: Tensor, ids: Tensor, count: Any) -> Tensor:
    if data.dtype not in dtypes.INTEGERS:
        return ops.segment_mean(data, ids, count)
    means = truncated_quotient(ops.segment_sum(data, ids, count), ops.maximum(_members(data, ids, count), 1))
    return ops.astype(means, data.dtype)


def _segment_sum_by_root(data: Tensor, ids: Tensor, count: Any) -> Tensor:
    members = ops.astype(ops.maximum(_members(data, ids, count), 1), data.dtype)
    return ops.segment_sum(data, ids, count) * ops.rsqrt(members)


def _ascending(ids: Tensor) -> Tensor:
    require(ids >= ops.pad(ids, [(1, 0)])[:-1], "the segment ids must be sorted, and none may be negative.")
    return ids


def _register_segments(kind: str, fold: Callable[..., Tensor]) -> None:
    """The two forms differ in what an empty segment has for its maximum and minimum."""
    is_extreme = kind in ("Max", "Min")

    def unsorted(data: Tensor, ids: Tensor, count: Sizes) -> Tensor:
        y = fold(data, ids, only(count, "num_segments"))
        if not is_extreme or data.dtype not in dtypes.FLOATS:
            return y
        largest = float(ops.finfo(data.dtype).max)
        return ops.maximum(y, -largest) if kind == "Max" else ops.minimum(y, largest)

    @tf_op(f"Segment{kind}")
    def in_order(data: Tensor, ids: Tensor) -> Tensor:
        y = fold(data, _ascending(ids), None)
        return ops.where(_members(data, ids, y.shape[0]) > 0, y, 0) if is_extreme else y

    if kind != "Mean":
        tf_op(f"UnsortedSegment{kind}")(unsorted)


def _register_sparse_segments(kind: str, fold: Callable[..., Tensor]) -> None:
    @tf_op(f"SparseSegment{kind}", f"SparseSegment{kind}WithNumSegments")
    def of_chosen_rows(
        data: Weight, indices: Tensor, ids: Tensor, count: Sizes | None = None, *, sparse_gradient: bool = False
    ) -> Tensor:
        return fold(gathered(data, indices), _ascending(ids), None if count is None else only(count, "num_segments"))


_FOLDS: dict[str, Callable[..., Tensor]] = {"Sum": ops.segment_sum, "Mean": _segment_mean}
for _kind, _fold in (_FOLDS | {"Prod": ops.segment_prod, "Max": ops.segment_max, "Min": ops.segment_min}).items():
    _register_segments(_kind, _fold)
for _kind, _fold in (_FOLDS | {"SqrtN": _segment_sum_by_root}).items():
    _register_sparse_segments(_kind, _fold)

# Counts


@tf_op("Bincount")
def bincount(x: Tensor, size: Sizes, weights: Tensor) -> Tensor:
    """Empty weights count as ones, and give the result its dtype."""
    length: Any = only(size, "size")
    return ops.astype(ops.bincount(x, None if weights.size == 0 else weights, length=length), weights.dtype)


@tf_op("DenseBincount")
def bincount_by_row(x: Tensor, size: Sizes, weights: Tensor, *, binary_output: bool = False) -> Tensor:
    if x.ndim > 2:
        raise ShapeError(f"the input must be a vector or a matrix, not {hints(x.shape)}.")
    if binary_output:
        counts = bincount_by_row(x, size, ops.zeros(0, dtype=int64))
        return ops.astype(counts > 0, weights.dtype)
    if x.ndim < 2:
        return bincount(x, size, weights)
    rows, width = x.shape[0], only(size, "size") + 1  # the last bin of each row takes what is too large
    bins = ops.where(x < 0, x, ops.minimum(x, size_tensor(width - 1)) + ops.arange(rows)[:, None] * width)
    return ops.reshape(bincount(bins, [rows * width], weights), (rows, width))[:, :-1]


@tf_op("HistogramFixedWidth")
def histogram(x: Tensor, limits: Tensor, bins: Integers, *, dtype: DType = int32) -> Tensor:
    count, wide, ends = only(bins, "nbins"), ops.astype(x, np.float64), ops.astype(limits, np.float64)
    require(ends[0] < ends[1], "the range must end above its start.")
    places = ops.clip((wide - ends[0]) / ((ends[1] - ends[0]) / count), 0, count - 1)
    return ops.astype(ops.bincount(ops.astype(places, int64), length=count), dtype)
