"""What the attention kernels share: a softmax that meets its keys a slab at a time (Milakov and Gimelshein, 2018).

Each query keeps the peak of its scores so far. Its sum of weights and its totals of weighted values are relative to
that peak, and fade when it rises. They have 64 bits, so they do not drift.

The totals are divided by the sum last. That changes nothing but the rounding, unless a result is not finite. Such
results are computed a second time with the weights divided first, as the plain graph has it.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from secant.backends.cpu.kernels.access import Axis, first_lanes, folded, located, positions
from secant.backends.cpu.kernels.loops import converted
from secant.backends.cpu.kernels.microkernel import Tile
from secant.backends.cpu.runtime.interrupts import leave_if_interrupted
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.llvm.scalar_renderer import Scope, apply
from secant.base.dtypes import bool_, float32, float64, int64
from secant.base.sizes import ceil_divide, rounded_up
from secant.compiler.bodies import Body
from secant.compiler.scalar.exponential import RAISED_BY, raised_exp
from secant.compiler.scalar.program import make

QUERIES, KEYS, VALUES, RESULT, FIRST_MASK = range(5)  # the operands
MOST_QUERIES, MOST_FEATURES, MOST_TOTALS = 256, 512, 16384  # of a task
KEYS_TOGETHER = 4
MANY_KEYS = 1 << 13
OVERHANG = 8  # rows of a panel that may be written past the last
LOWEST = np.finfo(np.float32).min  # as the first peak, it gives a score of -inf no weight instead of NaN

Masks: TypeAlias = Callable[[int], Reg]  # gives an operand's vector


class Operand(NamedTuple):
    memory: Memory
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


class Block:
    """A task's queries and features, and the state of their softmax."""

    def __init__(self, fn: Function, attention: Attention, task: Reg) -> None:
        self.fn, self.attention = fn, attention
        all_queries, all_features = attention.queries, attention.features.size
        down, across = ceil_divide(all_queries, attention.block_queries), ceil_divide(all_features, MOST_FEATURES)
        first_query, first_feature = task % down * attention.block_queries, task // down % across * MOST_FEATURES
        self.queries = fn.min(attention.block_queries, all_queries - first_query)
        self.features = fn.min(MOST_FEATURES, all_features - first_feature)
        self.width = rounded_up(self.features, attention.tile.lanes)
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
            with fn.loop(0, rounded_up(self.queries, lanes) * self.width, step) as i:
                (self.totals + i).store(fn.constant(0, float64, step))
            yield
            turn.value += 1

    def slabs(self, length: int) -> Iterator[tuple[Reg, Reg]]:
        with self.fn.loop(0, self.attention.keys, length) as first:
            leave_if_interrupted(self.fn, first >= MANY_KEYS)
            yield first, self.fn.min(length, self.attention.keys - first)

    def rise(self, query: Reg, highest: Reg) -> tuple[Reg, Reg]:
        """Take in the highest scores of a slab. Gives the new peaks, and the factor for what came before."""
        old = (self.peaks + query).load(highest.lanes)
        new = higher(highest, old)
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


def higher(x: Reg, y: Reg) -> Reg:
    """A NaN in x is passed over. It still reaches the result, through its own weight."""
    return x.fn.select(x > y, x, y)


def accumulate(totals: Pointer, fading: Reg, part: Reg) -> None:
    totals.store(totals.load(part.lanes).intrinsic("fmuladd", fading.splat(part.lanes), converted(part, float64)))


def weigh_panel(fn: Function, count: Reg, scores: Pointer, peak: Reg) -> Reg:
    """Turn the scores into weights, and give their sums. Several keys at a time hide how long exp takes."""
    columns, lanes = peak.lanes, KEYS_TOGETHER * peak.lanes
    (scores + count * columns).store(fn.constant(-np.inf, float32, lanes))
    total, peaks = Variable(fn.constant(0, float32, columns)), peak.shuffle([*range(columns)] * KEYS_TOGETHER)
    with fn.loop(0, count * columns, lanes) as i:
        weights = _raised_exp((scores + i).load(lanes) - peaks)
        (scores + i).store(weights)
        total.value += folded(weights, Reg.__add__, columns)
    return total.value
