"""How a convolution by Winograd's method is launched."""

import functools
import math
from dataclasses import replace

from secant.backends.cpu.kernels.int16_winograd import CHANNEL_STEP, PATCH, Int16Winograd, int16_winograd_kernel
from secant.backends.cpu.kernels.microkernel import Tile, fitted_to_rows, float_tile_for
from secant.backends.cpu.kernels.winograd import Points, Winograd, winograd_kernel
from secant.backends.cpu.kernels.winograd_patches import POINT_ELEMENTS, SLAB_WORDS, WIDEST_BLOCK, Patches
from secant.backends.cpu.lowering.block_sizes import cuts
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.epilogues import epilogue_of
from secant.backends.cpu.lowering.operands import channels_last, in_panels
from secant.backends.cpu.runtime.launch import Computed, Fixed, Launch
from secant.backends.llvm.targets import CACHE_LINE
from secant.base.config import config
from secant.base.dtypes import float32
from secant.base.sizes import ceil_divide, hint, hints, rounded_up
from secant.compiler.fusion import Group
from secant.compiler.views import Buffer, View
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
    _, channels, columns = hints(evaluated.shape)
    slab, tile = _slab_and_tile(lowering, channels, columns)
    packed = in_panels(lowering, evaluated, tile).buffer
    patches, tasks, written = _patches(lowering, group, x, geometry, points.patch, slab, tile)
    arguments = Winograd(
        points,
        tile,
        is_ragged=channels % tile.lanes != 0,
        patches=patches,
        skips_padding=int(bool(geometry.margins)),
        channels=channels,
        slab_channels=slab,
        packed=packed,
        is_direct=lowering.dense(is_direct).buffer,
        filters=filters.buffer,
        filter_offset=filters.offset,
        filter_strides=filters.strides,
    )
    lowering.steps.append(Launch(winograd_kernel, arguments, tasks, written))


@kernels.register(("cpu", "int16_winograd_conv"))
def lower_int16_winograd(lowering: Lowering, group: Group, x: View, pairs: View, geometry: Geometry) -> None:
    words = hint(pairs.shape[1])
    slab, tile = _slab_and_tile(lowering, words, hint(group.shape[-1]))
    packed = in_panels(lowering, pairs, replace(tile, lanes=2 * tile.lanes)).buffer
    patches, tasks, written = _patches(lowering, group, x, geometry, PATCH, slab, tile)
    lanes = math.gcd(2 * words, max(lowering.target.lanes(x.dtype), CHANNEL_STEP))
    arguments = Int16Winograd(patches, replace(tile, in_pairs=True), Fixed(lanes), words, slab, packed)
    lowering.steps.append(Launch(int16_winograd_kernel, arguments, tasks, written))


def _slab_and_tile(lowering: Lowering, words: int, columns: int) -> tuple[int, Tile]:
    slab = rounded_up(ceil_divide(words, ceil_divide(words, SLAB_WORDS)), CACHE_LINE // float32.itemsize)
    return slab, fitted_to_rows(float_tile_for(lowering.target, float32, columns), float32, POINT_ELEMENTS // slab)


def _patches(
    lowering: Lowering, group: Group, x: View, geometry: Geometry, side: int, slab: int, tile: Tile
) -> tuple[Patches, Computed, list[Buffer]]:
    """Also the number of tasks, and the buffers that they write."""
    x, (batch, height, width, columns) = channels_last(lowering, x), group.shape
    count = batch * ceil_divide(height, side) * ceil_divide(width, side)
    *block, tasks = Computed.parts(3, _blocks, count, columns, slab, tile.rows, tile.columns)
    epilogue, written = epilogue_of(lowering, group)
    image = x.buffer, x.offset, x.strides[:3], x.shape[1:3], tuple(before for before, _ in geometry.padding)
    return Patches(Fixed(side), *image, group.shape, block[0], block[1], epilogue), tasks, written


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
