"""GEMV, for one row or a few. Each element of the matrix is used so seldom that it is read in place, once, in order.

If the matrix's columns run along memory, each result is a dot product, and its lanes are folded at the end:

    for four columns:  for a few rows:  for vector along K:  total[row, column] += left[row, :] * matrix[:, column]

If its rows do, the results wait in the nearest cache while the matrix streams past:

    for four steps k along K:  for a few rows:  for vector in a row:  out[row, :] += left[row, k] * matrix[k, :]

The four lines come from the four quarters of the matrix, since memory delivers several long runs faster than one.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from secant.backends.cpu.kernels.access import Axis, count_of, located, same_fixed, vectors
from secant.backends.cpu.kernels.loops import converted
from secant.backends.cpu.runtime.launch import Memory, Routine
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.base.dtypes import int64
from secant.base.sizes import ceil_divide

LINES = 4  # of the matrix, read side by side
HEIGHTS = (3, 2, 1)
MOST_ROWS, BLOCK_ELEMENTS = 8, 4096  # of a task
AHEAD = 2048  # bytes; the least by which a dot product prefetches ahead
SLAB_TERMS = 384  # no more are added one after another, so that long sums do not drift


class Matrix(NamedTuple):
    memory: Pointer
    k_size: Index
    columns: Index
    strides: tuple[Index, Index]  # along K and the columns; one of them is a fixed 1
    lines_ahead: Index = 1  # how far to prefetch


def multiply_rows(
    fn: Function, row_at: Callable[[Index], Pointer], rows: Index, matrix: Matrix, out: tuple[Pointer, Index]
) -> None:
    """Left's rows are dense. Those of `out` must reach to the next whole vector. A 16-bit matrix is widened."""
    (_by_dots if same_fixed(matrix.strides[0], 1) else _by_steps)(fn, row_at, rows, matrix, out)


def _groups(fn: Function, rows: Index, heights: Sequence[int]) -> Iterator[list[Index]]:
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


def _by_dots(
    fn: Function, row_at: Callable[[Index], Pointer], rows: Index, matrix: Matrix, out: tuple[Pointer, Index]
) -> None:
    width, stride = fn.module.target.lanes(out[0].dtype), matrix.strides[1]
    apart = ceil_divide(matrix.columns, LINES)
    with fn.loop(0, apart) as first:
        columns = [fn.min(first + j * apart, matrix.columns - 1) for j in range(LINES)]
        lines = [matrix.memory + column * stride for column in columns]
        for group in _groups(fn, rows, HEIGHTS):
            lefts = list(map(row_at, group))
            totals = [[Variable(fn.constant(0, out[0].dtype, width)) for _ in lines] for _ in group]
            for k, lanes in vectors(fn, 0, matrix.k_size, width):
                factors = [(left + k).load(*lanes) for left in lefts]
                for j, line in enumerate(lines):
                    (line + matrix.lines_ahead * stride + k).prefetch(level=1)
                    weights = converted((line + k).load(*lanes), out[0].dtype)
                    for factor, own in zip(factors, totals):
                        own[j].value = factor.intrinsic("fmuladd", weights, own[j].value)
            for row, own in zip(group, totals):
                sums = _sums([total.value for total in own])
                for j, column in enumerate(columns):
                    out[0][row * out[1] + column] = sums.lane(j)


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
    width, stride = fn.module.target.lanes(out[0].dtype), matrix.strides[0]
    with fn.loop(0, rows) as row, fn.loop(0, matrix.columns, width) as column:
        (out[0] + (row * out[1] + column)).store(fn.constant(0, out[0].dtype, width))
    apart = matrix.k_size // LINES
    for start, stop, steps, heights in ((0, apart, LINES, HEIGHTS), (apart * LINES, matrix.k_size, 1, (1,))):
        with fn.loop(start, stop) as first:
            k_loops = [first + step * apart for step in range(steps)]
            lines = [matrix.memory + k * stride for k in k_loops]
            for group in _groups(fn, rows, heights):
                factors = [[row_at(row)[k].splat(width) for row in group] for k in k_loops]
                results = [out[0] + row * out[1] for row in group]
                for column, lanes in vectors(fn, 0, matrix.columns, width):
                    totals = [(result + column).load(width) for result in results]
                    for line, own in zip(lines, factors):
                        (line + matrix.lines_ahead * stride + column).prefetch(level=1)
                        weights = converted((line + column).load(*lanes), out[0].dtype)
                        totals = [factor.intrinsic("fmuladd", weights, total) for factor, total in zip(own, totals)]
                    for result, total in zip(results, totals):
                        (result + column).store(total)


class Gemv(NamedTuple):
    left: Memory
    right: Memory
    offsets: tuple[Index, Index]
    batch: tuple[Axis, ...]  # moves both
    rows: tuple[Axis, ...]  # moves left; none if there is one row
    k_size: Index
    columns: Index
    right_strides: tuple[Index, Index]
    block_columns: Index
    epilogue: Routine


def gemv_kernel(fn: Function, gemv: Gemv, task: Reg) -> None:
    """A task takes all the rows and a block of the columns, and sums K in slabs."""
    dtype, strides, stride = gemv.left.dtype, gemv.right_strides, gemv.block_columns
    rows, across = count_of(fn, gemv.rows) if gemv.rows else 1, ceil_divide(gemv.columns, stride)
    left, right = located(gemv.offsets, gemv.batch, task // across)
    first_column = task % across * stride
    columns = fn.min(stride, gemv.columns - first_column)
    row_offsets = fn.scratch(int64, MOST_ROWS)
    with fn.loop(0, rows) as row:
        (row_offsets[row],) = located([left], gemv.rows, row)

    block, later = (fn.scratch(dtype, BLOCK_ELEMENTS) for _ in range(2))
    width = fn.module.target.lanes(dtype)
    is_by_dots = same_fixed(strides[0], 1)
    ahead = ceil_divide(AHEAD // gemv.right.dtype.itemsize, fn.max(strides[1], 1)) if is_by_dots else 1
    slab = SLAB_TERMS * (width if is_by_dots else 1)
    with fn.loop(0, gemv.k_size, slab) as k:
        piece = gemv.right + (right + k * strides[0] + first_column * strides[1])
        matrix = Matrix(piece, fn.min(slab, gemv.k_size - k), columns, strides, ahead)
        out = fn.pointer(fn.select(k > 0, fn.address(later), fn.address(block)), dtype)
        multiply_rows(fn, lambda i: gemv.left + (row_offsets[i] + k), rows, matrix, (out, stride))
        with fn.when(k > 0), fn.loop(0, rows) as row, fn.loop(row * stride, row * stride + columns, width) as place:
            (block + place).store((block + place).load(width) + (later + place).load(width))
    gemv.epilogue(block, stride, task // across * rows, rows, first_column, columns)
