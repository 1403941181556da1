"""The values of a fused loop. Small ones are in registers; large ones, and those that it indexes, stay in memory."""

import itertools
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from secant.backends.cpu.kernels.fused_loop.vectorizing import Elements, Strided, Vectorizer, gathered, require
from secant.backends.cpu.runtime.launch import Arguments
from secant.backends.llvm.builder import Index, Pointer, Reg
from secant.base.sizes import Shape, hint
from secant.compiler.views import View
from secant.core.value import Typed


@dataclass(frozen=True, eq=False)
class InMemory:
    """A view, moved by an offset that is known only when the kernel runs."""

    pointer: Pointer | None
    view: View
    shift: Index = 0
    version: int = 0  # of the memory's contents

    @property
    def is_whole(self) -> bool:
        return self.view.is_whole_buffer and isinstance(self.shift, int)


Array: TypeAlias = Elements | InMemory


class Arrays:
    """Moves arrays between memory and registers. Writes are in place, so each starts a new version of its memory, and
    a loop that would read an older one is not fused."""

    def __init__(self, vectorizer: Vectorizer, arguments: Arguments) -> None:
        self.vectorizer, self.arguments, self.fn = vectorizer, arguments, vectorizer.fn
        self.versions: dict[Pointer | None, int] = {}
        self.writable: set[Pointer | None] = set()  # in the body that is being emitted
        self.write_only: dict[Pointer | None, Shape] = {}  # arrays where other threads write their entries too
        self._numbers = itertools.count(1)

    def given(self, view: View) -> InMemory:
        return InMemory(self.arguments.pointer(view.buffer) if view.buffer else None, view)

    def elements(self, x: Array) -> Elements:
        return self.vectorizer.load(self.readable(x)) if isinstance(x, InMemory) else x

    def readable(self, x: InMemory) -> Strided:
        require(self.is_current(x) and x.pointer not in self.write_only)
        return self._strided(x)

    def scalars(self, x: Array, like: Typed) -> list[Reg]:
        """Indices or a condition, which the entries of a batch must share."""
        require(not self.vectorizer.batch_axes(like.shape))
        return [gathered([element], 1) for element in self.elements(x).flat]

    def store(self, destination: InMemory, x: Elements) -> None:
        self.vectorizer.store(self._strided(destination), x)

    def addressable(self, x: Array, like: Typed) -> InMemory:
        return x if isinstance(x, InMemory) else self._spilled(x, like)

    def for_writing(self, x: Array, like: Typed) -> InMemory:
        """The next version of its own memory if that may be overwritten, else a copy."""
        if isinstance(x, InMemory) and x.pointer in self.writable and x.is_whole and self.is_current(x):
            return self.renewed(x)
        return self._spilled(self.elements(x), like)

    def renewed(self, x: InMemory) -> InMemory:
        self.versions[x.pointer] = next(self._numbers)
        return replace(x, version=self.versions[x.pointer])

    def is_current(self, x: InMemory) -> bool:
        return x.version == self.versions.get(x.pointer, 0)

    def _spilled(self, x: Elements, like: Typed) -> InMemory:
        require(not self.vectorizer.batch_axes(like.shape))
        copy = InMemory(self.fn.scratch(like.dtype, hint(like.size)), View.new(like.type))
        self.writable.add(copy.pointer)
        self.store(copy, x)
        return copy

    def _strided(self, x: InMemory) -> Strided:
        offset: Any = self.arguments.size(x.view.offset)
        return Strided(x.pointer, offset + x.shift, x.view.shape, x.view.strides)
