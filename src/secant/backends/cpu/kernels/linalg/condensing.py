"""Householder's reductions of a symmetric matrix to tridiagonal form, and of any other to bidiagonal form.

They work from the last row up, so what is left is always the leading corner. Each step reads that corner once: the
update that the step before has left pending is fused with the products that this one needs (Van Zee and others,
"Families of algorithms for reducing a matrix to condensed form", 2012).
"""

# ruff: noqa: B023  (the loops are emitted, and their Python bodies run once)

import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

from secant.backends.cpu.kernels.access import first_lanes, folded, task_range
from secant.backends.cpu.kernels.linalg.matrices import (
    NOT_FINITE,
    Matrices,
    Reflection,
    fail_where,
    is_not_finite,
    larger_size,
    reflection_of,
    scale_for,
)
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.llvm.scalar_renderer import multiply_add
from secant.base.dtypes import float64, int64
from secant.base.sizes import rounded_up

BLOCK = 4  # rows that are swept together, and the lanes of a vector
MOST_ROWS = 2048


class Condense(NamedTuple):
    a: Matrices
    count: Index
    rows: Index  # no fewer than the columns
    columns: Index
    task_count: Index
    stride: Index  # of the rows in `work`
    work: Memory  # for each task, a matrix of whole blocks
    forms: Memory  # for each matrix its diagonal, the one beside it, and the factor that undoes the scaling


def row_stride(columns: int) -> int:
    """Never near a power of two, or the rows of a block would compete for the same sets of the cache."""
    return (columns + BLOCK - 1 & -BLOCK) | 7 * BLOCK


def _total(x: Reg) -> Reg:
    halves = folded(x, operator.add, 2)
    return halves.lane(0) + halves.lane(1)


def _minus(x: Reg, factor: Reg, other: Reg) -> Reg:
    return multiply_add(-factor, other, x)


def _assign(vector: Pointer, length: Index, values: Callable[[Reg], Reg]) -> None:
    """From `values(place)` up to a length, and then zeros to the end of the next block."""
    fn = vector.fn
    with fn.loop(0, length, BLOCK) as place:
        (vector + place).store(first_lanes(fn, length - place, BLOCK).filled(values(place), 0))
    (vector + (length + (BLOCK - 1) & -BLOCK)).store(fn.constant(0, float64, BLOCK))


def _at(vector: Pointer, place: Index) -> Reg:
    return (vector + place).load(BLOCK)


def _dot(x: Pointer, y: Pointer, length: Index) -> Reg:
    total = Variable(x.fn.constant(0, float64, BLOCK))
    with x.fn.loop(0, length, BLOCK) as place:
        total.value = multiply_add(_at(x, place), _at(y, place), total.value)
    return _total(total.value)


def _reflect(x: Pointer, length: Reg) -> Reflection:
    """Onto the last element. x becomes u."""
    last, x[length - 1] = x[length - 1], 0
    reflection = reflection_of(last, _dot(x, x, length))
    _assign(x, length, lambda place: _at(x, place) / reflection.gap.splat(BLOCK))
    x[length - 1] = 1
    return reflection


def _scaled_matrices(
    fn: Function, job: Condense, task: Reg, is_symmetric: bool
) -> Iterator[tuple[Pointer, Pointer, list[Pointer]]]:
    """A loop over a task's matrices. Gives each one's copy, the place for its form, and four vectors of zeros."""
    height, zero = rounded_up(job.rows, BLOCK), fn.constant(0, float64, BLOCK)
    work, vectors = job.work + task * height * job.stride, [fn.scratch(float64, MOST_ROWS + BLOCK) for _ in range(4)]

    def places() -> Iterator[tuple[Reg, Reg, Pointer]]:
        with fn.loop(0, height) as row, fn.loop(0, row + 1 if is_symmetric else job.columns, BLOCK) as column:
            yield row, column, work + (row * job.stride + column)

    with fn.loop(*task_range(fn, task, job.task_count, job.count)) as matrix:
        largest, suspect = Variable(zero), Variable(zero)
        for row, column, place in places():
            lanes = first_lanes(fn, fn.select(row < job.rows, job.columns - column, 0), BLOCK)
            value = job.a.along_row(fn, matrix, row, column, lanes)
            if is_symmetric:
                value += job.a.transposed.along_row(fn, matrix, row, column, lanes) * 0.5 - value * 0.5
            place.store(value := lanes.filled(value, 0))
            largest.value, suspect.value = larger_size(largest.value, value), suspect.value + value * 0
        fail_where(fn, is_not_finite(suspect.value), NOT_FINITE)
        scale = scale_for(largest.value.cast("bitcast", int64).across("smax").cast("bitcast", float64))
        form = job.forms + matrix * (2 * job.columns + 1)
        for _, _, place in places():
            place.store(place.load(BLOCK) * scale.splat(BLOCK))
        for vector in vectors:
            _assign(vector, height, lambda _: zero)
        form[2 * job.columns - 1], form[2 * job.columns] = 0, 1 / scale
        yield work, form, vectors


def _blocks(rows: Reg, step: Reg) -> Iterator[Reg]:
    """A loop over the first row of each block. Every other step goes backward, to start with what is in the cache."""
    with rows.fn.loop(0, rows, BLOCK) as first:
        yield rows.fn.select((step & 1).equals(0), first, (rows - 1 & -BLOCK) - first)


def tridiagonal_kernel(fn: Function, job: Condense, task: Reg) -> None:
    """Of the lower triangle, with whole blocks on the diagonal. The pending update is A - u wᵀ - w uᵀ."""
    for work, form, (u, w, new_u, product) in _scaled_matrices(fn, job, task, is_symmetric=True):

        def updated(row: Reg, column: Reg, factors: tuple[Reg, Reg]) -> Reg:
            value = _at(work, row * job.stride + column)
            return _minus(_minus(value, factors[0], _at(w, column)), factors[1], _at(u, column))

        with fn.loop(0, job.columns) as done:
            k = job.columns - 1 - done
            own = u[k].splat(BLOCK), w[k].splat(BLOCK)
            _assign(new_u, k + 1, lambda column: updated(k, column, own))
            form[done], new_u[k] = new_u[k], 0
            with fn.when(k > 0):
                form[job.columns + done], _, tau = _reflect(new_u, k)
                _assign(product, k, lambda _: tau.like(0).splat(BLOCK))
                for first in _blocks(k, done):
                    rows = [first + i for i in range(BLOCK)]
                    factors = [(u[row].splat(BLOCK), w[row].splat(BLOCK)) for row in rows]
                    weights = [new_u[row].splat(BLOCK) for row in rows]
                    dots = [Variable(weights[0].like(0)) for _ in rows]

                    def sweep(column: Reg) -> list[Reg]:
                        values = [updated(row, column, pair) for row, pair in zip(rows, factors)]
                        for dot, value in zip(dots, values):
                            dot.value = multiply_add(value, _at(new_u, column), dot.value)
                        for row, value in zip(rows, values):
                            (work + (row * job.stride + column)).store(value)
                        return values

                    with fn.loop(0, first, BLOCK) as column:
                        _add_multiples(product + column, weights, sweep(column))
                    sweep(first)
                    for row, dot in zip(rows, dots):
                        product[row] += _total(dot.value)
                share = (tau * 0.5 * _dot(product, new_u, k)).splat(BLOCK)
                _assign(w, k, lambda i: _minus(_at(product, i), share, _at(new_u, i)) * tau.splat(BLOCK))
                _assign(u, k, lambda i: _at(new_u, i))


def _add_multiples(place: Pointer, weights: list[Reg], values: list[Reg]) -> None:
    total = place.load(BLOCK)
    for weight, value in zip(weights, values):
        total = multiply_add(weight, value, total)
    place.store(total)


def bidiagonal_kernel(fn: Function, job: Condense, task: Reg) -> None:
    """The pending update is A - u yᵀ, from the left, and then the reflection by v from the right."""
    for work, form, (u, y, v, product) in _scaled_matrices(fn, job, task, is_symmetric=False):
        right_tau = Variable(fn.constant(0, float64))
        with fn.loop(0, job.columns) as done:
            height, k = job.rows - done, job.columns - 1 - done
            _assign(product, k + 1, lambda _: fn.constant(0, float64, BLOCK))
            for first in _blocks(height, done):
                rows = [work + (first + i) * job.stride for i in range(BLOCK)]
                factors = [u[first + i].splat(BLOCK) for i in range(BLOCK)]
                dots = [Variable(factors[0].like(0)) for _ in rows]
                with fn.loop(0, k + 1, BLOCK) as column:
                    left, right = _at(y, column), _at(v, column)
                    for row, factor, dot in zip(rows, factors, dots):
                        (row + column).store(value := _minus(_at(row, column), factor, left))
                        dot.value = multiply_add(value, right, dot.value)
                shares = [_total(dot.value) * right_tau.value for dot in dots]
                for i, (row, share) in enumerate(zip(rows, shares)):  # the column that is reflected next
                    u[first + i] = fn.select(first + i < height, _minus(row[k], share, v[k]), 0)
                shares, weights = [x.splat(BLOCK) for x in shares], [u[first + i].splat(BLOCK) for i in range(BLOCK)]
                with fn.loop(0, k, BLOCK) as column:
                    values = [_minus(_at(row, column), share, _at(v, column)) for row, share in zip(rows, shares)]
                    for row, value in zip(rows, values):
                        (row + column).store(value)
                    _add_multiples(product + column, weights, values)
            reflection, last_row = _reflect(u, height), work + (height - 1) * job.stride
            form[done] = reflection.head
            with fn.when(k > 0):
                head, factor = reflection.head.splat(BLOCK), (reflection.tau / reflection.gap).splat(BLOCK)
                _assign(y, k, lambda i: _minus(_at(product, i), head, _at(last_row, i)) * factor)
                _assign(v, k, lambda i: _at(last_row, i) - _at(y, i))
                form[job.columns + done], _, right_tau.value = _reflect(v, k)
