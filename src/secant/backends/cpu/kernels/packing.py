"""Packing a GEMM's right operand: (batch, K, columns) becomes (batch, panels, K, a tile's width).

    for panel:  for k in the task's few rows:  copy, with zeros past the last column

A transposed operand, whose K runs along memory, is transposed back four rows at a time, in registers.
"""

from collections.abc import Sequence
from typing import NamedTuple

from secant.backends.cpu.kernels.access import Axis, Lanes, first_lanes, load, located, same_fixed
from secant.backends.cpu.kernels.loops import converted
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, joined
from secant.backends.llvm.targets import CACHE_LINE
from secant.base.dtypes import DType, uint16, uint32
from secant.base.sizes import ceil_divide

QUAD = 4  # shuffles are cheapest within 16 bytes


class Packing(NamedTuple):
    source: Memory
    packed: Memory
    offset: Index
    batch: tuple[Axis, ...]  # moves the source and the packed copy
    k_size: Index
    columns: Index
    strides: tuple[Index, Index]  # the source's, along K and the columns
    lanes: int
    width: int
    task_k: Index
    task_columns: Index


def packing_kernel(fn: Function, packing: Packing, task: Reg) -> None:
    width, (k_stride, column_stride) = packing.width, packing.strides
    down, across = ceil_divide(packing.k_size, packing.task_k), ceil_divide(packing.columns, packing.task_columns)
    source, packed = located([packing.offset, 0], packing.batch, task // (down * across))
    first, first_column = task // across % down * packing.task_k, task % across * packing.task_columns
    k_size = fn.min(packing.task_k, packing.k_size - first)
    with fn.loop(first_column, fn.min(first_column + packing.task_columns, packing.columns), width) as column:
        piece = Piece(packing.source + (source + first * k_stride + column * column_stride), packing.strides, k_size)
        panel = packing.packed + (packed + column * packing.k_size + first * width)
        pack_piece(fn, piece, packing.columns - column, panel, packing.lanes, width)


class Piece(NamedTuple):
    """Some rows of one panel, as they lie in the operand."""

    start: Pointer
    strides: tuple[Index, Index]
    k_size: Reg


def pack_piece(fn: Function, piece: Piece, columns_left: Reg, panel: Pointer, lanes: int, width: int) -> None:
    """16-bit floats are widened on the way if the panel is float32."""
    start, (k_stride, column_stride), k_size = piece

    def copy_rows(first: Index, is_whole: bool) -> None:
        with fn.loop(first, k_size) as k:
            for v in range(0, width, lanes):
                present = Lanes(lanes) if is_whole else first_lanes(fn, columns_left - v, lanes)
                row = load(fn, start, k * k_stride + v * column_stride, column_stride, present)
                (panel + (k * width + v)).store(converted(row, panel.dtype))

    with fn.when(columns_left >= width):
        transposed: Index = 0
        if same_fixed(k_stride, 1) and panel.dtype.itemsize == 4 and lanes % QUAD == 0:
            is_narrow = start.dtype != panel.dtype  # then pairs are transposed as one word
            step = 2 * QUAD if is_narrow else QUAD
            transposed = k_size & -step
            with fn.loop(0, width, lanes) as v, fn.loop(0, transposed, step) as k:
                lines = [start + ((v + i) * column_stride + k) for i in range(lanes)]
                rows = transposed_quads([line.to(uint32) for line in lines] if is_narrow else lines)
                rows = [half for words in rows for half in _halves(words, start.dtype)] if is_narrow else rows
                for i, row in enumerate(rows):
                    (panel + ((k + i) * width + v)).store(converted(row, panel.dtype))
        copy_rows(transposed, is_whole=True)
    with fn.when(columns_left < width):
        copy_rows(0, is_whole=False)


def _halves(words: Reg, dtype: DType) -> list[Reg]:
    """The two 16-bit floats of each 32-bit lane."""
    return [part.cast("trunc", uint16).cast("bitcast", dtype) for part in (words, words >> 16)]


def prefetch_piece(fn: Function, piece: Piece, width: int, first: Reg, stop: Reg) -> None:
    """Ask for a stretch of its rows, ahead of `pack_piece`."""
    start, (k_stride, column_stride), k_size = piece
    line = CACHE_LINE // start.dtype.itemsize
    k_step, column_step = (line, 1) if same_fixed(k_stride, 1) else (1, line)
    with fn.loop(first & -k_step, fn.min(stop, k_size) & -k_step, k_step) as k:
        for column in range(0, width, column_step):
            (start + (k * k_stride + column * column_stride)).prefetch(level=2)


def transposed_quads(lines: Sequence[Pointer]) -> list[Reg]:
    """Four vectors, of which the k-th holds element k of every line."""
    return transposed_in_quads(*(joined([line.load(QUAD) for line in lines[i::QUAD]]) for i in range(QUAD)))


def transposed_in_quads(a: Reg, b: Reg, c: Reg, d: Reg) -> list[Reg]:
    """Each four lanes of the four vectors, as a matrix, transposed."""
    lanes = a.lanes

    def mixed(x: Reg, y: Reg, *pattern: int) -> Reg:
        """The same in each quad; 4 to 7 stand for y's."""
        return x.shuffle([quad + i % QUAD + i // QUAD * lanes for quad in range(0, lanes, QUAD) for i in pattern], y)

    halves = [(mixed(a, b, *pattern), mixed(c, d, *pattern)) for pattern in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [mixed(*pair, *pattern) for pair in halves for pattern in ((0, 1, 4, 5), (2, 3, 6, 7))]
