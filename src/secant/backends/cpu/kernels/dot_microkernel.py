"""A microkernel on 32-bit words, for any instruction that adds the product of two words to a lane.

    for tile in the block's rows:  for word in the piece:  total[row, :] += left[row, word] · piece[word, :]

A word is four bytes, two bfloat16 or one float32, so the GEMMs of narrow dtypes differ in that instruction alone.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from secant.backends.cpu.kernels.microkernel import Tile
from secant.backends.cpu.kernels.narrow_tiling import Block
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable

UNROLL = 2  # words, of which a piece has a multiple. With more, LLVM reorders integer sums and runs out of registers

Adder = Callable[[Reg, Reg, Reg], Reg]


class Piece(NamedTuple):
    """A slab of one panel of the right operand, and the rows that meet it."""

    tile: Tile
    block: Block
    column: Reg  # in the block
    left: Callable[[Reg, int], list[Pointer]]  # so many rows, from this one on
    right: Pointer  # (words, a tile's width)
    words: Reg
    upcoming: tuple[Pointer, Reg]  # what to prefetch, and how many elements

    def tiles(self) -> Iterator[tuple[Reg, int]]:
        return self.block.tiles(*self.upcoming)

    def places(self, row: Reg, height: int) -> list[Pointer]:
        """Where each row of a tile begins in the block."""
        first = self.block.sums + (row * self.block.stride + self.column)
        return list(itertools.accumulate([self.block.stride] * (height - 1), initial=first))


def add_at(place: Pointer, value: Reg) -> None:
    place.store(place.load(value.lanes) + value)


def tile_sums(
    piece: Piece, add: Adder, starts: Sequence[Reg], rows: Sequence[Pointer], first: Index, stop: Index
) -> list[list[Reg]]:
    """By row and vector, over a range of words."""
    tile, totals = piece.tile, [list(map(Variable, starts)) for _ in rows]
    with piece.right.fn.loop(first, stop, UNROLL) as word:
        right = piece.right + word * tile.columns
        for step in range(UNROLL):
            weights = [(right + (step * tile.vectors + v) * tile.lanes).load(tile.lanes) for v in range(tile.vectors)]
            for row, row_totals in zip(rows, totals):
                factor = (row + word)[step].splat(tile.lanes)
                for total, weight in zip(row_totals, weights):
                    total.value = add(total.value, factor, weight)
    return [[total.value for total in row] for row in totals]


def by_dots(fn: Function, piece: Piece, add: Adder, less: Pointer | None = None) -> None:
    """block += rows @ piece. If `less` gives one more row, its product is subtracted from every row's."""
    lanes = piece.tile.lanes
    starts = [fn.constant(0, piece.block.sums.dtype, lanes)] * piece.tile.vectors
    if less is not None:
        starts = [-total for total in tile_sums(piece, add, starts, [less], 0, piece.words)[0]]
    for row, height in piece.tiles():
        sums = tile_sums(piece, add, starts, piece.left(row, height), 0, piece.words)
        for place, totals in zip(piece.places(row, height), sums):
            for v, total in enumerate(totals):
                add_at(place + v * lanes, total)
