"""What all the attention kernels share: where the operands lie, which keys a query sees, and how a key is scored.

The queries of all the heads that share a KV head are the rows of one matrix, so that its keys are read once for all.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

from secant.backends.gpu.builder import VECTOR, Builder, Index, Value
from secant.backends.gpu.kernels.strided import Strided
from secant.backends.gpu.target import BeyondLimits
from secant.base.dtypes import DType, int32, uint32
from secant.base.sizes import hints
from secant.composites.attention import Operands, Options

FARTHEST = 1 << 29  # positions and windows are clamped to this, so that their sums fit an int32


@dataclass(frozen=True)
class Scoring:
    """The settings that are compiled in."""

    dtype: DType
    scale: float
    softcap: float | None
    mask_fill: float
    bias_after_mask: bool
    zero_empty_rows: bool


class Problem(NamedTuple):
    scoring: Scoring
    query: Strided
    key: Strided
    value: Strided
    mask: Strided | None
    bias: Strided | None
    kv_lengths: Strided | None
    query_start: Strided | None
    before: "Index | None"
    after: "Index | None"
    kv_heads: Index
    group: Index  # heads for each KV head
    queries: Index
    keys: Index
    key_width: Index
    value_width: Index

    @classmethod
    def of(cls, x: Operands, options: Options) -> Self:
        """From views of actual sizes."""
        (_, heads, queries, key_width), (_, kv_heads, keys, value_width) = hints(x.query.shape), hints(x.value.shape)
        if max(heads * queries, keys) > FARTHEST:
            raise BeyondLimits
        is_zeroed = options.zero_empty_rows or not keys
        masking = options.mask_fill, options.bias_after_mask, is_zeroed
        scoring = Scoring(x.accumulator, options.scale, options.softcap, *masking)
        query, key, value = (Strided.of(view, vectors=True) for view in x[:3])
        mask, bias, lengths, start = (own and Strided.of(own) for own in (x.mask, x.bias, x.kv_lengths, x.query_start))
        before, after = (None if side is None else max(min(side, FARTHEST), -FARTHEST) for side in options.window)
        sizes = kv_heads, heads // kv_heads, queries, keys, key_width, value_width
        return cls(scoring, query, key, value, mask, bias, lengths, start, before, after, *sizes)


class Row(NamedTuple):
    """One query of one head. A row past the end stands for the last one, so that it can be read."""

    head: Value
    query: Value
    is_real: Value


class Line(NamedTuple):
    """A query, a key or the like in memory, which is accessed four columns at a time."""

    source: Strided
    start: Value
    width: Index
    is_real: Value  # otherwise it reads as zeros, and its memory is not accessed

    def load(self, column: Index, dtype: DType) -> Value:
        fn, buffer = self.start.fn, self.source.buffer
        assert buffer
        lanes, found = VECTOR if self.source.is_vector else 1, []
        for offset, is_inside in self._places(column):
            loaded = fn.load(buffer, fn.select(is_inside, offset, 0), lanes)
            found += [fn.select(is_inside, fn.convert(x, dtype), 0) for x in loaded.split()]
        return fn.vector(found)

    def store(self, column: Index, four: Value) -> None:
        fn, buffer = self.start.fn, self.source.buffer
        assert buffer
        for (offset, is_inside), x in zip(self._places(column), [four] if self.source.is_vector else four.split()):
            with fn.when(is_inside):
                fn.store(buffer, offset, x)

    def _places(self, column: Index) -> list[tuple[Value, Value]]:
        stride = 1 if self.source.is_vector else self.source.strides[-1]
        columns = [self.start.fn.index(column + lane) for lane in range(1 if self.source.is_vector else VECTOR)]
        offsets = [self.start if stride is None else self.start + at * stride for at in columns]
        return [(offset, self.is_real & (at < self.width)) for offset, at in zip(offsets, columns)]


Lines: TypeAlias = Callable[[Value], Line]  # those of a block, by their number in it


class Score(NamedTuple):
    value: Value  # -inf for a key that the query does not see
    slope: Value  # its derivative by `query @ key`


class Head:
    """One KV head of one sequence."""

    def __init__(self, fn: Builder, x: Problem, number: Value) -> None:
        self.fn, self.x, self.dtype = fn, x, x.scoring.dtype
        self.batch, self.kv_head = number // x.kv_heads, number % x.kv_heads
        self.rows, self.length = fn.index(x.queries * x.group), fn.index(x.keys)
        if x.kv_lengths:
            self.length = fn.min(self._clamped(x.kv_lengths, 0).view(uint32), x.keys)
        start = self._clamped(x.query_start, -FARTHEST) if x.query_start else self.length - x.queries
        self._start = start.view(uint32)  # the position of the first query

    def _clamped(self, source: Strided, lowest: int) -> Value:
        return self.fn.min(self.fn.max(source.load(self.fn, self.batch), lowest), FARTHEST).cast(int32)

    def row(self, number: Value) -> Row:
        query, member = self.fn.unravel(self.fn.min(number, self.rows - 1), (self.x.queries, self.x.group))
        return Row(self.kv_head * self.x.group + member, query, number < self.rows)

    def of_row(self, source: Strided, row: Row, width: Index) -> Line:
        return Line(source, source.at(self.fn, self.batch, row.head, row.query), width, row.is_real)

    def of_key(self, source: Strided, key: Value, stop: Index, width: Index) -> Line:
        return Line(source, source.at(self.fn, self.batch, self.kv_head, key), width, key < stop)

    def row_lines(self, source: Strided, width: Index, first: Value, stop: Index) -> Lines:
        return lambda i: self.of_row(source, self.row(first + i)._replace(is_real=first + i < stop), width)

    def keys_and_values(self, first: Value, stop: Index) -> tuple[Lines, Lines]:
        x = self.x
        return (
            lambda i: self.of_key(x.key, first + i, stop, x.key_width),
            lambda i: self.of_key(x.value, first + i, stop, x.value_width),
        )

    def keys_seen_by(self, first: Row, last: Row) -> tuple[Value, Value]:
        """The range of keys that any of these rows sees."""
        before, after, length = self.x.before, self.x.after, self.length
        start = self.fn.index(0) if before is None else _within(self._start + first.query - before, length)
        return start, length if after is None else _within(self._start + last.query + after + 1, length)

    def rows_seeing(self, first: Value, last: Value) -> tuple[Value, Value]:
        """The range of rows that see any of these keys."""
        fn, x = self.fn, self.x
        start = fn.index(0) if x.after is None else _within(first - x.after - self._start, x.queries)
        stop = x.queries if x.before is None else _within(last + x.before - self._start + 1, x.queries)
        return start * x.group, fn.select(first < self.length, stop * x.group, 0)

    def score(self, dot: Value, row: Row, key: Value, is_wanted: Value) -> Score:
        """`is_wanted` is False for a key that is not live."""
        fn, x, scoring = self.fn, self.x, self.x.scoring
        value = fn.apply("multiply", dot, slope := dot.like(scoring.scale))
        if scoring.softcap:
            capped = fn.apply("tanh", fn.apply("divide", value, cap := dot.like(scoring.softcap)))
            value, slope = fn.apply("multiply", capped, cap), slope * (1 - capped) * (1 + capped)
        place = self.batch, row.head, row.query, fn.select(is_wanted, key, 0)
        if x.bias and not scoring.bias_after_mask:
            value = fn.apply("add", value, x.bias.load(fn, *place))
        if x.mask:
            is_kept = x.mask.load(fn, *place)
            value, slope = fn.select(is_kept, value, scoring.mask_fill), fn.select(is_kept, slope, 0)
        if x.bias and scoring.bias_after_mask:
            value = fn.apply("add", value, x.bias.load(fn, *place))
        ahead = (key - self._start - row.query).view(int32)
        if x.before is not None:
            is_wanted &= ahead >= (0 - fn.index(x.before)).view(int32)
        if x.after is not None:
            is_wanted &= ahead <= fn.index(x.after).view(int32)
        return Score(fn.select(is_wanted, value, -math.inf), fn.select(is_wanted, slope, 0))


def _within(position: Value, limit: Index) -> Value:
    """A position that may have wrapped around below 0, clamped to the range from 0 to the limit."""
    return position.fn.min(position.fn.max(position.view(int32), 0).view(uint32), limit)


def share_of(span: tuple[Value, Value], part: Value, parts: Index, unit: int) -> tuple[Value, Value]:
    """One of `parts` equal shares of a range, in whole units."""
    (start, stop), fn = span, part.fn
    length = (fn.max(start, stop) - start + parts * unit - 1) // (parts * unit) * unit
    return start + part * length, fn.min(start + (part + 1) * length, stop)


def exact_exp(x: Value) -> Value:
    return x.fn.apply("exp", x)


def difference(x: Value, *subtracted: Value) -> Value:
    for term in subtracted:
        x = x.fn.apply("subtract", x, term)
    return x
