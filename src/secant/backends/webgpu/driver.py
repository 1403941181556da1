"""The driver of an open adapter. Every call of wgpu on a device is here.

wgpu's objects have finalizers in Python, where Ctrl-C would be lost, so what makes or drops them is `uninterrupted`.
Waiting is not.
"""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from secant.backends.gpu.backend import GpuBackend
from secant.backends.gpu.dispatch import Dispatch
from secant.backends.gpu.driver import Address, Bytes
from secant.backends.gpu.ir import Kernel
from secant.backends.gpu.target import SHARED_ELEMENTS, THREADS, Target
from secant.backends.webgpu import adapters, wgsl
from secant.backends.webgpu.probe import probed_arithmetic
from secant.backends.webgpu.wgsl_scalars import Arithmetic
from secant.backends.webgpu.wgsl_types import SUPPORTED
from secant.base import system
from secant.base.caching import Cache
from secant.base.config import config
from secant.base.errors import DeviceError, OutOfMemoryError
from secant.base.interrupts import uninterrupted
from secant.base.sizes import ceil_divide
from secant.compiler.capabilities import Capabilities

if TYPE_CHECKING:
    from wgpu import GPUAdapter, GPUBindGroup, GPUBindGroupLayout, GPUBuffer, GPUComputePipeline, GPUPromise

MOST_GROUPS = 65535  # along one dimension of the grid
PORTABLE = Target(Capabilities(SUPPORTED, passes_scalars_by_value=True), bindings=8, page_bytes=128 << 20)
PORTABLE_LIMITS = {
    "max-storage-buffer-binding-size": PORTABLE.page_bytes,
    "max-buffer-size": 256 << 20,
    "max-storage-buffers-per-shader-stage": PORTABLE.bindings,
    "max-compute-workgroups-per-dimension": MOST_GROUPS,
    "max-compute-workgroup-storage-size": 4 * SHARED_ELEMENTS,
    "max-compute-invocations-per-workgroup": THREADS,
}
LARGEST_PAGE = 1 << 30
MOST_BINDINGS = 24  # Metal has 31 for all kinds of buffers, some of which wgpu takes
UNIFORM_ALIGNMENT = 256
KEPT_PIPELINES = 2048
KEPT_BIND_GROUPS = 16384


def open_backend(name: str = "webgpu") -> GpuBackend:
    return GpuBackend(name, WebGpuDriver(adapters.chosen_adapter(), is_portable=config.gpu_limits == "portable"))


@dataclass(eq=False)
class _Command:
    pipeline: GPUComputePipeline
    layout: GPUBindGroupLayout
    uniforms: dict[str, GPUBuffer | int]  # a range of a buffer
    grid: tuple[int, int]
    bindings: Sequence[int]


@dataclass(eq=False)
class _CommandList:
    driver: WebGpuDriver
    commands: list[_Command]

    def enqueue(self, which: range, addresses: Sequence[Address]) -> None:
        for command in self.commands[which.start : which.stop]:
            self.driver.enqueue(command, tuple([addresses[place] for place in command.bindings]))


class WebGpuDriver:
    def __init__(self, adapter: GPUAdapter, is_portable: bool) -> None:
        self._wgpu, self.name = adapters.wgpu(), adapters.describe(adapter)
        self._failure = ""
        with self._calling():
            self.handle = adapter.request_device_sync(required_limits=PORTABLE_LIMITS if is_portable else {})
        # A child that released the device would wait for threads that it lacks.
        system.at_fork(after_in_child=lambda: ctypes.pythonapi.Py_IncRef(ctypes.py_object(self)))
        limits = self.handle.limits
        largest = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], LARGEST_PAGE)
        bindings = min(limits["max-storage-buffers-per-shader-stage"], MOST_BINDINGS)
        page_bytes, is_software = 1 << (largest.bit_length() - 1), adapters.is_software(adapter)
        self.target = PORTABLE._replace(bindings=bindings, page_bytes=page_bytes, is_software=is_software)
        self._buffers: dict[Address, GPUBuffer] = {}
        self._addresses = itertools.count()
        self._sources: Cache[str] = Cache(KEPT_PIPELINES)
        self._pipelines: Cache[tuple[GPUComputePipeline, GPUBindGroupLayout]] = Cache(KEPT_PIPELINES)
        self._bind_groups: dict[tuple[_Command, tuple[Address, ...]], GPUBindGroup] = {}
        self._batch: list[tuple[_Command, GPUBindGroup]] = []
        self.arithmetic = Arithmetic()  # with which the probe sees the adapter's own
        self.arithmetic = probed_arithmetic(self)

    def check(self) -> None:
        adapters.require_same_process()
        if self._failure:
            raise DeviceError(
                f"the GPU {self.name} was lost ({self._failure}), and with it every tensor that was there. Its driver "
                'may have been reset. Start the program again, or go on with device="cpu".'
            )

    @contextmanager
    def _calling(self, is_vital: bool = False) -> Iterator[None]:
        """Turn wgpu's errors into secant's. After a vital call has failed, no value on the device can be trusted."""
        self.check()
        try:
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
        self.check()

    def allocate(self, nbytes: int) -> Address:
        address = Address(next(self._addresses))
        self._buffers[address] = self._buffer(nbytes, "STORAGE|COPY_SRC|COPY_DST")
        return address

    @uninterrupted
    def _buffer(self, nbytes: int, usage: str) -> GPUBuffer:
        with self._calling():
            return self.handle.create_buffer(size=nbytes, usage=usage)

    @uninterrupted
    def free(self, addresses: Sequence[Address]) -> None:
        for address in addresses:
            del self._buffers[address]
        self._bind_groups.clear()  # a bind group keeps its buffers alive

    @uninterrupted
    def load(self, dispatches: Sequence[Dispatch], bindings: Sequence[Sequence[int]]) -> _CommandList:
        """The uniforms of all lie in one buffer."""
        words, places = list[int](), []
        for dispatch in dispatches:
            padded = [0, *dispatch.uniforms, *[0] * ((-1 - len(dispatch.uniforms)) % (UNIFORM_ALIGNMENT // 4))]
            places.append({"offset": 4 * len(words), "size": 4 * len(padded)})
            words += padded
        if not words:
            return _CommandList(self, [])
        buffer = self._buffer(4 * len(words), "UNIFORM|COPY_DST")
        with self._calling():
            self.handle.queue.write_buffer(buffer, 0, np.array(words, np.uint32))
            commands = [
                _Command(*self._pipeline(each.kernel), {"buffer": buffer, **place}, _grid(each.groups), bound)
                for each, place, bound in zip(dispatches, places, bindings)
            ]
        return _CommandList(self, commands)

    def _pipeline(self, kernel: Kernel) -> tuple[GPUComputePipeline, GPUBindGroupLayout]:
        source = self._sources.get((kernel, self.arithmetic), wgsl.render, kernel, self.arithmetic)
        return self._pipelines.get(source, self._compile, kernel, source)

    def _compile(self, kernel: Kernel, source: str) -> tuple[GPUComputePipeline, GPUBindGroupLayout]:
        kinds = ["storage" if x.is_written else "read-only-storage" for x in kernel.parameters for _ in range(x.pages)]
        entries = [
            {"binding": number, "visibility": "COMPUTE", "buffer": {"type": kind}}
            for number, kind in enumerate(["uniform", *kinds])
        ]
        layout = self.handle.create_bind_group_layout(entries=entries)
        pipeline = self.handle.create_compute_pipeline(
            layout=self.handle.create_pipeline_layout(bind_group_layouts=[layout]),
            compute={"module": self.handle.create_shader_module(code=source), "entry_point": "main"},
        )
        return pipeline, layout

    def enqueue(self, command: _Command, addresses: tuple[Address, ...]) -> None:
        group = self._bind_groups.get((command, addresses)) or self._bind_group(command, addresses)
        self._batch.append((command, group))

    @uninterrupted
    def _bind_group(self, command: _Command, addresses: tuple[Address, ...]) -> GPUBindGroup:
        resources = [command.uniforms, *(self._buffers[address] for address in addresses)]
        entries = [{"binding": number, "resource": resource} for number, resource in enumerate(resources)]
        if len(self._bind_groups) >= KEPT_BIND_GROUPS:
            self._bind_groups.clear()
        with self._calling():
            group = self.handle.create_bind_group(layout=command.layout, entries=entries)
        self._bind_groups[command, addresses] = group
        return group

    def upload(self, address: Address, data: Bytes) -> None:
        with self._calling():
            self.handle.queue.write_buffer(self._buffers[address], 0, data)

    def submit(self) -> None:
        self._submit([])

    @uninterrupted
    def _submit(self, copies: Sequence[tuple[Address, GPUBuffer]]) -> None:
        """The batch, and then these copies, each of which fills its destination."""
        with self._calling(is_vital=True):
            encoder = self.handle.create_command_encoder()
            compute = encoder.begin_compute_pass()
            for command, bind_group in self._batch:
                compute.set_pipeline(command.pipeline)
                compute.set_bind_group(0, bind_group)
                compute.dispatch_workgroups(*command.grid)
            compute.end()
            for address, destination in copies:
                encoder.copy_buffer_to_buffer(self._buffers[address], 0, destination, 0, destination.size)
            self.handle.queue.submit([encoder.finish()])
            self._batch = []

    def download(self, regions: Sequence[tuple[Address, Bytes]]) -> Callable[[], None]:
        copies = [(address, self._buffer(data.nbytes, "MAP_READ|COPY_DST")) for address, data in regions]
        self._submit(copies)

        def wait() -> None:
            with self._calling(is_vital=True):
                for _, data in reversed(regions):
                    _await(lambda: copies[-1][1].map_async("READ_NOSYNC"))
                    _read_last(copies, data)

        return wait

    def wait(self) -> None:
        with self._calling(is_vital=True):
            _await(self.handle.queue.on_submitted_work_done_async)


def _grid(groups: int) -> tuple[int, int]:
    rows = ceil_divide(groups, MOST_GROUPS)
    return ceil_divide(groups, rows), rows


def _await(request: Callable[[], GPUPromise[None]]) -> None:
    promise = uninterrupted(request)()
    promise._sync_wait()  # the part of `sync_wait` that drops nothing
    uninterrupted(promise.sync_wait)()


@uninterrupted
def _read_last(copies: list[tuple[Address, GPUBuffer]], data: Bytes) -> None:
    """Take the last copy from the list, and its bytes from its mapped destination."""
    _, mapped = copies.pop()
    data[...] = np.frombuffer(mapped.read_mapped(copy=False), np.uint8)
    mapped.unmap()
