"""Memory that ends where an unreadable page begins, and starts out as NaN, so that a stray access cannot pass."""

import ctypes
import functools
import math

import numpy as np

import secant as sc
from secant.backends.cpu import program
from secant.backends.cpu.runtime import schedule
from secant.base import system
from secant.core.value import Concrete

GUARD_BYTES = 64 << 10
SLOT_BYTES, SLOTS = 4 << 20, 128  # of the arena
POISONED_BYTES = 128 << 10  # at the end of a slot
PAGE_NOACCESS = 1


def _forbid(address, size):
    if system.IS_WINDOWS:
        assert ctypes.windll.kernel32.VirtualProtect(address, size, PAGE_NOACCESS, ctypes.byref(ctypes.c_ulong()))
    else:
        assert system.c_library().mprotect(address, size, 0) == 0


def _regions(count, size):
    """Rows of bytes, each of which begins with a guard, and one more guard after the last."""
    memory = np.frombuffer(system.anonymous_memory(count * size + GUARD_BYTES), np.uint8)
    for start in range(0, memory.size, size):
        _forbid(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(GUARD_BYTES))
    return memory[: count * size].reshape(count, size)


def guarded_array(shape, dtype):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    (region,) = _regions(1, (size // GUARD_BYTES + 2) * GUARD_BYTES)
    region[GUARD_BYTES:] = 255
    return region[region.size - size :].view(dtype).reshape(shape)


def guarded_tensor(array, device):
    tensor = sc.asarray(array, device=device)
    if device == "cpu":
        tensor.value = Concrete(tensor.value.type, memory := guarded_array(array.shape, array.dtype), device)
        memory[...] = array
    return tensor


def guard_programs(monkeypatch):
    """Results and temporaries of the programs that are compiled from now on get such memory."""
    slots = _regions(SLOTS, SLOT_BYTES)

    def layout(arena, writer):
        assert len(arena.slots) <= SLOTS
        ends = {buffer: number * SLOT_BYTES for number, slot in enumerate(arena.slots, 1) for buffer in slot}
        return {buffer: writer.term(end - buffer.nbytes) for buffer, end in ends.items()}, len(arena.slots)

    def new_arena(count):
        slots[:count, -POISONED_BYTES:] = 255
        return slots

    monkeypatch.setattr(schedule, "_arena_layout", layout)
    monkeypatch.setattr(schedule, "new_arena", new_arena)
    monkeypatch.setattr(program, "allocator_for", lambda type: functools.partial(guarded_array, *type))
