"""The pool of a device's buffers. The queue runs in order, so a block may be dealt again while work on it waits."""

import bisect
import itertools
import operator
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from secant.base.interrupts import uninterrupted

SMALLEST_BLOCK = 256  # bytes. A binding must not be empty
MOST_IDLE_BYTES = 256 << 20  # beyond which blocks that recent batches did not use are let go
RECENT_BATCHES = 8

_number_of = operator.attrgetter("number")


@dataclass(eq=False)
class Block:
    buffer: Any
    nbytes: int
    number: int
    batch: int = -1  # no later batch has used it while it was last held


def block_size(nbytes: int) -> int:
    """Four sizes to each doubling, so that blocks fit many tensors and waste at most a fifth."""
    unit = max(SMALLEST_BLOCK, 1 << max((nbytes - 1).bit_length() - 3, 0))
    return max(-(-nbytes // unit), 1) * unit


class Pool:
    """Its caller holds the device's lock, except to extend `given`, which finalizers do at any time."""

    def __init__(self, create: Callable[[int], Any], on_release: Callable[[], None]) -> None:
        self.batch = 0  # the one being recorded
        self._create, self._on_release = create, on_release
        self._idle: dict[int, list[Block]] = {}
        self.given: deque[Block] = deque()
        # Also those in use. Else the garbage collector would release a buffer along with a cycle that held it.
        self._all: set[Block] = set()
        self._numbers = itertools.count()

    def start_batch(self) -> None:
        self._shelve()
        self.batch += 1

    def take(self, nbytes: int, for_upload: bool = False) -> Block:
        """The oldest that fits, so that a repeated call gets the same blocks and finds its bind groups again.

        An upload overtakes the batch being recorded, and so must not go to a block which that uses.
        """
        self._shelve()
        idle = self._idle.get(nbytes, [])
        for place, block in enumerate(idle):
            if not for_upload or block.batch < self.batch:
                return idle.pop(place)
        if self.idle_bytes > MOST_IDLE_BYTES:
            self.release(self.batch - RECENT_BATCHES)
        block = Block(self._create(nbytes), nbytes, next(self._numbers))
        self._all.add(block)
        return block

    @property
    def idle_bytes(self) -> int:
        self._shelve()
        return sum(nbytes * len(blocks) for nbytes, blocks in self._idle.items())

    @uninterrupted
    def release(self, before_batch: int) -> None:
        self._shelve()
        if stale := {block for blocks in self._idle.values() for block in blocks if block.batch < before_batch}:
            self._idle = {size: [b for b in blocks if b not in stale] for size, blocks in self._idle.items()}
            self._all -= stale
            self._on_release()

    def _shelve(self) -> None:
        while self.given:
            block = self.given.popleft()
            block.batch = self.batch
            bisect.insort(self._idle.setdefault(block.nbytes, []), block, key=_number_of)
