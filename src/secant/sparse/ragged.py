"""Ragged tensors: rows of different lengths, laid end to end."""

from typing import Any

import numpy as np

from secant.base.dtypes import INTEGERS, REAL, float64, int64
from secant.base.errors import ArgumentError, OutOfMemoryError, ShapeError
from secant.base.sizes import Size, hints, settled
from secant.core.value import Value
from secant.interpreters.staging import known_elements
from secant.ops._support.arguments import ShapeLike, as_size, listed, possible
from secant.ops._support.conversion import TensorLike, promoted
from secant.ops._support.definition import op
from secant.ops._support.selection import as_indices
from secant.ops._support.steps import flattened, positions, size_value
from secant.primitives.elementwise import select
from secant.primitives.indexing import checked_indices, take
from secant.primitives.movement import concat, slice_axis, stop_gradient
from secant.primitives.rules import broadcast_shapes, broadcast_to, reshape_to
from secant.sparse.rows import (
    Rows,
    as_rows,
    as_splits,
    device_of,
    known,
    known_splits,
    on,
    picked,
    splits_from,
    with_default,
)
from secant.tensor import Tensor, wrap

__all__ = ["ragged_gather", "ragged_range", "ragged_to_dense"]


def _is_nested(splits: Any) -> bool:
    first = splits[0] if isinstance(splits, list | tuple) and splits else None
    return isinstance(first, list | tuple) or bool(getattr(first, "ndim", 0))


def _ragged(splits: Any, values: Any) -> tuple[list[tuple[Value, Size]], Rows]:
    """Each level's splits with the number of items that they cut, and the values."""
    levels, rows = (
        [as_splits(level, "splits") for level in (splits if _is_nested(splits) else [splits])],
        as_rows(values),
    )
    if not rows.ndim:
        raise ShapeError("values must have an axis that the splits cut, but is a single value.")
    return list(zip(levels, [*(level.size - 1 for level in levels[1:]), rows.shape[0]])), rows


def _expanded(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each item of rows with these lengths, its row and its place in that."""
    (total,) = possible((int(min(lengths.sum(dtype=float), 2.0**62)),))
    try:
        rows = np.repeat(np.arange(len(lengths)), lengths.astype(np.int64))
        return rows, np.arange(len(rows)) - splits_from(lengths)[rows]
    except MemoryError:
        raise OutOfMemoryError(f"there is not enough memory for a result of {total} elements.") from None


@op(namespace="sparse", tensorflow="RaggedRange")
def ragged_range(starts: TensorLike, limits: TensorLike, deltas: TensorLike = 1, /) -> tuple[Tensor, Tensor]:
    """A row `arange(start, limit, delta)` for each element of the three, which broadcast, as (splits, values).

    >>> sc.sparse.ragged_range([0, 5], [3, 7])
    (Tensor([0, 3, 5], dtype=int64), Tensor([0, 1, 2, 5, 6], dtype=int64))
    """
    given = promoted({"starts": starts, "limits": limits, "deltas": deltas}, REAL)
    shape, dtype, device = broadcast_shapes((1,), *(x.shape for x in given)), given[0].dtype, device_of(*given)
    if len(shape) != 1:
        raise ShapeError(f"starts, limits and deltas must be numbers or vectors, but broadcast to {hints(shape)}.")
    # Python's integers hold any difference exactly.
    exact = object if dtype in INTEGERS else float64
    first, last, step = (
        np.broadcast_to(known(stop_gradient(x), "the size of the result").astype(exact), int(shape[0])) for x in given
    )
    if np.any(step == 0) or not np.isfinite(np.array([first, last, step], float)).all():
        raise ArgumentError("starts, limits and deltas must be finite, and no delta can be 0.")
    with np.errstate(over="ignore"):
        lengths = np.maximum(-((first - last) // step) if dtype in INTEGERS else np.ceil((last - first) / step), 0)
    row, place = _expanded(lengths)
    wide = dtype if dtype in INTEGERS else float64
    start, _, delta = (take(broadcast_to(x.astype(wide), shape), on(device, row), axis=0) for x in given)
    return wrap(on(device, splits_from(lengths))), wrap((start + delta * on(device, place).astype(wide)).astype(dtype))


@op(namespace="sparse", tensorflow="RaggedGather")
def ragged_gather(splits: Any, values: Any, indices: TensorLike, /) -> tuple[Any, Any]:
    """The outermost rows at these indices, as (splits, values).

    Each axis of `indices` past the first adds a level of splits. The size of the result depends on the splits and
    the indices, so under `jit` they have to be constants.

    >>> sc.sparse.ragged_gather([0, 1, 3], [10, 20, 30], [1, 0])
    (Tensor([0, 2, 3], dtype=int64), Tensor([20, 30, 10], dtype=int64))
    """
    (levels, rows), places = _ragged(splits, values), as_indices(indices, "indices")
    device = device_of(rows, places, *(level for level, _ in levels))
    places = checked_indices(places, levels[0][0].size - 1, 0, "sparse.ragged_gather", from_end=False)
    chosen, shape = known(flattened(places), "the size of the result"), tuple(map(int, places.shape))
    found = [np.arange(np.prod(shape[:axis]) + 1) * shape[axis] for axis in range(1, len(shape))]
    for level, total in levels:
        bounds = known_splits(level, int(total), "splits")
        lengths = bounds[chosen + 1] - bounds[chosen]
        row, place = _expanded(lengths)
        chosen = bounds[chosen][row] + place
        found.append(splits_from(lengths))
    new = [wrap(on(device, bounds)) for bounds in found]
    return new if _is_nested(splits) or len(new) > 1 else new[0], picked(rows, on(device, chosen))


@op(namespace="sparse", tensorflow="RaggedTensorToTensor")
def ragged_to_dense(splits: Any, values: Any, /, shape: ShapeLike = None, default_value: Any = None) -> Any:
    """The rows cut to one length, or filled up to it with `default_value`: 0 or "" unless given.

    `shape` has the number of rows and a length for each level of splits. None or -1 is as much as the data needs, which
    under `jit` and `vmap` is known only for the number of rows.

    >>> sc.sparse.ragged_to_dense([0, 1, 3], [10, 20, 30])
    Tensor([[10,  0],
            [20, 30]], dtype=int64)
    """
    levels, rows = _ragged(splits, values)
    count, *widths = _wanted(shape, len(levels) + 1)
    device, outermost = device_of(rows, *(level for level, _ in levels)), levels[0][0].size - 1
    # At each level, the index of the item that each place of the result shows, or -1 for none.
    sources = positions(possible((outermost if count is None else count,)), 0, device)
    sources = select(sources < size_value(outermost), sources, -1)
    for (level, total), width in zip(levels, widths):
        if known_elements(level) is not None:
            known_splits(level, int(total), "splits")
        if width is None:
            width = int(np.diff(known(level, "the length of the rows", "Pass shape=.")).max(initial=0))
        bounds = checked_indices(level, total + 1, 0, "sparse.ragged_to_dense", from_end=False)
        # After the last row comes one that ends at 0, so that "none" has no items.
        ends = concat(slice_axis(bounds, 0, 1, bounds.size - 1), broadcast_to(size_value(0, int64), (1,)), axis=0)
        column = reshape_to(sources, (*sources.shape, 1))
        items = take(bounds, column, axis=0) + positions(possible((*sources.shape, width)), sources.ndim, device)
        sources = select(items < take(ends, column, axis=0), items, -1)
    possible((*sources.shape, *rows.shape[1:]))
    return picked(with_default(rows, default_value), sources)


def _wanted(shape: ShapeLike, rank: int) -> list[Size | None]:
    sizes = [None] * rank if shape is None else listed(shape)
    if len(sizes) != rank:
        raise ShapeError(f"shape must have {rank} sizes, for the rows and each level of splits, not {shape!r:.60}")
    given = [-1 if size is None else as_size(size, "each size in shape", -1) for size in sizes]
    return [None if size < 0 else settled(size) for size in given]
