"""Packing a product's operand: (batch, depth, columns) becomes (batch, panels, depth, a tile's width).

    for panel:  for k in the task's few rows of the depth:  copy, with zeros past the last column

A transposed operand, whose depth runs along memory, is turned four rows of the depth at a time, in registers.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from secant.backends.cpu.builder import Function, Index, Pointer, Reg
from secant.backends.cpu.kernels.access import Axis, Lanes, first_lanes, load, located, same_fixed
from secant.base.sizes import ceil_divide

QUAD = 4  # shuffles are cheapest within 16 bytes


class Packing(NamedTuple):
    source: Any
    packed: Any
    offset: Index
    batch: tuple[Axis, ...]  # moves the source and the packed copy
    depth: Index
    columns: Index
    strides: tuple[Index, Index]  # the source's, along the depth and the columns
    lanes: int
    width: int
    task_depth: Index
    task_columns: Index


def packing_kernel(fn: Function, packing: Packing, task: Reg) -> None:
    lanes, width, (depth_stride, column_stride) = packing.lanes, packing.width, packing.strides
    down, across = ceil_divide(packing.depth, packing.task_depth), ceil_divide(packing.columns, packing.task_columns)
    source, packed = located([packing.offset, 0], packing.batch, task // (down * across))
    first, first_column = task // across % down * packing.task_depth, task % across * packing.task_columns
    stop = fn.min(first + packing.task_depth, packing.depth)
    is_turned = same_fixed(depth_stride, 1) and packing.source.dtype.itemsize == 4 and lanes % QUAD == 0

    def copy_rows(start: Index, column: Reg, panel: Pointer, is_whole: bool) -> None:
        with fn.loop(start, stop) as k:
            for v in range(0, width, lanes):
                present = Lanes(lanes) if is_whole else first_lanes(fn, packing.columns - column - v, lanes)
                offset = source + k * depth_stride + (column + v) * column_stride
                (panel + (k * width + v)).store(load(fn, packing.source, offset, column_stride, present))

    with fn.loop(first_column, fn.min(first_column + packing.task_columns, packing.columns), width) as column:
        panel, is_whole = packing.packed + (packed + column * packing.depth), column + width <= packing.columns
        with fn.when(is_whole):
            turned = stop - (stop - first) % QUAD if is_turned else first
            if is_turned:
                with fn.loop(0, width, lanes) as v, fn.loop(first, turned, QUAD) as k:
                    lines = [packing.source + (source + (column + v + i) * column_stride + k) for i in range(lanes)]
                    for i, row in enumerate(turned_quads(lines)):
                        (panel + ((k + i) * width + v)).store(row)
            copy_rows(turned, column, panel, is_whole=True)
        with fn.when(~is_whole):
            copy_rows(first, column, panel, is_whole=False)


def turned_quads(lines: Sequence[Pointer]) -> list[Reg]:
    """Four vectors, of which the k-th holds element k of every line."""
    lanes = len(lines)

    def joined(parts: list[Reg]) -> Reg:
        while len(parts) > 1:
            parts = [low.shuffle(range(2 * low.lanes), high) for low, high in zip(parts[::2], parts[1::2])]
        return parts[0]

    def mixed(x: Reg, y: Reg, *pattern: int) -> Reg:
        """The same in each quad; 4 to 7 stand for y's."""
        return x.shuffle([quad + i % QUAD + i // QUAD * lanes for quad in range(0, lanes, QUAD) for i in pattern], y)

    a, b, c, d = (joined([line.load(QUAD) for line in lines[i::QUAD]]) for i in range(QUAD))
    halves = [(mixed(a, b, *pattern), mixed(c, d, *pattern)) for pattern in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [mixed(*pair, *pattern) for pair in halves for pattern in ((0, 1, 4, 5), (2, 3, 6, 7))]
