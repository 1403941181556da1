"""Searches: for an element's place in a sorted table, for the extreme of a row, and for the true elements of a mask."""

from typing import NamedTuple

from secant.backends.cpu.kernels.access import Dense, set_lanes, task_range, vectors
from secant.backends.cpu.kernels.sort_keys import key_dtype, keys_of
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Reg, Variable
from secant.base.dtypes import extremes, int64
from secant.base.sizes import ceil_divide

SEARCHES = 32  # run side by side, so that their cache misses overlap
STRETCH = 256  # elements
MASK_LANES = 64


class Search(NamedTuple):
    table: Dense  # (lines, size)
    x: Dense  # (lines, count)
    out: Memory
    size: Index
    count: Index
    task_count: Index
    is_right: bool


def searchsorted_kernel(fn: Function, search: Search, task: Reg) -> None:
    """A binary search without branches. The answer stays between `low` and `low + left`."""
    parts = ceil_divide(search.count, search.task_count)
    table, first = search.table.start + task // parts * search.size, task // parts * search.count
    for place, lanes in vectors(fn, *task_range(fn, task % parts, search.task_count, search.count), SEARCHES):
        wanted = keys_of((search.x.start + (first + place)).load(*lanes))
        low, left = Variable(fn.constant(0, int64, SEARCHES)), Variable(search.size)
        with fn.repeat_while(lambda: left.value > 0):  # noqa: B023
            step = (left.value + 1) >> 1
            further = low.value + step.splat(SEARCHES)
            probed = keys_of((table + -1).gather(further))
            low.value = fn.select(probed <= wanted if search.is_right else probed < wanted, further, low.value)
            left.value -= step
        (search.out + (first + place)).store(low.value, lanes.mask)


class Extreme(NamedTuple):
    """Each row is searched in `parts`, and each part gives one index."""

    x: Dense
    out: Memory
    rows: Index
    length: Index
    parts: Index
    task_parts: Index
    flip: Index  # -1 for the largest, or 0


def arg_extreme_kernel(fn: Function, job: Extreme, task: Reg) -> None:
    """for stretch of a part:  note it if its lowest key is the lowest so far;  then search the noted one"""
    dtype = key_dtype(job.x.memory.dtype)
    width, largest, part = fn.module.target.lanes(dtype), extremes(dtype)[1], ceil_divide(job.length, job.parts)
    with fn.loop(*task_range(fn, task, job.task_parts, job.rows * job.parts)) as item:
        line, start = job.x.start + item // job.parts * job.length, fn.min(item % job.parts * part, job.length - 1)
        stop = fn.min(start + part, job.length)
        best, best_start = Variable(fn.constant(largest, dtype)), Variable(start)
        with fn.loop(start, stop, STRETCH) as first:
            lowest = Variable(fn.constant(largest, dtype, width))
            for place, lanes in vectors(fn, first, fn.min(first + STRETCH, stop), width):
                keys = keys_of((line + place).load(*lanes), job.flip, nan_first=True)
                lowest.value = lowest.value.intrinsic("smin", lanes.filled(keys, largest))
            own = lowest.value.across("smin")
            best_start.value, best.value = (
                fn.select(own < best.value, first, best_start.value),
                own.intrinsic("smin", best.value),
            )
        first, nearest = best_start.value, Variable(fn.constant(STRETCH, dtype, width))
        for place, lanes in vectors(fn, 0, fn.min(STRETCH, stop - first), width):
            wins = keys_of((line + (first + place)).load(*lanes), job.flip, nan_first=True).equals(
                best.value.splat(width)
            )
            places = place.cast("trunc", dtype).splat(width) + fn.vector(range(width), dtype)
            nearest.value = nearest.value.intrinsic("smin", fn.select(lanes.only(wins), places, STRETCH))
        job.out[item] = first + nearest.value.across("smin").cast("sext", int64)


class Winners(NamedTuple):
    job: Extreme  # which has run
    out: Memory


def best_part_kernel(fn: Function, winners: Winners, row: Reg) -> None:
    job = winners.job
    line, found = job.x.start + row * job.length, job.out + row * job.parts
    best = Variable(found[0])
    with fn.loop(1, job.parts) as part:
        new, old = (keys_of(line[place], job.flip, nan_first=True) for place in (found[part], best.value))
        best.value = fn.select(new < old, found[part], best.value)
    winners.out[row] = best.value


class Mask(NamedTuple):
    mask: Dense
    length: Index
    part: Index  # elements, for each task
    counts: Memory  # of the true elements in each part


def count_true_kernel(fn: Function, job: Mask, task: Reg) -> None:
    count = Variable(fn.index(0))
    for place, lanes in vectors(fn, *task_range(fn, task, job.part, job.length), MASK_LANES):
        count.value += (job.mask.start + place).load(*lanes).lane_bits().intrinsic("ctpop")
    job.counts[task] = count.value


class TrueIndices(NamedTuple):
    counted: Mask
    out: Memory
    size: Index


def true_indices_kernel(fn: Function, job: TrueIndices, task: Reg) -> None:
    """The last task also fills what is left of the result, with the mask's length."""
    mask, length, part, counts = job.counted
    slot, (start, stop) = Variable(fn.index(0)), task_range(fn, task, part, length)
    with fn.loop(0, task) as earlier:
        slot.value += counts[earlier]
    for place, lanes in vectors(fn, start, stop, MASK_LANES):
        for lane in set_lanes(fn, (mask.start + place).load(*lanes)):
            with fn.when(slot.value >= job.size, rarely=True):
                fn.leave()
            job.out[slot.value] = place + lane
            slot.value += 1
    with fn.when(start + part > length), fn.loop(slot.value, job.size) as place:
        job.out[place] = length
