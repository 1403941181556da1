"""Products of quantized operands, and the range of a tensor that is to be quantized, as launches of their kernels."""

from dataclasses import replace
from typing import Any

from secant.backends.cpu.kernels.access import Axis, axes_of, inner_stride, single_axis
from secant.backends.cpu.kernels.bfloat16_gemm import Bfloat16Product, bfloat16_product_kernel
from secant.backends.cpu.kernels.int8_gemm import ByteProduct, byte_product_kernel
from secant.backends.cpu.kernels.int8_packing import GROUP, SLAB, WORD, BytePacking, byte_packing_kernel
from secant.backends.cpu.kernels.microkernel import Tile, tile_for
from secant.backends.cpu.kernels.min_max import Range, value_range_kernel
from secant.backends.cpu.kernels.narrow_tiling import Tiling
from secant.backends.cpu.kernels.weight_only_gemm import CodeProduct, code_product_kernel
from secant.backends.cpu.lowering.block_sizes import block_sizes
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.epilogues import epilogue_of
from secant.backends.cpu.lowering.nests import TASK_ELEMENTS
from secant.backends.cpu.lowering.operands import in_panels, patches_of
from secant.backends.cpu.runtime.launch import Computed, Fixed, Launch
from secant.base.dtypes import float32, int32
from secant.base.sizes import ceil_divide, hint, product, rounded_up, same
from secant.compiler.fusion import Group
from secant.compiler.views import Buffer, View
from secant.core.registry import kernels
from secant.primitives.convolution import Geometry

RANGE_PART = 2 * TASK_ELEMENTS


def _axes(view: View, which: range) -> tuple[Axis, ...]:
    return axes_of(view.shape, [view.strides], which) or (single_axis(1),)


def _tiling(
    lowering: Lowering, group: Group, left: View, tile: Tile, batch_axes: int = 0, depth_axes: int = 1
) -> tuple[Tiling, Computed, list[Buffer]]:
    """For a left operand of (*batch, *rows, *depth). Also the number of tasks, and the buffers that they write."""
    edges = (0, batch_axes, len(left.shape) - depth_axes, len(left.shape))
    spans = list(map(range, edges, edges[1:]))
    run = _axes(left, spans[2])[-1]
    if left.buffer is None or not (same(run.strides[0], 1) or same(run.size, 1)):
        left = lowering.copied(left)
    batch, rows, depth = (product(left.shape[axis] for axis in span) for span in spans)
    sizes = batch, rows, group.shape[-1], depth, tile.rows, tile.columns, WORD
    block_rows, block_columns, tasks = Computed.parts(3, block_sizes, *sizes)
    epilogue, written = epilogue_of(lowering, group)
    batches, row_axes, depths = (_axes(left, span) for span in spans)
    tiling = Tiling(
        tile, left.buffer, left.offset, batches, row_axes, depths, group.shape[-1], block_rows, block_columns, epilogue
    )
    return tiling, tasks, written


@kernels.register(("cpu", "byte_product"))
def lower_byte_product(
    lowering: Lowering,
    group: Group,
    left: View,
    right: View,
    left_zero: View,
    right_zero: View,
    geometry: Geometry | None,
) -> None:
    depth_axes = len(right.shape) - 1 if geometry else 1
    if geometry:
        left = patches_of(lowering, left, right.shape[:-2], geometry)
        right = lowering.reshaped(right, (product(right.shape[:-1]), right.shape[-1]))
    *batch, _, columns = right.shape
    tile = tile_for(lowering.target, int32, hint(columns))
    tile = replace(tile, vectors=max(tile.vectors, 2))  # widened, a tile is done in two halves
    packed, energies = _packed_bytes(lowering, right, tile)
    tiling, tasks, written = _tiling(lowering, group, left, tile, len(batch), depth_axes)
    right_zero = right_zero.broadcast((*batch, 1, columns))
    arguments = ByteProduct(
        tiling,
        packed,
        energies,
        left_zero=(left_zero.buffer, left_zero.offset),
        right_zero=(right_zero.buffer, right_zero.offset),
        zero_batch=_axes(right_zero, range(len(batch))),
        zero_stride=inner_stride(right_zero.strides[-1]),
    )
    lowering.steps.append(Launch(byte_product_kernel, arguments, tasks, written))


def _packed_bytes(lowering: Lowering, right: View, tile: Tile) -> list[Buffer]:
    *batch, depth, columns = right.shape
    panels, tasks = ceil_divide(columns, tile.columns), product(batch) * ceil_divide(depth, SLAB)
    words = product(batch) * ceil_divide(depth, GROUP) * (GROUP // WORD) * rounded_up(columns, tile.columns)
    written = [Buffer(int32, words), Buffer(int32, tasks * panels)]
    source = right.buffer, right.offset, _axes(right, range(len(batch)))
    strides = right.strides[-2], inner_stride(right.strides[-1])
    arguments = BytePacking(*source, depth, columns, strides, Fixed(tile.columns), *written)
    lowering.steps.append(Launch(byte_packing_kernel, arguments, tasks, written))
    return written


@kernels.register(("cpu", "code_product"))
def lower_code_product(lowering: Lowering, group: Group, left: View, *weights: View, bits: int, span: int) -> None:
    tile = tile_for(lowering.target, float32, hint(group.shape[-1]))
    codes, scales, zeros = (in_panels(lowering, view, tile).buffer for view in weights)
    tiling, tasks, written = _tiling(lowering, group, left, tile)
    arguments = CodeProduct(tiling, codes, scales, zeros, Fixed(bits), span)
    lowering.steps.append(Launch(code_product_kernel, arguments, tasks, written))


@kernels.register(("cpu", "bfloat16_product"))
def lower_bfloat16_product(lowering: Lowering, group: Group, left: View, pairs: View) -> None:
    tile = tile_for(lowering.target, float32, hint(group.shape[-1]))
    packed = in_panels(lowering, pairs, replace(tile, lanes=2 * tile.lanes))
    tiling, tasks, written = _tiling(lowering, group, left, tile)
    lowering.steps.append(Launch(bfloat16_product_kernel, Bfloat16Product(tiling, packed.buffer), tasks, written))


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
