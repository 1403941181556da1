"""A softmax that meets its keys a slab at a time (Milakov and Gimelshein, 2018), for the two forward kernels.

Each row keeps the peak of its scores so far. Its sum of weights and its totals of weighted values are relative to that
peak, and are rescaled when it rises. They have 64 bits, so they do not drift.

The totals are divided by the sum last. That changes nothing but the rounding, unless a result is not finite. Such
results are computed a second time with the weights divided first, as the decomposition has it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from secant.backends.cpu.kernels.access import first_lanes, folded
from secant.backends.cpu.kernels.attention.panels import store_first
from secant.backends.cpu.kernels.attention.rows import MOST_ROWS, Array, Rows
from secant.backends.cpu.kernels.loops import converted
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.llvm.scalar_renderer import Scope, apply
from secant.base.dtypes import bool_, float32, float64
from secant.base.sizes import rounded_up
from secant.compiler.scalar import exponential
from secant.compiler.scalar.program import make

MOST_FEATURES, MOST_TOTALS = 512, 16384  # of a task
KEYS_TOGETHER = 4
LOWEST = np.finfo(np.float32).min  # as the first peak, it gives a score of -inf no weight instead of NaN
LOWERING = 2.0**-exponential.RAISED_BY  # turns `raised_exp` into exp


class Results(NamedTuple):
    output: Array
    peak: Array
    log_sum: Array


class OnlineSoftmax:
    """Of a block of rows, for the output's features from `first_feature` on, and perhaps for one part of the keys."""

    def __init__(self, rows: Rows, results: Results, first_feature: Reg, part: Reg | None = None) -> None:
        fn = self.fn = rows.fn
        self.rows, self.results, self.first_feature, self._part = rows, results, first_feature, part
        self.lanes = fn.module.target.lanes(float32)
        self.features = fn.min(MOST_FEATURES, rows.attention.dv - first_feature)
        self.width = rounded_up(self.features, self.lanes)
        self.peaks, self._inverse_sums = (fn.scratch(float32, MOST_ROWS) for _ in range(2))
        self.sums, self.totals = fn.scratch(float64, MOST_ROWS), fn.scratch(float64, MOST_TOTALS)
        self.is_again, self._has_failed = (Variable(fn.constant(False, bool_)) for _ in range(2))

    def attempts(self, step: int) -> Iterator[None]:
        """A loop of one iteration, or of two if a result was not finite. The rows go `step` at a time."""
        fn, attempt = self.fn, Variable(self.fn.index(0))
        with fn.repeat_while(lambda: attempt.value < fn.select(self._has_failed.value, 2, 1)):
            self.is_again.value = is_again = attempt.value > 0
            with fn.loop(0, self.rows.count, step) as row:
                (self.peaks + row).store(fn.select(is_again, (self.peaks + row).load(step), LOWEST))
                (self._inverse_sums + row).store(1 / converted((self.sums + row).load(step), float32))
                (self.sums + row).store(fn.constant(0, float64, step))
            self._start_with_sinks()
            with fn.loop(0, rounded_up(self.rows.count, step) * self.width, self.lanes) as i:
                (self.totals + i).store(fn.constant(0, float64, self.lanes))
            yield
            with fn.when(~is_again & self.first_feature.equals(0)):
                self._write_statistics()
            attempt.value += 1

    def _start_with_sinks(self) -> None:
        if sinks := self.rows.attention.inputs.sinks:
            with self.fn.loop(0, self.rows.count) as row:
                sink = self.rows.at(sinks, row).load()
                sink = sink if self._part is None else self.fn.select(self._part.equals(0), sink, -np.inf)
                self.peaks[row] = higher(sink, self.peaks[row])
                self.sums[row] = converted(raised_exp(sink - self.peaks[row]), float64)

    def _write_statistics(self) -> None:
        fn, rows, logs = self.fn, self.rows, self.fn.scratch(float32, MOST_ROWS)
        with fn.loop(0, rows.count, self.lanes) as row:
            (logs + row).store(apply("log", [converted((self.sums + row).load(self.lanes), float32) * LOWERING]))
        with fn.loop(0, rows.count) as row:
            rows.at(self.results.peak, row).store(self.peaks[row])
            rows.at(self.results.log_sum, row).store(logs[row])

    def rise(self, row: Reg, highest: Reg) -> tuple[Reg, Reg]:
        """Take in the highest scores of a slab. Gives the new peaks, and the factor for what came before."""
        old = (self.peaks + row).load(highest.lanes)
        new = higher(highest, old)
        (self.peaks + row).store(new)
        return new, converted(raised_exp(self.fn.select(new > old, old - new, 0)), float64) * LOWERING

    def normalize_if_again(self, row: Reg, rows: int, weights: Pointer, count: Reg, lanes: int) -> None:
        """Divide `count` vectors of weights, whose lanes belong to so many rows, by their sums."""
        with self.fn.when(self.is_again.value, rarely=True), self.fn.loop(0, count * lanes, lanes) as i:
            (weights + i).store((weights + i).load(lanes) * (self._inverse_sums + row).load(rows).splat(lanes))

    def averages(self, row: Reg, rows: int, totals: Pointer, count: Reg, lanes: int) -> Iterator[tuple[Reg, Reg]]:
        """Loop over `count` vectors of totals, whose lanes belong to so many rows, giving offsets and results."""
        fn, sums = self.fn, (self.sums + row).load(rows).splat(lanes)
        inverse = fn.select(self.is_again.value, 1, fn.select(sums.equals(0), 0, 1 / sums))
        with fn.loop(0, count * lanes, lanes) as i:
            result = converted((totals + i).load(lanes) * inverse, float32)
            yield i, result if self._part is not None else filled_if_empty(self.rows, sums, result)

    def write(self, row: Index, feature: Reg, result: Reg) -> None:
        fn, place = self.fn, self.rows.at(self.results.output, row) + (self.first_feature + feature)
        kept = Variable(result)
        with fn.when(self.is_again.value, rarely=True):
            before = place.load(*first_lanes(fn, self.features - feature, result.lanes))
            kept.value = fn.select((before * 0).equals(0), before, result)
        store_first(place, kept.value, self.features - feature)
        self._has_failed.value |= (result * 0).differs(0).any()


def filled_if_empty(rows: Rows, sums: Reg, results: Reg) -> Reg:
    return rows.fn.select(sums.equals(0), 0 if rows.attention.options.zero_empty_rows else np.nan, results)


def raised_exp(x: Reg) -> Reg:
    return Scope([x], {}).value(exponential.raised_exp(make("input", float32, detail=0)))


def higher(x: Reg, y: Reg) -> Reg:
    """A NaN in x is passed over. It still reaches the result, through its own weight."""
    return x.fn.select(x > y, x, y)


def accumulate(totals: Pointer, factor: Reg, part: Reg) -> None:
    totals.store(totals.load(part.lanes).intrinsic("fmuladd", factor.splat(part.lanes), converted(part, float64)))


def exponentiate(fn: Function, count: Reg, scores: Pointer, peak: Reg) -> Reg:
    """Turn `count` vectors of scores into weights, and give their sums. Several at a time hide how long exp takes."""
    columns, lanes = peak.lanes, KEYS_TOGETHER * peak.lanes
    (scores + count * columns).store(fn.constant(-np.inf, float32, lanes))
    total, peaks = Variable(fn.constant(0, float32, columns)), peak.shuffle([*range(columns)] * KEYS_TOGETHER)
    with fn.loop(0, count * columns, lanes) as i:
        weights = raised_exp((scores + i).load(lanes) - peaks)
        (scores + i).store(weights)
        total.value += folded(weights, Reg.__add__, columns)
    return total.value
