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
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from secant.backends.gpu.builder import VECTOR, Builder, Index, Value, Variable, has_vectors
from secant.backends.gpu.dispatch import ACCESS, Dispatches
from secant.backends.gpu.kernels.loops import run_nest
from secant.backends.gpu.kernels.nest import (
    LEFT,
    RIGHT,
    KernelAxis,
    KernelNest,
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


class _Roles(NamedTuple):
    """The axes of the result, by the operands that move along them."""

    batch: list[int]
    rows: list[int]
    columns: list[int]


class _Side(NamedTuple):
    """How an operand is read. Its outer axes are the rows of the left one, or the columns of the right one."""

    batch: list[KernelAxis]
    outer: list[KernelAxis]
    k: list[KernelAxis]
    size: Index  # of the outer axes
    has_outer_vectors: bool
    has_k_vectors: bool
    is_k_contiguous: bool


class _Arguments(NamedTuple):
    nest: KernelNest
    tile: Tile
    is_unrolled: bool
    grid: tuple[Index, Index, Index, Index]  # parts of K, batch, tiles down, tiles across
    k_size: Index
    part_length: Index
    part_stride: Index
    left: _Side
    right: _Side
    result: list[list[KernelAxis]]  # batch, rows and columns, as the epilogue's operands have them
    is_wide: bool  # whether the epilogue takes four columns at a time


def run_gemm(dispatches: Dispatches, nest: Nest) -> None:
    roles = _Roles([], [], [])
    for axis in nest.kept:
        moves_left = any(nest.strides(operand)[axis] for operand in _tracked(nest, LEFT))
        if not nest.strides(RIGHT)[axis]:
            roles.rows.append(axis)
        else:
            (roles.batch if moves_left else roles.columns).append(axis)
    batch, rows, columns, k_size = (_size(nest, axes) for axes in (*roles, nest.reduced))
    is_small = min(rows, columns) < THINNEST or batch * rows * columns * k_size < LEAST_WORK
    if is_small or not has_vectors(nest.body.steps[TOTAL].dtype):
        run_nest(dispatches, nest)
        return
    at_once = SOFTWARE_GROUPS if dispatches.target.is_software else GPU_GROUPS

    def groups(tile: Tile) -> int:
        return batch * ceil_divide(rows, tile.rows) * ceil_divide(columns, tile.columns)

    def parts(tile: Tile) -> int:
        return max(ceil_divide(k_size, LONGEST_K), min(at_once // groups(tile), k_size // SHORTEST_PART))

    def time(tile: Tile) -> float:
        return max(groups(tile), at_once / parts(tile)) * tile.rows * tile.columns / tile.speed

    tile = min(TILES, key=time)
    if nest.skips_padding and (tile.rows + tile.columns) * tile.k == SHARED_ELEMENTS:  # its flag needs one more
        tile = replace(tile, k=tile.k // 2)
    (_dispatch if parts(tile) == 1 else _split_k)(dispatches, nest, roles, tile, parts(tile))


def _size(nest: Nest, axes: Sequence[int]) -> int:
    return hint(product(nest.shape[axis] for axis in axes))


def _tracked(nest: Nest, operand: int) -> list[int]:
    """An operand of the GEMM, then the coordinates that bound it."""
    return [operand, *(bound.coordinate for bound in nest.bounds if operand == LEFT)]


def _split_k(dispatches: Dispatches, nest: Nest, roles: _Roles, tile: Tile, parts: int) -> None:
    """Each part of K gives a whole result. A reduction adds them up and runs the epilogue."""
    steps, dtype = nest.body.steps, nest.body.steps[TOTAL].dtype
    partial = View.new(ArrayType((parts, *nest.row_shape), dtype))
    first = View(partial.buffer, 0, partial.shape[1:], partial.strides[1:])
    bare = nest._replace(body=Body(steps[: TOTAL + 1], ((TOTAL, len(nest.views)),)), views=(*nest.views, first))
    _dispatch(dispatches, bare, roles, tile, parts)
    adding = (*gemm_steps(dtype, dtype, dtype)[:TOTAL], steps[TOTAL]._replace(operands=(LEFT,)), *steps[TOTAL + 1 :])
    used = {operand for _, operand in nest.body.stores} | {s.operands[0] for s in steps[TOTAL:] if s.name == "load"}
    views = [view if operand in used else partial for operand, view in enumerate(nest.views)]
    run_nest(dispatches, Nest(Body(adding, nest.body.stores), views, partial.shape, reduced=(0,)))


def _dispatch(dispatches: Dispatches, nest: Nest, roles: _Roles, tile: Tile, parts: int) -> None:
    def side(operand: int, outer: Sequence[int]) -> _Side:
        batch, across, k = (nest.axes(axes, _tracked(nest, operand)) for axes in (roles.batch, outer, nest.reduced))
        is_across, is_along = (nest.is_vector(operand, axes[-1], [*batch, *across, *k]) for axes in (across, k))
        axes = kernel_axes(batch), kernel_axes(across), kernel_axes(k)
        is_contiguous = k[-1].strides[operand] == 1 and not is_across
        return _Side(*axes, _size(nest, outer), is_across, is_along and not is_across, is_contiguous)

    batch, rows, columns, k_size = (_size(nest, axes) for axes in (*roles, nest.reduced))
    grid = parts, batch, ceil_divide(rows, tile.rows), ceil_divide(columns, tile.columns)
    in_epilogue = sorted(set(range(len(nest.views))) - {RIGHT, *_tracked(nest, LEFT)})
    result = [nest.axes(axes, in_epilogue) for axes in roles]
    wide = result[-1][-1] if result[-1][-1].size % VECTOR == 0 else None
    arguments = _Arguments(
        nest=nest.for_kernel(wide, [axis for axes in result for axis in axes]),
        tile=tile,
        # A GPU needs that to overlap loads with arithmetic. Software would only compile it more slowly.
        is_unrolled=not dispatches.target.is_software,
        grid=grid,
        k_size=k_size,
        part_length=rounded_up(ceil_divide(k_size, parts), tile.k),
        part_stride=batch * rows * columns,
        left=side(LEFT, roles.rows),
        right=side(RIGHT, roles.columns),
        result=list(map(kernel_axes, result)),
        is_wide=wide is not None,
    )
    work = tile.own**2 * (ceil_divide(k_size, parts) + ACCESS)
    dispatches.add(gemm_kernel, arguments, math.prod(grid), tile.threads, work)


class _Slab:
    """One operand's way into shared memory."""

    def __init__(self, fn: Builder, arguments: _Arguments, operand: int, batch: Value, first: Value) -> None:
        nest, tile = arguments.nest, arguments.tile
        self.fn, self.nest, self.operand, self.dtype = fn, nest, operand, nest.form.body.steps[TOTAL].dtype
        self.side, extent = (arguments.left, tile.rows) if operand == LEFT else (arguments.right, tile.columns)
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
    tile, form = arguments.tile, arguments.nest.form
    part, batch, down, across = fn.unravel(fn.group, arguments.grid)
    first_row, first_column, first = down * tile.rows, across * tile.columns, part * arguments.part_length
    stop = fn.min(first + arguments.part_length, arguments.k_size)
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

    in_batch = Position.of(arguments.result[0], batch).shifted(part, arguments.part_stride, len(arguments.nest.buffers))
    _epilogue(arguments, totals, in_batch, first_row, first_column)


def _epilogue(arguments: _Arguments, totals: _Totals, batch: Position, first_row: Value, first_column: Value) -> None:
    """A loop over a copy of the totals, so that the body is compiled once and the totals stay in registers."""
    fn, nest, own, (_, rows, columns) = totals.fn, arguments.nest, totals.tile.own, arguments.result
    wide, step = (columns[-1], VECTOR) if arguments.is_wide else (None, 1)
    vectors = [total.value for line in totals.sums for total in line]
    done = fn.private(vectors if wide else [x for vector in vectors for x in vector.split()])
    with fn.loop(0, own * own // step) as element:
        i, j = element * step // own, element * step % own
        row = first_row + (totals.row + i // VECTOR * totals.down) * VECTOR + i % VECTOR
        column = first_column + (totals.column + j // VECTOR * totals.across) * VECTOR + j % VECTOR
        with fn.when((row < arguments.left.size) & (column < arguments.right.size)):
            position = batch.then(Position.of(rows, row)).then(Position.of(columns, column))
            Point(fn, nest, position, wide, {TOTAL: done[element].split()}).store_all(nest.form.body.stores)
