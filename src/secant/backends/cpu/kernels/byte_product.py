"""The exact product of 8-bit operands, each less its zero point, in int32. It serves matmul and convolution.

for a slab of the depth:
    copy the block's rows of the slab onto the stack, and measure them
    for panel in the block's columns:
        block -= the rows' sums * the columns' zero points
        block += (rows - their zero point) @ piece            by `dot_tiles.py` or `byte_tiles.py`
epilogue(block)
"""

from typing import Any, NamedTuple

from secant.backends.cpu.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.cpu.kernels import byte_tiles
from secant.backends.cpu.kernels.access import Axis, count_of, first_lanes, load, located
from secant.backends.cpu.kernels.byte_packing import GROUP, SATURATES, SLAB, WORD, rounded_up
from secant.backends.cpu.kernels.byte_tiles import SHORT_ENERGY, SLAB_WORDS
from secant.backends.cpu.kernels.dot_tiles import Piece, by_dots
from secant.backends.cpu.kernels.instructions import dot_for, has_pairs_of_bytes, pairs_of_shorts
from secant.backends.cpu.kernels.product import MOST_BLOCK_ROWS
from secant.backends.cpu.kernels.tiling import Block, Tiling
from secant.base.dtypes import DType, int8, int16, int32, int64, uint8
from secant.base.sizes import ceil_divide


class ByteProduct(NamedTuple):
    tiling: Tiling
    packed: Any
    energies: Any
    left_zero: tuple[Any, Index]  # a buffer, and the offset in it
    right_zero: tuple[Any, Index]  # int32, for the weights as they are packed
    zero_batch: tuple[Axis, ...]  # moves right_zero
    zero_stride: Index


class _Rows:
    """A slab of the left operand on the stack, as `dtype`, with what the microkernels need to know of it."""

    def __init__(self, fn: Function, zero: Reg, dtype: DType, is_widened: bool) -> None:
        self._fn, self._zero, self._dtype = fn, zero, dtype
        self.bytes, self.sums = fn.scratch(zero.dtype, MOST_BLOCK_ROWS * SLAB), fn.scratch(int32, MOST_BLOCK_ROWS)
        self.centred = fn.scratch(int16, MOST_BLOCK_ROWS * SLAB) if is_widened else None
        self.zero_points = fn.scratch(zero.dtype, SLAB)
        self.zero_points.store(self._in_dtype(zero).splat(SLAB))

    def fill(self, block: Block, first: Reg, length: Reg) -> Reg:
        """Gives the slab's energy, as `byte_packing.py` has it."""
        fn, zeros = self._fn, self._zero.splat(GROUP)
        with fn.when((length % GROUP).differs(0)), fn.loop(0, block.rows) as i:
            (self.bytes + (i * SLAB + (length & -GROUP))).store(zeros)
        block.copy_left(first, length, self.bytes, SLAB)
        energy = Variable(fn.constant(0, int32, 2))
        with fn.loop(0, block.rows) as i:
            total = Variable(fn.constant(0, int16, GROUP))
            with fn.loop(i * SLAB, i * SLAB + length, GROUP) as place:
                levels = (self.bytes + place).load(GROUP)
                centred = _as_shorts(levels) - _as_shorts(zeros)
                total.value += centred
                if levels.dtype != self._dtype:
                    (self.bytes + place).store(self._in_dtype(levels))
                if self.centred:
                    (self.centred + place).store(centred)
                    squares = pairs_of_shorts(centred, centred)
                    while (half := squares.lanes // 2) > 1:
                        squares = squares.shuffle(range(half)) + squares.shuffle(range(half, 2 * half))
                    energy.value = energy.value.intrinsic("smax", squares)
            self.sums[i] = pairs_of_shorts(total.value, total.value.like(1)).across("add")
        return energy.value.across("smax").cast("sext", int64)

    def words(self, row: Reg, height: int) -> list[Pointer]:
        first = self.bytes.to(int32) + row * SLAB_WORDS
        return [first + i * SLAB_WORDS for i in range(height)]

    def _in_dtype(self, levels: Reg) -> Reg:
        """Moving the levels and their zero point by 128 changes no difference between them."""
        return levels if levels.dtype == self._dtype else levels ^ -128


def _as_shorts(levels: Reg) -> Reg:
    return levels.cast("zext" if levels.dtype == uint8 else "sext", int16)


def byte_product_kernel(fn: Function, product: ByteProduct, task: Reg) -> None:
    tiling, tile, dot = product.tiling, product.tiling.tile, dot_for(fn.module.target, uint8, int8)
    block, depth = Block(fn, tiling, task, int32), count_of(fn, tiling.depth)
    slabs, panels = ceil_divide(depth, SLAB), ceil_divide(tiling.columns, tile.columns)
    memory, offset = product.left_zero
    rows = _Rows(fn, memory[offset], dot.left if dot else uint8, is_widened=not dot)
    with fn.loop(0, slabs) as slab:
        length = fn.min(SLAB, depth - slab * SLAB)
        energy, words = rows.fill(block, slab * SLAB, length), rounded_up(length, GROUP) // WORD
        depth_before = block.matrix * rounded_up(depth, GROUP) + slab * SLAB
        pieces = product.packed + depth_before // WORD * panels * tile.columns
        with fn.loop(0, block.columns, tile.columns) as column:
            place = block.first_column + column
            _take_off_right_zero(fn, product, block, column, rows.sums)
            right, count = pieces + place * words, words * tile.columns
            piece = Piece(tile, block, column, rows.words, right, words, upcoming=(right + count, count))
            if dot:
                by_dots(fn, piece, dot.add, rows.zero_points.to(int32))
            else:
                own = product.energies[(block.matrix * slabs + slab) * panels + place // tile.columns]
                _without_dots(fn, piece, rows, energy, own.cast("sext", int64))
    block.finish()


def _without_dots(fn: Function, piece: Piece, rows: _Rows, left_energy: Reg, right_energy: Reg) -> None:
    assert rows.centred
    if not has_pairs_of_bytes(fn.module.target):
        byte_tiles.by_widening(fn, piece, rows.centred)
        return
    saturates, is_short = right_energy >= SATURATES, left_energy * right_energy < SHORT_ENERGY
    with fn.when(~saturates & is_short):
        byte_tiles.by_short_sums(fn, piece, rows.zero_points.to(int32))
    with fn.when(~saturates & ~is_short):
        by_dots(fn, piece, byte_tiles.add_through_pairs, rows.zero_points.to(int32))
    with fn.when(saturates):
        byte_tiles.by_widening(fn, piece, rows.centred)


def _take_off_right_zero(fn: Function, product: ByteProduct, block: Block, column: Reg, row_sums: Pointer) -> None:
    """Weights are mostly symmetric, and then this does nothing."""
    width, (memory, offset) = product.tiling.tile.columns, product.right_zero
    (start,) = located([offset + (block.first_column + column) * product.zero_stride], product.zero_batch, block.matrix)
    zero = load(fn, memory, start, product.zero_stride, first_lanes(fn, block.columns - column, width))
    with fn.when(zero.differs(0).any()), fn.loop(0, block.rows) as i:
        place = block.sums + (i * block.stride + column)
        place.store(place.load(width) - row_sums[i].splat(width) * zero)
