"""Exchanging a GPU's memory with other libraries by DLPack, in the order of their streams and secant's."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from secant.backends.cuda.driver import CudaDriver
from secant.backends.gpu.backend import GpuBackend
from secant.backends.gpu.device import Block
from secant.backends.gpu.driver import Address
from secant.backends.gpu.executor.copies import gathered
from secant.backends.gpu.memory.pool import Memory
from secant.backends.gpu.memory.residence import Stored, is_on_host
from secant.backends.gpu.target import BeyondLimits
from secant.base import dlpack
from secant.base.dtypes import ALL
from secant.base.errors import ExchangeError
from secant.base.sizes import hints
from secant.compiler.views import Buffer, View
from secant.core.value import ArrayType, Borrowed, Concrete, from_host

UNORDERED, LEGACY_STREAM = -1, 1  # as DLPack numbers them. Its other numbers are the driver's handles
VECTOR_BYTES = 16
MOST_RELEASED = 8  # arrays that wait for the whole GPU to be idle before their memory is reused


class _Lease:
    """Keeps memory alive for a consumer, and then until the work that the consumer has queued is done."""

    __slots__ = ("__del__",)

    def __init__(self, driver: CudaDriver, memory: Memory) -> None:
        self.__del__ = functools.partial(driver.released.__setitem__, object(), memory)


class _Foreign(Memory):
    """A producer's memory."""

    __slots__ = ("copy",)
    is_foreign = True

    def __init__(self, driver: CudaDriver, owner: object, address: int, copy: Callable[[Stored], Stored]) -> None:
        self.is_donated, self.blocks, self.copy = False, [Block(Address(address), 0, 0)], copy
        self.__del__ = functools.partial(driver.released.__setitem__, object(), owner)


def _reclaim(backend: GpuBackend, driver: CudaDriver) -> None:
    if len(driver.released) >= MOST_RELEASED:
        backend.device.wait()


def export(
    backend: GpuBackend, driver: CudaDriver, value: Concrete, stream: Any, max_version: Any, is_shared: bool
) -> Any:
    """The consumer's stream waits until the numbers are there. Python does not, unless indices are being checked."""
    if stream is not None and (not isinstance(stream, int) or stream < UNORDERED):
        raise ExchangeError(f"stream must be None, -1 or the handle of a CUDA stream, not {stream!r}.")
    _reclaim(backend, driver)
    residence = backend.residence
    residence.settle(() if is_on_host(value) else value.buffer.checks)
    with backend.device.recording():
        needs_copy = not is_shared and not is_on_host(value)
        stored = Stored(residence.memory_of(value, is_overwritten=not is_shared), value.type)
        memory = (backend.copy(stored) if needs_copy else stored).memory
        if stream != UNORDERED:
            driver.order_before(stream or LEGACY_STREAM)
    array = dlpack.DeviceArray(_Lease(driver, memory), memory.blocks[0].address, hints(value.shape), value.dtype)
    return dlpack.export_from_device(array, backend.dlpack_device, max_version, is_shared)


def adopt(backend: GpuBackend, driver: CudaDriver, producer: Any, is_shared: bool) -> Concrete | None:
    """None if the array has to go through the host."""
    _reclaim(backend, driver)
    with driver.context:  # PyTorch exports only from the current device
        array = dlpack.take_from_device(producer, driver.context.stream)
    type, name = ArrayType(array.shape, array.dtype), backend.residence.name
    size, count = array.dtype.itemsize, math.prod(array.shape)
    if array.dtype not in ALL or array.address % size:
        return None
    if not count:
        return from_host(np.empty(array.shape, array.dtype), name)
    if is_shared and (array.strides or array.address % VECTOR_BYTES or count * size % 4):
        raise ExchangeError(
            "copy=False needs a contiguous array that starts on a multiple of 16 bytes and is a multiple of 4 bytes "
            "long. Allow a copy."
        )
    if array.strides:
        reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides)]
        start = (array.address + size * sum(min(reach, 0) for reach in reaches)) // VECTOR_BYTES * VECTOR_BYTES
        offset = (array.address - start) // size
        whole = Buffer(array.dtype, offset + sum(max(reach, 0) for reach in reaches) + 1)
        view = View(whole, offset, array.shape, array.strides)
        try:
            stored = gathered(backend.residence, _Foreign(driver, array.owner, start, backend.copy), view)
        except BeyondLimits:
            return None
    else:
        stored = Stored(_Foreign(driver, array.owner, array.address, backend.copy), type)
        if is_shared:
            return Borrowed(type, stored, name)
        stored = backend.copy(stored)
    backend.device.wait()  # the producer may write to its array as soon as this returns
    return Concrete(type, stored, name)
