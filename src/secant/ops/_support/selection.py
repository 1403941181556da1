"""What an index means, by NumPy's rules, and how to read and write the elements that it selects.

Every index comes to the same steps. New axes are added; a strided region is cut; the axes that integers and arrays
pick from are brought together and merged into one; and one array of indices picks from that.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from secant.base import dtypes
from secant.base.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError, TraceError
from secant.base.sizes import (
    Shape,
    Size,
    Symbolic,
    ceil_divide,
    hint,
    hints,
    larger,
    must_equal,
    must_span,
    product,
    same,
    same_shape,
    settled,
    smaller,
)
from secant.core.value import Value, from_host
from secant.interpreters.staging import known_elements
from secant.ops._support.arguments import as_int, as_size, possible
from secant.ops._support.conversion import value_of
from secant.ops._support.steps import size_value
from secant.primitives import movement
from secant.primitives.elementwise import select
from secant.primitives.indexing import checked_indices, scatter, take
from secant.primitives.movement import inverse, permuted, replaced
from secant.primitives.rules import broadcast_shapes, broadcast_to, reshape_to

EVERYTHING = slice(None)


class BadIndexError(OutOfRangeError, DTypeError):
    """Something that cannot be an index was used as one. NumPy raises an IndexError for it, and Python a TypeError."""


class Span(NamedTuple):
    start: Size
    length: Size
    step: int = 1


def step_of(part: slice) -> int:
    step = 1 if part.step is None else as_int(part.step, "a slice's step")
    if step == 0:
        raise ArgumentError("a slice's step cannot be 0.")
    return step


def index_of(item: Size, size: Size, axis: int) -> Size:
    """An integer index, counted from the front."""
    index = item + size if item < 0 else item
    if not must_span(size, -item if item < 0 else item + 1):
        raise OutOfRangeError(f"index {hint(item)} is out of range for axis {axis}, whose size is {hint(size)}.")
    return index


def span_of(part: slice, size: Size) -> Span:
    """The elements of an axis that a slice visits. It is `slice.indices`, for sizes that may be symbolic."""
    step = step_of(part)
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(bound: Any, default: Size) -> Size:
        if bound is None:
            return default
        bound = as_size(bound, "a slice's start or stop")
        return larger(bound + size, low) if bound < 0 else smaller(bound, high)

    start, stop = clamped(part.start, low if step > 0 else high), clamped(part.stop, high if step > 0 else low)
    length = settled(ceil_divide(larger(stop - start if step > 0 else start - stop, 0), abs(step)))
    return Span(start if hint(length) else 0, length, step if hint(length) > 1 else 1)


def as_indices(indices: Any, name: str, accepts: frozenset[dtypes.DType] = dtypes.INTEGERS) -> Value:
    """An array of indices, not yet checked against an axis."""
    value = value_of(indices, name)
    if isinstance(indices, list | tuple | range) and not hint(value.size):
        return value.astype(dtypes.int64)
    if value.dtype not in accepts:
        raise BadIndexError(f"{name} must hold integers, not {value.dtype}. Use // for /, or convert with astype.")
    return value


def from_front(indices: Value, size: Size) -> Value:
    return select(indices < 0, indices + size_value(size), indices)


def is_mask(item: Any) -> bool:
    return isinstance(item, Value) and item.dtype == dtypes.bool_


def parse(key: Any) -> list[Any]:
    """The items of an index: None, slices, integers, Values of integers or bools, and exactly one Ellipsis."""
    items = [_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    ellipses = sum(item is ... for item in items)
    if ellipses > 1:
        raise OutOfRangeError("an index can hold only one `...`.")
    return items if ellipses else [*items, ...]


def _item(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer | Symbolic) and not isinstance(item, bool):
        return as_size(item, "an index")
    if isinstance(item, str | bytes):
        raise BadIndexError(f"an index is made of integers, slices, None, `...` and arrays, not text: {item!r:.60}")
    return as_indices(item, "an index", dtypes.EXACT)


def with_axes(items: list[Any], shape: Shape) -> list[tuple[Any, range]]:
    """Each item with the axes that it indexes."""
    widths = [0 if item is None or item is ... else item.ndim if is_mask(item) else 1 for item in items]
    spare = len(shape) - sum(widths)
    if spare < 0:
        raise OutOfRangeError(f"too many indices: {sum(widths)}, for a tensor of the shape {hints(shape)}.")
    placed, axis = [], 0
    for item, width in zip(items, widths):
        axes = range(axis, axis + (spare if item is ... else width))
        pairs = zip(item.shape, shape[axis:]) if is_mask(item) else ()
        if not all(same(own, 0) or must_equal(own, size) for own, size in pairs):  # a mask's empty axis fits any
            raise OutOfRangeError(
                f"a mask of the shape {hints(item.shape)} does not fit {hints(shape)} from axis {axis} on."
            )
        placed.append((item, axes))
        axis = axes.stop
    return placed


@dataclass
class _Axis:
    size: Size
    span: Span
    is_picked: bool = False  # by an integer or an array, so that it is not in the result
    indices: Value | None = None


class Selection:
    """The elements that the items of an index select from a tensor of some shape. `shape` is that of the result."""

    def __init__(self, items: list[Any], shape: Shape, op: str) -> None:
        items = _with_integers_as_arrays(items)
        self._axes = [new for item, axes in with_axes(items, shape) for new in _axes_of(item, axes, shape, op)]
        self._sizes = possible(tuple(axis.size for axis in self._axes))
        self._starts, self._lengths, self._steps = (tuple(axis.span[i] for axis in self._axes) for i in range(3))
        picked = [a for a, axis in enumerate(self._axes) if axis.is_picked]
        kept = [a for a, axis in enumerate(self._axes) if not axis.is_picked]
        self.shape: Shape = tuple(self._lengths[a] for a in kept)
        self.indices = _merged([axis for axis in self._axes if axis.indices is not None])
        if self.indices is None:
            return
        # The indices' own axes stand where they were written, or first if anything stood between them.
        places = [i for i, item in enumerate(items) if isinstance(item, int | Symbolic | Value)]
        self._at = at = picked[0] if places[-1] - places[0] < len(places) else 0
        self._order = (*kept[:at], *picked, *kept[at:])
        self._gathered = (*self.shape[:at], product(self._lengths[a] for a in picked), *self.shape[at:])
        self.shape = possible(replaced(self._gathered, at, *self.indices.shape))

    def read(self, x: Value) -> Value:
        if self.indices is None:
            return reshape_to(self._region_of(x), self.shape)
        return take(self._gather(self._region_of(x)), self.indices, axis=self._at)

    def write(self, x: Value, update: Value) -> Value:
        """x with the selected elements replaced. Of several writes to one element, the last stays."""
        update = broadcast_to(update, self.shape)
        if self.indices is not None:
            written = scatter(self._gather(self._region_of(x)), self.indices, update, axis=self._at, add=False)
            update = permuted(reshape_to(written, [self._lengths[a] for a in self._order]), inverse(self._order))
        update = reshape_to(update, self._lengths)
        if not self._is_whole():
            update = movement.update_slice(reshape_to(x, self._sizes), update, starts=self._starts, steps=self._steps)
        return reshape_to(update, x.shape)

    def write_in_place(self, array: np.ndarray, update: Value) -> None:
        """As `write`, into a host array, with an update that is concrete."""
        movement.broadcast.type_rule(update.type, self.shape)
        numbers: Any = known_elements(update)
        region = array.reshape(hints(self._sizes))[movement.region(self._starts, self._lengths, self._steps)]
        if self.indices is None:
            region[...] = np.broadcast_to(numbers, hints(self.shape)).reshape(region.shape)
        elif hint(product(self.shape)):
            picked = [hint(size) for size, axis in zip(self._lengths, self._axes) if axis.is_picked]
            indices: Any = known_elements(self.indices)
            places = np.unravel_index(indices % math.prod(picked), picked)
            region.transpose(self._order)[(*[EVERYTHING] * self._at, *places)] = numbers

    def _is_whole(self) -> bool:
        return same_shape(self._lengths, self._sizes) and set(self._steps) <= {1}

    def _region_of(self, x: Value) -> Value:
        x = reshape_to(x, self._sizes)
        return x if self._is_whole() else movement.slice(x, starts=self._starts, shape=self._lengths, steps=self._steps)

    def _gather(self, region: Value) -> Value:
        return reshape_to(permuted(region, self._order), self._gathered)


def _with_integers_as_arrays(items: list[Any]) -> list[Any]:
    """In `x[i, 3]` with a tensor i, the 3 joins the indices. Cutting out its column first would copy that column."""
    places = [i for i, item in enumerate(items) if isinstance(item, int | Symbolic | Value)]
    if not any(isinstance(item, Value) for item in items) or places[-1] - places[0] >= len(places):
        return items
    return [size_value(item) if isinstance(item, int) and abs(item) < 2**63 else item for item in items]


def _axes_of(item: Any, axes: range, shape: Shape, op: str) -> list[_Axis]:
    sizes = shape[axes.start : axes.stop] if axes or item is ... else (1,)  # None and a lone bool add an axis
    if item is None or item is ...:
        return [_Axis(size, Span(0, size)) for size in sizes]
    if is_mask(item):  # its axes are merged
        return [_Axis(product(sizes), Span(0, product(sizes)), True, _true_places(item))]
    (size,) = sizes
    if isinstance(item, slice):
        return [_Axis(size, span_of(item, size))]
    if isinstance(item, Value):
        return [_Axis(size, Span(0, size), True, checked_indices(item, size, axes.start, op))]
    return [_Axis(size, Span(index_of(item, size, axes.start), 1), True)]


def _true_places(mask: Value) -> Value:
    known = np.zeros(hints(mask.shape), bool) if same(mask.size, 0) else known_elements(mask)
    if known is None:
        raise TraceError(
            "the number of elements that a mask selects is not known while a function is traced. Keep the shape with "
            "sc.where(mask, x, 0), or assign a single number, as in x[mask] = 0."
        )
    return from_host(np.flatnonzero(known).astype(np.int64, copy=False))


def _merged(axes: list[_Axis]) -> Value | None:
    """One array of indices into these axes, merged."""
    arrays = [axis.indices for axis in axes if axis.indices is not None]
    if len(arrays) < 2:
        return arrays[0] if arrays else None
    try:
        possible(broadcast_shapes(*(array.shape for array in arrays)))
    except ShapeError as error:
        raise OutOfRangeError(f"the index arrays do not fit each other: {error}") from None
    merged = arrays[0]  # if it is negative then so is the sum, which counts from the end to the same element
    for array, axis in zip(arrays[1:], axes[1:]):
        merged = merged * size_value(axis.size) + from_front(array, axis.size)
    return merged
