"""Scatter and segment reductions as launches."""

import operator

from secant.backends.cpu.kernels import scatter
from secant.backends.cpu.kernels.access import Dense
from secant.backends.cpu.kernels.data import TASK_COLUMNS, Indexing
from secant.backends.cpu.kernels.loops import accumulator_dtype
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.data import around
from secant.backends.cpu.lowering.loop_rows import was_written_in_place
from secant.backends.cpu.lowering.nests import TASK_ELEMENTS
from secant.backends.cpu.runtime.launch import Computed, Fixed, Launch
from secant.base.config import config
from secant.base.sizes import Size, ceil_divide, hint, product, same
from secant.compiler.fusion import Group
from secant.compiler.views import Buffer, View
from secant.core.registry import kernels

OWNED_ROW = 8  # elements. With shorter rows, sifting the indices would cost an owner more than it saves
MOST_OWNERS = 16
MANY_ROWS, LONG_RUN = 256, 4096  # owners can share so many rows, and then read them in runs of so many elements
ROWS_PER_SEGMENT = 32  # in each part, at least, so that its table costs little
MOST_PARTS = 16


def _owner_count(tasks: int, elements: int) -> int:
    wanted = min(ceil_divide(config.num_threads, max(tasks, 1)), elements // TASK_ELEMENTS, MOST_OWNERS)
    return 1 << max(wanted - 1, 0).bit_length()


def _owners(tasks: Size | Computed, rows: Size, inner: Size) -> Computed | Fixed:
    is_worthwhile = hint(inner) >= OWNED_ROW and hint(rows * inner) >= 2 * TASK_ELEMENTS
    return Computed(_owner_count, tasks, rows * inner) if is_worthwhile else Fixed(1)


@kernels.register(("cpu", "scatter"))
@kernels.register(("cpu", "slot_of_row"))
def lower_scatter(
    lowering: Lowering, group: Group, x: View, indices: View, updates: View, axis: int, add: bool
) -> None:
    if was_written_in_place(lowering, group, updates):
        return
    (outer, size, inner), count = around(x.shape, axis), product(indices.shape)
    picked, places, out = lowering.dense_operand(updates), lowering.dense_operand(indices), lowering.in_place(group)
    indexing = Indexing(Dense(out.buffer), picked, places, outer, size, count, inner)
    task_columns = LONG_RUN if hint(size) >= MANY_ROWS else TASK_COLUMNS
    tasks = outer * ceil_divide(inner, task_columns)
    owners = _owners(tasks, count, inner)
    all_tasks = Computed(operator.mul, tasks, owners) if isinstance(owners, Computed) else tasks
    job = scatter.Scatter(indexing, owners, task_columns, add)
    lowering.steps.append(Launch(scatter.scatter_kernel, job, all_tasks, [indexing.table.memory]))


def _parts(length: int, count: int, inner: int) -> tuple[int, int]:
    """How many parts there are, and their length. They decide the order of sums, so they follow from sizes alone."""
    parts = max(min(length // (ROWS_PER_SEGMENT * count), length * inner // (2 * TASK_ELEMENTS), MOST_PARTS), 1)
    parts = 1 << parts.bit_length() - 1
    return parts, ceil_divide(length, parts)


@kernels.register(("cpu", "segment_reduce"))
@kernels.register(("cpu", "reduce_segments"))
def lower_segments(
    lowering: Lowering, group: Group, rows: View, ids: View, count: Size, combine: str, **params: object
) -> None:
    (length,), (_, _, inner), out = ids.shape, around(rows.shape, 0), lowering.result(group).buffer
    size, wide = count * inner, rows.dtype
    if not hint(size):
        return
    if combine in ("add", "multiply"):
        wide = accumulator_dtype(combine, wide)
    is_repeated = same(rows.broadcast((length, *rows.shape[1:])).strides[0], 0) and hint(length) > 0
    rows = rows.sliced((0,) * len(rows.shape), (1, *rows.shape[1:]), (1,) * len(rows.shape)) if is_repeated else rows
    parts, part = Computed.parts(2, _parts, length, count, inner)
    tables, owners = Buffer(wide, size + length * inner // ROWS_PER_SEGMENT), _owners(parts, length, inner)
    operands = lowering.dense_operand(rows), Fixed(0) if is_repeated else inner, lowering.dense_operand(ids)
    job = scatter.Segments(*operands, tables, length, count, inner, part, owners, combine)
    combination = scatter.Tables(tables, out, parts, size, TASK_ELEMENTS // 4, combine)
    lowering.steps += [
        Launch(scatter.segments_kernel, job, Computed(operator.mul, parts, owners), [tables]),
        Launch(scatter.combine_tables_kernel, combination, ceil_divide(size, combination.task_size), [combination.out]),
    ]
