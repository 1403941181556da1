"""A dispatch: a kernel, its uniforms, its buffers and its number of workgroups.

A kernel's arguments are nested tuples. Its generator is given the same nest with stand-ins for what varies:

    int              a uint32 Value, so one kernel serves every size
    Buffer           a Buffer that has only a dtype, for `fn.load` and `fn.store`
    anything else    itself, such as None, a bool or a frozen dataclass. A different one makes a different kernel

So a generator never sees a size, and runs once for each variant of its kernel.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from secant.backends.gpu import ir
from secant.backends.gpu.builder import Builder
from secant.backends.gpu.target import LARGEST_INDEX, THREADS, BeyondLimits, Target
from secant.base.caching import Cache
from secant.base.sizes import ceil_divide, hint, rounded_up
from secant.base.trees import flatten, map_leaves
from secant.compiler.views import Buffer

Arguments = TypeVar("Arguments")

# Work is estimated in multiply-adds.
ACCESS = 32  # the work of a load or a store
FEWEST_THREADS = 4096  # fewer take as long as this many


@dataclass(eq=False)
class Dispatch:
    kernel: ir.Kernel
    uniforms: list[int]  # 32-bit words
    groups: int
    pages: list[tuple[Buffer, int]]  # each page of each of the kernel's parameters
    reads: list[Buffer]
    writes: list[Buffer]
    work: int


class _Generated(NamedTuple):
    kernel: ir.Kernel
    buffers: list[int]  # for each parameter, its place among the distinct buffers of the arguments


_kernels: Cache[_Generated] = Cache(2048)


@dataclass
class Dispatches:
    """Collects the dispatches of a program, for actual sizes."""

    target: Target
    by_value: Mapping[Buffer, np.ndarray] = field(default_factory=dict)  # scalar constants, which become uniforms
    found: list[Dispatch] = field(default_factory=list)

    def add(
        self,
        generator: Callable[[Builder, Arguments], None],
        arguments: Arguments,
        groups: int,
        threads: int = THREADS,
        work: int = 8 * ACCESS,
    ) -> None:
        """Add a dispatch, or several that share the workgroups if it is too much for one submit. `work` is roughly
        what one thread does."""
        if generator.__module__.startswith(self.target.refused):
            raise BeyondLimits
        leaves, structure = flatten(arguments)
        numbers = [leaf for leaf in leaves if type(leaf) is int]
        buffers = list(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, Buffer)))
        if max(groups, *map(abs, numbers), *(hint(buffer.size) for buffer in buffers)) > LARGEST_INDEX:
            raise BeyondLimits
        signature = tuple(self._signature(leaf, buffers) for leaf in leaves)
        key = generator, threads, self.target.page_bytes, self.target.warp, structure, signature
        kernel, places = _kernels.get(key, self._generate, generator, arguments, buffers, threads)

        used = {buffers[place]: parameter for place, parameter in zip(places, kernel.parameters)}
        pages = [(buffer, page) for buffer, parameter in used.items() for page in range(parameter.pages)]
        if len(pages) > self.target.bindings:
            raise BeyondLimits
        reads, writes = ([buffer for buffer in used if used[buffer].is_written == flag] for flag in (False, True))
        words = [word for buffer in buffers if buffer in self.by_value for word in _words(self.by_value[buffer])]
        words += [number % 2**32 for number in numbers]
        work = max(work, 1)
        length = ceil_divide(groups, ceil_divide(groups * threads * work, self.target.most_work))
        for first in range(0, groups, length):
            count = min(length, groups - first)
            total = max(count * threads, FEWEST_THREADS) * work
            self.found.append(Dispatch(kernel, [first, first + count, *words], count, pages, reads, writes, total))

    def add_for_each(
        self, generator: Callable[[Builder, Arguments], None], arguments: Arguments, count: int, work: int = 8 * ACCESS
    ) -> None:
        """With a thread for each of `count` elements, which `fn.element` finds."""
        self.add(generator, arguments, ceil_divide(count, THREADS), THREADS, work)

    def _pages(self, buffer: Buffer) -> int:
        return 0 if buffer in self.by_value else self.target.pages(hint(buffer.size), buffer.dtype)

    def _signature(self, leaf: Hashable, buffers: Sequence[Buffer]) -> Hashable:
        if isinstance(leaf, Buffer):
            return buffers.index(leaf), leaf.dtype, self._pages(leaf)
        return int if type(leaf) is int else leaf

    def _generate(
        self,
        generator: Callable[[Builder, Arguments], None],
        arguments: Arguments,
        buffers: Sequence[Buffer],
        threads: int,
    ) -> _Generated:
        fn, page_bytes = Builder(threads, self.target.warp), self.target.page_bytes
        names = [
            fn.buffer(fn.uniform(x.dtype) if x in self.by_value else ir.Parameter(x.dtype, self._pages(x), page_bytes))
            for x in buffers
        ]

        def stand_in(leaf: object) -> object:
            if isinstance(leaf, Buffer):
                return names[buffers.index(leaf)]
            return fn.uniform() if type(leaf) is int else leaf

        generator(fn, map_leaves(stand_in, arguments))
        return _Generated(fn.kernel, list(map(names.index, fn.parameters)))


def _words(array: np.ndarray) -> list[int]:
    return np.frombuffer(array.tobytes().ljust(rounded_up(array.nbytes, 4), b"\0"), np.uint32).tolist()
