"""Ops that pick, place, sort and search for elements."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from secant import ops
from secant.base import dtypes
from secant.base.dtypes import DType, int32, int64
from secant.base.errors import ModelError, ShapeError
from secant.base.sizes import Size, hints, must_reach, product
from secant.interop.common.checks import axis_of, one_each, only, require, require_shape
from secant.interop.common.gather import gathered, gathered_nd
from secant.interop.formats.tensorflow.ops.common import is_text, numbers, on_strings_too, size_tensor, tf_op
from secant.interop.formats.tensorflow.ops.strings import made_valid
from secant.interop.graph.op_table import Carried, Integers, Sizes, Weight
from secant.ops._support.coordinates import flat_offsets, scattered_at
from secant.tensor import Tensor, wrap

BadIndices = Literal["", "DEFAULT", "ERROR"]  # an index that is out of range raises

# Slices


@tf_op("Slice")
@on_strings_too()
def slice_by_sizes(x: Carried, begin: Sizes, sizes: Sizes) -> Tensor:
    index = []
    for whole, start, size in zip(x.shape, one_each(begin, x.ndim, "begin"), one_each(sizes, x.ndim, "size")):
        stop = whole if size == -1 else start + size
        if not (must_reach(start, 0) and must_reach(stop, start) and must_reach(whole, stop)):
            raise ShapeError(f"a slice of {hints(sizes)} that begins at {hints(begin)} is not within {hints(x.shape)}.")
        index.append(slice(start, stop))
    return x[tuple(index)]


def _index(
    begin: list[Size],
    end: list[Size],
    strides: list[int],
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Any:
    """The Python index that the masks stand for. Bit i of each tells about its item i."""
    items: list[Any] = []
    bounds = zip(begin, one_each(end, len(begin), "end"), one_each(strides, len(begin), "strides"))
    for i, (start, stop, step) in enumerate(bounds):
        if ellipsis_mask >> i & 1:
            items.append(...)
        elif new_axis_mask >> i & 1:
            items.append(None)
        elif shrink_axis_mask >> i & 1:
            items.append(start)
        else:
            items.append(slice(None if begin_mask >> i & 1 else start, None if end_mask >> i & 1 else stop, int(step)))
    return tuple(items)


@tf_op("StridedSlice")
@on_strings_too()
def strided_slice(
    x: Carried,
    begin: Sizes,
    end: Sizes,
    strides: Integers,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    return x[_index(begin, end, strides, begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)]


@tf_op("TensorStridedSliceUpdate")
@on_strings_too()
def update_slice(
    x: Tensor,
    begin: Sizes,
    end: Sizes,
    strides: Integers,
    value: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    y = ops.copy(x)
    y[_index(begin, end, strides, begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)] = value
    return y


@tf_op("StridedSliceGrad")
def spread_slice(
    shape: Sizes,
    begin: Sizes,
    end: Sizes,
    strides: Integers,
    value: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    y = ops.zeros(shape, dtype=value.dtype)
    y[_index(begin, end, strides, begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)] = value
    return y


# Gathering and scattering


@tf_op("GatherV2")
@on_strings_too()
def gather(x: Weight, indices: Tensor, axis: Integers, *, batch_dims: int = 0) -> Tensor:
    return gathered(x, indices, axis_of(only(axis, "the axis"), x.ndim), batch_dims)


@tf_op("Gather")
def gather_rows(x: Weight, indices: Tensor, *, validate_indices: bool = True) -> Tensor:
    return gather(x, indices, [0])


@tf_op("GatherNd")
def gather_nd(x: Any, indices: Tensor, *, bad_indices_policy: BadIndices = "", decodes: bool = False) -> Any:
    """TensorFlow.js `decodes` the strings on their way, so that U+FFFD takes the place of what is not UTF-8."""
    found: Any = on_strings_too()(gathered_nd)(x, indices)
    return made_valid(found) if decodes and is_text(found) else found


def _require_updates(x: Tensor, indices: Tensor, updates: Tensor) -> None:
    require_shape(updates, (*indices.shape[:-1], *x.shape[int(indices.shape[-1]) :]), "updates")


def _scattered(x: Tensor, indices: Tensor, updates: Tensor, add: bool) -> Tensor:
    _require_updates(x, indices, updates)
    return scattered_at(x.value, indices, ops.astype(updates, x.dtype).value, "scatter_nd", add, from_end=False)


@tf_op("ScatterNd")
def scatter_nd(indices: Tensor, updates: Tensor, shape: Sizes, *, bad_indices_policy: BadIndices = "") -> Tensor:
    if updates.dtype == dtypes.bool_:
        return scatter_nd(indices, ops.astype(updates, int32), shape) > 0
    return _scattered(ops.zeros(shape, dtype=updates.dtype), indices, updates, add=True)


@tf_op("TensorScatterUpdate")
@on_strings_too()
def scatter_update(x: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: BadIndices = "") -> Tensor:
    return _scattered(x, indices, updates, add=False)


@tf_op("TensorScatterAdd")
def scatter_add(x: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: BadIndices = "") -> Tensor:
    return _scattered(x, indices, updates, add=True)


@tf_op("TensorScatterSub")
def scatter_subtract(x: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: BadIndices = "") -> Tensor:
    return _scattered(x, indices, -updates, add=True)


def _register_scatter(name: str, fold: Callable[..., Tensor], combine: Callable[..., Tensor]) -> None:
    @tf_op(name)
    def scatter(x: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: BadIndices = "") -> Tensor:
        _require_updates(x, indices, updates)
        rows = wrap(flat_offsets(indices.value, x.shape, name, from_end=False))
        return combine(x, ops.reshape(fold(updates, rows, product(x.shape[: int(indices.shape[-1])])), x.shape))


_register_scatter("TensorScatterMax", ops.segment_max, ops.maximum)
_register_scatter("TensorScatterMin", ops.segment_min, ops.minimum)


@tf_op("OneHot")
@on_strings_too()
def one_hot(indices: Tensor, depth: Sizes, on: Tensor, off: Tensor, *, axis: int = -1) -> Tensor:
    classes: Any = only(depth, "depth")
    return ops.where(ops.one_hot(indices, classes, axis=axis, dtype=dtypes.bool_), on, off)


@tf_op("ReverseSequence")
@on_strings_too()
def reverse_sequence(x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int = 0) -> Tensor:
    rows = ops.moveaxis(x, (batch_dim, seq_dim), (0, 1))
    require((lengths >= 0) & (lengths <= size_tensor(rows.shape[1])), "a length is negative or exceeds the sequence.")
    steps, ends = ops.arange(rows.shape[1]), ops.astype(lengths, int64)[:, None]
    sources = ops.where(steps < ends, ends - 1 - steps, steps)
    return ops.moveaxis(ops.gather_nd(rows, sources[..., None], batch_dims=1), (0, 1), (batch_dim, seq_dim))


@tf_op("InvertPermutation")
def invert_permutation(x: Tensor) -> Tensor:
    inverse = _scattered(ops.full_like(x, -1), x[:, None], ops.arange(x.shape[0], dtype=x.dtype), add=False)
    require(inverse >= 0, "the input is no permutation: it has an index twice.")
    return inverse


@tf_op("UnravelIndex")
def unravel_index(indices: Tensor, shape: Sizes) -> Tensor:
    return ops.astype(ops.stack(ops.unravel_index(indices, shape)), indices.dtype)


@tf_op("DynamicPartition", outputs=None)
@on_strings_too()
def partition(x: Tensor, partitions: Tensor, *, num_partitions: int) -> list[Tensor]:
    which = numbers(partitions).ravel()
    if np.any((which < 0) | (which >= num_partitions)):
        raise ModelError(f"each partition must be from 0 to {num_partitions - 1}.")
    rows = ops.reshape(x, (which.size, *x.shape[partitions.ndim :]))
    return [ops.take(rows, np.flatnonzero(which == part), axis=0) for part in range(num_partitions)]


@tf_op("DynamicStitch", "ParallelDynamicStitch")
@on_strings_too()
def stitch(*inputs: Tensor) -> Tensor:
    """The first half of the inputs says where the rows of the second half go."""
    indices, parts = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    places = np.concatenate([numbers(index).ravel() for index in indices])
    if np.any(places < 0):
        raise ModelError(f"the index {places.min()} is negative.")
    rows = ops.concat([ops.reshape(x, (i.size, *x.shape[i.ndim :])) for i, x in zip(indices, parts, strict=True)])
    return ops.scatter(ops.zeros((places.max(initial=-1) + 1, *rows.shape[1:]), dtype=rows.dtype), places, rows)


# Sorting and searching


@tf_op("Where")
def where(condition: Tensor) -> Tensor:
    return ops.asarray(np.argwhere(numbers(condition)))


@tf_op("TopKV2", outputs=2)
def top_k(x: Tensor, k: Sizes, *, sorted: bool = True, index_type: DType = int32) -> list[Tensor]:
    count: Any = only(k, "k")
    values, indices = ops.topk(x, count)
    return [values, ops.astype(indices, index_type)]


@tf_op("TopK", outputs=2)
def top_k_by_attribute(x: Tensor, *, k: int, sorted: bool = True) -> list[Tensor]:
    return top_k(x, [k])


@tf_op("InTopKV2")
def in_top_k(scores: Tensor, targets: Tensor, k: Tensor) -> Tensor:
    valid = (targets >= 0) & (targets < scores.shape[1])
    own = ops.take_along_axis(scores, ops.where(valid, targets, 0)[:, None], axis=1)
    return valid & ops.all(ops.isfinite(scores), axis=1) & (ops.sum(scores > own, axis=1) < k)


@tf_op("NthElement")
def nth_element(x: Tensor, n: Integers, *, reverse: bool = False) -> Tensor:
    return ops.topk(x, only(n, "n") + 1, largest=reverse)[0][..., -1]


@tf_op("LowerBound")
def lower_bound(lines: Tensor, values: Tensor, *, out_type: DType = int32) -> Tensor:
    return ops.astype(ops.searchsorted(lines, values, side="left"), out_type)


@tf_op("UpperBound")
def upper_bound(lines: Tensor, values: Tensor, *, out_type: DType = int32) -> Tensor:
    return ops.astype(ops.searchsorted(lines, values, side="right"), out_type)


@tf_op("UniqueWithCountsV2", outputs=3)
@on_strings_too(slice(1))
def unique_slices_with_counts(x: Tensor, axis: Integers, *, out_idx: DType = int32) -> list[Tensor]:
    """In the order in which they first occur."""
    if not axis and x.ndim != 1:
        raise ShapeError(f"without an axis the input must be a vector, not {hints(x.shape)}.")
    cut = axis_of(only(axis or [0], "the axis"), x.ndim)
    slices = np.moveaxis(numbers(x), cut, 0)
    ranks: dict[Any, int] = {}
    keys = map(tuple, slices.reshape(len(slices), int(np.prod(slices.shape[1:]))).tolist())
    inverse = np.array([ranks.setdefault(key, len(ranks)) for key in keys], out_idx)
    _, firsts, counts = np.unique(inverse, return_index=True, return_counts=True)
    return [ops.take(x, firsts, axis=cut), ops.asarray(inverse), ops.asarray(counts.astype(out_idx))]


@tf_op("UniqueWithCounts", outputs=3)
def unique_with_counts(x: Tensor, *, out_idx: DType = int32) -> list[Tensor]:
    return unique_slices_with_counts(x, [], out_idx=out_idx)


@tf_op("UniqueV2", outputs=2)
def unique_slices(x: Tensor, axis: Integers, *, out_idx: DType = int32) -> list[Tensor]:
    return unique_slices_with_counts(x, axis, out_idx=out_idx)[:2]


@tf_op("Unique", outputs=2)
def unique(x: Tensor, *, out_idx: DType = int32) -> list[Tensor]:
    return unique_slices(x, [], out_idx=out_idx)


@tf_op("ListDiff", outputs=2)
@on_strings_too(slice(1))
def difference(x: Tensor, y: Tensor, *, out_idx: DType = int32) -> list[Tensor]:
    kept = np.flatnonzero(~np.isin(numbers(x), numbers(y)))
    return [ops.take(x, kept, axis=0), ops.asarray(kept.astype(out_idx))]
