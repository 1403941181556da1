"""Global memory, and a block's shared memory with the clocks by which races in it are found."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tests.simulator.parsing import Array, Fault, require

HEAP = 0x7F << 40  # the address of the first GPU's memory
AGENTS, IN_FLIGHT, UNWRITTEN = 96, 2**31 - 2, 2**31 - 1
GAP, ALIGNMENT = 4096, 256  # between allocations, and of each
SPARE_ADDRESSES = 64 << 20  # a GPU has virtual memory, so a small one is not fragmented by a few allocations


def rows(memory: Array, size: int) -> Array:
    return memory.reshape(*memory.shape[:-1], -1, size)


class GlobalMemory:
    """An allocation begins full of NaNs. Addresses are reused as late as possible, so a use after free shows."""

    def __init__(self, base: int, capacity: int) -> None:
        self.base, self.capacity, self._next = base, capacity, GAP
        addresses = capacity + SPARE_ADDRESSES
        self.data, self.is_written = np.zeros(addresses, np.uint8), np.zeros(addresses, bool)
        self.starts, self.stops = np.zeros(1, np.int64), np.zeros(1, np.int64)

    @property
    def used(self) -> int:
        return int((self.stops - self.starts).sum())

    def allocate(self, size: int) -> int | None:
        if self.used + size > self.capacity:
            return None
        after = (self.stops + GAP) & -ALIGNMENT
        for starts in (np.maximum(after, self._next), after):
            if (fits := starts + size + GAP <= np.append(self.starts[1:], len(self.data))).any():
                place = int(fits.argmax())
                start = int(starts[place])
                stop, self._next = start + size, (start + size + GAP) & -ALIGNMENT
                self.starts, self.stops = (
                    np.insert(self.starts, place + 1, start),
                    np.insert(self.stops, place + 1, stop),
                )
                self.data[start:stop], self.is_written[start:stop] = 0xFF, False
                return self.base + start
        return None

    def free(self, address: int) -> None:
        kept = self.starts != address - self.base
        require(not kept.all(), "free of an address that is not allocated")
        self.starts, self.stops = self.starts[kept], self.stops[kept]

    def offsets(self, addresses: Array, sizes: Any) -> Array:
        at = addresses - self.base
        inside = (at >= 0) & (at + sizes <= self.stops[self.starts.searchsorted(at, "right") - 1])
        require(inside, "global access out of bounds, or after free")
        return at

    def read(self, addresses: Array, size: int) -> Array:
        """A kernel may read the start of any buffer in place of an element that it does not want."""
        at = self.offsets(addresses, size)
        if not (written := self.is_written.take(at)).all():
            require(np.isin(at[~written], self.starts), "read of global memory that nothing wrote")
        return rows(self.data, size).take(at // size, 0)

    def write(self, addresses: Array, data: Array) -> None:
        size = data.shape[1]
        at = self.offsets(addresses, size) // size
        rows(self.data, size)[at], rows(self.is_written, size)[at] = data, True

    def view(self, address: int, size: int, is_written: bool = False) -> Array:
        start = self.offsets(np.array([address]), size)[0]
        self.is_written[start : start + size] |= is_written
        return self.data[start : start + size]


class Shared:
    """Shared memory, with who last wrote and read each byte.

    An agent is a warp, a warpgroup's wgmma unit or an mbarrier.
    `clocks[w, a]` is the latest time of agent `a` that is known to come before the present of warp `w`.
    """

    def __init__(self, start: int, stop: int, warps: int) -> None:
        self.start, self.stop, size = start, stop, stop + 127 & -128
        self.data, self.writer, self.unfenced = np.zeros(size, np.uint8), np.zeros(size, np.uint8), np.zeros(size, bool)
        self.written, self.reads = np.full(size, UNWRITTEN, np.int32), np.zeros((warps + warps // 4, size), np.int32)
        self.clocks, self._only_warps_write = np.eye(warps, AGENTS, dtype=np.int32), True

    def index(self, addresses: Array, size: int) -> Array:
        require((addresses >= self.start) & (addresses + size <= self.stop), "shared access out of bounds")
        require(addresses % size == 0, "misaligned shared access")
        return addresses // size

    def unordered(self, at: Array, size: int, warps: Array) -> Array:
        written = rows(self.written, size).take(at, 0)
        if self._only_warps_write and written.max() <= self.clocks[:, : len(self.clocks)].min():  # the usual case
            return np.zeros(written.shape, bool)
        return written > self.clocks.take(AGENTS * warps[:, None] + rows(self.writer, size).take(at, 0))

    def read(self, addresses: Array, size: int, warps: Array, reader: tuple[int, int] | None = None) -> Array:
        """`reader` is the agent and time of a read in the asynchronous proxy."""
        at = self.index(addresses, size)
        if (wrong := self.unordered(at, size, warps)).any():
            reasons = {
                UNWRITTEN: "read of shared memory that nothing wrote",
                IN_FLIGHT: "read of an asynchronous copy before its wait",
            }
            raise Fault(
                reasons.get(
                    rows(self.written, size)[at][wrong][0],
                    "race: read of shared memory with no barrier since its write",
                )
            )
        require(
            not (reader and rows(self.unfenced, size)[at].any()),
            "asynchronous read with no fence.proxy.async since the write",
        )
        agent, time = reader or (warps, self.clocks[warps, warps][:, None])
        rows(self.reads, size)[agent, at] = time
        return rows(self.data, size).take(at, 0)

    def claim(self, addresses: Array, data: Array, warps: Array) -> Array:
        """Begins a write, which `land` ends. Warps may race to write the same value."""
        size = data.shape[1]
        at = self.index(addresses, size)
        require(
            rows(self.reads, size).take(at, 1) <= self.clocks[warps, : len(self.reads)].T[..., None],
            "race: write of shared memory that may still be read",
        )
        before = rows(self.written, size).take(at, 0)
        clash = self.unordered(at, size, warps) & (before != UNWRITTEN) & (rows(self.data, size).take(at, 0) != data)
        rows(self.written, size)[at], rows(self.data, size)[at] = IN_FLIGHT, data
        require(~clash & (rows(self.data, size).take(at, 0) == data), "race: two writes of shared memory")
        return at

    def land(self, at: Array, size: int, agents: Array, times: Array, generic: bool = True) -> None:
        rows(self.writer, size)[at], rows(self.written, size)[at] = agents[:, None], times[:, None]
        rows(self.unfenced, size)[at] = generic
        self._only_warps_write &= generic

    def release(self, warps: Array) -> Array:
        known = self.clocks[warps].max(0)
        self.clocks[warps, warps] += 1
        return known


@dataclass
class Barrier:
    agent: int
    count: int
    pending: int
    bytes: int = 0
    phase: int = 0
    gathered: Array = field(default_factory=lambda: np.zeros(AGENTS, np.int32))
    released: Array = field(default_factory=lambda: np.zeros(AGENTS, np.int32))
    copies: list[Array] = field(default_factory=list)

    def advance(self) -> None:
        if self.pending == self.bytes == 0:
            self.phase, self.pending = self.phase + 1, self.count
            self.gathered[self.agent] = self.phase
            self.released = self.gathered.copy()


class Queue:
    """Each thread's groups of asynchronous work of one kind."""

    def __init__(self, threads: int) -> None:
        self.commits, self.work = np.zeros(threads, int), list[tuple[Array, Array, Callable[[Array], None]]]()

    def add(self, mask: Array, land: Callable[[Array], None]) -> None:
        self.work.append((mask.copy(), self.commits.copy(), land))

    def wait(self, mask: Array, allowed: int) -> None:
        for owners, group, land in self.work:
            if (due := owners & mask & (group < self.commits - allowed)).any():
                land(due)
                owners &= ~due
        self.work = [x for x in self.work if x[0].any()]
