"""bfloat16 GEMM with float32 sums, for CPUs that have the instruction. A word is two neighbours along K.

    for a slab of K:  for panel in the block's columns:  block += left @ piece

The left operand is read where it lies.
"""

from typing import NamedTuple

from secant.backends.cpu.kernels.access import count_of
from secant.backends.cpu.kernels.dot_microkernel import Piece, by_dots
from secant.backends.cpu.kernels.instructions import dot_for
from secant.backends.cpu.kernels.narrow_tiling import Block, Tiling
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Reg
from secant.base.dtypes import bfloat16, float32

SLAB_WORDS = 128


class Bfloat16Product(NamedTuple):
    tiling: Tiling
    packed: Memory  # (panels, words along K, a tile's width)


def bfloat16_product_kernel(fn: Function, product: Bfloat16Product, task: Reg) -> None:
    tile, dot = product.tiling.tile, dot_for(fn.module.target, bfloat16)
    assert dot
    block, depth = Block(fn, product.tiling, task, float32), count_of(fn, product.tiling.depth) // 2
    with fn.loop(0, depth, SLAB_WORDS) as start, fn.loop(0, block.columns, tile.columns) as column:
        right = product.packed.to(float32) + ((block.first_column + column) * depth + start * tile.columns)
        words = fn.min(SLAB_WORDS, depth - start)
        upcoming = right + depth * tile.columns, words * tile.columns
        by_dots(fn, Piece(tile, block, column, block.left_from(start), right, words, upcoming), dot.add)
    block.finish()
