"""Whether a cell's memory may be written in place. Values are immutable, so only if nothing else could notice."""

import sys
from typing import Any

import numpy as np

from secant.core.backend import deferred
from secant.core.cells import Cell, open_frames
from secant.core.value import Concrete, from_host

CACHE_LINE = 64


def _references(cell: Cell) -> list[int]:
    """How many hold the cell's value, its buffer, and each array that the buffer is a view of."""
    counts = [sys.getrefcount(cell._value)]
    holder = cell._value.buffer  # type: ignore[attr-defined]
    while holder is not None:
        counts.append(sys.getrefcount(holder))
        holder = getattr(holder, "base", None)
    return counts


def _references_of_a_sole_owner() -> list[int]:
    cell = Cell()
    cell._value = from_host(np.zeros(1))
    return _references(cell)


_ONE_VALUE, _ONE_ARRAY = _references_of_a_sole_owner()  # measured, since Python versions count differently


def exclusive_array(cell: Cell) -> np.ndarray | None:
    """The cell's own host array, ready to be written to, or None if anything else can still reach it."""
    if open_frames() or type(cell._value) is not Concrete or not isinstance(cell._value.buffer, np.ndarray):
        return None
    values, *arrays = _references(cell)
    if values != _ONE_VALUE or any(count != _ONE_ARRAY for count in arrays) or not cell._value.buffer.flags.writeable:
        return None
    # A new Value, since what was prepared from the old one is found by its identity.
    cell._value = Concrete(cell._value.type, cell._value.buffer, cell._value.device)
    return cell._value.buffer


def make_exclusive(cell: Cell) -> None:
    """Give a cell whose value is in host memory a copy of its own, unless nothing else can reach that memory."""
    if deferred.settle:
        deferred.settle()
    if exclusive_array(cell) is None:
        shared: Any = cell._value
        cell._value = Concrete(shared.type, aligned_copy(shared.buffer), shared.device)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    """On a cache line, since a vector that straddles two costs double."""
    memory = np.empty(array.nbytes + CACHE_LINE, np.uint8)
    copy = memory[-memory.ctypes.data % CACHE_LINE :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
