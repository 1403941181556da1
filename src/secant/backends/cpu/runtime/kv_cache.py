"""The memory of KV caches that a caller feeds back: each step's cache is a prefix of one array with room to grow.

A step only writes beyond the prefix of every earlier one, so those keep their values. Only one step can extend a
cache. Any other that is given the same cache, on any thread, starts an array of its own.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from secant.backends.cpu.runtime.allocator import allocator_for, in_small_pages
from secant.core.value import ArrayType, Concrete


class Prefix(NamedTuple):
    """Sequence b of the batch is `storage[b]` up to `ends[b]` along `axis`, and zeros from there on."""

    storage: np.ndarray
    axis: int
    ends: list[int]
    right_to_append: list[bool]  # whoever pops its one item may write beyond the ends, where all is still zeros


class KvCache(Concrete):
    """A result that is likely to be fed back. If it has a prefix, its dense buffer is made when something reads it."""

    prefix: Prefix | None = None

    @classmethod
    def of(cls, type: ArrayType, prefix: Prefix, device: str | None) -> "KvCache":
        cache = cls.__new__(cls)
        cache.type, cache.prefix, cache.device = type, prefix, device
        return cache

    def __getattr__(self, name: str) -> Any:
        if name != "buffer" or self.prefix is None:
            raise AttributeError(name)
        self.buffer = _copy_of(self.prefix.storage, self.prefix.axis, self.prefix.ends, self.type)
        return self.buffer


def reserve(past: KvCache, storage: ArrayType, axis: int, starts: list[int], length: int, clears: bool) -> Prefix:
    """Memory of the type `storage` that holds the past, and in which `length` rows may be written at the starts.
    The prefix that it returns is valid once they are."""
    prefix = past.prefix if past.prefix and past.prefix.axis == axis else None
    stops = [start + length for start in starts]
    if prefix and prefix.storage.shape == storage.shape and all(map(operator.ge, starts, prefix.ends)):
        try:
            prefix.right_to_append.pop()  # atomic
            return Prefix(prefix.storage, axis, stops, [True])
        except IndexError:
            pass
    if prefix:
        source, kept = prefix.storage, prefix.ends
    else:
        source = past.buffer
        kept = [source.shape[axis]] * len(starts) if clears else _ends_of_nonzeros(source, axis)
    kept = list(map(min, kept, starts)) if clears else kept
    return Prefix(_copy_of(source, axis, kept, storage), axis, list(map(max, kept, stops)), [True])


def _ends_of_nonzeros(array: np.ndarray, axis: int) -> list[int]:
    """Bytes are compared, so that -0.0 counts."""
    as_bytes = array.view(np.uint8).reshape(*array.shape, array.itemsize)
    is_used = as_bytes.any(axis=tuple(other for other in range(1, as_bytes.ndim) if other != axis))
    return np.max(is_used * np.arange(1, array.shape[axis] + 1), axis=1, initial=0).tolist()


def _copy_of(source: np.ndarray, axis: int, ends: Sequence[int], type: ArrayType) -> np.ndarray:
    """An array of this type with each sequence of the source up to its end, and then zeros."""
    nbytes = math.prod(type.shape) * type.dtype.itemsize
    # Fresh pages are zeros, and cost nothing until they are touched.
    is_mostly_empty = nbytes > 0 and 2 * sum(ends) < len(ends) * type.shape[axis]
    copy = np.ndarray(*type, in_small_pages(nbytes)) if is_mostly_empty else allocator_for(type)()
    into, out_of = copy.swapaxes(1, axis), source.swapaxes(1, axis)
    for sequences, end in enumerate(ends) if len(set(ends)) != 1 else [(slice(None), ends[0])]:
        into[sequences, :end] = out_of[sequences, :end]
        if not is_mostly_empty:
            into[sequences, end:] = 0
    return copy
