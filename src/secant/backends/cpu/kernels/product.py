"""Matmul and convolution: one driver round one microkernel, after BLIS (Van Zee and van de Geijn, 2015).

The left operand is read where it lies. Its rows may span several axes (the pixels of a convolution) and so may its
depth (the window, then the channels), so a convolution needs no im2col buffer. The right operand is in panels of one
tile's width. A task computes one block of the result in scratch, then hands it to the epilogue:

    for a slab of the depth:                     the order of each sum depends only on the depth
        if the left operand is transposed:  pack it
        for panel in the block's columns:        this piece of the panel stays in the nearest cache
            if no other task needs the piece:  pack it
            for tile in the block's rows:
                microkernel                      which also prefetches the next piece, and the epilogue's operands
    epilogue(block)
"""

from typing import Any, NamedTuple

from secant.backends.cpu.builder import Function, Index, Pointer, Reg
from secant.backends.cpu.kernels.access import Axis, count_of, located, positions, same_fixed
from secant.backends.cpu.kernels.microkernel import CACHE_LINE, UNROLL, Slab, Tile, multiply_panel
from secant.backends.cpu.kernels.packing import Piece, pack_piece
from secant.base.dtypes import int64
from secant.base.sizes import ceil_divide

BLOCK_BYTES = 64 << 10
MOST_BLOCK_ROWS = 192
SLAB_DEPTH = 512
LINES_AT_ONCE = 16  # of a transposed operand, which all the tiles then share


class Product(NamedTuple):
    tile: Tile
    left: Any
    right: Any
    offsets: tuple[Index, ...]  # of left and right, and the result's first row and column
    batch: tuple[Axis, ...]  # moves those four
    rows: tuple[Axis, ...]  # moves left, as the depth's axes do
    depth: tuple[Axis, ...]  # at least two; the last is the run that the innermost loop walks
    columns: Index
    right_strides: tuple[Index, Index]  # along the depth, and to the next panel or, if it is unpacked, column
    block_rows: Index
    block_columns: Index
    epilogue: Any
    prefetch: Any  # asks for the epilogue's memory
    prefetches: Index  # whether that is worth a call for each tile
    has_tail: bool  # whether the run may be no multiple of UNROLL
    packs_left: bool
    packs_right: bool


def product_kernel(fn: Function, product: Product, task: Reg) -> None:
    tile, (depth_stride, across_stride) = product.tile, product.right_strides
    all_rows = count_of(fn, product.rows)
    down, across = ceil_divide(all_rows, product.block_rows), ceil_divide(product.columns, product.block_columns)
    left, right, result_row, result_column = located(product.offsets, product.batch, task // (down * across))
    # Neighbouring tasks, which one thread takes, share their piece of the larger operand. The gradient of a layer's
    # weight is dealt out by its outputs, as the layer was, so that each thread updates the weights in its own cache.
    place, by_rows = task % (down * across), (all_rows > product.columns) | product.packs_left
    first_row = fn.select(by_rows, place // across, place % down) * product.block_rows
    first_column = fn.select(by_rows, place % across, place // down) * product.block_columns
    rows = fn.min(product.block_rows, all_rows - first_row)
    columns = fn.min(product.block_columns, product.columns - first_column)

    top, leftmost = result_row + first_row, result_column + first_column

    # A last tile that overhangs repeats the last row.
    row_offsets = fn.scratch(int64, MOST_BLOCK_ROWS + 2 * tile.rows)
    for i, (offset,) in positions(fn, [left], product.rows, first_row, rows):
        row_offsets[i] = offset
    (row_offsets + rows).store(row_offsets[rows - 1].splat(2 * tile.rows))
    block = fn.scratch(product.left.dtype, BLOCK_BYTES // product.left.dtype.itemsize)
    panel_stride = across_stride * tile.columns if product.packs_right else across_stride
    first_panel = product.right + (right + first_column // tile.columns * panel_stride)
    panels, all_depth = ceil_divide(columns, tile.columns), count_of(fn, product.depth)
    packed = fn.scratch(product.right.dtype, (SLAB_DEPTH + 8) * tile.columns if product.packs_right else 1)

    def add_slab(source: Pointer, offsets: Pointer, slab: Slab, depth: Reg) -> None:
        slab_depth = slab.runs * slab.length
        depth_a_row = ceil_divide(slab_depth, rows)
        is_last = depth + slab_depth >= all_depth
        with fn.loop(0, panels) as number:
            column, piece = number * tile.columns, first_panel + (number * panel_stride + depth * depth_stride)
            # The next piece is in the next panel, the next slab or the next task.
            later = fn.select(is_last, panels * panel_stride, (depth + slab_depth) * depth_stride)
            upcoming = first_panel + fn.select(
                number + 1 < panels, (number + 1) * panel_stride + depth * depth_stride, later
            )
            if product.packs_right:
                unpacked = Piece(piece, product.right_strides, slab_depth)
                pack_piece(fn, unpacked, columns - column, packed, tile.lanes, tile.columns)

            def prefetch(row: Reg, height: Reg) -> None:
                if product.packs_right:
                    _prefetch_share(
                        fn,
                        unpacked._replace(start=upcoming),
                        tile.columns,
                        row * depth_a_row,
                        (row + height) * depth_a_row,
                    )
                with fn.when(is_last & (product.prefetches > 0)):
                    product.prefetch(top + row, height, leftmost + column, tile.columns)

            multiply_panel(
                fn,
                tile,
                row_at=lambda i: source + offsets[i],
                rows=rows,
                panel=packed if product.packs_right else piece,
                slab=slab,
                out=(block + column, product.block_columns),
                upcoming=packed if product.packs_right else upcoming,
                before_tile=prefetch,
            )

    for start, slab, depth in _slabs(fn, product):
        if product.packs_left:
            add_slab(*_packed_left(fn, tile, product.left + start, row_offsets, rows, slab), depth)
        else:
            add_slab(product.left + start, row_offsets, slab, depth)
    product.epilogue(block, product.block_columns, top, rows, leftmost, columns)


def _packed_left(
    fn: Function, tile: Tile, left: Pointer, row_offsets: Pointer, rows: Reg, slab: Slab
) -> tuple[Pointer, Pointer, Slab]:
    """A slab of a transposed operand, copied so that each tile reads one run: (tiles, depth, a tile's rows).
    Gives that memory, the offset of each row in it, and the slab as it lies there."""
    lanes = 1 << (tile.rows - 1).bit_length()  # a whole vector is copied, and the next one overwrites its excess
    tile_stride, tiles = (SLAB_DEPTH + 8) * tile.rows, ceil_divide(rows, tile.rows)
    packed = fn.scratch(left.dtype, (MOST_BLOCK_ROWS // tile.rows + 1) * tile_stride)
    offsets = fn.scratch(int64, MOST_BLOCK_ROWS + tile.rows)
    with fn.loop(0, rows + tile.rows) as i:
        row = fn.min(i, rows - 1)
        offsets[i] = row // tile.rows * tile_stride + row % tile.rows
    with fn.loop(0, slab.runs) as run, fn.loop(0, slab.length, LINES_AT_ONCE) as first, fn.loop(0, tiles) as t:
        places = (row_offsets + t * tile.rows).load(lanes)
        is_scattered = (places - places.lane(0).splat(lanes)).differs(fn.vector(range(lanes), int64)).any()
        for is_gathered in (False, True):
            with (
                fn.when(is_scattered.equals(is_gathered)),
                fn.loop(first, fn.min(first + LINES_AT_ONCE, slab.length)) as k,
            ):
                line = left + (run * slab.run_stride + k * slab.stride)
                (line + (places.lane(0) + LINES_AT_ONCE * slab.stride)).prefetch(level=2)
                vector = line.gather(places) if is_gathered else (line + places.lane(0)).load(lanes)
                (packed + (t * tile_stride + (run * slab.length + k) * tile.rows)).store(vector)
    return packed, offsets, slab._replace(runs=1, length=slab.runs * slab.length, stride=tile.rows)


def _slabs(fn: Function, product: Product) -> Any:
    """Loop over the depth in slabs: parts of a long run, or several short runs. Gives left's offset, the slab, and
    how much depth came before it. An empty depth still has one slab, which writes the zeros."""
    *outer, runs, run = product.depth
    length = fn.max(_balanced(fn, run.size, SLAB_DEPTH, multiple=UNROLL), 1)
    together = fn.max(_balanced(fn, runs.size, fn.max(SLAB_DEPTH // fn.max(run.size, 1), 1), multiple=1), 1)
    outer_count = count_of(fn, outer)
    run_count = fn.select(outer_count > 0, runs.size, 0)
    with (
        fn.loop(0, fn.max(outer_count, 1)) as index,
        fn.loop(0, fn.max(run_count, 1), together) as first_run,
        fn.loop(0, fn.max(run.size, 1), length) as first,
    ):
        (start,) = located(
            [first_run * runs.strides[0] + first * run.strides[0]],
            [a._replace(size=fn.max(a.size, 1)) for a in outer],
            index,
        )
        before = (index * runs.size + first_run) * run.size + first
        slab = Slab(
            runs=1 if same_fixed(runs.size, 1) else fn.min(together, run_count - first_run),
            run_stride=runs.strides[0],
            length=fn.min(length, run.size - first),
            stride=run.strides[0],
            panel_stride=product.tile.columns if product.packs_right else product.right_strides[0],
            is_first=before.equals(0),
            has_tail=product.has_tail,
        )
        yield start, slab, before


def _balanced(fn: Function, total: Index, most: Index, multiple: int) -> Reg:
    """The size of equal parts of at most `most`."""
    parts = fn.max(ceil_divide(total, most), 1)
    return ceil_divide(ceil_divide(total, parts), multiple) * multiple


def _prefetch_share(fn: Function, piece: Piece, width: int, first: Reg, stop: Reg) -> None:
    """A stretch of the depth of an unpacked piece."""
    start, (depth_stride, column_stride), depth = piece
    line = CACHE_LINE // start.dtype.itemsize
    depth_step, column_step = (line, 1) if same_fixed(depth_stride, 1) else (1, line)
    with fn.loop(first & -depth_step, fn.min(stop, depth) & -depth_step, depth_step) as k:
        for column in range(0, width, column_step):
            (start + (k * depth_stride + column * column_stride)).prefetch(level=2)
