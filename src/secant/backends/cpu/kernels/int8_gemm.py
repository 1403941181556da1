"""The exact product of 8-bit operands, each less its zero point, in int32. It serves matmul and convolution.

    for a slab of the depth:
        bring the block's rows of the slab into scratch memory
        for panel in the block's columns:
            block -= the rows' sums * the columns' zero points
            block += (rows - their zero point) @ piece
    epilogue(block)

The microkernel is that of `dot_tiles.py` where the CPU has a dot instruction, and else one of `byte_tiles.py`.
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


class ByteProduct(NamedTuple):
    tiling: Tiling
    packed: Memory
    energies: Memory
    left_zero: tuple[Memory, Index]  # a buffer, and the offset in it
    right_zero: tuple[Memory, Index]  # int32, for the weights as they are packed
    zero_batch: tuple[Axis, ...]  # moves right_zero
    zero_stride: Index


def byte_product_kernel(fn: Function, product: ByteProduct, task: Reg) -> None:
    block = Block(fn, product.tiling, task, int32)
    with fn.loop(0, ceil_divide(count_of(fn, product.tiling.depth), SLAB)) as slab:
        _add_slab(fn, product, block, slab)
    block.finish()


def _add_slab(fn: Function, product: ByteProduct, block: Block, slab: Reg) -> None:
    tile, target, depth = product.tiling.tile, fn.module.target, count_of(fn, product.tiling.depth)
    slabs, panels = ceil_divide(depth, SLAB), ceil_divide(product.tiling.columns, tile.columns)
    zero = product.left_zero[0][product.left_zero[1]]
    first, length = slab * SLAB, fn.min(SLAB, depth - slab * SLAB)
    packed = product.packed + (block.matrix * rounded_up(depth, GROUP) + first) // WORD * panels * tile.columns
    words = rounded_up(length, GROUP) // WORD

    def pieces(rows: Rows) -> Iterator[Piece]:
        with fn.loop(0, block.columns, tile.columns) as column:
            _take_off_right_zero(fn, product, block, column, rows.sums)
            right, count = packed + (block.first_column + column) * words, words * tile.columns
            yield Piece(tile, block, column, rows.words, right, words, upcoming=(right + count, count))

    if dot := dot_for(target, uint8, int8):
        rows = Rows(fn, zero, dot.left)
        rows.fill(block, first, length)
        for piece in pieces(rows):
            by_dots(fn, piece, dot.add, less=rows.zero_points)
    elif has_pairs_of_bytes(target):
        energies = product.energies + ((block.matrix * slabs + slab) * panels + block.first_column // tile.columns)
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
            by_widening(fn, piece, widened.centred)


def _take_off_right_zero(fn: Function, product: ByteProduct, block: Block, column: Reg, row_sums: Pointer) -> None:
    """Weights are mostly symmetric, and then this does nothing."""
    width, (memory, offset) = product.tiling.tile.columns, product.right_zero
    (start,) = located([offset + (block.first_column + column) * product.zero_stride], product.zero_batch, block.matrix)
    zero = load(fn, memory, start, product.zero_stride, first_lanes(fn, block.columns - column, width))
    with fn.when(zero.differs(0).any()), fn.loop(0, block.rows) as i:
        place = block.sums + (i * block.stride + column)
        place.store(place.load(width) - row_sums[i].splat(width) * zero)
