"""A copy whose source runs along one axis and whose destination runs along another. Elements take four bytes.

for a square block:  for vector in its columns:  for four rows:  turn in registers, and store
"""

from typing import NamedTuple

from secant.backends.cpu.builder import Function, Index, Reg
from secant.backends.cpu.kernels.access import Axis, load, located, vectors
from secant.backends.cpu.kernels.packing import QUAD, turned_quads
from secant.backends.cpu.launch import Memory
from secant.base.sizes import ceil_divide

SIDE = 64


class Transposing(NamedTuple):
    source: Memory
    destination: Memory
    offsets: tuple[Index, Index]
    outer: tuple[Axis, ...]
    rows: Axis  # the source's stride is 1
    columns: Axis  # the destination's stride is 1


def transposing_kernel(fn: Function, copy: Transposing, task: Reg) -> None:
    lanes = fn.module.target.lanes(copy.source.dtype)
    rows, (_, row_stride) = copy.rows
    columns, (column_stride, _) = copy.columns
    down, across = ceil_divide(rows, SIDE), ceil_divide(columns, SIDE)
    source, destination = located(copy.offsets, copy.outer, task // (down * across))
    first_row, first_column = task // across % down * SIDE, task % across * SIDE
    row_stop, column_stop = fn.min(first_row + SIDE, rows), fn.min(first_column + SIDE, columns)
    turned_stop = row_stop - (row_stop - first_row) % QUAD
    for column, present in vectors(fn, first_column, column_stop, lanes):
        lines = [copy.source + (source + fn.min(column + i, columns - 1) * column_stride) for i in range(lanes)]
        out = copy.destination + (destination + column)
        with fn.loop(first_row, turned_stop, QUAD) as row:
            for i, vector in enumerate(turned_quads([line + row for line in lines])):
                (out + (row + i) * row_stride).store(vector, present.mask)
        with fn.loop(turned_stop, row_stop) as row:
            (out + row * row_stride).store(load(fn, lines[0], row, column_stride, present), present.mask)
