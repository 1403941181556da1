"""A shader in the making, and the dispatch that it becomes.

Sizes, strides and scalar constants are uniforms, so one text serves all of them. Indices are u32 and wrap round, which
lets a negative stride be added like any other.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from secant.backends.webgpu import long_integers, render
from secant.backends.webgpu.wgsl import from_words, packed, stored_type, to_words, words
from secant.base.dtypes import DType
from secant.base.sizes import Size, ceil_divide
from secant.compiler.scalar import program_for
from secant.compiler.scalar.program import Scalar
from secant.compiler.views import Buffer

THREADS = 256  # in a workgroup. It is the most that every adapter allows
MOST_GROUPS = 65535  # along one dimension of the grid
LARGEST_INDEX = 2**31 - 1

# A driver resets a GPU that spends a few seconds on one submit. So work is estimated, in multiply-adds.
ACCESS = 32  # the work of a load or a store
FEWEST_THREADS = 4096  # fewer take as long as this many


class Target(NamedTuple):
    """What kernels must know of an adapter. The defaults are those of a GPU with the portable limits."""

    bindings: int = 8  # storage buffers in one kernel
    page_bytes: int = 128 << 20  # a larger tensor lies in several buffers of this size
    is_software: bool = False
    arithmetic: render.Arithmetic = render.Arithmetic()
    most_work: int = 1 << 37  # in one submit. It takes a small integrated GPU about a second

    def pages(self, size: int, dtype: DType) -> int:
        return max(ceil_divide(size * 4 * words(dtype), self.page_bytes), 1)


class BeyondLimits(Exception):
    """A kernel cannot address its operands at these sizes, so the CPU must do the work."""


@dataclass(eq=False)
class Dispatch:
    source: str
    uniforms: list[int]
    bindings: list[tuple[Buffer, int]]  # with the page of each
    reads: list[Buffer]
    writes: list[Buffer]
    grid: tuple[int, int]
    work: int


@dataclass
class Dispatches:
    """What generators add to."""

    target: Target
    scalars: Mapping[Any, np.ndarray]  # constant buffers of one element, which need no memory
    found: list[Dispatch] = field(default_factory=list)


class Shader:
    """Its main function has `thread`, the index in the workgroup, and `group`, the workgroup's index.

    `work` is roughly what one thread does.
    """

    def __init__(self, dispatches: Dispatches, groups: int, threads: int = THREADS, work: int = 8 * ACCESS) -> None:
        if groups > LARGEST_INDEX:
            raise BeyondLimits
        self._dispatches, self._groups, self._threads, self._work = dispatches, groups, threads, max(work, 1)
        self._uniforms = [0, 0, groups]  # zero, and the range of workgroups that a dispatch runs
        self._arrays: dict[tuple[Buffer, bool], str] = {}  # by the buffer, and whether it is seen as vec4s
        self._written: dict[Buffer, None] = {}
        self._functions: dict[str, str] = {}
        self._declarations: list[str] = []
        self._lines: list[str] = []
        self._depth = 1
        self.line("let group = u.n1 + place.x + place.y * grid.x;")
        self.line("if (group >= u.n2) { return; }")

    def number(self, number: Size) -> str:
        if not -LARGEST_INDEX <= number <= LARGEST_INDEX:
            raise BeyondLimits
        return self._word(int(number) % 2**32)

    def _word(self, word: int) -> str:
        self._uniforms.append(word)
        return f"u.n{len(self._uniforms) - 1}"

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def let(self, code: str, keyword: str = "let") -> str:
        name = f"v{len(self._lines)}"
        self.line(f"{keyword} {name} = {code};")
        return name

    def var(self, code: str) -> str:
        return self.let(code, "var")

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextmanager
    def loop(self, start: str, stop: str, step: str = "1u") -> Iterator[str]:
        """Adapters end an invocation's loops without a word after 65,535 turns in all, so keep them far shorter."""
        name = f"i{len(self._lines)}"
        with self.block(f"for (var {name} = {start}; {name} < {stop}; {name} += {step})"):
            yield name

    def element(self, count: int) -> str:
        """This thread's index in the whole grid. Threads from `count` on stop here."""
        index = self.let(f"group * {self._threads}u + thread")
        self.line(f"if ({index} >= {self.number(count)}) {{ return; }}")
        return index

    def unravel(self, index: str, sizes: Sequence[int]) -> list[str]:
        """A row-major index as one for each axis."""
        indices = []
        for size in map(self.number, sizes[:0:-1]):
            outer = self.let(f"{index} / {size}")
            indices.append(self.let(f"{index} - {outer} * {size}"))
            index = outer
        return [index, *reversed(indices)][: len(sizes)]

    def shared(self, type: str, count: int) -> str:
        """An array in workgroup memory."""
        name = f"shared{len(self._declarations)}"
        self._declarations.append(f"var<workgroup> {name}: array<{type}, {count}>;")
        return name

    def apply(self, name: str, operands: Sequence[str], dtypes: Sequence[DType], **params: Any) -> str:
        """An elementwise primitive."""
        return self.call(program_for(name, *dtypes, **params), operands, dtypes)

    def call(self, program: Scalar, operands: Sequence[str], dtypes: Sequence[DType]) -> str:
        text = render.function(program, tuple(dtypes), self._dispatches.target.arithmetic)
        return self.let(f"{self._functions.setdefault(text, f'op{len(self._functions)}')}({', '.join(operands)})")

    def convert(self, code: str, source: DType, dtype: DType) -> str:
        return code if source == dtype else self.apply("convert", [code], [source], dtype=dtype)

    def load(self, buffer: Any, index: str) -> str:
        if buffer in self._dispatches.scalars:
            parts = ", ".join(self._word(int(word)) for word in packed(self._dispatches.scalars[buffer]))
            return self.let(from_words(f"{stored_type(buffer.dtype)}({parts})", buffer.dtype))
        return self.let(from_words(f"load_{self._array(buffer, False)}({index})", buffer.dtype))

    def load_four(self, buffer: Any, index: str) -> str:
        """The vec4<u32> of four words, from an index that is a multiple of 4."""
        return self.let(f"load_{self._array(buffer, True)}(({index}) >> 2u)")

    def store(self, buffer: Any, index: str, value: str) -> None:
        self._written[buffer] = None
        self.line(f"store_{self._array(buffer, False)}({index}, {to_words(value, buffer.dtype)});")

    def store_four(self, buffer: Any, index: str, values: Sequence[str]) -> None:
        self._written[buffer] = None
        four = ", ".join(to_words(value, buffer.dtype) for value in values)
        self.line(f"store_{self._array(buffer, True)}(({index}) >> 2u, vec4({four}));")

    def _array(self, buffer: Buffer, is_wide: bool) -> str:
        if buffer.size > LARGEST_INDEX:
            raise BeyondLimits
        return self._arrays.setdefault((buffer, is_wide), f"a{len(self._arrays)}")

    def finish(self) -> None:
        """Add the dispatch, or several that share the workgroups if it is too much for one submit."""
        bindings: list[tuple[Buffer, int]] = []
        arrays = [text for key, name in self._arrays.items() for text in self._accessors(*key, name, bindings)]
        if len(bindings) > self._dispatches.target.bindings:
            raise BeyondLimits
        fields = ", ".join(["zero: u32", *(f"n{place}: u32" for place in range(1, len(self._uniforms)))])
        code = [
            *(f"fn {name}{text}" for text, name in self._functions.items()),
            f"@compute @workgroup_size({self._threads})",
            "fn main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) place: vec3<u32>,",
            "        @builtin(num_workgroups) grid: vec3<u32>) {",
            *self._lines,
            "}",
        ]
        head = [f"struct Uniforms {{ {fields} }}", "@group(0) @binding(0) var<uniform> u: Uniforms;"]
        source = "\n".join([*head, *arrays, *self._declarations, *long_integers.needed_by("\n".join(code)), *code])
        reads = [buffer for buffer, _ in self._arrays if buffer not in self._written]
        for groups in self._shares():
            uniforms = [0, groups.start, groups.stop, *self._uniforms[3:]]
            rows = ceil_divide(len(groups), MOST_GROUPS)
            grid = ceil_divide(len(groups), rows), rows
            work = max(len(groups) * self._threads, FEWEST_THREADS) * self._work
            self._dispatches.found.append(Dispatch(source, uniforms, bindings, reads, list(self._written), grid, work))

    def _shares(self) -> list[range]:
        count = ceil_divide(self._groups * self._threads * self._work, self._dispatches.target.most_work)
        length = ceil_divide(self._groups, count)
        return [range(self._groups)[start : start + length] for start in range(0, self._groups, length)]

    def _accessors(self, buffer: Any, is_wide: bool, name: str, bindings: list[tuple[Buffer, int]]) -> Iterator[str]:
        """The bindings of a buffer's pages, and the functions that find an element among them."""
        target, is_written = self._dispatches.target, buffer in self._written
        type = "vec4<u32>" if is_wide else stored_type(buffer.dtype)
        length = target.page_bytes // (16 if is_wide else 4 * words(buffer.dtype))
        places = []
        for page in range(target.pages(buffer.size, buffer.dtype)):
            bindings.append((buffer, page))
            access = "read_write" if is_written else "read"
            yield f"@group(0) @binding({len(bindings)}) var<storage, {access}> {name}_{page}: array<{type}>;"
            places.append((f"if (i >= {page * length}u) ", f"{name}_{page}[i - {page * length}u]"))
        places = [*places[:0:-1], ("", f"{name}_0[i]")]
        loads = " ".join(f"{test}{{ return {place}; }}" for test, place in places)
        yield f"fn load_{name}(i: u32) -> {type} {{ {loads} }}"
        if is_written:
            stores = " ".join(f"{test}{{ {place} = x; return; }}" for test, place in places)
            yield f"fn store_{name}(i: u32, x: {type}) {{ {stores} }}"
