"""LU factorisation with partial pivoting, and the solutions and determinants that follow from it.

    for earlier panel:  swap rows as it did;  substitute with its triangle of L;  subtract the rest of it from below

Right sides go through the same steps, so a panel of L never needs the swaps of later ones.
"""

import functools
from typing import NamedTuple

from secant.backends.cpu.kernels.linalg.matrices import BAD_PIVOT, Matrices, determinant, fail_where
from secant.backends.cpu.kernels.linalg.panels import Panel, Panels, Progress, Sides, Tile
from secant.backends.cpu.kernels.loops import converted
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.base.dtypes import float64, int64


class Lu(NamedTuple):
    panels: Panels
    pivots: Memory  # for each matrix and row, the row that it was swapped with
    size: Index

    def swaps(self, matrix: Reg) -> Pointer:
        return self.pivots + matrix * self.panels.rows

    def apply(self, fn: Function, matrix: Reg, number: Reg, panel: Panel, first_swap: Index = 0) -> None:
        """Apply one panel's swaps and eliminations to another."""
        first, width = number * self.panels.tiling.width, self.panels.tiling.width
        with fn.loop(fn.max(first, first_swap), fn.min(first + width, self.size)) as row:
            _swap(panel, row, self.swaps(matrix)[row])
        with fn.loop(first, first + width, panel.tiling.rows) as row:
            factors = self.panels.factors(matrix, row, number)
            Tile(panel, row).subtract(factors, first, row).substitute(factors, divides=False).store()
        with fn.loop(first + width, self.size, panel.tiling.rows) as row:
            Tile(panel, row).subtract(self.panels.factors(matrix, row, number), first, first + width).store()


def _swap(panel: Panel, first: Reg, second: Reg) -> None:
    upper, lower = panel.load(first), panel.load(second)
    panel.store(first, lower)
    panel.store(second, upper)


class Factorise(NamedTuple):
    a: Matrices
    lu: Lu
    progress: Progress
    must_be_finite: bool
    must_invert: bool  # whether a singular matrix fails


def lu_kernel(fn: Function, job: Factorise, task: Reg) -> None:
    lu, width = job.lu, job.lu.panels.tiling.width
    for matrix, number in job.progress.own_panels(fn, lu.panels.count):
        panel, first = lu.panels.panel(matrix, number), number * width
        read = functools.partial(job.a.along_row, fn, matrix)
        panel.fill(read, (lu.size, lu.size), lu.panels.rows, first, checks=job.must_be_finite)
        with fn.loop(0, number) as earlier:
            job.progress.wait_for(fn, matrix, earlier)
            lu.apply(fn, matrix, earlier, panel)
        with fn.loop(first, fn.min(first + width, lu.size)) as k:
            lu.swaps(matrix)[k] = largest = _largest_from(fn, panel, k, k - first, lu.size)
            _swap(panel, k, largest)
            pivot = panel.at(k, k - first).load()
            if job.must_invert:
                fail_where(fn, pivot.equals(0), BAD_PIVOT)
            _eliminate(fn, panel, k, k - first, fn.select(pivot.equals(0), 1, pivot), lu.size)
        job.progress.finish(matrix, number)


def _largest_from(fn: Function, panel: Panel, start: Reg, column: Reg, stop: Index) -> Reg:
    best, largest = Variable(start), Variable(panel.at(start, column).load().intrinsic("fabs"))
    with fn.loop(start + 1, stop) as row:
        size = panel.at(row, column).load().intrinsic("fabs")
        with fn.when(size > largest.value, rarely=True):
            best.value, largest.value = row, size
    return best.value


def _eliminate(fn: Function, panel: Panel, k: Reg, column: Reg, pivot: Reg, stop: Index) -> None:
    """Below row k, the column gets the factors, and the later columns lose their multiples of row k."""
    own, is_later = panel.load(k), [columns > panel.splat(column) for columns in panel.columns()]
    with fn.loop(k + 1, stop) as row:
        factor = panel.at(row, column).load() / pivot
        panel.subtract_where(is_later, row, factor, own)
        panel.at(row, column).store(factor)


class Unpack(NamedTuple):
    lu: Lu
    out: Matrices
    order: Memory


def unpack_kernel(fn: Function, job: Unpack, task: Reg) -> None:
    """Give a panel the swaps of the later ones, and copy it out. A matrix's first task writes the rows' order."""
    lu, width = job.lu, job.lu.panels.tiling.width
    matrix, number = task // lu.panels.count, task % lu.panels.count
    panel, order = lu.panels.panel(matrix, number), job.order + matrix * lu.size
    with fn.loop((number + 1) * width, lu.size) as row:
        _swap(panel, row, lu.swaps(matrix)[row])
    panel.write(job.out, matrix, lu.size, number * width, lu.size)
    with fn.when(number.equals(0)):
        with fn.loop(0, lu.size) as row:
            order[row] = row
        with fn.loop(0, lu.size) as row:
            other = lu.swaps(matrix)[row]
            order[row], order[other] = order[other], order[row]


class Solve(NamedTuple):
    lu: Lu
    sides: Sides


def solve_kernel(fn: Function, job: Solve, task: Reg) -> None:
    """An inverse takes the identity's columns in the pivots' order, so earlier panels of L meet only zeros."""
    lu, width, count = job.lu, job.lu.panels.tiling.width, job.lu.panels.count
    is_inverse = job.sides.b is None
    for matrix, column, panel in job.sides.own_panels(fn, task, lu.panels.rows, writes=not is_inverse):
        step = panel.tiling.rows
        with fn.loop(column // width if is_inverse else 0, count) as number:
            lu.apply(fn, matrix, number, panel, column + panel.tiling.width if is_inverse else 0)
        with fn.loop(lu.size, lu.panels.rows) as row:  # an infinite right side would have left NaN here
            panel.store(row, panel.zeros())
        with fn.loop(1, count + 1) as back:
            number = count - back
            first, stop = number * width, (number + 1) * width
            with fn.loop(step, width + 1, step) as up:
                factors = lu.panels.factors(matrix, row := stop - up, number)
                Tile(panel, row).subtract(factors, row + step, stop).substitute(factors, backward=True).store()
            with fn.loop(0, first, step) as row:
                Tile(panel, row).subtract(lu.panels.factors(matrix, row, number), first, stop).store()
        if is_inverse:
            _write_unswapped(fn, lu, matrix, panel, column, job.sides.out)


def _write_unswapped(fn: Function, lu: Lu, matrix: Reg, panel: Panel, first: Reg, out: Matrices) -> None:
    """Each column goes where its pivot's row was before the swaps."""
    stop = fn.min(first + panel.tiling.width, lu.size)
    places = [Variable(columns + panel.splat(first)) for columns in panel.columns()]
    with fn.loop(1, stop + 1) as back:
        row, other = panel.splat(stop - back), panel.splat(lu.swaps(matrix)[stop - back])
        for place in places:
            moved = fn.select(place.value.equals(other), row, place.value)
            place.value = fn.select(place.value.equals(row), other, moved)
    columns = fn.scratch(int64, panel.tiling.width)
    for vector, place in enumerate(places):
        (columns + vector * panel.tiling.lanes).store(place.value)
    with fn.loop(0, lu.size) as row, fn.loop(0, stop - first) as i:
        out.at(matrix, row, columns[i]).store(converted(panel.at(row, i).load(), out.memory.dtype))


class Determinants(NamedTuple):
    lu: Lu
    results: tuple[Memory, ...]  # the determinants, or their signs and logarithms


def determinant_kernel(fn: Function, job: Determinants, matrix: Reg) -> None:
    lu, width, sign = job.lu, job.lu.panels.tiling.width, Variable(fn.constant(1, float64))

    def pivot(k: Reg) -> Reg:
        return lu.panels.panel(matrix, k // width).at(k, k % width).load()

    with fn.loop(0, lu.size) as k:
        sign.value = fn.select(lu.swaps(matrix)[k].equals(k), sign.value, -sign.value)
    for out, value in zip(job.results, determinant(fn, pivot, lu.size, sign.value, len(job.results) == 2)):
        out[matrix] = converted(value, out.dtype)
