"""Packing a product's right operand: (batch, depth, columns) becomes (batch, panels, depth, a tile's width).

for panel:  for k in the task's few rows of the depth:  copy, with zeros past the last column
"""

from typing import Any, NamedTuple

from secant.backends.cpu.builder import Function, Index, Reg
from secant.backends.cpu.kernels.access import Axis, load, located, vectors
from secant.base.sizes import ceil_divide


class Packing(NamedTuple):
    source: Any
    packed: Any
    offset: Index
    batch: tuple[Axis, ...]  # moves the source and the packed copy
    depth: Index
    columns: Index
    strides: tuple[Index, Index]  # the source's, along the depth and the columns
    width: int
    task_depth: Index


def packing_kernel(fn: Function, packing: Packing, task: Reg) -> None:
    width, (depth_stride, column_stride) = packing.width, packing.strides
    parts = ceil_divide(packing.depth, packing.task_depth)
    source, packed = located([packing.offset, 0], packing.batch, task // parts)
    first = task % parts * packing.task_depth
    stop = fn.min(first + packing.task_depth, packing.depth)
    for column, lanes in vectors(fn, 0, packing.columns, width):
        with fn.loop(first, stop) as k:
            row = load(fn, packing.source, source + k * depth_stride + column * column_stride, column_stride, lanes)
            (packing.packed + (packed + column * packing.depth + k * width)).store(row)
