"""A kernel as plain data: structured instructions on typed registers. `builder.py` writes it, and a dialect renders it.

A register is assigned once, and is visible until the end of its block. It holds one number, or a vector of four.
No index is ever out of bounds, and all the threads of a workgroup reach each barrier.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from secant.base.dtypes import DType, uint32
from secant.compiler.scalar.program import Scalar


@dataclass(frozen=True, eq=False)
class Register:
    dtype: DType
    lanes: int = 1


@dataclass(eq=False)
class Parameter:
    """A buffer in device memory, with each element at its own size. An index counts elements, even for a vector, whose
    index is a multiple of 4."""

    dtype: DType
    pages: int
    page_bytes: int
    is_written: bool = False
    has_scalar_access: bool = False


@dataclass(frozen=True, eq=False)
class Array:
    """`count` numbers or vectors that belong to a workgroup or to one thread. They start out undefined."""

    space: Literal["shared", "private"]
    dtype: DType
    lanes: int
    count: int


class Constant(NamedTuple):
    result: Register
    number: complex


class Uniform(NamedTuple):
    """The number whose bytes start at this 32-bit word of the dispatch's uniforms."""

    result: Register
    word: int


class Operation(NamedTuple):
    """The hardware's own arithmetic, which a compiler may reorder and contract.

    `step` is an arithmetic step of `compiler/scalar/program.py`, or "vector" (of four numbers), or "any" (of a vector),
    or "shuffle_xor" on a target that has warps.
    """

    result: Register
    step: str
    operands: tuple[Register, ...]


class Lane(NamedTuple):
    result: Register
    vector: Register
    lane: int


class Evaluate(NamedTuple):
    """A scalar program, with each of its roundings and with IEEE comparisons."""

    result: Register
    program: Scalar
    operands: tuple[Register, ...]


class Load(NamedTuple):
    """A uint32 may also be loaded from a parameter of narrower elements. Its index then counts words."""

    result: Register
    memory: Parameter | Array
    at: Register


class Store(NamedTuple):
    memory: Parameter | Array
    at: Register
    value: Register


class Address(NamedTuple):
    """For inline PTX: the uint64 address of a parameter's element, or with no parameter the uint32 address of a byte of
    the kernel's dynamic shared memory."""

    result: Register
    memory: Parameter | None
    at: Register


class InlinePtx(NamedTuple):
    """`$0` and on are the results, and then the operands. The first results start out as the `tied` registers."""

    results: tuple[Register, ...]
    text: str
    operands: tuple[Register, ...]
    tied: tuple[Register, ...]


class If(NamedTuple):
    condition: Register
    body: list[Instruction]


class While(NamedTuple):
    """`test` computes the condition before each iteration. Its registers are not visible in the body."""

    test: list[Instruction]
    condition: Register
    body: list[Instruction]


class Barrier:
    """Waits for the whole workgroup, and makes its earlier writes to shared memory visible."""


class Return:
    pass


Definition: TypeAlias = Constant | Uniform | Operation | Lane | Evaluate | Load | Address
Instruction: TypeAlias = Definition | InlinePtx | Store | If | While | Barrier | Return


@dataclass(eq=False)
class Kernel:
    """Its grid has one dimension."""

    threads: int  # in a workgroup
    uniform_words: int = 0
    resident_groups: int = 0  # if given, the compiler spills no register to fit more than so many on one processor
    dynamic_shared_bytes: int = 0
    parameters: list[Parameter] = field(default_factory=list)
    arrays: list[Array] = field(default_factory=list)
    body: list[Instruction] = field(default_factory=list)
    thread: Register = field(default_factory=lambda: Register(uint32))  # its index in the workgroup
    group: Register = field(default_factory=lambda: Register(uint32))  # the workgroup's index in the grid
