"""Whether a cell's memory may be written in place. Values are immutable, so only if nothing else could notice."""

import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from itertools import filterfalse
from typing import Any, TypeVar

import numpy as np

from secant.base.caching import compiling
from secant.core.backend import DEFAULT_DEVICE, backend_of, deferred
from secant.core.cells import Cell, holding, open_frames
from secant.core.observing import observers
from secant.core.registry import overridden
from secant.core.released import release
from secant.core.strided import dense
from secant.core.tracing import running
from secant.core.value import Concrete, from_host

Result = TypeVar("Result")

CACHE_LINE = 64


def _references(cell: Cell) -> tuple[int, int]:
    """How many hold the cell's value, and the most that hold its buffer or an array that the buffer is a view of."""
    holder, most = cell._value.buffer, 0  # type: ignore[attr-defined]
    while holder is not None:
        if (count := sys.getrefcount(holder)) > most:
            most = count
        holder = getattr(holder, "base", None)
    return sys.getrefcount(cell._value), most


_SOLE_OWNER = _references(holding(from_host(np.zeros(1))))  # measured, since Python versions count differently


def owns_its_memory(value: Concrete) -> bool:
    """Whether dropping the value's buffer would free that."""
    return _references(holding(value))[1] == _SOLE_OWNER[1]


def _claim(cell: Cell) -> bool:
    """Whether the cell alone can reach its memory. If so it gets a new Value, since prepacked weights are cached by
    the identity of the old one."""
    if (type(cell._value) is not Concrete or _references(cell) != _SOLE_OWNER) and not _part_from_views(cell):
        return False
    value: Any = cell._value
    if isinstance(buffer := value.buffer, np.ndarray) and not buffer.flags.writeable:
        return False
    cell._value = Concrete(value.type, buffer, value.device)
    return True


def _part_from_views(cell: Cell) -> bool:
    """Copy out the cell's value if it is a lazy view, or else its own views. Whether that leaves it the sole owner."""
    if type(dense(cell._value)) is not Concrete:
        return False
    if (views := getattr(cell._value, "views", None)) and _references(cell)[0] == _SOLE_OWNER[0]:
        views.copy_out_if_cheaper()
    return _references(cell) == _SOLE_OWNER


def overwriting(cell: Cell) -> AbstractContextManager[None]:
    """A block that ends by assigning the cell. If it alone holds memory on a device, that may be written in place."""
    if running or type(cell._value) is not Concrete or _references(cell) != _SOLE_OWNER:
        return nullcontext()
    value = cell._value
    return nullcontext() if isinstance(value.buffer, np.ndarray) else backend_of[value.device].overwriting(value.buffer)


def can_write_now(cell: Cell) -> bool:
    """Whether it is on the CPU, and no transform, tool, user's kernel or pending check has to see a write."""
    return not (running or observers or overridden or deferred.settle) and cell._value.device == DEFAULT_DEVICE


def exclusive_array(cell: Cell) -> np.ndarray | None:
    """The cell's own host array, ready to be written to, or None if anything else can still reach it."""
    is_on_host = isinstance(getattr(cell._value, "buffer", None), np.ndarray)
    return cell._value.buffer if is_on_host and not open_frames() and _claim(cell) else None  # type: ignore[attr-defined]


def write_atomically(cell: Cell, write: Callable[[Any], Result]) -> Result:
    """Call `write` with a private cell that has taken over the value of this one, which is on the CPU.

    Meanwhile the cell holds a released Value. So a thread that reads it waits for the lock, and then gets the whole
    result and not a half-written array.
    """
    with compiling:
        private: Any = object.__new__(type(cell))
        release(stand_in := Concrete(cell._value.type, None, DEFAULT_DEVICE), lambda: private._value.buffer)
        private._value, cell._value = cell._value, stand_in
        try:
            return write(private)
        finally:
            if cell._value is stand_in:  # unless another thread has assigned it
                cell._value = private._value


def make_exclusive(cells: Iterable[Cell]) -> None:
    """Give cells copies of their own, unless nothing else can reach their memory."""
    if deferred.settle:
        deferred.settle()
    for cell in filterfalse(_claim, cells):
        shared: Any = cell._value
        copy = aligned_copy if isinstance(shared.buffer, np.ndarray) else backend_of[shared.device].copy
        cell._value = Concrete(shared.type, copy(shared.buffer), shared.device)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line, since a vector load that straddles two lines costs double."""
    memory = np.empty(array.nbytes + CACHE_LINE, np.uint8)
    copy = memory[-memory.ctypes.data % CACHE_LINE :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
