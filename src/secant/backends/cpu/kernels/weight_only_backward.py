"""The backward pass of the weight-only GEMM: float32 rows times a matrix whose values are packed along its columns.

The matrix is read where it lies, and only one tile of it is ever in floats:

    for a slab of K:  for panel in the block's columns:
        for k in the slab:  piece[k, :] = (values[k, panel] - zero point) * scale, in scratch
        block += left @ piece
"""

from typing import NamedTuple

from secant.backends.cpu.kernels.access import Lanes, count_of, first_lanes
from secant.backends.cpu.kernels.dot_microkernel import Piece, by_dots
from secant.backends.cpu.kernels.narrow_tiling import Block, Tiling
from secant.backends.cpu.kernels.weight_only_gemm import SLAB, as_floats, multiply_add, widened
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Pointer, Reg
from secant.base.dtypes import float32, int32
from secant.base.sizes import ceil_divide


class Matrix(NamedTuple):
    memory: Memory
    offset: Index
    strides: tuple[Index, Index]

    def at(self, row: Index, column: Index) -> Pointer:
        return self.memory + (self.offset + row * self.strides[0] + column * self.strides[1])


class WeightOnlyBackward(NamedTuple):
    tiling: Tiling
    values: Matrix  # (rows, bytes), with dense rows
    scales: Matrix  # (rows, groups)
    zero_points: Matrix
    rows: Index  # of the matrix. The left operand's K may be longer, and is then padded with zeros
    bits: int
    group_size: Index  # a multiple of a vector's lanes


def weight_only_backward_kernel(fn: Function, gemm: WeightOnlyBackward, task: Reg) -> None:
    tile, block = gemm.tiling.tile, Block(fn, gemm.tiling, task, float32)
    k_size, unpacked, per_byte = (
        count_of(fn, gemm.tiling.depth),
        fn.scratch(float32, SLAB * tile.columns),
        8 // gemm.bits,
    )
    width = max(tile.columns // per_byte, 2)  # the bytes that are loaded, as a vector
    with fn.loop(0, k_size, SLAB) as start, fn.loop(0, block.columns, tile.columns) as column:
        first, length = block.first_column + column, fn.min(SLAB, k_size - start)
        bytes_left = ceil_divide(gemm.tiling.columns - first, per_byte)
        with fn.when(bytes_left >= width):
            _dequantize_piece(fn, gemm, (start, length), first, Lanes(width), unpacked)
        with fn.when(bytes_left < width):
            _dequantize_piece(fn, gemm, (start, length), first, first_lanes(fn, bytes_left, width), unpacked)
        nothing_upcoming = unpacked, fn.index(0)
        by_dots(
            fn, Piece(tile, block, column, block.left_from(start), unpacked, length, nothing_upcoming), multiply_add
        )
    block.finish()


def _dequantize_piece(
    fn: Function, gemm: WeightOnlyBackward, slab: tuple[Reg, Reg], column: Reg, loaded: Lanes, piece: Pointer
) -> None:
    tile, per_byte, (start, length) = gemm.tiling.tile, 8 // gemm.bits, slab
    firsts = range(0, tile.columns, tile.lanes)
    groups = [fn.min(column + first, gemm.tiling.columns - 1) // gemm.group_size for first in firsts]
    shifts = fn.vector([lane % per_byte * gemm.bits for lane in range(tile.lanes)], int32)
    with fn.loop(0, length) as k:
        row = fn.min(start + k, gemm.rows - 1)
        packed = gemm.values.at(row, column // per_byte).load(*loaded)
        for first, group in zip(firsts, groups):
            values = widened(packed.shuffle([(first + lane) // per_byte for lane in range(tile.lanes)]))
            values = values if per_byte == 1 else (values >> shifts) & (2**gemm.bits - 1)
            scale, zero_point = (matrix.at(row, group).load() for matrix in (gemm.scales, gemm.zero_points))
            centered = as_floats(values) - as_floats(widened(zero_point)).splat(tile.lanes)
            (piece + (k * tile.columns + first)).store(centered * scale.splat(tile.lanes))
