"""Products of a few rows. Each element of the matrix is used so seldom that it is read where it lies, once, in order.

If the matrix's columns run along memory, each result is a dot product, and its lanes are folded at the end:

    for four columns:  for a few rows:  for vector in the depth:  total[row, column] += left[row, :] * matrix[:, column]

If its rows do, the results wait in the nearest cache while the matrix streams past:

    for four steps k of the depth:  for a few rows:  for vector in a row:  out[row, :] += left[row, k] * matrix[k, :]
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from secant.backends.cpu.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.cpu.kernels.access import same_fixed, vectors

LINES = 4  # of the matrix, read side by side
LINES_AHEAD = 8
HEIGHTS = (3, 2, 1)
MOST_ROWS, MOST_COLUMNS = 8, 1024  # of a task
SLAB_TERMS = 384  # no more are added one after another, so that long sums do not drift


class Matrix(NamedTuple):
    memory: Pointer
    depth: Index
    columns: Index
    strides: tuple[Index, Index]  # along the depth and the columns; one of them is a fixed 1


def multiply_rows(
    fn: Function, row_at: Callable[[Index], Pointer], rows: Index, matrix: Matrix, out: tuple[Pointer, Index]
) -> None:
    """Left's rows are dense. Those of `out` must reach to the next whole vector."""
    (_by_dots if same_fixed(matrix.strides[0], 1) else _by_steps)(fn, row_at, rows, matrix, out)


def _groups(fn: Function, rows: Index, heights: Sequence[int] = HEIGHTS) -> Iterator[list[Index]]:
    """A loop over the rows, a few at a time."""
    if same_fixed(rows, 1):
        yield [0]
        return
    start = 0
    for height in heights:
        stop = rows - (rows - start) % height
        with fn.loop(start, stop, height) as first:
            yield [first + i for i in range(height)]
        start = stop


def _lanes(fn: Function, matrix: Matrix) -> int:
    return fn.module.target.vector_bytes // matrix.memory.dtype.itemsize


def _by_dots(
    fn: Function, row_at: Callable[[Index], Pointer], rows: Index, matrix: Matrix, out: tuple[Pointer, Index]
) -> None:
    width, stride = _lanes(fn, matrix), matrix.strides[1]
    with fn.loop(0, matrix.columns, LINES) as column:
        lines = [matrix.memory + fn.min(column + j, matrix.columns - 1) * stride for j in range(LINES)]
        for group in _groups(fn, rows):
            lefts = list(map(row_at, group))
            totals = [[Variable(fn.constant(0, matrix.memory.dtype, width)) for _ in lines] for _ in group]
            for k, lanes in vectors(fn, 0, matrix.depth, width):
                factors = [(left + k).load(*lanes) for left in lefts]
                for j, line in enumerate(lines):
                    (line + LINES_AHEAD * stride + k).prefetch(level=1)
                    weights = (line + k).load(*lanes)
                    for factor, own in zip(factors, totals):
                        own[j].value = factor.intrinsic("fmuladd", weights, own[j].value)
            for row, own in zip(group, totals):
                (out[0] + (row * out[1] + column)).store(_sums([total.value for total in own]))


def _sums(parts: list[Reg]) -> Reg:
    """A vector of each part's sum of lanes."""
    count = len(parts)
    while len(parts) > 1:
        lanes = 2 * parts[0].lanes
        pairs = zip(parts[::2], parts[1::2])
        parts = [x.shuffle(range(0, lanes, 2), y) + x.shuffle(range(1, lanes, 2), y) for x, y in pairs]
    (x,) = parts
    while x.lanes > count:
        x = x.shuffle(range(0, x.lanes, 2)) + x.shuffle(range(1, x.lanes, 2))
    return x


def _by_steps(
    fn: Function, row_at: Callable[[Index], Pointer], rows: Index, matrix: Matrix, out: tuple[Pointer, Index]
) -> None:
    width, stride = _lanes(fn, matrix), matrix.strides[0]
    with fn.loop(0, rows) as row, fn.loop(0, matrix.columns, width) as column:
        (out[0] + (row * out[1] + column)).store(fn.constant(0, matrix.memory.dtype, width))
    whole = fn.index(matrix.depth) & -LINES
    for start, stop, steps, heights in ((0, whole, LINES, HEIGHTS), (whole, matrix.depth, 1, (1,))):
        with fn.loop(start, stop, steps) as k:
            lines = [matrix.memory + (k + step) * stride for step in range(steps)]
            for group in _groups(fn, rows, heights):
                factors = [[row_at(row)[k + step].splat(width) for row in group] for step in range(steps)]
                results = [out[0] + row * out[1] for row in group]
                for column, lanes in vectors(fn, 0, matrix.columns, width):
                    totals = [(result + column).load(width) for result in results]
                    for line, own in zip(lines, factors):
                        (line + LINES_AHEAD * stride + column).prefetch(level=1)
                        weights = (line + column).load(*lanes)
                        totals = [factor.intrinsic("fmuladd", weights, total) for factor, total in zip(own, totals)]
                    for result, total in zip(results, totals):
                        (result + column).store(total)
