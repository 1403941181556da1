"""Reading and writing a slice whose position is an operand, so that one program serves every position.

`starts` is int64, of the shape (*batch, len(axes)): the slice's first index along each of `axes`. Other axes are whole.
`batch` is the shape of none or more leading axes of x, each entry of which has a position of its own.
Both primitives trust the slice to lie inside x, so starts from outside pass through `checked_start`.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from secant.base.dtypes import int64
from secant.base.errors import current_place
from secant.base.sizes import Shape, Size, product
from secant.core.primitive import Primitive
from secant.core.registry import batchers
from secant.core.value import ArrayType, Typed, Value
from secant.primitives.indexing import Complaint, checked, scatter, take
from secant.primitives.movement import iota, replaced, slice_axis
from secant.primitives.rules import (
    Tangents,
    all_batched,
    broadcast_to,
    common_dtype,
    if_linear,
    linear,
    reshape_to,
    zeros_like,
)

Axes = tuple[int, ...]


def checked_start(start: Value, length: Size, size: Size, axis: int, op: str) -> Value:
    """An int64 start, if `length` elements from there lie inside an axis of this size. Otherwise the call raises."""
    complaint = Complaint("start", f"axis {axis}", op, current_place.get())
    return checked(start, low=0, high=size - length, complaint=complaint)


def _slice_type(x: ArrayType, starts: ArrayType, axes: Axes, shape: Shape) -> ArrayType:
    common_dtype([starts], frozenset({int64}))
    return ArrayType(shape, x.dtype)


def _slice_transpose(ct: Value, x: Typed, starts: Value, axes: Axes, shape: Shape) -> Tangents:
    return [dynamic_update_slice(zeros_like(x), ct, starts, axes=axes), None]


# The slice of x that has this shape.
dynamic_slice = Primitive("dynamic_slice", _slice_type)
linear(dynamic_slice, _slice_transpose)


@batchers.register("dynamic_slice")
def _slice_batch(operands: Sequence[Value], is_batched: Sequence[bool], axes: Axes, shape: Shape) -> Value:
    x, starts = operands
    axes, shape = tuple(axis + 1 for axis in axes), ((x if is_batched[0] else starts).shape[0], *shape)
    if not is_batched[0]:  # broadcasting x would copy it for each lane, and so would its gradient
        return slice_as_take(reshape_to(x, (1, *x.shape)), starts, axes, shape)
    return dynamic_slice(x, _lane_starts(starts, is_batched[1], shape[0]), axes=axes, shape=shape)


def _update_type(x: ArrayType, update: ArrayType, starts: ArrayType, axes: Axes) -> ArrayType:
    common_dtype([starts], frozenset({int64}))
    return ArrayType(x.shape, common_dtype([x, update]))


def _update_transpose(ct: Value, x: Typed, update: Typed, starts: Value, axes: Axes) -> Tangents:
    return [
        if_linear(x, lambda: dynamic_update_slice(ct, zeros_like(update), starts, axes=axes)),
        if_linear(update, lambda: dynamic_slice(ct, starts, axes=axes, shape=update.shape)),
        None,
    ]


# x with a slice replaced by `update`, which has the slice's shape.
dynamic_update_slice: Primitive = Primitive("dynamic_update_slice", _update_type)
linear(dynamic_update_slice, _update_transpose)


@batchers.register("dynamic_update_slice")
def _update_batch(operands: Sequence[Value], is_batched: Sequence[bool], axes: Axes) -> Value:
    x, update, _ = all_batched(operands, is_batched)
    starts = _lane_starts(operands[2], is_batched[2], x.shape[0])
    return dynamic_update_slice(x, update, starts, axes=tuple(axis + 1 for axis in axes))


def _lane_starts(starts: Value, is_batched: bool, lanes: Size) -> Value:
    return starts if is_batched or starts.ndim == 1 else broadcast_to(starts, (lanes, *starts.shape))


def slice_as_take(x: Value, starts: Value, axes: Axes, shape: Shape) -> Value:
    """`dynamic_slice`, for a target that has no kernel for it. An axis of x's batch may have the size 1."""
    if starts.ndim == len(axes) == 1:
        return take(x, starts + iota(shape=(shape[axes[0]],), start=0), axis=axes[0])
    return take(reshape_to(x, (x.size,)), _flat_indices(x.shape, starts, axes, shape), axis=0)


def update_as_scatter(x: Value, update: Value, starts: Value, axes: Axes) -> Value:
    """`dynamic_update_slice`, for a target that has no kernel for it."""
    if starts.ndim == len(axes) == 1:
        return scatter(x, starts + iota(shape=(update.shape[axes[0]],), start=0), update, axis=axes[0], add=False)
    indices = _flat_indices(x.shape, starts, axes, update.shape)
    return reshape_to(scatter(reshape_to(x, (x.size,)), indices, update, axis=0, add=False), x.shape)


def _flat_indices(whole: Shape, starts: Value, axes: Axes, shape: Shape) -> Value:
    """For each element of the slice, its index in the flattened whole."""
    batch, ones = starts.shape[:-1], (1,) * len(shape)
    terms = []
    for axis, count in enumerate(whole[: len(batch)] + shape[len(batch) :]):
        index = iota(shape=replaced(ones, axis, count), start=0)
        if axis in axes:
            index += reshape_to(slice_axis(starts, len(batch), axes.index(axis), 1), batch + ones[len(batch) :])
        terms.append(index * iota(shape=(), start=product(whole[axis + 1 :])))
    return sum(terms[1:], terms[0])


def numpy_indices(starts: np.ndarray, axes: Axes, shape: Sequence[int]) -> Iterator[tuple[Any, Any]]:
    """For each entry of the batch, NumPy's index of it in the slice, and of its slice in x."""
    for entry in np.ndindex(*starts.shape[:-1]):
        first = dict.fromkeys(range(len(entry), len(shape)), 0) | dict(zip(axes, starts[entry].tolist()))
        yield entry, (*entry, *(slice(start, start + shape[axis]) for axis, start in first.items()))
