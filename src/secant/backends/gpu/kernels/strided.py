"""A view as a kernel's argument."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from secant.backends.gpu.builder import VECTOR, Builder, Index, Value, has_vectors
from secant.base.dtypes import int32, int64
from secant.base.sizes import hint, hints
from secant.compiler.views import Buffer, View


def kernel_strides(strides: Sequence[int]) -> tuple[int | None, ...]:
    """A stride of 0 is None, which is compiled in."""
    return tuple(stride or None for stride in strides)


def offset_of(fn: Builder, start: Index, indices: Sequence[Index], strides: Sequence["Index | None"]) -> Value:
    moves = [index * stride for index, stride in zip(indices, strides) if stride is not None]
    return fn.index(sum(moves, start))


def element_at(fn: Builder, buffer: Buffer | None, offset: Value) -> Value:
    """An iota has no buffer, and its element is the offset."""
    return fn.load(buffer, offset) if buffer else offset.view(int32).cast(int64)


class Strided(NamedTuple):
    buffer: Buffer | None
    offset: Index
    strides: tuple["Index | None", ...]
    is_vector: bool  # whether every four elements along the last axis are one aligned vector

    @classmethod
    def of(cls, view: View, vectors: bool = False) -> Self:
        offset, shape = hint(view.offset), hints(view.shape)
        strides = [0 if size == 1 else stride for size, stride in zip(shape, hints(view.strides))]
        is_aligned = not any(number % VECTOR for number in (offset, shape[-1], *strides[:-1]))
        is_vector = vectors and is_aligned and strides[-1] == 1 and has_vectors(view.dtype)
        return cls(view.buffer, offset, kernel_strides(strides), is_vector)

    def at(self, fn: Builder, *indices: Index) -> Value:
        """The offset of an element. Indices that are left out at the end are 0."""
        return offset_of(fn, self.offset, indices, self.strides)

    def load(self, fn: Builder, *indices: Index) -> Value:
        return element_at(fn, self.buffer, self.at(fn, *indices))

    def store(self, fn: Builder, value: Value, *indices: Index) -> None:
        assert self.buffer
        fn.store(self.buffer, self.at(fn, *indices), value)
