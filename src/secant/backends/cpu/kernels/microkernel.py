"""The microkernel: a tile of the result, held in registers while a slab of K streams past.

for run in slab:  for k in run:  total[row, :] += left[row, k] * panel[k, :]

Columns that fill only part of a vector are interleaved: each takes several lanes, for as many neighbouring elements
along K, and its lanes are added up at the end.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple

from secant.backends.cpu.kernels.access import same_fixed
from secant.backends.cpu.kernels.instructions import dot_of_shorts, neighbours_added
from secant.backends.llvm.builder import NATIVE_FLOATS, Function, Index, Pointer, Reg, Variable
from secant.backends.llvm.targets import CACHE_LINE, Target
from secant.base.dtypes import DType, uint8
from secant.base.sizes import ceil_divide

UNROLL = 4  # steps along K in one iteration of the innermost loop
PREFETCH_ROWS = 8  # how far ahead in its own piece of the panel a tile asks for memory

# Vectors across a tile of six rows, by how many vector registers there are. A few are left for the operands.
TILE_VECTORS = {16: 2, 32: 4}

# The same for the tiles of any height: vectors -> the heights, and the share of the peak that such a tile reaches.
FLOAT_TILES = {
    16: {2: ((6, 4, 2), 1.0), 3: ((4, 3, 1), 0.95), 1: ((8, 4, 2), 0.7)},
    32: {4: ((6, 4, 2), 1.0), 3: ((8, 4, 2), 0.95), 2: ((8, 4, 2), 0.9), 1: ((8, 4, 2), 0.7)},
}


@dataclass(frozen=True)
class Tile:
    lanes: int
    vectors: int
    heights: tuple[int, ...] = (6, 4, 2)
    prefetches: int = 2  # cache lines of the next piece of the panel, in each unrolled iteration
    interleaving: int = 1  # elements of K in one step, so that a vector has this many times `lanes`
    in_pairs: bool = False  # whether each int32 of the operands is two int16, whose products are added

    @property
    def rows(self) -> int:
        return self.heights[0]

    @property
    def columns(self) -> int:
        return self.lanes * self.vectors


def tile_for(target: Target, dtype: DType, columns: int) -> Tile:
    """For GEMMs of narrow dtypes: the widest tile of six rows that wastes few lanes on a result this wide."""
    lanes, vectors = target.lanes(dtype), TILE_VECTORS[target.registers]
    while vectors > 1 and -columns % (lanes * vectors) >= max(lanes * vectors // 2, columns // 4):
        vectors //= 2
    return Tile(lanes, vectors)


def float_tile_for(target: Target, dtype: DType, columns: int) -> Tile:
    """The tile that covers a result this wide in the least time."""
    lanes, shapes = target.lanes(dtype), FLOAT_TILES[target.registers]
    vectors = min(shapes, key=lambda vectors: ceil_divide(columns, lanes * vectors) * vectors / shapes[vectors][1])
    return Tile(lanes, vectors, heights=shapes[vectors][0])


def interleaved_tile_for(target: Target, dtype: DType, columns: int, run: int) -> Tile | None:
    """For a left operand whose K lies in runs of this length. None if only one element of it fits in a step."""
    lanes = 1 << (columns - 1).bit_length()
    interleaving = math.gcd(run, max(target.lanes(dtype) // lanes, 1))
    heights, _ = FLOAT_TILES[target.registers][1]
    return Tile(lanes, 1, heights, interleaving=interleaving) if interleaving > 1 else None


def fitted_to_rows(tile: Tile, dtype: DType, rows: int) -> Tile:
    """A block's tiles share the prefetching of the next piece. If they are too few for that, each takes on half."""
    lines = UNROLL * tile.columns * dtype.itemsize // CACHE_LINE
    is_covered = max(ceil_divide(rows, tile.rows), 2) * tile.prefetches >= lines
    return tile if is_covered else replace(tile, prefetches=lines // 2)


class Slab(NamedTuple):
    """A part of K: `runs` runs of `length` steps. The first two strides are the left operand's."""

    runs: Index
    run_stride: Index
    length: Reg
    stride: Index
    panel_stride: Index
    is_first: Reg  # if not, the tile is added to what earlier slabs left
    has_tail: bool = True  # whether the length may be no multiple of UNROLL


def multiply_panel(
    fn: Function,
    tile: Tile,
    *,
    row_at: Callable[[Reg], Pointer],
    rows: Reg,
    panel: Pointer,
    slab: Slab,
    out: tuple[Pointer, Index],
    upcoming: Pointer,
    before_tile: Callable[[Reg, Reg], None] = lambda row, height: None,
) -> None:
    """All the rows by one piece of a panel, tile by tile, while the upcoming piece is prefetched. The last tile may
    overhang, so `row_at` and `out` must reach to the next multiple of the tallest."""
    tiles, (block, block_stride) = ceil_divide(rows, tile.rows), out
    share = slab.runs * slab.length * (tile.columns * panel.dtype.itemsize) // tiles
    step = fn.min(UNROLL * tile.columns * panel.dtype.itemsize // tiles, tile.prefetches * CACHE_LINE)
    row, ahead = Variable(fn.index(0)), Variable(fn.address(upcoming))
    with fn.repeat_while(lambda: row.value < rows):
        done = row.value
        height = _tile_height(fn, tile, rows - done)
        before_tile(done, height)
        for candidate in tile.heights:
            with fn.when(height.equals(candidate)):
                _multiply_tile(
                    fn,
                    tile,
                    rows=[row_at(done + i) for i in range(candidate)],
                    panel=panel,
                    slab=slab,
                    out=(block + done * block_stride, block_stride),
                    prefetch=(fn.pointer(ahead.value, uint8), step),
                )
        row.value = done + height
        ahead.value += share


def _tile_height(fn: Function, tile: Tile, rows_left: Reg) -> Reg:
    """The tallest tile, unless a lower one covers the rest. Two middling tiles beat a tall one and a very low one."""
    tallest, middle, lowest = tile.heights
    is_middle = (rows_left <= middle) | ((rows_left > tallest) & (rows_left <= 2 * middle))
    return fn.select(rows_left <= lowest, lowest, fn.select(is_middle, middle, tallest))


def _multiply_tile(
    fn: Function,
    tile: Tile,
    *,
    rows: Sequence[Pointer],
    panel: Pointer,
    slab: Slab,
    out: tuple[Pointer, Index],
    prefetch: tuple[Pointer, Reg],
) -> None:
    """`prefetch` is this tile's share of the next piece of the panel, and how far to move in each iteration."""
    dtype, lanes, across = panel.dtype, tile.lanes * tile.interleaving, range(tile.vectors)
    totals = [[Variable(fn.constant(0, dtype, lanes)) for _ in across] for _ in rows]
    upcoming, prefetch_step = prefetch
    row_lines = tile.columns * dtype.itemsize // CACHE_LINE
    prefetched = Variable(fn.index(0))

    def add_outer_product(left_offset: Index, right: Pointer) -> None:
        for line in range(row_lines if row_lines > 1 else 0):  # so wide a piece outgrows the nearest cache
            ((right + PREFETCH_ROWS * slab.panel_stride).to(uint8) + line * CACHE_LINE).prefetch(level=1)
        weights = [(right + v * lanes).load(lanes) for v in across]
        for row, row_totals in zip(rows, totals):
            factor = _repeated((row + left_offset).load(tile.interleaving), lanes)
            for total, weight in zip(row_totals, weights):
                if dtype in NATIVE_FLOATS:
                    total.value = factor.intrinsic("fmuladd", weight, total.value).pinned()
                elif tile.in_pairs:
                    total.value = dot_of_shorts(total.value, factor, weight)
                else:
                    total.value += factor * weight

    with nullcontext(0) if same_fixed(slab.runs, 1) else fn.loop(0, slab.runs) as run:
        start, run_panel = run * slab.run_stride, panel + run * slab.length * slab.panel_stride
        unrolled = slab.length & -UNROLL
        with fn.loop(0, unrolled, UNROLL) as k:
            for line in range(tile.prefetches):
                (upcoming + prefetched.value + line * CACHE_LINE).prefetch(level=2)
            prefetched.value += prefetch_step
            for step in range(UNROLL):
                add_outer_product(start + (k + step) * slab.stride, run_panel + (k + step) * slab.panel_stride)
        if slab.has_tail:
            with fn.loop(unrolled, slab.length) as k:
                add_outer_product(start + k * slab.stride, run_panel + k * slab.panel_stride)

    block, block_stride = out
    places = [block + (i * block_stride + v * tile.lanes) for i in range(len(rows)) for v in across]
    sums = [Variable(_column_sums(total.value, tile.lanes)) for row_totals in totals for total in row_totals]
    with fn.when(~slab.is_first):
        for total, place in zip(sums, places):
            total.value += place.load(tile.lanes)
    for total, place in zip(sums, places):
        place.store(total.value)


def _repeated(x: Reg, lanes: int) -> Reg:
    return x.splat(lanes) if x.lanes == 1 else x.shuffle([lane % x.lanes for lane in range(lanes)])


def _column_sums(total: Reg, columns: int) -> Reg:
    while total.lanes > columns:
        total = neighbours_added(total)
    return total
