"""A typed builder of GPU kernels, so that a generator reads like the loop that it emits, in whichever dialect.

Operators on Values are the hardware's own arithmetic, for indices and for the sums of a GEMM. `apply` is an elementwise
primitive, with its exact roundings, NaNs and infinities. Indices are uint32 and wrap around, so a negative stride is
added like any other. A Python number may stand wherever a Value can.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, TypeAlias

from secant.backends.gpu import ir
from secant.base.dtypes import INTEGERS, DType, bool_, float64, uint32, uint64
from secant.base.sizes import ceil_divide
from secant.compiler.scalar import program_for
from secant.compiler.scalar.program import Scalar
from secant.compiler.views import Buffer

Index: TypeAlias = "int | Value"
Number: TypeAlias = "complex | Value"
Operator: TypeAlias = "Callable[[Value, Number], Value]"

VECTOR = 4  # lanes


def has_vectors(dtype: DType) -> bool:
    """The other wide dtypes are pairs of words in WGSL, which has no vectors of vectors."""
    return dtype.itemsize <= 4 or dtype == float64


def _operator(step: str, neutral: int | None = None, gives: DType | None = None) -> tuple[Operator, Operator]:
    """An operator and its reflection. Adding 0 to an index, or multiplying it by 1, emits nothing."""

    def emit(model: Value, left: Number, right: Number) -> Value:
        if model.dtype in INTEGERS and neutral is not None and neutral in (left, right):
            return model
        operands = model.like(left), model.like(right)
        return model.fn.operation(step, gives or model.dtype, model.lanes, *operands)

    return lambda own, other: emit(own, own, other), lambda own, other: emit(own, other, own)


class Value:
    """A number or a vector of four in a register. Integer `//` and `%` truncate, as in C."""

    def __init__(self, fn: Builder, register: ir.Register) -> None:
        self.fn, self.register, self.dtype, self.lanes = fn, register, register.dtype, register.lanes

    def __bool__(self) -> bool:
        raise TypeError("a Value is unknown until the kernel runs: use fn.when or fn.select")

    __add__, __radd__ = _operator("add", neutral=0)
    __sub__, __rsub__ = _operator("subtract")
    __mul__, __rmul__ = _operator("multiply", neutral=1)
    __floordiv__, __rfloordiv__ = _operator("divide")
    __mod__, __rmod__ = _operator("remainder")
    __and__, __rand__ = _operator("and")
    __or__, __ror__ = _operator("or")
    __xor__, __rxor__ = _operator("xor")
    __lshift__, __rlshift__ = _operator("shift_left")
    __rshift__, __rrshift__ = _operator("shift_right")
    __lt__, __gt__ = _operator("less", gives=bool_)
    __le__, __ge__ = _operator("less_equal", gives=bool_)
    equals, _ = _operator("equal", gives=bool_)
    differs, _ = _operator("not_equal", gives=bool_)

    def __invert__(self) -> Value:
        return self ^ (~self.dtype.type(0)).item()

    def like(self, other: Number) -> Value:
        """`other` with this Value's dtype and lanes."""
        if not isinstance(other, Value):
            return self.fn.constant(other, self.dtype, self.lanes)
        if (other.dtype, other.lanes) != (self.dtype, self.lanes):
            raise TypeError(f"{other.register} does not match {self.register}")
        return other

    def cast(self, dtype: DType) -> Value:
        """An integer or a bool as another. It wraps around."""
        if dtype == self.dtype:
            return self
        return self.differs(0) if dtype == bool_ else self.fn.operation("cast", dtype, 1, self)

    def view(self, dtype: DType) -> Value:
        """The same bits."""
        return self if dtype == self.dtype else self.fn.operation("view", dtype, self.lanes, self)

    def plus_product(self, left: Value, right: Value) -> Value:
        if self.dtype in INTEGERS:
            return self + left * right
        return self.fn.operation("multiply_add", self.dtype, self.lanes, self.like(left), self.like(right), self)

    def shuffle_xor(self, mask: Index) -> Value:
        """This number in the thread whose index is this one's XOR the mask. The whole warp must call it."""
        assert self.fn.warp and self.lanes == 1 and self.dtype.itemsize >= 4
        return self.fn.operation("shuffle_xor", self.dtype, 1, self, self.fn.index(mask))

    def splat(self) -> Value:
        return self.fn.vector([self] * VECTOR)

    def split(self) -> list[Value]:
        """Its lanes."""
        if self.lanes == 1:
            return [self]
        return [self.fn.define(ir.Lane(ir.Register(self.dtype), self.register, lane)) for lane in range(self.lanes)]

    def any(self) -> Value:
        return self.fn.operation("any", bool_, 1, self)


class Array:
    """Numbers or vectors in shared memory, or in a thread's own."""

    def __init__(self, fn: Builder, space: Literal["shared", "private"], dtype: DType, lanes: int, count: int) -> None:
        self._fn, self._array = fn, ir.Array(space, dtype, lanes, count)
        fn.kernel.arrays.append(self._array)

    def __getitem__(self, index: Index) -> Value:
        result = ir.Register(self._array.dtype, self._array.lanes)
        return self._fn.define(ir.Load(result, self._array, self._fn.index(index).register))

    def __setitem__(self, index: Index, value: Number) -> None:
        model = Value(self._fn, ir.Register(self._array.dtype, self._array.lanes))
        self._fn.emit(ir.Store(self._array, self._fn.index(index).register, model.like(value).register))


class Variable:
    """A register that can be assigned again, such as an accumulator."""

    def __init__(self, first: Value) -> None:
        self._array = first.fn.private([first])

    @property
    def value(self) -> Value:
        return self._array[0]

    @value.setter
    def value(self, new: Value) -> None:
        self._array[0] = new


class Builder:
    """Builds one kernel. `thread` is the index in the workgroup, and `group` is the workgroup's index."""

    def __init__(self, threads: int, warp: int = 0) -> None:
        self.kernel, self.warp = ir.Kernel(threads), warp
        self.parameters: dict[Buffer, ir.Parameter] = {}  # those that the kernel has accessed, in its order
        self._declared: dict[Buffer, ir.Parameter | Value] = {}
        self._block = self.kernel.body
        self.thread = Value(self, self.kernel.thread)
        # A dispatch runs a range of the workgroups, so that a long kernel can be cut into several.
        first, stop = self.uniform(), self.uniform()
        self.group = Value(self, self.kernel.group) + first
        self.leave_if(self.group >= stop)

    def uniform(self, dtype: DType = uint32) -> Value:
        """The next of the numbers that each dispatch provides."""
        word = self.kernel.uniform_words
        self.kernel.uniform_words += ceil_divide(dtype.itemsize, 4)
        return self.define(ir.Uniform(ir.Register(dtype), word))

    def buffer(self, source: ir.Parameter | Value) -> Buffer:
        """A name to load from and store to. A buffer of one element may be given by value."""
        name = Buffer(source.dtype, 0)
        self._declared[name] = source
        return name

    def emit(self, instruction: ir.Instruction) -> None:
        self._block.append(instruction)

    def define(self, instruction: ir.Definition) -> Value:
        self.emit(instruction)
        return Value(self, instruction.result)

    def operation(self, step: str, dtype: DType, lanes: int, *operands: Value) -> Value:
        return self.define(ir.Operation(ir.Register(dtype, lanes), step, tuple(x.register for x in operands)))

    def constant(self, number: complex, dtype: DType, lanes: int = 1) -> Value:
        return self.define(ir.Constant(ir.Register(dtype, lanes), number))

    def index(self, index: Index) -> Value:
        return index if isinstance(index, Value) else self.constant(index, uint32)

    def vector(self, lanes: Sequence[Value]) -> Value:
        return self.operation("vector", lanes[0].dtype, VECTOR, *map(lanes[0].like, lanes))

    def select(self, condition: Value, if_true: Number, if_false: Number) -> Value:
        model = if_true if isinstance(if_true, Value) else if_false if isinstance(if_false, Value) else self.thread
        return self.operation("select", model.dtype, model.lanes, condition, model.like(if_true), model.like(if_false))

    def min(self, first: Value, second: Number) -> Value:
        return self.select(first > second, second, first)

    def max(self, first: Value, second: Number) -> Value:
        return self.select(first < second, second, first)

    def apply(self, name: str, *operands: Value) -> Value:
        """An elementwise primitive."""
        return self.evaluate(program_for(name, *(x.dtype for x in operands)), operands)

    def convert(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self.evaluate(program_for("convert", x.dtype, dtype=dtype), [x])

    def evaluate(self, program: Scalar, operands: Sequence[Value]) -> Value:
        return self.define(ir.Evaluate(ir.Register(program.dtype), program, tuple(x.register for x in operands)))

    def shared(self, dtype: DType, count: int, lanes: int = 1) -> Array:
        return Array(self, "shared", dtype, lanes, count)

    def private(self, values: Sequence[Value]) -> Array:
        """A thread's own copy of these, which it can index at run time."""
        array = Array(self, "private", values[0].dtype, values[0].lanes, len(values))
        for index, value in enumerate(values):
            array[index] = value
        return array

    def load(self, buffer: Buffer, index: Index, lanes: int = 1) -> Value:
        """A vector's index must be a multiple of 4. Index 0 can be read even if the buffer is empty."""
        if isinstance(source := self._declared[buffer], Value):
            return source
        parameter, at = self._accessed(buffer, lanes), self.index(index).register
        return self.define(ir.Load(ir.Register(buffer.dtype, lanes), parameter, at))

    def store(self, buffer: Buffer, index: Index, value: Value) -> None:
        if value.dtype != buffer.dtype:
            raise TypeError(f"store of {value.dtype} to memory of {buffer.dtype}")
        parameter = self._accessed(buffer, value.lanes)
        parameter.is_written = True
        self.emit(ir.Store(parameter, self.index(index).register, value.register))

    def load_word(self, buffer: Buffer, index: Index) -> Value:
        """The four bytes from `4 * index` on, whatever the buffer's dtype."""
        return self.define(ir.Load(ir.Register(uint32), self._accessed(buffer, 1), self.index(index).register))

    def address(self, buffer: Buffer, index: Index) -> Value:
        """Of an element that inline PTX reads."""
        return self.define(ir.Address(ir.Register(uint64), self._accessed(buffer, 1), self.index(index).register))

    def dynamic_shared(self, nbytes: int, alignment: int) -> Value:
        """The address of new shared memory for inline PTX. Unlike arrays, it can be all that the GPU has."""
        first = self.index(self.kernel.dynamic_shared_bytes).register
        self.kernel.dynamic_shared_bytes += nbytes + alignment
        return self.define(ir.Address(ir.Register(uint32), None, first)) + (alignment - 1) & 2**32 - alignment

    def ptx(self, text: str, *operands: Value, gives: Sequence[DType] = (), tied: Sequence[Value] = ()) -> list[Value]:
        """Inline PTX, which keeps its place among barriers and accesses to memory. See `ir.InlinePtx`."""
        results = tuple(ir.Register(dtype) for dtype in (*(x.dtype for x in tied), *gives))
        self.emit(ir.InlinePtx(results, text, tuple(x.register for x in operands), tuple(x.register for x in tied)))
        return [Value(self, result) for result in results]

    def _accessed(self, buffer: Buffer, lanes: int) -> ir.Parameter:
        parameter = self._declared[buffer]
        assert isinstance(parameter, ir.Parameter)
        if buffer not in self.parameters:
            self.parameters[buffer] = parameter
            self.kernel.parameters.append(parameter)
        parameter.has_scalar_access |= lanes == 1
        return parameter

    @contextmanager
    def _inside(self, block: list[ir.Instruction]) -> Iterator[None]:
        outer, self._block = self._block, block
        yield
        self._block = outer

    @contextmanager
    def when(self, condition: Value | None) -> Iterator[None]:
        """No condition is one that always holds."""
        body = self._block if condition is None else []
        with self._inside(body):
            yield
        if condition is not None:
            self.emit(ir.If(condition.register, body))

    @contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        test: list[ir.Instruction] = []
        with self._inside(test):
            loop = ir.While(test, condition().register, [])
        with self._inside(loop.body):
            yield
        self.emit(loop)

    @contextmanager
    def loop(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Value]:
        counter = Variable(self.index(start))
        with self.repeat_while(lambda: counter.value < stop):
            yield (index := counter.value)
            counter.value = index + step

    def barrier(self) -> None:
        self.emit(ir.Barrier())

    def leave_if(self, condition: Value) -> None:
        self.emit(ir.If(condition.register, [ir.Return()]))

    def element(self, count: Index) -> Value:
        """This thread's index in the whole grid. Threads from `count` on stop here."""
        index = self.group * self.kernel.threads + self.thread
        self.leave_if(index >= count)
        return index

    def unravel(self, index: Value, sizes: Sequence[Index]) -> list[Value]:
        """A row-major index as one for each axis."""
        indices = []
        for size in sizes[:0:-1]:
            outer = index // size
            indices.append(index - outer * size)
            index = outer
        return [index, *reversed(indices)][: len(sizes)]
