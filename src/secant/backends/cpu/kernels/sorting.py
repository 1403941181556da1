"""Sort, argsort and top-k of dense rows, on the records of `merge_sort.py`.

A task sorts whole rows in its own workspace. A long row is sorted in chunks, which further launches merge in pairs.
"""

from typing import NamedTuple

from secant.backends.cpu.kernels import merge_sort
from secant.backends.cpu.kernels.access import Dense, Lanes, first_lanes, load, set_lanes, task_range, vectors
from secant.backends.cpu.kernels.merge_sort import Layout, Records
from secant.backends.cpu.kernels.sort_keys import elements_of, is_lost_in_key, keys_of, nan_key
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.base.dtypes import bool_, extremes
from secant.base.sizes import rounded_up

SCRATCH_BYTES = 1 << 20
GROUP_VECTORS = 16  # so many go into a group's minimum while that is in a register


class Rows(NamedTuple):
    x: Dense
    rows: Index
    length: Index
    flip: Index  # -1 for descending order, or 0
    task_rows: Index


class Scratch(NamedTuple):
    """Two arrays of `capacity` records for a task. They lie in its workspace if they fit, and else in `spare`."""

    spare: Memory
    capacity: Index

    def arrays(self, fn: Function, layout: Layout, task: Reg) -> tuple[Records, Records]:
        size, most = 2 * layout.words * self.capacity, SCRATCH_BYTES // layout.dtype.itemsize
        start = fn.either(size <= most, fn.scratch(layout.dtype, most), self.spare + task * size)
        first = Records(layout, start, 2 * self.capacity)
        return first, first.at(self.capacity)


class Result(NamedTuple):
    """The first `count` of each sorted row: their indices if the records hold any, and else the elements."""

    out: Memory
    count: Index

    def write(self, fn: Function, records: Records, row: Reg, start: Index, stop: Index, flip: Index) -> None:
        layout = records.layout
        for place, lanes in vectors(fn, start, fn.max(fn.min(stop, self.count), start), layout.lanes):
            record = records.load(place, layout.lanes)
            value = layout.index(record) if layout.has_index else elements_of(record[0], self.out.dtype, flip)
            (self.out + (row * self.count + place)).store(value, lanes.mask)


class Runs(NamedTuple):
    """Rows of `padded` records, in sorted runs."""

    memory: Memory
    padded: Index

    def of_row(self, layout: Layout, row: Reg) -> Records:
        return Records(layout, self.memory + row * layout.words * self.padded, self.padded)


class Sort(NamedTuple):
    layout: Layout
    source: Rows  # its `task_rows` counts chunks
    chunks: Index  # of a row
    chunk: Index  # records, in whole blocks
    scratch: Scratch
    to: Result | Runs


def sort_kernel(fn: Function, sort: Sort, task: Reg) -> None:
    layout, source = sort.layout, sort.source
    records, spare = sort.scratch.arrays(fn, layout, task)
    with fn.loop(*task_range(fn, task, source.task_rows, source.rows * sort.chunks)) as item:
        row, start = (item, fn.index(0)) if isinstance(sort.to, Result) else _chunk_of(item, sort.chunks, sort.chunk)
        count, line = fn.min(source.length - start, sort.chunk), source.x.start + (row * source.length + start)
        for place, lanes in vectors(fn, 0, count, layout.lanes):
            keys = keys_of((line + place).load(*lanes), source.flip)
            record = layout.record(keys, load(fn, None, start + place, 1, lanes))
            records.store(place, tuple(lanes.filled(word, extremes(layout.dtype)[1]) for word in record))
        records.pad(rounded_up(count, layout.lanes), padded := rounded_up(count, layout.block))
        found = merge_sort.sort(fn, records, spare, padded)
        if isinstance(sort.to, Result):
            sort.to.write(fn, found, row, 0, count, source.flip)
        else:
            with fn.loop(0, padded, layout.lanes) as place:
                sort.to.of_row(layout, row).store(start + place, found.load(place, layout.lanes))


def _chunk_of(item: Reg, chunks: Index, chunk: Index) -> tuple[Reg, Reg]:
    return item // chunks, item % chunks * chunk


class Merge(NamedTuple):
    layout: Layout
    source: Runs
    out: Runs
    run: Index  # records, in whole chunks
    chunks: Index
    chunk: Index
    result: Result  # its count is 0 until the last launch
    flip: Index


def merge_kernel(fn: Function, merge: Merge, task: Reg) -> None:
    """A task makes one chunk of the merge of two runs."""
    (row, start), padded = _chunk_of(task, merge.chunks, merge.chunk), merge.source.padded
    first, stop = start - start % (2 * merge.run), fn.min(start + merge.chunk, padded)
    source, out = (runs.of_row(merge.layout, row) for runs in (merge.source, merge.out))
    middle, end = (fn.min(runs * merge.run, padded - first) for runs in (1, 2))
    merge_sort.merge_part(fn, source.at(first), middle, end, out.at(first), start - first, stop - first)
    merge.result.write(fn, out, row, start, stop, merge.flip)


class Ties(NamedTuple):
    source: Rows
    out: Memory


def restore_ties_kernel(fn: Function, ties: Ties, task: Reg) -> None:
    """Keys lose the sign of a zero and the bits of a NaN. A row that has those gets them back, in their first order."""
    source, dtype = ties.source, ties.out.dtype
    width, (first, stop) = fn.module.target.vector_bytes // 4, task_range(fn, task, source.task_rows, source.rows)
    has_lost = _has_lost(fn, source.x.start, first * source.length, stop * source.length, width)
    with fn.when(has_lost), fn.loop(first, stop) as row:
        line, out = source.x.start + row * source.length, ties.out + row * source.length
        for key in (0, nan_key(dtype)):
            _restore(fn, line, out, source.length, fn.index(key) ^ source.flip, source.flip, width)


def _has_lost(fn: Function, x: Pointer, start: Reg, stop: Reg, width: int) -> Reg:
    found = Variable(fn.constant(False, bool_, width))
    for place, lanes in vectors(fn, start, stop, width):
        found.value |= is_lost_in_key((x + place).load(*lanes))
    return found.value.any()


def _restore(fn: Function, line: Pointer, out: Pointer, length: Index, key: Reg, flip: Index, width: int) -> None:
    def keys_at(place: Reg, lanes: Lanes) -> tuple[Reg, Reg]:
        keys = keys_of((line + place).load(*lanes), flip)
        return keys, key.cast("trunc", keys.dtype).splat(width)

    slot = Variable(fn.index(0))
    for place, lanes in vectors(fn, 0, length, width):
        keys, wanted = keys_at(place, lanes)
        slot.value += lanes.only(keys < wanted).lane_bits().intrinsic("ctpop")
    for place, lanes in vectors(fn, 0, length, width):
        keys, wanted = keys_at(place, lanes)
        for lane in set_lanes(fn, lanes.only(keys.equals(wanted))):
            out[slot.value] = line[place + lane]
            slot.value += 1


class TopK(NamedTuple):
    layout: Layout
    key_layout: Layout
    source: Rows
    groups: Index  # at least k, in whole blocks of keys
    scratch: Scratch  # for more than twice as many records
    result: Result


def top_k_kernel(fn: Function, top: TopK, task: Reg) -> None:
    """for row:  bound the k-th key;  collect the elements within the bound;  sort those

    Whenever the collected ones fill the scratch memory, the best k are kept, and the last of them is the new bound.
    """
    layout, source, k, width = top.layout, top.source, top.result.count, top.key_layout.lanes
    records, spare = top.scratch.arrays(fn, layout, task)
    with fn.loop(*task_range(fn, task, source.task_rows, source.rows)) as row:
        line = source.x.start + row * source.length
        bound = Variable(_bound(fn, top, line, records.start.to(top.key_layout.dtype)))
        done, count = Variable(fn.index(0)), Variable(fn.index(0))

        def collect(lanes: Lanes) -> None:
            keys = keys_of((line + done.value).load(*lanes), source.flip)
            # Once there are k, an element that only ties with the bound comes too late.
            limit = fn.select(count.value < k, bound.value, bound.value - 1)
            for lane in set_lanes(fn, lanes.only(keys <= limit.splat(width))):
                place = done.value + lane
                records.store(count.value, layout.record(keys_of(line[place], source.flip), place))
                count.value += 1
            done.value += width

        def has_room() -> Reg:
            return count.value < top.scratch.capacity - 2 * top.key_layout.block

        with fn.repeat_while(lambda: done.value < source.length):
            with fn.repeat_while(lambda: (done.value + width <= source.length) & has_room()):
                collect(Lanes(width))
            with fn.when((done.value < source.length) & has_room()):
                collect(first_lanes(fn, source.length - done.value, width))
            records.pad(count.value, padded := rounded_up(count.value, layout.block))
            best = merge_sort.sort(fn, records, spare, padded)
            with fn.when(done.value >= source.length):
                top.result.write(fn, best, row, 0, k, source.flip)
            with fn.when(done.value < source.length, rarely=True):
                with fn.loop(0, k) as place:
                    records.store(place, best.load(place))
                bound.value, count.value = layout.key(records.load(k - 1)).cast("trunc", top.key_layout.dtype), k


def _bound(fn: Function, top: TopK, line: Pointer, scratch: Pointer) -> Reg:
    """The k-th lowest of the minima of interleaved groups. At least k keys are as low, and seldom many more."""
    layout, groups, whole = top.key_layout, top.groups, top.source.length & -top.key_layout.lanes
    minima = Records(layout, scratch, 0)
    minima.pad(0, groups)
    with fn.loop(0, whole, GROUP_VECTORS * groups) as start, fn.loop(0, groups, layout.lanes) as group:
        lowest = Variable(minima.load(group, layout.lanes)[0])
        with fn.loop(start + group, fn.min(start + GROUP_VECTORS * groups, whole), groups) as place:
            lowest.value = lowest.value.intrinsic("smin", keys_of((line + place).load(layout.lanes), top.source.flip))
        minima.store(group, (lowest.value,))
    return merge_sort.sort(fn, minima, minima.at(groups), groups).load(top.result.count - 1)[0]
