"""Kernels that move or check data. Each sees its dense operands as (outer, one axis, inner)."""

from typing import Any, NamedTuple

from secant.backends.cpu.kernels.access import ONE_LANE, Dense, task_range, vectors
from secant.backends.cpu.kernels.loops import width_for
from secant.backends.cpu.runtime.launch import error_words, report_failure
from secant.backends.llvm.builder import Function, Index, Pointer, Reg
from secant.base.dtypes import int64
from secant.base.sizes import ceil_divide

TASK_COLUMNS = 256  # of the kernels that must walk their axis in order, and so split only the inner one
SHORT_ROW = 4  # elements, such as a pixel's or a box's. Moving them one by one is quicker than a masked vector


def along_row(fn: Function, inner: Index, start: Index = 0, stop: Index | None = None) -> Any:
    if isinstance(inner, int):
        return [(column, ONE_LANE) for column in range(inner)]
    return vectors(fn, start, inner if stop is None else stop, width_for(fn.module.target))


def own_columns(fn: Function, inner: Index, task: Reg, columns: Index = TASK_COLUMNS) -> tuple[Reg, Reg, Reg]:
    """A task's outer index, and its first and last column."""
    parts = ceil_divide(inner, columns)
    first = task % parts * columns
    return task // parts, first, fn.min(first + columns, inner)


class Check(NamedTuple):
    x: Dense
    out: Dense
    count: Index
    low: Index
    high: Index
    task_count: Index


def check_kernel(fn: Function, check: Check, task: Reg) -> None:
    """Copy, or report the first number out of range. The runtime then skips every later launch."""

    def is_outside(numbers: Reg) -> Reg:
        return (numbers < check.low.splat(numbers.lanes)) | (numbers > check.high.splat(numbers.lanes))

    width = fn.module.target.lanes(int64)
    for place, lanes in vectors(fn, *task_range(fn, task, check.task_count, check.count), width):
        numbers = (check.x.start + place).load(*lanes)
        with fn.when(lanes.only(is_outside(numbers)).any(), rarely=True):
            # The search begins at the start, so the same number is reported whichever task fails first.
            is_first = error_words(fn).atomic_load().equals(0)
            with fn.when(is_first), fn.loop(0, check.count) as i, fn.when(is_outside(check.x.start[i])):
                report_failure(fn, check.x.start[i])
                fn.leave()
            fn.leave()
        (check.out.start + place).store(numbers, lanes.mask)


class Indexing(NamedTuple):
    """`table` is (outer, size, inner) and `picked` is (outer, count, inner)."""

    table: Dense
    picked: Dense
    indices: Dense
    outer: Index
    size: Index
    count: Index
    inner: Index
    task_rows: Index = 0

    def rows(self, fn: Function, outer: Reg, number: Reg) -> tuple[Pointer, Pointer]:
        index = self.indices.start[number]
        index = fn.select(index < 0, index + self.size, index)
        in_table, in_picked = outer * self.size + index, outer * self.count + number
        return self.table.start + in_table * self.inner, self.picked.start + in_picked * self.inner


def take_kernel(fn: Function, take: Indexing, task: Reg) -> None:
    first = task * take.task_rows
    stop = fn.min(first + take.task_rows, take.outer * take.count)
    with fn.loop(first // take.count, ceil_divide(stop, take.count)) as outer:
        before = outer * take.count
        with fn.loop(fn.max(first - before, 0), fn.min(stop - before, take.count)) as number:
            source, destination = take.rows(fn, outer, number)
            for column, lanes in along_row(fn, take.inner):
                (destination + column).store((source + column).load(*lanes), lanes.mask)


class PaddedAxis(NamedTuple):
    before: Index
    size: Index
    padded: Index


class Padding(NamedTuple):
    x: Dense | None  # None if it lies in the result already
    filler: Dense
    out: Dense
    rows: tuple[PaddedAxis, ...]
    inner: PaddedAxis
    row_count: Index
    task_rows: Index


def pad_kernel(fn: Function, pad: Padding, task: Reg) -> None:
    """for row of the result:  fill up to the inside, copy the inside, fill the rest. A negative width crops."""
    width, inner = width_for(fn.module.target), pad.inner
    filler = pad.filler.start[0].splat(width)
    with fn.loop(task * pad.task_rows, fn.min((task + 1) * pad.task_rows, pad.row_count)) as row:
        rest, source, stride, is_inside = row, 0 - inner.before, inner.size, row >= 0
        for axis in reversed(pad.rows):
            index, rest = rest % axis.padded - axis.before, rest // axis.padded
            source, stride = source + index * stride, stride * axis.size
            is_inside = is_inside & (index >= 0) & (index < axis.size)
        start = fn.select(is_inside, fn.min(fn.max(inner.before, 0), inner.padded), inner.padded)
        stop = fn.max(fn.min(inner.before + inner.size, inner.padded), start)
        out = pad.out.start + row * inner.padded
        for first, last in ((0, start), (stop, inner.padded)):
            for column, lanes in vectors(fn, first, last, width):
                (out + column).store(filler, lanes.mask)
        if pad.x is not None:
            for column, lanes in vectors(fn, start, stop, width):
                (out + column).store((pad.x.start + (source + column)).load(*lanes), lanes.mask)
