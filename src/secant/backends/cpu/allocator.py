"""Memory for results and arenas. Large blocks are aligned and reused, since touching fresh pages costs more than
most kernels do."""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np

from secant.base.errors import OutOfMemoryError
from secant.compiler.memory import ALIGNMENT
from secant.core.value import ArrayType

SMALLEST_POOLED = 32 << 10
MOST_IDLE_BYTES = 256 << 20
MOST_IDLE_BLOCKS = 64

# The oldest first. Only single dict operations touch it, since a lease may end on any thread at any moment.
_idle: dict[int, tuple[np.ndarray, int]] = {}  # -> (block, aligned address)
_tickets = itertools.count()


class _Usage:
    """Bytes on lease. No update of them holds a call, so none is interrupted by another thread."""

    now = peak = 0


_usage = _Usage()


class _Lease:
    """The base of an array that lives in a block. When the last view of it goes, the block is idle again."""

    def __init__(self, block: tuple[np.ndarray, int], nbytes: int) -> None:
        self._block, self._nbytes = block, nbytes
        _usage.now += nbytes
        if _usage.now > _usage.peak:
            _usage.peak = _usage.now
        self.__array_interface__ = {"version": 3, "shape": (nbytes,), "typestr": "|u1", "data": (block[1], False)}

    def __del__(self) -> None:
        if _idle is None or _usage is None:  # the interpreter is shutting down
            return
        _usage.now -= self._nbytes
        _idle[next(_tickets)] = self._block
        blocks = _idle.copy()
        total, count = sum(memory.size for memory, _ in blocks.values()), len(blocks)
        for ticket, (memory, _) in blocks.items():
            if total <= MOST_IDLE_BYTES and count <= MOST_IDLE_BLOCKS:
                break
            _idle.pop(ticket, None)
            total, count = total - memory.size, count - 1


def allocator_for(type: ArrayType) -> Callable[[], np.ndarray]:
    """A function that gives an uninitialised array of this type."""
    nbytes = math.prod(map(int, type.shape)) * type.dtype.itemsize
    if nbytes < SMALLEST_POOLED and max(type.shape, default=0) < SMALLEST_POOLED:
        return functools.partial(np.empty, type.shape, type.dtype)
    return functools.partial(_leased, type, nbytes)


def idle_bytes() -> int:
    return sum(memory.size for memory, _ in _idle.copy().values())


def release_idle() -> None:
    _idle.clear()


def peak_bytes(reset: bool) -> int:
    peak, _usage.peak = _usage.peak, _usage.now if reset else _usage.peak
    return peak


def _leased(type: ArrayType, nbytes: int) -> np.ndarray:
    grain = 1 << max(nbytes.bit_length() - 3, 0)  # four sizes of block for each doubling
    size = -(-nbytes // grain) * grain + ALIGNMENT
    tickets = (ticket for ticket, (memory, _) in reversed(_idle.copy().items()) if memory.size == size)
    block = next(filter(None, (_idle.pop(ticket, None) for ticket in tickets)), None)
    try:
        if block is None:
            memory = np.empty(size, np.uint8)
            block = memory, -(-memory.ctypes.data // ALIGNMENT) * ALIGNMENT
        return np.asarray(_Lease(block, nbytes)).view(type.dtype).reshape(type.shape)
    except (MemoryError, ValueError):
        raise OutOfMemoryError(
            f"there is not enough memory for {type}, which takes {nbytes / 2**30:.3g} GiB."
        ) from None
