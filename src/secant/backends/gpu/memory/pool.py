"""The pools of a device's blocks. Work runs in order, so a block may be handed out again while work on it is queued."""

import bisect
import functools
import gc
import operator
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

from secant.backends.gpu.device import Block, Device
from secant.backends.gpu.driver import Address
from secant.base.errors import OutOfMemoryError
from secant.base.interrupts import uninterrupted

Result = TypeVar("Result")

SMALLEST_BLOCK = 256  # bytes. Even an empty tensor has one, so that its index 0 can be read
MOST_IDLE_BYTES = 256 << 20  # beyond which blocks that recent batches did not use are freed
RECENT_BATCHES = 8

_address_of = operator.attrgetter("address")


def block_sizes(nbytes: int, page_bytes: int) -> list[int]:
    """Of the blocks that hold this many bytes. Four sizes to each doubling fit many tensors, and waste at most 20%."""
    whole, rest = divmod(nbytes, page_bytes)
    unit = max(SMALLEST_BLOCK, 1 << max((rest - 1).bit_length() - 3, 0))
    return [page_bytes] * whole + [max(-(-rest // unit), 1) * unit] * bool(rest or not whole)


class Pool:
    """Its caller holds the device's lock, except to extend `returned`, which finalizers do at any time."""

    def __init__(self, device: Device, allocate: Callable[[int], Address]) -> None:
        self._device, self._allocate = device, allocate
        self._idle: dict[int, list[Block]] = {}
        self.returned: deque[Block] = deque()

    def take(self, nbytes: int, for_upload: bool = False) -> Block:
        """The idle block with the lowest address, so that a repeated call gets the same ones.

        An upload overtakes the batch being recorded, and so must not go to a block that the batch uses.
        """
        self._collect()
        idle, batch = self._idle.get(nbytes, []), self._device.batch
        for place, block in enumerate(idle):
            if not for_upload or block.batch < batch:
                return idle.pop(place)
        if self.idle_bytes > MOST_IDLE_BYTES:
            self.release(batch - RECENT_BATCHES)
        return Block(self._allocate(nbytes), nbytes, batch - 1)

    @property
    def idle_bytes(self) -> int:
        self._collect()
        return sum(nbytes * len(blocks) for nbytes, blocks in self._idle.items())

    @uninterrupted
    def release(self, before_batch: int) -> None:
        self._collect()
        if stale := {block for blocks in self._idle.values() for block in blocks if block.batch < before_batch}:
            self._idle = {size: [b for b in blocks if b not in stale] for size, blocks in self._idle.items()}
            self._device.driver.free([block.address for block in stale])

    def _collect(self) -> None:
        while self.returned:
            block = self.returned.popleft()
            bisect.insort(self._idle.setdefault(block.nbytes, []), block, key=_address_of)


class Memory:
    """Blocks of a pool, which go back when the last value that lies in them is gone."""

    __slots__ = ("__del__", "blocks", "is_donated")
    is_foreign = False  # whether it is another library's, and so lies in no pool

    def __init__(self, pool: Pool, sizes: Sequence[int], for_upload: bool = False) -> None:
        self.is_donated = False  # whether an eager op that writes into a copy of it may write into it instead
        self.blocks: list[Block] = []
        # Built-in, since Python would ignore a Ctrl-C that came in a finalizer written in Python.
        self.__del__ = functools.partial(pool.returned.extend, self.blocks)
        for nbytes in sizes:
            self.blocks.append(pool.take(nbytes, for_upload))


class Pools:
    """Temporaries have a pool of their own. All its blocks are idle between calls, so a program finds its temporaries
    at the same addresses each time, whatever tensors have come and gone, and yet all programs share that memory."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.values, self.temporaries = (Pool(device, self._allocate) for _ in range(2))

    def _allocate(self, nbytes: int) -> Address:
        return self.with_room(lambda: self._device.driver.allocate(nbytes))

    def with_room(self, attempt: Callable[[], Result]) -> Result:
        """If memory runs out, free the idle blocks and try once more."""
        try:
            return attempt()
        except OutOfMemoryError:
            gc.collect()  # a cycle may hold tensors
            self.release_idle()
            return attempt()

    @property
    def idle_bytes(self) -> int:
        return self.values.idle_bytes + self.temporaries.idle_bytes

    def release_idle(self) -> None:
        with self._device.recording():
            self._device.wait()  # after which blocks that another library has given back are idle
            for pool in (self.values, self.temporaries):
                pool.release(self._device.batch + 1)
            self._device.wait()  # an allocation lives until the work on it is done
