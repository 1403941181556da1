"""QR factorisation by Householder reflections, with LAPACK's signs.

A panel's reflections are applied together: X - V T⁻¹ Vᵀ X, where T is a triangle of VᵀV with 1 / τ on its diagonal
(Joffrain and others, "Accumulating Householder transformations, revisited", 2006).
"""

import functools
import math
from typing import NamedTuple

from secant.backends.cpu.kernels.linalg.matrices import Matrices
from secant.backends.cpu.kernels.linalg.panels import Factors, Panel, Panels, Progress, Sides, Tile
from secant.backends.llvm.builder import Function, Index, Reg, Variable
from secant.base.dtypes import float64, int64


class Reflections(NamedTuple):
    vectors: Panels  # V, with its ones and the zeros above them
    products: Panels  # for each of its panels, VᵀV with 1 / τ on the diagonal
    rows: Index

    def apply(self, fn: Function, matrix: Reg, number: Reg, panel: Panel, backward: bool) -> None:
        """Apply a panel's reflections to another, from the first of them or from the last."""
        width, step = self.vectors.tiling.width, panel.tiling.rows
        vectors, products = self.vectors.panel(matrix, number), self.products.panel(matrix, number)
        shares = _dot_products(fn, vectors, panel, number * width, self.rows)
        with fn.loop(0, width, step) as done:
            row = width - step - done if backward else done
            factors, solved = Factors(products.at(row), width, 1), (row + step, width) if backward else (0, row)
            Tile(shares, row).subtract(factors, *solved).substitute(factors, backward=backward).store()
        with fn.loop(number * width, self.rows, step) as row:
            Tile(panel, row).subtract(Factors(vectors.at(row), width, 1), 0, width, shares).store()


def _dot_products(fn: Function, left: Panel, right: Panel, start: Reg, stop: Index) -> Panel:
    """leftᵀ right over these rows, in scratch memory."""
    out = Panel(right.tiling, fn.scratch(float64, left.tiling.width * right.tiling.width))
    with fn.loop(0, left.tiling.width, right.tiling.rows) as row:
        tile = Tile(out, row, out.zeros()).subtract(Factors(left.at(0, row), 1, left.tiling.width), start, stop, right)
        tile.rows = [[0 - value for value in values] for values in tile.rows]
        tile.store()
    return out


class Factorise(NamedTuple):
    a: Matrices
    reflections: Reflections
    progress: Progress
    columns: Index
    r: Matrices
    r_rows: Index


def qr_kernel(fn: Function, job: Factorise, task: Reg) -> None:
    (panels, products, rows), width = job.reflections, job.reflections.vectors.tiling.width
    inverse_taus = fn.scratch(float64, width)
    for matrix, number in job.progress.own_panels(fn, panels.count):
        panel, first = panels.panel(matrix, number), number * width
        panel.fill(functools.partial(job.a.along_row, fn, matrix), (rows, job.columns), panels.rows, first, diagonal=0)
        with fn.loop(0, number) as earlier:
            job.progress.wait_for(fn, matrix, earlier)
            with fn.when(earlier * width < rows):
                job.reflections.apply(fn, matrix, earlier, panel, backward=False)
        with fn.when(first < rows), fn.loop(0, width) as column:
            inverse_taus[column] = _reflect(fn, panel, first + column, column, rows)
        panel.write(job.r, matrix, job.r_rows, first, job.columns, upper=True)
        with fn.when(first < rows):
            with fn.loop(0, width) as k:
                row = zip(panel.columns(), panel.load(first + k))
                ones = [(columns.equals(panel.splat(k)), columns > panel.splat(k), value) for columns, value in row]
                panel.store(first + k, [fn.select(one, 1, fn.select(zero, 0, value)) for one, zero, value in ones])
            found, kept = _dot_products(fn, panel, panel, first, rows), products.panel(matrix, number)
            with fn.loop(0, width) as k:
                kept.store(k, found.load(k))
                kept.at(k, k).store(inverse_taus[k])
        job.progress.finish(matrix, number)


def _reflect(fn: Function, panel: Panel, k: Reg, column: Reg, rows: Index) -> Reg:
    """Reflect a column onto row k, and the later columns with it. Its vector is left below that row. Gives 1 / τ."""
    head, largest, inverse_tau = (
        panel.at(k, column).load(),
        Variable(fn.constant(0, float64)),
        Variable(fn.constant(math.inf, float64)),
    )
    with fn.loop(k + 1, rows) as row:
        size = panel.at(row, column).load().intrinsic("fabs")
        with fn.when(size > largest.value, rarely=True):
            largest.value = size
    with fn.when(largest.value > 0):
        # Scaling by a power of two rounds nothing, and keeps the squares in range.
        unit = _power_of_two_near(fn.select(head.intrinsic("fabs") > largest.value, head, largest.value))
        scale, totals = 1 / unit, list(map(Variable, panel.zeros()))
        squares = Variable((head * scale) * (head * scale))
        with fn.loop(k + 1, rows) as row:
            element = panel.at(row, column).load() * scale
            squares.value += element * element
            for total, value in zip(totals, panel.minus([x.value for x in totals], -element, panel.load(row))):
                total.value = value
        length = -squares.value.intrinsic("sqrt").intrinsic("copysign", head)
        gap = head * scale - length
        inverse_tau.value = -length / gap
        shares = [
            (own + total.value / panel.splat(gap)) / panel.splat(inverse_tau.value)
            for own, total in zip(panel.load(k), totals)
        ]
        is_later, inverse_gap = [columns > panel.splat(column) for columns in panel.columns()], 1 / gap
        panel.subtract_where(is_later, k, head.like(1), shares)
        panel.at(k, column).store(length * unit)
        with fn.loop(k + 1, rows) as row:
            element = panel.at(row, column).load() * scale * inverse_gap
            panel.subtract_where(is_later, row, element, shares)
            panel.at(row, column).store(element)
    return inverse_tau.value


def _power_of_two_near(x: Reg) -> Reg:
    exponent = x.cast("bitcast", int64) >> 52 & 0x7FF
    return (x.fn.min(x.fn.max(exponent, 1), 2045) << 52).cast("bitcast", float64)


class Orthogonal(NamedTuple):
    reflections: Reflections
    sides: Sides  # the identity, and Q


def q_kernel(fn: Function, job: Orthogonal, task: Reg) -> None:
    """Reflections that start below a column of the identity leave it as it is."""
    panels, width = job.reflections.vectors, job.reflections.vectors.tiling.width
    for matrix, first, panel in job.sides.own_panels(fn, task, panels.rows):
        count = fn.min(first // width + 1, panels.count)
        with fn.loop(1, count + 1) as back:
            job.reflections.apply(fn, matrix, count - back, panel, backward=True)
