"""The int8 GEMM: 8-bit operands, each minus its zero point, summed exactly in int32. It serves matmul and convolution.

    for a slab of K:
        bring the block's rows of the slab into scratch memory
        for panel in the block's columns:
            block -= the rows' sums * the columns' zero points
            block += (rows - their zero point) @ piece
    epilogue(block)

The microkernel is in `dot_microkernel.py` if the CPU has a dot instruction, and else in `int8_microkernels.py`.
"""

from collections.abc import Iterator
from typing import NamedTuple

from secant.backends.cpu.kernels.access import Axis, count_of, first_lanes, load, located
from secant.backends.cpu.kernels.dot_microkernel import Piece, by_dots
from secant.backends.cpu.kernels.instructions import dot_for, has_pairs_of_bytes
from secant.backends.cpu.kernels.int8_left_packing import Rows, SafeRows, WidenedRows
from secant.backends.cpu.kernels.int8_microkernels import by_pairs, by_widening
from secant.backends.cpu.kernels.int8_packing import GROUP, SATURATES, SLAB, WORD
from secant.backends.cpu.kernels.narrow_tiling import Block, Tiling
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.base.dtypes import int8, int32, uint8
from secant.base.sizes import ceil_divide, rounded_up


class Int8Gemm(NamedTuple):
    tiling: Tiling
    packed: Memory
    energies: Memory
    left_zero: tuple[Memory, Index]  # a buffer, and the offset in it
    right_zero: tuple[Memory, Index]  # int32, for the weights as they are packed
    zero_batch: tuple[Axis, ...]  # moves right_zero
    zero_stride: Index


def int8_gemm_kernel(fn: Function, gemm: Int8Gemm, task: Reg) -> None:
    block = Block.of_task(fn, gemm.tiling, task, int32)
    with fn.loop(0, ceil_divide(count_of(fn, gemm.tiling.depth), SLAB)) as slab:
        _add_slab(fn, gemm, block, slab)
    block.finish()


def _add_slab(fn: Function, gemm: Int8Gemm, block: Block, slab: Reg) -> None:
    tile, target, k_size = gemm.tiling.tile, fn.module.target, count_of(fn, gemm.tiling.depth)
    slabs, panels = ceil_divide(k_size, SLAB), ceil_divide(gemm.tiling.columns, tile.columns)
    zero = gemm.left_zero[0][gemm.left_zero[1]]
    first, length = slab * SLAB, fn.min(SLAB, k_size - slab * SLAB)
    packed = gemm.packed + (block.matrix * rounded_up(k_size, GROUP) + first) // WORD * panels * tile.columns
    words = rounded_up(length, GROUP) // WORD

    def pieces(rows: Rows) -> Iterator[Piece]:
        with fn.loop(0, block.columns, tile.columns) as column:
            _take_off_right_zero(fn, gemm, block, column, rows.sums)
            right, count = packed + (block.first_column + column) * words, words * tile.columns
            yield Piece(tile, block, column, rows.words, right, words, upcoming=(right + count, count))

    if dot := dot_for(target, uint8, int8):
        rows = Rows(fn, zero, dot.left)
        rows.fill(block, first, length)
        for piece in pieces(rows):
            by_dots(fn, piece, dot.add, less=rows.zero_points)
    elif has_pairs_of_bytes(target):
        energies = gemm.energies + ((block.matrix * slabs + slab) * panels + block.first_column // tile.columns)
        largest = Variable(fn.constant(0, int32))
        with fn.loop(0, ceil_divide(block.columns, tile.columns)) as panel:
            largest.value = largest.value.intrinsic("smax", energies[panel])
        safe = SafeRows(fn, zero, weights_saturate=largest.value >= SATURATES)
        safe.fill(block, first, length)
        for piece in pieces(safe):
            by_pairs(fn, piece, safe, energies[piece.column // tile.columns] & (SATURATES - 1))
    else:
        widened = WidenedRows(fn, zero)
        widened.fill(block, first, length)
        for piece in pieces(widened):
            by_widening(fn, piece, widened.centered)


def _take_off_right_zero(fn: Function, gemm: Int8Gemm, block: Block, column: Reg, row_sums: Pointer) -> None:
    """Weights are mostly symmetric, and then this does nothing."""
    width, (memory, offset) = gemm.tiling.tile.columns, gemm.right_zero
    (start,) = located([offset + (block.first_column + column) * gemm.zero_stride], gemm.zero_batch, block.matrix)
    zero = load(fn, memory, start, gemm.zero_stride, first_lanes(fn, block.columns - column, width))
    with fn.when(zero.differs(0).any()), fn.loop(0, block.rows) as i:
        place = block.sums + (i * block.stride + column)
        place.store(place.load(width) - row_sums[i].splat(width) * zero)
