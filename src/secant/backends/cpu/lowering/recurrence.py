"""Running sums and products as launches. Whether threads share a row changes none of its bits."""

from secant.backends.cpu.kernels import recurrence
from secant.backends.cpu.kernels.recurrence import PART, ROWS_AT_ONCE, Recurrence, RunningSum
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.data import around, by_columns
from secant.backends.cpu.lowering.nests import TASK_ELEMENTS
from secant.backends.cpu.runtime.launch import Launch
from secant.base.dtypes import COMPLEX
from secant.base.sizes import ceil_divide, hint, is_one, product, rounded_up
from secant.compiler.fusion import Group
from secant.compiler.views import Buffer, View
from secant.core.registry import kernels

SHARED_ROW = 16 * PART  # so long a row repays a first pass for the totals of its parts, if there are few rows
FEW_ROWS, ROW_TASKS = 3, 32


@kernels.register(("cpu", "recurrence"))
def lower_recurrence(lowering: Lowering, group: Group, terms: View, factors: View, axis: int, reverse: bool) -> None:
    (outer, size, inner), out = around(terms.shape, axis), lowering.result(group).buffer
    if not hint(product(terms.shape)):
        return
    is_sum = not factors.shape
    dense = None if is_sum else lowering.dense_operand(factors.broadcast(terms.shape))
    scan = Recurrence(lowering.dense_operand(terms), dense, out, outer, size, inner, reverse)
    if not is_one(inner):
        lowering.steps.append(Launch(recurrence.columns_kernel, scan, by_columns(outer, inner), [scan.out]))
        return
    task_rows = ceil_divide(TASK_ELEMENTS, hint(size))
    if is_sum and terms.dtype not in COMPLEX:
        _launch_running_sum(lowering, scan._replace(task_rows=task_rows))
    else:
        scan = scan._replace(task_rows=rounded_up(task_rows, ROWS_AT_ONCE))
        lowering.steps.append(Launch(recurrence.rows_kernel, scan, ceil_divide(outer, scan.task_rows), [scan.out]))


def _launch_running_sum(lowering: Lowering, scan: Recurrence) -> None:
    job, tasks = RunningSum(scan), ceil_divide(scan.outer, scan.task_rows)
    if hint(scan.size) >= SHARED_ROW and hint(scan.outer) <= FEW_ROWS:
        parts = ceil_divide(scan.size, PART)
        job = RunningSum(scan, totals := Buffer(scan.wide, scan.outer * parts), ceil_divide(parts, ROW_TASKS))
        tasks = scan.outer * ceil_divide(parts, job.task_parts)
        first_pass = job._replace(scan=scan._replace(out=None))
        lowering.steps.append(Launch(recurrence.part_totals_kernel, first_pass, tasks, [totals]))
    lowering.steps.append(Launch(recurrence.running_sum_kernel, job, tasks, [scan.out]))
