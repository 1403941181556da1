"""Memory in use. It is counted when you ask, so keeping count costs nothing."""

import gc
from typing import Any, NamedTuple

import numpy as np

from secant.backends.cpu.runtime import allocator
from secant.backends.cpu.runtime.kv_cache import KvCache
from secant.compiler.prepacking import prepacked_bytes
from secant.core.backend import backend_of
from secant.core.released import Released
from secant.core.strided import Strided
from secant.core.value import Concrete
from secant.tensor import Tensor


class Memory(NamedTuple):
    """What `memory` found.

    tensors:        how many Tensors are alive
    tensor_bytes:   their numbers, and those that gradients have saved. A shared buffer counts once
    prepared_bytes: weights that compiled programs keep in a packed or folded form
    idle_bytes:     blocks that wait in the pool to be used again
    peak_bytes:     the most that the CPU's results and scratch space took at once, in blocks of 32 KiB or more
    """

    tensors: int
    tensor_bytes: int
    prepared_bytes: int
    idle_bytes: int
    peak_bytes: int

    def __str__(self) -> str:
        used, prepared, idle, peak = (f"{count / 2**20:,.1f} MiB" for count in self[1:])
        return f"{self.tensors:,} tensors in {used}; prepared weights {prepared}; idle pool {idle}; peak {peak}"


def memory(*, reset_peak: bool = False) -> Memory:
    """The memory in use now. With `reset_peak`, the next peak is counted from here.

    >>> before = sc.debug.memory()
    >>> x = sc.ones(1000)
    >>> sc.debug.memory().tensor_bytes - before.tensor_bytes
    4000
    """
    gc.collect()
    tensors = 0
    buffers: dict[int, Any] = {}  # where each starts -> its bytes
    for item in gc.get_objects():
        kind = type(item)  # isinstance would ask other libraries' proxies for their class
        if issubclass(kind, Tensor):
            tensors += 1
        elif kind is Strided:  # it keeps all of its base's memory
            buffers[item.array.base.ctypes.data] = item.views.size * item.dtype.itemsize
        elif issubclass(kind, Concrete) and kind is not Released:
            buffer = item.prefix.storage if kind is KvCache and item.prefix else item.buffer
            is_array = isinstance(buffer, np.ndarray)
            start = buffer.ctypes.data if is_array else id(buffer)
            buffers[start] = max(buffers.get(start, 0), buffer.nbytes if is_array else item.size * item.dtype.itemsize)
    return Memory(
        tensors, sum(buffers.values()), prepacked_bytes(), allocator.idle_bytes(), allocator.peak_bytes(reset_peak)
    )


def release_memory() -> None:
    """Give the idle pools back to the system, a GPU's too. Each allocation trims the CPU's to 256 MiB.

    >>> sc.debug.release_memory()
    >>> sc.debug.memory().idle_bytes
    0
    """
    gc.collect()
    allocator.release_idle()
    for backend in list(backend_of.values()):
        backend.release_memory()
