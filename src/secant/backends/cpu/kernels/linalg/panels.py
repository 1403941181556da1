"""Large matrices are copied into panels: a few vectors of columns each, whose rows lie one after another.

Every factorisation here looks left. A task finishes one panel, by applying each earlier panel to it in turn, a tile
of rows at a time. It waits for a panel only when it needs it, so several threads follow each other down the matrix.
Each element's terms are subtracted in one order, whatever the tile and the number of threads.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from secant.backends.cpu.kernels.access import Lanes, first_lanes, store, task_range, vectors
from secant.backends.cpu.kernels.linalg.matrices import NOT_FINITE, Matrices, fail_where, is_not_finite
from secant.backends.cpu.kernels.loops import converted
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.cpu.runtime.thread_pool import relax
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.llvm.scalar_renderer import multiply_add
from secant.backends.llvm.targets import Target
from secant.base.dtypes import float64, int64
from secant.base.sizes import ceil_divide

Row = list[Reg]  # of a panel


@dataclass(frozen=True)
class Tiling:
    rows: int  # of a tile. They divide the width of a factor's panel
    vectors: int
    lanes: int

    @classmethod
    def of(cls, target: Target) -> Self:
        lanes = target.lanes(float64)
        return cls(min(target.registers // 4, lanes), 3, lanes) if lanes >= 4 else cls(4, 2, lanes)

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


class Panel(NamedTuple):
    tiling: Tiling
    start: Pointer

    def at(self, row: Index, column: Index = 0) -> Pointer:
        return self.start + (row * self.tiling.width + column)

    def load(self, row: Index) -> Row:
        return [self.at(row, first).load(self.tiling.lanes) for first in self._firsts()]

    def store(self, row: Index, values: Row) -> None:
        for first, value in zip(self._firsts(), values):
            self.at(row, first).store(value)

    def columns(self) -> Row:
        """The number of each lane's column within the panel."""
        return [self.start.fn.vector(range(first, first + self.tiling.lanes), int64) for first in self._firsts()]

    def _firsts(self) -> range:
        return range(0, self.tiling.width, self.tiling.lanes)

    def splat(self, number: Reg) -> Reg:
        return number.splat(self.tiling.lanes)

    def minus(self, values: Row, factor: Reg, others: Row) -> Row:
        return [multiply_add(-self.splat(factor), other, value) for value, other in zip(values, others)]

    def subtract_where(self, flags: Row, row: Reg, factor: Reg, others: Row) -> None:
        before = self.load(row)
        self.store(row, list(map(self.start.fn.select, flags, self.minus(before, factor, others), before)))

    def zeros(self) -> Row:
        return [self.start.fn.constant(0, float64, self.tiling.lanes)] * self.tiling.vectors

    def fill(
        self,
        read: Callable[[Reg, Reg, Lanes], Reg] | None,
        shape: tuple[Index, Index],
        rows: Index,
        first_column: Reg,
        diagonal: float = 1,
        checks: bool = True,
    ) -> None:
        """The first rows, from `read(row, column, lanes)` within a matrix's shape, and else from a diagonal matrix."""
        fn, suspect = self.start.fn, Variable(self.start.fn.constant(0, float64, self.tiling.lanes))
        with fn.loop(0, rows) as row:
            values = []
            for first, columns in zip(self._firsts(), self.columns()):
                filler = fn.select(columns.equals(self.splat(row - first_column)), suspect.value.like(diagonal), 0)
                left = fn.select(row < shape[0], fn.max(shape[1] - first_column - first, 0), 0)
                lanes = first_lanes(fn, left, self.tiling.lanes)
                values.append(filler if read is None else lanes.filled(read(row, first_column + first, lanes), filler))
            self.store(row, values)
            suspect.value += sum((value * 0 for value in values[1:]), values[0] * 0)
        if checks:
            fail_where(fn, is_not_finite(suspect.value), NOT_FINITE)

    def write(
        self, out: Matrices, matrix: Reg, rows: Index, first_column: Reg, columns: Index, upper: bool = False
    ) -> None:
        """Copy into a matrix of so many rows and columns. With `upper`, what lies below its diagonal becomes 0."""
        fn, width = self.start.fn, self.tiling.lanes
        with fn.loop(0, rows) as row:
            for column, lanes in vectors(fn, 0, fn.min(self.tiling.width, columns - first_column), width):
                value = self.at(row, column).load(width)
                if upper:
                    is_below = fn.vector(range(width), int64) < self.splat(row - first_column - column)
                    value = fn.select(is_below, 0, value)
                store(
                    out.at(matrix, row, first_column + column),
                    0,
                    out.column_stride,
                    lanes,
                    converted(value, out.memory.dtype),
                )


class Factors(NamedTuple):
    """The multipliers of a tile's update: that of row k into the tile's row i is at `i * across + k * along`."""

    start: Pointer
    across: int
    along: int

    def at(self, i: Index, k: Index) -> Reg:
        return self.start[i * self.across + k * self.along]


class Tile:
    """Some rows of a panel, in registers."""

    def __init__(self, panel: Panel, first: Index, fill: Row | None = None) -> None:
        self.panel, self.first = panel, first
        self.rows = [fill or panel.load(first + i) for i in range(panel.tiling.rows)]

    def subtract(self, factors: Factors, start: Index, stop: Index, source: Panel | None = None) -> Self:
        """Subtract multiples of these rows of its own panel, or of another."""
        totals = [list(map(Variable, row)) for row in self.rows]
        with self.panel.start.fn.loop(start, stop) as k:
            others = (source or self.panel).load(k)
            for i, row in enumerate(totals):
                for total, value in zip(row, self.panel.minus([x.value for x in row], factors.at(i, k), others)):
                    total.value = value
        self.rows = [[total.value for total in row] for row in totals]
        return self

    def substitute(self, factors: Factors, *, divides: bool = True, backward: bool = False) -> Self:
        """Solve with the triangle of factors among its own rows."""
        order = range(len(self.rows))[:: -1 if backward else 1]
        for done, k in enumerate(order, 1):
            if divides:
                self.rows[k] = [value / self.panel.splat(factors.at(k, self.first + k)) for value in self.rows[k]]
            for i in order[done:]:
                self.rows[i] = self.panel.minus(self.rows[i], factors.at(i, self.first + k), self.rows[k])
        return self

    def store(self) -> None:
        for i, row in enumerate(self.rows):
            self.panel.store(self.first + i, row)


class Panels(NamedTuple):
    """A stack of matrices in panels."""

    tiling: Tiling
    memory: Memory
    rows: Index  # a multiple of the panels' width
    count: Index  # of a matrix's panels

    def panel(self, matrix: Reg, number: Index) -> Panel:
        return Panel(self.tiling, self.memory + (matrix * self.count + number) * self.rows * self.tiling.width)

    def transposed_factors(self, matrix: Reg, row: Reg) -> Factors:
        """For the tile at `row`, the rows of the matrix's transpose."""
        width = self.tiling.width
        return Factors(self.panel(matrix, row // width).at(0, row % width), 1, width)

    def factors(self, matrix: Reg, row: Reg, number: Reg) -> Factors:
        """For the tile at `row`, the part of the matrix's rows that lies in one panel."""
        return Factors(self.panel(matrix, number).at(row, 0 - number * self.tiling.width), self.tiling.width, 1)


class Progress(NamedTuple):
    """Tasks draw tickets in order, so whatever one waits for is already in the hands of a running thread."""

    counters: Memory  # the next ticket, and for each matrix how many of its panels are finished
    matrices: Index
    task_panels: Index

    def own_panels(self, fn: Function, count: Index) -> Iterator[tuple[Reg, Reg]]:
        """A loop over a task's matrices and panels."""
        ticket = self.counters.atomic("add", 1)
        with fn.loop(*task_range(fn, ticket, self.task_panels, self.matrices * count)) as item:
            yield item // count, item % count

    def finish(self, matrix: Reg, number: Reg) -> None:
        (self.counters + (1 + matrix)).publish(number + 1)

    def wait_for(self, fn: Function, matrix: Reg, number: Reg) -> None:
        spins = Variable(fn.index(0))
        with fn.repeat_while(lambda: (self.counters + (1 + matrix)).atomic_load() <= number):
            relax(fn, spins)


def reset_kernel(fn: Function, progress: Progress, task: Reg) -> None:
    with fn.loop(0, progress.matrices + 1) as place:
        progress.counters[place] = 0


SCRATCH_ELEMENTS = 1 << 17


class Sides(NamedTuple):
    """Right sides and their results. A task takes each of its panels through scratch memory, or `spare` if too long."""

    tiling: Tiling
    b: Matrices | None  # None for the identity
    out: Matrices
    matrices: Index
    size: Index
    columns: Index
    task_panels: Index
    spare: Memory

    def own_panels(self, fn: Function, task: Reg, rows: Index, writes: bool = True) -> Iterator[tuple[Reg, Reg, Panel]]:
        """A loop over a task's panels, with their matrices and first columns. Each is written out after the body."""
        b, width = self.b, self.tiling.width
        count, elements = ceil_divide(self.columns, width), rows * width
        start = fn.either(
            elements <= SCRATCH_ELEMENTS, fn.scratch(float64, SCRATCH_ELEMENTS), self.spare + task * elements
        )
        with fn.loop(*task_range(fn, task, self.task_panels, self.matrices * count)) as item:
            matrix, first, panel = item // count, item % count * width, Panel(self.tiling, start)
            read = None if b is None else lambda *place: b.along_row(fn, matrix, *place)
            panel.fill(read, (self.size, self.columns), rows, first, diagonal=b is None, checks=False)
            yield matrix, first, panel
            if writes:
                panel.write(self.out, matrix, self.size, first, self.columns)
