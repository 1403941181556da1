"""Sparse tensors, which are (indices, values, shape), and ragged ones, which are (splits, values)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from secant import ops, sparse
from secant.base.dtypes import DType, int64
from secant.base.errors import ModelError, ShapeError, UnsupportedError
from secant.base.sizes import hints, product
from secant.interop.common.checks import axis_of, one_each, require
from secant.interop.common.gather import gathered
from secant.interop.formats.tensorflow.ops.common import numbers, on_strings_too, size_tensor, tf_op
from secant.interop.formats.tensorflow.ops.elementwise import divide
from secant.interop.formats.tensorflow.ops.indexing import scatter_add
from secant.interop.formats.tensorflow.ops.layers import adjoint_of
from secant.interop.graph.op_table import Integers, Known, Sizes, Weight, elements
from secant.sparse.rows import splits_from
from secant.tensor import Tensor


@tf_op("SparseToDense")
@on_strings_too()
def to_dense(
    indices: Tensor, shape: Sizes, values: Tensor, default: Tensor, *, validate_indices: bool = True
) -> Tensor:
    dense = sparse.to_dense(indices, values, shape, default)
    if validate_indices and indices.ndim:
        strides = size_tensor([product(shape[axis + 1 :]) for axis in range(len(shape))])
        offsets = ops.sum(ops.reshape(indices, (indices.shape[0], len(shape))) * strides, axis=1)
        require(
            offsets > ops.pad(offsets, [(1, 0)], constant_values=-1)[:-1], "the indices are out of order or repeat."
        )
    return dense


@tf_op("SparseReshape", outputs=2)
def reshape(indices: Tensor, shape: Sizes, new_shape: Sizes) -> list[Tensor]:
    moved, sizes = sparse.reshape(indices, shape, new_shape)
    return [moved, size_tensor(sizes)]


@tf_op("SparseFillEmptyRows", outputs=4)
@on_strings_too(slice(1, 2))
def fill_empty_rows(indices: Tensor, values: Tensor, shape: Sizes, default: Tensor) -> list[Tensor]:
    return list(sparse.fill_empty_rows(indices, values, shape, default))


@tf_op("SparseReorder", outputs=2)
@on_strings_too(slice(1, 2))
def reorder(indices: Tensor, values: Tensor, shape: Tensor) -> list[Tensor]:
    order = np.lexsort(numbers(indices).T[::-1])
    return [ops.take(indices, order, axis=0), ops.take(values, order, axis=0)]


@tf_op("SparseConcat", outputs=3)
@on_strings_too(slice(1, 2))
def concat(*inputs: Tensor, concat_dim: int) -> list[Tensor]:
    """The inputs are all indices, then all values, then all shapes."""
    count = len(inputs) // 3
    indices, shapes = [numbers(x) for x in inputs[:count]], np.array([numbers(x) for x in inputs[2 * count :]])
    joined = np.arange(shapes.shape[1]) == axis_of(concat_dim, shapes.shape[1])
    starts = (np.cumsum(shapes, axis=0) - shapes) * joined
    places = np.concatenate([part + start for part, start in zip(indices, starts)])
    values = ops.concat(inputs[count : 2 * count])
    shape = ops.asarray(np.where(joined, shapes.sum(axis=0), shapes[0]))
    return [*reorder(ops.asarray(places), values, shape), shape]


@tf_op("SparseSlice", outputs=3)
def sparse_slice(indices: Tensor, values: Any, shape: Integers, start: Integers, size: Integers) -> list[Any]:
    places, sizes = numbers(indices) - start, np.clip(np.subtract(shape, start), 0, size)
    kept = np.flatnonzero(np.all((places >= 0) & (places < sizes), axis=1))
    return [ops.asarray(places[kept]), values[kept], ops.asarray(sizes)]


@tf_op("SparseTensorDenseAdd")
def add_to_dense(indices: Tensor, values: Tensor, shape: Tensor, dense: Tensor) -> Tensor:
    return scatter_add(dense, indices, values)


def _require_inside(indices: Tensor, shape: list[Any]) -> None:
    require((indices >= 0) & (indices < size_tensor(shape)), "an index lies outside the sparse tensor's shape.")


def _register_combination(name: str, combine: Callable[[Tensor, Tensor], Tensor]) -> None:
    @tf_op(name)
    def with_dense(indices: Tensor, values: Tensor, shape: Sizes, dense: Tensor) -> Tensor:
        """The new values. The dense tensor is read in place, since at the sparse one's shape it may be vast."""
        if dense.ndim > len(shape) or not all(n == m or n == 1 for n, m in zip(dense.shape[::-1], shape[::-1])):
            raise ShapeError(f"{hints(dense.shape)} does not broadcast to the sparse tensor's {hints(shape)}.")
        _require_inside(indices, shape)
        places = ops.minimum(indices[:, len(shape) - dense.ndim :], size_tensor(dense.shape) - 1)
        return combine(values, ops.gather_nd(dense, places) if dense.ndim else dense)


_register_combination("SparseDenseCwiseMul", ops.multiply)
_register_combination("SparseDenseCwiseDiv", divide)


def _register_reduction(name: str, fold: Callable[..., Tensor]) -> None:
    @tf_op(name)
    def reduction(indices: Tensor, values: Tensor, shape: Sizes, axes: Integers, *, keep_dims: bool = False) -> Tensor:
        """Only the stored values take part, and where there are none the result is 0."""
        _require_inside(indices, shape)
        folded = {axis_of(axis, len(shape)) for axis in axes}
        kept = [axis for axis in range(len(shape)) if axis not in folded]
        count: Any = product(shape[axis] for axis in kept)
        places = ops.zeros(values.shape, dtype=int64)
        for axis in kept:
            places = places * size_tensor(shape[axis]) + indices[:, axis]
        y = ops.where(ops.segment_sum(ops.ones_like(places), places, count) > 0, fold(values, places, count), 0)
        return ops.reshape(y, [1 if i in folded else size for i, size in enumerate(shape) if keep_dims or i in kept])


_register_reduction("SparseReduceSum", ops.segment_sum)
_register_reduction("SparseReduceMax", ops.segment_max)


@tf_op("SparseTensorDenseMatMul")
def matmul(
    indices: Tensor, values: Weight, shape: Sizes, dense: Weight, *, adjoint_a: bool = False, adjoint_b: bool = False
) -> Tensor:
    row, column = (1, 0) if adjoint_a else (0, 1)
    _require_inside(indices, shape)
    rows = gathered(adjoint_of(dense) if adjoint_b else dense, indices[:, column])
    count: Any = one_each(shape, 2, "a_shape")[row]
    return ops.segment_sum(rows * (ops.conj(values) if adjoint_a else values)[:, None], indices[:, row], count)


@tf_op("RaggedRange", outputs=2)
def ragged_range(starts: Tensor, limits: Tensor, deltas: Tensor, *, Tsplits: DType = int64) -> list[Tensor]:
    splits, values = sparse.ragged_range(starts, limits, deltas)
    return [ops.astype(splits, Tsplits), values]


@tf_op("RaggedGather", outputs=None)
@on_strings_too(slice(-1, None))
def ragged_gather(
    *inputs: Any, Tsplits: DType = int64, PARAMS_RAGGED_RANK: int = 1, OUTPUT_RAGGED_RANK: int = 1
) -> list[Any]:
    *splits, values, indices = inputs
    levels, picked = sparse.ragged_gather(splits, values, indices)
    return [*(ops.astype(level, Tsplits) for level in levels[len(levels) - OUTPUT_RAGGED_RANK :]), picked]


@tf_op("RaggedTensorToSparse", outputs=3)
def ragged_to_sparse(*inputs: Any, Tsplits: DType = int64, RAGGED_RANK: int = 1) -> list[Any]:
    *splits, values = inputs
    levels, inner = [numbers(level).astype(np.int64) for level in splits], list(map(int, values.shape[1:]))
    shape = [len(levels[0]) - 1, *(np.diff(level).max(initial=0) for level in levels), *inner]
    places = np.arange(shape[0])[:, None]
    counts: list[Any] = [*map(np.diff, levels), *inner]
    for lengths in counts:
        lengths = np.broadcast_to(lengths, len(places))
        rows = np.repeat(np.arange(len(places)), lengths)
        places = np.column_stack([places[rows], np.arange(len(rows)) - splits_from(lengths)[rows]])
    return [ops.asarray(places), values.reshape((values.size,)), ops.asarray(np.array(shape, np.int64))]


@tf_op("RaggedTensorToTensor")
@on_strings_too()
def ragged_to_dense(
    shape: Known,
    values: Tensor,
    default: Tensor,
    *partitions: Tensor,
    row_partition_types: tuple[str, ...],
    num_row_partition_tensors: int = 1,
) -> Tensor:
    levels: list[Any] = []
    count = 0  # the rows that the next partition cuts
    for kind, partition in zip(one_each(row_partition_types, len(partitions), "row_partition_types"), partitions):
        if kind == "FIRST_DIM_SIZE":
            count = int(numbers(partition))
        elif kind == "VALUE_ROWIDS":
            levels.append(np.searchsorted(numbers(partition), np.arange(count + 1)))
            count = int(partition.size)
        elif kind == "ROW_SPLITS":
            levels.append(partition)
            count = int(numbers(partition)[-1]) if "VALUE_ROWIDS" in row_partition_types else 0
        else:
            raise UnsupportedError(f"{kind} is not supported among row_partition_types.")
    sizes = elements(shape) if shape.ndim else [-1] * (len(levels) + values.ndim)
    if any(size not in (-1, own) for size, own in zip(sizes[len(levels) + 1 :], values.shape[1:], strict=True)):
        raise ModelError("the shape cannot change the axes that are not ragged.")
    return sparse.ragged_to_dense(levels, values, sizes[: len(levels) + 1], default)
