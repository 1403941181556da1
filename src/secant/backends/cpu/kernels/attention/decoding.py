"""Attention for so few rows that they would leave a panel empty, as in a decoder. Keys and values are read in place,
once for all the heads of their group.

There may be fewer matrices than threads, so the live keys are split into parts (Flash-Decoding, Dao and others, 2023).
A task takes one part, and a second kernel merges the parts' results in order.

    for a slab of the part's keys:
        scores = queries @ keys
        for row:  weights[row, :] = exp(scoring(scores[row, :]) - the new peak)
        totals = rescaled totals + weights @ values
    output = totals / the sums of the weights
"""

import functools
from typing import NamedTuple

from secant.backends.cpu.kernels.access import first_lanes, folded, load, vectors
from secant.backends.cpu.kernels.attention.few_rows import Slab, dot_products, weighted_sums
from secant.backends.cpu.kernels.attention.online_softmax import (
    KEYS_TOGETHER,
    LOWEST,
    MOST_FEATURES,
    OnlineSoftmax,
    Results,
    accumulate,
    exponentiate,
    filled_if_empty,
    higher,
)
from secant.backends.cpu.kernels.attention.rows import Attention, Rows, hidden_unless, is_below
from secant.backends.cpu.kernels.loops import converted
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.llvm.scalar_renderer import apply
from secant.base.dtypes import float32, float64, int32
from secant.base.sizes import ceil_divide

FEW_ROWS = 16
MOST_PARTS = 32
SLAB_KEYS = 128
PART_KEYS = 2 * SLAB_KEYS  # a part has a whole number of these


class Decoding(NamedTuple):
    attention: Attention
    partial: Results  # of the first part
    part_strides: tuple[Index, ...]  # from each of those to the next part's
    parts: Index  # the most of a matrix
    height: int  # of a tile of rows

    def results_of(self, part: Reg) -> Results:
        return Results(*(x._replace(offset=x.offset + part * step) for x, step in zip(self.partial, self.part_strides)))

    def split(self, rows: Rows) -> tuple[Reg, Reg, Reg]:
        """Where the first part begins, a part's length, and how many parts are in use. They follow from the live keys,
        so neither the cache's capacity nor the number of threads changes a bit."""
        fn, start = rows.fn, rows.visible(0, 0)[0] & -PART_KEYS
        units = fn.max(ceil_divide(rows.length - start, PART_KEYS), 1)
        each = ceil_divide(units, self.parts)
        return start, each * PART_KEYS, ceil_divide(units, each)


def decoding_kernel(fn: Function, decoding: Decoding, task: Reg) -> None:
    attention, height = decoding.attention, decoding.height
    across, part = ceil_divide(attention.dv, MOST_FEATURES), task % decoding.parts
    rows = Rows(fn, attention, task // (decoding.parts * across), 0, FEW_ROWS, spare=height)
    start, length, used = decoding.split(rows)
    with fn.when(part >= used):
        fn.leave()
    first_feature = task // decoding.parts % across * MOST_FEATURES
    softmax = OnlineSoftmax(rows, decoding.results_of(part), first_feature, part)
    (query, key, value, *_), lanes, width = attention.inputs, softmax.lanes, softmax.width
    features = attention.dv if isinstance(attention.dv, int) and attention.dv <= MOST_FEATURES else softmax.features
    stride = SLAB_KEYS + (KEYS_TOGETHER + 1) * lanes
    scores, sums = (fn.scratch(float32, (FEW_ROWS + height) * length) for length in (stride, MOST_FEATURES))
    factors = fn.scratch(float64, FEW_ROWS)

    def keys_from(first: Reg, count: Reg) -> Slab:
        return Slab(rows.at_key(key, first), key.strides[2], count, attention.d)

    start, seen = rows.visible_in(0, rows.count - 1, start + part * length, length)
    for _ in softmax.attempts(1):
        for first, count in rows.slabs(SLAB_KEYS, start, start + seen):
            values = Slab(rows.at_key(value, first) + first_feature, value.strides[2], count, features)
            # The slab after a part's last is the next task's first, which the same thread is likely to take.
            next_keys = keys_from(first + count, fn.min(rows.length - first - count, SLAB_KEYS))
            query_at = functools.partial(rows.at, query)
            dot_products(query_at, rows.count, height, keys_from(first, count), (scores, stride), upcoming=values)
            with fn.loop(0, rows.count) as row:
                factors[row] = _weigh_row(softmax, row, first, count, scores + row * stride)
            weighted_sums((scores, stride), rows.count, height, values, (sums, width), upcoming=next_keys)
            with fn.loop(0, rows.count) as row, fn.loop(row * width, (row + 1) * width, lanes) as i:
                accumulate(softmax.totals + i, factors[row], (sums + i).load(lanes))
        with fn.loop(0, rows.count) as row:
            for feature, average in softmax.averages(row, 1, softmax.totals + row * width, width // lanes, lanes):
                softmax.write(row, feature, average)


def _weigh_row(softmax: OnlineSoftmax, row: Reg, first: Reg, count: Reg, scores: Pointer) -> Reg:
    """Turn the products of one row into weights. Gives the factor for its earlier totals."""
    fn, rows, width = softmax.fn, softmax.rows, softmax.lanes
    highest, (start, seen) = Variable(fn.constant(LOWEST, float32, width)), rows.visible_in(row, row, first, count)
    hidden, seen = (x.cast("trunc", int32).splat(width) for x in (start - first, fn.max(seen, 0)))
    distance = Variable(fn.vector(range(width), int32) - hidden)
    with fn.loop(0, count, width) as key:
        present = first_lanes(fn, count - key, width)

        def vector_of(name: str) -> Reg:
            array = getattr(rows.attention.inputs, name)
            return load(fn, rows.at(array, row, first + key), 0, array.strides[3], present)

        scored = rows.scored((scores + key).load(width), vector_of)
        vector = hidden_unless(is_below(distance.value, seen), scored.scores)
        distance.value += width
        (scores + key).store(vector)
        highest.value = higher(vector, highest.value)
    peak, factor = softmax.rise(row, folded(highest.value, higher))
    sums = exponentiate(fn, ceil_divide(count, width), scores, peak.splat(width))
    accumulate(softmax.sums + row, factor, folded(sums, Reg.__add__))
    softmax.normalize_if_again(row, 1, scores, ceil_divide(count, width), width)
    return factor


class Merging(NamedTuple):
    decoding: Decoding
    results: Results
    matrices: Index
    matrices_each: Index  # of a task


def merging_kernel(fn: Function, merging: Merging, task: Reg) -> None:
    first = task * merging.matrices_each
    with fn.loop(first, fn.min(first + merging.matrices_each, merging.matrices)) as matrix:
        _merge(fn, merging.decoding, merging.results, matrix)


def _merge(fn: Function, decoding: Decoding, results: Results, matrix: Reg) -> None:
    """Each part's output is weighted by the part's share of the softmax."""
    attention, width = decoding.attention, fn.module.target.lanes(float32)
    rows, shares = Rows(fn, attention, matrix, 0, FEW_ROWS, spare=0), fn.scratch(float64, MOST_PARTS)
    _, _, used = decoding.split(rows)
    with fn.loop(0, rows.count) as row:
        peak, total = Variable(fn.constant(LOWEST, float32)), Variable(fn.constant(0, float64))
        with fn.loop(0, used) as part:
            peak.value = higher(rows.at(decoding.results_of(part).peak, row).load(), peak.value)
        with fn.loop(0, used) as part:
            own_peak, log_sum = (rows.at(x, row).load() for x in decoding.results_of(part)[1:])
            shares[part] = converted(apply("exp", [own_peak - peak.value + log_sum]), float64)
            total.value += shares[part]
        rows.at(results.peak, row).store(peak.value)
        rows.at(results.log_sum, row).store(apply("log", [converted(total.value, float32)]))
        for feature, lanes in vectors(fn, 0, attention.dv, width):
            output = Variable(fn.constant(0, float64, width))
            with fn.loop(0, used) as part:
                own = (rows.at(decoding.results_of(part).output, row) + feature).load(*lanes)
                output.value += converted(own, float64) * shares[part].splat(width)
            merged = filled_if_empty(rows, total.value, converted(output.value / total.value.splat(width), float32))
            (rows.at(results.output, row) + feature).store(merged, lanes.mask)
