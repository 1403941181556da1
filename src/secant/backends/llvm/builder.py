"""A thin typed builder of LLVM IR, so that a kernel's generator reads like the loop that it emits.

A Reg is one number or a vector of `lanes` of them. Its dtype is one of secant's: bool is i1 in a register and a byte
in memory; float16, bfloat16 and the complex dtypes travel as plain bits, which the scalar program takes apart.
A Python number may stand wherever a Reg can.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from secant.backends.llvm.targets import CACHE_LINE, Target
from secant.base import dtypes
from secant.base.dtypes import DType, bool_, float32, float64, int32, int64, uint8
from secant.base.sizes import rounded_up

Index: TypeAlias = Any  # an int64 Reg or a Python int

NATIVE_FLOATS = {float32: "float", float64: "double"}

# Large scratch memory is not on the stack, which may be as small as 128 KB. Overrunning it crashes the process.
WORKSPACE_BYTES = 2 << 20
MOST_STACKED_BYTES = 2048

# (instruction set, a vector's bytes) -> inline assembly's name for such a register. On these sets LLVM's own
# scheduling of a GEMM tile stalls or spills. LLVM aborts if a pinned vector does not fit in one register.
PINNED_REGISTERS = {("avx2", 32): "x", ("neon", 16): "w"}
PTX_REGISTERS = {"i16": "h", "i32": "r", "i64": "l", "float": "f"}


def type_of(dtype: DType, lanes: int = 1) -> str:
    element = "i1" if dtype == bool_ else NATIVE_FLOATS.get(dtype, f"i{dtype.itemsize * 8}")
    return element if lanes == 1 else f"<{lanes} x {element}>"


def suffix_of(dtype: DType, lanes: int = 1) -> str:
    """The type as it is spelled in the name of an intrinsic."""
    element = f"f{dtype.itemsize * 8}" if dtype in NATIVE_FLOATS else type_of(dtype)
    return element if lanes == 1 else f"v{lanes}{element}"


def _literal(number: Any, dtype: DType) -> str:
    if dtype == bool_:
        return "true" if number else "false"
    if dtype in NATIVE_FLOATS:
        return "0x" + struct.pack(">d", float(dtype.type(number))).hex()
    if dtype in dtypes.INTEGERS:
        return str(int(number))
    return str(int.from_bytes(np.array(number, dtype).tobytes(), "little"))


def _binary(floating: str, signed: str, unsigned: str = "", *, gives: DType | None = None) -> tuple[Any, Any]:
    """An operator and its reflection, from the instruction for each kind of number."""

    def emit(left: Any, right: Any) -> Reg:
        model = left if isinstance(left, Reg) else right
        left, right = model.like(left), model.like(right)
        if (left.dtype, left.lanes) != (right.dtype, right.lanes):
            raise TypeError(f"{signed or floating} of {left} and {right}")
        is_unsigned = model.dtype in dtypes.UNSIGNED or model.dtype == bool_
        instruction = floating if model.dtype in NATIVE_FLOATS else (is_unsigned and unsigned) or signed
        return model.fn.assign(f"{instruction} {left}, {right.name}", gives or model.dtype, model.lanes)

    return emit, lambda right, left: emit(left, right)


class Reg:
    """A value in a register. Integer `//` and `%` truncate, as in C."""

    def __init__(self, fn: Function, name: str, dtype: DType, lanes: int = 1) -> None:
        self.fn, self.name, self.dtype, self.lanes = fn, name, dtype, lanes
        self.type = type_of(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a register has no value until the kernel runs: use fn.when")

    __add__, __radd__ = _binary("fadd", "add")
    __sub__, __rsub__ = _binary("fsub", "sub")
    __mul__, __rmul__ = _binary("fmul", "mul")
    __truediv__, __rtruediv__ = _binary("fdiv", "")
    __floordiv__, __rfloordiv__ = _binary("", "sdiv", "udiv")
    __mod__, __rmod__ = _binary("frem", "srem", "urem")
    __and__, __rand__ = _binary("", "and")
    __or__, __ror__ = _binary("", "or")
    __xor__, __rxor__ = _binary("", "xor")
    __lshift__, __rlshift__ = _binary("", "shl")
    __rshift__, __rrshift__ = _binary("", "ashr", "lshr")
    __lt__, __gt__ = _binary("fcmp olt", "icmp slt", "icmp ult", gives=bool_)
    __le__, __ge__ = _binary("fcmp ole", "icmp sle", "icmp ule", gives=bool_)
    equals, _ = _binary("fcmp oeq", "icmp eq", gives=bool_)
    differs, _ = _binary("fcmp une", "icmp ne", gives=bool_)

    def __neg__(self) -> Reg:
        return self.fn.assign(f"fneg {self}", self.dtype, self.lanes) if self.dtype in NATIVE_FLOATS else 0 - self

    def __invert__(self) -> Reg:
        return self ^ -1

    def like(self, other: Any) -> Reg:
        return other if isinstance(other, Reg) else self.fn.constant(other, self.dtype, self.lanes)

    def cast(self, instruction: str, dtype: DType, lanes: int | None = None) -> Reg:
        """A conversion such as "sext" or "bitcast". Between dtypes of one LLVM type it only changes the label."""
        lanes = lanes or self.lanes
        if type_of(dtype, lanes) == self.type:
            return Reg(self.fn, self.name, dtype, lanes)
        return self.fn.assign(f"{instruction} {self} to {type_of(dtype, lanes)}", dtype, lanes)

    def intrinsic(self, name: str, *others: Any) -> Reg:
        """An intrinsic whose operands and result all have this type, such as "sqrt" or "fmuladd"."""
        operands = [self, *map(self.like, others)]
        return self.fn.call(f"llvm.{name}.{suffix_of(self.dtype, self.lanes)}", operands, self.dtype, self.lanes)

    def pinned(self) -> Reg:
        """The same vector. LLVM computes pinned vectors in the order in which they are written."""
        register = PINNED_REGISTERS.get((self.fn.module.target.name, self.lanes * self.dtype.itemsize))
        if not register:
            return self
        return self.fn.assign(f'call {self.type} asm sideeffect "", "={register},0"({self})', self.dtype, self.lanes)

    def splat(self, lanes: int) -> Reg:
        if lanes == self.lanes:
            return self
        return self.fn.constant(0, self.dtype, lanes).with_lane(0, self).shuffle([0] * lanes)

    def lane(self, index: int) -> Reg:
        return self if self.lanes == 1 else self.fn.assign(f"extractelement {self}, i32 {index}", self.dtype)

    def with_lane(self, index: int, value: Reg) -> Reg:
        if self.lanes == 1:
            return value
        return self.fn.assign(f"insertelement {self}, {value}, i32 {index}", self.dtype, self.lanes)

    def shuffle(self, order: Sequence[int], second: Reg | None = None) -> Reg:
        """Lanes picked from this vector, followed by those of `second`."""
        if len(order) == 1 and second is None:
            return self.lane(order[0])
        other = f"{self.type} poison" if second is None else second
        return self.fn.assign(f"shufflevector {self}, {other}, {self.fn.vector(order, int32)}", self.dtype, len(order))

    def across(self, operation: str) -> Reg:
        """The integer lanes combined by an operation such as "add" or "smax"."""
        return self.fn.call(f"llvm.vector.reduce.{operation}.{suffix_of(self.dtype, self.lanes)}", [self], self.dtype)

    def lane_bits(self) -> Reg:
        """Up to 64 bools as the bits of an int64, from the lowest."""
        packed = self.fn.define(f"bitcast {self} to i{self.lanes}")
        return self.fn.assign(f"{'bitcast' if self.lanes == 64 else 'zext'} i{self.lanes} {packed} to i64", int64)

    def any(self) -> Reg:
        if self.lanes == 1:
            return self
        return self.fn.call(f"llvm.vector.reduce.or.{suffix_of(bool_, self.lanes)}", [self], bool_)


def joined(parts: Sequence[Reg]) -> Reg:
    """Equally wide vectors end to end. Their number is a power of two."""
    while len(parts) > 1:
        parts = [low.shuffle(range(2 * low.lanes), high) for low, high in zip(parts[::2], parts[1::2])]
    return parts[0]


class Pointer:
    """The address of an element. Adding to it counts in elements."""

    type = "ptr"

    def __init__(self, fn: Function, name: str, dtype: DType) -> None:
        self.fn, self.name, self.dtype = fn, name, dtype
        self._stored = uint8 if dtype == bool_ else dtype
        self._align = min(dtypes.real_part(dtype).itemsize, 8)

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def __add__(self, offset: Index) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        address = self.fn.define(f"getelementptr {type_of(self._stored)}, {self}, {self.fn.index(offset)}")
        return Pointer(self.fn, address, self.dtype)

    def equals(self, other: Pointer) -> Reg:
        return Reg(self.fn, self.fn.define(f"icmp eq {self}, {other.name}"), bool_)

    def __getitem__(self, offset: Index) -> Reg:
        return (self + offset).load()

    def __setitem__(self, offset: Index, value: Any) -> None:
        (self + offset).store(value if isinstance(value, Reg) else self.fn.constant(value, self.dtype))

    def to(self, dtype: DType) -> Pointer:
        return Pointer(self.fn, self.name, dtype)

    def opaque(self) -> Pointer:
        """The same address, hidden from LLVM's analysis of loops, which can spend 100 ms on a few involved ones."""
        return Pointer(self.fn, self.fn.define(f'call ptr asm "", "=r,0"({self})'), self.dtype)

    def aligned(self, nbytes: int) -> Pointer:
        """The same address, promised to be a multiple of this. A GPU needs that to move a vector in one access."""
        pointer = self.to(self.dtype)
        pointer._align = nbytes
        return pointer

    def load(self, lanes: int = 1, mask: Reg | None = None) -> Reg:
        """Neighbouring elements. Lanes that the mask leaves out are not read, and are zero."""
        fn, stored = self.fn, self._stored
        if mask is None:
            value = fn.assign(f"load {type_of(stored, lanes)}, {self}, align {self._align}", stored, lanes)
        else:
            operands = [self, fn.constant(self._align, int32), mask, fn.constant(0, stored, lanes)]
            value = fn.call(f"llvm.masked.load.{suffix_of(stored, lanes)}.p0", operands, stored, lanes)
        return value.differs(0) if self.dtype == bool_ else value

    def store(self, value: Reg, mask: Reg | None = None) -> None:
        if value.dtype != self.dtype:
            raise TypeError(f"store of {value} to memory of {self.dtype}")
        value = value.cast("zext", self._stored)
        if mask is None:
            self.fn.emit(f"store {value}, {self}, align {self._align}")
        else:
            operands = [value, self, self.fn.constant(self._align, int32), mask]
            self.fn.call(f"llvm.masked.store.{suffix_of(value.dtype, value.lanes)}.p0", operands)

    def gather(self, offsets: Reg, mask: Reg | None = None) -> Reg:
        """The elements at a vector of offsets."""
        fn, stored, lanes = self.fn, self._stored, offsets.lanes
        operands = [*self._scattered(offsets, mask), fn.constant(0, stored, lanes)]
        value = fn.call(f"llvm.masked.gather.{suffix_of(stored, lanes)}.v{lanes}p0", operands, stored, lanes)
        return value.differs(0) if self.dtype == bool_ else value

    def scatter(self, offsets: Reg, value: Reg, mask: Reg | None = None) -> None:
        value = value.cast("zext", self._stored)
        name = f"llvm.masked.scatter.{suffix_of(value.dtype, value.lanes)}.v{value.lanes}p0"
        self.fn.call(name, [value, *self._scattered(offsets, mask)])

    def _scattered(self, offsets: Reg, mask: Reg | None) -> list[Reg]:
        fn, lanes = self.fn, offsets.lanes
        addresses = fn.assign(f"getelementptr {type_of(self._stored)}, {self}, {offsets}", int64, lanes)
        addresses.type = f"<{lanes} x ptr>"
        return [addresses, fn.constant(self._align, int32), fn.constant(True, bool_, lanes) if mask is None else mask]

    def prefetch(self, *, level: int, write: bool = False) -> None:
        """Ask for this line in the cache of the given level. Any address is safe."""
        flags = [self.fn.constant(flag, int32) for flag in (int(write), 4 - level, 1)]
        self.fn.call("llvm.prefetch.p0", [self, *flags])

    def atomic_load(self) -> Reg:
        return self.fn.assign(f"load atomic i64, {self} seq_cst, align 8", int64)

    def publish(self, value: Index) -> None:
        """Store an int64. A thread that sees it also sees all that this one stored before."""
        self.fn.emit(f"store atomic {self.fn.index(value)}, {self} release, align 8")

    def atomic(self, operation: str, value: Index) -> Reg:
        """Apply "add", "sub" or "xchg" to an int64, and give what it held before."""
        return self.fn.assign(f"atomicrmw {operation} {self}, {self.fn.index(value)} seq_cst", int64)

    def compare_and_swap(self, old: Index, new: Index) -> Reg:
        pair = self.fn.define(f"cmpxchg {self}, {self.fn.index(old)}, {self.fn.index(new)} seq_cst seq_cst")
        return self.fn.assign(f"extractvalue {{i64, i1}} {pair}, 1", bool_)


class Variable:
    """A register that can be assigned again, such as an accumulator."""

    def __init__(self, first: Reg) -> None:
        self._model = first
        self._slot = first.fn.allocate(first.type)
        self.value = first

    @property
    def value(self) -> Reg:
        model = self._model
        return model.fn.assign(f"load {model.type}, ptr {self._slot}", model.dtype, model.lanes)

    @value.setter
    def value(self, new: Any) -> None:
        self._model.fn.emit(f"store {self._model.like(new)}, ptr {self._slot}")


class Function:
    """A function being built. A parameter is "ptr" (a Pointer to int64) or a type such as "i64". A last one may be
    "workspace", which `scratch` draws on."""

    def __init__(
        self, module: Module, name: str, parameters: Sequence[str], returns: str, linkage: str, attributes: str = "#0"
    ) -> None:
        self.module, self.name = module, name
        self.parameters: list[Any] = [
            self._parameter(f"%p{i}", kind) for i, kind in enumerate(parameters) if kind != "workspace"
        ]
        self._has_workspace, self._workspace_used = "workspace" in parameters, 0
        declared = [*map(str, self.parameters), *["ptr noalias align 64 %workspace"] * self._has_workspace]
        self._header = f"define {linkage} {returns} @{name}({', '.join(declared)}) {attributes}"
        self._ending = "ret void" if returns == "void" else "unreachable"
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()

    def _parameter(self, name: str, kind: str) -> Pointer | Reg:
        parameter = Pointer(self, name, int64) if kind == "ptr" else Reg(self, name, int64)
        parameter.type = kind
        return parameter

    def __str__(self) -> str:
        return "\n  ".join([self._header + " {", *self._allocations, *self._lines, self._ending]) + "\n}"

    def emit(self, instruction: str) -> None:
        self._lines.append(instruction)

    def define(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def assign(self, instruction: str, dtype: DType, lanes: int = 1) -> Reg:
        return Reg(self, self.define(instruction), dtype, lanes)

    def allocate(self, type: str, align: int = 64) -> str:
        name = f"%v{next(self._numbers)}"
        self._allocations.append(f"{name} = alloca {type}, align {align}")
        return name

    @property
    def length(self) -> int:
        """In instructions, so far."""
        return len(self._lines)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """What is emitted meanwhile goes to the function's start, so that any later code can use it."""
        lines, self._lines = self._lines, self._allocations
        yield
        self._lines = lines

    @property
    def workspace(self) -> Pointer:
        return Pointer(self, "%workspace", uint8)

    def scratch(self, dtype: DType, count: int) -> Pointer:
        """Memory of this thread's own, until the function returns."""
        size, start = count * dtype.itemsize, self._workspace_used
        if size <= MOST_STACKED_BYTES or not self._has_workspace:
            return Pointer(self, self.allocate(f"[{size} x i8]"), dtype)
        self._workspace_used += rounded_up(size, CACHE_LINE)
        assert self._workspace_used <= WORKSPACE_BYTES
        return (self.workspace + start).to(dtype)

    def constant(self, number: Any, dtype: DType, lanes: int = 1) -> Reg:
        literal = _literal(number, dtype)
        return Reg(self, literal if lanes == 1 else f"splat ({type_of(dtype)} {literal})", dtype, lanes)

    def vector(self, numbers: Sequence[Any], dtype: DType) -> Reg:
        if len(numbers) == 1:
            return self.constant(numbers[0], dtype)
        return Reg(self, f"<{', '.join(str(self.constant(n, dtype)) for n in numbers)}>", dtype, len(numbers))

    def index(self, value: Index) -> Reg:
        return value if isinstance(value, Reg) else self.constant(value, int64)

    def pointer(self, address: Reg, dtype: DType) -> Pointer:
        return Pointer(self, self.define(f"inttoptr {address} to ptr"), dtype)

    def address(self, pointer: Pointer) -> Reg:
        return self.assign(f"ptrtoint {pointer} to i64", int64)

    def select(self, condition: Reg, if_true: Any, if_false: Any, *, unpredictable: bool = False) -> Reg:
        """LLVM may turn a select into a branch, unless it is marked `unpredictable`."""
        model = next((side for side in (if_true, if_false) if isinstance(side, Reg)), self.index(0))
        choice = f"select {condition}, {model.like(if_true)}, {model.like(if_false)}"
        return self.assign(choice + ", !unpredictable !{}" * unpredictable, model.dtype, model.lanes)

    def either(self, condition: Reg, if_true: Pointer, if_false: Pointer) -> Pointer:
        return Pointer(self, self.define(f"select {condition}, {if_true}, {if_false}"), if_true.dtype)

    def min(self, first: Index, second: Index) -> Reg:
        return self.index(first).intrinsic("smin", second)

    def max(self, first: Index, second: Index) -> Reg:
        return self.index(first).intrinsic("smax", second)

    def call(
        self, callee: str | Function | Pointer, operands: Sequence[Any], dtype: DType | None = None, lanes: int = 1
    ) -> Any:
        """Call an external function by name, one of this module, or one by its address. `dtype` is the result's."""
        operands = [self.index(operand) if isinstance(operand, int) else operand for operand in operands]
        returns = "void" if dtype is None else type_of(dtype, lanes)
        if isinstance(callee, str):
            types = ", ".join(operand.type for operand in operands)
            self.module.declarations[callee] = f"declare {returns} @{callee}({types})"
        name = callee.name if isinstance(callee, Pointer) else f"@{getattr(callee, 'name', callee)}"
        instruction = f"call {returns} {name}({', '.join(map(str, operands))})"
        return self.emit(instruction) if dtype is None else self.assign(instruction, dtype, lanes)

    def keep_order(self) -> None:
        """LLVM moves no load, store or prefetch across this point. It costs no instruction."""
        self.emit('call void asm sideeffect "", "~{memory}"()')

    def inline_ptx(self, text: str, gives: Sequence[DType], operands: Sequence[Reg], tied: Sequence[Reg]) -> list[Reg]:
        """`$0` and on are the results, and then the operands. The first results start out as the `tied` registers."""
        types = [type_of(dtype) for dtype in gives]
        constraints = [*(f"={PTX_REGISTERS[type]}" for type in types), *(PTX_REGISTERS[x.type] for x in operands)]
        constraints += [*map(str, range(len(tied))), "~{memory}"]
        returns = f"{{{', '.join(types)}}}" if len(types) > 1 else types[0] if types else "void"
        arguments, text = ", ".join(map(str, [*operands, *tied])), text.replace('"', "\\22")
        call = f'call {returns} asm sideeffect "{text}", "{",".join(constraints)}"({arguments}) convergent'
        if not types:
            self.emit(call)
            return []
        if len(types) == 1:
            return [self.assign(call, gives[0])]
        results = self.define(call)
        return [self.assign(f"extractvalue {returns} {results}, {i}", dtype) for i, dtype in enumerate(gives)]

    def dynamic_shared(self) -> Reg:
        """The address of the shared memory that a GPU's kernel is launched with."""
        self.module.declarations["@dynamic"] = "@dynamic = external addrspace(3) global [0 x i8], align 16"
        return self.assign("ptrtoint ptr addrspace(3) @dynamic to i32", dtypes.uint32)

    def leave(self, result: Reg | Pointer | None = None) -> None:
        self.emit(f"ret {'void' if result is None else result}")
        self.emit(f"{self._label()}:")

    @contextmanager
    def when(self, condition: Reg, *, rarely: bool = False) -> Iterator[None]:
        odds = ', !prof !{!"branch_weights", i32 1, i32 2000}' if rarely else ""
        inside, after = self._label(), self._label()
        self.emit(f"br {condition}, label %{inside}, label %{after}{odds}\n{inside}:")
        yield
        self.emit(f"br label %{after}\n{after}:")

    @contextmanager
    def repeat_while(self, condition: Callable[[], Reg]) -> Iterator[None]:
        # The test stands both before and after the body, so that each iteration takes one branch.
        inside, after = self._label(), self._label()
        self.emit(f"br {condition()}, label %{inside}, label %{after}\n{inside}:")
        yield
        self.emit(f"br {condition()}, label %{inside}, label %{after}\n{after}:")

    @contextmanager
    def loop(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Reg]:
        counter = Variable(self.index(start))
        with self.repeat_while(lambda: counter.value < stop):
            index = counter.value
            yield index
            counter.value = self.assign(f"add nsw {index}, {self.index(step).name}", int64)

    def _label(self) -> str:
        return f"b{next(self._numbers)}"


class Module:
    """Functions that are compiled together, for one instruction set."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.declarations: dict[str, str] = {}
        self.subroutines: dict[Any, Function] = {}  # those that many kernels call, by what they compute
        self._functions: list[Function] = []

    def function(self, name: str, parameters: Sequence[str], returns: str = "void", private: bool = False) -> Function:
        self._functions.append(Function(self, name, parameters, returns, "internal" if private else ""))
        return self._functions[-1]

    def gpu_kernel(self, name: str, words: int, pointers: int, threads: int, resident: int = 0) -> Function:
        """An NVPTX entry point that takes an array of 32-bit words and some pointers, for workgroups of this size."""
        attributes = f'convergent nounwind "nvvm.maxntid"="{threads}"'
        attributes += f' "nvvm.minctasm"="{resident}"' if resident else ""
        self._functions.append(
            Function(self, name, [f"[{words} x i32]", *["ptr"] * pointers], "void", "ptx_kernel", attributes)
        )
        return self._functions[-1]

    def shared(self, fn: Function, dtype: DType, count: int) -> Pointer:
        """An array in a GPU's shared memory."""
        name = f"@shared{len(self.declarations)}"
        array = f"[{count * dtype.itemsize} x i8]"
        self.declarations[name] = f"{name} = internal addrspace(3) global {array} undef, align 32"
        return Pointer(fn, f"addrspacecast (ptr addrspace(3) {name} to ptr)", dtype)

    def table(self, fn: Function, numbers: Sequence[Any], dtype: DType) -> Pointer:
        """Constants in memory."""
        name = f"@table{len(self.declarations)}"
        elements = ", ".join(str(fn.constant(number, dtype)) for number in numbers)
        self.declarations[name] = f"{name} = private constant [{len(numbers)} x {type_of(dtype)}] [{elements}]"
        return Pointer(fn, name, dtype)

    def __str__(self) -> str:
        bits = self.target.vector_bytes * 8
        attributes = f'attributes #0 = {{ nounwind "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}" }}'
        return "\n".join([*self.declarations.values(), *map(str, self._functions), attributes]) + "\n"
