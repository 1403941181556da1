"""A few rows times a matrix whose weights lie along K, as in decoding: a GEMV, which is bound by reading the weights.

    for each four columns of the result, a team of threads:
        each thread, for its share of K:  read a piece of each column's weights, and multiply all the rows by it
        the team's totals are added up in shared memory, and the epilogue runs on them

A piece is all the weights that share some bytes, so each packed byte is read once, and neighbouring threads read
neighbouring bytes. Of a stack of experts, only the chosen matrices are read.
"""

import math
from typing import NamedTuple

from secant.backends.gpu.builder import VECTOR, Builder, Value, Variable, has_vectors
from secant.backends.gpu.dispatch import ACCESS, Dispatches
from secant.backends.gpu.kernels.dequantize import RUN
from secant.backends.gpu.kernels.gemm import THINNEST, TOTAL, Gemm, Problem, Side, run_gemm
from secant.backends.gpu.kernels.nest import LEFT, RIGHT, KernelNest, Lanes, Nest, Point, Position
from secant.base.sizes import ceil_divide

GEMV_THREADS = 128
MOST_ROWS = 4  # that a team multiplies
SMALLEST_TEAM, LARGEST_TEAM = 4, 64
DENSE_PIECE = 2 * VECTOR  # of weights that are not quantized
SHORTEST_K, LONGEST_K = 64, 1 << 16  # in between, a team is busy and its sums do not drift


class _Arguments(NamedTuple):
    problem: Problem
    rows: range
    team: range


def run_matmul(dispatches: Dispatches, nest: Nest) -> None:
    """As a GEMV if it is one, and else by the target's GEMM."""
    batch, rows, columns, k_size = (gemm := Gemm.of(nest)).sizes
    run, piece = (RUN, nest.quantized.format.piece_length) if nest.quantized else (DENSE_PIECE, DENSE_PIECE)
    is_thin = 0 < rows < THINNEST <= columns and SHORTEST_K <= k_size <= LONGEST_K
    is_along_k = is_thin and len(gemm.axes(RIGHT)[-1]) == 1 and gemm.has_vectors(RIGHT, run)[1]
    if not (is_along_k and batch and has_vectors(nest.body.steps[TOTAL].dtype)):
        dispatches.target.launcher(run_gemm)(dispatches, nest)
        return
    team = min(max(1 << (k_size // piece).bit_length() - 1, SMALLEST_TEAM), LARGEST_TEAM)
    problem = gemm.for_kernel(rows := min(rows, MOST_ROWS), GEMV_THREADS // team * VECTOR, piece, 1)
    work = VECTOR * ceil_divide(k_size, team) * (rows + ACCESS // VECTOR)
    groups = math.prod(count for count in problem.grid if isinstance(count, int))
    dispatches.add(gemv_kernel, _Arguments(problem, range(rows), range(team)), groups, GEMV_THREADS, work)


def gemv_kernel(fn: Builder, arguments: _Arguments) -> None:
    (x, rows, members), team = arguments, len(arguments.team)
    part, batch, down, across = fn.unravel(fn.group, x.grid)
    nest, dtype, member = x.nest, x.nest.form.body.steps[TOTAL].dtype, fn.thread % team
    top, column = down * len(rows), (across * (GEMV_THREADS // team) + fn.thread // team) * VECTOR

    def start(operand: int, side: Side, outer: Value) -> Value:
        """Past the edge a team repeats the last row or column, whose results are never stored."""
        position = Position.of(side.batch, batch).then(Position.of(side.outer, fn.min(outer, side.size - 1)))
        return Point(fn, nest, position, None, {}).places(operand)[0][0]

    lefts = [start(LEFT, x.left, top + row) for row in rows]
    rights = [start(RIGHT, x.right, column + i) for i in range(VECTOR)]
    totals = [Variable(fn.constant(0, dtype, VECTOR)) for _ in rows]
    lanes = VECTOR if x.left.has_k_vectors else 1
    with fn.loop(
        member, x.k_size // (nest.quantized.format.piece_length if nest.quantized else DENSE_PIECE), team
    ) as n:
        for runs in zip(*(_piece(nest, right, n) for right in rights)):
            weights = [fn.vector([fn.convert(w, dtype) for w in four]) for four in zip(*(run for _, run in runs))]
            for left, total in zip(lefts, totals):
                for i in range(0, len(weights), lanes):
                    offset = Position.of(x.left.k, runs[0][0] + i).offset(fn, LEFT, left)
                    for factor, four in zip(nest.load(LEFT, offset, lanes), weights[i:]):
                        total.value = total.value.plus_product(fn.convert(factor, dtype).splat(), four)

    shared = fn.shared(dtype, len(rows) * GEMV_THREADS, VECTOR)
    for row, total in enumerate(totals):
        shared[fn.thread + row * GEMV_THREADS] = total.value
    fn.barrier()
    with fn.when((member < len(rows)) & (top + member < x.left.size)):  # each of the first members finishes a row
        first, *others = (shared[member * (GEMV_THREADS - 1) + fn.thread + other] for other in members)
        sums, step = sum(others, first).split(), VECTOR if x.is_wide else 1
        for i in range(0, VECTOR, step):
            with fn.when(column + i < x.right.size):
                x.point(part, batch, top + member, column + i, sums[i : i + step]).store_all(nest.form.body.stores)


def _piece(nest: KernelNest, start: Value, number: Value) -> list[tuple[Value, Lanes]]:
    """Runs of one column's weights, each with its first k."""
    if nest.quantized:
        return nest.quantized.piece(start, number)
    k = number * DENSE_PIECE
    return [(k + i, nest.load(RIGHT, start + k + i, VECTOR)) for i in range(0, DENSE_PIECE, VECTOR)]
