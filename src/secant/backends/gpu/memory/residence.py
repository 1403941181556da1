"""Where a value's numbers reside, and their transfers between the host and the device.

A value starts on the host, as a NumPy array, and is uploaded when a kernel first reads it. A large one then lives on
the device alone. A small one also stays on the host, so that the CPU can go on using it.
"""

import math
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from secant.backends.gpu.device import Device
from secant.backends.gpu.memory.pool import Memory, Pools, block_sizes
from secant.base.config import config
from secant.base.dtypes import EXACT, DType
from secant.base.sizes import hint, hints
from secant.base.weak import WeakKeys
from secant.core.backend import deferred
from secant.core.observing import timed
from secant.core.value import ArrayType, Concrete
from secant.primitives.indexing import Complaint

HOST_INTEGERS = 1 << 18  # up to this many indices or labels are checked on the host, where an error needs no wait
MOST_DEFERRED = 64  # checks, after which Python waits for them


def is_small(size: int, dtype: DType) -> bool:
    """Whether the CPU may work on such a value, if it is on the host anyway."""
    return size <= config.gpu_threshold or (dtype in EXACT and size <= HOST_INTEGERS)


def is_on_host(value: Concrete) -> bool:
    return type(value.buffer) is not Stored


class Stored(NamedTuple):
    """The buffer of a value on the device."""

    memory: Memory
    type: ArrayType
    checks: tuple["Check", ...] = ()  # its numbers are valid only if these pass

    @property
    def base(self) -> Memory:
        """Named as in a NumPy view, so that `core.ownership` can count who else holds the memory."""
        return self.memory

    @property
    def nbytes(self) -> int:
        return math.prod(hints(self.type.shape)) * self.type.dtype.itemsize

    def copy(self) -> "Stored":
        """Of a borrowed value, whose memory is foreign."""
        return self.memory.copy(self)  # type: ignore[attr-defined]


@dataclass(eq=False)
class Check:
    """Integers on the device that must lie in a range. The host looks at them when it next waits anyway."""

    numbers: Stored | None  # None once it has looked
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
        self.device, self.pools, self.name = device, Pools(device), name
        self._copies: WeakKeys[Memory] = WeakKeys()  # of values that stay on the host too
        self._unreported = _Unreported()

    def allocate(self, nbytes: int, for_upload: bool = False) -> Memory:
        """The caller holds the device's lock, as in `memory_of` and `uploaded`."""
        return Memory(self.pools.values, block_sizes(nbytes, self.device.target.page_bytes), for_upload)

    def memory_of(self, value: Concrete, is_overwritten: bool = False) -> Memory:
        """A value on the host gets a copy of its own if a kernel will overwrite that."""
        buffer = value.buffer
        if type(buffer) is Stored:
            return buffer.memory
        if is_overwritten or value.borrowed:
            return self.uploaded(buffer)
        memory = self._copies.get(value)
        if memory is None:
            memory = self.uploaded(buffer)
            if value.device == self.name and not is_small(buffer.size, buffer.dtype):
                value.buffer = Stored(memory, value.type)
            else:
                self._copies[value] = memory
        return memory

    def uploaded(self, array: np.ndarray) -> Memory:
        with timed("upload", [ArrayType(array.shape, array.dtype)], [], f"cpu -> {self.name}"):
            memory = self.allocate(array.nbytes, for_upload=True)
            self.device.upload(array, memory.blocks)
        return memory

    def on_host(self, values: Sequence[Concrete]) -> list[Concrete]:
        buffers = {value: value.buffer for value in values}
        away = {value: buffer for value, buffer in buffers.items() if type(buffer) is Stored}
        buffers |= zip(away, self.read(list(away.values()))) if away else ()
        # Another thread may move a value that can go to the device while the CPU is about to read it.
        dtypes = self.device.target.capabilities.dtypes
        stays = [x not in away and (x.dtype not in dtypes or is_small(hint(x.size), x.dtype)) for x in values]
        return [x if flag else type(x)(x.type, buffers[x], None) for x, flag in zip(values, stays)]

    def read(self, wanted: Sequence[Stored], also: Iterable[Check] = ()) -> list[np.ndarray]:
        """This raises if a check has failed that the values depend on, or that this thread has not yet heard of."""
        inherited = (check for stored in wanted for check in stored.checks)
        checks = dict.fromkeys([*self._unreported.checks, *inherited, *also])
        pending = {check: numbers for check in checks if (numbers := check.numbers)}
        arrays = self._downloaded([*wanted, *pending.values()])
        for check, found in zip(pending, arrays[len(wanted) :]):
            check.judge(found)
        self._unreported.checks = ()
        if deferred.settle == self.settle:
            deferred.settle = None
        for check in checks:
            if check.offender is not None:
                error = check.complaint.error(check.offender, check.high)
                error.is_deferred = True
                raise error
        return arrays[: len(wanted)]

    def _downloaded(self, wanted: Sequence[Stored]) -> list[np.ndarray]:
        if not wanted:
            return []
        types = [stored.type for stored in wanted]
        with timed("download", types, [], f"{self.name} -> cpu"):
            regions = [(stored.memory.blocks, stored.nbytes) for stored in wanted]
            found = self.pools.with_room(lambda: self.device.download(regions))
            return [data.view(dtype).reshape(hints(shape)) for data, (shape, dtype) in zip(found, types)]

    def defer(self, checks: Sequence[Check]) -> None:
        """Have this thread's next read, or its next write to a tensor, wait for these checks."""
        if deferred.settle and deferred.settle != self.settle:  # those of another device
            deferred.settle()
        self._unreported.checks += tuple(checks)
        deferred.settle = self.settle
        if len(self._unreported.checks) > MOST_DEFERRED:
            self.settle()

    def settle(self, also: Iterable[Check] = ()) -> None:
        """Wait for this thread's deferred checks, and raise if one has failed."""
        self.read([], also)
