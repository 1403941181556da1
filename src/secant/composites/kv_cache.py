"""Appending to a KV cache. It is one op so that a back end can recognise it, and append without copying the past."""

from secant.base.sizes import Size, same
from secant.core.primitive import Composite
from secant.core.value import ArrayType, Value
from secant.primitives.dynamic_slices import dynamic_update_slice
from secant.primitives.elementwise import select
from secant.primitives.movement import concat, iota, replaced
from secant.primitives.rules import common_dtype, full, reshape_to


def _append_type(past: ArrayType, new: ArrayType, starts: ArrayType, axis: int, size: Size, clears: bool) -> ArrayType:
    return ArrayType(replaced(past.shape, axis, size), common_dtype([past, new]))


def cache_append(past: Value, new: Value, starts: Value, axis: int, size: Size, clears: bool) -> Value:
    """`past`, grown with zeros to `size` along `axis`, with `new` written at each sequence's start.

    `starts` is int64 (batch, 1), and is trusted to keep `new` inside. With `clears`, all that follows `new` is zeros.
    """
    if clears:
        ones = (1,) * past.ndim
        positions = iota(shape=replaced(ones, axis, past.shape[axis]), start=0)
        past = select(positions < reshape_to(starts, replaced(ones, 0, past.shape[0])), past, 0)
    if not same(size, past.shape[axis]):
        past = concat(past, full(replaced(past.shape, axis, size - past.shape[axis]), 0, past.dtype), axis=axis)
    return dynamic_update_slice(past, new, starts, axes=(axis,))


append = Composite(cache_append, _append_type)
