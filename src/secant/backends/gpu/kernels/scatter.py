"""Scatter, with no atomics and so with a fixed order: sort the indices, then give each run of equal ones to a thread.

The sort is a stable merge sort in which every element finds its own next place. An entry is a uint64, with the index in
its low half and the place where that stood in its high half.
"""

import math
from typing import NamedTuple

from secant.backends.gpu.builder import Builder, Index, Value, Variable
from secant.backends.gpu.dispatch import Dispatches
from secant.backends.gpu.kernels.nest import from_start
from secant.backends.gpu.kernels.strided import Strided
from secant.base.dtypes import uint32, uint64
from secant.base.sizes import hint, hints
from secant.compiler.views import Buffer, View

FIRST_RUN = 256  # entries that are sorted by counting, before any merge
LONGEST_SUM = 256  # terms that one thread adds. A longer run is summed in levels


class _Level(NamedTuple):
    """One level of the sums. A thread adds every `step`th term of a run, up to the next multiple of `span`."""

    entries: Buffer
    shape: tuple[Index, ...]  # of the updates
    size: Index  # of the table's indexed axis
    step: Index
    span: Index
    terms: Strided
    out: Strided
    is_first: bool  # its terms are the updates. Otherwise they are earlier sums, in the order of the entries
    is_last: bool  # it writes to the table. Otherwise each sum lies at the place of its first entry


def run_scatter(dispatches: Dispatches, table: View, indices: View, updates: View, add: bool) -> None:
    """`table` is (outer, size, inner), `indices` is (count,) and `updates` is (outer, count, inner)."""
    shape, size = hints(updates.shape), hint(table.shape[1])
    if not math.prod(shape):
        return
    count, width = shape[1], FIRST_RUN
    entries = Buffer(uint64, count)
    dispatches.add_for_each(rank_kernel, (Strided.of(indices), entries, count, size), count)
    while width < count:
        merged = Buffer(uint64, count)
        dispatches.add_for_each(merge_kernel, (entries, merged, count, width), count)
        entries, width = merged, 2 * width

    level = _Level(entries, shape, size, 1, count, Strided.of(updates), Strided.of(table), True, True)
    partial, step = Strided.of(View.new(updates.type)), 1
    while add and step * LONGEST_SUM < count:
        inner = level._replace(span=step * LONGEST_SUM, out=partial, is_last=False)
        dispatches.add_for_each(add_kernel, inner, math.prod(shape))
        step *= LONGEST_SUM
        level = level._replace(step=step, terms=partial, is_first=False)
    dispatches.add_for_each(add_kernel if add else write_kernel, level, math.prod(shape))


def _index(fn: Builder, entries: Buffer, place: Value) -> Value:
    return fn.load(entries, place).cast(uint32)


def _origin(fn: Builder, entries: Buffer, place: Value) -> Value:
    return (fn.load(entries, place) >> 32).cast(uint32)


def rank_kernel(fn: Builder, arguments: tuple[Strided, Buffer, Index, Index]) -> None:
    """Sort each FIRST_RUN indices. An entry's place is the number of those that precede it."""
    indices, entries, count, size = arguments
    own = fn.element(count)
    mine, first = from_start(indices.load(fn, own), size), own - own % FIRST_RUN
    rank = Variable(first)
    with fn.loop(first, fn.min(first + FIRST_RUN, count)) as other:
        theirs = from_start(indices.load(fn, other), size)
        rank.value += ((theirs < mine) | (theirs.equals(mine) & (other < own))).cast(uint32)
    fn.store(entries, rank.value, mine.cast(uint64) | (own.cast(uint64) << 32))


def merge_kernel(fn: Builder, arguments: tuple[Buffer, Buffer, Index, Index]) -> None:
    """Sorted runs of this width, as runs of twice that. An entry moves by how many in the other run precede it."""
    entries, merged, count, width = arguments
    own = fn.element(count)
    entry, run = fn.load(entries, own), own // width
    mine, is_second, first = entry.cast(uint32), (run & 1).equals(1), fn.min((run ^ 1) * width, count)
    low, high = Variable(first), Variable(fn.min(first + width, count))
    with fn.repeat_while(lambda: low.value < high.value):
        middle = (low.value + high.value) // 2
        theirs = _index(fn, entries, middle)
        precedes = (theirs < mine) | (theirs.equals(mine) & is_second)
        low.value, high.value = fn.select(precedes, middle + 1, low.value), fn.select(precedes, high.value, middle)
    fn.store(merged, own - (run & 1) * width + low.value - first, entry)


def _own_update(fn: Builder, level: _Level) -> tuple[Value, Value, Value, Value]:
    """The thread's (outer, entry, column), and that entry's index. One that is out of range is dropped."""
    outer, own, column = fn.unravel(fn.element(level.shape[0] * level.shape[1] * level.shape[2]), level.shape)
    index = _index(fn, level.entries, own)
    fn.leave_if(index >= level.size)
    return outer, own, column, index


def write_kernel(fn: Builder, level: _Level) -> None:
    """The last update of each run wins."""
    (outer, own, column, index), last = _own_update(fn, level), level.shape[1] - 1
    with fn.when(own.equals(last) | _index(fn, level.entries, fn.min(own + 1, last)).differs(index)):
        level.out.store(fn, level.terms.load(fn, outer, _origin(fn, level.entries, own), column), outer, index, column)


def add_kernel(fn: Builder, level: _Level) -> None:
    (outer, own, column, index), entries, step = _own_update(fn, level), level.entries, level.step

    def term(place: Value) -> Value:
        return level.terms.load(fn, outer, _origin(fn, entries, place) if level.is_first else place, column)

    fn.leave_if((own % level.span).differs(0) & _index(fn, entries, fn.max(own, 1) - 1).equals(index))
    place = outer, index if level.is_last else own, column
    total = Variable(fn.apply("add", level.out.load(fn, *place), term(own)) if level.is_last else term(own))
    other, stop = Variable((own // step + 1) * step), fn.min((own // level.span + 1) * level.span, level.shape[1])

    def is_in_run() -> Value:
        return (other.value < stop) & _index(fn, entries, fn.min(other.value, stop - 1)).equals(index)

    with fn.repeat_while(is_in_run):
        total.value = fn.apply("add", total.value, term(other.value))
        other.value += step
    level.out.store(fn, total.value, *place)
