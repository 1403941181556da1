"""Triangular solves and Cholesky's factorisation. The panels hold Lᵀ, so a tile's factors are neighbours in memory.

    for tile of the panel, from the top:  subtract the rows above it;  substitute within it

A panel of Cholesky's factor is the solution for that panel of the matrix, by the part of the factor that precedes it.
"""

from typing import NamedTuple

from secant.backends.cpu.kernels.access import Lanes, task_range, vectors
from secant.backends.cpu.kernels.linalg.matrices import BAD_PIVOT, Matrices, fail_where
from secant.backends.cpu.kernels.linalg.panels import Panel, Panels, Progress, Sides, Tile
from secant.backends.cpu.kernels.loops import converted
from secant.backends.llvm.builder import Function, Index, Reg
from secant.base.dtypes import int64


class Triangles(NamedTuple):
    a: Matrices  # of which only the lower triangle is read
    factor: Panels
    matrices: Index
    size: Index
    task_panels: Index


def pack_kernel(fn: Function, job: Triangles, task: Reg) -> None:
    width, count = job.factor.tiling.width, job.factor.count
    with fn.loop(*task_range(fn, task, job.task_panels, job.matrices * count)) as item:
        matrix, first, panel = item // count, item % count * width, job.factor.panel(item // count, item % count)

        def read(row: Reg, column: Reg, lanes: Lanes) -> Reg:
            is_inside = lanes.only(fn.vector(range(lanes.width), int64) >= panel.splat(row - column))
            return job.a.transposed.along_row(fn, matrix, row, column, Lanes(lanes.width, is_inside))

        panel.fill(read, (job.size, job.size), first + width, first)
        with fn.loop(0, width) as column:
            fail_where(fn, panel.at(first + column, column).load().equals(0), BAD_PIVOT)


def _solve_tile(factor: Panels, matrix: Reg, panel: Panel, row: Reg) -> None:
    factors = factor.transposed_factors(matrix, row)
    Tile(panel, row).subtract(factors, 0, row).substitute(factors).store()


class Solve(NamedTuple):
    factor: Panels
    sides: Sides


def solve_kernel(fn: Function, job: Solve, task: Reg) -> None:
    for matrix, _, panel in job.sides.own_panels(fn, task, job.factor.rows):
        with fn.loop(0, job.sides.size, panel.tiling.rows) as row:
            _solve_tile(job.factor, matrix, panel, row)


class Cholesky(NamedTuple):
    a: Matrices
    factor: Panels
    progress: Progress
    size: Index
    out: Matrices


def cholesky_kernel(fn: Function, job: Cholesky, task: Reg) -> None:
    factor, tiling = job.factor, job.factor.tiling
    for matrix, number in job.progress.own_panels(fn, factor.count):
        panel, first = factor.panel(matrix, number), number * tiling.width

        def mean_of_mirrors(*place: Reg | Lanes, matrix: Reg = matrix) -> Reg:
            own, mirrored = (a.along_row(fn, matrix, *place) for a in (job.a, job.a.transposed))  # type: ignore[arg-type]
            return own + (mirrored * 0.5 - own * 0.5)

        panel.fill(mean_of_mirrors, (job.size, job.size), first + tiling.width, first)
        with fn.loop(0, first, tiling.rows) as row:
            job.progress.wait_for(fn, matrix, row // tiling.width)
            _solve_tile(factor, matrix, panel, row)
        with fn.loop(first, fn.min(first + tiling.width, job.size), tiling.rows) as row:
            Tile(panel, row).subtract(factor.transposed_factors(matrix, row), 0, row).store()
            _factorise_tile(fn, panel, row, first)
        job.progress.finish(matrix, number)
        _write_transposed(fn, panel, job.out, matrix, first, job.size)


def _factorise_tile(fn: Function, panel: Panel, start: Reg, first_column: Reg) -> None:
    """Rows that cross the diagonal. What they hold to the left of it is never used."""
    with fn.loop(start, stop := start + panel.tiling.rows) as k:
        square = panel.at(k, k - first_column).load()
        fail_where(fn, ~(square > 0), BAD_PIVOT)
        root = square.intrinsic("sqrt")
        panel.store(k, own := [value / panel.splat(root) for value in panel.load(k)])
        panel.at(k, k - first_column).store(root)
        with fn.loop(k + 1, stop) as row:
            panel.store(row, panel.minus(panel.load(row), panel.at(k, row - first_column).load(), own))


def _write_transposed(fn: Function, panel: Panel, out: Matrices, matrix: Reg, first: Reg, size: Index) -> None:
    width = panel.tiling.lanes
    with fn.loop(first, fn.min(first + panel.tiling.width, size)) as row:
        line = out.at(matrix, row, 0)
        with fn.loop(0, row + 1) as column:
            line[column] = converted(panel.at(column, row - first).load(), line.dtype)
        for column, lanes in vectors(fn, row + 1, size, width):
            (line + column).store(fn.constant(0, line.dtype, width), lanes.mask)
