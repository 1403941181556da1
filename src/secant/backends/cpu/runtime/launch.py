"""A launch: a kernel's generator, its arguments and its number of tasks.

Arguments are nested tuples. The generator is given the same nest with registers in it:

    int, Symbolic, Computed    an int64 register, so one kernel serves every size
    Buffer                     a Pointer
    Callee                     a Python function that emits a call of another kernel
    Fixed, or anything else    itself; it is compiled in, and a different one makes a different kernel

In machine code every kernel is `void kernel(int64 *words, void **bases, ...)`. The words are its arguments in order,
and a buffer is two of them: which base it lies in, and how many bytes in.
"""

import operator
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

from secant.backends.cpu.runtime.linker import Library
from secant.backends.cpu.runtime.unpacking import Unpack
from secant.backends.llvm.builder import Function, Index, Module, Pointer, Reg
from secant.backends.llvm.targets import Target
from secant.base.caching import Cache
from secant.base.dtypes import int64
from secant.base.formulas import FormulaWriter, Term
from secant.base.sizes import Size, Symbolic, is_static
from secant.base.trees import flatten, unflatten
from secant.compiler.views import Buffer

Generator: TypeAlias = "Callable[..., None] | Generated"  # generator(fn, arguments, *further parameters)

# The types of arguments that have one form in a launch and another in its generator, as `Index` has.
Memory: TypeAlias = Any  # a Buffer, and then a Pointer
Routine: TypeAlias = Any  # a Callee, and then a function that emits its call

TASK_PARAMETERS = ("i64", "workspace")  # the further ones of a kernel that is launched
ERROR_BASE = 0  # the call's status. In its first two words a kernel reports a failed check: a flag, and the number
MOST_ROWS = 512  # in a program

_libraries: Cache[Library] = Cache(1024)


class Fixed(int):
    """A number that is compiled into the kernel."""


@dataclass(eq=False)
class Row(Buffer):
    """A part of another buffer, at a place that is known only when the program runs. It has a base of its own, with a
    negative number, which a launch points at that place."""

    base: int


class Computed:
    """A number that a Python function computes from the actual sizes, such as the size of a block.

    The function runs for each new size, so it must be quick where the work is small. It may read the settings.
    The disk cache refers to it by name, so it is a module-level function.
    """

    def __init__(self, function: Callable[..., Any], *sizes: Any, part: int | None = None) -> None:
        self.function, self.sizes, self.part = function, sizes, part

    @classmethod
    def parts(cls, count: int, function: Callable[..., Any], *sizes: Any) -> list[Self]:
        """One for each result of a function that gives several."""
        return [cls(function, *sizes, part=part) for part in range(count)]

    def term(self, writer: FormulaWriter) -> Term:
        result = writer.call(self.function, *(term_for(size, writer) for size in self.sizes))
        return result if self.part is None else writer.call(operator.getitem, result, self.part)


def term_for(word: Any, writer: FormulaWriter) -> Term:
    return word.term(writer) if isinstance(word, Computed) else writer.term(word)


@dataclass(eq=False)
class Callee:
    """A kernel that another one calls. It is compiled apart, so that the caller serves with any of them."""

    generator: Generator
    arguments: Any
    parameters: tuple[str, ...]
    pointwise: Collection[Buffer] = ()


@dataclass(eq=False)
class Launch:
    generator: Generator
    arguments: Any
    tasks: Size | Computed
    writes: list[Buffer]
    on_failure: Callable[[int, Callable[[Size], int]], Exception] | None = None  # (offending number, size_of)
    pointwise: Collection[Buffer] = ()  # it reads each element of these just before it writes the same one of a result
    is_unbounded: bool = False  # a whole loop, which Ctrl-C must be able to stop
    inverse: Unpack | None = None  # if it only reorders the one buffer that it reads, into the first that it writes
    reads: list[Buffer] = field(init=False)
    is_pure: bool = field(init=False)
    has_fixed_sizes: bool = field(init=False)

    def __post_init__(self) -> None:
        leaves = _all_leaves((self.arguments, self.tasks))
        self.reads = [leaf for leaf in leaves if isinstance(leaf, Buffer) and leaf not in self.writes]
        self.is_pure, self.has_fixed_sizes = self.on_failure is None and not self.is_unbounded, is_static(leaves)
        own = flatten(self.arguments)[0]
        for callee in (leaf for leaf in own if isinstance(leaf, Callee)):
            self.pointwise = set(callee.pointwise).difference(leaf for leaf in own if isinstance(leaf, Buffer))


class Arguments:
    """For a kernel that is written before its arguments are known. It collects them as the kernel asks for each."""

    def __init__(self, target: Target) -> None:
        self.fn = Module(target).function("kernel", ["ptr", "ptr", *TASK_PARAMETERS])
        self._table, self._bases, self.task = self.fn.parameters
        self.words: list[Buffer | Size | Computed] = []
        self._pointers: dict[Buffer, Pointer] = {}

    def pointer(self, buffer: Buffer) -> Pointer:
        if buffer not in self._pointers:
            with self.fn.at_entry():
                place = self._add(buffer)
                self._pointers[buffer] = self.fn.pointer(self._bases[place[0]] + place[1], buffer.dtype)
        return self._pointers[buffer]

    def number(self, number: Size | Computed) -> Reg:
        with self.fn.at_entry():
            return self._add(number if _is_runtime(number) else int(number))[0]  # type: ignore[arg-type]

    def size(self, size: Size) -> Index:
        """Compiled in, unless it is symbolic."""
        return self.number(size) if isinstance(size, Symbolic) else size

    def _add(self, word: Buffer | Size | Computed) -> Pointer:
        place = len(self.words) + len(self._pointers)
        self.words.append(word)
        return self._table + place


@dataclass(frozen=True)
class Generated:
    """Stands for the generator of such a kernel."""

    ir: str
    module: Module = field(compare=False)

    @classmethod
    def of(cls, arguments: Arguments) -> Self:
        return cls(str(arguments.fn.module), arguments.fn.module)


def _all_leaves(tree: Any) -> list[Any]:
    found = []
    for leaf in flatten(tree)[0]:
        inside = leaf.arguments if isinstance(leaf, Callee) else leaf.sizes if isinstance(leaf, Computed) else None
        found += [leaf] if inside is None else _all_leaves(inside)
    return found


def _is_runtime(leaf: Any) -> bool:
    return type(leaf) is int or isinstance(leaf, Symbolic | Computed)


def link(generator: Generator, arguments: Any, parameters: Sequence[str], target: Target) -> list[Any]:
    """The kernel, then its words. Addresses, sizes and buffers are still to be filled in; a buffer stands twice."""
    leaves, structure = flatten(arguments)
    key = (generator, target, structure, tuple(map(_signature, leaves)))
    library = _libraries.get(key, lambda: Library(generate(generator, arguments, parameters, target), ["kernel"]))
    words: list[Any] = []
    callees = []
    for leaf in leaves:
        if isinstance(leaf, Callee):
            callees.append((len(words), leaf))
        words += [leaf] * (2 if isinstance(leaf, Buffer) else isinstance(leaf, Callee) or _is_runtime(leaf))
    for place, callee in callees:  # a callee's word says where its own address and words begin
        words[place] = len(words)
        words += link(callee.generator, callee.arguments, callee.parameters, target)
    return [library, *words]


def _signature(leaf: Any) -> Hashable:
    if isinstance(leaf, Buffer):
        return "buffer", leaf.dtype.name
    return "callee" if isinstance(leaf, Callee) else "size" if _is_runtime(leaf) else (type(leaf).__name__, leaf)


def generate(generator: Generator, arguments: Any, parameters: Sequence[str], target: Target) -> Module:
    if isinstance(generator, Generated):
        return generator.module
    module = Module(target)
    fn = module.function("kernel", ["ptr", "ptr", *parameters])
    words, bases, *further = fn.parameters
    place = 0

    def read(leaf: Any) -> Any:
        nonlocal place
        if isinstance(leaf, Buffer):
            place += 2
            return fn.pointer(bases[words[place - 2]] + words[place - 1], leaf.dtype)
        if isinstance(leaf, Callee):
            place += 1
            own = words + words[place - 1]
            return lambda *values: fn.call(fn.pointer(own[0], int64), [own + 1, bases, *values])
        place += _is_runtime(leaf)
        return words[place - 1] if _is_runtime(leaf) else leaf

    leaves, structure = flatten(arguments)
    generator(fn, unflatten(structure, [read(leaf) for leaf in leaves]), *further)
    return module


def error_words(fn: Function) -> Pointer:
    return fn.pointer(fn.parameters[1][ERROR_BASE], int64)


def report_failure(fn: Function, number: Index) -> None:
    """The call will raise what its launch's `on_failure` makes of this number."""
    error = error_words(fn)
    error[0], error[1] = 1, number
