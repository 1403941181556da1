"""Joining, padding, checking and gathering, as launches."""

import functools
from collections.abc import Callable
from typing import Any

from secant.backends.cpu.kernels import data
from secant.backends.cpu.kernels.access import Dense
from secant.backends.cpu.kernels.data import PaddedAxis
from secant.backends.cpu.kernels.non_max_suppression import Suppression, suppression_kernel
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.loop_rows import read_in_place
from secant.backends.cpu.lowering.nests import TASK_ELEMENTS
from secant.backends.cpu.runtime.launch import Computed, Fixed, Launch
from secant.base.dtypes import float32, float64, int64
from secant.base.sizes import Shape, Size, ceil_divide, hint, is_one, is_static, product, same
from secant.compiler.fusion import Group
from secant.compiler.placement import is_same_place, regions
from secant.compiler.views import View
from secant.core.registry import kernels
from secant.core.value import ArrayType
from secant.primitives.indexing import Complaint
from secant.primitives.movement import Widths

ROW_COST = 64  # of starting a row of which only the padding is written, in elements


def around(shape: Shape, axis: int) -> tuple[Size, Size, Size]:
    inner = product(shape[axis + 1 :])
    is_short = is_one(inner) or (is_static([inner]) and 0 < inner <= data.SHORT_ROW)
    return product(shape[:axis]), shape[axis], Fixed(hint(inner)) if is_short else inner


def _rows_per_task(length: int) -> int:
    return max(TASK_ELEMENTS // max(length, 1), 1)


def _by_rows(rows: Size, length: Size) -> tuple[Computed, Computed]:
    """How many rows make a task, and how many tasks there are."""
    task_rows = Computed(_rows_per_task, length)
    return task_rows, Computed(ceil_divide, rows, task_rows)


def by_columns(outer: Size, inner: Size) -> Size:
    return outer * ceil_divide(inner, data.TASK_COLUMNS)


kernels["cpu", "concat"] = Lowering.concat
kernels["cpu", "update_slice"] = Lowering.update_slice


@kernels.register(("cpu", "pad"))
def lower_pad(lowering: Lowering, group: Group, x: View, filler: View, widths: Widths) -> None:
    assert group.anchor is not None
    filling, out = lowering.dense_operand(filler), lowering.result(group)
    fills_only_padding = x.buffer is out.buffer or not x.is_dense
    inside = next((region for _, region in regions(group.anchor, out) if fills_only_padding), None)
    if inside and not is_same_place(x, inside):
        lowering.copy(x, inside)
    source = None if inside else lowering.dense_operand(x)
    axes = [PaddedAxis(before, size, padded) for (before, _), size, padded in zip(widths, x.shape, out.shape)]
    # The last padded axis and those after it make one row.
    last = max(axis for axis, pair in enumerate(widths) if not all(same(width, 0) for width in pair))
    inner = PaddedAxis(*(size * product(x.shape[last + 1 :]) for size in axes[last]))
    rows = product(out.shape[:last])
    task_rows, tasks = _by_rows(rows, inner.padded - inner.size + ROW_COST if inside else inner.padded)
    arguments = data.Padding(source, filling, Dense(out.buffer), tuple(axes[:last]), inner, rows, task_rows)
    lowering.steps.append(Launch(data.pad_kernel, arguments, tasks, [arguments.out.memory]))


@kernels.register(("cpu", "checked"))
def lower_checked(lowering: Lowering, group: Group, x: View, low: Size, high: Size, complaint: Complaint) -> None:
    count, out = product(x.shape), Dense(lowering.result(group).buffer)
    check = data.Check(lowering.dense_operand(x), out, count, low, high, TASK_ELEMENTS)
    tasks, on_failure = ceil_divide(count, TASK_ELEMENTS), functools.partial(failure_of, complaint, high)
    lowering.steps.append(Launch(data.check_kernel, check, tasks, [check.out.memory], on_failure))


def failure_of(complaint: Complaint, high: Size, found: int, size_of: Callable[[Size], int]) -> Exception:
    return complaint.error(found, size_of(high))


@kernels.register(("cpu", "take"))
def lower_take(lowering: Lowering, group: Group, x: View, indices: View, axis: int) -> None:
    if read_in_place(lowering, group, x, indices, axis):
        return
    (outer, size, inner), count = around(x.shape, axis), product(indices.shape)
    task_rows, tasks = _by_rows(outer * count, inner)
    table, places, out = (
        lowering.dense_operand(x),
        lowering.dense_operand(indices),
        Dense(lowering.result(group).buffer),
    )
    arguments = data.Indexing(table, out, places, outer, size, count, inner, task_rows)
    lowering.steps.append(Launch(data.take_kernel, arguments, tasks, [out.memory]))


@kernels.register(("cpu", "suppress"))
def lower_suppress(
    lowering: Lowering, group: Group, boxes: View, scores: View, count: Size, sigma: float, **thresholds: Any
) -> None:
    assert group.anchor is not None
    if sigma or scores.dtype not in (float32, float64):
        return lowering.on_host(group.anchor)
    operands = lowering.dense_operand(boxes), lowering.dense_operand(scores)
    views = [View.new(ArrayType(scores.shape, int64)), *map(lowering.destination, group.anchor.outputs)]
    heaps, indices, decays = (Dense(view.buffer) for view in views)
    job = Suppression(*operands, heaps, indices, decays, scores.shape[-1], count, **thresholds)
    written = [heaps.memory, indices.memory, decays.memory]
    lowering.steps.append(Launch(suppression_kernel, job, product(scores.shape[:-1]), written))
