"""Transfers through pinned host memory, which a GPU copies to and from while Python goes on."""

import ctypes
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from secant.backends.cuda.context import Context
from secant.backends.gpu.driver import Address, Bytes
from secant.base.interrupts import uninterrupted
from secant.base.sizes import rounded_up

CHUNK_BYTES = 4 << 20
UPLOAD_CHUNKS = 3  # one is filled while the others are copied
ALIGNMENT = 256


class _Chunk(NamedTuple):
    data: Bytes
    event: int  # which follows the last copy that uses it


class Staging:
    def __init__(self, context: Context) -> None:
        self._context = context
        with context:
            self._for_uploads = deque(self._new_chunk() for _ in range(UPLOAD_CHUNKS))  # the first is being filled
            self._for_downloads = [self._new_chunk()]  # the idle ones. Each thread that waits has one
        self._filled = 0

    def _new_chunk(self) -> _Chunk:
        address = self._context.result_of("cuMemHostAlloc", CHUNK_BYTES, 0)
        data = np.ctypeslib.as_array((ctypes.c_uint8 * CHUNK_BYTES).from_address(address))
        return _Chunk(data, self._context.new_event())

    def upload(self, address: Address, data: Bytes) -> None:
        context = self._context
        with context:
            for start in range(0, data.size, CHUNK_BYTES):
                part = data[start : start + CHUNK_BYTES]
                if self._filled + part.size > CHUNK_BYTES:
                    self._start_next_chunk()
                staged = self._for_uploads[0].data[self._filled :][: part.size]
                staged[...] = part
                self._filled += rounded_up(part.size, ALIGNMENT)
                context.call("cuMemcpyHtoDAsync_v2", address + start, staged.ctypes.data, part.size, context.stream)

    def _start_next_chunk(self) -> None:
        self._context.call("cuEventSynchronize", self._for_uploads[1].event)
        self._rotate()

    @uninterrupted
    def _rotate(self) -> None:
        self._context.call("cuEventRecord", self._for_uploads[0].event, self._context.stream)
        self._for_uploads.rotate(-1)
        self._filled = 0

    def download(self, regions: Sequence[tuple[Address, Bytes]]) -> Callable[[], None]:
        """What does not fit in a chunk goes straight to its array: the driver stages that itself, and blocks."""
        context, filled, staged = self._context, 0, []
        with context:
            chunk = self._for_downloads.pop() if self._for_downloads else self._new_chunk()
            for address, data in regions:
                destination = data
                if filled + data.size <= CHUNK_BYTES:
                    staged.append((data, destination := chunk.data[filled:][: data.size]))
                    filled += rounded_up(data.size, ALIGNMENT)
                context.call("cuMemcpyDtoHAsync_v2", destination.ctypes.data, address, data.size, context.stream)
            context.call("cuEventRecord", chunk.event, context.stream)

        def wait() -> None:
            try:
                with context:
                    context.call("cuEventSynchronize", chunk.event)
                for data, source in staged:
                    data[...] = source
            finally:
                self._for_downloads.append(chunk)

        return wait
