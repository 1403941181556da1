"""QR factorisation by Householder reflections, with LAPACK's signs.

A panel's reflections are applied together: X - V T⁻¹ Vᵀ X, where T is a triangle of VᵀV with 1 / τ on its diagonal
(Joffrain and others, "Accumulating Householder transformations, revisited", 2006).
"""

import functools
import operator
from typing import NamedTuple

from secant.backends.cpu.kernels.linalg.matrices import Matrices, larger_size, reflection_of, scale_for
from secant.backends.cpu.kernels.linalg.panels import Factors, Panel, Panels, Progress, Row, Sides, Tile
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.llvm.scalar_renderer import multiply_add
from secant.base.dtypes import float64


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
        with fn.when(first < rows):
            _reflect_columns(fn, panel, first, rows, inverse_taus)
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


def _reflect_columns(fn: Function, panel: Panel, first: Reg, rows: Index, inverse_taus: Pointer) -> None:
    """Reflect each column onto its row of the diagonal, and leave its vector below that row.

    The one pass that applies a reflection also finds the next column's products with all the others.
    """
    width, largest = panel.tiling.width, list(map(Variable, panel.zeros()))
    numbers = Panel(panel.tiling, fn.scratch(float64, width))  # to pick one of a row's lanes
    with fn.loop(first, rows) as row:
        for variable, value in zip(largest, panel.load(row)):
            variable.value = larger_size(variable.value, value)
    scales, products = [scale_for(variable.value) for variable in largest], list(map(Variable, panel.zeros()))

    def add_products(element: Reg, values: Row) -> None:
        for product, value in zip(products, panel.minus([x.value for x in products], -element, values)):
            product.value = value

    with fn.loop(first, rows) as row:
        panel.store(row, values := list(map(operator.mul, panel.load(row), scales)))
        with fn.when(row > first):
            add_products(values[0].lane(0), values)
    with fn.loop(0, width) as column:
        k, following = first + column, fn.min(column + 1, width - 1)
        numbers.store(0, found := [product.value for product in products])
        head, gap, tau = reflection_of(panel.at(k, column).load(), numbers.at(0, column).load())
        inverse_taus[column], inverse_gap = 1 / tau, 1 / gap
        is_own = [columns.equals(panel.splat(column)) for columns in panel.columns()]
        shares = [
            fn.select(columns > panel.splat(column), (own + product / panel.splat(gap)) * panel.splat(tau), 0)
            for columns, own, product in zip(panel.columns(), panel.load(k), found)
        ]
        numbers.store(0, shares)
        next_share = numbers.at(0, following).load()
        factors = [fn.select(flags, panel.splat(inverse_gap), 1) for flags in is_own]
        panel.store(k, list(map(operator.sub, panel.load(k), shares)))
        panel.at(k, column).store(head)
        for product, zeros in zip(products, panel.zeros()):
            product.value = zeros
        with fn.loop(k + 1, rows) as row:
            element, beside = panel.at(row, column).load() * inverse_gap, panel.at(row, following).load()
            panel.store(row, values := panel.minus(list(map(operator.mul, panel.load(row), factors)), element, shares))
            with fn.when(row > k + 1):
                add_products(multiply_add(-element, next_share, beside), values)
        in_r = zip(panel.columns(), panel.load(k), scales)
        panel.store(k, [fn.select(columns >= panel.splat(column), x / scale, x) for columns, x, scale in in_r])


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
