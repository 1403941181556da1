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

If the epilogue would only copy, a block of whole tiles is summed in the result itself.
"""

from collections.abc import Iterator
from typing import NamedTuple

from secant.backends.cpu.kernels.access import Axis, count_of, located, positions, same_fixed
from secant.backends.cpu.kernels.blocks import (
    BLOCK_BYTES,
    MOST_BLOCK_ROWS,
    PACKED_DEPTH,
    SLAB_DEPTH,
    Destination,
    extent_of,
)
from secant.backends.cpu.kernels.left_packing import pack_left
from secant.backends.cpu.kernels.microkernel import UNROLL, Slab, Tile, multiply_panel
from secant.backends.cpu.kernels.packing import Piece, pack_piece, prefetch_piece
from secant.backends.cpu.runtime.interrupts import leave_if_interrupted
from secant.backends.cpu.runtime.launch import Memory, Routine
from secant.backends.llvm.builder import Function, Index, Pointer, Reg
from secant.base.dtypes import int64
from secant.base.sizes import ceil_divide, rounded_up

LONG_DEPTH = 1 << 14


class Product(NamedTuple):
    tile: Tile
    left: Memory
    right: Memory
    offsets: tuple[Index, ...]  # of left and right, and the result's first row and column
    batch: tuple[Axis, ...]  # moves those four
    rows: tuple[Axis, ...]  # moves left, as the depth's axes do
    depth: tuple[Axis, ...]  # at least two; the last is the run that the innermost loop walks
    columns: Index
    right_strides: tuple[Index, Index]  # along the depth, and to the next panel or, if it is unpacked, column
    block_rows: Index
    block_columns: Index
    destination: Destination
    epilogue: Routine
    prefetch: Routine  # asks for the epilogue's memory
    prefetches: Index  # whether that is worth a call for each tile
    has_tail: bool  # whether the run may be no multiple of UNROLL
    packs_left: bool
    packs_right: bool


def product_kernel(fn: Function, product: Product, task: Reg) -> None:
    block = _Block(fn, product, task)
    for start, slab, depth_before in _slabs(fn, product):
        leave_if_interrupted(fn, depth_before >= LONG_DEPTH)
        left, row_offsets = product.left + start, block.row_offsets
        if product.packs_left:
            left, row_offsets, slab = pack_left(fn, product.tile, left, row_offsets, block.rows, slab)
        block.add_slab(left, row_offsets, slab, depth_before)
    with fn.when(~block.sums.are_in_place):
        product.epilogue(block.sums.start, block.sums.stride, block.top, block.rows, block.leftmost, block.columns)


class _Block:
    """One task's part of the result, and where its rows and its panels lie."""

    def __init__(self, fn: Function, product: Product, task: Reg) -> None:
        self._fn, self._product, tile = fn, product, product.tile
        result, size = (count_of(fn, product.rows), product.columns), (product.block_rows, product.block_columns)
        # The gradient of a layer's weight is dealt out by its outputs, as the layer was, so that each thread updates
        # the weights in its own cache.
        extent = extent_of(fn, task, result, size, always_by_rows=product.packs_left)
        left, right, result_row, result_column = located(product.offsets, product.batch, extent.matrix)
        self.rows, self.columns = extent.rows, extent.columns
        self.top, self.leftmost = result_row + extent.first_row, result_column + extent.first_column
        self.row_offsets = self._offsets_of_rows(left, extent.first_row)
        scratch = fn.scratch(product.left.dtype, BLOCK_BYTES // product.left.dtype.itemsize)
        is_whole = (self.rows % tile.rows).equals(0) & (self.columns % tile.columns).equals(0)
        self.sums = product.destination.sums(self.top, self.leftmost, is_whole, scratch, product.block_columns)

        self._depth_stride, across = product.right_strides
        self._panel_stride = across * tile.columns if product.packs_right else across
        self._first_panel = product.right + (right + extent.first_column // tile.columns * self._panel_stride)
        self._panels, self._depth = ceil_divide(self.columns, tile.columns), count_of(fn, product.depth)
        self._packed = fn.scratch(product.right.dtype, PACKED_DEPTH * tile.columns if product.packs_right else 1)

    def _offsets_of_rows(self, start: Index, first_row: Reg) -> Pointer:
        """In the left operand. A last tile that overhangs repeats the last row."""
        overhang = 2 * self._product.tile.rows
        offsets = self._fn.scratch(int64, MOST_BLOCK_ROWS + overhang)
        for i, (offset,) in positions(self._fn, [start], self._product.rows, first_row, self.rows):
            offsets[i] = offset
        (offsets + self.rows).store(offsets[self.rows - 1].splat(overhang))
        return offsets

    def add_slab(self, left: Pointer, row_offsets: Pointer, slab: Slab, depth_before: Reg) -> None:
        fn, product, tile = self._fn, self._product, self._product.tile
        slab_depth = slab.runs * slab.length
        share = ceil_divide(slab_depth, self.rows)  # of the upcoming piece's depth, which each row prefetches
        is_last = depth_before + slab_depth >= self._depth

        with fn.loop(0, self._panels) as panel:
            column = panel * tile.columns
            piece = self._first_panel + self._piece_offset(panel, depth_before)
            upcoming = self._upcoming_piece(panel, depth_before, slab_depth, is_last)
            if product.packs_right:
                unpacked = Piece(piece, product.right_strides, slab_depth)
                pack_piece(fn, unpacked, self.columns - column, self._packed, tile.lanes, tile.columns)

            def prefetch(row: Reg, height: Reg) -> None:
                if product.packs_right:
                    next_piece = unpacked._replace(start=upcoming)
                    prefetch_piece(fn, next_piece, tile.columns, row * share, (row + height) * share)
                with fn.when(is_last & (product.prefetches > 0)):
                    product.prefetch(self.top + row, height, self.leftmost + column, tile.columns)

            multiply_panel(
                fn,
                tile,
                row_at=lambda i: left + row_offsets[i],
                rows=self.rows,
                panel=self._packed if product.packs_right else piece,
                slab=slab,
                out=(self.sums.start + column, self.sums.stride),
                upcoming=self._packed if product.packs_right else upcoming,
                before_tile=prefetch,
            )

    def _piece_offset(self, panel: Reg, depth_before: Reg) -> Reg:
        return panel * self._panel_stride + depth_before * self._depth_stride

    def _upcoming_piece(self, panel: Reg, depth_before: Reg, slab_depth: Reg, is_last_slab: Reg) -> Pointer:
        """It is in the next panel, the next slab or the next task."""
        next_task, next_slab = self._panels * self._panel_stride, (depth_before + slab_depth) * self._depth_stride
        later = self._fn.select(is_last_slab, next_task, next_slab)
        has_next_panel, next_panel = panel + 1 < self._panels, self._piece_offset(panel + 1, depth_before)
        return self._first_panel + self._fn.select(has_next_panel, next_panel, later)


def _slabs(fn: Function, product: Product) -> Iterator[tuple[Index, Slab, Reg]]:
    """Loop over the depth in slabs: parts of a long run, or several short runs. Gives left's offset, the slab, and
    how much depth came before it. An empty depth still has one slab, which writes the zeros."""
    *outer, runs, run = product.depth
    deepest = SLAB_DEPTH[fn.module.target.vector_bytes]
    length = fn.max(_balanced(fn, run.size, deepest, multiple=UNROLL), 1)
    most_runs = fn.max(deepest // fn.max(run.size, 1), 1)
    together = fn.max(_balanced(fn, runs.size, most_runs, multiple=1), 1)
    outer_count = count_of(fn, outer)
    run_count = fn.select(outer_count > 0, runs.size, 0)
    with (
        fn.loop(0, fn.max(outer_count, 1)) as index,
        fn.loop(0, fn.max(run_count, 1), together) as first_run,
        fn.loop(0, fn.max(run.size, 1), length) as first,
    ):
        within = first_run * runs.strides[0] + first * run.strides[0]
        (start,) = located([within], [axis._replace(size=fn.max(axis.size, 1)) for axis in outer], index)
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
    return rounded_up(ceil_divide(total, parts), multiple)
