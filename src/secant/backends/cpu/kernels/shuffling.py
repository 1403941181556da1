"""The stable argsort of uniformly random 64-bit keys, in linear time.

Parts of the keys are counted and dealt into buckets by their top bits. A task deals a bucket again, into about one
cell for each key, and then an insertion sort has little left to do.
"""

from typing import NamedTuple

from secant.backends.cpu.kernels.access import Dense, task_range
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Reg, Variable
from secant.base.dtypes import bool_, int32, int64, uint64
from secant.base.sizes import ceil_divide

PARTS = 8
MOST_BUCKET_BITS, MOST_CELL_BITS = 10, 17


class Buckets(NamedTuple):
    keys: Dense
    count: Index
    bits: Index
    slots: Memory  # (PARTS, buckets): first how many keys there are, then where the next one goes
    dealt_keys: Memory
    dealt_indices: Memory


def _digit(key: Reg, skipped: Index, bits: Index) -> Reg:
    """So many bits, after some of the top ones. Two shifts, since one by 64 is undefined."""
    skipped, rest = (key.fn.index(x).cast("bitcast", uint64) for x in (skipped, 63 - bits))
    return (key << skipped >> 1 >> rest).cast("bitcast", int64)


def count_kernel(fn: Function, job: Buckets, part: Reg) -> None:
    slots = job.slots + (part << job.bits)
    with fn.loop(0, 1 << job.bits) as bucket:
        slots[bucket] = 0
    with fn.loop(*task_range(fn, part, ceil_divide(job.count, PARTS), job.count)) as i:
        slots[_digit(job.keys.start[i], 0, job.bits)] += 1


def starts_kernel(fn: Function, job: Buckets, task: Reg) -> None:
    total = Variable(fn.index(0))
    with fn.loop(0, 1 << job.bits) as bucket, fn.loop(0, PARTS) as part:
        place = (part << job.bits) + bucket
        job.slots[place], total.value = total.value, total.value + job.slots[place]


def deal_kernel(fn: Function, job: Buckets, part: Reg) -> None:
    with fn.loop(*task_range(fn, part, ceil_divide(job.count, PARTS), job.count)) as i:
        key = job.keys.start[i]
        counter = job.slots + ((part << job.bits) + _digit(key, 0, job.bits))
        counter[0] = (slot := counter[0]) + 1
        job.dealt_keys[slot], job.dealt_indices[slot] = key, i


class Order(NamedTuple):
    keys: Dense
    count: Index
    out: Memory
    buckets: Buckets | None = None  # which has dealt the keys, unless they are few


def order_kernel(fn: Function, job: Order, bucket: Reg) -> None:
    keys, out, skipped, start, stop = job.keys.start, job.out, 0, fn.index(0), job.count
    if job.buckets is not None:
        skipped = job.buckets.bits
        ends = job.buckets.slots + (PARTS - 1 << skipped)
        start, stop = fn.select(bucket > 0, ends[fn.max(bucket - 1, 0)], 0), ends[bucket]
    bits = fn.min(64 - fn.call("llvm.ctlz.i64", [stop - start, fn.constant(False, bool_)], int64), MOST_CELL_BITS)
    cells, total = fn.scratch(int32, 1 << MOST_CELL_BITS), Variable(fn.constant(0, int32))
    with fn.loop(0, 1 << bits) as cell:
        cells[cell] = 0
    with fn.loop(start, stop) as i:
        cells[_digit(keys[i], skipped, bits)] += 1
    with fn.loop(0, 1 << bits) as cell:
        cells[cell], total.value = total.value, total.value + cells[cell]
    with fn.loop(start, stop) as i:
        counter = cells + _digit(keys[i], skipped, bits)
        counter[0] = (slot := counter[0]) + 1
        out[start + slot.cast("sext", int64)] = i
    with fn.loop(start + 1, stop) as i:
        own, place = out[i], Variable(i)
        with fn.repeat_while(lambda: (place.value > start) & (keys[out[fn.max(place.value - 1, start)]] > keys[own])):
            out[place.value] = out[place.value - 1]
            place.value -= 1
        out[place.value] = own
    if job.buckets is not None:
        with fn.loop(start, stop) as i:
            out[i] = job.buckets.dealt_indices[out[i]]
