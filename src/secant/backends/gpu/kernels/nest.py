"""A loop nest: a fused body, the shape that it runs over, and where its operands lie. Most kernels are one, GEMMs too.

`Nest` has the sizes, by which a variant is chosen. `KernelNest` is what the kernel sees of it.
"""

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Self

from secant.backends.gpu.builder import VECTOR, Builder, Index, Value, has_vectors
from secant.backends.gpu.kernels.dequantize import KernelMatrix, QuantizedMatrix
from secant.backends.gpu.kernels.strided import element_at, kernel_strides, offset_of
from secant.base.dtypes import DType, int32, int64, uint32
from secant.base.sizes import Shape, Size, hint, hints
from secant.compiler.bodies import Body, Step
from secant.compiler.views import Buffer, View, merged_axes

Lanes = list[Value]  # a value for each of a thread's elements, or one that holds for all

LEFT, RIGHT = 0, 1  # the first operands of a GEMM's nest


class Bound(NamedTuple):
    """Operand 0 is padded: it is read only where the iota that is operand `coordinate` is from 0 up to the limit."""

    coordinate: int
    limit: Size


class Lookup(NamedTuple):
    """An operand has one more axis, along which it is indexed by the elements of the operand `indices`."""

    operand: int
    indices: int
    size: Size
    stride: Size
    clamps: bool = False  # whether an index that is out of range stands for the nearest one


class Axis(NamedTuple):
    size: int
    strides: Sequence[int]  # for each operand


class KernelAxis(NamedTuple):
    size: Index
    strides: Sequence["Index | None"]


def kernel_axes(axes: Sequence[Axis]) -> list[KernelAxis]:
    return [KernelAxis(size, kernel_strides(strides)) for size, strides in axes]


@dataclass(frozen=True)
class Form:
    """The part of a nest that is compiled in. Its numbers are those of operands."""

    body: Body
    coordinates: tuple[int, ...]
    filler: int | None
    skips_padding: bool
    lookups: tuple[tuple[int, int, bool], ...]  # (operand, indices, clamps)
    vectors: frozenset[int]  # those that are accessed four elements at a time


class KernelNest(NamedTuple):
    form: Form
    buffers: Sequence[Buffer | None]
    offsets: Sequence[Index]
    limits: Sequence[Index]  # for each coordinate
    lookups: Sequence[tuple[Index, Index]]  # (size, stride)
    quantized: KernelMatrix | None

    def load(self, operand: int, offset: Value, lanes: int) -> Lanes:
        fn, buffer = offset.fn, self.buffers[operand]
        if self.quantized and operand == RIGHT:
            return self.quantized.load(offset, lanes)
        return fn.load(buffer, offset, lanes).split() if buffer else [element_at(fn, None, offset)]


class Nest(NamedTuple):
    body: Body
    views: Sequence[View]
    shape: Shape
    reduced: tuple[int, ...] = ()
    bounds: tuple[Bound, ...] = ()
    filler: int | None = None  # the operand that stands for the padding, which is otherwise 0
    lookups: tuple[Lookup, ...] = ()
    skips_padding: bool = False  # whether operand 1 is 0 there too, so that even an infinity adds nothing to a GEMM
    quantized: QuantizedMatrix | None = None  # a GEMM's right operand, whose view is then an iota of offsets in it

    def is_in_memory(self, operand: int) -> bool:
        return self.views[operand].buffer is not None or (operand == RIGHT and self.quantized is not None)

    @property
    def kept(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in self.reduced]

    @property
    def row_shape(self) -> Shape:
        return tuple(1 if axis in self.reduced else size for axis, size in enumerate(self.shape))

    def strides(self, operand: int) -> tuple[int, ...]:
        return hints(self.views[operand].broadcast(self.shape).strides)

    def axes(self, which: Sequence[int], operands: Sequence[int] | None = None) -> list[Axis]:
        """These axes coalesced into the fewest loops, and at least one. Only the strides of `operands` count."""
        numbers = range(len(self.views))
        strides = [self.strides(i) if operands is None or i in operands else (0,) * len(self.shape) for i in numbers]
        merged = [Axis(hint(size), hints(steps)) for size, steps in merged_axes(self.shape, strides, which)]
        return merged or [Axis(1, (0,) * len(strides))]

    def tracked(self, operand: int) -> list[int]:
        """An operand, then those that bound it or index it."""
        indices = [lookup.indices for lookup in self.lookups if lookup.operand == operand]
        return [operand, *(bound.coordinate for bound in self.bounds if operand == 0), *indices]

    def is_vector(self, operand: int, inner: Axis, axes: Sequence[Axis], lanes: int = VECTOR) -> bool:
        """Whether every `lanes` elements along the inner axis, which is among `axes`, are an aligned run in memory."""
        view, lookups = self.views[operand], [lookup for lookup in self.lookups if lookup.operand == operand]
        steps = [view.offset, inner.size, *(axis.strides[operand] for axis in axes if axis is not inner)]
        is_aligned = not any(hint(step) % lanes for step in (*steps, *(lookup.stride for lookup in lookups)))
        is_contiguous = inner.strides[operand] == 1 and not any(inner.strides[x] for x in self.tracked(operand)[1:])
        can_load = has_vectors(view.dtype) if view.buffer else self.is_in_memory(operand)
        return can_load and is_contiguous and is_aligned

    def for_kernel(self, wide: Axis | None, axes: Sequence[Axis]) -> KernelNest:
        """For threads that take four elements along the axis `wide`, if there is one."""
        vectors = frozenset(i for i in range(len(self.views)) if wide and self.is_vector(i, wide, axes))
        coordinates = tuple(bound.coordinate for bound in self.bounds)
        lookups = tuple((x.operand, x.indices, x.clamps) for x in self.lookups)
        return KernelNest(
            Form(self.body, coordinates, self.filler, self.skips_padding, lookups, vectors),
            [view.buffer for view in self.views],
            [hint(view.offset) for view in self.views],
            [hint(bound.limit) for bound in self.bounds],
            [(hint(lookup.size), hint(lookup.stride)) for lookup in self.lookups],
            self.quantized and self.quantized.for_kernel(),
        )


def copying(dtype: DType) -> Body:
    """From operand 0 to operand 1."""
    return Body((Step("load", (0,), dtype),), ((0, 1),))


class Position(NamedTuple):
    """An index along each of some axes."""

    axes: Sequence[KernelAxis] = ()
    indices: Sequence[Value] = ()

    @classmethod
    def of(cls, axes: Sequence[KernelAxis], flat_index: Value) -> Self:
        return cls(axes, flat_index.fn.unravel(flat_index, [axis.size for axis in axes]))

    def then(self, other: "Position") -> "Position":
        return Position([*self.axes, *other.axes], [*self.indices, *other.indices])

    def shifted(self, part: Value, stride: Index, operands: int) -> "Position":
        """In one of several partial results, which lie `stride` apart."""
        return self.then(Position([KernelAxis(0, [stride] * operands)], [part]))

    def offset(self, fn: Builder, operand: int, start: Index) -> Value:
        return offset_of(fn, start, self.indices, [axis.strides[operand] for axis in self.axes])


@contextmanager
def nested_loops(fn: Builder, axes: Sequence[KernelAxis]) -> Iterator[Position]:
    if not axes:
        yield Position()
        return
    with fn.loop(0, axes[0].size) as index, nested_loops(fn, axes[1:]) as inside:
        yield Position(axes[:1], [index]).then(inside)


def from_start(index: Value, size: Index) -> Value:
    """An int64 index, of which a negative one counts from the end, as a uint32. One that is out of range may stay so,
    since the error is raised only after the kernel has run."""
    low = index.cast(uint32)
    return index.fn.select(low.view(int32) < 0, low + size, low)


def clamped(index: Value, size: Index) -> Value:
    fn, index = index.fn, index.cast(int64)
    return fn.min(fn.max(index, 0), fn.index(size - 1).cast(int64)).cast(uint32)


class Point:
    """The body's values at one position, each emitted when it is first asked for.

    With a `wide` axis, the thread has the four elements that follow along it.
    """

    def __init__(
        self, fn: Builder, nest: KernelNest, position: Position, wide: KernelAxis | None, given: Mapping[int, Lanes]
    ) -> None:
        self.fn, self.nest, self.form, self.position, self.wide = fn, nest, nest.form, position, wide
        self.values = dict(given)

    def __getitem__(self, number: int) -> Lanes:
        if number not in self.values:
            self.values[number] = self._computed(self.form.body.steps[number])
        return self.values[number]

    def _computed(self, step: Step) -> Lanes:
        fn, form = self.fn, self.form
        if step.name == "load":
            (operand,) = step.operands
            is_padded = form.coordinates and (operand == 0 or (operand == 1 and form.skips_padding))
            return self._padded(operand) if is_padded else self._load(operand)
        operands = side_by_side(*(self[operand] for operand in step.operands))
        if step.name == "convert":
            return [fn.convert(x, step.dtype) for (x,) in operands]
        return [fn.apply(step.name, *lane) for lane in operands]

    def _offsets(self, operand: int) -> Lanes:
        """One offset stands for a whole vector."""
        first = self.position.offset(self.fn, operand, self.nest.offsets[operand])
        stride = self.wide.strides[operand] if self.wide and operand not in self.form.vectors else None
        return [first] if stride is None else [first, *(first + stride * lane for lane in range(1, VECTOR))]

    def places(self, operand: int, tests: Sequence[Lanes] = ()) -> list[tuple[Value, Value | None]]:
        """Each offset, and whether it may be accessed, if that is in doubt."""
        offsets, tests = self._offsets(operand), list(tests)
        for (indexed, source, clamps), (size, stride) in zip(self.form.lookups, self.nest.lookups):
            if indexed == operand:
                indices = [(clamped if clamps else from_start)(index, size) for index in self._load(source)]
                offsets = [offset + index * stride for offset, index in side_by_side(offsets, indices)]
                tests.append([index < size for index in indices])
        return [(at, all_of(own) if own else None) for at, *own in side_by_side(offsets, *tests)]

    def _load(self, operand: int, tests: Sequence[Lanes] = ()) -> Lanes:
        """Where a test fails this reads element 0, which needs no branch."""
        fn, places, lanes = self.fn, self.places(operand, tests), VECTOR if operand in self.form.vectors else 1
        offsets = [at if is_valid is None else fn.select(is_valid, at, 0) for at, is_valid in places]
        return [x for offset in offsets for x in self.nest.load(operand, offset, lanes)]

    def _padded(self, operand: int) -> Lanes:
        bounds = zip(self.form.coordinates, self.nest.limits)
        tests = [[at < limit for at in self._offsets(coordinate)] for coordinate, limit in bounds]
        inside = [all_of(own) for own in side_by_side(*tests)]
        lanes = self._load(operand, [inside] if operand == 0 else [])
        filler = 0 if self.form.filler is None else self._load(self.form.filler)[0]
        return [self.fn.select(is_inside, value, filler) for is_inside, value in side_by_side(inside, lanes)]

    def compute_all(self, stores: Sequence[tuple[int, int]]) -> list[tuple[Lanes, int]]:
        return [(self[number], operand) for number, operand in stores]

    def store_all(self, stores: Sequence[tuple[int, int]]) -> None:
        """Every load comes before the first store, since a result may overwrite an operand."""
        fn = self.fn
        for lanes, operand in self.compute_all(stores):
            buffer, places = self.nest.buffers[operand], self.places(operand)
            assert buffer
            if operand in self.form.vectors:
                lanes = [fn.vector(lanes * (VECTOR // len(lanes)))]
            for (offset, is_valid), value in zip(places, lanes * (len(places) // len(lanes)), strict=True):
                with fn.when(is_valid):
                    fn.store(buffer, offset, value)


def all_of(tests: Sequence[Value]) -> Value:
    return functools.reduce(operator.and_, tests)


def side_by_side(*values: Lanes) -> list[tuple[Value, ...]]:
    """For each lane, its element of each value."""
    width = max(map(len, values))
    return list(zip(*(lanes * (width // len(lanes)) for lanes in values)))
