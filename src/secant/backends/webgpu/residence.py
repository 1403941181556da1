"""Where a value's numbers lie, and their crossings between the host and the device.

A value starts on the host, as a NumPy array, and is uploaded when a kernel first reads it. A large one then lives on
the device alone. A small one also stays on the host, so that the CPU can go on using it.
"""

import functools
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from secant.backends.webgpu.device import Device
from secant.backends.webgpu.pool import Block
from secant.backends.webgpu.wgsl import SUPPORTED, packed, unpacked, words
from secant.base.config import config
from secant.base.dtypes import EXACT, DType
from secant.base.sizes import hint
from secant.base.weak import WeakKeys
from secant.core.backend import deferred
from secant.core.observing import timed
from secant.core.value import ArrayType, Concrete
from secant.primitives.indexing import Complaint

HOST_INTEGERS = 1 << 18  # so many indices or labels are checked on the host, where an error needs no wait
MOST_DEFERRED = 64  # checks, after which Python waits for them


def is_small(size: int, dtype: DType) -> bool:
    """Whether the CPU may work on such a value, if it is on the host anyway."""
    return size <= config.gpu_threshold or (dtype in EXACT and size <= HOST_INTEGERS)


def is_on_host(value: Concrete) -> bool:
    return type(value.buffer) is not Stored


def device_bytes(size: int, dtype: DType) -> int:
    return 4 * words(dtype) * size


class Memory:
    """Blocks of the pool, which go back when the last value that lies in them is gone."""

    __slots__ = ("__del__", "blocks", "is_donated")

    def __init__(self, device: Device, sizes: Sequence[int], for_upload: bool = False) -> None:
        self.is_donated = False  # whether an eager op that writes into a copy of it may write into it instead
        self.blocks: list[Block] = []
        # Built-in, since Python would ignore a Ctrl-C that came in a finalizer written in Python.
        self.__del__ = functools.partial(device.pool.given.extend, self.blocks)
        for nbytes in sizes:
            self.blocks.append(device.pool.take(nbytes, for_upload))


class Stored(NamedTuple):
    """The buffer of a value on the device."""

    memory: Memory
    type: ArrayType
    checks: tuple["Check", ...] = ()  # it means something only if these pass

    @property
    def base(self) -> Memory:
        """As a NumPy view has, so that `core.ownership` can count who else holds the memory."""
        return self.memory


@dataclass(eq=False)
class Check:
    """Integers on the device that must lie in a range. The host looks at them when it next waits anyway."""

    numbers: Stored | None  # until it has
    low: int
    high: int
    complaint: Complaint
    offender: int | None = None

    @property
    def has_passed(self) -> bool:
        return self.numbers is None and self.offender is None

    def judge(self, numbers: np.ndarray) -> None:
        outside = numbers[(numbers < self.low) | (numbers > self.high)]
        self.offender, self.numbers = int(outside[0]) if outside.size else None, None


class _Unreported(threading.local):
    checks: tuple[Check, ...] = ()


class Residence:
    def __init__(self, device: Device, name: str) -> None:
        self.device, self._name = device, name
        self._copies: WeakKeys[Memory] = WeakKeys()
        self._unreported = _Unreported()

    def memory_of(self, value: Concrete) -> Memory:
        """The caller is recording."""
        buffer = value.buffer
        if type(buffer) is Stored:
            return buffer.memory
        memory = self._copies.get(value)
        if memory is None:
            memory = self.uploaded(buffer)
            if value.borrowed:
                return memory
            if value.device == self._name and not is_small(buffer.size, buffer.dtype):
                value.buffer = Stored(memory, value.type)
            else:
                self._copies[value] = memory
        return memory

    def uploaded(self, array: np.ndarray) -> Memory:
        with timed("upload", [ArrayType(array.shape, array.dtype)], [], f"cpu -> {self._name}"):
            stored = packed(array)
            memory = Memory(self.device, self.device.page_sizes(stored.nbytes), for_upload=True)
            self.device.upload(stored, memory.blocks)
        return memory

    def hand_over(self, value: Concrete) -> None:
        """Forget the device's copy of a host value, since a kernel is about to write over it."""
        self._copies.discard(value)

    def on_host(self, values: Sequence[Concrete]) -> list[Concrete]:
        buffers = {value: value.buffer for value in values}
        away = {value: buffer for value, buffer in buffers.items() if type(buffer) is Stored}
        buffers |= zip(away, self.read(list(away.values()))) if away else ()
        # Another thread may move a value that can go to the device while the CPU is about to read it.
        stays = [x not in away and (x.dtype not in SUPPORTED or is_small(hint(x.size), x.dtype)) for x in values]
        return [x if flag else type(x)(x.type, buffers[x], None) for x, flag in zip(values, stays)]

    def read(self, wanted: Sequence[Stored]) -> list[np.ndarray]:
        """This raises if a check has failed that the values depend on, or that this thread has not yet heard of."""
        checks = dict.fromkeys([*self._unreported.checks, *(check for stored in wanted for check in stored.checks)])
        open_checks = {check: numbers for check in checks if (numbers := check.numbers)}
        arrays = self._downloaded([*wanted, *open_checks.values()])
        for check, found in zip(open_checks, arrays[len(wanted) :]):
            check.judge(found)
        self._unreported.checks, deferred.settle = (), None
        for check in checks:
            if check.offender is not None:
                error = check.complaint.error(check.offender, check.high)
                error.is_deferred = True
                raise error
        return arrays[: len(wanted)]

    def _downloaded(self, wanted: Sequence[Stored]) -> list[np.ndarray]:
        if not wanted:
            return []
        types: list[Any] = [stored.type for stored in wanted]
        with timed("download", types, [], f"{self._name} -> cpu"):
            sizes = [device_bytes(math.prod(shape), dtype) for shape, dtype in types]
            found = self.device.download([(stored.memory.blocks, size) for stored, size in zip(wanted, sizes)])
            return [unpacked(stored, dtype).reshape(shape) for stored, (shape, dtype) in zip(found, types)]

    def defer(self, checks: Sequence[Check]) -> None:
        """Have this thread's next read, or its next write to a tensor, wait for these checks."""
        self._unreported.checks += tuple(checks)
        deferred.settle = self.settle
        if len(self._unreported.checks) > MOST_DEFERRED:
            self.settle()

    def settle(self) -> None:
        self.read([])
