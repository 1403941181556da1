"""Reading and writing at coordinates that lie along the last axis of one array of indices."""

from secant.base.dtypes import ALL, NUMERIC
from secant.base.errors import ShapeError
from secant.base.sizes import Shape, hint, hints, must_equal, product
from secant.core.value import Value
from secant.ops._support.arguments import ShapeLike, as_int, as_shape, possible
from secant.ops._support.conversion import TensorLike, promoted, value_of
from secant.ops._support.definition import op
from secant.ops._support.selection import as_indices, from_front
from secant.ops._support.steps import filled, positions, size_value, without_axes
from secant.primitives.indexing import added_at, checked_indices, scatter, take
from secant.primitives.movement import slice_axis
from secant.primitives.rules import broadcast_to, reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["gather_nd", "scatter_nd", "tensor_scatter_add", "tensor_scatter_update"]


def flat_offsets(indices: Value, shape: Shape, op: str, batch_dims: int = 0, from_end: bool = True) -> Value:
    """Coordinates in the leading axes of `shape`, checked, as offsets into those axes merged."""
    if indices.ndim <= batch_dims or batch_dims + hint(indices.shape[-1]) > len(shape):
        raise ShapeError(
            f"the last axis of indices {hints(indices.shape)} holds coordinates, so it must exist and be no longer "
            f"than the {max(len(shape) - batch_dims, 0)} axes of {hints(shape[batch_dims:])}."
        )
    outer, last = indices.shape[:-1], indices.ndim - 1
    if not all(map(must_equal, outer[:batch_dims], shape)):
        raise ShapeError(f"x {hints(shape)} and indices {hints(indices.shape)} must share {batch_dims} leading sizes.")
    offsets = size_value(0)
    for axis, size in enumerate(shape[: batch_dims + int(indices.shape[-1])]):
        if axis < batch_dims:
            places = positions(outer, axis, indices.device)
        else:
            given = without_axes(slice_axis(indices, last, axis - batch_dims, 1), [last])
            places = from_front(checked_indices(given, size, axis, op, from_end), size)
        offsets = offsets * size_value(size) + places if axis else places
    return broadcast_to(offsets, outer)


def _merged(x: Value, count: int) -> Value:
    return reshape_to(x, (product(x.shape[:count]), *x.shape[count:]))


@op(tensorflow="GatherNd")
def gather_nd(x: TensorLike, indices: TensorLike, /, batch_dims: int = 0) -> Tensor:
    """The elements or slices of x at the coordinates that the last axis of `indices` holds.

    x and indices share their first `batch_dims` axes, and coordinates start after those.

    >>> sc.gather_nd([[1, 2], [3, 4]], [[1, 0], [0, 1]])
    Tensor([3, 2], dtype=int64)
    """
    value, places, shared = value_of(x, "x"), as_indices(indices, "indices"), as_int(batch_dims, "batch_dims", 0)
    return gathered_at(value, places, shared)


def gathered_at(x: Value, places: Value, batch_dims: int, from_end: bool = True) -> Tensor:
    offsets = flat_offsets(places, x.shape, "gather_nd", batch_dims, from_end)
    rows = _merged(x, batch_dims + int(places.shape[-1]))
    possible((*offsets.shape, *rows.shape[1:]))
    return wrap(take(rows, offsets, axis=0))


def scattered_at(x: Value, indices: TensorLike, updates: Value, op: str, add: bool, from_end: bool = True) -> Tensor:
    places = as_indices(indices, "indices")
    offsets = flat_offsets(places, x.shape, op, from_end=from_end)
    rows = _merged(x, int(places.shape[-1]))
    updates = broadcast_to(updates, possible((*offsets.shape, *rows.shape[1:])))
    written = added_at(rows, offsets, updates, 0) if add else scatter(rows, offsets, updates, axis=0, add=False)
    return wrap(reshape_to(written, x.shape))


@op(tensorflow="ScatterNd", method=False)
def scatter_nd(indices: TensorLike, updates: TensorLike, /, shape: ShapeLike) -> Tensor:
    """Zeros with `updates` added at the coordinates that the last axis of `indices` holds.

    >>> sc.scatter_nd([[3], [1], [3]], [10, 20, 30], (4,))
    Tensor([ 0, 20,  0, 40], dtype=int64)
    """
    (value,) = promoted({"updates": updates}, NUMERIC)
    return scattered_at(filled(as_shape(shape), 0, value.dtype, value.device), indices, value, "scatter_nd", add=True)


@op(tensorflow="TensorScatterUpdate")
def tensor_scatter_update(x: TensorLike, indices: TensorLike, updates: TensorLike, /) -> Tensor:
    """A copy of x in which what `gather_nd` would read is replaced. Of several writes to one place, the last stays.

    >>> sc.tensor_scatter_update([[1, 2], [3, 4]], [[1, 0]], [9])
    Tensor([[1, 2],
            [9, 4]], dtype=int64)
    """
    value, new = promoted({"x": x, "updates": updates}, ALL)
    return scattered_at(value, indices, new, "tensor_scatter_update", add=False)


@op(tensorflow="TensorScatterAdd")
def tensor_scatter_add(x: TensorLike, indices: TensorLike, updates: TensorLike, /) -> Tensor:
    """A copy of x with `updates` added to what `gather_nd` would read.

    >>> sc.tensor_scatter_add([1, 2], [[0], [0]], [10, 20])
    Tensor([31,  2], dtype=int64)
    """
    value, new = promoted({"x": x, "updates": updates}, NUMERIC)
    return scattered_at(value, indices, new, "tensor_scatter_add", add=True)
