"""Scatter and segment reductions. Rows are written in the order of the indices, so results have fixed bits.

Threads share the work by owning rows of the result: each reads all the indices, and takes those that are its own. Where
many indices meet in few segments, parts of them are reduced into tables of their own, which are then combined in order.
"""

from collections.abc import Iterator
from typing import NamedTuple

from secant.backends.cpu.kernels.access import Dense, Lanes, set_lanes, task_range, vectors
from secant.backends.cpu.kernels.data import Indexing, along_row, own_columns
from secant.backends.cpu.kernels.loops import converted, width_for
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.llvm.scalar_renderer import apply, cast
from secant.base.dtypes import DType, extremes, int64, uint64

OWNED_SHIFT = 3  # so many bits of an index do not choose its owner, or owners would share cache lines
INDEX_LANES = 32


def _is_own(fn: Function, rows: Reg, owners: Index, owner: Reg) -> Reg:
    """`owners` is a power of two."""
    return (rows >> OWNED_SHIFT & fn.index(owners - 1).splat(rows.lanes)).equals(owner.splat(rows.lanes))


def _own_numbers(
    fn: Function, indices: Pointer, start: Index, stop: Index, size: Index, owners: Index, owner: Reg
) -> Iterator[Reg]:
    """A loop over the places of the indices that a task owns."""
    if isinstance(owners, int):
        with fn.loop(start, stop) as number:
            yield number
        return
    for first, lanes in vectors(fn, start, stop, INDEX_LANES):
        rows = cast((indices + first).load(*lanes), int64)
        rows = fn.select(rows < 0, rows + fn.index(size).splat(INDEX_LANES), rows)
        for lane in set_lanes(fn, lanes.only(_is_own(fn, rows, owners, owner))):
            yield first + lane


class Scatter(NamedTuple):
    indexing: Indexing
    owners: Index
    task_columns: Index
    add: bool


def scatter_kernel(fn: Function, scatter: Scatter, task: Reg) -> None:
    indexing, owners, task_columns, add = scatter
    outer, first, stop = own_columns(fn, indexing.inner, task // owners, task_columns)
    for number in _own_numbers(fn, indexing.indices.start, 0, indexing.count, indexing.size, owners, task % owners):
        destination, source = indexing.rows(fn, outer, number)
        for column, lanes in along_row(fn, indexing.inner, first, stop):
            value = (source + column).load(*lanes)
            value = apply("add", [(destination + column).load(*lanes), value]) if add else value
            (destination + column).store(value, lanes.mask)


class Segments(NamedTuple):
    rows: Dense  # (length, inner)
    row_stride: Index  # 0 if all rows are the same
    ids: Dense
    tables: Memory  # (parts, count, inner), in the accumulator's dtype
    length: Index
    count: Index
    inner: Index
    part: Index  # rows
    owners: Index
    combine: str


def _identity(combine: str, dtype: DType) -> object:
    return (
        {"add": 0, "multiply": 1}[combine] if combine in ("add", "multiply") else extremes(dtype)[combine == "minimum"]
    )


def segments_kernel(fn: Function, job: Segments, task: Reg) -> None:
    """An id that is out of range drops its row."""
    part, owner, dtype, width = task // job.owners, task % job.owners, job.tables.dtype, width_for(fn.module.target)
    table, identity = (
        job.tables + part * job.count * job.inner,
        fn.constant(_identity(job.combine, dtype), dtype, width),
    )
    owned = job.count if isinstance(job.owners, int) else 1 << OWNED_SHIFT
    with fn.loop(owner * owned, job.count, job.owners * owned) as first:
        for place, lanes in vectors(fn, first * job.inner, fn.min(first + owned, job.count) * job.inner, width):
            (table + place).store(identity, lanes.mask)
    start, stop = task_range(fn, part, job.part, job.length)
    for number in _own_numbers(fn, job.ids.start, start, stop, job.count, job.owners, owner):
        segment = cast(job.ids.start[number], int64)
        with fn.when(segment.cast("bitcast", uint64) < job.count.cast("bitcast", uint64)):
            totals, row = table + segment * job.inner, job.rows.start + number * job.row_stride
            for column, lanes in along_row(fn, job.inner):
                terms = [(totals + column).load(*lanes), converted((row + column).load(*lanes), dtype)]
                (totals + column).store(apply(job.combine, terms), lanes.mask)


class Tables(NamedTuple):
    tables: Memory
    out: Memory
    parts: Index
    size: Index
    task_size: Index
    combine: str


def combine_tables_kernel(fn: Function, job: Tables, task: Reg) -> None:
    def combined(place: Reg, lanes: Lanes) -> Reg:
        total = Variable((job.tables + place).load(*lanes))
        with fn.loop(1, job.parts) as part:
            total.value = apply(job.combine, [total.value, (job.tables + (part * job.size + place)).load(*lanes)])
        return total.value

    for place, lanes in vectors(fn, *task_range(fn, task, job.task_size, job.size), width_for(fn.module.target)):
        (job.out + place).store(converted(combined(place, lanes), job.out.dtype), lanes.mask)
