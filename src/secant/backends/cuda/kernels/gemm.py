"""Matmul, convolution and their gradients on tensor cores: the implicit GEMM of `gpu/kernels/gemm.py`, with one loop
for every instruction and precision.

    for each tile of the result, a workgroup:
        for each slab of K:
            wait until it is in shared memory, and start later slabs on their way
            totals += left slab @ right slab
        the totals go through shared memory, so that the epilogue reads and writes whole rows

Every wait is for the workgroup's own threads, copies or products, so none can last forever.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from secant.backends.cuda.gpus import Gpu
from secant.backends.cuda.kernels import shared_memory
from secant.backends.cuda.kernels.precisions import SLAB_STEPS, Precision, precision_for
from secant.backends.cuda.kernels.shared_memory import ALIGNMENT, LINE_BYTES
from secant.backends.cuda.kernels.slabs import Slabs, Way, way_of
from secant.backends.cuda.kernels.totals import Totals, WarpgroupTotals, values_of
from secant.backends.gpu.builder import VECTOR, Builder, Value, Variable
from secant.backends.gpu.dispatch import ACCESS, Dispatches
from secant.backends.gpu.kernels.gemm import LONGEST_K, TOTAL, Gemm, Problem, split_k
from secant.backends.gpu.kernels.loops import run_nest
from secant.backends.gpu.kernels.nest import LEFT, RIGHT, Nest, Point, Position, copying
from secant.backends.gpu.llvm_dialect import WARP
from secant.backends.gpu.target import Launcher
from secant.base.dtypes import DType
from secant.base.sizes import ceil_divide
from secant.compiler.views import View

SHORTEST_PART = 6  # slabs, of a K that is split to occupy more processors
OVERHEAD = 4  # filling the pipeline and the epilogue take about as long as this many slabs
ROWS_TO_PACK = 1024  # with so many, one more pass over the right operand costs little
BAND = 8  # rows of tiles that run together, and so share their operands in the L2 cache
ROWS_AT_ONCE = 4  # whose loads a thread of the epilogue has in flight
SPARE_WORDS = 8  # after each row of totals in shared memory, so that four rows lie in different banks
SPLIT_REGISTERS = 64  # for the parts of fragments, and the sums that start afresh
SPEEDUP = 4  # at least, over the multiply-adds in which work is counted


@dataclass(frozen=True)
class Tile:
    totals: type[Totals]
    rows: int
    columns: int
    warps: tuple[int, int]  # down and across
    ahead: int  # slabs that are being copied
    speed: float  # estimated from the multiply-adds that it does for each load
    spare: int = 128  # registers of a thread, for operands on their way

    @property
    def threads(self) -> int:
        return WARP * math.prod(self.warps)

    def ring(self, way: Way, precision: Precision) -> int:
        """How many slabs of an operand are in shared memory."""
        return (1 if way is Way.THROUGH_REGISTERS else self.ahead) + 1 + self.totals.slabs_in_use(precision)

    def operand_registers(self, ways: tuple[Way, Way], precision: Precision) -> int:
        lines = sum(count for count, way in zip((self.rows, self.columns), ways) if way is Way.THROUGH_REGISTERS)
        return lines * SLAB_STEPS * precision.step // self.threads + SPLIT_REGISTERS * precision.is_split

    def shared_bytes(self, ways: tuple[Way, Way], precision: Precision) -> int:
        left, right = (self.ring(way, precision) * LINE_BYTES for way in ways)
        slabs = left * self.rows + right * self.columns * (1 + precision.is_split)
        return max(slabs, self.rows * (self.columns + SPARE_WORDS) * 4)


WARP_TILES = (
    Tile(Totals, 128, 128, (2, 2), 2, 1.0, spare=0),
    Tile(Totals, 128, 128, (4, 2), 2, 0.85, spare=64),
    Tile(Totals, 128, 64, (8, 1), 2, 0.6),
    Tile(Totals, 64, 64, (2, 2), 3, 0.5),
)
WARPGROUP_TILES = (
    Tile(WarpgroupTotals, 128, 256, (8, 1), 2, 1.0, spare=0),
    Tile(WarpgroupTotals, 128, 128, (8, 1), 3, 0.8),
    Tile(WarpgroupTotals, 128, 64, (8, 1), 3, 0.6),
    Tile(WarpgroupTotals, 64, 64, (4, 1), 3, 0.45),
)


class _Arguments(NamedTuple):
    problem: Problem
    tile: Tile
    precision: Precision
    ways: tuple[Way, Way]


def run_gemm(
    gpu: Gpu, tiles: tuple[Tile, ...], splits: bool, otherwise: Launcher, dispatches: Dispatches, nest: Nest
) -> None:
    """It takes float32 if it `splits`, and else the narrow dtypes."""
    gemm, steps = Gemm.of(nest), nest.body.steps
    precision = precision_for(steps[LEFT].dtype, steps[RIGHT].dtype, steps[TOTAL].dtype)
    if not (gemm.suits_tiles and precision and precision.is_split == splits and tiles[0].totals.takes(precision)):
        otherwise(dispatches, nest)
        return
    gemm = _with_packed_right(dispatches, gemm)
    ways = way_of(gemm, LEFT, precision), way_of(gemm, RIGHT, precision)
    (batch, rows, columns, k_size), slab = gemm.sizes, SLAB_STEPS * precision.step
    slabs = ceil_divide(k_size, slab)

    def is_possible(tile: Tile) -> bool:
        fits = tile.shared_bytes(ways, precision) + ALIGNMENT <= gpu.shared_bytes
        return fits and tile.operand_registers(ways, precision) <= tile.spare

    def groups(tile: Tile) -> int:
        return batch * ceil_divide(rows, tile.rows) * ceil_divide(columns, tile.columns)

    def parts(tile: Tile) -> int:
        return max(ceil_divide(k_size, LONGEST_K), min(gpu.processors // groups(tile), slabs // SHORTEST_PART))

    def time(tile: Tile) -> float:
        waves = ceil_divide(groups(tile) * parts(tile), gpu.processors)
        return waves * (slabs / parts(tile) + OVERHEAD) * tile.rows * tile.columns / tile.speed

    tile = min(filter(is_possible, tiles), key=time)
    with split_k(dispatches, gemm, count := parts(tile)) as own:
        arguments = _Arguments(own.for_kernel(tile.rows, tile.columns, slab, count), tile, precision, ways)
        work = tile.rows * tile.columns // tile.threads * (k_size // count // SPEEDUP + ACCESS)
        dispatches.add(tensor_core_gemm_kernel, arguments, count * groups(tile), tile.threads, work)


def _with_packed_right(dispatches: Dispatches, gemm: Gemm) -> Gemm:
    """A right operand that every row of tiles would gather number by number, such as filters in PyTorch's layout, is
    first copied into rows along K."""
    nest, (_, rows, _, k_size) = gemm.nest, gemm.sizes
    if nest.quantized or any(gemm.has_vectors(RIGHT)) or rows < ROWS_TO_PACK or k_size % VECTOR:
        return gemm
    order = [*gemm.rows, *gemm.batch, *gemm.columns, *nest.reduced]
    shape = tuple(1 if axis in gemm.rows else size for axis, size in enumerate(nest.shape))
    source = replace(nest.views[RIGHT], shape=shape).transposed(order)
    run_nest(dispatches, Nest(copying(source.dtype), (source, packed := View.new(source.type)), source.shape))
    packed = packed.transposed([order.index(axis) for axis in range(len(order))])
    return gemm._replace(nest=nest._replace(views=(nest.views[LEFT], packed, *nest.views[RIGHT + 1 :])))


class _Place(NamedTuple):
    """Of a workgroup's tile."""

    part: Value
    batch: Value
    row: Value
    column: Value


def _place(fn: Builder, x: Problem, tile: Tile) -> _Place:
    """Workgroups go down the columns of one band of tiles after another."""
    parts, batches, down, across = x.grid
    part, batch, number = fn.unravel(fn.group, (parts, batches, down * across))
    top = number // (across * BAND) * BAND
    column, row = fn.unravel(number - top * across, (across, fn.min(down - top, BAND)))
    return _Place(part, batch, (top + row) * tile.rows, column * tile.columns)


def tensor_core_gemm_kernel(fn: Builder, arguments: _Arguments) -> None:
    x, tile, precision, ways = arguments
    fn.kernel.resident_groups = 1
    place, memory = _place(fn, x, tile), fn.dynamic_shared(tile.shared_bytes(ways, precision), ALIGNMENT)
    left = Slabs(x, LEFT, precision, ways[LEFT], tile.rows, place.batch, place.row)
    right = Slabs(x, RIGHT, precision, ways[RIGHT], tile.columns, place.batch, place.column)
    left.place(memory, tile.ring(left.way, precision))
    right.place(memory + left.count * left.nbytes, tile.ring(right.way, precision))
    fetching = [slabs for slabs in (left, right) if slabs.way is Way.THROUGH_REGISTERS]
    totals, (first, stop) = tile.totals(fn, precision, (tile.rows, tile.columns), tile.warps), x.span(place.part)

    def start_copies(number: Value) -> None:
        for slabs in (left, right):
            if slabs not in fetching:
                slabs.start_copies(number, first, stop)
        fn.ptx("cp.async.commit_group;")

    with fn.loop(0, tile.ahead) as number:
        start_copies(number)
    for slabs in fetching:
        slabs.stash(fn.index(0), slabs.fetch(fn.index(0), first, stop))
    with fn.loop(0, (fn.max(first, stop) - first + (left.per_line - 1)) // left.per_line) as number:
        fn.ptx(f"cp.async.wait_group {tile.ahead - 1};")
        if totals.reads_asynchronously:
            fn.ptx("fence.proxy.async;")
        fn.barrier()
        start_copies(number + tile.ahead)
        fetched = [slabs.fetch(number + 1, first, stop) for slabs in fetching]
        totals.begin(left[number], right[number])
        for slabs, own in zip(fetching, fetched):
            slabs.stash(number + 1, own)
        totals.end()
    totals.finish()
    fn.ptx("cp.async.wait_all;")
    fn.barrier()

    results = _Results(memory, tile.columns + SPARE_WORDS, precision.accumulator)
    done = values_of(list(totals))
    for i in range(0, len(done), 2):
        shared_memory.store(results.at(*totals.place(i)), done[i : i + 2])
    if x.nest.form.skips_padding:
        _leave_out_padding(x, totals, results, place)
    fn.barrier()
    _epilogue(x, tile, results, place)


class _Results(NamedTuple):
    """A tile's totals in shared memory."""

    address: Value
    pitch: int
    dtype: DType

    def at(self, row: Value, column: Value) -> Value:
        return self.address + (row * self.pitch + column) * self.dtype.itemsize


def _leave_out_padding(x: Problem, totals: Totals, results: _Results, place: _Place) -> None:
    """Padding adds nothing to a convolution, but a tensor core makes a NaN of its zero times an infinity. So a total
    that is NaN is summed again without the padding, up to the first term that makes it a true NaN."""
    fn, (one, *others), (first, stop) = totals.fn, values_of(list(totals)), x.span(place.part)
    with fn.when(fn.apply("isnan", sum(others, one))), fn.loop(0, 1 + len(others)) as number:
        row, column = totals.place(number)
        (found,), address = shared_memory.load(results.at(row, column), results.dtype, 1), results.at(row, column)
        sides = (x.left, place.row + row), (x.right, place.column + column)
        with fn.when(fn.apply("isnan", found) & (sides[0][1] < x.left.size) & (sides[1][1] < x.right.size)):
            k, total = Variable(first), Variable(found.like(0))
            with fn.repeat_while(lambda: (k.value < stop) & total.value.equals(total.value)):
                position = Position()
                for side, outer in sides:
                    for axes, index in ((side.batch, place.batch), (side.outer, outer), (side.k, k.value)):
                        position = position.then(Position.of(axes, index))
                total.value += Point(fn, x.nest, position, None, {})[TOTAL - 1][0]
                k.value += 1
            shared_memory.store(address, [total.value])


def _epilogue(x: Problem, tile: Tile, results: _Results, place: _Place) -> None:
    fn, lanes, stores = place.row.fn, VECTOR if x.is_wide else 1, x.nest.form.body.stores
    across = tile.columns // lanes
    down, own = tile.threads // across, fn.thread % across * lanes
    stop = fn.select(place.column + own < x.right.size, fn.min(x.left.size - place.row, tile.rows), 0)
    with fn.loop(fn.thread // across, stop, down * ROWS_AT_ONCE) as first:
        points = []
        for row in (fn.min(first + i * down, stop - 1) for i in range(ROWS_AT_ONCE)):
            totals = shared_memory.load(results.at(row, own), results.dtype, lanes)
            points.append(x.point(place.part, place.batch, place.row + row, place.column + own, totals))
            points[-1].compute_all(stores)
        for i, point in enumerate(points):
            with fn.when(first + i * down < stop):
                point.store_all(stores)
