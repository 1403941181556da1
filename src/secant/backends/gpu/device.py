"""An open GPU: its lock, and the batch of dispatches that is submitted when a value is read or enough has gathered."""

import atexit
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from secant.backends.gpu.driver import Address, Bytes, CommandList, Driver
from secant.backends.gpu.target import Target
from secant.base.errors import DeviceError
from secant.base.sizes import rounded_up
from secant.core.observing import gpu_counts

MOST_UNAWAITED = 32  # submits. Beyond them Python waits, so that the queue and its uploads cannot grow for ever


@dataclass(eq=False)
class Block:
    """One allocation."""

    address: Address
    nbytes: int
    batch: int  # the last one that used it


class Device:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.batch = 0  # the number of the one being recorded
        self.waiting = 0  # its dispatches
        self._work = 0
        self._unawaited = 0
        self._lock = threading.RLock()
        atexit.register(self._leave)

    @property
    def target(self) -> Target:
        return self.driver.target

    def _leave(self) -> None:
        """A driver that is still at work when its libraries are unloaded crashes the process."""
        with suppress(DeviceError):  # a lost device, or a forked child's, has no work to wait for
            self._wait_for_submitted()

    @contextmanager
    def recording(self) -> Iterator[None]:
        """The lock under which blocks are taken and dispatches recorded. Nothing may be compiled while it is held."""
        self.driver.check()
        with self._lock:
            yield

    def dispatch(self, commands: CommandList, which: range, blocks: Sequence[Block], work: int) -> None:
        if self.waiting and self._work + work > self.target.most_work:
            self.submit()
        for block in blocks:
            block.batch = self.batch
        commands.enqueue(which, [block.address for block in blocks])
        self.waiting += len(which)
        self._work += work

    def submit(self) -> None:
        with self.recording():
            self.driver.submit()
            self._start_batch()
            if self._unawaited > MOST_UNAWAITED:
                self._wait_for_submitted()

    def _start_batch(self) -> None:
        gpu_counts.update(submits=1, dispatches=self.waiting)
        self.batch, self.waiting, self._work, self._unawaited = self.batch + 1, 0, 0, self._unawaited + 1

    def _wait_for_submitted(self) -> None:
        self.driver.wait()
        self._unawaited = 0

    def wait(self) -> None:
        """Until all work is done."""
        self.submit()
        self._wait_for_submitted()

    def upload(self, array: np.ndarray, blocks: Sequence[Block]) -> None:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        for address, page in self._by_page(blocks, np.pad(data, (0, -data.size % 4)) if data.size % 4 else data):
            self.driver.upload(address, page)
        gpu_counts.update(uploads=1, uploaded_bytes=data.size)

    def download(self, wanted: Sequence[tuple[Sequence[Block], int]]) -> list[Bytes]:
        """The content of each (blocks, bytes), with one submit and one wait for all."""
        results = [np.empty(rounded_up(nbytes, 4), np.uint8) for _, nbytes in wanted]
        regions = [region for (blocks, _), data in zip(wanted, results) for region in self._by_page(blocks, data)]
        with self.recording():
            wait = self.driver.download(regions)
            self._start_batch()
            gpu_counts.update(downloads=1, downloaded_bytes=sum(nbytes for _, nbytes in wanted))
        wait()
        self._unawaited = 0
        return [data[:nbytes] for data, (_, nbytes) in zip(results, wanted)]

    def _by_page(self, blocks: Sequence[Block], data: Bytes) -> list[tuple[Address, Bytes]]:
        page = self.target.page_bytes
        return [(block.address, data[start : start + page]) for start, block in zip(range(0, data.size, page), blocks)]
