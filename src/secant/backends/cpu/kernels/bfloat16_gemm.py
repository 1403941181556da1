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


class Bfloat16Gemm(NamedTuple):
    tiling: Tiling
    packed: Memory  # (panels, words along K, a tile's width)


def bfloat16_gemm_kernel(fn: Function, gemm: Bfloat16Gemm, task: Reg) -> None:
    tile, dot = gemm.tiling.tile, dot_for(fn.module.target, bfloat16)
    assert dot
    block, k_size = Block.of_task(fn, gemm.tiling, task, float32), count_of(fn, gemm.tiling.depth) // 2
    with fn.loop(0, k_size, SLAB_WORDS) as start, fn.loop(0, block.columns, tile.columns) as column:
        right = gemm.packed.to(float32) + ((block.first_column + column) * k_size + start * tile.columns)
        words = fn.min(SLAB_WORDS, k_size - start)
        upcoming = right + k_size * tile.columns, words * tile.columns
        by_dots(fn, Piece(tile, block, column, block.left_from(start), right, words, upcoming), dot.add)
    block.finish()
