"""Deleting and inserting slices along an axis. The places shape the result, so they cannot be traced."""

from typing import Any

import numpy as np

from secant.base.errors import DTypeError, OutOfRangeError, ShapeError
from secant.base.sizes import hints
from secant.core.value import Value, from_host
from secant.ops._support.arguments import plain
from secant.ops._support.conversion import TensorLike, promoted, value_of
from secant.ops._support.definition import op
from secant.ops._support.steps import along_axis
from secant.primitives.indexing import take
from secant.primitives.movement import concat, permuted, replaced
from secant.primitives.rules import broadcast_to, reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["delete", "insert"]


def _places(indices: Any, size: int, last: int) -> np.ndarray:
    """Integers, a slice or a mask, as places from the front."""
    if isinstance(indices, slice):
        return np.arange(size)[indices]
    places = np.asarray(plain(indices))
    if places.dtype == bool and places.shape == (size,):
        return np.flatnonzero(places)
    if places.size and places.dtype.kind not in "iu":
        raise DTypeError(f"indices must be integers, a slice or a mask of {size} bools, not {indices!r:.60}")
    if (outside := places[(places < -size) | (places > last)]).size:
        raise OutOfRangeError(f"index {outside[0]} is out of range for an axis whose size is {size}.")
    return np.where(places < 0, places + size, places).astype(np.int64)


@op(method=False)
def delete(x: TensorLike, /, indices: Any, axis: int | None = None) -> Tensor:
    """x without the slices at these indices along an axis. With None, x is flattened first.

    >>> sc.delete([10, 20, 30], 1)
    Tensor([10, 30], dtype=int64)
    """
    value, axis = along_axis(value_of(x, "x"), axis)
    stays = np.ones(size := int(value.shape[axis]), bool)
    stays[_places(indices, size, size - 1)] = False
    return wrap(take(value, from_host(np.flatnonzero(stays).astype(np.int64)), axis=axis))


@op(method=False)
def insert(x: TensorLike, /, indices: Any, values: TensorLike, axis: int | None = None) -> Tensor:
    """x with `values` before these indices along an axis. With None, x is flattened first. The dtypes are promoted.

    >>> sc.insert([[1, 2], [3, 4]], 0, 9, axis=1)
    Tensor([[9, 1, 2],
            [9, 3, 4]], dtype=int64)
    """
    value, new = promoted({"x": x, "values": values})
    value, axis = along_axis(value, axis)
    places = _places(indices, size := int(value.shape[axis]), size)
    if places.ndim > 1:
        raise ShapeError(f"indices must be one index or a vector of them, but has the shape {places.shape}.")
    new = _as_slices(new, value, axis, is_one_index=not places.ndim)
    count = int(new.shape[axis]) if places.size == 1 else places.size
    sources = np.insert(np.arange(size, dtype=np.int64), places.reshape(-1), size + np.arange(count))
    joined = concat(value, broadcast_to(new, replaced(value.shape, axis, count)), axis=axis)
    return wrap(take(joined, from_host(sources), axis=axis))


def _as_slices(new: Value, x: Value, axis: int, is_one_index: bool) -> Value:
    if new.ndim > x.ndim:
        raise ShapeError(f"values {hints(new.shape)} must not have more axes than x {hints(x.shape)}.")
    new = reshape_to(new, (1,) * (x.ndim - new.ndim) + new.shape)
    # As in NumPy, at a single index the first axis of the values lists the slices.
    return permuted(new, [*range(1, axis + 1), 0, *range(axis + 1, x.ndim)]) if is_one_index else new
