"""Buffers, and strided views of them. Inside a compiled program the "view" primitives cost nothing."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from secant.base.dtypes import DType, int64
from secant.base.sizes import Shape, Size, hint, is_one, product, same
from secant.core.value import ArrayType
from secant.primitives.convolution import Geometry


@dataclass(eq=False)
class Buffer:
    """Memory for `size` elements. Where it lies is decided after the kernels are chosen."""

    dtype: DType
    size: Size

    @property
    def nbytes(self) -> Size:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True, eq=False)
class View:
    """Element `index` lies at `offset + index · strides`. An iota has no buffer: that number is the element."""

    buffer: Buffer | None
    offset: Size
    shape: Shape
    strides: Shape

    @classmethod
    def new(cls, type: ArrayType) -> Self:
        return cls(Buffer(type.dtype, product(type.shape)), 0, type.shape, dense_strides(type.shape))

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype if self.buffer else int64

    @property
    def type(self) -> ArrayType:
        return ArrayType(self.shape, self.dtype)

    @property
    def is_dense(self) -> bool:
        expected = zip(self.shape, self.strides, dense_strides(self.shape))
        return self.buffer is not None and all(is_one(size) or same(own, dense) for size, own, dense in expected)

    @property
    def is_whole_buffer(self) -> bool:
        return self.is_dense and self.buffer is not None and same(product(self.shape), self.buffer.size)

    def transposed(self, axes: Sequence[int]) -> Self:
        return replace(self, shape=tuple(self.shape[a] for a in axes), strides=tuple(self.strides[a] for a in axes))

    def broadcast(self, shape: Shape) -> Self:
        strides = [0 if is_one(size) else stride for size, stride in zip(self.shape, self.strides)]
        return replace(self, shape=shape, strides=(0,) * (len(shape) - len(strides)) + tuple(strides))

    def sliced(self, starts: Shape, shape: Shape, steps: Sequence[int]) -> Self:
        offset = self.offset + sum(start * stride for start, stride in zip(starts, self.strides))
        return replace(self, offset=offset, shape=shape, strides=tuple(a * b for a, b in zip(steps, self.strides)))

    def windows(self, window: Shape, strides: tuple[int, ...], dilations: tuple[int, ...]) -> Self:
        positions = Geometry(strides, dilations, ((0, 0),) * len(window)).positions(self.shape[1:-1], window)
        batch, *spatial, channels = self.strides
        inner = [step * stride for step, stride in zip(strides + dilations, spatial * 2)]
        shape = (self.shape[0], *positions, *window, self.shape[-1])
        return replace(self, shape=shape, strides=(batch, *inner, channels))

    def reshaped(self, shape: Shape) -> Self | None:
        """None if that takes a copy."""
        if self.is_dense or not hint(product(shape)):
            return replace(self, shape=shape, strides=dense_strides(shape))
        strides: list[Size] = [0] * len(shape)
        for old, new in matching_axes(self.shape, shape):
            if len(merged_axes(self.shape, [self.strides], old)) > 1:
                return None
            for axis, stride in zip(new, dense_strides([shape[axis] for axis in new])):
                strides[axis] = stride * self.strides[old[-1]]
        return replace(self, shape=shape, strides=tuple(strides))


# How each "view" primitive changes a view. None means that the operand must be made dense first.
VIEW_RULES: dict[str, Callable[..., View | None]] = {
    "reshape": View.reshaped,
    "transpose": View.transposed,
    "broadcast": View.broadcast,
    "slice": View.sliced,
    "windows": View.windows,
    "as_strided": replace,
    "iota": lambda shape, start: View(None, start, shape, dense_strides(shape)),
}


def dense_strides(shape: Sequence[Size]) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def matching_axes(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes, before and after a reshape, that hold the same elements. Sizes of 1 are left out."""
    sides = [[axis for axis, size in enumerate(shape) if not is_one(size)] for shape in (old, new)]
    runs: tuple[list[int], list[int]] = ([], [])
    while any(sides):
        before, after = (product(shape[axis] for axis in run) for shape, run in zip((old, new), runs))
        if all(runs) and all(sides) and same(before, after):
            yield runs
            runs = ([], [])
        else:
            side = 0 if sides[0] and (hint(before) <= hint(after) or not sides[1]) else 1
            runs[side].append(sides[side].pop(0))
    if all(runs):
        yield runs


def merged_axes(shape: Shape, strides: Sequence[Shape], axes: Sequence[int]) -> list[tuple[Size, Shape]]:
    """Coalesce these axes into the fewest loops. Each loop is a size, and a stride for each operand."""
    loops: list[tuple[Size, Shape]] = []
    for axis in axes:
        size, steps = shape[axis], tuple(own[axis] for own in strides)
        if is_one(size):
            continue
        if loops and all(same(outer, inner * size) for outer, inner in zip(loops[-1][1], steps)):
            size = loops.pop()[0] * size
        loops.append((size, steps))
    return loops
