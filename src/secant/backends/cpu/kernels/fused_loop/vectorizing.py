"""Small arrays in registers. Each is a NumPy array of `Element`s, so a view of it emits no code.

There are two ways to fill the vectors:

    Packed     an array's elements lie side by side in a few vectors
    Batched    every element has a vector of its own, with a lane for each entry of a batch, as after `vmap`.
               The batch's axes have the size 1 in the NumPy array
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from secant.backends.cpu.kernels.access import ONE_LANE, Lanes, first_lanes, load, same_fixed, store
from secant.backends.cpu.kernels.loops import width_for
from secant.backends.llvm.builder import Function, Index, Pointer, Reg
from secant.backends.llvm.targets import CACHE_LINE
from secant.base.sizes import Shape, Size, hints, is_static, same, same_shape
from secant.compiler.views import merged_axes

MOST_ELEMENTS = 256  # of an array in registers
FEW_ELEMENTS = 4  # cheap ops on so few are quicker one by one than after the shuffles that would gather them
MOST_INTERLEAVED = 8  # elements of a batch's entry that shuffles can take apart

Elements: TypeAlias = np.ndarray


class CannotFuseError(Exception):
    """The loop does not fit in one kernel, so it runs as a launch for each group of ops."""


def require(condition: object) -> None:
    if not condition:
        raise CannotFuseError


@dataclass(frozen=True, slots=True)
class Element:
    vector: Reg
    lane: int = 0


@dataclass(frozen=True)
class Strided:
    """An array in memory. With no pointer it is an iota, whose elements are their own offsets."""

    pointer: Pointer | None
    offset: Index
    shape: Shape
    strides: Shape


def array_of(elements: Iterable[Element], shape: Sequence[int]) -> Elements:
    return np.fromiter(elements, object, math.prod(shape)).reshape(shape)


def gathered(elements: Sequence[Element], width: int) -> Reg:
    """A vector of these elements, with one shuffle for each vector that they come from. Spare lanes repeat the last."""
    first = elements[0].vector
    if first.lanes == width and all(x.vector is first and x.lane == lane for lane, x in enumerate(elements)):
        return first
    elements = [*elements, *[elements[-1]] * (width - len(elements))]
    result = None
    for source in dict.fromkeys(x.vector for x in elements):
        own = [x.lane if x.vector is source else 0 for x in elements]
        part = source.splat(width) if source.lanes == 1 else source.shuffle(own)
        blend = [lane + width * (x.vector is source) for lane, x in enumerate(elements)]
        result = part if result is None else result.shuffle(blend, part)
    assert result is not None
    return result


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


class Vectorizer(ABC):
    batch: Shape = ()

    def __init__(self, fn: Function, size: Callable[[Size], Index]) -> None:
        """`size` gives a size as the kernel sees it."""
        self.fn, self._size = fn, size

    def batch_axes(self, shape: Shape) -> range:
        rank = len(self.batch)
        found = [axis for axis in range(len(shape)) if rank and same_shape(shape[axis : axis + rank], self.batch)]
        require(len(found) <= 1)
        return range(found[0], found[0] + rank) if found else range(0)

    def fits(self, shape: Shape) -> bool:
        """Whether an array of this shape can be held in registers."""
        try:
            self.own_shape(shape)
        except CannotFuseError:
            return False
        return True

    def own_shape(self, shape: Shape) -> tuple[int, ...]:
        """Of the NumPy array that holds a value of this shape."""
        axes = self.batch_axes(shape)
        own = [1 if axis in axes else size for axis, size in enumerate(shape)]
        require(is_static(own) and 0 < math.prod(own) <= MOST_ELEMENTS)
        return hints(own)

    def _offsets(self, x: Strided) -> list[Size]:
        """Of each element, for the first entry of the batch."""
        indices = np.ndindex(self.own_shape(x.shape))
        return [sum(i * stride for i, stride in zip(index, x.strides)) for index in indices]

    @abstractmethod
    def map(self, function: Callable[..., Reg], *arrays: Elements, is_cheap: bool = True) -> Elements:
        """An elementwise op on arrays that broadcast."""

    @abstractmethod
    def packed(self, x: Elements, shape: Shape) -> list[Reg]:
        """As registers whose number and widths depend on the shape alone, so that a loop can carry them."""

    @abstractmethod
    def unpacked(self, registers: Sequence[Reg], shape: Shape) -> Elements: ...

    @abstractmethod
    def load(self, x: Strided) -> Elements: ...

    @abstractmethod
    def store(self, destination: Strided, x: Elements) -> None: ...


class Packed(Vectorizer):
    def map(self, function: Callable[..., Reg], *arrays: Elements, is_cheap: bool = True) -> Elements:
        arrays = np.broadcast_arrays(*arrays)
        is_scattered = any(len({element.vector for element in x.flat}) > 1 for x in arrays)
        width = 1 if is_cheap and is_scattered and arrays[0].size <= FEW_ELEMENTS else self._width
        results = map(function, *(self._vectors(x, width) for x in arrays))
        return self._elements(results, arrays[0].shape)

    def packed(self, x: Elements, shape: Shape) -> list[Reg]:
        return self._vectors(x, 1 if x.size <= FEW_ELEMENTS else self._width)

    def unpacked(self, registers: Sequence[Reg], shape: Shape) -> Elements:
        return self._elements(registers, self.own_shape(shape))

    def load(self, x: Strided) -> Elements:
        vectors, found = {}, []
        for start, count in self._runs(x):
            if (key := (start if isinstance(start, int) else id(start), count)) not in vectors:
                vectors[key] = load(self.fn, x.pointer, x.offset + self._size(start), 1, self._lanes(count))
            found += [Element(vectors[key], lane) for lane in range(count)]
        return array_of(found, self.own_shape(x.shape))

    def store(self, destination: Strided, x: Elements) -> None:
        assert destination.pointer is not None
        rest = list(x.flat)
        for start, count in self._runs(destination):
            lanes, run, rest = self._lanes(count), rest[:count], rest[count:]
            store(destination.pointer, destination.offset + self._size(start), 1, lanes, gathered(run, lanes.width))

    @property
    def _width(self) -> int:
        return width_for(self.fn.module.target)

    def _vectors(self, x: Elements, width: int) -> list[Reg]:
        pieces = (x.flat[start : start + width] for start in range(0, x.size, width))
        return [gathered(list(piece), _power_of_two(len(piece))) for piece in pieces]

    def _elements(self, vectors: Iterable[Reg], shape: Sequence[int]) -> Elements:
        return array_of((Element(vector, lane) for vector in vectors for lane in range(vector.lanes)), shape)

    def _lanes(self, count: int) -> Lanes:
        width = _power_of_two(count)
        return Lanes(width) if count == width else first_lanes(self.fn, count, width)

    def _runs(self, x: Strided) -> list[tuple[Size, int]]:
        """The stretches of memory that hold its elements in order, as offsets and lengths."""
        offsets = self._offsets(x)
        longest = 1 if len(offsets) <= FEW_ELEMENTS else self._width
        runs: list[tuple[Size, int]] = []
        for number, offset in enumerate(offsets):
            if number % longest and same(offset, sum(runs[-1])):
                runs[-1] = runs[-1][0], runs[-1][1] + 1
            else:
                runs.append((offset, 1))
        return runs


class Batched(Vectorizer):
    """Holds `width` entries of the batch from `first` on, of which `count` exist. What all of them share is scalar."""

    def __init__(
        self, fn: Function, size: Callable[[Size], Index], batch: Shape, width: int, first: Reg, count: Reg
    ) -> None:
        super().__init__(fn, size)
        self.batch, self._first, self._count = batch, first, count
        self.lanes = first_lanes(fn, count, width)
        self.may_gather = True  # too slow to do in each iteration

    def map(self, function: Callable[..., Reg], *arrays: Elements, is_cheap: bool = True) -> Elements:
        def apply(*operands: Element) -> Element:
            width = max(x.vector.lanes for x in operands)
            return Element(function(*(x.vector.splat(width) for x in operands)))

        arrays = np.broadcast_arrays(*arrays)
        return array_of(map(apply, *(x.flat for x in arrays)), arrays[0].shape)

    def packed(self, x: Elements, shape: Shape) -> list[Reg]:
        return [element.vector.splat(self.lanes.width if self.batch_axes(shape) else 1) for element in x.flat]

    def unpacked(self, registers: Sequence[Reg], shape: Shape) -> Elements:
        return array_of(map(Element, registers), self.own_shape(shape))

    def load(self, x: Strided) -> Elements:
        if x.pointer is not None and self._is_interleaved(x):
            pieces = [(x.pointer + offset).load(*lanes) for offset, lanes in self._pieces(x)]
            elements = [Element(piece, lane) for piece in pieces for lane in range(piece.lanes)]
            vectors = [gathered(elements[i :: len(pieces)], self.lanes.width) for i in range(len(pieces))]
        else:
            places = self._places(x)
            vectors = [load(self.fn, x.pointer, *place) for place in places]
            self._prefetch_next(x, places, write=False)
        return self.unpacked(vectors, x.shape)

    def store(self, destination: Strided, x: Elements) -> None:
        assert destination.pointer is not None
        vectors, width = self.packed(x, destination.shape), self.lanes.width
        if self._is_interleaved(destination):
            elements = [Element(vector, lane) for lane in range(width) for vector in vectors]
            for i, (offset, lanes) in enumerate(self._pieces(destination)):
                store(destination.pointer, offset, 1, lanes, gathered(elements[i * width : (i + 1) * width], width))
        else:
            places = self._places(destination)
            for place, vector in zip(places, vectors):
                store(destination.pointer, *place, vector)
            self._prefetch_next(destination, places, write=True)

    def _prefetch_next(self, x: Strided, places: Sequence[tuple[Index, Index, Lanes]], write: bool) -> None:
        """A sequence's rows lie too far apart for the processor to foresee, so ask for the next entries' part."""
        if x.pointer is None or self.may_gather:
            return
        for offset, stride, lanes in places:
            ahead = range(lanes.width, 2 * lanes.width, CACHE_LINE // x.pointer.dtype.itemsize)
            for step in ahead if same_fixed(stride, 1) else ():
                (x.pointer + (offset + step)).prefetch(level=2, write=write)

    def gather(self, x: Strided, shifts: Reg) -> Elements:
        """An array that the entries share, moved by another offset for each."""
        require(x.pointer is not None and not self.batch_axes(x.shape))
        starts: list[Any] = [x.pointer + (x.offset + self._size(offset)) for offset in self._offsets(x)]
        return self.unpacked([start.gather(shifts, self.lanes.mask) for start in starts], x.shape)

    def _stride(self, x: Strided) -> Size:
        """From one entry of the batch to the next."""
        loops = merged_axes(x.shape, [x.strides], self.batch_axes(x.shape))
        require(len(loops) <= 1)
        return loops[0][1][0] if loops else 0

    def _places(self, x: Strided) -> list[tuple[Index, Index, Lanes]]:
        stride = self._size(self._stride(x))
        require(self.may_gather or x.pointer is None or same_fixed(stride, 0) or same_fixed(stride, 1))
        start, lanes = x.offset + self._first * stride, ONE_LANE if same_fixed(stride, 0) else self.lanes
        return [(start + self._size(offset), stride, lanes) for offset in self._offsets(x)]

    def _is_interleaved(self, x: Strided) -> bool:
        """Whether each entry's few elements lie together, and the next entry's follow."""
        offsets: list[Any] = [*self._offsets(x), self._stride(x)]
        return 2 < len(offsets) <= MOST_INTERLEAVED + 1 and same_shape(tuple(offsets), tuple(range(len(offsets))))

    def _pieces(self, x: Strided) -> list[tuple[Index, Lanes]]:
        each, width = math.prod(self.own_shape(x.shape)), self.lanes.width
        starts = range(0, each * width, width)
        return [
            (x.offset + self._first * each + i, first_lanes(self.fn, self._count * each - i, width)) for i in starts
        ]
