"""Matmul, convolution and its filter gradient, each described to the one product kernel as strided axes."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from secant.backends.cpu.kernels.access import Axis, inner_stride, single_axis
from secant.backends.cpu.kernels.microkernel import UNROLL, Tile, float_tile_for
from secant.backends.cpu.kernels.packing import Packing, packing_kernel
from secant.backends.cpu.kernels.product import BLOCK_BYTES, MOST_BLOCK_ROWS, Product, product_kernel
from secant.backends.cpu.launch import Computed, Fixed, Launch
from secant.backends.cpu.lower_few_rows import launch_by_rows
from secant.backends.cpu.lower_loops import TASK_ELEMENTS, epilogue_of, prefetcher_for
from secant.backends.cpu.lowering import Lowering
from secant.base.config import config
from secant.base.sizes import Shape, Size, ceil_divide, hint, is_one, product, same
from secant.compiler.fusion import Group
from secant.compiler.views import Buffer, View, dense_strides, merged_axes
from secant.core.registry import kernels
from secant.primitives.convolution import Geometry

FEW_ROWS = 12  # no more rows than this read the right operand too seldom for packing to pay
MANY_COLUMNS = 64  # so many read a transposed left operand often enough for packing to pay

# What a block costs beyond its arithmetic, in multiply-adds: for each operand element that it fetches, and once.
FETCH_COST = 6
TASK_COST = 20_000
LEFT_PACKING_COST, RIGHT_PACKING_COST = 20, 6  # in fetches, where the task itself packs the operand


@kernels.register(("cpu", "matmul"))
def lower_matmul(lowering: Lowering, group: Group, x: View, y: View) -> None:
    batch = group.shape[:-2]
    x = lowering.in_memory(x).broadcast((*batch, *x.shape[-2:]))
    y = lowering.in_memory(y).broadcast((*batch, *y.shape[-2:]))
    # Trailing batch axes along which the right operand stands still are just more rows.
    moving = max((axis + 1 for axis in range(len(batch)) if not same(y.strides[axis], 0)), default=0)
    outer = x.shape[:moving]
    result_rows = [stride * product(x.shape[moving:-1]) for stride in dense_strides(outer)]
    steps = [(x.strides[axis], result_rows[axis], 0) for axis in range(moving)]
    right = replace(y, shape=(*outer, *y.shape[-2:]), strides=(*y.strides[:moving], *y.strides[-2:]))
    axes = range(moving, len(batch) + 1), [[len(batch) + 1]]
    launch_by_rows(lowering, group, x, right, in_tiles=lambda: _launch(lowering, group, x, *axes, right, steps))


@kernels.register(("cpu", "conv"))
def lower_conv(lowering: Lowering, group: Group, x: View, filters: View, geometry: Geometry) -> None:
    *window, width, out_channels = filters.shape
    rank, groups, depth = len(window), geometry.groups, product(filters.shape[:-1])
    patches, taps = patches_of(lowering, x, tuple(window), geometry), range(rank + 1, 2 * rank + 1)
    right = lowering.reshaped(filters, (depth, groups, out_channels // groups)).transposed((1, 0, 2))
    left = replace(patches, shape=(*patches.shape[:-1], width))
    steps = [(width, 0, out_channels // groups)]
    depth_axes = [*_apart(taps[:-1]), [*taps[-1:], 2 * rank + 1]]  # a row of the window and its channels are one run
    _launch(lowering, group, left, range(rank + 1), depth_axes, right, steps)


@kernels.register(("cpu", "conv_filter_gradient"))
def lower_filter_gradient(
    lowering: Lowering, group: Group, x: View, dy: View, geometry: Geometry, window: Shape
) -> None:
    """The convolution's left operand, transposed: the window's elements are the rows and the pixels are the depth."""
    rank, groups, (width, out_channels) = len(window), geometry.groups, group.shape[-2:]
    patches = patches_of(lowering, x, window, geometry)
    right = lowering.reshaped(dy, (product(dy.shape[:-1]), groups, out_channels // groups)).transposed((1, 0, 2))
    left = replace(patches, shape=(*patches.shape[:-1], width))
    steps = [(width, 0, out_channels // groups)]
    _launch(lowering, group, left, range(rank + 1, 2 * rank + 2), _apart(range(rank + 1)), right, steps)


def _apart(axes: Sequence[int]) -> list[list[int]]:
    """Axes of the depth that must not merge. Whether they could is not always known, and it would reorder the sums."""
    return [[axis] for axis in axes]


def channels_last(lowering: Lowering, x: View) -> View:
    return x if x.buffer is not None and (same(x.strides[-1], 1) or is_one(x.shape[-1])) else lowering.copied(x)


def patches_of(lowering: Lowering, x: View, window: Shape, geometry: Geometry) -> View:
    return channels_last(lowering, x).windows(window, geometry.strides, geometry.dilations)


def _launch(
    lowering: Lowering,
    group: Group,
    left: View,
    row_axes: Sequence[int],
    depth_axes: Sequence[Sequence[int]],
    right: View,
    batch_steps: Sequence[tuple[Size, Size, Size]],
) -> None:
    """`right` is (*batch, depth, columns). A batch step moves left, the result's first row and its first column."""
    *batch_shape, depth, columns = right.shape
    rows = [Axis(*axis) for axis in merged_axes(left.shape, [left.strides], row_axes)]
    depths = [Axis(*axis) for axes in depth_axes for axis in merged_axes(left.shape, [left.strides], axes)]
    row_count = product(axis.size for axis in rows)
    tile = float_tile_for(lowering.target, left.dtype, hint(columns))
    fills_tiles = same(columns % tile.columns, 0)

    is_weight = group.anchor is not None and group.anchor.inputs[1] in lowering.steady
    is_usable = fills_tiles and same(right.strides[-1], 1)
    packs_left, packs_right = _is_transposed(rows, depths) and hint(columns) >= MANY_COLUMNS, False
    if is_usable and (same(right.strides[-2], tile.columns) or (hint(row_count) <= FEW_ROWS and not is_weight)):
        right_strides: Any = (right.strides[-2], tile.columns)
    elif not is_weight and not packs_left and hint(row_count) <= MOST_BLOCK_ROWS:
        right_strides, packs_right = tuple(map(inner_stride, right.strides[-2:])), True
    else:
        right = in_panels(lowering, right, tile)
        right_strides = (tile.columns, depth * tile.columns)
    if same(right_strides[0], tile.columns) and not packs_right:
        right_strides = (Fixed(tile.columns), right_strides[1])

    batch = [
        Axis(size, (left_step, right_step, *result_steps))
        for size, right_step, (left_step, *result_steps) in zip(batch_shape, right.strides, batch_steps)
        if not is_one(size)
    ]
    *outer, run = depths or [Axis(1, (1,))]
    sizes = product(batch_shape), row_count, columns, depth, tile.rows, tile.columns, left.dtype.itemsize
    costs = (
        FETCH_COST * (LEFT_PACKING_COST if packs_left else 2),
        FETCH_COST * (RIGHT_PACKING_COST if packs_right else 1),
    )
    block_rows, block_columns, tasks = Computed.parts(3, block_sizes, *sizes, *costs)
    epilogue, written = epilogue_of(lowering, group)
    prefetch = prefetcher_for(epilogue)
    arguments = Product(
        tile,
        left.buffer,
        right.buffer,
        offsets=(left.offset, right.offset, 0, 0),
        batch=(*[single_axis(4)] * (2 - len(batch)), *batch),  # spare axes let one kernel serve most products
        rows=tuple(rows) or (single_axis(1),),
        depth=(*(outer or [Axis(Fixed(1), (0,))]), Axis(run.size, (inner_stride(run.strides[0]),))),
        columns=columns,
        right_strides=right_strides,
        block_rows=block_rows,
        block_columns=block_columns,
        epilogue=epilogue,
        prefetch=prefetch,
        prefetches=int(
            len(prefetch.arguments.memory) > 1 and hint(columns) > MANY_COLUMNS
        ),  # else its rows are one run
        has_tail=not same(run.size % UNROLL, 0),
        packs_left=packs_left,
        packs_right=packs_right,
    )
    lowering.steps.append(Launch(product_kernel, arguments, tasks, written))


def _is_transposed(rows: Sequence[Axis], depths: Sequence[Axis]) -> bool:
    """Whether each step along the depth would take the left operand to another cache line."""
    return (
        bool(rows and depths)
        and same(rows[-1].strides[0], 1)
        and hint(rows[-1].size) > FEW_ROWS
        and not same(depths[-1].strides[0], 1)
    )


def in_panels(lowering: Lowering, right: View, tile: Tile) -> View:
    """Only the strides of the result's batch axes have their usual meaning."""
    *batch, depth, columns = right.shape
    distinct = [1 if same(stride, 0) else size for size, stride in zip(batch, right.strides)]
    shape = (*distinct, depth, ceil_divide(columns, tile.columns) * tile.columns)
    packed = View(Buffer(right.dtype, product(shape)), 0, shape, dense_strides(shape))
    axes = [Axis(*axis) for axis in merged_axes(shape, [right.strides, packed.strides], range(len(batch)))]
    strides = inner_stride(right.strides[-2]), inner_stride(right.strides[-1])
    is_turned = int(same(strides[0], 1))
    *task_sizes, tasks = Computed.parts(3, _packing_tasks, product(distinct), depth, columns, tile.columns, is_turned)
    widths = Fixed(tile.lanes), Fixed(tile.columns)
    arguments = Packing(
        right.buffer, packed.buffer, right.offset, tuple(axes), depth, columns, strides, *widths, *task_sizes
    )
    lowering.steps.append(Launch(packing_kernel, arguments, tasks, [arguments.packed]))
    return packed.broadcast((*batch, *shape[-2:]))


def _packing_tasks(count: int, depth: int, columns: int, width: int, is_turned: int) -> tuple[int, int, int]:
    """A task's share of the depth and of the columns, and the number of tasks. It reads long runs of memory."""
    task_depth = min(max(depth, 1), 1024) if is_turned else max(32, TASK_ELEMENTS // max(columns, 1))
    task_columns = ceil_divide(max(TASK_ELEMENTS // task_depth, 1), width) * width
    return task_depth, task_columns, count * ceil_divide(depth, task_depth) * ceil_divide(columns, task_columns)


def block_sizes(*sizes: int) -> tuple[int, int, int]:
    """Takes the arguments of `_best_blocks` after the threads."""
    batch, rows, columns, depth, tile_rows, tile_columns, itemsize, *_ = sizes
    if 0 < rows * columns * depth <= 4 * TASK_COST and rows <= MOST_BLOCK_ROWS // 2:  # a search would take longer
        height = ceil_divide(rows, tile_rows) * tile_rows
        width = BLOCK_BYTES // itemsize // (height + tile_rows) // tile_columns * tile_columns
        width = min(width, 512 // tile_columns * tile_columns, ceil_divide(columns, tile_columns) * tile_columns)
        return height, width, batch * ceil_divide(columns, width)
    return _best_blocks(config.num_threads, *sizes)


@functools.lru_cache(maxsize=1024)
def _best_blocks(
    threads: int,
    batch: int,
    rows: int,
    columns: int,
    depth: int,
    tile_rows: int,
    tile_columns: int,
    itemsize: int,
    row_cost: int = FETCH_COST,
    column_cost: int = FETCH_COST,
) -> tuple[int, int, int]:
    """The rows and columns of a block, and the number of tasks. Large blocks fetch less; small ones balance better."""
    if not batch * rows * columns:
        return tile_rows, tile_columns, 0
    best, least = (0, 0, 0), math.inf
    for height, down in cuts(rows, tile_rows, MOST_BLOCK_ROWS):
        widest = min(512, BLOCK_BYTES // itemsize // (height + tile_rows))
        for width, across in cuts(columns, tile_columns, widest // tile_columns * tile_columns):
            tasks = batch * down * across
            # Threads never run quite evenly, so part of a task is lost at the end.
            turns = -(-tasks // threads) + (0.5 if threads > 1 and tasks > 1 else 0)
            time = turns * ((height * width + row_cost * height + column_cost * width) * depth + TASK_COST)
            if time < least:
                best, least = (height, width, tasks), time
    return best


@functools.lru_cache(maxsize=1024)
def cuts(total: int, unit: int, most: int) -> list[tuple[int, int]]:
    """Ways to cut an axis evenly into whole units: the length of a part, and the number of parts."""
    fewest = ceil_divide(total, most // unit * unit)
    counts = [fewest + more for more in range(4)] + [fewest << doublings for doublings in range(1, 8)]
    lengths = {-(-total // (count * unit)) * unit for count in counts}
    return [(length, -(-total // length)) for length in sorted(lengths)]
