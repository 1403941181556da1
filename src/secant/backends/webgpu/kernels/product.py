"""Matmul, convolution and its filter gradient: one kernel, tiled in workgroup memory and in registers.

    for each tile of the result, a workgroup:
        for each slab of the depth:
            each thread fetches a 4 × 4 block of the next slab of one operand into registers
            for k in the slab in workgroup memory:  each thread's totals += its column of left × its row of right
            the fetched blocks replace that slab
        the epilogue runs on the totals

Operands are read in place through strides, and padding through bounds, so there is no im2col buffer. Both slabs lie
depth first, as vec4s. The plan is that of Volkov and Demmel, "Benchmarking GPUs to Tune Dense Linear Algebra".

Where padding must be skipped, it lies in the left slab as -0 and every true zero as +0. From the first slab of the
right operand that is not finite, a slower loop leaves out the products with -0.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from secant.backends.webgpu.kernels.loops import run_nest
from secant.backends.webgpu.kernels.nest import Axis, Nest, Point, Position
from secant.backends.webgpu.shader import ACCESS, Dispatches, Shader
from secant.backends.webgpu.wgsl import type_of, words
from secant.base.sizes import ceil_divide
from secant.compiler.bodies import Body, Step
from secant.compiler.views import View
from secant.core.value import ArrayType

LEFT, RIGHT = 0, 1  # the first operands of a product's nest
TOTAL = 3  # the step of its body that holds the sum, after the two loads and their product

THINNEST = 8  # with fewer rows or columns, a tile would be mostly padding
LEAST_WORK = 1 << 15  # multiply-adds
LONGEST_DEPTH = 8192  # for one workgroup, so that sums do not drift and loops stay within the adapter's limit
GPU_GROUPS, SOFTWARE_GROUPS = 64, 4  # workgroups that an adapter runs at once
SHORTEST_PART = 1024  # of a depth that is split to occupy more workgroups
SHARED_WORDS = 4096  # the workgroup memory that every adapter has

_ANY_NOT_FINITE = " | ".join(
    f"any((~bitcast<vec4<u32>>(fetched{i}) & vec4(0x7f800000u)) == vec4(0u))" for i in range(4)
)


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
    own: int  # each thread has this many rows and columns
    speed: float  # estimated from the multiply-adds that it does for each load

    @property
    def threads(self) -> int:
        return self.rows * self.columns // self.own**2


# Each fits in SHARED_WORDS, and has a thread for each block of both slabs.
TILES = (Tile(128, 128, 16, 8, 1.0), Tile(64, 64, 32, 4, 0.6), Tile(128, 32, 16, 4, 0.5), Tile(32, 32, 16, 4, 0.4))


class _Roles(NamedTuple):
    """The axes of the result, by the operands that move along them."""

    batch: list[int]
    rows: list[int]
    columns: list[int]


def run_product(dispatches: Dispatches, nest: Nest) -> None:
    roles = _Roles([], [], [])
    for axis in nest.kept:
        moves_left = any(nest.strides(operand)[axis] for operand in _tracked(nest, LEFT))
        if not nest.strides(RIGHT)[axis]:
            roles.rows.append(axis)
        else:
            (roles.batch if moves_left else roles.columns).append(axis)
    batch, rows, columns, depth = (math.prod(nest.shape[a] for a in axes) for axes in (*roles, nest.reduced))
    if min(rows, columns) < THINNEST or batch * rows * columns * depth < LEAST_WORK or words(nest.views[0].dtype) > 1:
        run_nest(dispatches, nest)
        return
    at_once = SOFTWARE_GROUPS if dispatches.target.is_software else GPU_GROUPS

    def groups(tile: Tile) -> int:
        return batch * ceil_divide(rows, tile.rows) * ceil_divide(columns, tile.columns)

    def parts(tile: Tile) -> int:
        return max(ceil_divide(depth, LONGEST_DEPTH), min(at_once // groups(tile), depth // SHORTEST_PART))

    def time(tile: Tile) -> float:
        return max(groups(tile), at_once / parts(tile)) * tile.rows * tile.columns / tile.speed

    tile = min(TILES, key=time)
    if nest.skips_padding and (tile.rows + tile.columns) * tile.depth == SHARED_WORDS:  # its flag needs one more
        tile = tile._replace(depth=tile.depth // 2)
    if parts(tile) == 1:
        _Kernel(dispatches, nest, roles, tile, 1).generate()
    else:
        _in_parts(dispatches, nest, roles, tile, parts(tile))


def _in_parts(dispatches: Dispatches, nest: Nest, roles: _Roles, tile: Tile, parts: int) -> None:
    """Each part of the depth gives a whole result. A reduction adds them up and runs the epilogue."""
    steps, count, dtype = nest.body.steps, math.prod(nest.row_shape), nest.views[LEFT].dtype
    partial = View.new(ArrayType((parts, *nest.row_shape), dtype))
    first = View(partial.buffer, 0, partial.shape[1:], partial.strides[1:])
    bare = nest._replace(body=Body(steps, ((TOTAL, len(nest.views)),)), views=(*nest.views, first))
    _Kernel(dispatches, bare, roles, tile, parts, count).generate()
    adding = (*steps[:TOTAL], Step("reduce_sum", (LEFT,), dtype, 1, True), *steps[TOTAL + 1 :])
    used = {operand for _, operand in nest.body.stores} | {s.operands[0] for s in steps[TOTAL:] if s.name == "load"}
    views = [view if operand in used else partial for operand, view in enumerate(nest.views)]
    run_nest(dispatches, Nest(Body(adding, nest.body.stores), views, partial.shape, reduced=(0,)))


def _tracked(nest: Nest, operand: int) -> list[int]:
    """An operand of the product, then the coordinates that bound it."""
    return [operand, *(bound.coordinate for bound in nest.bounds if operand == LEFT)]


class _Slab:
    """One operand's way into workgroup memory. Its "outer" axes are the rows of left, or the columns of right."""

    def __init__(self, kernel: "_Kernel", operand: int, outer: Sequence[int], extent: int, first_thread: int) -> None:
        self.shader, self.nest, self.operand, self.extent = kernel.shader, kernel.nest, operand, extent
        shader, nest, depth = kernel.shader, kernel.nest, kernel.tile.depth
        self.tracked = _tracked(nest, operand)
        batch, across, self.deep = (nest.axes(axes, self.tracked) for axes in (kernel.roles.batch, outer, nest.reduced))

        def has_vectors(inner: Axis) -> bool:
            is_unbounded = not any(inner.strides[coordinate] for coordinate in self.tracked[1:])
            return is_unbounded and nest.is_aligned(operand, inner, [*batch, *across, *self.deep])

        self.is_wide_across = has_vectors(across[-1])
        self.is_wide_deep = has_vectors(self.deep[-1]) and not self.is_wide_across
        self.vector = f"vec4<{type_of(nest.views[operand].dtype)}>"
        self.memory = shader.shared(self.vector, depth * extent // 4)
        self.blocks = depth * extent // 16

        # Neighbouring threads fetch blocks that are neighbours in the operand's memory.
        own = shader.let(f"thread - {first_thread}u")
        self.is_own = f"{own} < {self.blocks}u"
        if self.deep[-1].strides[operand] == 1 and not self.is_wide_across:
            self.block, self.level = shader.let(f"{own} / {depth // 4}u"), shader.let(f"{own} % {depth // 4}u * 4u")
        else:
            self.block, self.level = shader.let(f"{own} % {extent // 4}u"), shader.let(f"{own} / {extent // 4}u * 4u")

        start, in_batch = "first_row" if operand == LEFT else "first_column", Position.of(shader, batch, "batch")
        last = shader.number(math.prod(axis.size for axis in across) - (4 if self.is_wide_across else 1))
        self.starts = []  # past the edge a block repeats the last elements, whose results are never stored
        for i in range(1 if self.is_wide_across else 4):
            index = shader.let(f"min({start} + {self.block} * 4u + {i}u, {last})")
            position = in_batch.then(Position.of(shader, across, index))
            self.starts.append([position.offset(shader, x, nest.views[x].offset) for x in self.tracked])

    def fetch(self, slab_start: str) -> None:
        """Into `fetched0` to `fetched3`, which are four depths, or four outer places if the vectors run deep."""
        shader, buffer = self.shader, self.nest.views[self.operand].buffer
        limits = [shader.number(bound.limit) for bound in self.nest.bounds[: len(self.tracked) - 1]]
        marks_padding = self.nest.skips_padding and self.operand == LEFT
        for i in range(4 if marks_padding else 0):
            shader.line(f"fetched{i} = vec4(bitcast<f32>(negative_zero));")
        for k in range(1 if self.is_wide_deep else 4):
            index = shader.let(f"{slab_start} + {self.level} + {k}u")
            position = Position.of(shader, self.deep, index)
            moves = [position.offset(shader, operand, 0) for operand in self.tracked]
            for i, starts in enumerate(self.starts):
                offset, *coordinates = (f"{start} + {move}" for start, move in zip(starts, moves))
                tests = [f"({index} < stop)", *(f"({at} < {limit})" for at, limit in zip(coordinates, limits))]
                with shader.block(f"if ({' & '.join(tests)})"):
                    if self.is_wide_deep or self.is_wide_across:
                        place, value = f"fetched{i + k}", f"bitcast<{self.vector}>({shader.load_four(buffer, offset)})"
                        bits = f"bitcast<vec4<u32>>({place}) == vec4(negative_zero)"
                    else:
                        place, value = f"fetched{k}[{i}]", shader.load(buffer, offset)
                        bits = f"bitcast<u32>({place}) == negative_zero"
                    shader.line(f"{place} = {value};")
                    if marks_padding:
                        shader.line(f"{place} = select({place}, abs({place}), {bits});")

    def stash(self) -> None:
        for k in range(4):
            four = f"vec4({', '.join(f'fetched{i}[{k}]' for i in range(4))})" if self.is_wide_deep else f"fetched{k}"
            self.shader.line(f"{self.at(f'({self.level} + {k}u)', self.block)} = {four};")

    def at(self, k: str, block: str) -> str:
        return f"{self.memory}[{k} * {self.extent // 4}u + {block}]"


class _Kernel:
    def __init__(
        self, dispatches: Dispatches, nest: Nest, roles: _Roles, tile: Tile, parts: int, part_stride: int = 0
    ) -> None:
        self.nest, self.roles, self.tile = nest, roles, tile
        batch, self.rows, self.columns = (math.prod(nest.shape[axis] for axis in axes) for axes in roles)
        self.grid = parts, batch, ceil_divide(self.rows, tile.rows), ceil_divide(self.columns, tile.columns)
        self.depth = math.prod(nest.shape[axis] for axis in nest.reduced)
        work = tile.own**2 * (ceil_divide(self.depth, parts) + ACCESS)
        self.shader = Shader(dispatches, math.prod(self.grid), tile.threads, work)
        self.part_axis = Axis(parts, [part_stride] * len(nest.views))
        self.is_software = dispatches.target.is_software
        # A thread's rows and columns come in fours, which are this many fours apart.
        self.down, self.across = tile.rows // tile.own, tile.columns // tile.own

    def generate(self) -> None:
        shader, tile, depth = self.shader, self.tile, self.depth
        part, batch, row, column = shader.unravel("group", self.grid)
        length = shader.number(ceil_divide(depth, self.grid[0] * tile.depth) * tile.depth)
        shader.line(f"let part = {part};")
        shader.line(f"let batch = {batch};")
        shader.line(f"let first_row = {row} * {tile.rows}u;")
        shader.line(f"let first_column = {column} * {tile.columns}u;")
        shader.line(f"let first = part * {length};")
        shader.line(f"let stop = min(first + {length}, {shader.number(depth)});")
        shader.line(f"let own_row = thread / {self.across}u % {self.down}u;")  # a known range spares bounds checks
        shader.line(f"let own_column = thread % {self.across}u;")
        left = _Slab(self, LEFT, self.roles.rows, tile.rows, 0)
        right = _Slab(self, RIGHT, self.roles.columns, tile.columns, left.blocks)
        totals = [[shader.var(f"{left.vector}()") for _ in range(tile.own // 4)] for _ in range(tile.own)]
        met_infinity = f"{shader.shared('u32', 1)}[0]" if self.nest.skips_padding else None  # or NaN
        if met_infinity:
            shader.line(f"let negative_zero = {shader.number(1)} << 31u;")  # a driver may drop a literal's sign
            shader.line(f"if (thread == 0u) {{ {met_infinity} = 0u; }}")
        with shader.loop("first", f"stop + {tile.depth}u", f"{tile.depth}u") as start:
            for i in range(4):
                shader.line(f"var fetched{i} = {left.vector}();")
            for slab in (left, right):
                with shader.block(f"if ({slab.is_own})"):
                    slab.fetch(start)
            if met_infinity:
                with shader.block(f"if ({start} > first && {met_infinity} != 0u)"):
                    self._multiply(left, right, totals, skips_padding=True)
            with shader.block(f"{'else if' if met_infinity else 'if'} ({start} > first)"):
                self._multiply(left, right, totals)
            shader.line("workgroupBarrier();")
            for slab in (left, right):
                with shader.block(f"if ({slab.is_own})"):
                    slab.stash()
                    if met_infinity and slab is right:
                        shader.line(f"if ({_ANY_NOT_FINITE}) {{ {met_infinity} = 1u; }}")
            shader.line("workgroupBarrier();")
        self._epilogue(totals)
        shader.finish()

    def _multiply(self, left: _Slab, right: _Slab, totals: list[list[str]], skips_padding: bool = False) -> None:
        """A GPU needs this unrolled, to overlap loads with arithmetic. Software would only compile it more slowly."""
        shader, fours = self.shader, range(self.tile.own // 4)

        def add_outer_product(k: str) -> None:
            column = [shader.let(left.at(k, f"own_row + {i * self.down}u")) for i in fours]
            row = [shader.let(right.at(k, f"own_column + {j * self.across}u")) for j in fours]
            for i, line in enumerate(totals):
                for total, four in zip(line, row):
                    factor = f"{column[i // 4]}[{i % 4}]"
                    if skips_padding:
                        four = f"select({four}, vec4(0f), bitcast<u32>({factor}) == negative_zero)"
                    shader.line(f"{total} += {factor} * {four};")

        if self.is_software or skips_padding:
            with shader.loop("0u", f"{self.tile.depth}u") as k:
                add_outer_product(k)
        else:
            for level in range(self.tile.depth):
                add_outer_product(f"{level}u")

    def _epilogue(self, totals: list[list[str]]) -> None:
        """A loop over a copy of the totals, so that the body is compiled once and the totals stay in registers."""
        shader, nest, fours = self.shader, self.nest, self.tile.own // 4
        operands = sorted(set(range(len(nest.views))) - {RIGHT, *_tracked(nest, LEFT)})
        batch, rows, columns = (nest.axes(axes, operands) for axes in self.roles)
        wide = columns[-1] if columns[-1].size % 4 == 0 else None
        in_batch = Position([self.part_axis], ["part"]).then(Position.of(shader, batch, "batch"))
        done = shader.var(f"array({', '.join(total for line in totals for total in line)})")
        with shader.loop("0u", f"{self.tile.own**2}u", "4u" if wide else "1u") as element:
            i, j = shader.let(f"{element} / {4 * fours}u"), shader.let(f"{element} % {4 * fours}u")
            row = shader.let(f"first_row + (own_row + {i} / 4u * {self.down}u) * 4u + {i} % 4u")
            column = shader.let(f"first_column + (own_column + {j} / 4u * {self.across}u) * 4u + {j} % 4u")
            with shader.block(
                f"if (({row} < {shader.number(self.rows)}) & ({column} < {shader.number(self.columns)}))"
            ):
                four = shader.let(f"{done}[{element} / 4u]")
                lanes = range(4) if wide else [f"{element} % 4u"]
                position = in_batch.then(Position.of(shader, rows, row)).then(Position.of(shader, columns, column))
                point = Point(shader, nest, position, wide, {TOTAL: [f"{four}[{lane}]" for lane in lanes]})
                point.store_all(nest.body.stores)
