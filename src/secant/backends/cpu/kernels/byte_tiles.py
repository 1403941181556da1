"""The microkernels of the 8-bit product. Each adds (left - zero point) times one packed piece to the block, exactly.

    for tile in the block's rows:  for word in the slab:  total[row, :] += left[row, word] · piece[word, :]

`by_dots` needs an instruction that adds four products of bytes to a 32-bit lane. AVX2 has only one that adds two in
16 bits and saturates (vpmaddubsw), so there the operands decide, piece by piece:

    by_short_sums   no pair of weights can saturate, and a whole group's sum fits 16 bits      2 instructions
    by_dots         no pair of weights can saturate                                            3
    by_widening     anything                                                                   4, for 32 products

A short sum may wrap on the way, as long as its end fits. By Cauchy and Schwarz it does if the energies of the two
operands, their sums of squares, multiply to less than SHORT_ENERGY. The zero point is taken off by starting each sum
at minus what a row of zero points gives.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from secant.backends.cpu.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.cpu.kernels.byte_packing import GROUP, SLAB, WORD
from secant.backends.cpu.kernels.instructions import joined, neighbours_added, pairs_of_bytes, pairs_of_shorts
from secant.backends.cpu.kernels.microkernel import Tile
from secant.backends.cpu.kernels.tiling import Block
from secant.base.dtypes import int8, int16, int32, int64

SHORT_ENERGY = 1 << 30
UNROLL = 2  # further, LLVM reorders the sums and runs out of registers
SLAB_WORDS, GROUP_WORDS = SLAB // WORD, GROUP // WORD

Adder = Callable[[Reg, Reg, Reg], Reg]
Totals = list[list[Reg]]  # by row and vector


class Piece(NamedTuple):
    """A slab of one panel, and the left operand that meets it."""

    tile: Tile
    block: Block
    column: Reg  # in the block
    left: Pointer  # (rows, SLAB_WORDS)
    right: Pointer  # (words, a tile's width)
    words: Reg

    def tiles(self) -> Iterator[tuple[Reg, int]]:
        count = self.words * self.tile.columns
        return self.block.tiles(self.right + count, count)

    def places(self, row: Reg, height: int) -> list[Pointer]:
        """Where each row of a tile begins in the block."""
        first = self.block.sums + (row * self.block.stride + self.column)
        return list(itertools.accumulate([self.block.stride] * (height - 1), initial=first))


def _add_at(place: Pointer, value: Reg) -> None:
    place.store(place.load(value.lanes) + value)


def _sums(piece: Piece, add: Adder, starts: list[Reg], left: Pointer, height: int, words: tuple[Index, Index]) -> Totals:
    """A tile's sums over a range of words. `left` is its first row."""
    tile, totals = piece.tile, [list(map(Variable, starts)) for _ in range(height)]
    with left.fn.loop(*words, UNROLL) as word:
        factors, right = left + word, piece.right + word * tile.columns
        for step in range(UNROLL):
            weights = [(right + (step * tile.vectors + v) * tile.lanes).load(tile.lanes) for v in range(tile.vectors)]
            for i, row in enumerate(totals):
                factor = factors[i * SLAB_WORDS + step].splat(tile.lanes)
                for total, weight in zip(row, weights):
                    total.value = add(total.value, factor, weight)
    return [[total.value for total in row] for row in totals]


def by_dots(fn: Function, piece: Piece, add: Adder, zero_points: Pointer | None) -> None:
    lanes, words = piece.tile.lanes, (0, piece.words)
    starts = [fn.constant(0, piece.block.sums.dtype, lanes)] * piece.tile.vectors
    if zero_points is not None:
        starts = [-total for total in _sums(piece, add, starts, zero_points, 1, words)[0]]
    for row, height in piece.tiles():
        sums = _sums(piece, add, starts, piece.left + row * SLAB_WORDS, height, words)
        for place, totals in zip(piece.places(row, height), sums):
            for v, total in enumerate(totals):
                _add_at(place + v * lanes, total)


def add_through_pairs(totals: Reg, left: Reg, right: Reg) -> Reg:
    """What a dot instruction does, where no pair saturates."""
    return totals + _widened_pairs(pairs_of_bytes(left, right))


def _add_short(totals: Reg, left: Reg, right: Reg) -> Reg:
    return totals + pairs_of_bytes(left, right)


def _widened_pairs(shorts: Reg) -> Reg:
    return pairs_of_shorts(shorts, shorts.like(1))


def by_short_sums(fn: Function, piece: Piece, zero_points: Pointer) -> None:
    lanes, across = 2 * piece.tile.lanes, range(piece.tile.vectors)
    starts = fn.scratch(int16, SLAB // GROUP * len(across) * lanes)

    def start(word: Reg, vector: int) -> Pointer:
        return starts + word * (len(across) * lanes // GROUP_WORDS) + vector * lanes

    with fn.loop(0, piece.words, GROUP_WORDS) as word:
        zeros = [fn.constant(0, int16, lanes) for _ in across]
        for v, total in enumerate(_sums(piece, _add_short, zeros, zero_points, 1, (word, word + GROUP_WORDS))[0]):
            start(word, v).store(-total)
    for row, height in piece.tiles():
        left, places = piece.left + row * SLAB_WORDS, piece.places(row, height)
        with fn.loop(0, piece.words, GROUP_WORDS) as word:
            firsts = [start(word, v).load(lanes) for v in across]
            for place, totals in zip(places, _sums(piece, _add_short, firsts, left, height, (word, word + GROUP_WORDS))):
                for v, total in enumerate(totals):
                    _add_at(place + v * piece.tile.lanes, _widened_pairs(total))


def by_widening(fn: Function, piece: Piece, centred: Pointer) -> None:
    """`centred` is the left operand less its zero point, in int16. A column takes two lanes, so the panel is done in
    two halves."""
    tile, lanes = piece.tile, 2 * piece.tile.lanes
    for row, height in piece.tiles():
        with fn.loop(0, tile.vectors, tile.vectors // 2) as half:
            totals = [[Variable(fn.constant(0, int32, tile.lanes)) for _ in range(tile.vectors)] for _ in range(height)]
            with fn.loop(0, piece.words, UNROLL) as word:
                left = centred.to(int64) + (row * SLAB_WORDS + word)
                for step in range(UNROLL):
                    right = (piece.right + (word * tile.columns + half * tile.lanes) + step * tile.columns).to(int8)
                    weights = [(right + v * lanes).load(lanes).cast("sext", int16) for v in range(tile.vectors)]
                    for i, row_totals in enumerate(totals):
                        factor = left[i * SLAB_WORDS + step].splat(lanes // WORD).cast("bitcast", int16, lanes)
                        for total, weight in zip(row_totals, weights):
                            total.value += pairs_of_shorts(factor, weight)
            for place, row_totals in zip(piece.places(row, height), totals):
                for v, (first, second) in enumerate(zip(row_totals[::2], row_totals[1::2])):
                    _add_at(place + (half + v) * tile.lanes, neighbours_added(joined(first.value, second.value)))
