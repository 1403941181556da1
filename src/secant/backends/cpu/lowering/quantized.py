"""Launches of the quantized and bfloat16 GEMMs, and of the kernel that finds a tensor's range."""

from dataclasses import replace
from typing import Any

from secant.backends.cpu.kernels.access import inner_stride
from secant.backends.cpu.kernels.bfloat16_gemm import Bfloat16Gemm, bfloat16_gemm_kernel
from secant.backends.cpu.kernels.int8_gemm import Int8Gemm, int8_gemm_kernel
from secant.backends.cpu.kernels.int8_packing import GROUP, SLAB, WORD, Int8Packing, int8_packing_kernel
from secant.backends.cpu.kernels.microkernel import Tile, tile_for
from secant.backends.cpu.kernels.min_max import Range, value_range_kernel
from secant.backends.cpu.kernels.weight_only_gemm import WeightOnlyGemm, weight_only_gemm_kernel
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.direct import launch_in_bytes
from secant.backends.cpu.lowering.narrow_tiling import in_runs, loops_over, tiling_of
from secant.backends.cpu.lowering.nests import TASK_ELEMENTS
from secant.backends.cpu.lowering.operands import in_panels, inverse_of_packing, patches_of
from secant.backends.cpu.runtime.launch import Fixed, Launch
from secant.backends.cpu.runtime.unpacking import from_words
from secant.base.dtypes import float32, int16, int32
from secant.base.sizes import ceil_divide, hint, product, rounded_up
from secant.compiler.fusion import Group
from secant.compiler.views import Buffer, View
from secant.core.registry import kernels
from secant.primitives.convolution import Geometry

RANGE_PART = 2 * TASK_ELEMENTS


@kernels.register(("cpu", "int8_gemm"))
def lower_int8_gemm(
    lowering: Lowering,
    group: Group,
    left: View,
    right: View,
    left_zero: View,
    right_zero: View,
    geometry: Geometry | None,
    is_symmetric: bool,
) -> None:
    k_axes = len(right.shape) - 1 if geometry else 1
    if left.dtype == int16:
        left = in_runs(lowering, left)
    if geometry:
        left = patches_of(lowering, left, right.shape[:-2], geometry)
    if (groups := geometry.groups if geometry else 1) > 1:
        left = replace(left, shape=(*left.shape[:-1], right.shape[-2]))
    is_one_matrix = len(right.shape) == k_axes + 1
    if is_one_matrix and launch_in_bytes(lowering, group, left, right, (left_zero, right_zero), is_symmetric, groups):
        return
    if geometry:
        right = lowering.reshaped(right, (product(right.shape[:-1]), right.shape[-1]))
    *batch, _, columns = right.shape
    tile = tile_for(lowering.target, int32, hint(columns))
    tile = replace(tile, vectors=max(tile.vectors, 2))  # widened, a tile is done in two halves
    packed, energies = _packed_bytes(lowering, right, tile)
    tiling, tasks, written = tiling_of(lowering, group, left, tile, len(batch), k_axes)
    right_zero = right_zero.broadcast((*batch, 1, columns))
    arguments = Int8Gemm(
        tiling,
        packed,
        energies,
        left_zero=(left_zero.buffer, left_zero.offset),
        right_zero=(right_zero.buffer, right_zero.offset),
        zero_batch=loops_over(right_zero, range(len(batch))),
        zero_stride=inner_stride(right_zero.strides[-1]),
    )
    lowering.steps.append(Launch(int8_gemm_kernel, arguments, tasks, written))


def _packed_bytes(lowering: Lowering, right: View, tile: Tile) -> list[Buffer]:
    *batch, k_size, columns = right.shape
    panels, tasks = ceil_divide(columns, tile.columns), product(batch) * ceil_divide(k_size, SLAB)
    words = product(batch) * ceil_divide(k_size, GROUP) * (GROUP // WORD) * rounded_up(columns, tile.columns)
    written = [Buffer(int32, words), Buffer(int32, tasks * panels)]
    source = right.buffer, right.offset, loops_over(right, range(len(batch)))
    strides = right.strides[-2], inner_stride(right.strides[-1])
    arguments = Int8Packing(*source, k_size, columns, strides, Fixed(tile.columns), *written)
    inverse = inverse_of_packing(right, from_words, width=tile.columns, sizes=(WORD, GROUP, SLAB))
    lowering.steps.append(Launch(int8_packing_kernel, arguments, tasks, written, inverse=inverse))
    return written


@kernels.register(("cpu", "weight_only_gemm"))
def lower_weight_only_gemm(
    lowering: Lowering, group: Group, left: View, *weights: View, columns: int, bits: int, group_size: int
) -> None:
    tile = tile_for(lowering.target, float32, columns)
    values, scales, zero_points = (in_panels(lowering, view, tile).buffer for view in weights)
    tiling, tasks, written = tiling_of(lowering, group, left, tile)
    arguments = WeightOnlyGemm(tiling, values, scales, zero_points, Fixed(bits), group_size)
    lowering.steps.append(Launch(weight_only_gemm_kernel, arguments, tasks, written))


@kernels.register(("cpu", "bfloat16_gemm"))
def lower_bfloat16_gemm(lowering: Lowering, group: Group, left: View, pairs: View) -> None:
    tile = tile_for(lowering.target, float32, hint(group.shape[-1]))
    packed = in_panels(lowering, pairs, replace(tile, lanes=2 * tile.lanes))
    tiling, tasks, written = tiling_of(lowering, group, left, tile)
    lowering.steps.append(Launch(bfloat16_gemm_kernel, Bfloat16Gemm(tiling, packed.buffer), tasks, written))


@kernels.register(("cpu", "float32_range"))
def lower_range(lowering: Lowering, group: Group, x: View) -> None:
    """Each task gives two ends, and the range of those ends is the range of it all."""
    order = sorted(range(len(x.shape)), key=lambda axis: -hint(x.strides[axis]))
    x, size = lowering.dense(x.transposed(order)), product(x.shape)
    tasks, (result,) = ceil_divide(size, RANGE_PART), group.outputs
    parts = Buffer(float32, 2 * tasks)
    ends: Any = lowering.destination(result).buffer
    lowering.steps += [
        Launch(value_range_kernel, Range(x.buffer, x.offset, size, RANGE_PART, parts), tasks, [parts]),
        Launch(value_range_kernel, Range(parts, 0, 2 * tasks, 2 * tasks, ends), 1, [ends]),
    ]
