"""Which convolutions go by Winograd's method, and how they are launched.

The choice never depends on a size that may be free, so that it cannot change a call's bits.
"""

import functools

import numpy as np

from secant.backends.cpu.block_sizes import cuts
from secant.backends.cpu.epilogues import epilogue_of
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
from secant.backends.cpu.launch import Computed, Launch
from secant.backends.cpu.lowering import Lowering
from secant.backends.cpu.operands import channels_last, in_panels
from secant.backends.cpu.targets import CACHE_LINE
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
from secant.primitives.rules import reshape_to

FEWEST_INPUTS, FEWEST_OUTPUTS = 16, 8  # channels; with fewer, the transforms cost more than they save
LARGE_FILTERS = 256 * 256  # pairs of channels; beyond this, reading four times the weights costs more than it saves
TWO_PAIRS, ONE_PAIR = Points((0.625, 1.5)), Points((1.0,))  # the first rounds less than the usual 1 and 2

# What a task costs beyond its multiply-adds, for each point: to evaluate a channel of a patch, and to fetch a weight.
EVALUATION_COST, FETCH_COST = 8, 4

rules = Rules()
winograd_conv = Primitive(
    "winograd_conv", lambda x, filters, _, geometry, points: conv.type_rule(x, filters, geometry), family="product"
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
    matrix = from_host(np.kron(*[points.filter_matrix()] * 2).astype(np.float32))
    evaluated = matrix @ reshape_to(filters, (WINDOW**2, inputs * outputs))
    evaluated = reshape_to(evaluated, (points.count**2, inputs, outputs))
    return winograd_conv(x, filters, evaluated, geometry=geometry, points=points)


@kernels.register(("cpu", "winograd_conv"))
def lower_winograd(
    lowering: Lowering, group: Group, x: View, filters: View, evaluated: View, geometry: Geometry, points: Points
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
        filters=filters.buffer,
        filter_offset=filters.offset,
        filter_strides=filters.strides,
        result=shape,
        block_patches=block_patches,
        block_columns=block_columns,
        epilogue=epilogue,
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
