"""Merge sort of integer records in memory, a few vectors at a time (Inoue and others, "AA-Sort", 2007).

    for block:  sort it in registers
    for run = block, 2 block, 4 block, …:  for pair of runs:
        for half block, from the run whose next is lower:  merge it with the half held, store the lower, hold the upper

It takes the same time on any input. Records are filled up to whole blocks with the largest one, so nothing is masked.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from secant.backends.cpu.kernels.sort_keys import key_dtype
from secant.backends.cpu.kernels.sorting_network import Record, merged, precedes, sorted_block
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.llvm.targets import Target
from secant.base.dtypes import DType, extremes, int64

INDEX_BITS = 32  # of a record whose key shares its word


@dataclass(frozen=True)
class Layout:
    """What a record is, and how many make a block. With its index in it no record ties, so the sort is stable."""

    dtype: DType
    words: int
    has_index: bool
    lanes: int
    vectors: int  # of a block

    @classmethod
    def of(cls, target: Target, element: DType, has_index: bool, is_short: bool, is_huge: bool = False) -> Self:
        dtype = int64 if has_index else key_dtype(element)
        words = 2 if has_index and (element.itemsize == 8 or is_huge) else 1
        return cls(dtype, words, has_index, target.lanes(dtype), 2 if is_short else 8 // words)

    @property
    def block(self) -> int:
        return self.lanes * self.vectors

    def record(self, keys: Reg, indices: Reg) -> Record:
        if not self.has_index:
            return (keys,)
        keys = keys.cast("sext", int64)
        return (keys, indices) if self.words == 2 else (keys << INDEX_BITS | indices,)

    def key(self, record: Record) -> Reg:
        return record[0] >> INDEX_BITS if self.has_index and self.words == 1 else record[0]

    def index(self, record: Record) -> Reg:
        return record[1] if self.words == 2 else record[0] & (1 << INDEX_BITS) - 1


class Records(NamedTuple):
    """An array of records, in which each word has a plane of its own."""

    layout: Layout
    start: Pointer
    plane: Index  # how far the second words lie from the first

    def at(self, place: Index) -> Self:
        return self._replace(start=self.start + place)

    def load(self, place: Index, lanes: int = 1) -> Record:
        return tuple((self.start + (place + word * self.plane)).load(lanes) for word in range(self.layout.words))

    def store(self, place: Index, record: Record) -> None:
        for word, value in enumerate(record):
            (self.start + (place + word * self.plane)).store(value)

    def load_vectors(self, place: Index, count: int) -> list[Record]:
        return [self.load(place + i * self.layout.lanes, self.layout.lanes) for i in range(count)]

    def store_vectors(self, place: Index, vectors: Sequence[Record]) -> None:
        for i, vector in enumerate(vectors):
            self.store(place + i * self.layout.lanes, vector)

    def pad(self, start: Index, stop: Index) -> None:
        """Fill a range with the largest record. Less than a vector after it may be overwritten."""
        fn, dtype, lanes = self.start.fn, self.layout.dtype, self.layout.lanes
        with fn.loop(start, stop, lanes) as place:
            self.store(place, (fn.constant(extremes(dtype)[1], dtype, lanes),) * self.layout.words)


def sort(fn: Function, records: Records, spare: Records, count: Reg) -> Records:
    """Sort whole blocks, and give the one of the two arrays that holds the result. Their planes are as far apart."""
    layout = records.layout
    with fn.loop(0, count, layout.block) as place:
        records.store_vectors(place, sorted_block(records.load_vectors(place, layout.vectors)))
    run, is_in_spare = Variable(fn.index(layout.block)), Variable(count < 0)

    def array(flag: Reg) -> Records:
        return records._replace(start=fn.either(flag, spare.start, records.start))

    with fn.repeat_while(lambda: run.value < count):
        source, out, length = array(is_in_spare.value), array(~is_in_spare.value), run.value
        with fn.loop(0, count, 2 * length) as first:
            middle, end = fn.min(first + length, count), fn.min(first + 2 * length, count)
            held = source.load_vectors(first, layout.vectors // 2)
            _merge(fn, source, (first + layout.block // 2, middle), (middle, end), held, out, (first, end))
        run.value, is_in_spare.value = 2 * length, ~is_in_spare.value
    return array(is_in_spare.value)


def merge_part(fn: Function, source: Records, middle: Reg, end: Reg, out: Records, start: Reg, stop: Reg) -> None:
    """The part from `start` to `stop` of the merge of the runs that meet at `middle`, so that threads can share it.

    A binary search finds how many half blocks each run has given by then (Odeh and others, "Merge path", 2012).
    """
    vectors, half = source.layout.vectors // 2, source.layout.block // 2
    given = start + half
    low, high = Variable(fn.max(given - (end - middle), 0)), Variable(fn.min(given, middle))
    with fn.repeat_while(lambda: low.value < high.value):
        probe = (low.value + high.value) // 2 & -half
        is_enough = precedes(source.load(middle + given - probe - half), source.load(probe))
        low.value, high.value = fn.select(is_enough, low.value, probe + half), fn.select(is_enough, probe, high.value)
    left, right = low.value, middle + given - low.value
    # What is held are the largest records so far, which lie in the last half block of each run.
    lasts = []
    for place, has_given in ((left, left > 0), (right, right > middle)):
        last = source.load_vectors(fn.max(place - half, 0), vectors)
        lowest = extremes(source.layout.dtype)[0]
        lasts.append([tuple(fn.select(has_given, word, lowest) for word in vector) for vector in last])
    _merge(fn, source, (left, middle), (right, end), merged(*lasts)[1], out, (start, stop))


Span = tuple[Reg, Reg]


def _merge(fn: Function, source: Records, left: Span, right: Span, held: list[Record], out: Records, to: Span) -> None:
    half, (start, stop), end = source.layout.block // 2, to, right[1]
    next_left, next_right = Variable(left[0]), Variable(right[0])
    upper = [tuple(map(Variable, vector)) for vector in held]

    def now_held() -> list[Record]:
        return [tuple(word.value for word in vector) for vector in upper]

    with fn.loop(start, fn.min(stop, end - half), half) as place:
        i, j = next_left.value, next_right.value
        is_right = (j < end) & (
            (i >= left[1]) | precedes(source.load(fn.min(j, end - 1)), source.load(fn.min(i, end - 1)))
        )
        step = is_right.cast("zext", int64) * half
        next_left.value, next_right.value = i + half - step, j + step
        lower, rest = merged(now_held(), source.load_vectors(fn.select(is_right, j, i, unpredictable=True), len(held)))
        out.store_vectors(place, lower)
        for variables, vector in zip(upper, rest):
            for variable, word in zip(variables, vector):
                variable.value = word
    with fn.when(stop.equals(end)):
        out.store_vectors(end - half, now_held())
