"""An open adapter: its pipelines, its memory, and the batch of dispatches that waits to be submitted.

Every call of wgpu is here. Work is submitted when a value is read, or when enough has gathered. wgpu's objects have
finalizers in Python, where Ctrl-C would be lost, so what makes or drops them is `uninterrupted`. Waiting is not.
"""

import atexit
import ctypes
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from secant.backends.webgpu import adapters
from secant.backends.webgpu.pool import Block, Pool, block_size
from secant.backends.webgpu.shader import MOST_GROUPS, THREADS, Dispatch, Target
from secant.base.caching import Cache
from secant.base.errors import DeviceError, OutOfMemoryError
from secant.base.interrupts import uninterrupted
from secant.core.observing import gpu_counts

PORTABLE_LIMITS = {
    "max-storage-buffer-binding-size": Target().page_bytes,
    "max-buffer-size": 256 << 20,
    "max-storage-buffers-per-shader-stage": Target().bindings,
    "max-compute-workgroups-per-dimension": MOST_GROUPS,
    "max-compute-workgroup-storage-size": 16 << 10,
    "max-compute-invocations-per-workgroup": THREADS,
}
LARGEST_PAGE = 1 << 30
MOST_BINDINGS = 24  # Metal has 31 for all kinds of buffers, some of which wgpu takes
UNIFORM_ALIGNMENT = 256
KEPT_PIPELINES = 2048
KEPT_BIND_GROUPS = 16384
MOST_UNAWAITED = 32  # submits. Beyond them Python waits, so that the queue and its uploads cannot grow for ever


class Kernel(NamedTuple):
    """A dispatch that lacks only its buffers."""

    pipeline: Any
    layout: Any
    uniforms: dict[str, Any]
    grid: tuple[int, int]
    work: int


class Device:
    def __init__(self, adapter: Any, is_portable: bool) -> None:
        self._wgpu, self.name = adapters.wgpu(), adapters.describe(adapter)
        self._failure = ""
        with self._calling():
            self.handle = adapter.request_device_sync(required_limits=PORTABLE_LIMITS if is_portable else {})
        if hasattr(os, "register_at_fork"):  # a child that released the device would wait for threads that it lacks
            os.register_at_fork(after_in_child=lambda: ctypes.pythonapi.Py_IncRef(ctypes.py_object(self)))
        limits = self.handle.limits
        largest = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], LARGEST_PAGE)
        bindings = min(limits["max-storage-buffers-per-shader-stage"], MOST_BINDINGS)
        self.target = Target(bindings, 1 << (largest.bit_length() - 1), adapters.is_software(adapter))
        self._lock = threading.RLock()
        self._pipelines: Cache[tuple[Any, Any]] = Cache(KEPT_PIPELINES)
        self._bind_groups: dict[Any, tuple[Any, ...]] = {}
        self._batch: list[tuple[Any, ...]] = []
        self._batch_work = 0
        self._unawaited = 0
        self.pool = Pool(self._storage_buffer, self._bind_groups.clear)  # a bind group keeps its buffers alive
        atexit.register(self._leave)

    def _leave(self) -> None:
        """A driver that is still at work when its libraries are unloaded crashes the process."""
        with suppress(DeviceError):  # a lost device, or a forked child's, has no work to wait for
            self._await_queue()

    @contextmanager
    def _calling(self, is_vital: bool = False) -> Iterator[None]:
        """Turn wgpu's errors into secant's. After a vital call has failed, no value on the device can be trusted."""
        adapters.require_same_process()
        try:
            if not self._failure:
                yield
                return
        except (self._wgpu.GPUError, RuntimeError) as error:
            cause = str(error).strip().splitlines()[-1].strip(" .")
            if "memory" in cause.lower() and not is_vital:
                advice = 'Use smaller tensors or batches, or device="cpu".'
                raise OutOfMemoryError(f"there is not enough memory on {self.name}. {advice}") from None
            if not is_vital and "lost" not in cause.lower():
                raise DeviceError(f"{self.name} refused the work: {error}") from error
            self._failure = cause
        raise DeviceError(
            f"the GPU {self.name} was lost ({self._failure}), and with it every tensor that was there. Its driver may "
            'have been reset. Start the program again, or go on with device="cpu".'
        )

    @contextmanager
    def recording(self) -> Iterator[None]:
        """The lock under which blocks are taken and dispatches recorded."""
        with self._calling(), self._lock:
            yield

    @uninterrupted
    def kernels(self, dispatches: Sequence[Dispatch]) -> list[Kernel]:
        """Compile what is new, and put the uniforms of all in one buffer."""
        words: list[int] = []
        places = []
        for dispatch in dispatches:
            padded = dispatch.uniforms + [0] * (-len(dispatch.uniforms) % (UNIFORM_ALIGNMENT // 4))
            places.append({"offset": 4 * len(words), "size": 4 * len(padded)})
            words += padded
        if not words:
            return []
        with self._calling():
            buffer = self.handle.create_buffer(size=4 * len(words), usage="UNIFORM|COPY_DST")
            self.handle.queue.write_buffer(buffer, 0, np.array(words, np.uint32))
            return [
                Kernel(*self._pipeline(dispatch), {"buffer": buffer, **place}, dispatch.grid, dispatch.work)
                for dispatch, place in zip(dispatches, places)
            ]

    def _pipeline(self, dispatch: Dispatch) -> tuple[Any, Any]:
        def compiled() -> tuple[Any, Any]:
            kinds = ["storage" if buffer in dispatch.writes else "read-only-storage" for buffer, _ in dispatch.bindings]
            entries = [
                {"binding": number, "visibility": "COMPUTE", "buffer": {"type": kind}}
                for number, kind in enumerate(["uniform", *kinds])
            ]
            layout = self.handle.create_bind_group_layout(entries=entries)
            pipeline = self.handle.create_compute_pipeline(
                layout=self.handle.create_pipeline_layout(bind_group_layouts=[layout]),
                compute={"module": self.handle.create_shader_module(code=dispatch.source), "entry_point": "main"},
            )
            return pipeline, layout

        return self._pipelines.get(dispatch.source, compiled)

    def _storage_buffer(self, nbytes: int) -> Any:
        return self._buffer(nbytes, "STORAGE|COPY_SRC|COPY_DST")

    @uninterrupted
    def _buffer(self, nbytes: int, usage: str) -> Any:
        try:
            return self.handle.create_buffer(size=nbytes, usage=usage)
        except self._wgpu.GPUError:
            self.release_idle()
            return self.handle.create_buffer(size=nbytes, usage=usage)

    def release_idle(self) -> None:
        with self.recording():
            self.pool.release(self.pool.batch + 1)
            self.wait()  # a buffer lives until the work on it is done

    def page_sizes(self, nbytes: int) -> list[int]:
        """The sizes of the blocks that hold this many bytes."""
        whole, rest = divmod(nbytes, self.target.page_bytes)
        return [self.target.page_bytes] * whole + [block_size(rest)] * bool(rest or not whole)

    def upload(self, words: np.ndarray, blocks: Sequence[Block]) -> None:
        length = self.target.page_bytes // 4
        for start, block in zip(range(0, words.size, length), blocks):
            self.handle.queue.write_buffer(block.buffer, 0, words[start : start + length])
        gpu_counts.update(uploads=1, uploaded_bytes=words.nbytes)

    def dispatch(self, kernel: Kernel, blocks: Sequence[Block]) -> None:
        key = (id(kernel), *blocks)
        command = self._bind_groups.get(key)
        if command is None:
            command = self._bind_groups[key] = kernel, self._bind_group(kernel, blocks)
        if self._batch and self._batch_work + kernel.work > self.target.most_work:
            self.submit()
        self._batch.append(command)
        self._batch_work += kernel.work

    @uninterrupted
    def _bind_group(self, kernel: Kernel, blocks: Sequence[Block]) -> Any:
        resources = [kernel.uniforms, *(block.buffer for block in blocks)]
        entries = [{"binding": number, "resource": resource} for number, resource in enumerate(resources)]
        if len(self._bind_groups) >= KEPT_BIND_GROUPS:
            self._bind_groups.clear()
        return self.handle.create_bind_group(layout=kernel.layout, entries=entries)

    @property
    def waiting(self) -> int:
        """Dispatches that have not been submitted."""
        return len(self._batch)

    def submit(self, copies: Sequence[tuple[Any, Any, int]] = ()) -> None:
        """The batch, and then these copies of (source, destination, bytes)."""
        with self._calling(is_vital=True), self._lock:
            self._submit(copies)
            if self._unawaited > MOST_UNAWAITED and not copies:
                self._await_queue()

    @uninterrupted
    def _submit(self, copies: Sequence[tuple[Any, Any, int]]) -> None:
        encoder = self.handle.create_command_encoder()
        compute = encoder.begin_compute_pass()
        for kernel, bind_group in self._batch:
            compute.set_pipeline(kernel.pipeline)
            compute.set_bind_group(0, bind_group)
            compute.dispatch_workgroups(*kernel.grid)
        compute.end()
        for source, destination, nbytes in copies:
            encoder.copy_buffer_to_buffer(source, 0, destination, 0, nbytes)
        self.handle.queue.submit([encoder.finish()])
        gpu_counts.update(submits=1, dispatches=len(self._batch))
        self._batch, self._batch_work, self._unawaited = [], 0, self._unawaited + 1
        self.pool.start_batch()

    def _await_queue(self) -> None:
        with self._calling(is_vital=True):
            _await(self.handle.queue.on_submitted_work_done_async)
        self._unawaited = 0

    def wait(self) -> None:
        """Until all work is done."""
        self.submit()
        self._await_queue()

    def download(self, stretches: Sequence[tuple[Sequence[Block], int]]) -> list[np.ndarray]:
        """The words in each (blocks, bytes), with one submit and one wait for all."""
        page = self.target.page_bytes
        results = [np.empty(nbytes // 4, np.uint32) for _, nbytes in stretches]
        parts = [
            (block, words[start // 4 : (start + page) // 4])
            for words, (blocks, nbytes) in zip(results, stretches)
            for start, block in zip(range(0, nbytes, page), blocks)
        ]
        with self.recording():
            copies = [(block.buffer, self._buffer(x.nbytes, "MAP_READ|COPY_DST"), x.nbytes) for block, x in parts]
            self.submit(copies)
            gpu_counts.update(downloads=1, downloaded_bytes=sum(words.nbytes for words in results))
        with self._calling(is_vital=True):
            for _, words in reversed(parts):
                _await(copies[-1][1].map_async, "READ_NOSYNC")
                _read_last(copies, words)
        self._unawaited = 0
        return results


def _await(request: Callable[..., Any], *arguments: Any) -> None:
    promise = uninterrupted(request)(*arguments)
    promise._sync_wait()  # the part of `sync_wait` that drops nothing
    uninterrupted(promise.sync_wait)()


@uninterrupted
def _read_last(copies: list[tuple[Any, Any, int]], words: np.ndarray) -> None:
    """Take the last copy from the list, and its words from its mapped destination."""
    _, mapped, _ = copies.pop()
    words[...] = np.frombuffer(mapped.read_mapped(copy=False), np.uint32)
    mapped.unmap()
