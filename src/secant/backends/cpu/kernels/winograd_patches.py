"""What the Winograd kernels share: a task's square patches of the result, and the input pixels that each reads."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from secant.backends.cpu.runtime.launch import Memory, Routine
from secant.backends.llvm.builder import Function, Index, Pointer, Reg
from secant.base.dtypes import int64
from secant.base.sizes import ceil_divide

WINDOW = 3
SLAB_WORDS = 128  # of the input channels, at a time
POINT_ELEMENTS = 2304  # the most of `evaluated` or `products` at one point; both together fill a second-level cache
POINT_STRIDE = POINT_ELEMENTS + 16  # so that the points do not all fall in one set of the cache
WIDEST_BLOCK = 128

Transform = Callable[[Sequence[Reg]], Sequence[Reg]]


class Patches(NamedTuple):
    side: int  # of a patch of the result
    image: Memory
    offset: Index
    strides: tuple[Index, ...]  # of the batch, the rows and the columns
    size: tuple[Index, ...]
    before: tuple[Index, ...]  # the padding
    result: tuple[Index, ...]  # its shape
    block_patches: Index
    block_columns: Index
    epilogue: Routine


class Patch(NamedTuple):
    """Where it begins in the result."""

    image: Reg
    row: Reg
    column: Reg


class Block:
    """A task's patches, and its output channels."""

    def __init__(self, fn: Function, patches: Patches, task: Reg) -> None:
        self._fn, self._all, (batch, height, width, all_columns) = fn, patches, patches.result
        self._down, self._across = ceil_divide(height, patches.side), ceil_divide(width, patches.side)
        total = batch * self._down * self._across
        blocks = ceil_divide(total, patches.block_patches)
        self._first, self.first_column = task % blocks * patches.block_patches, task // blocks * patches.block_columns
        self.count = fn.min(patches.block_patches, total - self._first)
        self.columns = fn.min(patches.block_columns, all_columns - self.first_column)

    def each_patch(self) -> Iterator[tuple[Reg, Patch]]:
        with self._fn.loop(0, self.count) as i:
            line, column = (self._first + i) // self._across, (self._first + i) % self._across
            yield i, Patch(line // self._down, line % self._down * self._all.side, column * self._all.side)

    def sources(self, patch: Patch, first_channel: Reg, zeros: Pointer) -> Pointer:
        """The address of each of the patch's input pixels, row by row."""
        fn, side = self._fn, self._all.side + WINDOW - 1
        sources = fn.scratch(int64, side * side)
        with fn.loop(0, side) as row:
            for j in range(side):
                pixel, is_inside = input_pixel(self._all, patch, row, j)
                sources[row * side + j] = fn.select(is_inside, fn.address(pixel + first_channel), fn.address(zeros))
        return sources

    def finish(self, patch: Patch, pixels: Pointer) -> None:
        """Hand the patch's rows to the epilogue. Its pixels are WIDEST_BLOCK apart."""
        fn, side, (_, height, width, _) = self._fn, self._all.side, self._all.result
        length = fn.min(side, width - patch.column)
        with fn.loop(0, fn.min(side, height - patch.row)) as row:
            first_pixel = (patch.image * height + patch.row + row) * width + patch.column
            line = pixels + row * (side * WIDEST_BLOCK)
            self._all.epilogue(line, WIDEST_BLOCK, first_pixel, length, self.first_column, self.columns)


def input_pixel(patches: Patches, patch: Patch, down: Index, across: Index) -> tuple[Pointer, Reg]:
    """The pixel so far from the patch's first, and whether that is inside the image."""
    row, column = patch.row + down - patches.before[0], patch.column + across - patches.before[1]
    offset = sum(index * stride for index, stride in zip((patch.image, row, column), patches.strides))
    pixel, (height, width) = patches.image + (patches.offset + offset), patches.size
    return pixel, (row >= 0) & (row < height) & (column >= 0) & (column < width)


def both_ways(transform: Transform, rows: Sequence[Sequence[Reg]]) -> Iterator[tuple[int, int, Reg]]:
    """Transform the rows and then the columns of a square, giving (row, column, value)."""
    for j, column in enumerate(zip(*map(transform, rows))):
        for i, value in enumerate(transform(column)):
            yield i, j, value
