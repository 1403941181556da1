"""Attention's forward pass, by the online softmax of Milakov and Gimelshein.

    for each block of queries, a workgroup:
        for each block of the keys that they see:
            scores = queries @ keys;  where a row has a new peak, scale its sums down
            sums += exp(scores - peak) @ values

Decoding has blocks of four queries. Where the keys are shared out among workgroups, a second kernel combines the parts
(split-KV). With only a few keys, each thread has one query.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from secant.backends.gpu.builder import VECTOR, Builder, Index, Value, Variable
from secant.backends.gpu.dispatch import ACCESS, Dispatches
from secant.backends.gpu.kernels.attention.scores import (
    Head,
    Line,
    Problem,
    Row,
    Scoring,
    difference,
    exact_exp,
    share_of,
)
from secant.backends.gpu.kernels.attention.tiles import DECODING, SQUARE, Block, Tiling, combined, slabs_for
from secant.backends.gpu.kernels.strided import Strided
from secant.base.sizes import ceil_divide, hint, hints, rounded_up
from secant.compiler.views import View
from secant.composites.attention import Operands, Options
from secant.core.value import ArrayType

THINNEST = 16  # with fewer rows or keys, a block would be mostly padding
ROW_THREADS = 64  # in a workgroup of `row_kernel`
MOST_VECTORS = 16  # of a result that one of its threads keeps in registers


class _Results(NamedTuple):
    """Each has the axes (batch, heads, queries, columns)."""

    output: Strided
    peak: Strided
    log_sum: Strided
    # If given, these hold each part's sums before they are normalized, with the sum itself in `log_sum`.
    part_stride: "Index | None" = None

    def of_part(self, part: Value) -> "_Results":
        if self.part_stride is None:
            return self
        output, peak, log_sum = (x._replace(offset=x.offset + part * self.part_stride) for x in self[:3])
        return _Results(output, peak, log_sum, self.part_stride)


class _Arguments(NamedTuple):
    problem: Problem
    results: _Results
    grid: tuple[Index, ...]
    registers: range  # the slabs or the vectors of the output that a thread holds
    block: Block


class _Combining(NamedTuple):
    scoring: Scoring
    parts: _Results
    results: _Results
    sinks: Strided | None
    part_count: Index
    grid: tuple[Index, ...]  # batch, heads, queries, vectors
    width: Index


def run_attention(
    dispatches: Dispatches, x: Operands, results: list[View], options: Options, block: Block | None = None
) -> None:
    (batch, heads, queries, key_width), (_, kv_heads, keys, width) = hints(x.query.shape), hints(x.value.shape)
    if not batch * heads * queries:
        return
    problem, target, rows = Problem.of(x, options), dispatches.target, heads // kv_heads * queries
    vectors = ceil_divide(width, VECTOR) or 1
    block = block or (SQUARE if rows >= THINNEST else DECODING)
    if keys >= THINNEST:
        grid = tuple(Tiling.of(target, block, batch * kv_heads, rows, keys, key_width, width))
        kernel, registers, threads, groups = tile_kernel, slabs_for(width), block.threads, math.prod(grid)
        work = (key_width + width + ACCESS) * ceil_divide(keys, grid[0])
    else:
        grid = 1, batch * kv_heads, ceil_divide(vectors, MOST_VECTORS), rows
        kernel, registers, threads = row_kernel, range(min(vectors, MOST_VECTORS)), ROW_THREADS
        groups, work = ceil_divide(math.prod(grid), threads), (key_width + width) * ACCESS * keys

    output, peak, log_sum = (Strided.of(view, vectors=True) for view in results)
    final = _Results(output, peak, log_sum)
    buffers = {view.buffer for view in (*x.flat, *results) if view.buffer and view.buffer not in dispatches.by_value}
    is_bindable = sum(target.pages(hint(buffer.size), buffer.dtype) for buffer in buffers) <= target.bindings
    is_final = grid[0] == 1 and x.sinks is None and is_bindable
    own = final if is_final else _parts(results[0], grid[0])
    dispatches.add(kernel, _Arguments(problem, own, grid, registers, block), groups, threads, work)
    if not is_final:
        sinks, shape = x.sinks and Strided.of(x.sinks), (batch, heads, queries, vectors)
        combining = _Combining(problem.scoring, own, final, sinks, grid[0], shape, width)
        dispatches.add_for_each(combining_kernel, combining, math.prod(shape), 4 * ACCESS * grid[0])


def _parts(output: View, count: int) -> _Results:
    """One buffer, in which a row's peak and sum follow its output."""
    *rows, width = hints(output.shape)
    padded = rounded_up(width, VECTOR)
    whole = View.new(ArrayType((count, *rows, padded + VECTOR), output.dtype))
    sums = Strided.of(View(whole.buffer, 0, whole.shape[1:], whole.strides[1:]), vectors=True)
    return _Results(sums, sums._replace(offset=padded), sums._replace(offset=padded + 1), hint(whole.strides[0]))


class _Softmax:
    """One row's highest score so far, and its sum of exp(score - peak)."""

    def __init__(self, fn: Builder, scoring: Scoring, exp: Callable[[Value], Value] = exact_exp) -> None:
        self.fn, self.scoring, self.exp = fn, scoring, exp
        self.peak = Variable(fn.constant(float(np.finfo(scoring.dtype).min), scoring.dtype))
        self.total = Variable(fn.constant(0, scoring.dtype))

    def raise_peak(self, score: Value) -> Value:
        """Gives the factor by which earlier sums shrink."""
        peak = self.fn.apply("maximum", self.peak.value, score)
        factor = self.exp(difference(self.peak.value, peak))
        self.peak.value, self.total.value = peak, self.total.value * factor
        return factor

    def weight(self, score: Value) -> Value:
        return self.exp(difference(score, self.peak.value))

    def finish(self, results: _Results, place: tuple[Value, Value, Value], is_writer: Value) -> Value:
        """Store the row's peak and sum, and give the factor for its output."""
        fn, total, is_final = self.fn, self.total.value, results.part_stride is None
        with fn.when(is_writer):
            results.peak.store(fn, self.peak.value, *place)
            results.log_sum.store(fn, fn.apply("log", total) if is_final else total, *place)
        if not is_final:
            return total.like(1).splat()
        is_empty, if_empty = fn.apply("equal", total, total.like(0)), 0 if self.scoring.zero_empty_rows else math.nan
        return fn.select(is_empty, if_empty, fn.apply("reciprocal", total)).splat()


def _place(head: Head, row: Row) -> tuple[Value, Value, Value]:
    return head.batch, row.head, row.query


def tile_kernel(fn: Builder, arguments: _Arguments) -> None:
    x, results, grid, slabs, block = arguments
    part, number, down, chunk = fn.unravel(fn.group, grid)
    head, tiles, top = Head(fn, x, number), block.tiles(fn, x.scoring.dtype), down * block.rows
    rows = [head.row(top + row) for row in tiles.rows]
    queries = tiles.hold(head.row_lines(x.query, x.key_width, top, head.rows))
    seen = head.keys_seen_by(head.row(top), head.row(top + (block.rows - 1)))
    first, stop = share_of(seen, part, grid[0], block.columns)
    softmaxes, sums = [_Softmax(fn, x.scoring, tiles.exp) for _ in rows], tiles.zeros(slabs)

    with fn.loop(first, stop, block.columns) as start:
        keys, values = tiles.fetch(*head.keys_and_values(start, stop))
        columns = [start + column for column in tiles.columns]
        scores = [
            [head.score(dot, row, key, key < stop).value for dot, key in zip(line, columns)]
            for row, line in zip(rows, tiles.dots(queries, keys))
        ]
        weights, peaks = [], tiles.across_rows("maximum", [combined("maximum", line) for line in scores])
        for softmax, peak, own_scores, own_sums in zip(softmaxes, peaks, scores, sums):
            factor = softmax.raise_peak(peak).splat()
            for total in own_sums:
                total.value *= factor
            weights.append(list(map(softmax.weight, own_scores)))
            softmax.total.value += combined("add", weights[-1])
        tiles.accumulate(sums, weights, values, stop - start, chunk)

    results, totals = results.of_part(part), tiles.across_rows("add", [softmax.total.value for softmax in softmaxes])
    for row, softmax, row_sum, own_sums in zip(rows, softmaxes, totals, sums):
        softmax.total.value = row_sum
        factor = softmax.finish(results, _place(head, row), row.is_real & chunk.equals(0) & tiles.is_first)
        tiles.store(head.of_row(results.output, row, x.value_width), chunk, [own.value * factor for own in own_sums])


def row_kernel(fn: Builder, arguments: _Arguments) -> None:
    (x, results, grid, vectors, _), dtype = arguments, arguments.problem.scoring.dtype
    number, chunk, own = fn.unravel(fn.element(grid[1] * grid[2] * grid[3]), grid[1:])
    head, softmax = Head(fn, x, number), _Softmax(fn, x.scoring)
    row = head.row(own)
    query, columns = head.of_row(x.query, row, x.key_width), [(chunk * MOST_VECTORS + n) * VECTOR for n in vectors]
    first, stop = head.keys_seen_by(row, row)
    sums = [Variable(fn.constant(0, dtype, VECTOR)) for _ in columns]

    with fn.loop(first, stop) as key:
        line, dots = head.of_key(x.key, key, stop, x.key_width), Variable(fn.constant(0, dtype, VECTOR))
        with fn.loop(0, x.key_width, VECTOR) as column:
            dots.value = dots.value.plus_product(query.load(column, dtype), line.load(column, dtype))
        a, b, c, d = dots.value.split()
        score = head.score((a + b) + (c + d), row, key, line.is_real).value
        factor, weight = softmax.raise_peak(score).splat(), softmax.weight(score)
        softmax.total.value += weight
        line, weights = head.of_key(x.value, key, stop, x.value_width), weight.splat()
        for column, total in zip(columns, sums):
            total.value = (total.value * factor).plus_product(weights, line.load(column, dtype))

    factor = softmax.finish(results, _place(head, row), chunk.equals(0))
    out = head.of_row(results.output, row, x.value_width)
    for column, total in zip(columns, sums):
        out.store(column, total.value * factor)


def combining_kernel(fn: Builder, arguments: _Combining) -> None:
    """A thread for each four columns of the output. A sink is one more part, whose value is zero."""
    scoring, parts, results, sinks, count, grid, width = arguments
    batch, head, query, vector = fn.unravel(fn.element(grid[0] * grid[1] * grid[2] * grid[3]), grid)
    place, is_real = (batch, head, query), vector < grid[3]
    softmax, sums = _Softmax(fn, scoring), Variable(fn.constant(0, scoring.dtype, VECTOR))
    if sinks:
        softmax.raise_peak(sink := sinks.load(fn, batch, head))
        softmax.total.value = softmax.weight(sink)
    with fn.loop(0, count) as number:
        part = parts.of_part(number)
        peak = part.peak.load(fn, *place)
        factor, weight = softmax.raise_peak(peak).splat(), softmax.weight(peak)
        softmax.total.value = softmax.total.value.plus_product(weight, part.log_sum.load(fn, *place))
        four = Line(part.output, part.output.at(fn, *place), width, is_real).load(vector * VECTOR, scoring.dtype)
        sums.value = (sums.value * factor).plus_product(weight.splat(), four)
    out = Line(results.output, results.output.at(fn, *place), width, is_real)
    out.store(vector * VECTOR, sums.value * softmax.finish(results, place, vector.equals(0)))
