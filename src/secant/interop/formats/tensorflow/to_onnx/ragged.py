"""TensorFlow's ragged tensors, whose lengths only the running file knows."""

from collections.abc import Sequence
from typing import Any

from secant import ops, sparse
from secant.base.dtypes import INTEGERS, DType, int64
from secant.base.errors import UnsupportedError
from secant.interop.common.checks import require
from secant.interop.common.gather import gathered
from secant.interop.formats.onnx.export import data_dependent
from secant.interop.formats.tensorflow.ops.common import size_tensor
from secant.interop.formats.tensorflow.to_onnx.forms import WHEN_NEEDED, count_of, tf_form
from secant.tensor import Tensor


def _as_size(count: Tensor) -> Any:
    return data_dependent.known(data_dependent.as_sizes(count))[0]


def _splits(lengths: Tensor) -> Tensor:
    return ops.pad(ops.cumsum(ops.astype(lengths, int64)), [(1, 0)])


def _lengths(splits: Tensor) -> Tensor:
    return ops.astype(splits[1:] - splits[:-1], int64)


def _longest(splits: Tensor) -> Tensor:
    return ops.max(ops.pad(_lengths(splits), [(1, 0)]))


def _rows_and_places(splits: Tensor, total: Any) -> tuple[Tensor, Tensor]:
    """For each of the items that the splits cut, its row and its place in that."""
    splits = ops.astype(splits, int64)
    rows = ops.cumsum(ops.bincount(splits, length=total)) - 1
    return rows, ops.arange(total) - ops.take(splits, rows)


@tf_form("RaggedRange", table=WHEN_NEEDED)
def ragged_range(starts: Tensor, limits: Tensor, deltas: Tensor, *, Tsplits: DType = int64) -> list[Tensor]:
    starts, limits, deltas = ops.broadcast_arrays(*map(ops.atleast_1d, (starts, limits, deltas)))
    require(deltas != 0, "a delta is 0.")
    if starts.dtype in INTEGERS:
        lengths = -((ops.astype(starts, int64) - limits) // deltas)
    else:
        lengths = ops.ceil((limits - starts) / deltas)
    splits = _splits(ops.maximum(lengths, 0))
    rows, places = _rows_and_places(splits, _as_size(splits[-1]))
    values = ops.take(starts, rows) + ops.take(deltas, rows) * ops.astype(places, starts.dtype)
    return [ops.astype(splits, Tsplits), values]


@tf_form("RaggedGather", table=WHEN_NEEDED)
def ragged_gather(
    *inputs: Tensor, Tsplits: DType = int64, PARAMS_RAGGED_RANK: int = 1, OUTPUT_RAGGED_RANK: int = 1
) -> list[Tensor]:
    *levels, values, indices = inputs
    chosen, count, found = ops.ravel(indices), 1, []
    for outer, inner in zip(indices.shape, indices.shape[1:]):
        count *= outer
        found.append(ops.arange(count + 1) * size_tensor(inner))
    for level in levels:
        found.append(splits := _splits(gathered(_lengths(level), chosen)))
        rows, places = _rows_and_places(splits, _as_size(splits[-1]))
        chosen = ops.take(ops.take(level, chosen), rows) + places
    return [*(ops.astype(splits, Tsplits) for splits in found), gathered(values, chosen)]


@tf_form("RaggedTensorToSparse", table=WHEN_NEEDED)
def ragged_to_sparse(*inputs: Tensor, Tsplits: DType = int64, RAGGED_RANK: int = 1) -> list[Tensor]:
    *levels, values = inputs
    columns = [ops.arange(levels[0].size - 1)]
    for level, total in zip(levels, [*(level.size - 1 for level in levels[1:]), values.shape[0]]):
        rows, places = _rows_and_places(level, total)
        columns = [*(ops.take(column, rows) for column in columns), places]
    outer = [ops.reshape(column, (values.shape[0], *[1] * (values.ndim - 1))) for column in columns]
    inner = [
        ops.reshape(ops.arange(n), (n, *[1] * (values.ndim - 2 - axis))) for axis, n in enumerate(values.shape[1:])
    ]
    indices = ops.stack([ops.ravel(ops.broadcast_to(column, values.shape)) for column in (*outer, *inner)], axis=1)
    shape = [size_tensor(levels[0].size - 1), *map(_longest, levels), *map(size_tensor, values.shape[1:])]
    return [indices, ops.ravel(values), ops.stack(shape)]


@tf_form("RaggedTensorToTensor", table=WHEN_NEEDED)
def ragged_to_dense(
    shape: Tensor,
    values: Tensor,
    default: Tensor,
    *partitions: Tensor,
    row_partition_types: tuple[str, ...],
    num_row_partition_tensors: int = 1,
) -> Tensor:
    levels = _levels(row_partition_types, partitions)
    needed = [size_tensor(levels[0].size - 1), *map(_longest, levels)]
    stated = data_dependent.known(shape) if shape.ndim else [-1] * len(needed)
    sizes = []
    for axis, (size, own) in enumerate(zip(stated, needed)):
        if size is None:
            own = ops.where(shape[axis] < 0, own, ops.astype(shape[axis], int64))
        sizes.append(_as_size(own) if size is None or count_of(size) is None else size)
    return sparse.ragged_to_dense(list(map(data_dependent.opaque, levels)), values, sizes, default)


def _levels(kinds: Sequence[str], partitions: Sequence[Tensor]) -> list[Tensor]:
    """The partitions as row splits."""
    levels: list[Tensor] = []
    count = None  # the rows that the next partition cuts
    for kind, partition in zip(kinds, partitions, strict=True):
        if kind == "FIRST_DIM_SIZE":
            count = _as_size(partition)
        elif kind == "VALUE_ROWIDS":
            levels.append(_splits(ops.bincount(partition, length=_as_size(levels[-1][-1]) if count is None else count)))
            count = partition.size
        elif kind == "ROW_SPLITS":
            levels.append(partition)
            count = None
        else:
            raise UnsupportedError(f"{kind} is not supported among row_partition_types.")
    return levels
