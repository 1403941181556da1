"""Running sums and products, as y[i] = terms[i] + factors[i] y[i - 1] over the middle of (outer, size, inner).

Floats accumulate in 64 bits. A running sum along the last axis takes a vector at a time (Sklansky, "Conditional-sum
addition logic", 1960), in parts of a fixed length. In that order, as in the plain one, a term of 0 repeats the sum
before it, and no positive term lowers it.
"""

from typing import NamedTuple

from secant.backends.cpu.kernels.access import ONE_LANE, Dense, Lanes, task_range
from secant.backends.cpu.kernels.data import TASK_COLUMNS, along_row, own_columns
from secant.backends.cpu.kernels.loops import accumulator_dtype, converted
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Reg, Variable
from secant.backends.llvm.scalar_renderer import apply
from secant.base.dtypes import DType
from secant.base.sizes import ceil_divide

PART = 8192  # elements
SUM_LANES = 8
ROWS_AT_ONCE = 4  # each step waits for the one before, so several rows advance together


class Recurrence(NamedTuple):
    terms: Dense
    factors: Dense | None  # None if they are 1
    out: Memory
    outer: Index
    size: Index
    inner: Index
    reverse: bool
    task_rows: Index = 1

    @property
    def wide(self) -> DType:
        return accumulator_dtype("recurrence", self.terms.memory.dtype)

    def place(self, outer: Reg, step: Index) -> Reg:
        return (outer * self.size + (self.size - 1 - step if self.reverse else step)) * self.inner

    def advance(self, place: Reg, lanes: Lanes, before: Reg | None) -> Reg:
        """Store one step's results, and give them unrounded."""
        total = converted((self.terms.start + place).load(*lanes), self.wide)
        if before is not None and self.factors is not None:
            factor = (self.factors.start + place).load(*lanes)
            before = apply("multiply", [converted(factor, self.wide), before])
        total = total if before is None else apply("add", [total, before])
        (self.out + place).store(converted(total, self.out.dtype), lanes.mask)
        return total


def columns_kernel(fn: Function, scan: Recurrence, task: Reg) -> None:
    """for step:  for vector in the task's columns:  advance"""
    outer, first, stop = own_columns(fn, scan.inner, task)
    totals = fn.scratch(scan.wide, TASK_COLUMNS) + (0 if isinstance(scan.inner, int) else -first)
    for column, lanes in along_row(fn, scan.inner, first, stop):
        (totals + column).store(scan.advance(scan.place(outer, 0) + column, lanes, None))
    with fn.loop(1, scan.size) as step:
        for column, lanes in along_row(fn, scan.inner, first, stop):
            before = (totals + column).load(lanes.width)
            (totals + column).store(scan.advance(scan.place(outer, step) + column, lanes, before))


def rows_kernel(fn: Function, scan: Recurrence, task: Reg) -> None:
    start, stop = task_range(fn, task, scan.task_rows, scan.outer)
    together = start + (stop - start & -ROWS_AT_ONCE)
    for first, last, count in ((start, together, ROWS_AT_ONCE), (together, stop, 1)):
        with fn.loop(first, last, count) as row:
            totals = [Variable(scan.advance(scan.place(row + i, 0), ONE_LANE, None)) for i in range(count)]
            with fn.loop(1, scan.size) as step:
                for i, total in enumerate(totals):
                    total.value = scan.advance(scan.place(row + i, step), ONE_LANE, total.value)


class RunningSum(NamedTuple):
    """A task has whole rows, or if there are `totals`, some of the parts of one row."""

    scan: Recurrence
    totals: Memory | None = None  # (rows, parts)
    task_parts: Index = 0

    def share(self, fn: Function, task: Reg) -> tuple[Reg, Reg, Reg, Reg]:
        """A task's row, that row's first place among the totals, and the task's first and last part."""
        parts = ceil_divide(self.scan.size, PART)
        tasks = ceil_divide(parts, self.task_parts)
        return task // tasks, task // tasks * parts, *task_range(fn, task % tasks, self.task_parts, parts)


def part_totals_kernel(fn: Function, job: RunningSum, task: Reg) -> None:
    assert job.totals is not None
    row, first_total, start, stop = job.share(fn, task)
    with fn.loop(start, stop) as part:
        job.totals[first_total + part] = _sum_part(fn, job.scan, row, part, None)


def running_sum_kernel(fn: Function, job: RunningSum, task: Reg) -> None:
    scan, nothing = job.scan, _nothing(fn, job.scan.wide)

    def sum_parts(row: Reg, start: Index, stop: Index, before: Variable) -> None:
        with fn.loop(start, stop) as part:
            before.value += _sum_part(fn, scan, row, part, before.value)

    if job.totals is None:
        with fn.loop(*task_range(fn, task, scan.task_rows, scan.outer)) as row:
            sum_parts(row, 0, ceil_divide(scan.size, PART), Variable(nothing))
        return
    (row, first_total, start, stop), before = job.share(fn, task), Variable(nothing)
    with fn.loop(0, start) as part:
        before.value += job.totals[first_total + part]
    sum_parts(row, start, stop, before)


def _nothing(fn: Function, dtype: DType, lanes: int = 1) -> Reg:
    return fn.constant(-0.0, dtype, lanes)  # adding -0 changes no sign


def _sum_part(fn: Function, scan: Recurrence, row: Reg, part: Reg, before: Reg | None) -> Reg:
    """The total of a part. Given the total `before` it, its running sums are stored too."""
    start, stop = task_range(fn, part, PART, scan.size)
    whole, so_far = start + (stop - start & -SUM_LANES), _nothing(fn, scan.wide)
    for first, last, lanes in ((start, whole, SUM_LANES), (whole, stop, 1)):
        order, total = range(lanes)[:: -1 if scan.reverse else 1], Variable(so_far.splat(lanes))
        with fn.loop(first, last, lanes) as step:
            place = scan.place(row, step + (lanes - 1) * scan.reverse)
            sums = _sums_within(converted((scan.terms.start + place).load(lanes), scan.wide).shuffle(order))
            if before is not None:
                results = before.splat(lanes) + (total.value + sums)
                (scan.out + place).store(converted(results.shuffle(order), scan.out.dtype))
            total.value += sums.shuffle([lanes - 1] * lanes)
        so_far = total.value.lane(0)
    return so_far


def _sums_within(x: Reg) -> Reg:
    """In runs of 2, 4, … lanes, the last sum of the lower half is added to the upper half."""
    half = 1
    while half < x.lanes:
        lasts = [(lane & -half) - 1 if lane & half else x.lanes for lane in range(x.lanes)]
        x, half = x + x.shuffle(lasts, _nothing(x.fn, x.dtype, x.lanes)), 2 * half
    return x
