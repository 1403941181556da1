"""Which convolutions go by Winograd's method, and how they are launched.

The choice never depends on a size that may be free, so that it cannot change a call's bits.
"""

import functools

import numpy as np

from secant.backends.cpu.kernels.microkernel import fitted_to_rows, float_tile_for
from secant.backends.cpu.kernels.winograd import (
    POINT_ELEMENTS,
    SLAB_CHANNELS,
    WIDEST_BLOCK,
    WINDOW,
    Points,
    Winograd,
    winograd_kernel,
)
from secant.backends.cpu.lowering.block_sizes import cuts
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.epilogues import epilogue_of, skipping_margins
from secant.backends.cpu.lowering.operands import channels_last, in_panels
from secant.backends.cpu.runtime.launch import Computed, Launch
from secant.backends.llvm.targets import CACHE_LINE
from secant.base.config import config
from secant.base.dtypes import float32
from secant.base.sizes import ceil_divide, hints, is_one, rounded_up
from secant.compiler.fusion import Group
from secant.compiler.rewriting import Rules
from secant.compiler.views import View
from secant.core.primitive import Primitive
from secant.core.registry import kernels
from secant.core.value import Value, from_host
from secant.primitives.convolution import Geometry, conv, fixed_filters
from secant.primitives.elementwise import floor, select
from secant.primitives.reductions import reduce_max
from secant.primitives.rules import reshape_to

FEWEST_INPUTS, FEWEST_OUTPUTS = 16, 8  # channels; with fewer, the transforms cost more than they save
LARGE_FILTERS = 256 * 256  # pairs of channels; beyond this, reading four times the weights costs more than it saves
TWO_PAIRS, ONE_PAIR = Points((0.625, 1.5)), Points((1.0,))  # the first rounds less than the usual 1 and 2

# What a task costs beyond its multiply-adds, for each point: to evaluate a channel of a patch, and to fetch a weight.
EVALUATION_COST, FETCH_COST = 8, 4

rules = Rules()
winograd_conv = Primitive(
    "winograd_conv", lambda x, filters, *_, geometry, points: conv.type_rule(x, filters, geometry), family="product"
)


@rules.on("conv")
def by_winograd(_: Primitive, x: Value, filters: Value, geometry: Geometry) -> Value | None:
    *window, inputs, outputs = fixed_filters(filters.shape, geometry)
    is_plain = geometry.groups == 1 and {*geometry.strides, *geometry.dilations} == {1} and x.dtype == float32
    if not is_plain or window != [WINDOW] * 2:
        return None
    is_one_pixel = all(map(is_one, conv.type_rule(x.type, filters.type, geometry).shape[1:3]))
    if inputs < FEWEST_INPUTS or outputs < FEWEST_OUTPUTS or is_one_pixel:
        return None
    points = TWO_PAIRS if inputs * outputs <= LARGE_FILTERS else ONE_PAIR
    is_direct = _has_whole_filter(filters)
    matrices = np.eye(points.count**2, WINDOW**2), np.kron(*[points.filter_matrix()] * 2)
    matrix = select(is_direct > 0, *(from_host(matrix.astype(np.float32)) for matrix in matrices))
    evaluated = matrix @ reshape_to(filters, (WINDOW**2, inputs * outputs))
    evaluated = reshape_to(evaluated, (points.count**2, inputs, outputs))
    return winograd_conv(x, filters, evaluated, is_direct, geometry=geometry, points=points)


def _has_whole_filter(filters: Value) -> Value:
    """1 if the taps of any output channel are whole numbers, else 0. Zeros alone do not count: they are exact anyway,
    and pruned networks have them."""
    kinds = select(floor(filters).equals(filters), (~filters.equals(0)).astype(float32), 2)
    is_whole = reduce_max(kinds, axes=(0, 1, 2)).equals(1)
    return reshape_to(reduce_max(is_whole.astype(float32), axes=(3,)), ())


@kernels.register(("cpu", "winograd_conv"))
def lower_winograd(
    lowering: Lowering,
    group: Group,
    x: View,
    filters: View,
    evaluated: View,
    is_direct: View,
    geometry: Geometry,
    points: Points,
) -> None:
    shape = group.shape
    x, (_, channels, columns) = channels_last(lowering, x), hints(evaluated.shape)
    slabs = ceil_divide(channels, SLAB_CHANNELS)
    slab = rounded_up(ceil_divide(channels, slabs), CACHE_LINE // float32.itemsize)
    tile = fitted_to_rows(float_tile_for(lowering.target, float32, columns), float32, POINT_ELEMENTS // slab)
    patches = shape[0] * ceil_divide(shape[1], points.patch) * ceil_divide(shape[2], points.patch)
    block_patches, block_columns, tasks = Computed.parts(3, _blocks, patches, columns, slab, tile.rows, tile.columns)
    packed = in_panels(lowering, evaluated, tile).buffer
    epilogue, written = epilogue_of(lowering, group)
    arguments = Winograd(
        points,
        tile,
        is_ragged=channels % tile.lanes != 0,
        image=x.buffer,
        offset=x.offset,
        strides=x.strides[:3],
        size=x.shape[1:3],
        before=tuple(before for before, _ in geometry.padding),
        channels=channels,
        slab_channels=slab,
        packed=packed,
        is_direct=lowering.dense(is_direct).buffer,
        filters=filters.buffer,
        filter_offset=filters.offset,
        filter_strides=filters.strides,
        result=shape,
        block_patches=block_patches,
        block_columns=block_columns,
        epilogue=skipping_margins(lowering, epilogue, x, filters, geometry),
    )
    lowering.steps.append(Launch(winograd_kernel, arguments, tasks, written))


def _blocks(*sizes: int) -> tuple[int, int, int]:
    return _best_blocks(*sizes, config.num_threads)


@functools.lru_cache(maxsize=1024)
def _best_blocks(
    patches: int, columns: int, slab: int, tile_rows: int, tile_columns: int, threads: int
) -> tuple[int, int, int]:
    """A task's patches and columns, and the number of tasks."""

    def time(block: tuple[int, int, int]) -> float:
        height, width, tasks = block
        turns = ceil_divide(tasks, threads) + (0.25 if threads > 1 and tasks > 1 else 0)
        return turns * (min(height, patches) * (width + EVALUATION_COST) + FETCH_COST * width)

    blocks = (
        (height, width, down * across)
        for width, across in cuts(columns, tile_columns, WIDEST_BLOCK)
        for height, down in cuts(max(patches, 1), tile_rows, POINT_ELEMENTS // max(width, slab))
    )
    return min(blocks, key=time) if patches else (tile_rows, tile_columns, 0)
