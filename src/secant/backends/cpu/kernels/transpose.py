"""A copy whose source runs along one axis and whose destination runs along another. Elements take four or eight bytes.

    for a square block:  for vector in its columns:  for four rows:  transpose in registers, and store

Rows that are a large power of two apart fall in the same sets of the cache, and would evict each other half written.
Such a block is put together in scratch memory, and then copied row by row.
"""

from typing import NamedTuple

from secant.backends.cpu.kernels.access import Axis, load, located, vectors
from secant.backends.cpu.kernels.packing import QUAD, transposed_quads
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Reg
from secant.base.sizes import ceil_divide

SIDE = 64
CROWDED_STRIDE = 1024  # bytes


class Transpose(NamedTuple):
    source: Memory
    destination: Memory
    offsets: tuple[Index, Index]
    outer: tuple[Axis, ...]
    rows: Axis  # the source's stride is 1
    columns: Axis  # the destination's stride is 1


def transpose_kernel(fn: Function, copy: Transpose, task: Reg) -> None:
    dtype = copy.source.dtype
    lanes = max(fn.module.target.lanes(dtype), QUAD)
    rows, (_, row_stride) = copy.rows
    columns, (column_stride, _) = copy.columns
    down, across = ceil_divide(rows, SIDE), ceil_divide(columns, SIDE)
    source, destination = located(copy.offsets, copy.outer, task // (down * across))
    first_row, first_column = task // across % down * SIDE, task % across * SIDE
    height, width = fn.min(SIDE, rows - first_row), fn.min(SIDE, columns - first_column)
    corner = copy.source + (source + first_row + first_column * column_stride)
    out = copy.destination + (destination + first_row * row_stride + first_column)

    is_crowded = (row_stride * dtype.itemsize % CROWDED_STRIDE).equals(0) & (height > 2 * QUAD)
    block = fn.either(is_crowded, fn.scratch(dtype, SIDE * SIDE), out)
    block_stride, transposed = fn.select(is_crowded, SIDE, row_stride), height & -QUAD
    for column, present in vectors(fn, 0, width, lanes):
        lines = [corner + fn.min(column + i, width - 1) * column_stride for i in range(lanes)]
        with fn.loop(0, transposed, QUAD) as row:
            for i, vector in enumerate(transposed_quads([line + row for line in lines])):
                (block + ((row + i) * block_stride + column)).store(vector, present.mask)
        with fn.loop(transposed, height) as row:
            (block + (row * block_stride + column)).store(load(fn, lines[0], row, column_stride, present), present.mask)
    with fn.when(is_crowded), fn.loop(0, height) as row:
        for column, present in vectors(fn, 0, width, lanes):
            (out + (row * row_stride + column)).store((block + (row * SIDE + column)).load(lanes), present.mask)
