"""softmax(scoring(queries @ keys)) @ values with the scores on the stack (FlashAttention, Dao and others, 2022).

A task takes a block of the queries. Each keeps the peak of its scores so far, and its totals relative to that peak:

    for a slab of the keys:
        for a panel of the queries:
            scores[key, :] = scoring(keys[key] @ the panel, turned)                  by the microkernel
            weights[key, :] = exp(scores[key, :] - the new peaks)
            totals[feature, :] = totals[feature, :] * exp(the old peaks - the new) + values[:, feature] @ weights
    result = totals / the sums of the weights

The vectors lie along the queries, so the keys need no packing, the softmax never folds lanes, and the weights are a
panel as they stand. A few queries would leave those vectors empty, so a second kernel for them has
its vectors along the keys. Totals and sums have 64 bits, so they do not drift.

A slab in which all of a panel's weights are zero, as above the diagonal of a causal mask, is left after its scores.
Dividing last changes nothing but the rounding, unless a result is not finite. Such results are computed a second time,
with the weights divided first.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from secant.backends.cpu.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.cpu.kernels.access import (
    Axis,
    Lanes,
    first_lanes,
    load,
    located,
    positions,
    same_fixed,
    vectors,
)
from secant.backends.cpu.kernels.few_rows import Matrix, multiply_rows
from secant.backends.cpu.kernels.loops import converted
from secant.backends.cpu.kernels.microkernel import CACHE_LINE, Slab, Tile, multiply_panel
from secant.backends.cpu.kernels.packing import QUAD, turned_quads
from secant.backends.cpu.render import Scope, apply
from secant.base.dtypes import bool_, float32, float64, int64, uint8
from secant.base.sizes import ceil_divide
from secant.compiler.bodies import Body
from secant.compiler.scalar.exponential import RAISED_BY, RAISED_EXP_VANISHES, raised_exp
from secant.compiler.scalar.program import make

QUERIES, KEYS, VALUES, RESULT, FIRST_MASK = range(5)  # the operands
SLAB_KEYS, SLAB_DEPTH = 128, 128
FEW_QUERIES, LONG_SLAB_KEYS, KEYS_AHEAD = 8, 384, 3  # for the second kernel
MOST_QUERIES, MOST_FEATURES, MOST_TOTALS = 256, 512, 16384  # of a task
KEYS_TOGETHER = 4
OVERHANG = 8  # rows of a panel that may be written past the last
LOWEST = np.finfo(np.float32).min  # as the first peak, it gives a score of -inf no weight instead of NaN

Masks: TypeAlias = Callable[[int], Reg]  # gives an operand's vector


class Operand(NamedTuple):
    memory: Any
    offset: Index
    rows: tuple[Axis, ...]  # they count through the queries of all the matrices
    key_stride: Index
    is_shared: bool  # by the queries of a matrix


class Attention(NamedTuple):
    scoring: Body  # from step 0, the product, through a step "softmax" to the weights. It loads the masks
    tile: Tile
    operands: tuple[Operand, ...]
    queries: Index  # of one matrix
    keys: Index
    depth: Axis  # moves the keys; the queries are dense along it
    features: Axis  # moves the values; the result is dense along it
    block_queries: Index


class _Block:
    """A task's queries and features, and the state of their softmax."""

    def __init__(self, fn: Function, attention: Attention, task: Reg) -> None:
        self.fn, self.attention = fn, attention
        all_queries, all_features = attention.queries, attention.features.size
        down, across = ceil_divide(all_queries, attention.block_queries), ceil_divide(all_features, MOST_FEATURES)
        first_query, first_feature = task % down * attention.block_queries, task // down % across * MOST_FEATURES
        self.queries = fn.min(attention.block_queries, all_queries - first_query)
        self.features = fn.min(MOST_FEATURES, all_features - first_feature)
        self.width = ceil_divide(self.features, attention.tile.lanes) * attention.tile.lanes
        first_row = task // (down * across) * all_queries + first_query
        shifts = {VALUES: first_feature * attention.features.strides[0], RESULT: first_feature}
        self._rows = [
            self._rows_of(operand, operand.offset + shifts.get(number, 0), first_row)
            for number, operand in enumerate(attention.operands)
        ]
        self.peaks, self.scales = (fn.scratch(float32, MOST_QUERIES) for _ in range(2))
        self.sums, self.totals = fn.scratch(float64, MOST_QUERIES), fn.scratch(float64, MOST_TOTALS)
        self.is_again, self._has_failed = (Variable(fn.constant(False, bool_)) for _ in range(2))

    def _rows_of(self, operand: Operand, offset: Index, first: Reg) -> Callable[[Index], Index]:
        """What gives the offset of each query's row. A last panel that overhangs repeats the last query."""
        if operand.is_shared:
            (start,) = located([offset], operand.rows, first)
            return lambda _: start
        table = self.fn.scratch(int64, MOST_QUERIES + self.attention.tile.columns)
        for i, (own,) in positions(self.fn, [offset], operand.rows, first, self.queries):
            table[i] = own
        (table + self.queries).store(table[self.queries - 1].splat(self.attention.tile.columns))
        return table.__getitem__

    def at(self, number: int, query: Index, key: Index = 0) -> Pointer:
        operand = self.attention.operands[number]
        return operand.memory + (self._rows[number](query) + key * operand.key_stride)

    def attempts(self, lanes: int) -> Iterator[None]:
        """A loop of one turn, or of two if a result was not finite. The queries go `lanes` at a time."""
        fn, turn, ones = self.fn, Variable(self.fn.index(0)), self.fn.constant(1, float32, lanes)
        with fn.repeat_while(lambda: turn.value < fn.select(self._has_failed.value, 2, 1)):
            self.is_again.value = is_again = turn.value > 0
            with fn.loop(0, self.queries, lanes) as query:
                (self.peaks + query).store(fn.select(is_again, (self.peaks + query).load(lanes), LOWEST))
                inverse = 1 / converted((self.sums + query).load(lanes), float32)
                (self.scales + query).store(fn.select(is_again, inverse, ones))
                (self.sums + query).store(fn.constant(0, float64, lanes))
            step = self.attention.tile.lanes
            with fn.loop(0, ceil_divide(self.queries, lanes) * lanes * self.width, step) as i:
                (self.totals + i).store(fn.constant(0, float64, step))
            yield
            turn.value += 1

    def slabs(self, length: int) -> Iterator[tuple[Reg, Reg]]:
        with self.fn.loop(0, self.attention.keys, length) as first:
            yield first, self.fn.min(length, self.attention.keys - first)

    def rise(self, query: Reg, highest: Reg) -> tuple[Reg, Reg]:
        """Take in the highest scores of a slab. Gives the new peaks, and the factor for what came before."""
        old = (self.peaks + query).load(highest.lanes)
        new = _higher(highest, old)
        (self.peaks + query).store(new)
        return new, converted(_raised_exp(self.fn.select(new > old, old - new, 0)), float64) * 2.0**-RAISED_BY

    def divisor(self, query: Reg, lanes: int) -> Reg:
        return self.fn.select(self.is_again.value, 1, (self.sums + query).load(lanes))

    def write(self, query: Index, feature: Reg, result: Reg) -> None:
        fn, place = self.fn, self.at(RESULT, query) + feature
        present, kept = first_lanes(fn, self.features - feature, result.lanes), Variable(result)
        with fn.when(self.is_again.value, rarely=True):
            before = place.load(*present)
            kept.value = fn.select((before * 0).equals(0), before, result)
        is_whole = feature + result.lanes <= self.features
        with fn.when(is_whole):
            place.store(kept.value)
        with fn.when(~is_whole):
            place.store(kept.value, present.mask)
        self._has_failed.value |= (result * 0).differs(0).any()

    def scored(self, product: Reg, mask: Masks) -> Reg:
        steps = self.attention.scoring.steps
        return self._computed(steps[self._softmax].operands[0], {0: product}, mask)

    @property
    def needs_gating(self) -> Reg:
        return self.is_again.value | (self.attention.scoring.steps[-1].name != "softmax")

    def gate(self, query: Reg, queries: int, weights: Pointer, lanes: int, mask: Masks) -> None:
        """Apply to a vector of weights what comes after the softmax."""
        scaled = weights.load(lanes) * (self.scales + query).load(queries).splat(lanes)
        weights.store(self._computed(len(self.attention.scoring.steps) - 1, {self._softmax: scaled}, mask))

    @property
    def _softmax(self) -> int:
        return [step.name for step in self.attention.scoring.steps].index("softmax")

    def _computed(self, number: int, known: dict[int, Reg], mask: Masks) -> Reg:
        step = self.attention.scoring.steps[number]
        if number not in known and step.name == "load":
            known[number] = mask(FIRST_MASK + step.operands[0])
        elif number not in known:
            operands = [self._computed(operand, known, mask) for operand in step.operands]
            known[number] = converted(operands[0], step.dtype) if step.name == "convert" else apply(step.name, operands)
        return known[number]


def _raised_exp(x: Reg) -> Reg:
    return Scope([x], {}).value(raised_exp(make("input", float32, detail=0)))


def _higher(x: Reg, y: Reg) -> Reg:
    """A NaN in x is passed over. It still reaches the result, through its own weight."""
    return x.fn.select(x > y, x, y)


def _accumulate(totals: Pointer, fading: Reg, part: Reg) -> None:
    totals.store(totals.load(part.lanes).intrinsic("fmuladd", fading.splat(part.lanes), converted(part, float64)))


def attention_kernel(fn: Function, attention: Attention, task: Reg) -> None:
    block, columns = _Block(fn, attention, task), attention.tile.columns
    values = fn.scratch(float32, SLAB_KEYS * MOST_FEATURES + OVERHANG)
    scores, part = (fn.scratch(float32, (rows + OVERHANG) * columns) for rows in (SLAB_KEYS, MOST_FEATURES))
    for _ in block.attempts(columns):
        for first, count in block.slabs(SLAB_KEYS):
            is_plain = _fetch_slab(fn, block, first, count, values) & ~block.is_again.value
            with fn.loop(0, block.queries, columns) as query:
                _multiply_keys(fn, block, query, first, count, scores)
                masks = _panel_of_masks(fn, block, query, first, count)
                highest, has_nan = _score_panel(fn, block, count, scores, masks)
                peak, fading = block.rise(query, highest)
                with fn.when(~is_plain | has_nan | (~(highest - peak < RAISED_EXP_VANISHES)).any()):
                    _accumulate(block.sums + query, fading, _weigh_panel(fn, count, scores, peak))
                    with fn.when(block.needs_gating), fn.loop(0, count) as key:
                        block.gate(query, columns, scores + key * columns, columns, masks(key))
                    _multiply_values(fn, block, count, values, scores, part)
                    with fn.loop(0, block.features * columns, columns) as i:
                        _accumulate(block.totals + (query * block.width + i), fading, (part + i).load(columns))
        with fn.loop(0, block.queries, columns) as query:
            _write_panel(fn, block, query, part)


def _fetch_slab(fn: Function, block: _Block, first: Reg, count: Reg, values: Pointer) -> Reg:
    """Copy the values, whose rows may be so far apart that they share a set of the cache, and ask for the keys.
    Says whether the values are finite."""
    attention, (stride,) = block.attention, block.attention.features.strides
    total = Variable(fn.constant(0, float32, attention.tile.lanes))
    with fn.loop(0, count) as key:
        line, asked = block.at(VALUES, 0, first + key), block.at(KEYS, 0, first + key)
        for feature, lanes in vectors(fn, 0, block.features, attention.tile.lanes):
            vector = load(fn, line, feature * stride, stride, lanes)
            (values + (key * block.width + feature)).store(vector)
            total.value += vector
        with fn.loop(0, fn.min(attention.depth.size, SLAB_DEPTH), CACHE_LINE // 4) as k:
            (asked + k * attention.depth.strides[0]).prefetch(level=2)
    return ~(total.value * 0).differs(0).any()


def _turn(
    fn: Function, line_at: Callable[[Reg], Pointer], length: Index, stride: Index, out: Pointer, tile: Tile
) -> None:
    """out[k, i] = line_at(i)[k * stride], for a panel of lines."""
    stored = uint8 if out.dtype == bool_ else out.dtype
    out, turned = out.to(stored), fn.index(length) & -QUAD if same_fixed(stride, 1) else 0
    if same_fixed(stride, 1):
        with fn.loop(0, tile.columns, tile.lanes) as v:
            lines = [line_at(v + i).to(stored) for i in range(tile.lanes)]
            with fn.loop(0, turned, QUAD) as k:
                for i, row in enumerate(turned_quads([line + k for line in lines])):
                    (out + ((k + i) * tile.columns + v)).store(row)
    with fn.loop(turned, length) as k, fn.loop(0, tile.columns) as line:
        out[k * tile.columns + line] = line_at(line).to(stored)[k * stride]


def _multiply_keys(fn: Function, block: _Block, query: Reg, first: Reg, count: Reg, scores: Pointer) -> None:
    tile, depth, key_stride = block.attention.tile, block.attention.depth, block.attention.operands[KEYS].key_stride
    panel = fn.scratch(float32, SLAB_DEPTH * tile.columns)
    with fn.loop(0, depth.size, SLAB_DEPTH) as k:
        length, keys = fn.min(SLAB_DEPTH, depth.size - k), block.at(KEYS, 0, first) + k * depth.strides[0]
        _turn(fn, lambda i: block.at(QUERIES, query + i) + k, length, 1, panel, tile)
        multiply_panel(
            fn,
            tile,
            row_at=lambda key: keys + fn.min(key, count - 1) * key_stride,
            rows=count,
            panel=panel,
            slab=Slab(fn.index(1), 0, length, depth.strides[0], tile.columns, is_first=k.equals(0)),
            out=(scores, tile.columns),
            upcoming=panel,
        )


def _multiply_values(fn: Function, block: _Block, count: Reg, values: Pointer, weights: Pointer, out: Pointer) -> None:
    tile = block.attention.tile
    multiply_panel(
        fn,
        tile,
        row_at=lambda feature: values + feature,
        rows=block.features,
        panel=weights,
        slab=Slab(fn.index(1), 0, count, block.width, tile.columns, is_first=fn.constant(True, bool_)),
        out=(out, tile.columns),
        upcoming=weights,
    )


def _panel_of_masks(fn: Function, block: _Block, query: Reg, first: Reg, count: Reg) -> Callable[[Reg], Masks]:
    """What gives the masks' vectors for each key of the slab."""
    operands = range(FIRST_MASK, len(block.attention.operands))
    panels = {operand: _panel_of_mask(fn, block, operand, query, first, count) for operand in operands}
    return lambda key: lambda operand: panels[operand](key)


def _panel_of_mask(
    fn: Function, block: _Block, operand: int, query: Reg, first: Reg, count: Reg
) -> Callable[[Reg], Reg]:
    attention, columns = block.attention, block.attention.tile.columns
    stride = attention.operands[operand].key_stride
    if attention.operands[operand].is_shared:
        line = block.at(operand, 0, first)
        return lambda key: line[key * stride].splat(columns)
    length, step = (1, 0) if same_fixed(stride, 0) else (count, columns)
    turned = fn.scratch(attention.operands[operand].memory.dtype, max(SLAB_KEYS * step, columns))
    _turn(fn, lambda i: block.at(operand, query + i, first), length, stride, turned, attention.tile)
    return lambda key: (turned + key * step).load(columns)


def _score_panel(
    fn: Function, block: _Block, count: Reg, scores: Pointer, masks: Callable[[Reg], Masks]
) -> tuple[Reg, Reg]:
    """Turn the products into scores. Gives each query's highest, and whether there may be a NaN."""
    columns = block.attention.tile.columns
    highest, total = (Variable(fn.constant(start, float32, columns)) for start in (LOWEST, 0))
    with fn.loop(0, count) as key:
        score = block.scored((scores + key * columns).load(columns), masks(key))
        (scores + key * columns).store(score)
        highest.value = _higher(score, highest.value)
        total.value += score
    return highest.value, total.value.differs(total.value).any()


def _weigh_panel(fn: Function, count: Reg, scores: Pointer, peak: Reg) -> Reg:
    """Turn the scores into weights, and give their sums. Several keys at a time hide how long exp takes."""
    columns, lanes = peak.lanes, KEYS_TOGETHER * peak.lanes
    (scores + count * columns).store(fn.constant(-np.inf, float32, lanes))
    total, peaks = Variable(fn.constant(0, float32, columns)), peak.shuffle([*range(columns)] * KEYS_TOGETHER)
    with fn.loop(0, count * columns, lanes) as i:
        weights = _raised_exp((scores + i).load(lanes) - peaks)
        (scores + i).store(weights)
        total.value += _folded(weights, Reg.__add__, columns)
    return total.value


def _write_panel(fn: Function, block: _Block, query: Reg, results: Pointer) -> None:
    lanes, columns = block.attention.tile.lanes, block.attention.tile.columns
    inverse = 1 / block.divisor(query, columns)
    with fn.loop(0, block.width * columns, columns) as i:
        total = (block.totals + (query * block.width + i)).load(columns)
        (results + i).store(converted(total * inverse, float32))
    with fn.loop(0, fn.min(columns, block.queries - query), QUAD) as quad, fn.loop(0, block.features, lanes) as feature:
        lines = [results + ((feature + line) * columns + quad) for line in range(lanes)]
        for place, row in enumerate(turned_quads(lines)):
            block.write(query + quad + place, feature, row)


def few_queries_kernel(fn: Function, attention: Attention, task: Reg) -> None:
    block, width, operands = _Block(fn, attention, task), attention.tile.lanes, attention.operands
    stride = LONG_SLAB_KEYS + OVERHANG * width
    scores, parts = (fn.scratch(float32, FEW_QUERIES * length) for length in (stride, MOST_FEATURES))
    fadings, queries = fn.scratch(float64, FEW_QUERIES), 1 if same_fixed(attention.queries, 1) else block.queries
    key_strides = *attention.depth.strides, operands[KEYS].key_stride
    value_strides = operands[VALUES].key_stride, *attention.features.strides
    for _ in block.attempts(1):
        for first, count in block.slabs(LONG_SLAB_KEYS):
            keys = Matrix(block.at(KEYS, 0, first), attention.depth.size, count, key_strides, KEYS_AHEAD)
            multiply_rows(fn, lambda query: block.at(QUERIES, query), queries, keys, (scores, stride))
            with fn.loop(0, queries) as query:
                fadings[query] = _weigh_row(fn, block, query, first, count, scores + query * stride)
            values = Matrix(block.at(VALUES, 0, first), count, block.features, value_strides, KEYS_AHEAD)
            multiply_rows(fn, lambda query: scores + query * stride, queries, values, (parts, block.width))
            with fn.loop(0, queries) as query, fn.loop(query * block.width, (query + 1) * block.width, width) as i:
                _accumulate(block.totals + i, fadings[query], (parts + i).load(width))
        with fn.loop(0, block.queries) as query, fn.loop(0, block.features, width) as i:
            total, inverse = (block.totals + (query * block.width + i)).load(width), 1 / block.divisor(query, 1)
            block.write(query, i, converted(total * inverse.splat(width), float32))


def _weigh_row(fn: Function, block: _Block, query: Reg, first: Reg, count: Reg, scores: Pointer) -> Reg:
    """Turn the products of one query into weights. Gives the factor for its earlier totals."""
    width, strides = block.attention.tile.lanes, [x.key_stride for x in block.attention.operands]
    highest = Variable(fn.constant(LOWEST, float32, width))

    def masks(key: Reg, lanes: Lanes) -> Masks:
        return lambda operand: load(fn, block.at(operand, query, first + key), 0, strides[operand], lanes)

    for key, lanes in vectors(fn, 0, count, width):
        score = block.scored((scores + key).load(width), masks(key, lanes))
        score = score if lanes.mask is None else fn.select(lanes.mask, score, -np.inf)
        (scores + key).store(score)
        highest.value = _higher(score, highest.value)
    peak, fading = block.rise(query, _folded(highest.value, _higher))
    sums = _weigh_panel(fn, ceil_divide(count, width), scores, peak.splat(width))
    _accumulate(block.sums + query, fading, _folded(sums, Reg.__add__))
    with fn.when(block.needs_gating):
        for key, lanes in vectors(fn, 0, count, width):
            block.gate(query, 1, scores + key, width, masks(key, lanes))
    return fading


def _folded(x: Reg, combine: Callable[[Reg, Reg], Reg], lanes: int = 1) -> Reg:
    while (half := x.lanes // 2) >= lanes:
        x = combine(x.shuffle(range(half)), x.shuffle(range(half, 2 * half)))
    return x
