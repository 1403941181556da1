"""The steps of a schedule other than launches: jumps, which make loops and branches, and calls of NumPy kernels."""

import ctypes
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from secant.backends.cpu.runtime.launch import Launch
from secant.base.sizes import Symbolic
from secant.base.trees import flatten, unflatten
from secant.compiler.views import Buffer, View
from secant.core.backend import backend_of, to_host
from secant.core.graph import Node
from secant.core.value import ArrayType, Borrowed

# The words of a step in the table. Its target is a kernel, a Python function, or the place to jump to.
LENGTH, TASKS, TARGET, OPERANDS = range(4)

# What a step has in the table in place of a launch's number of tasks.
HOST_STEP, JUMP = -1, -2


@dataclass(eq=False)
class Label:
    """A place to jump to."""

    reads: list[Buffer] = field(default_factory=list)
    writes: list[Buffer] = field(default_factory=list)
    is_pure = False


@dataclass(eq=False)
class Jump:
    """Go to a label unless a bool in memory is true, or always. `reads` also keeps alive what a loop needs again."""

    target: Label
    unless: View | None
    reads: list[Buffer]
    writes: list[Buffer] = field(default_factory=list)
    is_pure = False


class HostStep:
    """A primitive that cannot be launched, run eagerly by a back end on the program's own dense buffers."""

    is_pure = False  # it may raise, so it runs only where the program does
    pointwise = ()

    def __init__(self, node: Node, operands: Sequence[View], results: Sequence[View], backend: str) -> None:
        self._primitive, self._backend = node.primitive, backend
        self.reads: list[Any] = [view.buffer for view in operands]
        self.writes: list[Any] = [view.buffer for view in results]
        self._views = [*operands, *results]
        self._params, self._structure = flatten(node.params)
        self.words: list[Any] = []
        for view in self._views:
            self.words += [view.buffer, view.buffer, view.offset, *view.shape]
        self.words += [param for param in self._params if isinstance(param, Symbolic)]

    def __call__(self, addresses: bytes) -> None:
        words_address, bases_address = struct.unpack("qq", addresses)
        words = iter((ctypes.c_int64 * len(self.words)).from_address(words_address)[:])
        arrays = []
        for view in self._views:
            start = ctypes.c_int64.from_address(bases_address + 8 * next(words)).value + next(words)
            start += next(words) * view.dtype.itemsize
            shape = [next(words) for _ in view.shape]
            memory = (ctypes.c_char * (math.prod(shape) * view.dtype.itemsize)).from_address(start)
            arrays.append(np.frombuffer(memoryview(memory), view.dtype).reshape(shape))
        params = unflatten(self._structure, [next(words) if isinstance(x, Symbolic) else x for x in self._params])
        # Copies, so that neither a kernel nor a traceback can keep or change the program's memory.
        operands = [Borrowed(ArrayType(x.shape, x.dtype), x.copy(), None) for x in arrays[: len(self.reads)]]
        primitive = self._primitive
        found = backend_of[self._backend].prepare(primitive, [x.type for x in operands], params, None)(*operands)
        for destination, result in zip(arrays[len(self.reads) :], found if primitive.many_results else [found]):
            destination[...] = to_host(result)


Step: TypeAlias = Launch | HostStep | Jump | Label
