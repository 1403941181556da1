"""Attention as a launch. If the number of queries is free, both kernels are launched, and one of them has no tasks."""

import functools
import math
from dataclasses import replace
from typing import Any

from secant.backends.cpu.kernels.access import Axis, axes_of, inner_stride, single_axis
from secant.backends.cpu.kernels.attention import attention_kernel
from secant.backends.cpu.kernels.decoding_attention import FEW_QUERIES, few_queries_kernel
from secant.backends.cpu.kernels.microkernel import float_tile_for
from secant.backends.cpu.kernels.online_softmax import (
    FIRST_MASK,
    KEYS,
    MOST_FEATURES,
    MOST_QUERIES,
    MOST_TOTALS,
    VALUES,
    Attention,
    Operand,
)
from secant.backends.cpu.lowering.block_sizes import cuts
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.operands import channels_last
from secant.backends.cpu.runtime.launch import Computed, Fixed, Launch
from secant.base.config import config
from secant.base.dtypes import float32
from secant.base.sizes import Shape, Size, ceil_divide, exact_quotient, is_one, product, rounded_up, same
from secant.compiler.bodies import Body
from secant.compiler.fusion import Group
from secant.compiler.views import View
from secant.core.registry import kernels
from secant.primitives.movement import inverse

FETCH_COST = 8  # of a task's keys and values, in queries
MOST_LANES = 16  # of float32, on any target
ROW_AXES = 3  # batch, head and query. Spare ones let a batch of one use the kernels of a larger batch


@kernels.register(("cpu", "attention"))
def lower_attention(
    lowering: Lowering,
    group: Group,
    queries: View,
    keys: View,
    values: View,
    *masks: View,
    scoring: Body,
    frames: tuple[Shape, ...],
    order: tuple[int, ...],
    shape: Shape,
) -> None:
    keys, values = (_with_dense_lines(lowering, x) for x in (keys, values))
    (depth, count), features = keys.shape[-2:], values.shape[-1]
    result: Any = lowering.result(group).transposed(inverse(order))
    views = [
        channels_last(lowering, queries),
        *(replace(x, shape=(*x.shape[:-2], 1, 1)) for x in (keys, values)),
        result,
        *map(lowering.in_memory, masks),
    ]
    views = [x.broadcast((*frame, count)) for x, frame in zip(views, frames, strict=True)]
    key_strides = [0, keys.strides[-1], values.strides[-2], 0, *(x.strides[-1] for x in views[FIRST_MASK:])]
    # Rows that have the same keys and values, such as the heads of a group, are all queries of one matrix.
    sharing = _still_rows(views[KEYS]), _still_rows(views[VALUES])
    operands = tuple(_operand(x, stride, sharing) for x, stride in zip(views, key_strides))
    shared = sharing[0] if same(*sharing) else Computed(math.gcd, *sharing)
    shared = Fixed(1) if any(map(is_one, sharing)) else shared
    tile = float_tile_for(lowering.target, float32, 2 * lowering.target.lanes(float32))
    along_depth = Axis(depth, (inner_stride(keys.strides[-2]),))
    along_features = Axis(features, (inner_stride(values.strides[-1]),))
    for kernel, panel in ((few_queries_kernel, 1), (attention_kernel, tile.columns)):
        if not isinstance(shared, int) or _is_suited(shared, panel):
            block_queries, tasks = Computed.parts(2, _blocks, product(frames[0]), shared, features, panel)
            arguments = Attention(scoring, tile, operands, shared, count, along_depth, along_features, block_queries)
            lowering.steps.append(Launch(kernel, arguments, tasks, [result.buffer]))


def _with_dense_lines(lowering: Lowering, x: View) -> View:
    """Matrices whose columns or else rows run along memory."""
    if x.buffer is not None and same(x.strides[-2], 1) and not same(x.strides[-1], 1):
        return x
    x = channels_last(lowering, x)
    return replace(x, strides=(*x.strides[:-1], 1))


def _still_rows(x: View) -> Size:
    """How many consecutive rows lie at one place."""
    moving = [axis for axis in range(len(x.shape) - 1) if not same(x.strides[axis], 0)]
    return product(x.shape[max(moving, default=-1) + 1 : -1])


def _operand(x: View, key_stride: Size, sharing: tuple[Size, Size]) -> Operand:
    rows = axes_of(x.shape, [x.strides], range(len(x.shape) - 1))
    is_shared = any(exact_quotient(_still_rows(x), count) is not None for count in sharing)
    rows = (*[single_axis(1)] * (ROW_AXES - len(rows)), *rows)
    return Operand(x.buffer, x.offset, rows, inner_stride(key_stride), is_shared)


def _is_suited(queries: int, panel: int) -> bool:
    return (queries <= FEW_QUERIES) == (panel == 1)


def _blocks(rows: int, queries: int, features: int, panel: int) -> tuple[int, int]:
    """A task's queries, and the number of tasks."""
    if not _is_suited(queries, panel):
        return panel, 0
    batch = rows // queries * ceil_divide(features, MOST_FEATURES)
    return _best_blocks(batch, queries, features, panel, config.num_threads)


@functools.lru_cache(maxsize=1024)
def _best_blocks(batch: int, queries: int, features: int, panel: int, threads: int) -> tuple[int, int]:
    def time(cut: tuple[int, int]) -> float:
        height, down = cut
        return (ceil_divide(batch * down, threads) + (0.25 if threads > 1 else 0)) * (height + FETCH_COST)

    most = min(MOST_QUERIES, MOST_TOTALS // min(rounded_up(features, MOST_LANES), MOST_FEATURES))
    height, down = min(cuts(queries, panel, most), key=time)
    return height, batch * down
