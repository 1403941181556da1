"""Direct convolution, in float32 or in exact 8-bit integers, with its epilogue inline. A matmul is its simplest case.

    for panel in the columns:                    prepacked, and the next one is prefetched
        for tile in the rows:
            for run in K:  for word in the run:  total[row, :] += left[row, word] · panel[word, :]
            for row in the tile:  epilogue

A word is one float32, two int16 or four bytes. The left operand is read where it lies, through a table of its rows'
offsets. It takes a region of lines and pixels, so that `separable.py` can run it on either side of a depthwise
convolution. Floats are summed in the same order as in `gemm.py`, so the choice between the two changes no bit.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from secant.backends.cpu.kernels.access import Axis, count_of, nested_loops, runs
from secant.backends.cpu.kernels.direct_packing import WORD, tail_mask, trailing_words
from secant.backends.cpu.kernels.gemm import slab_sizes
from secant.backends.cpu.kernels.inline_epilogue import finisher, moving_operands
from secant.backends.cpu.kernels.instructions import dot_for, dot_of_shorts
from secant.backends.cpu.kernels.loops import Loop, converted
from secant.backends.cpu.runtime.launch import Memory, Routine
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.llvm.targets import CACHE_LINE, Target
from secant.base.dtypes import DType, float32, int32, int64, uint8
from secant.base.sizes import ceil_divide

MOST_ROWS = 1024  # of a region
BLOCK_ROWS = 200  # the same where the stage has a launch of its own
TABLE_STEP = 8  # offsets that are written at a time; no tile is taller
LOWEST_TILE = 2
ONES = 0x01010101
MOST_OPERANDS = 32  # of a stage that joins another
STAGE_WORKSPACE = (MOST_OPERANDS + 4) * (MOST_ROWS + TABLE_STEP) * int64.itemsize  # bytes, for the tables

Scalar = tuple[Memory, Index]  # a buffer, and the offset in it


class Region(NamedTuple):
    """The parameters of a stage. Rows count the pixels of a whole tensor, and a step leads from line to line."""

    left: Pointer
    left_row: Index
    left_step: Index
    row: Index  # of the result
    row_step: Index
    lines: Index
    pixels: Index
    first_column: Index  # where a panel begins
    columns: Index
    ring: Pointer  # for a stage that writes to a ring: its memory, and the offset of each line in that
    ring_lines: Pointer


STAGE_PARAMETERS = ("ptr", *["i64"] * 8, "ptr", "ptr", "workspace")


@dataclass(frozen=True)
class Form:
    """What is compiled in."""

    dtype: DType  # of the left operand
    lanes: int
    vectors: int
    height: int
    has_whole_panels: bool
    last_columns: int  # of a last panel that is narrower, if any
    has_slabs: bool = False  # whether a float sum is so long that it is cut
    tail: int = 0  # the elements by which a run ends inside a word
    may_be_asymmetric: bool = False  # whether the weights may have zero points

    @property
    def columns(self) -> int:
        return self.lanes * self.vectors


class Direct(NamedTuple):
    form: Form
    offset: Index
    rows: tuple[Axis, ...]  # these two move the left operand
    k_axes: tuple[Axis, ...]  # the last is a run of neighbouring elements
    packed: Memory  # (panels, words, a panel's width)
    left_zero: Scalar | None
    epilogue: Loop
    ring_step: int | None = None  # if given, this step of the epilogue goes to the ring, and nothing else is stored
    ring_zero: Scalar | None = None  # and this is taken off it
    group: tuple[Index, Index] | None = None  # a group's input and output channels. No panel spans two groups


class DirectTasks(NamedTuple):
    stage: Routine
    left: Memory
    rows: Index
    columns: Index
    block_rows: Index
    block_columns: Index
    by_columns: Index  # if not 0, neighbouring tasks share their columns, and otherwise their rows


def fills_vectors(target: Target, group_columns: int) -> bool:
    """Whether the kernel can take groups with so many output channels."""
    return group_columns % target.lanes(float32) == 0


def can_join(conv: Direct) -> bool:
    return len(conv.epilogue.memory) <= MOST_OPERANDS and not conv.group


def direct_kernel(fn: Function, conv: DirectTasks, task: Reg) -> None:
    down, across = ceil_divide(conv.rows, conv.block_rows), ceil_divide(conv.columns, conv.block_columns)
    row = fn.select(conv.by_columns > 0, task % down, task // across) * conv.block_rows
    column = fn.select(conv.by_columns > 0, task // down, task % across) * conv.block_columns
    rows, columns = fn.min(conv.block_rows, conv.rows - row), fn.min(conv.block_columns, conv.columns - column)
    conv.stage(*Region(conv.left, row, 0, row, 0, 1, rows, column, columns, conv.left, conv.left), fn.workspace)


def direct_stage(fn: Function, conv: Direct, *parameters: Reg) -> None:
    form, region = conv.form, Region(*parameters)  # type: ignore[arg-type]
    block, whole = _Block(fn, conv, region), region.columns // form.columns * form.columns
    if form.has_whole_panels:
        with fn.loop(0, whole, form.columns) as column:
            block.multiply(region.first_column + column, form.columns)
    if form.last_columns:
        with fn.when(whole < region.columns):
            block.multiply(region.first_column + whole, form.last_columns)


def to_ring(place: Pointer, value: Reg, zero: Reg | None, lanes: int) -> None:
    """Store whole vectors of float32, less the zero point."""
    value = converted(value, float32)
    value = value if zero is None else value - converted(zero, float32).splat(value.lanes)
    place.store(widened(value, lanes))


def widened(x: Reg, lanes: int) -> Reg:
    """With zeros, to at least so many lanes."""
    if x.lanes == 1:
        return x.fn.constant(0, x.dtype, lanes).with_lane(0, x)
    return x if x.lanes >= lanes else x.shuffle([min(lane, x.lanes) for lane in range(lanes)], x.like(0))


def pieces(columns: int, lanes: int) -> Iterator[tuple[int, int]]:
    """The start and the width of each: powers of two, in which floats narrow to bytes fastest, and then the rest."""
    start = 0
    while left := columns - start:
        width = 1 << left.bit_length() - 1 if left >= lanes else left
        yield start, width
        start += width


class _Block:
    """A region's rows, with where each lies in every operand."""

    def __init__(self, fn: Function, conv: Direct, region: Region) -> None:
        self._fn, self._conv, self._region, self._rows = fn, conv, region, region.lines * region.pixels
        form, loop = conv.form, conv.epilogue
        self._left, self._is_float = region.left.to(form.dtype), form.dtype == float32
        self._per_word = WORD // form.dtype.itemsize
        (self._left_offsets,) = self._tables([conv.offset], conv.rows, region.left_row, region.left_step)
        (self._left_offsets + self._rows).store(self._left_offsets[0].splat(TABLE_STEP))  # for a tile that overhangs
        moving = moving_operands(loop)
        axes = [Axis(axis.size, tuple(axis.strides[i] for i in moving)) for axis in loop.rows]
        tables = self._tables([loop.offsets[i] for i in moving], axes, region.row, region.row_step) if moving else []
        self._offsets = dict(zip(moving, tables))
        if conv.ring_step is not None:
            self._ring_offsets = fn.scratch(int64, MOST_ROWS + TABLE_STEP)
            with fn.loop(0, region.lines) as line:
                table = self._ring_offsets + line * region.pixels
                self._fill(table, region.ring_lines[line], form.columns, region.pixels)
        *outer, run = conv.k_axes
        self._run_words = run.size // self._per_word
        self._words = count_of(fn, outer) * (self._run_words + bool(form.tail))
        self._slab_length = slab_sizes(fn, run.size)[1] if form.has_slabs else None
        self._sums = fn.scratch(conv.packed.dtype, form.height * form.columns)
        self._row_sums = self._summed_rows() if form.may_be_asymmetric else None

    def _tables(self, offsets: Sequence[Index], axes: Sequence[Axis], first: Index, step: Index) -> list[Pointer]:
        fn, region = self._fn, self._region
        tables = [fn.scratch(int64, (MOST_ROWS if can_join(self._conv) else BLOCK_ROWS) + TABLE_STEP) for _ in offsets]
        with fn.loop(0, region.lines) as line:
            for before, starts, length in runs(fn, offsets, axes, first + line * step, region.pixels):
                for table, start, stride in zip(tables, starts, axes[-1].strides):
                    self._fill(table + (line * region.pixels + before), start, stride, length)
        return tables

    def _fill(self, table: Pointer, start: Index, stride: Index, count: Reg) -> None:
        fn = self._fn
        steps = fn.vector(range(TABLE_STEP), int64) * fn.index(stride).splat(TABLE_STEP)
        with fn.loop(0, count, TABLE_STEP) as i:
            (table + i).store((start + i * stride).splat(TABLE_STEP) + steps)

    def _summed_rows(self) -> Pointer:
        """The sum of each row's bytes, by which the weights' zero points are multiplied."""
        fn, form = self._fn, self._conv.form
        sums, ones = fn.scratch(int32, MOST_ROWS + TABLE_STEP), fn.constant(ONES, int32, form.lanes)
        with fn.loop(0, self._rows, form.height) as row:
            totals = [[Variable(ones.like(0))] for _ in range(form.height)]
            rows = [self._left + self._left_offsets[row + i] for i in range(form.height)]
            for offset, is_tail in self._each_word(0, self._run_words):
                self._add_word(totals, rows, offset, [ones & tail_mask(form.tail) if is_tail else ones])
            for i, (total,) in enumerate(totals):
                sums[row + i] = total.value.lane(0)
        return sums

    def multiply(self, column: Reg, columns: int) -> None:
        """All the rows by the panel that begins at this column."""
        fn, form, vectors = self._fn, self._conv.form, ceil_divide(columns, self._conv.form.lanes)
        panel_words = self._words + trailing_words(self._per_word)
        panel, group = self._conv.packed + column * panel_words, self._conv.group
        inputs = self._left + column // group[1] * group[0] if group else self._left
        # The tiles share the prefetching of the next panel.
        step = fn.min(form.columns * WORD // ceil_divide(self._rows, form.height), CACHE_LINE)
        upcoming, row = Variable(fn.address(panel + panel_words * form.columns)), Variable(fn.index(0))
        with fn.repeat_while(lambda: row.value < self._rows):
            first, left = row.value, self._rows - row.value
            lower = fn.select(left <= LOWEST_TILE, LOWEST_TILE, form.height - 1)
            height = fn.select((left % form.height).equals(0), form.height, lower)
            if group:
                self._prefetch_group(inputs + group[0], first, fn.min(height, left))
            for candidate in dict.fromkeys((form.height, form.height - 1, LOWEST_TILE)):
                with fn.when(height.equals(candidate)):
                    for i, totals in enumerate(self._tile(inputs, first, candidate, panel, vectors, (upcoming, step))):
                        for v, total in enumerate(totals):
                            (self._sums + (i * form.columns + v * form.lanes)).store(total.value)
            self._finish(first, fn.min(height, left), column, columns)
            row.value = first + height

    def _prefetch_group(self, inputs: Pointer, first: Reg, rows: Reg) -> None:
        """A group is a strip across the pixels, which the processor does not foresee. Two taps cover nearly all."""
        last_tap = sum((axis.size - 1) * axis.strides[0] for axis in self._conv.k_axes[:-1])
        with self._fn.loop(first, first + rows) as row:
            for tap in (0, last_tap):
                (inputs + (self._left_offsets[row] + tap)).prefetch(level=2)

    def _tile(
        self, inputs: Pointer, row: Reg, height: int, panel: Pointer, vectors: int, prefetch: tuple[Variable, Reg]
    ) -> list[list[Variable]]:
        fn, form, (upcoming, prefetch_step) = self._fn, self._conv.form, prefetch
        rows, word = [inputs + self._left_offsets[row + i] for i in range(height)], Variable(fn.index(0))

        def add(totals: list[list[Variable]], first: Index, stop: Index) -> None:
            for offset, _ in self._each_word(first, stop):
                fn.pointer(upcoming.value, uint8).prefetch(level=2)
                weights = [(panel + (word.value + v * form.lanes)).load(form.lanes) for v in range(vectors)]
                self._add_word(totals, rows, offset, weights)
                upcoming.value += prefetch_step
                word.value += form.columns

        totals = self._starts(row, height, panel, vectors)
        if self._slab_length is None:
            add(totals, 0, self._run_words)
            return totals
        with fn.loop(0, self._run_words, self._slab_length) as first:
            parts = self._starts(row, height, panel, vectors)
            add(parts, first, fn.min(first + self._slab_length, self._run_words))
            for total, part in zip(itertools.chain(*totals), itertools.chain(*parts)):
                total.value += part.value
        return totals

    def _starts(self, row: Reg, height: int, panel: Pointer, vectors: int) -> list[list[Variable]]:
        """What the sums start from: for bytes, all that the zero points add."""
        fn, form, zero = self._fn, self._conv.form, self._conv.left_zero
        if zero is None:
            return [[Variable(fn.constant(0, panel.dtype, form.lanes)) for _ in range(vectors)] for _ in range(height)]
        trailing = [panel + (self._words * form.columns + v * form.lanes) for v in range(vectors)]
        factor = (-converted(zero[0][zero[1]], int32)).splat(form.lanes)
        starts = [factor * place.load(form.lanes) for place in trailing]
        if self._row_sums is None:
            return [list(map(Variable, starts)) for _ in range(height)]
        zero_points = [(place + form.columns).load(form.lanes) for place in trailing]
        row_sums = [self._row_sums[row + i].splat(form.lanes) for i in range(height)]
        return [[Variable(start - total * own) for start, own in zip(starts, zero_points)] for total in row_sums]

    def _each_word(self, first: Index, stop: Index) -> Iterator[tuple[Index, bool]]:
        """A loop over these words of each run. Gives the offset in a row, and whether the word is the run's tail, which
        overlaps the word before it."""
        fn, (*outer, run), tail = self._fn, self._conv.k_axes, self._conv.form.tail
        with nested_loops(fn, [0], outer) if outer else nullcontext([0]) as (start,):
            with fn.loop(first, stop) as word:
                yield start + word * self._per_word, False
            if tail:
                yield start + run.size - self._per_word, True

    def _add_word(
        self, totals: list[list[Variable]], rows: Sequence[Pointer], offset: Index, weights: list[Reg]
    ) -> None:
        dot = dot_for(self._fn.module.target, self._left.dtype)
        for row, row_totals in zip(rows, totals):
            place = row + offset
            factor = (place if self._is_float else place.to(int32).aligned(1)).load().splat(self._conv.form.lanes)
            for total, weight in zip(row_totals, weights):
                if self._is_float:
                    total.value = factor.intrinsic("fmuladd", weight, total.value).pinned()
                else:
                    total.value = (dot.add if dot else dot_of_shorts)(total.value, factor, weight)

    def _finish(self, first: Reg, rows: Reg, column: Reg, columns: int) -> None:
        fn, conv, form = self._fn, self._conv, self._conv.form
        parts = [
            (at, width, finisher(fn, conv.epilogue, column + at, width)) for at, width in pieces(columns, form.lanes)
        ]
        zero = conv.ring_zero[0][conv.ring_zero[1]] if conv.ring_zero else None
        with fn.loop(0, rows) as i:
            offsets = {operand: table[first + i] for operand, table in self._offsets.items()}
            for at, width, finish in parts:
                point = finish((self._sums + (i * form.columns + at)).load(width), offsets)
                if conv.ring_step is None:
                    point.store_all(conv.epilogue.body.stores)
                else:
                    place = self._region.ring.to(float32) + (self._ring_offsets[first + i] + at)
                    to_ring(place, point[conv.ring_step], zero, form.lanes)
