"""Attention's backward pass (FlashAttention, Dao and others, 2022), which computes the weights again.

    for a block of the task's rows:
        for a slab of the keys that the block sees:
            for a panel of the block's rows:
                weights[key, :] = exp(scoring(keys[key] @ the queries) - peak - log_sum)
                d_scores[key, :] = weights[key, :] * (values[key] @ d_output + d_row)
                d_value[key] += weights[key, :] @ d_output;  d_key[key] += d_scores[key, :] @ the queries
                d_query[feature, :] += keys[:, feature] @ d_scores

A task takes one matrix. If there are few, each is split into parts that take every so many blocks of rows. A part sums
the gradients of the keys and the values in memory of its own, and a second kernel adds those up in order. The parts
follow from the sizes alone, so the bits do not depend on the threads.
"""

from typing import NamedTuple

import numpy as np

from secant.backends.cpu.kernels.access import first_lanes, vectors
from secant.backends.cpu.kernels.attention.online_softmax import LOWERING, raised_exp
from secant.backends.cpu.kernels.attention.panels import (
    OVERHANG,
    SLAB_KEYS,
    DotProducts,
    Panel,
    copy_lines,
    panels_of,
    prefetch_keys,
    store_first,
    transposed_back,
)
from secant.backends.cpu.kernels.attention.rows import MOST_ROWS, Array, Attention, Rows
from secant.backends.cpu.kernels.microkernel import Slab, Tile, multiply_panel
from secant.backends.cpu.runtime.interrupts import leave_if_interrupted
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.llvm.scalar_renderer import apply
from secant.base.dtypes import bool_, float32
from secant.base.sizes import ceil_divide, rounded_up

BLOCK_ROWS = MOST_ROWS
MOST_FEATURES = 192  # of a task. It is a multiple of every tile's width
NEGLIGIBLE = -70  # a score so far below the peak gets no weight, since its products would be slow subnormal numbers
SUMMED_TOGETHER = 1 << 14  # elements in a task of the second kernel


class Summed(NamedTuple):
    """A gradient that is a sum over the rows. The first part's is the result, and the others' are laid out alike."""

    result: Array
    others: Memory
    size: Index

    def of_part(self, fn: Function, part: Reg) -> Array:
        own = fn.either(part > 0, self.others + (part - 1) * self.size, self.result.memory)
        return self.result._replace(memory=own)


class Backward(NamedTuple):
    attention: Attention
    d_output: Array
    d_row: Array
    peak: Array
    log_sum: Array
    d_query: Array | None
    d_key: Summed | None
    d_value: Summed | None
    d_bias: tuple[Array, Index] | None  # zeros to add to, and the stride from one part's to the next
    tile: Tile  # along the queries
    feature_tile: Tile
    parts: Index


def attention_backward_kernel(fn: Function, backward: Backward, task: Reg) -> None:
    attention, parts = backward.attention, backward.parts
    across = ceil_divide(fn.max(attention.d, attention.dv), MOST_FEATURES)
    matrix, part = task // (parts * across), parts - 1 - task % parts  # under a causal mask the last takes longest
    with fn.loop(part * BLOCK_ROWS, attention.queries * attention.group, parts * BLOCK_ROWS) as first_row:
        leave_if_interrupted(fn, first_row >= 4 * parts * BLOCK_ROWS)
        rows = Rows(fn, attention, matrix, first_row, BLOCK_ROWS)
        block = _Block(backward, rows, part, task // parts % across * MOST_FEATURES)
        with fn.when(first_row.equals(part * BLOCK_ROWS)):
            block.clear_sums()
        block.run()


class _KeySums:
    """d_key or d_value: for each key, a weighted sum of the queries or of d_output. A slab is summed in scratch."""

    def __init__(self, rows: Rows, tile: Tile, result: Array, terms: Array, length: Index, first_feature: Reg) -> None:
        fn = self.fn = rows.fn
        self.rows, self.tile, self.result = rows, tile, result._replace(offset=result.offset + first_feature)
        self.features = _features_from(fn, first_feature, length)
        self.width = rounded_up(self.features, tile.columns)
        self._sums = fn.scratch(float32, (SLAB_KEYS + OVERHANG) * MOST_FEATURES)
        self._terms = fn.scratch(float32, BLOCK_ROWS * MOST_FEATURES)
        _clear(fn, self._terms, rows.count * self.width)
        copy_lines(
            fn, lambda row: rows.at(terms, row) + first_feature, rows.count, self.features, self._terms, self.width
        )

    def clear_result(self) -> None:
        with self.fn.loop(0, self.rows.attention.keys) as key:
            _clear(self.fn, self.rows.at_key(self.result, key), self.features)

    def begin_slab(self, first: Reg, count: Reg) -> None:
        prefetch_keys(self.rows, self.result, first, count, self.features)
        _clear(self.fn, self._sums, (count + OVERHANG) * self.width)

    def add(self, panel: Panel, weights: Pointer, slab_first: Reg) -> None:
        fn, columns, width = self.fn, panel.tile.columns, self.width
        queries = fn.min(columns, self.rows.count - panel.row)
        with fn.loop(0, self.features, self.tile.columns) as feature:
            terms = self._terms + (panel.row * width + feature)
            multiply_panel(
                fn,
                self.tile,
                row_at=lambda key: weights + fn.min(key, panel.count) * columns,  # the row after the last is zeros
                rows=panel.count,
                panel=terms,
                slab=Slab(fn.index(1), 0, queries, 1, width, is_first=fn.constant(False, bool_)),
                out=(self._sums + ((panel.first - slab_first) * width + feature), width),
                upcoming=terms,
            )

    def end_slab(self, first: Reg, count: Reg, factor: Reg) -> None:
        with self.fn.loop(0, count) as key:
            line = self.rows.at_key(self.result, first + key)
            for i, lanes in vectors(self.fn, 0, self.features, self.tile.lanes):
                own = (self._sums + (key * self.width + i)).load(lanes.width)
                (line + i).store((line + i).load(*lanes) + own * factor.splat(lanes.width), lanes.mask)


class _Block:
    def __init__(self, backward: Backward, rows: Rows, part: Reg, first_feature: Reg) -> None:
        fn, attention = rows.fn, backward.attention
        self.fn, self.backward, self.rows, self.first_feature = fn, backward, rows, first_feature

        def key_sums(summed: Summed | None, terms: Array, length: Index) -> _KeySums | None:
            tile = backward.feature_tile
            return summed and _KeySums(rows, tile, summed.of_part(fn, part), terms, length, first_feature)

        self.d_key = key_sums(backward.d_key, attention.inputs.query, attention.d)
        self.d_value = key_sums(backward.d_value, backward.d_output, attention.dv)
        self.products = DotProducts(rows, backward.tile, attention.inputs.key, attention.inputs.query, attention.d)
        self.d_weights = DotProducts(rows, backward.tile, attention.inputs.value, backward.d_output, attention.dv)
        self.d_bias = None
        if backward.d_bias:
            array, stride = backward.d_bias
            self.d_bias = array._replace(offset=array.offset + part * stride)
        self.features = _features_from(fn, first_feature, attention.d)
        self.width = rounded_up(self.features, max(backward.tile.lanes, OVERHANG))
        self.peaks, self.factors, self.d_rows = (fn.scratch(float32, BLOCK_ROWS) for _ in range(3))
        with fn.loop(0, rounded_up(rows.count, backward.tile.columns)) as row:
            self.peaks[row], self.d_rows[row] = (rows.at(x, row).load() for x in (backward.peak, backward.d_row))
            self.factors[row] = rows.at(backward.log_sum, row).load()
        with fn.loop(0, rows.count, backward.tile.columns) as row:
            log_sum = (self.factors + row).load(backward.tile.columns)
            (self.factors + row).store(fn.select(log_sum.equals(-np.inf), 0, apply("exp", [-log_sum]) * LOWERING))

    def clear_sums(self) -> None:
        for sums in filter(None, (self.d_key, self.d_value)):
            sums.clear_result()

    def run(self) -> None:
        fn, rows, backward, tile = self.fn, self.rows, self.backward, self.backward.tile
        attention, key = backward.attention, backward.attention.inputs.key
        d_queries = fn.scratch(float32, BLOCK_ROWS * MOST_FEATURES)  # (panels, features, queries)
        keys = fn.scratch(float32, SLAB_KEYS * MOST_FEATURES + OVERHANG)
        scaled = [(self.d_key, rows.scale), (self.d_value, fn.constant(1, float32))]
        scaled_sums = [(sums, factor) for sums, factor in scaled if sums]
        _clear(fn, d_queries, rounded_up(rows.count, tile.columns) * self.width)
        for first, count in rows.slabs(SLAB_KEYS, *rows.visible(0, rows.count - 1)):
            prefetch_keys(rows, attention.inputs.value, first, count, attention.dv)
            if backward.d_query:
                start = rows.at_key(key, first) + self.first_feature
                copy_lines(fn, lambda i: start + i * key.strides[2], count, self.features, keys, self.width)  # noqa: B023
            for sums, _ in scaled_sums:
                sums.begin_slab(first, count)
            for panel in panels_of(rows, tile, first, count):
                weights, d_products = self._differentiate(panel, (first, count))
                for key_sums, factors in ((self.d_value, weights), (self.d_key, d_products)):
                    if key_sums:
                        key_sums.add(panel, factors, first)
                if backward.d_query:
                    lines, out = keys + (panel.first - first) * self.width, d_queries + panel.row * self.width
                    with fn.when(self.features > 0):
                        panel.weighted_sums(lines, self.width, self.width, d_products, out, adds=True)
            for sums, factor in scaled_sums:
                sums.end_slab(first, count, factor)
        if backward.d_query:
            with fn.loop(0, rows.count, tile.columns) as row:
                for own, i, vector in transposed_back(rows, tile, row, self.features, d_queries + row * self.width):
                    place = rows.at(backward.d_query, own) + (self.first_feature + i)
                    store_first(place, vector * rows.scale.splat(tile.lanes), self.features - i)

    def _differentiate(self, panel: Panel, slab: tuple[Reg, Reg]) -> tuple[Pointer, Pointer]:
        """The weights, and the gradient of the scaled products. After the last key each has a row of zeros."""
        fn, attention, columns = self.fn, self.backward.attention, panel.tile.columns
        weights, d_products, d_biases = panel.scratch(), panel.scratch(), panel.scratch()
        self.products.write(panel, slab, weights)
        self.d_weights.write(panel, slab, d_products)
        peak, factor, d_row = ((x + panel.row).load(columns) for x in (self.peaks, self.factors, self.d_rows))
        for place, (scores, mask, capped) in panel.scores(weights):
            # The decoding kernel sums in another order, so a score may be a little above its peak.
            below = fn.select(scores > peak, 0, scores - peak)
            weight = raised_exp(fn.select(below < NEGLIGIBLE, -np.inf, below)) * factor
            d_score = weight * ((d_products + place).load(columns) + d_row)
            unmasked = d_score if mask is None else fn.select(mask, d_score, 0)
            if self.d_bias:
                (d_biases + place).store(d_score if attention.options.bias_after_mask else unmasked)
            (weights + place).store(weight)
            (d_products + place).store(unmasked if capped is None else unmasked * ((1 - capped) * (1 + capped)))
        for scratch in (weights, d_products):
            (scratch + panel.count * columns).store(fn.constant(0, float32, columns))
        if self.d_bias:
            with fn.when(self.first_feature.equals(0)):
                self._add_to_bias(panel, self.d_bias, d_biases)
        return weights, d_products

    def _add_to_bias(self, panel: Panel, d_bias: Array, gradient: Pointer) -> None:
        for row, key, vector in transposed_back(self.rows, panel.tile, panel.row, panel.count, gradient):
            place, left = self.rows.at(d_bias, row, panel.first + key), panel.count - key
            store_first(place, place.load(*first_lanes(self.fn, left, vector.lanes)) + vector, left)


def _features_from(fn: Function, first: Reg, length: Index) -> Reg:
    return fn.max(fn.min(MOST_FEATURES, length - first), 0)


def _clear(fn: Function, start: Pointer, count: Reg) -> None:
    for i, lanes in vectors(fn, 0, count, fn.module.target.lanes(float32)):
        (start + i).store(fn.constant(0, float32, lanes.width), lanes.mask)


def adding_parts_kernel(fn: Function, arguments: tuple[Summed, Index], task: Reg) -> None:
    (result, others, size), parts = arguments
    stop = fn.min((task + 1) * SUMMED_TOGETHER, size)
    for i, lanes in vectors(fn, task * SUMMED_TOGETHER, stop, fn.module.target.lanes(float32)):
        total = Variable((result.memory + i).load(*lanes))
        with fn.loop(0, parts - 1) as part:
            total.value += (others + (part * size + i)).load(*lanes)
        (result.memory + i).store(total.value, lanes.mask)
