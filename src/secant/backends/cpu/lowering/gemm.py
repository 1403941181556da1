"""Matmul, convolution and its filter gradient, each described to the one GEMM kernel as strided axes."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from secant.backends.cpu.kernels.access import Axis, axes_of, inner_stride, single_axis
from secant.backends.cpu.kernels.blocks import MOST_BLOCK_ROWS
from secant.backends.cpu.kernels.gemm import Gemm, gemm_kernel
from secant.backends.cpu.kernels.microkernel import UNROLL, Tile, fitted_to_rows, float_tile_for, interleaved_tile_for
from secant.backends.cpu.lowering.block_sizes import FETCH_COST, block_sizes
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.depthwise import has_narrow_groups, lower_depthwise
from secant.backends.cpu.lowering.direct import launch_in_floats, launch_in_groups
from secant.backends.cpu.lowering.epilogues import destination_of, epilogue_of, prefetcher_for, skipping_margins
from secant.backends.cpu.lowering.gemv import launch_by_rows
from secant.backends.cpu.lowering.operands import channels_last, in_panels, patches_of
from secant.backends.cpu.runtime.launch import Computed, Fixed, Launch
from secant.backends.llvm.builder import NATIVE_FLOATS
from secant.base.dtypes import HALVES, DType
from secant.base.sizes import Shape, Size, hint, hints, is_one, product, same
from secant.compiler.fusion import Group
from secant.compiler.views import View, dense_strides
from secant.core.registry import kernels
from secant.primitives.convolution import Geometry, channels_decide

FEW_ROWS = 12  # no more rows than this read the right operand too seldom for packing to pay
MANY_COLUMNS = 64  # so many read a transposed left operand often enough for packing to pay
LONG_ROW = 64  # columns; an epilogue's shorter rows are one run, which needs no prefetching

# Fetches that an element of each operand costs a task, by whether the task itself packs that operand.
LEFT_FETCHES = {False: 2, True: 20}
RIGHT_FETCHES = {False: 1, True: 6}
CACHED_BYTES, CACHED_SHARE = 512 << 10, 0.25  # so small an operand stays in a core's cache, where fetches cost less


class _Right(NamedTuple):
    """The right operand as the kernel takes it."""

    view: View
    strides: tuple[Size, Size]
    is_packed_by_tasks: bool = False


@kernels.register(("cpu", "matmul"))
def lower_matmul(lowering: Lowering, group: Group, x: View, y: View, dtype: DType | None = None) -> None:
    """With an accumulator `dtype`, x has that dtype and y has 16 bits."""
    batch = group.shape[:-2]
    x = lowering.in_memory(x).broadcast((*batch, *x.shape[-2:]))
    y = lowering.in_memory(y).broadcast((*batch, *y.shape[-2:]))
    # Trailing batch axes along which the right operand is broadcast are just more rows.
    moving = max((axis + 1 for axis in range(len(batch)) if not same(y.strides[axis], 0)), default=0)
    outer = x.shape[:moving]
    result_rows = [stride * product(x.shape[moving:-1]) for stride in dense_strides(outer)]
    steps = [(x.strides[axis], result_rows[axis], 0) for axis in range(moving)]
    right = replace(y, shape=(*outer, *y.shape[-2:]), strides=(*y.strides[:moving], *y.strides[-2:]))
    row_axes, k_axes = range(moving, len(batch) + 1), [[len(batch) + 1]]
    in_tiles = functools.partial(_launch, lowering, group, x, row_axes, k_axes, right, steps)
    launch_by_rows(lowering, group, x, right, in_tiles)


@kernels.register(("cpu", "conv"))
def lower_conv(lowering: Lowering, group: Group, x: View, filters: View, geometry: Geometry) -> None:
    *window, width, out_channels = filters.shape
    rank, groups, k_size = len(window), geometry.groups, product(filters.shape[:-1])
    may_choose = _may_choose_by_channels(filters, geometry)
    if may_choose and has_narrow_groups(lowering, filters, geometry):
        lower_depthwise(lowering, group, x, filters, geometry)
        return
    tile = _interleaved_tile(lowering, filters, geometry) if may_choose else None
    is_across_pixels = tile and hint(width) % tile.interleaving  # a step spans several
    x = lowering.dense(x) if is_across_pixels else channels_last(lowering, x)
    patches, taps = patches_of(lowering, x, tuple(window), geometry), range(rank + 1, 2 * rank + 1)
    right = lowering.reshaped(filters, (k_size, groups, out_channels // groups)).transposed((1, 0, 2))
    # With the image's own symbolic size for the channels, neighbouring pixels are known to be contiguous.
    left = patches if groups == 1 else replace(patches, shape=(*patches.shape[:-1], width))
    steps = [(width, 0, out_channels // groups)]
    k_axes = [*_apart(taps[:-1]), [*taps[-1:], 2 * rank + 1]]  # a row of the window and its channels are one run
    if groups == 1 and not tile and not geometry.margins and launch_in_floats(lowering, group, left, k_axes, right):
        return
    if groups > 1 and may_choose and not geometry.margins and launch_in_groups(lowering, group, left, right):
        return
    _launch(lowering, group, left, range(rank + 1), k_axes, right, steps, tile, (x, filters, geometry))


def _may_choose_by_channels(filters: View, geometry: Geometry) -> bool:
    """The choice changes the order of the sums, so it depends neither on a dynamic dimension nor on strides."""
    shape = hints(filters.shape)
    is_fixed = not geometry.is_mapped and all(map(same, filters.shape, shape))
    return filters.dtype in NATIVE_FLOATS and all(shape) and is_fixed and channels_decide(shape[:-2], geometry)


def _interleaved_tile(lowering: Lowering, filters: View, geometry: Geometry) -> Tile | None:
    *window, width, out_channels = hints(filters.shape)
    pixels = window[-1] if geometry.groups == 1 == geometry.dilations[-1] else 1
    return interleaved_tile_for(lowering.target, filters.dtype, out_channels // geometry.groups, pixels * width)


@kernels.register(("cpu", "conv_filter_gradient"))
def lower_filter_gradient(
    lowering: Lowering, group: Group, x: View, dy: View, geometry: Geometry, window: Shape
) -> None:
    """The convolution's left operand, transposed: the window's elements are the rows and the pixels are K."""
    rank, groups, (width, out_channels) = len(window), geometry.groups, group.shape[-2:]
    patches = patches_of(lowering, x, window, geometry)
    right = lowering.reshaped(dy, (product(dy.shape[:-1]), groups, out_channels // groups)).transposed((1, 0, 2))
    left = replace(patches, shape=(*dy.shape[:-1], *window, width))  # dy spells a size of 1 as a plain int
    steps = [(width, 0, out_channels // groups)]
    _launch(lowering, group, left, range(rank + 1, 2 * rank + 2), _apart(range(rank + 1)), right, steps)


def _apart(axes: Sequence[int]) -> list[list[int]]:
    """Axes of K that must not merge. Whether they could is not always known, and it would reorder the sums."""
    return [[axis] for axis in axes]


def _launch(
    lowering: Lowering,
    group: Group,
    left: View,
    row_axes: Sequence[int],
    k_axes: Sequence[Sequence[int]],
    right: View,
    batch_steps: Sequence[tuple[Size, Size, Size]],
    tile: Tile | None = None,
    convolution: tuple[View, View, Geometry] | None = None,
) -> None:
    """`right` is (*batch, K, columns). A batch step moves left, the result's first row and its first column."""
    *batch_shape, k_size, columns = right.shape
    rows = axes_of(left.shape, [left.strides], row_axes)
    k_loops = [axis for axes in k_axes for axis in axes_of(left.shape, [left.strides], axes)]
    *outer, run = k_loops or [Axis(1, (1,))]
    row_count = product(axis.size for axis in rows)

    tile = tile or float_tile_for(lowering.target, left.dtype, hint(columns))
    tile = fitted_to_rows(tile, left.dtype, hint(row_count))
    packs_left = _is_transposed(rows, k_loops) and hint(columns) >= MANY_COLUMNS
    is_weight = group.anchor is not None and group.anchor.inputs[1] in lowering.invariant
    right, right_strides, packs_right = _right_operand(lowering, right, tile, hint(row_count), is_weight, packs_left)
    step = Fixed(tile.interleaving) if tile.interleaving > 1 else inner_stride(run.strides[0])
    run, k_size = Axis(run.size // tile.interleaving, (step,)), k_size // tile.interleaving

    sizes = product(batch_shape), row_count, columns, k_size, tile.rows, tile.columns, left.dtype.itemsize
    costs = (
        Computed(_fetch_cost, LEFT_FETCHES[packs_left], row_count * k_size * left.dtype.itemsize, int(packs_left)),
        Computed(_fetch_cost, RIGHT_FETCHES[packs_right], columns * k_size * left.dtype.itemsize, int(packs_right)),
    )
    block_rows, block_columns, tasks = Computed.parts(3, block_sizes, *sizes, *costs)
    epilogue, written = epilogue_of(lowering, group)
    if convolution:
        epilogue = skipping_margins(lowering, group, epilogue, *convolution)
    prefetch = prefetcher_for(epilogue)
    arguments = Gemm(
        tile,
        left.buffer,
        right.buffer,
        offsets=(left.offset, right.offset, 0, 0),
        batch=_batch_axes(right, batch_steps),
        rows=rows or (single_axis(1),),
        k_size=(*(outer or [Axis(Fixed(1), (0,))]), run),
        columns=columns,
        right_strides=right_strides,
        block_rows=block_rows,
        block_columns=block_columns,
        destination=destination_of(group, epilogue, left),
        epilogue=epilogue,
        prefetch=prefetch,
        prefetches=int(len(prefetch.arguments.memory) > 1 and hint(columns) > LONG_ROW),
        has_tail=not same(run.size % UNROLL, 0),
        packs_left=packs_left,
        packs_right=packs_right,
    )
    lowering.steps.append(Launch(gemm_kernel, arguments, tasks, written))


def _fetch_cost(fetches: int, operand_bytes: int, is_packed_by_tasks: int) -> float:
    is_cached = operand_bytes <= CACHED_BYTES and not is_packed_by_tasks
    return FETCH_COST * fetches * (CACHED_SHARE if is_cached else 1)


def _right_operand(lowering: Lowering, right: View, tile: Tile, rows: int, is_weight: bool, packs_left: bool) -> _Right:
    """It is read in place, packed piece by piece by the one task that needs each, or packed whole beforehand."""
    if tile.interleaving > 1:
        return _interleaved_operand(lowering, right, tile)
    (k_size, columns), (k_stride, column_stride) = right.shape[-2:], right.strides[-2:]
    by_tasks = _Right(right, (inner_stride(k_stride), inner_stride(column_stride)), is_packed_by_tasks=True)
    if right.dtype in HALVES:  # widened piece by piece, so that 16-bit weights are held once
        return by_tasks
    if same(columns % tile.columns, 0) and same(column_stride, 1):
        if same(k_stride, tile.columns):  # it is one panel already
            return _Right(right, (Fixed(tile.columns), tile.columns))
        if rows <= FEW_ROWS and not is_weight:
            return _Right(right, (k_stride, tile.columns))
    if rows <= MOST_BLOCK_ROWS and not is_weight and not packs_left:
        return by_tasks
    return _Right(in_panels(lowering, right, tile), (Fixed(tile.columns), k_size * tile.columns))


def _interleaved_operand(lowering: Lowering, right: View, tile: Tile) -> _Right:
    """One panel, in each step of which a column has its elements of K side by side."""
    (groups, k_size, columns), together = right.shape, tile.interleaving
    split = lowering.reshaped(right, (groups, k_size // together, together, columns)).transposed((0, 1, 3, 2))
    steps = lowering.reshaped(split, (groups, k_size // together, columns * together))
    whole = replace(tile, lanes=tile.lanes * together)
    return _Right(in_panels(lowering, steps, whole), (Fixed(whole.columns), k_size * tile.columns))


def _batch_axes(right: View, batch_steps: Sequence[tuple[Size, Size, Size]]) -> tuple[Axis, ...]:
    """At least two, as spare axes let one kernel serve most products."""
    axes = [
        Axis(size, (left_step, right_step, *result_steps))
        for size, right_step, (left_step, *result_steps) in zip(right.shape[:-2], right.strides, batch_steps)
        if not is_one(size)
    ]
    return (*[single_axis(4)] * (2 - len(axes)), *axes)


def _is_transposed(rows: Sequence[Axis], k_loops: Sequence[Axis]) -> bool:
    """Whether each step along K would take the left operand to another cache line."""
    return (
        bool(rows and k_loops)
        and same(rows[-1].strides[0], 1)
        and hint(rows[-1].size) > FEW_ROWS
        and not same(k_loops[-1].strides[0], 1)
    )
