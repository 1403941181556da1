"""A 3×3 convolution of 8-bit values in int16 by Winograd's method, with a third of the multiplications, and exact.

The loops are those of `winograd.py`. A patch has 3×3 pixels, and the points are 0, 1, -1, 2 and infinity. The filters
are evaluated times 6 along each axis, which keeps them whole, and both they and the pixels still fit int16.

So the sums are 36 times too large, and they wrap around. Modulo 2**32 the factor 9 has an inverse, and the factor 4
costs the two highest bits. Larger patches would cost six.
"""

from collections.abc import Sequence
from typing import NamedTuple

from secant.backends.cpu.kernels.microkernel import Slab, Tile, multiply_panel
from secant.backends.cpu.kernels.winograd_patches import (
    POINT_STRIDE,
    SLAB_WORDS,
    WIDEST_BLOCK,
    WINDOW,
    Block,
    Patches,
    both_ways,
)
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Pointer, Reg
from secant.base.dtypes import int16, int32
from secant.base.sizes import rounded_up

PATCH, POINTS = 3, 5
FILTER_MATRIX = ((3, 0, 0), (-3, -3, -3), (-1, 1, -1), (1, 2, 4), (0, 0, 6))
MOST_CHANNELS = 2**29 // (WINDOW * 255) ** 2  # any sum of these has 30 bits
CHANNEL_STEP = 8  # they must be a multiple of this
INVERSE_OF_9 = pow(9, -1, 2**32)


class Int16Winograd(NamedTuple):
    patches: Patches
    tile: Tile
    lanes: int  # channels that are evaluated at a time
    words: Index  # pairs of input channels
    slab_words: Index
    packed: Memory  # (points, panels, words, a tile's width)


def _evaluate(pixels: Sequence[Reg]) -> list[Reg]:
    a, b, c, d, e = pixels
    at_two, rise = d - b, d - c
    at_one = rise - (b << 1)
    return [((a - c) << 1) + at_two, at_one, rise + ((b - c) << 1), at_two, e - c - (at_two << 1)]


def _interpolate(values: Sequence[Reg]) -> list[Reg]:
    at_zero, at_one, at_minus_one, at_two, at_infinity = values
    even = at_one + at_minus_one
    return [at_zero + even + at_two, at_one - at_minus_one + (at_two << 1), even + (at_two << 2) + at_infinity]


def _square(items: Sequence[Reg]) -> list[Sequence[Reg]]:
    return [items[start : start + POINTS] for start in range(0, POINTS**2, POINTS)]


def int16_winograd_kernel(fn: Function, conv: Int16Winograd, task: Reg) -> None:
    block, tile, stride = Block(fn, conv.patches, task), conv.tile, conv.patches.block_columns
    evaluated, products = (fn.scratch(int32, POINTS**2 * POINT_STRIDE) for _ in range(2))
    zeros = fn.scratch(int32, SLAB_WORDS)
    zeros.store(fn.constant(0, int32, SLAB_WORDS))
    with fn.loop(0, conv.words, conv.slab_words) as first:
        words = fn.min(conv.slab_words, conv.words - first)
        for i, patch in block.each_patch():
            sources = block.sources(patch, 2 * first, zeros)
            with fn.loop(0, words, conv.lanes // 2) as word:
                pixels = [(fn.pointer(sources[n], int16) + 2 * word).load(conv.lanes) for n in range(POINTS**2)]
                out = evaluated + (i * conv.slab_words + word)
                for row, column, value in both_ways(_evaluate, _square(pixels)):
                    (out + (row * POINTS + column) * POINT_STRIDE).to(int16).store(value)
        _multiply(fn, conv, block, evaluated, products, (first, words))

    finished = fn.scratch(int32, PATCH**2 * WIDEST_BLOCK)
    for i, patch in block.each_patch():
        with fn.loop(0, block.columns, tile.lanes) as channel:
            sums = [(products + (i * stride + channel) + n * POINT_STRIDE).load(tile.lanes) for n in range(POINTS**2)]
            for row, column, value in both_ways(_interpolate, _square(sums)):
                (finished + channel + (row * PATCH + column) * WIDEST_BLOCK).store(value * INVERSE_OF_9 >> 2)
        block.finish(patch, finished)


def _multiply(
    fn: Function, conv: Int16Winograd, block: Block, evaluated: Pointer, products: Pointer, words: tuple[Reg, Reg]
) -> None:
    """One slab of the matmul at every point."""
    tile, (first, count) = conv.tile, words
    point_stride = rounded_up(conv.patches.result[-1], tile.columns) * conv.words
    first_panel = conv.packed.to(int32) + (block.first_column * conv.words + first * tile.columns)
    with fn.loop(0, POINTS**2) as point, fn.loop(0, block.columns, tile.columns) as column:
        left, right = evaluated + point * POINT_STRIDE, first_panel + point * point_stride
        following = column + tile.columns
        multiply_panel(
            fn,
            tile,
            row_at=lambda i: left + i * conv.slab_words,
            rows=block.count,
            panel=right + column * conv.words,
            slab=Slab(1, 0, count, 1, tile.columns, is_first=first.equals(0), has_tail=False),
            out=(products + (point * POINT_STRIDE + column), conv.patches.block_columns),
            upcoming=right + fn.select(following < block.columns, following * conv.words, point_stride),
        )
