"""Small matrices, one in each lane of a vector. A task copies so many into scratch memory, and works on all at once.

Lanes cannot branch apart, so a pivot is found by swapping with each later row in the lanes where that is larger.
"""

from collections.abc import Iterator
from typing import NamedTuple

from secant.backends.cpu.kernels.access import task_range
from secant.backends.cpu.kernels.linalg.matrices import (
    BAD_PIVOT,
    NOT_FINITE,
    Matrices,
    determinant,
    fail_where,
    is_not_finite,
)
from secant.backends.cpu.kernels.loops import converted
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.base.dtypes import float64

LARGEST = 16  # rows, and right sides
ROW = 2 * LARGEST + 1  # vectors in a row of scratch memory. It is odd, so that rows spread over the cache


class Stack(NamedTuple):
    a: Matrices
    count: Index
    size: Index
    task_count: Index


class _Group:
    """The matrices from `first` on. Past the end of the stack, lanes repeat the last one."""

    def __init__(self, fn: Function, stack: Stack, first: Reg, lanes: int) -> None:
        self.fn, self.size, self.lanes = fn, stack.size, lanes
        self.matrices = [fn.min(first + lane, stack.count - 1) for lane in range(lanes)]
        self._scratch = fn.scratch(float64, LARGEST * ROW * lanes)

    def _at(self, row: Index, column: Index) -> Pointer:
        return self._scratch + (row * ROW + column) * self.lanes

    def __getitem__(self, place: tuple[Index, Index]) -> Reg:
        return self._at(*place).load(self.lanes)

    def __setitem__(self, place: tuple[Index, Index], value: Reg) -> None:
        self._at(*place).store(value)

    def constant(self, number: float) -> Reg:
        return self.fn.constant(number, float64, self.lanes)

    def places(self, columns: Index) -> Iterator[tuple[Reg, Reg]]:
        with self.fn.loop(0, self.size) as row, self.fn.loop(0, columns) as column:
            yield row, column

    def read(self, x: Matrices, row: Reg, column: Reg) -> Reg:
        vector = self.fn.constant(0, x.memory.dtype, self.lanes)
        for lane, matrix in enumerate(self.matrices):
            vector = vector.with_lane(lane, x.at(matrix, row, column).load())
        return converted(vector, float64)

    def write(self, out: Matrices, row: Index, column: Index, vector: Reg) -> None:
        vector = converted(vector, out.memory.dtype)
        for lane, matrix in enumerate(self.matrices):
            out.at(matrix, row, column).store(vector.lane(lane))

    def eliminate(self, columns: Index) -> Reg:
        """Gaussian elimination with partial pivoting, of which only U is kept. Gives the sign of the row swaps."""
        fn, sign = self.fn, Variable(self.constant(1))
        with fn.loop(0, self.size) as k:
            with fn.loop(k + 1, self.size) as row:
                swaps = self[row, k].intrinsic("fabs") > self[k, k].intrinsic("fabs")
                sign.value = fn.select(swaps, -sign.value, sign.value)
                with fn.when(swaps.any()), fn.loop(k, columns) as column:
                    upper, lower = self[k, column], self[row, column]
                    self[k, column], self[row, column] = fn.select(swaps, lower, upper), fn.select(swaps, upper, lower)
            pivot = fn.select(self[k, k].equals(0), 1, self[k, k])
            with fn.loop(k + 1, self.size) as row:
                factor = self[row, k] / pivot
                with fn.loop(k + 1, columns) as column:
                    self[row, column] -= factor * self[k, column]
        return sign.value


def _groups(fn: Function, stack: Stack, task: Reg) -> Iterator[_Group]:
    lanes = fn.module.target.lanes(float64)
    with fn.loop(*task_range(fn, task, stack.task_count, stack.count), lanes) as first:
        yield _Group(fn, stack, first, lanes)


class Solve(NamedTuple):
    stack: Stack
    b: Matrices | None  # None for the identity
    out: Matrices
    columns: Index
    is_upper: bool  # whether only the upper triangle is read


def solve_kernel(fn: Function, job: Solve, task: Reg) -> None:
    size = job.stack.size
    for group in _groups(fn, job.stack, task):
        with fn.loop(0, size) as row, fn.loop(row if job.is_upper else 0, size) as column:
            group[row, column] = element = group.read(job.stack.a, row, column)
            fail_where(fn, is_not_finite(element), NOT_FINITE)
        for row, column in group.places(job.columns):
            identity = fn.select(row.equals(column), group.constant(1), 0)
            group[row, size + column] = identity if job.b is None else group.read(job.b, row, column)
        if not job.is_upper:
            group.eliminate(size + job.columns)
        with fn.loop(0, size) as done:
            row = size - 1 - done
            fail_where(fn, group[row, row].equals(0), BAD_PIVOT)
            with fn.loop(0, job.columns) as column:
                rest = Variable(group[row, size + column])
                with fn.loop(row + 1, size) as k:
                    rest.value -= group[row, k] * group[k, size + column]
                group[row, size + column] = unknown = rest.value / group[row, row]
                group.write(job.out, row, column, unknown)


class Determinants(NamedTuple):
    stack: Stack
    results: tuple[Memory, ...]  # the determinants, or their signs and logarithms


def determinant_kernel(fn: Function, job: Determinants, task: Reg) -> None:
    size = job.stack.size
    for group in _groups(fn, job.stack, task):
        for row, column in group.places(size):
            group[row, column] = group.read(job.stack.a, row, column)
        sign = group.eliminate(size)
        found = determinant(fn, lambda i: group[i, i], size, sign, len(job.results) == 2)  # noqa: B023
        for out, vector in zip(job.results, found):
            group.write(Matrices(out, 0, 1, 0, 0), 0, 0, vector)


class Cholesky(NamedTuple):
    stack: Stack
    out: Matrices


def cholesky_kernel(fn: Function, job: Cholesky, task: Reg) -> None:
    a, size = job.stack.a, job.stack.size
    for group in _groups(fn, job.stack, task):
        with fn.loop(0, size) as row:
            with fn.loop(0, row + 1) as column:
                own = group.read(a, row, column)
                rest = Variable(own + (group.read(a, column, row) * 0.5 - own * 0.5))
                fail_where(fn, is_not_finite(rest.value), NOT_FINITE)
                with fn.loop(0, column) as k:
                    rest.value -= group[row, k] * group[column, k]
                with fn.when(column < row):
                    group[row, column] = rest.value / group[column, column]
                with fn.when(column.equals(row)):
                    fail_where(fn, ~(rest.value > 0), BAD_PIVOT)
                    group[row, row] = rest.value.intrinsic("sqrt")
                group.write(job.out, row, column, group[row, column])
            with fn.loop(row + 1, size) as column:
                group.write(job.out, row, column, group.constant(0))
