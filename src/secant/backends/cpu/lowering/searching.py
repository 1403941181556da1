"""Searches as launches."""

from secant.backends.cpu.kernels import searching
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.nests import TASK_ELEMENTS
from secant.backends.cpu.runtime.launch import Fixed, Launch
from secant.base.dtypes import COMPLEX, int64
from secant.base.sizes import Size, ceil_divide, hint, product, rounded_up
from secant.compiler.fusion import Group
from secant.compiler.views import Buffer, View
from secant.core.registry import kernels

TASK_SEARCHES = 2048
SCANNED_TASK = 2 * TASK_ELEMENTS  # elements
MOST_PARTS = 64  # of one long vector


@kernels.register(("cpu", "searchsorted"))
def lower_searchsorted(lowering: Lowering, group: Group, table: View, x: View, side: str) -> None:
    assert group.anchor is not None
    if x.dtype in COMPLEX:
        return lowering.on_host(group.anchor)
    *lines, size = table.shape
    count, operands = product(x.shape[len(lines) :]), (lowering.dense_operand(table), lowering.dense_operand(x))
    search = searching.Search(*operands, lowering.result(group).buffer, size, count, TASK_SEARCHES, side == "right")
    tasks = product(lines) * ceil_divide(count, TASK_SEARCHES)
    lowering.steps.append(Launch(searching.searchsorted_kernel, search, tasks, [search.out]))


def _parts(rows: Size, length: Size, task: int) -> int:
    return max(min(hint(length) // task, MOST_PARTS // max(hint(rows), 1)), 1)


@kernels.register(("cpu", "arg_extreme"))
def lower_arg_extreme(lowering: Lowering, group: Group, x: View, axis: int, largest: bool) -> None:
    """Only axes of size 1 follow `axis`."""
    rows, length, source = product(x.shape[:axis]), x.shape[axis], lowering.dense_operand(x)
    out, parts = lowering.result(group).buffer, _parts(rows, length, SCANNED_TASK)
    task_parts, found = ceil_divide(SCANNED_TASK, hint(length) + 64), Buffer(int64, rows * parts) if parts > 1 else out
    job = searching.Extreme(source, found, rows, length, parts if parts > 1 else Fixed(1), task_parts, -largest)
    lowering.steps.append(Launch(searching.arg_extreme_kernel, job, ceil_divide(rows * parts, task_parts), [job.out]))
    if parts > 1:
        winners = searching.Winners(job, out)
        lowering.steps.append(Launch(searching.best_part_kernel, winners, rows, [winners.out]))


@kernels.register(("cpu", "true_indices"))
def lower_true_indices(lowering: Lowering, group: Group, mask: View, size: Size) -> None:
    (length,), source = mask.shape, lowering.dense_operand(mask)
    parts = _parts(1, length, SCANNED_TASK)
    part = rounded_up(length // parts + 1, searching.MASK_LANES)
    counted, tasks = searching.Mask(source, length, part, Buffer(int64, parts)), length // part + 1
    job = searching.TrueIndices(counted, lowering.result(group).buffer, size)
    lowering.steps += [
        Launch(searching.count_true_kernel, counted, tasks - 1, [counted.counts]),
        Launch(searching.true_indices_kernel, job, tasks, [job.out]),
    ]
