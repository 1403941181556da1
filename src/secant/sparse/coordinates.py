"""Sparse tensors as lists of coordinates. A coordinate that is negative or too large raises."""

from typing import Any, NamedTuple

import numpy as np

from secant.base.dtypes import int64
from secant.base.errors import ShapeError
from secant.base.sizes import Shape, hint, hints, must_equal, product
from secant.core.value import Value
from secant.ops import statistical
from secant.ops._support.arguments import ShapeLike, as_shape
from secant.ops._support.conversion import TensorLike, value_of
from secant.ops._support.coordinates import flat_offsets
from secant.ops._support.definition import op
from secant.ops._support.selection import as_indices
from secant.ops._support.steps import filled, positions, size_value
from secant.ops.manipulation.shapes import reshaped
from secant.primitives.elementwise import floor_divide, remainder
from secant.primitives.indexing import checked_indices, scatter, take
from secant.primitives.movement import concat
from secant.primitives.rules import broadcast_to, reshape_to
from secant.sparse.rows import Rows, as_rows, device_of, known, on, picked, with_default
from secant.tensor import Tensor, wrap

__all__ = ["fill_empty_rows", "reshape", "segment_mean", "segment_sum", "to_dense"]


def _coordinates(indices: TensorLike, shape: Shape, op: str) -> tuple[Value, Value]:
    """The coordinates as (n, rank), and their checked offsets in the dense tensor."""
    places = as_indices(indices, "indices")
    if places.ndim < 2 and (len(shape) == 1 or not hint(places.size)):
        places = reshape_to(places, (places.size, len(shape)))
    if places.ndim != 2 or not must_equal(places.shape[1], len(shape)):
        raise ShapeError(f"for the shape {hints(shape)}, indices must be (n, {len(shape)}), not {hints(places.shape)}.")
    return places, flat_offsets(places, shape, op, from_end=False)


def _one_each(values: Any, offsets: Value) -> Rows:
    rows = as_rows(values)
    if not rows.ndim:
        return broadcast_to(rows, offsets.shape) if isinstance(rows, Value) else rows.repeat(int(offsets.size))
    if rows.ndim != 1 or not must_equal(rows.size, offsets.size):
        raise ShapeError(
            f"values {hints(rows.shape)} must be one value, or one for each of {hint(offsets.size)} indices."
        )
    return rows


@op(namespace="sparse", tensorflow="SparseToDense")
def to_dense(indices: TensorLike, values: Any, shape: ShapeLike, /, default_value: Any = None) -> Any:
    """The dense form, in which the rest is `default_value`: 0 or "" unless given. Of equal indices, the last counts.

    >>> sc.sparse.to_dense([[0, 1], [1, 0]], [5, 7], (2, 2))
    Tensor([[0, 5],
            [7, 0]], dtype=int64)
    """
    sizes = as_shape(shape)
    _, offsets = _coordinates(indices, sizes, "sparse.to_dense")
    rows = _one_each(values, offsets)
    device = device_of(offsets, rows)
    nothing = filled((product(sizes),), -1, int64, device)
    sources = scatter(nothing, offsets, positions(offsets.shape, 0, device), axis=0, add=False)
    return picked(with_default(rows, default_value), reshape_to(sources, sizes))


@op(namespace="sparse", tensorflow="SparseReshape")
def reshape(indices: TensorLike, shape: ShapeLike, /, new_shape: ShapeLike) -> tuple[Tensor, Shape]:
    """The indices that the same values have in another shape, and that shape, with its -1 worked out.

    >>> sc.sparse.reshape([[1, 2]], (2, 3), (-1, 2))
    (Tensor([[2, 1]], dtype=int64), (3, 2))
    """
    old = as_shape(shape)
    new = reshaped(old, new_shape)
    if not must_equal(product(old), product(new)):
        raise ShapeError(f"the {hint(product(old))} elements of {hints(old)} cannot fill new_shape {hints(new)}.")
    places, offsets = _coordinates(indices, old, "sparse.reshape")
    column = reshape_to(offsets, (offsets.size, 1))
    columns = [
        remainder(floor_divide(column, size_value(product(new[axis + 1 :]))), size_value(size))
        for axis, size in enumerate(new)
    ]
    return wrap(concat(*columns, axis=1) if new else filled((offsets.size, 0), 0, int64, places.device)), new


class FilledRows(NamedTuple):
    indices: Tensor
    values: Any
    was_empty: Tensor  # for each row
    new_places: Tensor  # for each value that was given


@op(namespace="sparse", tensorflow="SparseFillEmptyRows")
def fill_empty_rows(indices: TensorLike, values: Any, shape: ShapeLike, /, default_value: Any = None) -> FilledRows:
    """Sorted by row, with `default_value` at the start of each empty row, as (indices, values, was_empty, new_places).

    The size of the result depends on the indices, so under `jit` they have to be constants.

    >>> filled = sc.sparse.fill_empty_rows([[1, 1]], [5], (2, 2), 9)
    >>> filled.indices.tolist(), filled.values.tolist()
    ([[0, 0], [1, 1]], [9, 5])
    """
    sizes = as_shape(shape)
    if not sizes:
        raise ShapeError("shape must have an axis of rows, but is ().")
    places, offsets = _coordinates(indices, sizes, "sparse.fill_empty_rows")
    rows, given = _one_each(values, offsets), known(places, "the size of the result").astype(np.int64)
    known(offsets, "the size of the result")  # under jit, this runs the check of their range
    was_empty = np.bincount(given[:, 0], minlength=int(sizes[0])) == 0
    added = np.pad(np.flatnonzero(was_empty)[:, None], ((0, 0), (0, len(sizes) - 1)))
    every = np.concatenate([given, added])
    order, device = np.argsort(every[:, 0], kind="stable"), device_of(places, rows)
    return FilledRows(
        wrap(on(device, every[order])),
        picked(with_default(rows, default_value), on(device, np.minimum(order, len(given)))),
        wrap(on(device, was_empty)),
        wrap(on(device, np.argsort(order)[: len(given)])),
    )


def _chosen(data: TensorLike, indices: TensorLike, op: str) -> Value:
    value, places = value_of(data, "data"), as_indices(indices, "indices")
    if not value.ndim or places.ndim != 1:
        raise ShapeError(
            f"data must have rows and indices be a vector, not {hints(value.shape)} and {hints(places.shape)}."
        )
    return take(value, checked_indices(places, value.shape[0], 0, op, from_end=False), axis=0)


@op(namespace="sparse", tensorflow="SparseSegmentSum")
def segment_sum(
    data: TensorLike, indices: TensorLike, segment_ids: TensorLike, /, num_segments: int | None = None
) -> Tensor:
    """`sc.segment_sum` of the rows `data[indices]`, such as the embeddings of each sentence's words.

    >>> sc.sparse.segment_sum([1, 10, 100], [2, 0, 0], [0, 0, 1])
    Tensor([101,   1], dtype=int64)
    """
    return statistical.segment_sum(_chosen(data, indices, "sparse.segment_sum"), segment_ids, num_segments)


@op(namespace="sparse", tensorflow="SparseSegmentMean")
def segment_mean(
    data: TensorLike, indices: TensorLike, segment_ids: TensorLike, /, num_segments: int | None = None
) -> Tensor:
    """`sc.segment_mean` of the rows `data[indices]`.

    >>> sc.sparse.segment_mean([1, 10, 100], [2, 0, 0], [0, 0, 1])
    Tensor([50.5,  1. ], dtype=float32)
    """
    return statistical.segment_mean(_chosen(data, indices, "sparse.segment_mean"), segment_ids, num_segments)
