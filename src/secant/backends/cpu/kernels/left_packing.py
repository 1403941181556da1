"""Packing a slab of a transposed left operand, whose rows run along memory: it becomes (tiles, K, a tile's rows).

    for a few lines of K:  for tile:  for line:  copy the tile's rows as one vector

In place, each step along K would take the microkernel to another cache line. Packed, a tile reads one run.
"""

from secant.backends.cpu.kernels.access import first_lanes
from secant.backends.cpu.kernels.blocks import MOST_BLOCK_ROWS, PACKED_K
from secant.backends.cpu.kernels.microkernel import Slab, Tile
from secant.backends.llvm.builder import Function, Pointer, Reg
from secant.base.dtypes import int64
from secant.base.sizes import ceil_divide

LINES_AT_ONCE = 16  # of the operand, which all the tiles then share


def pack_left(
    fn: Function, tile: Tile, left: Pointer, row_offsets: Pointer, rows: Reg, slab: Slab
) -> tuple[Pointer, Pointer, Slab]:
    """Gives the packed memory, the offset of each row in it, and the slab as it lies there."""
    lanes = 1 << (tile.rows - 1).bit_length()  # a whole vector is stored, and the next one overwrites its excess
    own = first_lanes(fn, tile.rows, lanes)
    tile_stride, tiles = PACKED_K * tile.rows, ceil_divide(rows, tile.rows)
    packed = fn.scratch(left.dtype, (MOST_BLOCK_ROWS // tile.rows + 1) * tile_stride)
    offsets = fn.scratch(int64, MOST_BLOCK_ROWS + tile.rows)
    with fn.loop(0, rows + tile.rows) as i:
        row = fn.min(i, rows - 1)
        offsets[i] = row // tile.rows * tile_stride + row % tile.rows

    def copy_lines(run: Reg, first: Reg, number: Reg, places: Reg, is_gathered: bool) -> None:
        with fn.loop(first, fn.min(first + LINES_AT_ONCE, slab.length)) as k:
            line = left + (run * slab.run_stride + k * slab.stride)
            (line + (places.lane(0) + LINES_AT_ONCE * slab.stride)).prefetch(level=2)
            vector = line.gather(places) if is_gathered else (line + places.lane(0)).load(*own)
            (packed + (number * tile_stride + (run * slab.length + k) * tile.rows)).store(vector)

    with fn.loop(0, slab.runs) as run, fn.loop(0, slab.length, LINES_AT_ONCE) as first, fn.loop(0, tiles) as number:
        places = (row_offsets + number * tile.rows).load(lanes)
        is_apart = (places - places.lane(0).splat(lanes)).differs(fn.vector(range(lanes), int64))
        is_scattered = (is_apart & own.mask).any()
        for is_gathered in (False, True):
            with fn.when(is_scattered.equals(is_gathered)):
                copy_lines(run, first, number, places, is_gathered)
    return packed, offsets, slab._replace(runs=1, length=slab.runs * slab.length, stride=tile.rows)
