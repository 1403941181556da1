"""Matmul and convolution: one driver around one microkernel, after BLIS (Van Zee and van de Geijn, 2015).

The left operand is read where it lies. Its rows may span several axes (the pixels of a convolution) and so may its
reduction dimension K (the window, then the channels), so a convolution needs no im2col buffer. The right operand is
in panels of one tile's width. A task computes one block of the result in scratch, then hands it to the epilogue:

    for a slab of K:                             the order of each sum depends only on K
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
    LONG_RUN,
    LONG_RUN_SLAB_K,
    MOST_BLOCK_ROWS,
    PACKED_K,
    SLAB_K,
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


class Gemm(NamedTuple):
    tile: Tile
    left: Memory
    right: Memory
    offsets: tuple[Index, ...]  # of left and right, and the result's first row and column
    batch: tuple[Axis, ...]  # moves those four
    rows: tuple[Axis, ...]  # moves left, as K's axes do
    k_size: tuple[Axis, ...]  # at least two; the last is the run that the innermost loop walks
    columns: Index
    right_strides: tuple[Index, Index]  # along K, and to the next panel or, if it is unpacked, column
    block_rows: Index
    block_columns: Index
    destination: Destination
    epilogue: Routine
    prefetch: Routine  # asks for the epilogue's memory
    prefetches: Index  # whether that is worth a call for each tile
    has_tail: bool  # whether the run may be no multiple of UNROLL
    packs_left: bool
    packs_right: bool


def gemm_kernel(fn: Function, gemm: Gemm, task: Reg) -> None:
    block = _Block(fn, gemm, task)
    for start, slab, k_before in _slabs(fn, gemm):
        leave_if_interrupted(fn, k_before >= LONG_DEPTH)
        left, row_offsets = gemm.left + start, block.row_offsets
        if gemm.packs_left:
            left, row_offsets, slab = pack_left(fn, gemm.tile, left, row_offsets, block.rows, slab)
        block.add_slab(left, row_offsets, slab, k_before)
    with fn.when(block.sums.need_epilogue):
        gemm.epilogue(block.sums.start, block.sums.stride, block.top, block.rows, block.leftmost, block.columns)


class _Block:
    """One task's part of the result, and where its rows and its panels lie."""

    def __init__(self, fn: Function, gemm: Gemm, task: Reg) -> None:
        self._fn, self._product, tile = fn, gemm, gemm.tile
        result, size = (count_of(fn, gemm.rows), gemm.columns), (gemm.block_rows, gemm.block_columns)
        # The gradient of a layer's weight is split by its outputs, as the layer was, so that each thread updates
        # the weights in its own cache.
        extent = extent_of(fn, task, result, size, always_by_rows=gemm.packs_left)
        left, right, result_row, result_column = located(gemm.offsets, gemm.batch, extent.matrix)
        self.rows, self.columns = extent.rows, extent.columns
        self.top, self.leftmost = result_row + extent.first_row, result_column + extent.first_column
        self.row_offsets = self._offsets_of_rows(left, extent.first_row)
        scratch = fn.scratch(gemm.left.dtype, BLOCK_BYTES // gemm.left.dtype.itemsize)
        is_whole = (self.rows % tile.rows).equals(0) & (self.columns % tile.columns).equals(0)
        self.sums = gemm.destination.sums(self.top, self.leftmost, is_whole, scratch, gemm.block_columns)

        self._depth_stride, across = gemm.right_strides
        self._panel_stride = across * tile.columns if gemm.packs_right else across
        self._first_panel = gemm.right + (right + extent.first_column // tile.columns * self._panel_stride)
        self._panels, self._depth = ceil_divide(self.columns, tile.columns), count_of(fn, gemm.k_size)
        self._packed = fn.scratch(gemm.left.dtype, PACKED_K * tile.columns if gemm.packs_right else 1)

    def _offsets_of_rows(self, start: Index, first_row: Reg) -> Pointer:
        """In the left operand. A last tile that overhangs repeats the last row."""
        overhang = 2 * self._product.tile.rows
        offsets = self._fn.scratch(int64, MOST_BLOCK_ROWS + overhang)
        for i, (offset,) in positions(self._fn, [start], self._product.rows, first_row, self.rows):
            offsets[i] = offset
        (offsets + self.rows).store(offsets[self.rows - 1].splat(overhang))
        return offsets

    def add_slab(self, left: Pointer, row_offsets: Pointer, slab: Slab, k_before: Reg) -> None:
        fn, gemm, tile = self._fn, self._product, self._product.tile
        slab_k = slab.runs * slab.length
        share = ceil_divide(slab_k, self.rows)  # of the upcoming piece's K, which each row prefetches
        is_last = k_before + slab_k >= self._depth

        with fn.loop(0, self._panels) as panel:
            column = panel * tile.columns
            piece = self._first_panel + self._piece_offset(panel, k_before)
            upcoming = self._upcoming_piece(panel, k_before, slab_k, is_last)
            if gemm.packs_right:
                unpacked = Piece(piece, gemm.right_strides, slab_k)
                pack_piece(fn, unpacked, self.columns - column, self._packed, tile.lanes, tile.columns)

            def prefetch(row: Reg, height: Reg) -> None:
                if gemm.packs_right:
                    next_piece = unpacked._replace(start=upcoming)
                    prefetch_piece(fn, next_piece, tile.columns, row * share, (row + height) * share)
                with fn.when(is_last & (gemm.prefetches > 0)):
                    gemm.prefetch(self.top + row, height, self.leftmost + column, tile.columns)

            multiply_panel(
                fn,
                tile,
                row_at=lambda i: left + row_offsets[i],
                rows=self.rows,
                panel=self._packed if gemm.packs_right else piece,
                slab=slab,
                out=(self.sums.start + column, self.sums.stride),
                upcoming=self._packed if gemm.packs_right else upcoming,
                before_tile=prefetch,
            )

    def _piece_offset(self, panel: Reg, k_before: Reg) -> Reg:
        return panel * self._panel_stride + k_before * self._depth_stride

    def _upcoming_piece(self, panel: Reg, k_before: Reg, slab_k: Reg, is_last_slab: Reg) -> Pointer:
        """It is in the next panel, the next slab or the next task."""
        next_task, next_slab = self._panels * self._panel_stride, (k_before + slab_k) * self._depth_stride
        later = self._fn.select(is_last_slab, next_task, next_slab)
        has_next_panel, next_panel = panel + 1 < self._panels, self._piece_offset(panel + 1, k_before)
        return self._first_panel + self._fn.select(has_next_panel, next_panel, later)


def _slabs(fn: Function, gemm: Gemm) -> Iterator[tuple[Index, Slab, Reg]]:
    """Loop over K in slabs: parts of a long run, or several short runs. Gives left's offset, the slab, and
    how much of K came before it. A K of 0 still has one slab, which writes the zeros."""
    *outer, runs, run = gemm.k_size
    deepest, length = slab_sizes(fn, run.size)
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
            panel_stride=gemm.tile.columns if gemm.packs_right else gemm.right_strides[0],
            is_first=before.equals(0),
            has_tail=gemm.has_tail,
        )
        yield start, slab, before


def slab_sizes(fn: Function, run: Index) -> tuple[Reg, Reg]:
    """For K in runs of this length: the most of K in a slab, and the most of one run."""
    deepest = fn.select(fn.index(run) > LONG_RUN, LONG_RUN_SLAB_K, SLAB_K[fn.module.target.vector_bytes])
    return deepest, fn.max(_balanced(fn, run, deepest, multiple=UNROLL), 1)


def _balanced(fn: Function, total: Index, most: Index, multiple: int) -> Reg:
    """The size of equal parts of at most `most`."""
    parts = fn.max(ceil_divide(total, most), 1)
    return rounded_up(ceil_divide(total, parts), multiple)
