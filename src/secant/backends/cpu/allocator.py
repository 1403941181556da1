"""Memory for results and arenas. Large blocks are aligned and reused, since touching fresh pages costs more than
most kernels do."""

import functools
import itertools
import math
import mmap
from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeAlias

import numpy as np

from secant.base.dtypes import uint8
from secant.base.errors import OutOfMemoryError
from secant.compiler.memory import ALIGNMENT
from secant.core.value import ArrayType

SMALLEST_POOLED = 32 << 10
MOST_IDLE_BYTES = 256 << 20
LEAST_CHARGE = 2 << 20  # what a block counts for against that, so that small ones cannot pile up
MOST_SPARE_BYTES = 32 << 20
ARENAS = "arenas"

Fresh: TypeAlias = Callable[[int], np.ndarray]


class _Block(NamedTuple):
    memory: np.ndarray
    address: int  # aligned
    size: int  # from there on
    charge: int


# A size of block, or ARENAS -> (when it became idle, the block), the oldest first. Only single operations touch a
# list, since a lease may end on any thread at any moment.
_idle: dict[Hashable, list[tuple[int, _Block]]] = {ARENAS: []}
_clock = itertools.count()


class _Usage:
    """In bytes. No update of them holds a call, so none is interrupted by another thread."""

    leased = peak = idle = 0


_usage = _Usage()


class _Lease:
    """The base of an array that lives in a block. When the last view of it goes, the block is idle again."""

    __slots__ = ("__array_interface__", "_block", "_home", "_nbytes")

    def __init__(self, block: _Block, nbytes: int, home: list[tuple[int, _Block]]) -> None:
        self._block, self._nbytes, self._home = block, nbytes, home
        _usage.leased += nbytes
        if _usage.leased > _usage.peak:
            _usage.peak = _usage.leased
        self.__array_interface__ = {"version": 3, "shape": (nbytes,), "typestr": "|u1", "data": (block.address, False)}

    def __del__(self) -> None:
        if _clock is None or _usage is None:  # the interpreter is shutting down
            return
        _usage.leased -= self._nbytes
        _usage.idle += self._block.charge
        self._home.append((next(_clock), self._block))
        if _usage.idle > MOST_IDLE_BYTES:
            release_idle(keep=MOST_IDLE_BYTES)


def _in_huge_pages(size: int) -> np.ndarray:
    return np.empty(size, uint8)  # NumPy asks for them from 4 MB on


def in_small_pages(size: int) -> np.ndarray:
    """A virtual machine can supply these several times as fast as huge ones."""
    return np.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), uint8)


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


def _leased(
    type: ArrayType, nbytes: int, size: int, home: list[tuple[int, _Block]], fresh: Fresh = _in_huge_pages
) -> np.ndarray:
    block = _taken(home, -1)
    try:
        if block is None or block.size < nbytes:
            memory = fresh(size + ALIGNMENT)
            block = _Block(memory, -(-memory.ctypes.data // ALIGNMENT) * ALIGNMENT, size, max(size, LEAST_CHARGE))
        return np.ndarray(*type, np.asarray(_Lease(block, nbytes, home)))
    except (MemoryError, ValueError, OSError):
        raise OutOfMemoryError(
            f"there is not enough memory for {type}, which takes {nbytes / 2**30:.3g} GiB."
        ) from None


def _taken(home: list[tuple[int, _Block]], place: int) -> _Block | None:
    try:
        _, block = home.pop(place)
    except IndexError:
        return None
    _usage.idle -= block.charge
    return block


def idle_bytes() -> int:
    return sum(block.size for home in list(_idle.values()) for _, block in home.copy())


def release_idle(keep: int = 0) -> None:
    """Free the blocks that have been idle longest."""
    ages = sorted((since, id(home), home) for home in list(_idle.values()) for since, _ in home.copy())
    for *_, home in ages:
        if _usage.idle <= keep:
            break
        _taken(home, 0)


def peak_bytes(reset: bool) -> int:
    peak, _usage.peak = _usage.peak, _usage.leased if reset else _usage.peak
    return peak
