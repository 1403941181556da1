"""Attention and its backward pass as launches.

If the queries are a dynamic dimension, the kernels for many rows and for few are both launched, and one has no tasks.
"""

import functools
from typing import Any

import numpy as np

from secant.backends.cpu.kernels.access import inner_stride
from secant.backends.cpu.kernels.attention import backward
from secant.backends.cpu.kernels.attention.decoding import (
    FEW_ROWS,
    MOST_PARTS,
    PART_KEYS,
    Decoding,
    Merging,
    decoding_kernel,
    merging_kernel,
)
from secant.backends.cpu.kernels.attention.few_rows import tile_height
from secant.backends.cpu.kernels.attention.forward import Forward, attention_kernel
from secant.backends.cpu.kernels.attention.online_softmax import MOST_FEATURES, MOST_TOTALS, Results
from secant.backends.cpu.kernels.attention.rows import MOST_ROWS, Array, Attention
from secant.backends.cpu.kernels.microkernel import Tile, float_tile_for
from secant.backends.cpu.lowering.block_sizes import cuts
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.operands import channels_last
from secant.backends.cpu.passes.attention import Order, most_backward_parts
from secant.backends.cpu.runtime.launch import Computed, Fixed, Launch
from secant.base.config import config
from secant.base.dtypes import float32
from secant.base.sizes import Size, ceil_divide, hint, is_one, product, rounded_up, same
from secant.base.trees import flatten
from secant.compiler.fusion import Group
from secant.compiler.views import Buffer, View
from secant.composites.attention import Operands, Options
from secant.core.registry import kernels
from secant.core.value import ArrayType
from secant.primitives.movement import inverse

FETCH_COST = 8  # of a task's keys and values, in rows
MERGED_ELEMENTS = 8192  # fewer are not worth another thread
TYPICAL_ROWS = 4  # of the decoding kernel, if they are dynamic
MOST_LANES = 16  # of float32, on any target
WIDEST_WINDOW = 1 << 60  # so that adding a position cannot overflow


@kernels.register(("cpu", "flash_attention"))
def lower_forward(lowering: Lowering, group: Group, *operands: View, options: Options, order: Order) -> None:
    assert group.anchor is not None
    attention, x = _described(lowering, options.named(operands), options), options.named(operands)
    output, peak, log_sum = map(lowering.destination, group.anchor.outputs)
    results = Results(*map(_array, (output.transposed(inverse(order)), peak, log_sum)))
    matrices, rows, written = product(x.key.shape[:2]), attention.queries * attention.group, _buffers(results)
    # A step of one query has many keys. Several queries may be a short sentence, which a half-empty panel suits better.
    few = FEW_ROWS if is_one(attention.queries) else FEW_ROWS // 2
    if not isinstance(rows, int) or rows <= few:
        _launch_decoding(lowering, attention, x, results, few)
    if not isinstance(rows, int) or rows > few:
        tile = _query_tile(lowering)
        block_rows, tasks = Computed.parts(2, _blocks, matrices, rows, few, attention.dv, tile.columns)
        lowering.steps.append(Launch(attention_kernel, Forward(attention, results, tile, block_rows), tasks, written))


def _launch_decoding(lowering: Lowering, attention: Attention, x: Operands, results: Results, few: int) -> None:
    (batch, heads, queries, keys), matrices = x.scores_shape, product(x.key.shape[:2])
    shape = (ceil_divide(MOST_PARTS, matrices), batch, heads, queries if isinstance(queries, int) else few)
    views = [View.new(ArrayType((*shape, width), float32)) for width in (attention.dv, 1, 1)]
    partial = Results(*map(_array, views))
    rows = queries * attention.group
    sizes = matrices, rows, few, keys, attention.dv, shape[0]
    parts, tasks, merged, merges = Computed.parts(4, _decoding_parts, *sizes)
    height = Fixed(tile_height(lowering.target, rows if isinstance(rows, int) else TYPICAL_ROWS))
    strides = tuple(view.strides[0] for view in views)
    arguments = Decoding(_with_fixed_heads(attention), partial, strides, parts, height)
    lowering.steps.append(Launch(decoding_kernel, arguments, tasks, _buffers(partial)))
    lowering.steps.append(
        Launch(merging_kernel, Merging(arguments, results, matrices, merged), merges, _buffers(results))
    )


def _with_fixed_heads(attention: Attention) -> Attention:
    """Compile in a head's size, and the stride of a dense cache. Addressing would cost as much as the arithmetic."""

    def fixed(size: Size) -> Size:
        return Fixed(size) if isinstance(size, int) else size

    def lines(array: Array, length: Size) -> Array:
        by_sequence, by_head, by_key, by_feature = array.strides
        return array._replace(
            strides=(by_sequence, by_head, fixed(by_key) if same(by_key, length) else by_key, by_feature)
        )

    x, d, dv = attention.inputs, attention.d, attention.dv
    inputs = x._replace(key=lines(x.key, d), value=lines(x.value, dv))
    return attention._replace(inputs=inputs, group=fixed(attention.group), d=fixed(d), dv=fixed(dv))


def _decoding_parts(
    matrices: int, rows: int, few: int, keys: int, features: int, most: int
) -> tuple[int, int, int, int]:
    """A matrix's parts and the decoding kernel's tasks; then the matrices in a merging task, and those tasks."""
    parts, matrices = min(most, ceil_divide(keys, PART_KEYS)), matrices if rows <= few else 0
    merged = ceil_divide(MERGED_ELEMENTS, max(parts * rows * features, 1))
    return parts, matrices * parts * ceil_divide(features, MOST_FEATURES), merged, ceil_divide(matrices, merged)


def _blocks(matrices: int, rows: int, few: int, features: int, panel: int) -> tuple[int, int]:
    """A task's rows, and the number of tasks."""
    if rows <= few:
        return panel, 0
    return _best_blocks(matrices * ceil_divide(features, MOST_FEATURES), rows, features, panel, config.num_threads)


@functools.lru_cache(maxsize=1024)
def _best_blocks(batch: int, rows: int, features: int, panel: int, threads: int) -> tuple[int, int]:
    def time(cut: tuple[int, int]) -> float:
        height, down = cut
        return (ceil_divide(batch * down, threads) + (0.25 if threads > 1 else 0)) * (height + FETCH_COST)

    most = min(MOST_ROWS, MOST_TOTALS // min(rounded_up(features, MOST_LANES), MOST_FEATURES))
    height, down = min(cuts(rows, panel, most), key=time)
    return height, batch * down


@kernels.register(("cpu", "flash_attention_backward"))
def lower_backward(
    lowering: Lowering, group: Group, *operands: View, options: Options, orders: tuple[tuple[str, Order], ...]
) -> None:
    assert group.anchor is not None
    count = len(options.given)
    x, (d_output, *per_row) = options.named(operands[-count:]), operands[-count - 4 : -count]
    attention, most = _described(lowering, x, options), most_backward_parts(x)
    sizes = product(x.key.shape[:2]), attention.queries * attention.group, attention.d, attention.dv, most
    parts, tasks = Computed.parts(2, _backward_parts, *sizes)
    gradients: dict[str, Any] = {}
    for (name, order), var in zip(orders, group.anchor.outputs):
        if name == "bias":
            lowering.holds([var], [view := lowering.writable(group, 0)])
            gradients[name] = _array(view), 0 if is_one(view.shape[0]) else view.strides[0]
            continue
        gradients[name] = array = _array(lowering.destination(var).transposed(inverse(order)))
        if name != "query":
            gradients[name] = backward.Summed(array, Buffer(float32, (most - 1) * var.size), var.size)
    d_row, peak, log_sum = (_array(lowering.in_memory(view)) for view in per_row)
    arguments = backward.Backward(
        attention,
        _dense_lines(lowering, d_output),
        d_row,
        peak,
        log_sum,
        d_query=gradients.get("query"),
        d_key=gradients.get("key"),
        d_value=gradients.get("value"),
        d_bias=gradients.get("bias"),
        tile=_query_tile(lowering),
        feature_tile=float_tile_for(lowering.target, float32, min(hint(attention.d), backward.MOST_FEATURES)),
        parts=parts,
    )
    lowering.steps.append(Launch(backward.attention_backward_kernel, arguments, tasks, _buffers(gradients)))
    for summed in () if same(most, 1) else filter(None, (arguments.d_key, arguments.d_value)):
        sums = Computed(_adding_tasks, summed.size, parts)
        lowering.steps.append(Launch(backward.adding_parts_kernel, (summed, parts), sums, [summed.result.memory]))


def _backward_parts(matrices: int, rows: int, d: int, dv: int, most: int) -> tuple[int, int]:
    """A matrix's parts, and the number of tasks."""
    parts = min(most, ceil_divide(rows, backward.BLOCK_ROWS))
    return parts, matrices * parts * ceil_divide(max(d, dv), backward.MOST_FEATURES)


def _adding_tasks(size: int, parts: int) -> int:
    return ceil_divide(size, backward.SUMMED_TOGETHER) if parts > 1 else 0


def _query_tile(lowering: Lowering) -> Tile:
    return float_tile_for(lowering.target, float32, 2 * lowering.target.lanes(float32))


def _described(lowering: Lowering, x: Operands, options: Options) -> Attention:
    (_, heads, queries, d), (_, kv_heads, keys, dv) = x.query.shape, x.value.shape
    group = 1 if same(heads, kv_heads) else heads // kv_heads

    def optional(view: View) -> Array:
        view = lowering.in_memory(view).broadcast(x.scores_shape)
        by_sequence, by_head, by_query, by_key = view.strides
        is_shared = same(by_query, 0) and (same(by_head, 0) or is_one(group))
        return Array(view.buffer, view.offset, (by_sequence, by_head, by_query, inner_stride(by_key)), is_shared)

    inputs = Operands(*(_dense_lines(lowering, view) for view in x[:3]), *(view and optional(view) for view in x[3:]))
    before, after = (None if reach is None else min(reach, WIDEST_WINDOW) for reach in options.window)
    scale_bits = np.float32(options.scale).view(np.int32).item()
    compiled_in = options._replace(scale=1.0, window=(before, after))
    return Attention(inputs, compiled_in, scale_bits, kv_heads, group, queries, keys, d, dv)


def _dense_lines(lowering: Lowering, view: View) -> Array:
    return _array(channels_last(lowering, view))


def _array(view: View) -> Array:
    """Of the last four axes, of which the last is dense."""
    by_sequence, by_head, by_line, _ = view.broadcast(view.shape).strides[-4:]
    return Array(view.buffer, view.offset, (by_sequence, by_head, by_line, Fixed(1)), is_shared=False)


def _buffers(tree: Any) -> list[Buffer]:
    return [leaf for leaf in flatten(tree)[0] if isinstance(leaf, Buffer)]
