"""Kernels that move or check data. Each sees its dense operands as (outer, one axis, inner)."""

from typing import Any, NamedTuple

from secant.backends.cpu.kernels.access import ONE_LANE, Dense, load, vectors
from secant.backends.cpu.kernels.loops import accumulator_dtype, converted, width_for
from secant.backends.cpu.runtime.launch import error_words
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.llvm.scalar_renderer import apply
from secant.base.sizes import ceil_divide

TASK_COLUMNS = 256  # of the kernels that must walk their axis in order, and so split only the inner one
SHORT_ROW = 4  # elements, such as a pixel's or a box's. Moving them one by one is quicker than a masked vector


def _along(fn: Function, inner: Index, start: Index = 0, stop: Index | None = None) -> Any:
    if isinstance(inner, int):
        return [(column, ONE_LANE) for column in range(inner)]
    return vectors(fn, start, inner if stop is None else stop, width_for(fn.module.target))


def _own_columns(fn: Function, inner: Index, task: Reg) -> tuple[Reg, Reg, Reg]:
    """A task's outer index, and its first and last column."""
    parts = ceil_divide(inner, TASK_COLUMNS)
    first = task % parts * TASK_COLUMNS
    return task // parts, first, fn.min(first + TASK_COLUMNS, inner)


class Check(NamedTuple):
    x: Dense
    out: Dense
    count: Index
    low: Index
    high: Index


def check_kernel(fn: Function, check: Check, task: Reg) -> None:
    """Copy, or report the first number out of range. The runtime then skips every later launch."""
    with fn.loop(0, check.count) as i:
        number = check.x.start[i]
        with fn.when((number < check.low) | (number > check.high), rarely=True):
            error = error_words(fn)
            error[0], error[1] = 1, number
            fn.leave()
        check.out.start[i] = number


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
    add: bool = False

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
            for column, lanes in _along(fn, take.inner):
                (destination + column).store((source + column).load(*lanes), lanes.mask)


def scatter_kernel(fn: Function, scatter: Indexing, task: Reg) -> None:
    """In the order of the indices, so that the last write wins and sums have a fixed order."""
    outer, first, stop = _own_columns(fn, scatter.inner, task)
    with fn.loop(0, scatter.count) as number:
        destination, source = scatter.rows(fn, outer, number)
        for column, lanes in _along(fn, scatter.inner, first, stop):
            value = (source + column).load(*lanes)
            value = apply("add", [(destination + column).load(*lanes), value]) if scatter.add else value
            (destination + column).store(value, lanes.mask)


class Recurrence(NamedTuple):
    terms: Dense
    factors: Dense
    out: Dense
    has_one_factor: bool
    size: Index
    inner: Index
    first: Index
    direction: Index


def recurrence_kernel(fn: Function, scan: Recurrence, task: Reg) -> None:
    outer, first, stop = _own_columns(fn, scan.inner, task)
    dtype = scan.out.memory.dtype
    wide = accumulator_dtype("recurrence", dtype)
    for column, lanes in _along(fn, scan.inner, first, stop):
        total = Variable(fn.constant(0, wide, lanes.width))
        with fn.loop(0, scan.size) as i:
            place = (outer * scan.size + scan.first + i * scan.direction) * scan.inner + column
            term = converted((scan.terms.start + place).load(*lanes), wide)
            factor = load(fn, scan.factors.start, 0 if scan.has_one_factor else place, 1 - scan.has_one_factor, lanes)
            carried = apply("add", [term, apply("multiply", [converted(factor, wide), total.value])])
            total.value = fn.select(i.equals(0), term, carried)
            (scan.out.start + place).store(converted(total.value, dtype), lanes.mask)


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
