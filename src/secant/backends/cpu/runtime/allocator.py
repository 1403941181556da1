"""Memory for results and arenas. Large blocks are aligned and reused, since touching fresh pages costs more than
most kernels do."""

import functools
import itertools
import math
from collections import deque
from collections.abc import Callable, Hashable
from typing import TypeAlias

import numpy as np

from secant.base import system
from secant.base.dtypes import uint8
from secant.base.errors import OutOfMemoryError
from secant.base.weak import WeakValues
from secant.compiler.memory import ALIGNMENT
from secant.core.value import ArrayType

SMALLEST_POOLED = 32 << 10
MOST_IDLE_BYTES = 256 << 20
LEAST_CHARGE = 2 << 20  # the least that a block counts toward MOST_IDLE_BYTES, so that small ones cannot pile up
MOST_RETURNED = MOST_IDLE_BYTES // LEAST_CHARGE
MOST_SPARE_BYTES = 32 << 20
ARENAS = "arenas"

Fresh: TypeAlias = Callable[[int], np.ndarray]


class _Block:
    __slots__ = ("__weakref__", "charge", "exported", "free_list", "leased", "padding", "size")

    def __init__(self, memory: np.ndarray, size: int, free_list: "_FreeList") -> None:
        self.exported = memory[-memory.ctypes.data % ALIGNMENT :][:size].__array_struct__  # it holds the memory
        self.size, self.charge, self.free_list, self.leased = size, max(size, LEAST_CHARGE), free_list, 0
        self.padding = (None,) * min((self.charge - 1) // LEAST_CHARGE, MOST_RETURNED)
        _blocks[id(self)] = self


# A free list: (when it became idle, block) for one size or for the arenas, oldest first. It is changed only by single
# list operations, which are atomic, since any thread may allocate at any moment.
_FreeList: TypeAlias = list[tuple[int, _Block]]
_idle: dict[Hashable, _FreeList] = {ARENAS: []}
_clock = itertools.count()
_blocks: WeakValues[_Block] = WeakValues()  # idle or not

# The blocks whose leases have ended since the last allocation. Each is padded to its charge, so the queue's length
# bounds its bytes, and it frees the oldest by itself.
_returned: deque[_Block | None] = deque(maxlen=MOST_RETURNED)


class _Usage:
    """Counters in bytes. No update of one contains a call, so the GIL makes each update atomic."""

    leased = peak = idle = 0


_usage = _Usage()


class _Lease:
    """The base of an array that lives in a block. When the last view of it goes, the block is returned.

    Its finalizer is built-in, since Python would ignore a Ctrl-C that came in one written in Python.
    """

    __slots__ = ("__array_struct__", "__del__")
    __array_struct__: object
    __del__: Callable[[], None]


def _in_huge_pages(size: int) -> np.ndarray:
    return np.empty(size, uint8)  # NumPy asks for them from 4 MB on


def in_small_pages(size: int) -> np.ndarray:
    """A virtual machine can supply these several times as fast as huge ones."""
    return np.frombuffer(system.anonymous_memory(size), uint8)


def allocator_for(type: ArrayType, fresh: Fresh = _in_huge_pages) -> Callable[[], np.ndarray]:
    """A function that gives an uninitialised array of this type. `fresh` gives so many bytes if no block is idle."""
    shape, dtype = type
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < SMALLEST_POOLED and (nbytes or max(shape) < SMALLEST_POOLED):
        return functools.partial(np.empty, shape, dtype)
    grain = 1 << max(nbytes.bit_length() - 3, 0)  # four sizes of block for each doubling
    size = -(-nbytes // grain) * grain
    return functools.partial(_leased, type, nbytes, size, _idle.setdefault(size, []), fresh)


def new_arena(nbytes: int) -> np.ndarray:
    """Memory for one call's temporaries. Any arena that is large enough serves, so new sizes touch no fresh pages."""
    if nbytes < SMALLEST_POOLED:
        return np.empty(nbytes, uint8)
    # One that is too small is dropped, and the next has room to grow: pages cost nothing until they are touched.
    return _leased(ArrayType((nbytes,), uint8), nbytes, nbytes + min(nbytes, MOST_SPARE_BYTES), _idle[ARENAS])


def _leased(type: ArrayType, nbytes: int, size: int, free_list: _FreeList, fresh: Fresh = _in_huge_pages) -> np.ndarray:
    if _returned:
        _recycle_returned()
    block, lease = _taken(free_list, -1), _Lease()
    try:
        if block is None or block.size < nbytes:
            block = _Block(fresh(size + ALIGNMENT), size, free_list)
        lease.__array_struct__ = block.exported
        lease.__del__ = functools.partial(_returned.extend, (block, *block.padding))
        block.leased = nbytes
        _usage.leased += nbytes
        if _usage.leased > _usage.peak:
            _usage.peak = _usage.leased
        return np.ndarray(*type, np.asarray(lease))
    except (MemoryError, ValueError, OSError):
        raise OutOfMemoryError(
            f"there is not enough memory for {type}, which takes {nbytes / 2**30:.3g} GiB."
        ) from None


def _recycle_returned() -> None:
    has_freed_some = len(_returned) == MOST_RETURNED
    while _returned:
        try:
            block = _returned.popleft()
        except IndexError:  # another thread took the last
            break
        if block:
            _usage.leased -= block.leased
            _usage.idle += block.charge
            block.leased = 0
            block.free_list.append((next(_clock), block))
    if has_freed_some:
        _usage.leased = sum(block.leased for block in _blocks.values())
    if _usage.idle > MOST_IDLE_BYTES:
        _trim(MOST_IDLE_BYTES)


def _taken(free_list: _FreeList, place: int) -> _Block | None:
    try:
        _, block = free_list.pop(place)
    except IndexError:
        return None
    _usage.idle -= block.charge
    return block


def _trim(keep: int) -> None:
    """Free the blocks that have been idle longest."""
    ages = sorted(
        (since, block.charge, free_list) for free_list in list(_idle.values()) for since, block in free_list.copy()
    )
    _usage.idle = sum(charge for _, charge, _ in ages)  # Ctrl-C may have cut an update short
    for *_, free_list in ages:
        if _usage.idle <= keep:
            break
        _taken(free_list, 0)


def idle_bytes() -> int:
    _recycle_returned()
    return sum(block.size for free_list in list(_idle.values()) for _, block in free_list.copy())


def release_idle() -> None:
    _recycle_returned()
    _trim(0)


def release_heap() -> None:
    """glibc keeps what was freed in the middle of its heaps until it is asked for it."""
    if system.NAME == "linux" and (trim := getattr(system.c_library(), "malloc_trim", None)):
        trim(0)


def peak_bytes(reset: bool) -> int:
    _recycle_returned()
    peak, _usage.peak = _usage.peak, _usage.leased if reset else _usage.peak
    return peak
