"""GEMV and GEMM of int8 activations by block-quantized weights, which are read as they are stored.

A few rows multiply the weights as they come out of `BlockReader`, while the next ones are prefetched:

    for a vector of columns:  for span along K:  total += (activations · weights) * both scales

More rows share the unpacking:

    for panel:  for a slab of K:
        piece = the weights at a byte each, and their scales, in scratch
        for tile in the block's rows:  for span in the slab:  total[row, :] += the same

Both add the same terms in the same order, so a row's result does not depend on the other rows or on the threads.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from secant.backends.cpu.kernels.int8_activations import Record
from secant.backends.cpu.kernels.microkernel import Tile
from secant.backends.cpu.kernels.narrow_tiling import Block, Experts, Tiling, blocks_of_task
from secant.backends.cpu.kernels.span_dots import Span, add_span, method_for, record_for
from secant.backends.cpu.kernels.stored_weights import QUAD, SPAN, BlockReader, Format, Stored
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.llvm.targets import Target
from secant.base.dtypes import float32, int32
from secant.base.sizes import ceil_divide

FEW_ROWS = (1, 2, 4)  # the heights that multiply in registers
PIECE_BYTES = 24 << 10  # it stays in the nearest cache

# (vector registers, planes of the activations) -> the vectors across a tile, and its heights
TILES = {(32, 1): (2, (6, 2, 1)), (32, 2): (2, (4, 2, 1)), (16, 1): (2, (4, 2, 1)), (16, 2): (2, (2, 1))}


class BlockGemm(NamedTuple):
    tiling: Tiling  # its left operand is the records of `int8_activations.py`
    weights: Stored
    experts: Experts | None
    has_one_row: bool  # if so, no code is generated for more


def block_tile_for(target: Target, form: Format) -> Tile:
    vectors, heights = TILES[target.registers, method_for(target, form).planes]
    return Tile(target.lanes(int32), vectors, heights)


def block_gemm_kernel(fn: Function, gemm: BlockGemm, task: Reg) -> None:
    heights = FEW_ROWS[:1] if gemm.has_one_row else FEW_ROWS
    for block, matrix in blocks_of_task(fn, gemm.tiling, gemm.experts, task):
        gemm.weights.prefetch_first(fn, matrix * gemm.weights.rows + block.first_column)
        for lower, height in itertools.pairwise((0, *heights)):
            with fn.when((block.rows > lower) & (block.rows <= height)):
                _in_registers(fn, gemm.weights, block, matrix, height)
        if not gemm.has_one_row:
            with fn.when(block.rows > heights[-1]):
                _in_tiles(fn, gemm, block, matrix)


def _spans(fn: Function, weights: Stored, row: Reg, number: Reg, ahead: int) -> Iterator[tuple[int, Span]]:
    """Those of one block, numbered. Each prefetches for the rows that come `ahead` rows later."""
    reader, method = BlockReader(fn, weights, row, number), method_for(fn.module.target, weights.format)

    def span_from(first: int) -> Span:
        return Span(lambda place: method.operand(reader.quad(first + place)), lambda place: reader.terms(first + place))

    for i in range(weights.format.length // SPAN):
        fn.keep_order()
        weights.prefetch(fn, row + ahead, number, i)
        yield i, span_from(i * SPAN)


def _in_registers(fn: Function, weights: Stored, block: Block, matrix: Index, height: int) -> None:
    """If the block has fewer rows, its last is repeated."""
    form, lanes = weights.format, fn.module.target.lanes(float32)
    rows, words = [fn.min(i, block.rows - 1) for i in range(height)], record_for(fn.module.target, form).words
    records, shifter = [block.left_row(i) for i in rows], fn.scratch(float32, 2 * lanes)
    with fn.loop(0, block.columns, lanes) as column:
        row, early = weights.first_row(fn, matrix, block.first_column + column)
        totals = [Variable(fn.constant(0, float32, lanes)) for _ in rows]

        def add(i: int, _: int, part: Reg, scale: Reg) -> None:
            totals[i].value = part.intrinsic("fmuladd", scale, totals[i].value)

        with fn.loop(0, form.row_blocks) as number:
            for i, span in _spans(fn, weights, row, number, ahead=0):
                add_span(form, [x + (number * (form.length // SPAN) + i) * words for x in records], [span], add)
        for own, total in zip(rows, totals):
            shifter.store(total.value)
            (block.sums + (own * block.stride + column)).store((shifter + early).load(lanes))


class _Piece:
    """A slab of one panel, unpacked. Each span has a line for each quad, and then for each group's terms."""

    def __init__(self, fn: Function, form: Format, tile: Tile, record: Record) -> None:
        self._fn, self._tile = fn, tile
        self._group_size, self._terms = SPAN // record.groups, 1 + form.has_offset
        self._span_words = (SPAN // QUAD + record.groups * self._terms) * tile.columns
        self.block_spans = form.length // SPAN
        most = max(PIECE_BYTES // (4 * self._span_words * self.block_spans), 1)
        self.blocks = ceil_divide(form.row_blocks, ceil_divide(form.row_blocks, most))
        # The matrix's last rows may be stored up to a vector early, over columns that do not exist.
        self._start = fn.scratch(int32, (self.blocks * self.block_spans + 1) * self._span_words) + self._span_words

    def _quad(self, start: Pointer, place: int) -> Pointer:
        return start + place // QUAD * self._tile.columns

    def _terms_at(self, start: Pointer, place: int) -> list[Pointer]:
        first = SPAN // QUAD + place // self._group_size * self._terms
        return [start.to(float32) + (first + term) * self._tile.columns for term in range(self._terms)]

    def fill(self, weights: Stored, matrix: Index, column: Reg, first: Reg, count: Reg) -> None:
        fn, tile = self._fn, self._tile
        with fn.loop(0, fn.min(tile.columns, weights.rows - column), tile.lanes) as lane, fn.loop(0, count) as number:
            row, early = weights.first_row(fn, matrix, column + lane)
            for i, span in _spans(fn, weights, row, first + number, ahead=tile.columns - tile.lanes):
                start = self._start + ((number * self.block_spans + i) * self._span_words + lane - early)
                for place in range(0, SPAN, QUAD):
                    self._quad(start, place).store(span.quad(place))
                for place in range(0, SPAN, self._group_size):
                    for line, term in zip(self._terms_at(start, place), span.terms(place)):
                        assert term is not None
                        line.store(term)

    def spans(self, number: Reg) -> list[Span]:
        """One for each vector."""
        lanes = self._tile.lanes

        def span_at(start: Pointer) -> Span:
            @functools.cache
            def terms(place: int) -> tuple[Reg, Reg | None]:
                scale, *offset = (line.load(lanes) for line in self._terms_at(start, place))
                return scale, offset[0] if offset else None

            return Span(lambda place: self._quad(start, place).load(lanes), terms)

        return [span_at(self._start + (number * self._span_words + v * lanes)) for v in range(self._tile.vectors)]


def _in_tiles(fn: Function, gemm: BlockGemm, block: Block, matrix: Index) -> None:
    weights, form, tile = gemm.weights, gemm.weights.format, gemm.tiling.tile
    record = record_for(fn.module.target, form)
    piece = _Piece(fn, form, tile, record)
    with fn.loop(0, block.columns, tile.columns) as column, fn.loop(0, form.row_blocks, piece.blocks) as first:
        count = fn.min(piece.blocks, form.row_blocks - first)
        piece.fill(weights, matrix, block.first_column + column, first, count)
        for row, height in block.row_tiles(tile.heights):
            rows = [block.left_row(row + i) + first * piece.block_spans * record.words for i in range(height)]
            out = block.sums + (row * block.stride + column)
            places = [[out + (i * block.stride + v * tile.lanes) for v in range(tile.vectors)] for i in range(height)]
            _multiply_tile(fn, form, rows, piece, count * piece.block_spans, places)


def _multiply_tile(
    fn: Function, form: Format, rows: list[Pointer], piece: _Piece, spans: Reg, places: list[list[Pointer]]
) -> None:
    """The float totals stay in memory if the integer ones take up the registers."""
    target = fn.module.target
    lanes, words = target.lanes(float32), record_for(target, form).words
    in_registers = 2 * len(places) * len(places[0]) + 4 <= target.registers
    totals = [[Variable(place.load(lanes)) for place in own] for own in places] if in_registers else []

    def add(i: int, v: int, part: Reg, scale: Reg) -> None:
        if in_registers:
            totals[i][v].value = part.intrinsic("fmuladd", scale, totals[i][v].value)
        else:
            places[i][v].store(part.intrinsic("fmuladd", scale, places[i][v].load(lanes)))

    with fn.loop(0, spans) as span:
        add_span(form, [row + span * words for row in rows], piece.spans(span), add)
    for own, row_totals in zip(places, totals):
        for place, total in zip(own, row_totals):
            place.store(total.value)
