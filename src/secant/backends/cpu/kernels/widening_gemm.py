"""float32 rows by weights that are turned into float32 one piece at a time, so that no float copy of them exists.

    for a slab of K:  for panel:  piece = the weights as floats, in scratch;  block += left @ piece

It runs the backward pass by quantized weights, their forward pass where activations must stay floats, and the matmuls
by chosen experts. In the backward pass the stored blocks run along the columns, so they are dequantized a strip at a
time, and each piece is transposed out of that.
"""

from collections.abc import Iterator
from typing import NamedTuple

from secant.backends.cpu.kernels.access import count_of
from secant.backends.cpu.kernels.dot_microkernel import Piece, by_dots
from secant.backends.cpu.kernels.gemv import Matrix, multiply_rows
from secant.backends.cpu.kernels.narrow_tiling import Block, Experts, Tiling, blocks_of_task
from secant.backends.cpu.kernels.packing import Piece as Unpacked
from secant.backends.cpu.kernels.packing import pack_piece
from secant.backends.cpu.kernels.stored_weights import QUAD, BlockReader, Stored
from secant.backends.cpu.kernels.weight_only_gemm import multiply_add
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Pointer, Reg
from secant.base.dtypes import float32, int32
from secant.base.sizes import ceil_divide, rounded_up

SLAB = 256  # a multiple of every block's length
FEW_ROWS = 4  # no more than these read float weights in place


class Floats(NamedTuple):
    """A stack of matrices (K, columns) of float32 or 16-bit floats."""

    memory: Memory
    offset: Index
    strides: tuple[Index, Index, Index]  # one of the last two is a fixed 1
    k_size: Index


class WideningGemm(NamedTuple):
    tiling: Tiling  # K is padded with zeros to an even length, or to whole blocks where they run along it
    weights: Stored | Floats
    experts: Experts | None
    transposed: bool  # whether the rows of `Stored` weights are the result's columns


def widening_gemm_kernel(fn: Function, gemm: WideningGemm, task: Reg) -> None:
    tile, weights = gemm.tiling.tile, gemm.weights
    piece = fn.scratch(float32, (SLAB + 1) * tile.columns) + tile.columns  # the last rows may be stored early

    def multiply(block: Block, pieces: Iterator[tuple[Reg, Reg, Reg]]) -> None:
        for start, length, column in pieces:
            with fn.when((length & 1) > 0):
                (piece + length * tile.columns).store(fn.constant(0, float32, tile.columns))
            even, nothing_upcoming = rounded_up(length, 2), (piece, fn.index(0))
            by_dots(fn, Piece(tile, block, column, block.left_from(start), piece, even, nothing_upcoming), multiply_add)

    for block, matrix in blocks_of_task(fn, gemm.tiling, gemm.experts, task):
        if isinstance(weights, Stored):
            multiply(block, (_along_k if gemm.transposed else _along_columns)(fn, gemm, weights, block, matrix, piece))
            continue
        corner = weights.memory + (
            weights.offset + matrix * weights.strides[0] + block.first_column * weights.strides[2]
        )
        own = Matrix(corner, weights.k_size, block.columns, weights.strides[1:])
        with fn.when(block.rows <= FEW_ROWS):
            multiply_rows(fn, block.left_row, block.rows, own, (block.sums, block.stride))
        with fn.when(block.rows > FEW_ROWS):
            multiply(block, _of_floats(fn, gemm, own, piece))


# Each of the next three is a loop that fills the piece, and gives where it starts along K, its length and its column.
def _of_floats(fn: Function, gemm: WideningGemm, matrix: Matrix, piece: Pointer) -> Iterator[tuple[Reg, Reg, Reg]]:
    tile = gemm.tiling.tile
    with fn.loop(0, matrix.k_size, SLAB) as start, fn.loop(0, matrix.columns, tile.columns) as column:
        corner = matrix.memory + (start * matrix.strides[0] + column * matrix.strides[1])
        length = fn.min(SLAB, matrix.k_size - start)
        pack_piece(
            fn, Unpacked(corner, matrix.strides, length), matrix.columns - column, piece, tile.lanes, tile.columns
        )
        yield start, length, column


def _along_k(
    fn: Function, gemm: WideningGemm, weights: Stored, block: Block, matrix: Index, piece: Pointer
) -> Iterator[tuple[Reg, Reg, Reg]]:
    tile, k_size, size = gemm.tiling.tile, count_of(fn, gemm.tiling.depth), weights.format.length
    with fn.loop(0, k_size, SLAB) as start, fn.loop(0, block.columns, tile.columns) as column:
        first, length = block.first_column + column, fn.min(SLAB, k_size - start)
        with fn.loop(0, fn.min(tile.columns, weights.rows - first), tile.lanes) as lane, fn.loop(0, length, size) as k:
            row, early = weights.first_row(fn, matrix, first + lane)
            _dequantize(fn, weights, row, (start + k) // size, piece + (k * tile.columns + lane - early), tile.columns)
        yield start, length, column


def _along_columns(
    fn: Function, gemm: WideningGemm, weights: Stored, block: Block, matrix: Index, piece: Pointer
) -> Iterator[tuple[Reg, Reg, Reg]]:
    """A task's columns start on a block."""
    tile, size = gemm.tiling.tile, weights.format.length
    width, stride = max(size, tile.columns), SLAB + tile.lanes
    strip = fn.scratch(float32, width * stride) + tile.lanes  # (columns, K)
    with fn.loop(0, weights.rows, SLAB) as start, fn.loop(0, block.columns, width) as first:
        length, columns = fn.min(SLAB, weights.rows - start), fn.min(width, block.columns - first)
        with fn.loop(0, length, tile.lanes) as k, fn.loop(0, ceil_divide(columns, size)) as i:
            row, early = weights.first_row(fn, matrix, start + k)
            number = (block.first_column + first) // size + i
            _dequantize(fn, weights, row, number, strip + (i * size * stride + k - early), stride)
        with fn.loop(0, columns, tile.columns) as column:
            unpacked = Unpacked(strip + column * stride, (1, stride), length)
            pack_piece(fn, unpacked, columns - column, piece, tile.lanes, tile.columns)
            yield start, length, first + column


def _dequantize(fn: Function, weights: Stored, row: Reg, number: Reg, out: Pointer, stride: int) -> None:
    """One block of a vector of rows. Value i of each goes to `out + i * stride`."""
    form, reader = weights.format, BlockReader(fn, weights, row, number)
    groups = {}
    for first in range(0, form.length, QUAD):
        quad = reader.quad(first).cast("bitcast", int32)
        for byte, place in enumerate(reader.places(first)):
            if (group := place // form.scheme.group_size) not in groups:
                groups[group] = reader.parameters(group)
            scale, zero_point, minimum = groups[group]
            value = (quad << 24 - 8 * byte) >> 24 if form.is_signed else (quad >> 8 * byte) & 255
            centered = (value - (form.scheme.zero_point or 0)).cast("sitofp", float32)
            scaled = (centered if zero_point is None else centered - zero_point) * scale
            (out + place * stride).store(scaled if minimum is None else scaled + minimum)
