"""A nest: a body, the shape that it runs over, and where its operands lie. Most kernels are one, products included."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from secant.backends.webgpu.shader import Shader
from secant.backends.webgpu.wgsl import from_words, literal, words
from secant.base.sizes import Size
from secant.compiler.bodies import Body, Step
from secant.compiler.views import View, merged_axes

Lanes = list[str]  # a value for each of a thread's elements, or one that holds for all


class Bound(NamedTuple):
    """Operand 0 is padded: it is read only where this operand, which counts, is from 0 up to the limit."""

    coordinate: int
    limit: Size


class Lookup(NamedTuple):
    """Operand 0 is gathered: this operand's elements are indices along one more of its axes."""

    indices: int
    size: Size
    stride: Size


class Axis(NamedTuple):
    size: int
    strides: Sequence[int]  # for each operand


class Nest(NamedTuple):
    body: Body
    views: Sequence[View]
    shape: Any
    reduced: tuple[int, ...] = ()
    bounds: tuple[Bound, ...] = ()
    filler: int | None = None  # the operand that stands for the padding, which is otherwise 0
    lookup: Lookup | None = None
    skips_padding: bool = False  # whether operand 1 is 0 there too, so that even an infinity adds nothing to a product

    @property
    def kept(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in self.reduced]

    @property
    def row_shape(self) -> tuple[int, ...]:
        return tuple(1 if axis in self.reduced else size for axis, size in enumerate(self.shape))

    def strides(self, operand: int) -> Any:
        return self.views[operand].broadcast(self.shape).strides

    def axes(self, which: Sequence[int], operands: Sequence[int] | None = None) -> list[Axis]:
        """These axes as few loops, and at least one. Only the strides of `operands` count."""
        numbers = range(len(self.views))
        strides = [self.strides(i) if operands is None or i in operands else (0,) * len(self.shape) for i in numbers]
        merged: list[Any] = merged_axes(self.shape, strides, which)
        return [Axis(*axis) for axis in merged] or [Axis(1, (0,) * len(strides))]

    def is_aligned(self, operand: int, inner: Axis, axes: Sequence[Axis]) -> bool:
        """Whether every four elements along the inner axis, which is among `axes`, are one vec4 in memory."""
        view = self.views[operand]
        others = [view.offset, inner.size, *(axis.strides[operand] for axis in axes if axis is not inner)]
        is_word = view.buffer is not None and words(view.dtype) == 1
        return is_word and inner.strides[operand] == 1 and not any(number % 4 for number in others)


class Position(NamedTuple):
    """An index along each of some axes."""

    axes: Sequence[Axis] = ()
    indices: Sequence[str] = ()

    @classmethod
    def of(cls, shader: Shader, axes: Sequence[Axis], flat_index: str) -> Self:
        return cls(axes, shader.unravel(flat_index, [axis.size for axis in axes]))

    def then(self, other: "Position") -> "Position":
        return Position([*self.axes, *other.axes], [*self.indices, *other.indices])

    def offset(self, shader: Shader, operand: int, start: Size) -> str:
        moves = [(index, axis.strides[operand]) for index, axis in zip(self.indices, self.axes)]
        terms = [f"{index} * {shader.number(stride)}" for index, stride in moves if stride]
        return shader.let(" + ".join([shader.number(start), *terms]))


@contextmanager
def nested_loops(shader: Shader, axes: Sequence[Axis]) -> Iterator[Position]:
    if not axes:
        yield Position()
        return
    with shader.loop("0u", shader.number(axes[0].size)) as index, nested_loops(shader, axes[1:]) as inside:
        yield Position(axes[:1], [index]).then(inside)


class Point:
    """The body's values at one position, each emitted when it is first asked for.

    With a `wide` axis, the thread has the four elements that follow along it.
    """

    def __init__(
        self, shader: Shader, nest: Nest, position: Position, wide: Axis | None, given: Mapping[int, Lanes]
    ) -> None:
        self.shader, self.nest, self.position, self.wide = shader, nest, position, wide
        self.values = dict(given)

    def __getitem__(self, number: int) -> Lanes:
        if number not in self.values:
            self.values[number] = self._computed(self.nest.body.steps[number])
        return self.values[number]

    def _computed(self, step: Step) -> Lanes:
        if step.name == "load":
            (operand,) = step.operands
            is_padded = self.nest.bounds and (operand == 0 or (operand == 1 and self.nest.skips_padding))
            return self._padded(operand) if is_padded else self._load(operand)
        dtypes = [self.nest.body.steps[operand].dtype for operand in step.operands]
        params = {"dtype": step.dtype} if step.name == "convert" else {}
        operands = side_by_side(*(self[operand] for operand in step.operands))
        return [self.shader.apply(step.name, lane, dtypes, **params) for lane in operands]

    def _offsets(self, operand: int) -> Lanes:
        first = self.position.offset(self.shader, operand, self.nest.views[operand].offset)
        if not self.wide or not self.wide.strides[operand]:
            return [first]
        stride = self.shader.number(self.wide.strides[operand])
        return [first, *(f"({first} + {lane}u * {stride})" for lane in range(1, 4))]

    def _is_vector(self, operand: int) -> bool:
        return self.wide is not None and self.nest.is_aligned(operand, self.wide, self.position.axes)

    def _load(self, operand: int) -> Lanes:
        shader, view, lookup = self.shader, self.nest.views[operand], self.nest.lookup
        offsets, is_vector = self._offsets(operand), self._is_vector(operand)
        if view.buffer is None:
            return [shader.let(f"vec2({offset}, 0u - ({offset} >> 31u))") for offset in offsets]
        if lookup and operand == 0:
            indices, size, stride = self._load(lookup.indices), *map(shader.number, lookup[1:])
            offsets = [f"{at} + ({i}.x + ({i}.y & {size})) * {stride}" for at, i in side_by_side(offsets, indices)]
            is_vector = is_vector and len(indices) == 1 and not lookup.stride % 4
        if is_vector:
            four = shader.load_four(view.buffer, offsets[0])
            return [from_words(f"{four}.{lane}", view.dtype) for lane in "xyzw"]
        return [shader.load(view.buffer, offset) for offset in offsets]

    def _padded(self, operand: int) -> Lanes:
        """WebGPU makes a read out of bounds harmless, so this needs no branch."""
        nest, lanes = self.nest, self._load(operand)
        filler = literal(0, nest.views[0].dtype) if nest.filler is None else self._load(nest.filler)[0]
        for coordinate, limit in nest.bounds:
            stop, pairs = self.shader.number(limit), side_by_side(lanes, self._offsets(coordinate))
            lanes = [self.shader.let(f"select({filler}, {value}, {stop} > {at})") for value, at in pairs]
        return lanes

    def store_all(self, stores: Sequence[tuple[int, int]]) -> None:
        for lanes, operand in [(self[number], operand) for number, operand in stores]:
            buffer, places = self.nest.views[operand].buffer, side_by_side(self._offsets(operand), lanes)
            if self._is_vector(operand):
                self.shader.store_four(buffer, places[0][0], [value for _, value in places])
            else:
                for offset, value in places:
                    self.shader.store(buffer, offset, value)


def side_by_side(*values: Lanes) -> list[tuple[str, ...]]:
    """For each lane, its element of each value."""
    width = max(map(len, values))
    return list(zip(*(lanes * (width // len(lanes)) for lanes in values)))
