"""A GEMM's operands in the layouts that its kernel reads: channels last, as patches, or packed in panels."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from secant.backends.cpu.kernels.access import axes_of, inner_stride
from secant.backends.cpu.kernels.microkernel import Tile
from secant.backends.cpu.kernels.packing import Packing, packing_kernel
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.nests import TASK_ELEMENTS
from secant.backends.cpu.runtime.launch import Computed, Fixed, Launch
from secant.backends.cpu.runtime.unpacking import Unpack, from_panels
from secant.base.sizes import Shape, ceil_divide, is_one, is_static, product, rounded_up, same
from secant.compiler.views import View
from secant.core.value import ArrayType
from secant.primitives.convolution import Geometry

# Rows that one task packs: the most if K runs along memory, and the fewest if the columns do.
MOST_TRANSPOSED_K, LEAST_PLAIN_K = 1024, 32


def channels_last(lowering: Lowering, x: View) -> View:
    return x if x.buffer is not None and (same(x.strides[-1], 1) or is_one(x.shape[-1])) else lowering.copied(x)


def patches_of(lowering: Lowering, x: View, window: Shape, geometry: Geometry) -> View:
    return channels_last(lowering, x).windows(window, geometry.strides, geometry.dilations)


def in_panels(lowering: Lowering, right: View, tile: Tile) -> View:
    """A packed copy of (*batch, K, columns). Only the strides of its batch axes have their usual meaning."""
    *batch, k_size, columns = right.shape
    distinct = [1 if same(stride, 0) else size for size, stride in zip(batch, right.strides)]
    packed = View.new(ArrayType((*distinct, k_size, rounded_up(columns, tile.columns)), right.dtype))
    strides = inner_stride(right.strides[-2]), inner_stride(right.strides[-1])
    sizes = product(distinct), k_size, columns, tile.columns, int(same(strides[0], 1))
    task_k, task_columns, tasks = Computed.parts(3, _packing_tasks, *sizes)
    arguments = Packing(
        source=right.buffer,
        packed=packed.buffer,
        offset=right.offset,
        batch=axes_of(packed.shape, [right.strides, packed.strides], range(len(batch))),
        k_size=k_size,
        columns=columns,
        strides=strides,
        lanes=Fixed(tile.lanes),
        width=Fixed(tile.columns),
        task_k=task_k,
        task_columns=task_columns,
    )
    inverse = inverse_of_packing(right, from_panels, width=tile.columns)
    lowering.steps.append(Launch(packing_kernel, arguments, tasks, [arguments.packed], inverse=inverse))
    return packed.broadcast((*batch, *packed.shape[-2:]))


def inverse_of_packing(right: View, unpack: Callable[..., Any], **sizes: Any) -> Unpack | None:
    """None unless the operand is one matrix that fills its buffer."""
    matrix = replace(right, shape=right.shape[-2:], strides=right.strides[-2:])
    is_one_matrix = is_static(right.shape) and is_one(product(right.shape[:-2])) and same(right.offset, 0)
    if not is_one_matrix or not (matrix.is_whole_buffer or matrix.transposed((1, 0)).is_whole_buffer):
        return None
    return functools.partial(unpack, shape=matrix.shape, dtype=right.dtype, is_transposed=not matrix.is_dense, **sizes)


def _packing_tasks(count: int, k_size: int, columns: int, width: int, is_transposed: int) -> tuple[int, int, int]:
    """A task's share of K and of the columns, and the number of tasks. It reads long runs of memory."""
    if is_transposed:
        task_k = min(max(k_size, 1), MOST_TRANSPOSED_K)
    else:
        task_k = max(LEAST_PLAIN_K, TASK_ELEMENTS // max(columns, 1))
    task_columns = rounded_up(max(TASK_ELEMENTS // task_k, 1), width)
    return task_k, task_columns, count * ceil_divide(k_size, task_k) * ceil_divide(columns, task_columns)
