"""Converting between coordinates, flat offsets and masks, and reading and writing at coordinates."""

import numpy as np

from secant.base.errors import ShapeError, TraceError
from secant.base.sizes import Shape, Size, hint, hints, must_equal, product
from secant.composites import searching
from secant.core.value import Value, from_host
from secant.interpreters.staging import known_elements
from secant.ops._support.arguments import as_shape, as_size, possible
from secant.ops._support.conversion import TensorLike
from secant.ops._support.selection import as_indices, from_front
from secant.ops._support.steps import positions, size_value, without_axes
from secant.primitives.elementwise import floor_divide, remainder
from secant.primitives.indexing import added_at, checked_indices, scatter, take
from secant.primitives.movement import on_device, slice_axis
from secant.primitives.rules import broadcast_to, reshape_to
from secant.tensor import Tensor, wrap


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


def unravelled(offsets: Value, shape: Shape) -> list[Value]:
    found = []
    for length in map(size_value, shape[:0:-1]):
        found.append(remainder(offsets, length))
        offsets = floor_divide(offsets, length)
    return [offsets, *reversed(found)]


def true_indices(mask: Value, size: Size | None) -> Value:
    """The indices at which a vector is true. Padding up to `size` holds the vector's length."""
    if size is None:
        known = known_elements(mask)
        if known is None:
            raise TraceError(
                "the size of the result depends on numbers that are being traced. Pass size=, to which the result "
                "is cut or padded, or keep the shape with sc.where."
            )
        return on_device(from_host(np.flatnonzero(known).astype(np.int64, copy=False)), mask.device)
    (size,) = as_shape(as_size(size, "size", least=0))
    return searching.true_indices(mask, size=size)


def _merged(x: Value, count: int) -> Value:
    return reshape_to(x, (product(x.shape[:count]), *x.shape[count:]))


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
