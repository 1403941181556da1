"""Indices with a slice at a traced position, such as `cache[layer, :, at : at + n]`.

The block that the index touches is cut out with `dynamic_slice`, and the index is rewritten to apply to that block.
"""

from typing import Any, NamedTuple

from secant.base import dtypes
from secant.base.errors import DTypeError, OutOfRangeError, TraceError
from secant.base.sizes import Shape, Size, Symbolic, hint, must_span, same, settled
from secant.core.value import Value
from secant.interpreters.constant_offsets import fixed_difference
from secant.interpreters.staging import known_elements
from secant.ops._support.selection import EVERYTHING, from_front, index_of, span_of, step_of, with_axes
from secant.ops._support.steps import size_value
from secant.primitives.dynamic_slices import checked_start, dynamic_slice, dynamic_update_slice
from secant.primitives.elementwise import select
from secant.primitives.indexing import checked_indices
from secant.primitives.movement import concat
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor


class Block(NamedTuple):
    starts: Value
    axes: tuple[int, ...]
    shape: Shape
    items: list[Any]  # the index, relative to the block

    def read(self, x: Value) -> Value:
        return dynamic_slice(x, self.starts, axes=self.axes, shape=self.shape)

    def write(self, x: Value, block: Value) -> Value:
        return dynamic_update_slice(x, block, self.starts, axes=self.axes)


class _Range(NamedTuple):
    """The block along one axis."""

    start: Value
    length: Size
    item: Any


def traced_block(items: list[Any], shape: Shape, op: str) -> Block | None:
    """None unless one of the items is a slice with a traced bound."""
    if not any(map(_is_traced_slice, items)):
        return None
    ranges: dict[int, _Range] = {}
    relative = []
    for item, axes in with_axes(items, shape):
        found = _range_of(item, shape[axes.start], axes.start, op) if len(axes) == 1 else None
        ranges |= {axes.start: found} if found else {}
        relative.append(found.item if found else item)
    starts = [reshape_to(found.start, (1,)) for found in ranges.values()]
    lengths = tuple(ranges[axis].length if axis in ranges else size for axis, size in enumerate(shape))
    return Block(concat(*starts, axis=0) if starts[1:] else starts[0], tuple(ranges), lengths, relative)


def _is_traced(bound: Any) -> bool:
    return isinstance(bound, Tensor) and known_elements(bound.value) is None


def _is_traced_slice(item: Any) -> bool:
    return isinstance(item, slice) and (_is_traced(item.start) or _is_traced(item.stop))


def _range_of(item: Any, size: Size, axis: int, op: str) -> _Range | None:
    """None if the block takes the whole axis."""
    if _is_traced_slice(item):
        return _traced_range(item, size, axis, op)
    if isinstance(item, slice):
        start, length, step = span_of(item, size)
        return _Range(size_value(start), length, EVERYTHING) if step == 1 and not same(length, size) else None
    if isinstance(item, int | Symbolic):
        return _Range(size_value(index_of(item, size, axis)), 1, 0)
    if isinstance(item, Value) and not item.ndim:
        return _Range(from_front(checked_indices(item, size, axis, op), size), 1, 0)
    return None


def _traced_range(item: slice, size: Size, axis: int, op: str) -> _Range:
    step, bounds = step_of(item), (item.start, item.stop)
    low, high = (x.value if _is_traced(x) else None for x in (bounds if step > 0 else bounds[::-1]))
    for bound in filter(None, (low, high)):
        if bound.dtype not in dtypes.INTEGERS or bound.ndim:
            raise DTypeError(f"a slice's start or stop must be an integer, not a {bound.type}.")
    length = fixed_difference(high, low) if low and high else None
    if low is None or high is None or length is None or not must_span(length, 0):
        raise TraceError(
            "a slice's length decides the result's shape, so it cannot be traced. Write x[at : at + n], where only "
            "`at` is traced. To use the first n elements, mask the others, or list n in jit's static_argnums."
        )
    length = settled(length)
    # Going backwards, the stop is the element before the block. Python would count a stop of -1 from the end.
    covered = length + (step < 0)
    if not must_span(size, covered):
        raise OutOfRangeError(f"a slice of {hint(length)} does not fit axis {axis}, whose size is {hint(size)}.")
    low, high = low.astype(dtypes.int64), high.astype(dtypes.int64)
    if any(bound.dtype != dtypes.int64 for bound in bounds):  # a narrow bound may have wrapped around
        low = select((high - low).equals(size_value(length)), low, -1)
    start = checked_start(low, covered, size, axis, op)
    return _Range(start + 1 if step < 0 else start, length, slice(None, None, step))
