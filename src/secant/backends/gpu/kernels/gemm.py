"""Matmul, convolution and its filter gradient: one implicit GEMM, tiled in shared memory and in registers.

    for each tile of the result, a workgroup:
        for each slab of K:
            each thread fetches a 4 × 4 block of the next slab of one operand into registers, widened or dequantized
            for k in the slab in shared memory:  each thread's totals += its column of left × its row of right
            the fetched blocks replace that slab
        the epilogue runs on the totals

Operands are read in place through strides, and padding through bounds, so there is no im2col buffer. Both slabs are
K-major, in vectors. The plan is that of Volkov and Demmel, "Benchmarking GPUs to Tune Dense Linear Algebra".

Where padding must be skipped, it lies in the left slab as -0 and every true zero as +0. From the first slab of the
right operand that is not finite, a slower loop leaves out the products with -0.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from secant.backends.gpu.builder import VECTOR, Builder, Index, Value, Variable, has_vectors
from secant.backends.gpu.dispatch import ACCESS, Dispatches
from secant.backends.gpu.kernels.loops import run_nest
from secant.backends.gpu.kernels.nest import (
    LEFT,
    RIGHT,
    Axis,
    KernelAxis,
    KernelNest,
    Lanes,
    Nest,
    Point,
    Position,
    all_of,
    kernel_axes,
)
from secant.backends.gpu.target import SHARED_ELEMENTS
from secant.base.dtypes import DType, uint32
from secant.base.sizes import ceil_divide, hint, product, rounded_up
from secant.compiler.bodies import Body, Step
from secant.compiler.scalar.floats import infinity_bits, sign_mask, unsigned
from secant.compiler.views import View
from secant.core.value import ArrayType

TOTAL = 5  # the last of `gemm_steps`

THINNEST = 8  # with fewer rows or columns, a tile would be mostly padding
LEAST_WORK = 1 << 15  # multiply-adds
LONGEST_K = 8192  # for one workgroup, so that sums do not drift and loops stay within MOST_ITERATIONS
GPU_GROUPS, SOFTWARE_GROUPS = 64, 4  # workgroups that a device runs at once
SHORTEST_PART = 1024  # of a K that is split to occupy more workgroups


def gemm_steps(left: DType, right: DType, accumulator: DType) -> list[Step]:
    """The start of a GEMM's body, which its epilogue follows."""
    loads = [Step("load", (LEFT,), left), Step("load", (RIGHT,), right)]
    widened = [Step("convert", (operand,), accumulator) for operand in (LEFT, RIGHT)]
    return [*loads, *widened, Step("multiply", (2, 3), accumulator), Step("reduce_sum", (4,), accumulator, 1, True)]


@dataclass(frozen=True)
class Tile:
    rows: int
    columns: int
    k: int
    own: int  # each thread has this many rows and columns
    speed: float  # estimated from the multiply-adds that it does for each load

    @property
    def threads(self) -> int:
        return self.rows * self.columns // self.own**2


# Each fits in SHARED_ELEMENTS, and has a thread for each block of both slabs.
TILES = (Tile(128, 128, 16, 8, 1.0), Tile(64, 64, 32, 4, 0.6), Tile(128, 32, 16, 4, 0.5), Tile(32, 32, 16, 4, 0.4))


class Gemm(NamedTuple):
    """A nest, with the axes of its result sorted by the operands that move along them."""

    nest: Nest
    batch: list[int]
    rows: list[int]
    columns: list[int]

    @classmethod
    def of(cls, nest: Nest) -> Self:
        gemm = cls(nest, [], [], [])
        for axis in nest.kept:
            if not any(nest.strides(operand)[axis] for operand in nest.tracked(RIGHT)):
                gemm.rows.append(axis)
            elif any(nest.strides(operand)[axis] for operand in nest.tracked(LEFT)):
                gemm.batch.append(axis)
            else:
                gemm.columns.append(axis)
        return gemm

    @property
    def sizes(self) -> list[int]:
        """Of the batch, the rows, the columns and K."""
        roles = self.batch, self.rows, self.columns, self.nest.reduced
        return [hint(product(self.nest.shape[axis] for axis in axes)) for axes in roles]

    @property
    def suits_tiles(self) -> bool:
        return min((sizes := self.sizes)[1:3]) >= THINNEST and math.prod(sizes) >= LEAST_WORK and not self.nest.lookups

    def axes(self, operand: int) -> list[list[Axis]]:
        """An operand's batch, outer and K axes. The outer ones are the left's rows, or the right's columns."""
        roles = self.batch, self.rows if operand == LEFT else self.columns, self.nest.reduced
        return [self.nest.axes(axes, self.nest.tracked(operand)) for axes in roles]

    def has_vectors(self, operand: int, lanes: int = VECTOR) -> tuple[bool, bool]:
        """Whether an operand lies in aligned runs of so many elements along its outer axes, and along K."""
        batch, outer, k = self.axes(operand)
        is_across, is_along = (self.nest.is_vector(operand, x[-1], [*batch, *outer, *k], lanes) for x in (outer, k))
        return is_across, is_along and not is_across

    def for_kernel(self, rows: int, columns: int, k: int, parts: int) -> "Problem":
        """For tiles of these sizes, and this many parts of K."""
        nest, (batch, *outer_sizes, k_size) = self.nest, self.sizes

        def side(operand: int) -> Side:
            axes, vectors = self.axes(operand), self.has_vectors(operand)
            is_contiguous = axes[-1][-1].strides[operand] == 1 and not vectors[0]
            in_batch, outer, along = map(kernel_axes, axes)
            return Side(in_batch, outer, along, outer_sizes[operand], *vectors, is_contiguous)

        in_epilogue = sorted(set(range(len(nest.views))).difference(nest.tracked(LEFT), nest.tracked(RIGHT)))
        result = [nest.axes(axes, in_epilogue) for axes in (self.batch, self.rows, self.columns)]
        wide = result[-1][-1] if result[-1][-1].size % VECTOR == 0 else None
        return Problem(
            nest=nest.for_kernel(wide, [axis for axes in result for axis in axes]),
            grid=(parts, batch, ceil_divide(outer_sizes[LEFT], rows), ceil_divide(outer_sizes[RIGHT], columns)),
            k_size=k_size,
            part_length=rounded_up(ceil_divide(k_size, parts), k),
            part_stride=batch * math.prod(outer_sizes),
            left=side(LEFT),
            right=side(RIGHT),
            result=list(map(kernel_axes, result)),
            is_wide=wide is not None,
        )


class Side(NamedTuple):
    """How an operand is read."""

    batch: list[KernelAxis]
    outer: list[KernelAxis]
    k: list[KernelAxis]
    size: Index  # of the outer axes
    has_outer_vectors: bool
    has_k_vectors: bool
    is_k_contiguous: bool


class Problem(NamedTuple):
    """What a kernel sees of a GEMM."""

    nest: KernelNest
    grid: tuple[Index, Index, Index, Index]  # parts of K, batch, tiles down, tiles across
    k_size: Index
    part_length: Index
    part_stride: Index
    left: Side
    right: Side
    result: list[list[KernelAxis]]  # batch, rows and columns, as the epilogue's operands have them
    is_wide: bool  # whether the epilogue takes four columns at a time

    def span(self, part: Value) -> tuple[Value, Value]:
        """Where a part of K starts and stops."""
        first = part * self.part_length
        return first, part.fn.min(first + self.part_length, self.k_size)

    def point(self, part: Value, batch: Value, row: Value, column: Value, totals: Lanes) -> Point:
        """The epilogue of one total, or of four in a row."""
        in_batch, in_rows, in_columns = map(Position.of, self.result, (batch, row, column))
        position = in_batch.shifted(part, self.part_stride, len(self.nest.buffers)).then(in_rows).then(in_columns)
        return Point(row.fn, self.nest, position, self.result[-1][-1] if self.is_wide else None, {TOTAL: totals})


class _Arguments(NamedTuple):
    problem: Problem
    tile: Tile
    is_unrolled: bool


def run_gemm(dispatches: Dispatches, nest: Nest) -> None:
    batch, rows, columns, k_size = (gemm := Gemm.of(nest)).sizes
    if not gemm.suits_tiles or not has_vectors(nest.body.steps[TOTAL].dtype):
        run_nest(dispatches, nest)
        return
    is_software = dispatches.target.is_software
    at_once = SOFTWARE_GROUPS if is_software else GPU_GROUPS

    def groups(tile: Tile) -> int:
        return batch * ceil_divide(rows, tile.rows) * ceil_divide(columns, tile.columns)

    def parts(tile: Tile) -> int:
        return max(ceil_divide(k_size, LONGEST_K), min(at_once // groups(tile), k_size // SHORTEST_PART))

    def time(tile: Tile) -> float:
        return max(groups(tile), at_once / parts(tile)) * tile.rows * tile.columns / tile.speed

    tile = min(TILES, key=time)
    if nest.skips_padding and (tile.rows + tile.columns) * tile.k == SHARED_ELEMENTS:  # its flag needs one more
        tile = replace(tile, k=tile.k // 2)
    with split_k(dispatches, gemm, count := parts(tile)) as own:
        # A GPU needs unrolling to overlap loads with arithmetic. Software would only compile it more slowly.
        arguments = _Arguments(own.for_kernel(tile.rows, tile.columns, tile.k, count), tile, not is_software)
        work = tile.own**2 * (ceil_divide(k_size, count) + ACCESS)
        dispatches.add(gemm_kernel, arguments, count * groups(tile), tile.threads, work)


@contextmanager
def split_k(dispatches: Dispatches, gemm: Gemm, parts: int) -> Iterator[Gemm]:
    """The GEMM to dispatch. With several parts of K each gives a whole result, and a reduction then adds them up in a
    fixed order and runs the epilogue."""
    if parts == 1:
        yield gemm
        return
    nest = gemm.nest
    steps, dtype = nest.body.steps, nest.body.steps[TOTAL].dtype
    partial = View.new(ArrayType((parts, *nest.row_shape), dtype))
    first = View(partial.buffer, 0, partial.shape[1:], partial.strides[1:])
    bare = nest._replace(body=Body(steps[: TOTAL + 1], ((TOTAL, len(nest.views)),)), views=(*nest.views, first))
    yield gemm._replace(nest=bare)
    adding = (*gemm_steps(dtype, dtype, dtype)[:TOTAL], steps[TOTAL]._replace(operands=(LEFT,)), *steps[TOTAL + 1 :])
    used = {operand for _, operand in nest.body.stores} | {s.operands[0] for s in steps[TOTAL:] if s.name == "load"}
    views = [view if operand in used else partial for operand, view in enumerate(nest.views)]
    run_nest(dispatches, Nest(Body(adding, nest.body.stores), views, partial.shape, reduced=(0,)))


class _Slab:
    """One operand's way into shared memory."""

    def __init__(self, fn: Builder, arguments: _Arguments, operand: int, batch: Value, first: Value) -> None:
        problem, tile, nest = arguments.problem, arguments.tile, arguments.problem.nest
        self.fn, self.nest, self.operand, self.dtype = fn, nest, operand, nest.form.body.steps[TOTAL].dtype
        self.side, extent = (problem.left, tile.rows) if operand == LEFT else (problem.right, tile.columns)
        self.tracked = [operand, *(nest.form.coordinates if operand == LEFT else ())]
        self.width, blocks_down = extent // VECTOR, tile.k // VECTOR
        self.memory = fn.shared(self.dtype, tile.k * self.width, VECTOR)

        # The threads that fetch the right operand follow those that fetch the left one. Neighbouring threads fetch
        # blocks that are neighbours in memory.
        own = fn.thread if operand == LEFT else fn.thread - blocks_down * tile.rows // VECTOR
        self.is_own = own < blocks_down * self.width
        if self.side.is_k_contiguous:
            self.block, self.level = own // blocks_down, own % blocks_down * VECTOR
        else:
            self.block, self.level = own % self.width, own // self.width * VECTOR

        in_batch, count = Position.of(self.side.batch, batch), 1 if self.side.has_outer_vectors else VECTOR
        last = self.side.size - VECTOR // count
        self.starts = []  # past the edge a block repeats the last elements, whose results are never stored
        for i in range(count):
            position = in_batch.then(Position.of(self.side.outer, fn.min(first + self.block * VECTOR + i, last)))
            self.starts.append([position.offset(fn, x, nest.offsets[x]) for x in self.tracked])

    def fetch(self, block: list[list[Variable]], start: Value, stop: Value) -> None:
        """Into `block[k][i]`. What lies in the padding or beyond `stop` is not assigned."""
        fn, side = self.fn, self.side
        marks_padding = self.nest.form.skips_padding and self.operand == LEFT
        for variable in (variable for line in block for variable in line if marks_padding):
            variable.value = fn.constant(-0.0, self.dtype)
        lanes = VECTOR if side.has_outer_vectors or side.has_k_vectors else 1
        for k in range(1 if side.has_k_vectors else VECTOR):
            index = start + self.level + k
            position = Position.of(side.k, index)
            moves = [position.offset(fn, operand, 0) for operand in self.tracked]
            for i, starts in enumerate(self.starts):
                offset, *coordinates = (first + move for first, move in zip(starts, moves))
                with fn.when(all_of([index < stop, *(at < limit for at, limit in zip(coordinates, self.nest.limits))])):
                    variables = [line[i] for line in block] if side.has_k_vectors else block[k][i:]
                    for variable, x in zip(variables, self.nest.load(self.operand, offset, lanes)):
                        x = fn.convert(x, self.dtype)
                        variable.value = fn.select(_is_negative_zero(x), 0, x) if marks_padding else x

    def stash(self, block: list[list[Variable]]) -> list[Value]:
        vectors = [self.fn.vector([variable.value for variable in line]) for line in block]
        for k, vector in enumerate(vectors):
            self.memory[(self.level + k) * self.width + self.block] = vector
        return vectors

    def at(self, k: Index, block: Value) -> Value:
        return self.memory[block + k * self.width]


def _is_negative_zero(x: Value) -> Value:
    return x.view(unsigned(x.dtype)).equals(sign_mask(x.dtype))


def _has_non_finite(vector: Value) -> Value:
    return (~vector.view(unsigned(vector.dtype)) & infinity_bits(vector.dtype)).equals(0).any()


class _Totals:
    """A thread's part of the tile. Its rows and columns come in fours, which are spread evenly over the tile."""

    def __init__(self, fn: Builder, tile: Tile, dtype: DType) -> None:
        self.fn, self.tile, self.fours = fn, tile, tile.own // VECTOR
        self.down, self.across = tile.rows // tile.own, tile.columns // tile.own  # threads
        self.row = fn.thread // self.across % self.down  # a known range spares WGSL's bounds checks
        self.column = fn.thread % self.across
        self.sums = [[Variable(fn.constant(0, dtype, VECTOR)) for _ in range(self.fours)] for _ in range(tile.own)]

    def add_slabs(self, left: _Slab, right: _Slab, is_unrolled: bool, skips_padding: bool = False) -> None:
        if is_unrolled:
            for level in range(self.tile.k):
                self._add_outer(left, right, level, skips_padding)
        else:
            with self.fn.loop(0, self.tile.k) as k:
                self._add_outer(left, right, k, skips_padding)

    def _add_outer(self, left: _Slab, right: _Slab, k: Index, skips_padding: bool) -> None:
        column = [x for i in range(self.fours) for x in left.at(k, self.row + i * self.down).split()]
        row = [right.at(k, self.column + j * self.across) for j in range(self.fours)]
        for factor, line in zip(column, self.sums):
            factors = factor.splat()
            for total, four in zip(line, row):
                four = self.fn.select(_is_negative_zero(factor), 0, four) if skips_padding else four
                total.value = total.value.plus_product(factors, four)


def gemm_kernel(fn: Builder, arguments: _Arguments) -> None:
    problem, tile, form = arguments.problem, arguments.tile, arguments.problem.nest.form
    part, batch, down, across = fn.unravel(fn.group, problem.grid)
    first_row, first_column, (first, stop) = down * tile.rows, across * tile.columns, problem.span(part)
    left, right = _Slab(fn, arguments, LEFT, batch, first_row), _Slab(fn, arguments, RIGHT, batch, first_column)
    totals = _Totals(fn, tile, left.dtype)
    met_non_finite = fn.shared(uint32, 1) if form.skips_padding else None
    if met_non_finite:
        with fn.when(fn.thread.equals(0)):
            met_non_finite[0] = 0

    with fn.loop(first, stop + tile.k, tile.k) as start:  # each iteration multiplies what the one before fetched
        block = [[Variable(fn.constant(0, left.dtype)) for _ in range(VECTOR)] for _ in range(VECTOR)]
        for slab in (left, right):
            with fn.when(slab.is_own):
                slab.fetch(block, start, stop)
        with fn.when(start > first):
            is_finite = met_non_finite[0].equals(0) if met_non_finite else None
            with fn.when(is_finite):
                totals.add_slabs(left, right, arguments.is_unrolled)
            if is_finite is not None:
                with fn.when(~is_finite):
                    totals.add_slabs(left, right, is_unrolled=False, skips_padding=True)
        fn.barrier()
        for slab in (left, right):
            with fn.when(slab.is_own):
                vectors = slab.stash(block)
                if met_non_finite and slab is right:
                    with fn.when(fn.vector(list(map(_has_non_finite, vectors))).any()):
                        met_non_finite[0] = 1
        fn.barrier()

    _epilogue(problem, totals, part, batch, first_row, first_column)


def _epilogue(x: Problem, totals: _Totals, part: Value, batch: Value, first_row: Value, first_column: Value) -> None:
    """A loop over a copy of the totals, so that the body is compiled once and the totals stay in registers."""
    fn, own, step = totals.fn, totals.tile.own, VECTOR if x.is_wide else 1
    vectors = [total.value for line in totals.sums for total in line]
    done = fn.private(vectors if x.is_wide else [number for vector in vectors for number in vector.split()])
    with fn.loop(0, own * own // step) as element:
        i, j = element * step // own, element * step % own
        row = first_row + (totals.row + i // VECTOR * totals.down) * VECTOR + i % VECTOR
        column = first_column + (totals.column + j // VECTOR * totals.across) * VECTOR + j % VECTOR
        with fn.when((row < x.left.size) & (column < x.right.size)):
            x.point(part, batch, row, column, done[element].split()).store_all(x.nest.form.body.stores)
