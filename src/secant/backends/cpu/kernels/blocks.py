"""The block of a GEMM's result that one task computes, and the bounds that its scratch memory sets."""

from typing import NamedTuple

from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Pointer, Reg
from secant.base.sizes import ceil_divide

BLOCK_BYTES = 64 << 10
MOST_BLOCK_ROWS, MOST_BLOCK_COLUMNS = 192, 1024
# For the GEMMs of narrow dtypes: room for the tallest block to be as wide as the longest block of quantized weights.
NARROW_BLOCK_BYTES = MOST_BLOCK_ROWS * 256 * 4
# How much of K a float GEMM sums in registers, by the bytes of a vector. Wider tiles fill a cache sooner.
SLAB_K = {16: 1024, 32: 1024, 64: 512}
# Rounding errors grow with the length of a sum. A run of K above the first is cut into slabs of at most the second.
LONG_RUN, LONG_RUN_SLAB_K = 512, 256
PACKED_K = max(SLAB_K.values()) + 8  # room for a packed slab, and for a last vector that overhangs


class Extent(NamedTuple):
    matrix: Reg  # of the batch
    first_row: Reg
    first_column: Reg
    rows: Reg
    columns: Reg


class Sums(NamedTuple):
    """Where a block is summed."""

    start: Pointer
    stride: Reg
    need_epilogue: Reg


class Destination(NamedTuple):
    """Where a result lies if its epilogue would only copy it. If it does more, the row stride is 0."""

    memory: Memory
    offset: Index = 0
    row_stride: Index = 0
    has_margins: Index = 0  # if not 0, the epilogue corrects the sums, so it is called for those in place too

    def corner(self, row: Reg, column: Reg) -> Pointer:
        return self.memory + (self.offset + row * self.row_stride + column)

    def sums(self, row: Reg, column: Reg, is_whole: Reg, scratch: Pointer, scratch_stride: Index) -> Sums:
        """A block from this corner on is summed in the result, unless its last tile or vector would overhang."""
        fn, in_place = scratch.fn, is_whole & (self.row_stride > 0)
        start = fn.either(in_place, self.corner(row, column), scratch)
        return Sums(start, fn.select(in_place, self.row_stride, scratch_stride), ~in_place | (self.has_margins > 0))


def extent_of(
    fn: Function, task: Reg, result: tuple[Reg, Index], block: tuple[Index, Index], always_by_rows: bool = False
) -> Extent:
    """A task's block. Neighbouring tasks run on one thread, so they share a piece of the larger or the left operand."""
    (all_rows, all_columns), (block_rows, block_columns) = result, block
    down, across = ceil_divide(all_rows, block_rows), ceil_divide(all_columns, block_columns)
    matrix, place = task // (down * across), task % (down * across)
    by_rows = (all_rows > all_columns) | always_by_rows
    first_row = fn.select(by_rows, place // across, place % down) * block_rows
    first_column = fn.select(by_rows, place % across, place // down) * block_columns
    rows = fn.min(block_rows, all_rows - first_row)
    columns = fn.min(block_columns, all_columns - first_column)
    return Extent(matrix, first_row, first_column, rows, columns)
