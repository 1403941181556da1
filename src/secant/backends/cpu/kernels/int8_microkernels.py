"""The 8-bit microkernels of CPUs without a dot instruction. Each adds (left - zero point) @ piece, exactly.

    for tile in the block's rows:  for word in the slab:  total[row, :] += left[row, word] · piece[word, :]
    for outlier:  total[its row, :] += what it lost * piece[its k, :]

AVX2 multiplies bytes only with an instruction that adds two products in 16 bits and saturates (vpmaddubsw). That
cannot happen with small weights, nor with the clipped values of `int8_left_packing.py`. Each piece's numbers
choose one of three ways:

    in short sums   a whole group's sum fits 16 bits     2 instructions for 32 products
    through pairs   each pair is widened at once         3
    by widening     there are too many outliers          4

A short sum may wrap on the way, as long as its end fits. By Cauchy and Schwarz it does if the energies of the two
operands, their sums of squares, multiply to less than SHORT_ENERGY. The zero point is taken off by starting each sum
at minus what a row of zero points gives.
"""

from secant.backends.cpu.kernels.dot_microkernel import UNROLL, Piece, add_at, by_dots, tile_sums
from secant.backends.cpu.kernels.instructions import joined, neighbours_added, pairs_of_bytes, pairs_of_shorts
from secant.backends.cpu.kernels.int8_left_packing import SLAB_WORDS, SafeRows
from secant.backends.cpu.kernels.int8_packing import GROUP, SLAB, WORD
from secant.backends.llvm.builder import Function, Pointer, Reg, Variable
from secant.base.dtypes import int8, int16, int32, int64, uint32

SHORT_ENERGY = 1 << 30
GROUP_WORDS = GROUP // WORD


def by_pairs(fn: Function, piece: Piece, rows: SafeRows, energy: Reg) -> None:
    with fn.when(rows.is_complete):
        is_short = rows.energy * energy.cast("sext", int64) < SHORT_ENERGY
        with fn.when(is_short):
            _in_short_sums(fn, piece, rows.zero_points)
        with fn.when(~is_short):
            by_dots(fn, piece, _add_through_pairs, less=rows.zero_points)
        _add_outliers(fn, piece, rows)
    with fn.when(~rows.is_complete):
        by_widening(fn, piece, rows.centered)


def _add_outliers(fn: Function, piece: Piece, rows: SafeRows) -> None:
    width = piece.tile.columns
    with fn.loop(0, rows.outliers) as i:
        place = rows.places[i].cast("bitcast", uint32)
        row, k = (x.cast("zext", int64) for x in (place // SLAB, place % SLAB))
        higher_bits = (8 * (~place & (WORD - 1))).cast("bitcast", int32).splat(width)
        weights = ((piece.right + k // WORD * width).load(width) << higher_bits) >> 24
        add_at(piece.places(row, 1)[0], rows.losses[i].splat(width) * weights)


def _add_through_pairs(totals: Reg, left: Reg, right: Reg) -> Reg:
    """What a dot instruction does, where no pair saturates."""
    return totals + _widened_pairs(pairs_of_bytes(left, right))


def _add_short(totals: Reg, left: Reg, right: Reg) -> Reg:
    return totals + pairs_of_bytes(left, right)


def _widened_pairs(shorts: Reg) -> Reg:
    return pairs_of_shorts(shorts, shorts.like(1))


def _in_short_sums(fn: Function, piece: Piece, zero_points: Pointer) -> None:
    lanes, across = 2 * piece.tile.lanes, range(piece.tile.vectors)
    starts = fn.scratch(int16, SLAB // GROUP * len(across) * lanes)

    def start(word: Reg, vector: int) -> Pointer:
        return starts + word * (len(across) * lanes // GROUP_WORDS) + vector * lanes

    with fn.loop(0, piece.words, GROUP_WORDS) as word:
        zeros = [fn.constant(0, int16, lanes) for _ in across]
        for v, total in enumerate(tile_sums(piece, _add_short, zeros, [zero_points], word, word + GROUP_WORDS)[0]):
            start(word, v).store(-total)
    for row, height in piece.tiles():
        left, places = piece.left(row, height), piece.places(row, height)
        with fn.loop(0, piece.words, GROUP_WORDS) as word:
            firsts = [start(word, v).load(lanes) for v in across]
            for place, totals in zip(places, tile_sums(piece, _add_short, firsts, left, word, word + GROUP_WORDS)):
                for v, total in enumerate(totals):
                    add_at(place + v * piece.tile.lanes, _widened_pairs(total))


def by_widening(fn: Function, piece: Piece, centered: Pointer) -> None:
    """`centered` is the left operand minus its zero point, in int16. A column takes two lanes, so the panel is done in
    two halves."""
    tile, lanes = piece.tile, 2 * piece.tile.lanes
    for row, height in piece.tiles():
        with fn.loop(0, tile.vectors, tile.vectors // 2) as half:
            totals = [[Variable(fn.constant(0, int32, tile.lanes)) for _ in range(tile.vectors)] for _ in range(height)]
            with fn.loop(0, piece.words, UNROLL) as word:
                left = centered.to(int64) + (row * SLAB_WORDS + word)
                for step in range(UNROLL):
                    right = (piece.right + (word * tile.columns + half * tile.lanes) + step * tile.columns).to(int8)
                    weights = [(right + v * lanes).load(lanes).cast("sext", int16) for v in range(tile.vectors)]
                    for i, row_totals in enumerate(totals):
                        factor = left[i * SLAB_WORDS + step].splat(lanes // WORD).cast("bitcast", int16, lanes)
                        for total, weight in zip(row_totals, weights):
                            total.value += pairs_of_shorts(factor, weight)
            for place, row_totals in zip(piece.places(row, height), totals):
                for v, (first, second) in enumerate(zip(row_totals[::2], row_totals[1::2])):
                    add_at(place + (half + v) * tile.lanes, neighbours_added(joined(first.value, second.value)))
