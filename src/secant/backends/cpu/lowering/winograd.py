"""How a convolution by Winograd's method is launched."""

import functools

from secant.backends.cpu.kernels.microkernel import fitted_to_rows, float_tile_for
from secant.backends.cpu.kernels.winograd import (
    POINT_ELEMENTS,
    SLAB_CHANNELS,
    WIDEST_BLOCK,
    Points,
    Winograd,
    winograd_kernel,
)
from secant.backends.cpu.lowering.block_sizes import cuts
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.epilogues import epilogue_of
from secant.backends.cpu.lowering.operands import channels_last, in_panels
from secant.backends.cpu.runtime.launch import Computed, Launch
from secant.backends.llvm.targets import CACHE_LINE
from secant.base.config import config
from secant.base.dtypes import float32
from secant.base.sizes import ceil_divide, hints, rounded_up
from secant.compiler.fusion import Group
from secant.compiler.views import View
from secant.core.registry import kernels
from secant.primitives.convolution import Geometry

# What a task costs beyond its multiply-adds, for each point: to evaluate a channel of a patch, and to fetch a weight.
EVALUATION_COST, FETCH_COST = 8, 4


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
        skips_padding=int(bool(geometry.margins)),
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
        rounds = ceil_divide(tasks, threads) + (0.25 if threads > 1 and tasks > 1 else 0)
        return rounds * (min(height, patches) * (width + EVALUATION_COST) + FETCH_COST * width)

    blocks = (
        (height, width, down * across)
        for width, across in cuts(columns, tile_columns, WIDEST_BLOCK)
        for height, down in cuts(max(patches, 1), tile_rows, POINT_ELEMENTS // max(width, slab))
    )
    return min(blocks, key=time) if patches else (tile_rows, tile_columns, 0)
