"""What every attention kernel works on: a block of the rows of one matrix of scores.

There is a matrix for each sequence and each head of the keys. Its rows are the queries of all the heads in that group,
query by query, so one read of a key serves them all.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from secant.backends.cpu.runtime.interrupts import leave_if_interrupted
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Pointer, Reg
from secant.backends.llvm.scalar_renderer import apply
from secant.base.dtypes import float32, int32, int64, uint32
from secant.composites.attention import Operands, Options

MOST_ROWS = 256  # of a block
SPARE_ROWS = 64  # a last panel of queries may overhang by this many
MANY_KEYS = 1 << 13  # a task that has gone through so many polls for Ctrl-C


class Array(NamedTuple):
    """An operand or a result."""

    memory: Memory
    offset: Index
    strides: tuple[Index, Index, Index, Index]  # the last is 1, except in a mask or a bias
    is_shared: bool  # whether all the rows of a matrix lie at one place


class Attention(NamedTuple):
    inputs: Operands  # of Arrays
    options: Options  # its own scale is not used
    scale_bits: Index  # a float would be compiled in
    kv_heads: Index
    group: Index  # heads for each of the kv_heads
    queries: Index
    keys: Index
    d: Index
    dv: Index


class Scored(NamedTuple):
    scores: Reg
    mask: Reg | None
    capped: Reg | None  # the softcap's tanh


class Rows:
    """Rows are numbered from the block's first. Past the last, so many `spare` ones repeat it."""

    def __init__(
        self, fn: Function, attention: Attention, matrix: Reg, first: Index, most: Index, spare: int = SPARE_ROWS
    ) -> None:
        self.fn, self.attention, inputs = fn, attention, attention.inputs
        self.count = fn.min(most, attention.queries * attention.group - first)
        self.scale = attention.scale_bits.cast("trunc", int32).cast("bitcast", float32)
        self._sequence, self._kv_head = matrix // attention.kv_heads, matrix % attention.kv_heads
        self._queries, self._heads = (fn.scratch(int64, MOST_ROWS + SPARE_ROWS) for _ in range(2))
        with fn.loop(0, self.count + spare) as row:
            number = first + fn.min(row, self.count - 1)
            self._queries[row] = number // attention.group
            self._heads[row] = self._kv_head * attention.group + number % attention.group
        self.length = attention.keys  # of the live keys
        if inputs.kv_lengths:
            self.length = fn.min(fn.max(self.at(inputs.kv_lengths, 0).load(), 0), attention.keys)
        self._start = self.at(inputs.query_start, 0).load() if inputs.query_start else self.length - attention.queries

    def at(self, array: Array, row: Index, key: Index = 0) -> Pointer:
        """In an array that has a line for each query."""
        by_sequence, by_head, by_query, by_key = array.strides
        row = 0 if array.is_shared else row
        offset = self._sequence * by_sequence + self._heads[row] * by_head + self._queries[row] * by_query
        return array.memory + (array.offset + offset + key * by_key)

    def at_key(self, array: Array, key: Index) -> Pointer:
        """In an array that has a line for each key."""
        by_sequence, by_head, by_key, _ = array.strides
        return array.memory + (array.offset + self._sequence * by_sequence + self._kv_head * by_head + key * by_key)

    def visible(self, first_row: Index, last_row: Index) -> tuple[Reg, Reg]:
        """The first key that the window lets one of these rows see, and the key after the last."""
        fn, (before, after) = self.fn, self.attention.options.window
        start = 0 if before is None else self._start + self._queries[first_row] - before
        stop = self.length if after is None else self._start + self._queries[last_row] + after + 1
        return fn.min(fn.max(start, 0), self.length), fn.min(fn.max(stop, 0), self.length)

    def visible_in(self, first_row: Index, last_row: Index, first: Reg, count: Reg) -> tuple[Reg, Reg]:
        """The part of a slab that these rows see: its first key, and its length, which may be 0 or less."""
        start, stop = self.visible(first_row, last_row)
        start = self.fn.max(start, first)
        return start, self.fn.min(stop, first + count) - start

    def slabs(self, length: int, start: Reg, stop: Reg) -> Iterator[tuple[Reg, Reg]]:
        """Loop over some keys, giving the first and the count of each slab. Slabs end at multiples of their length, so
        the order of a row's sums does not depend on which rows share its block."""
        fn = self.fn
        with fn.when(start < stop), fn.loop(start - start % length, stop, length) as edge:
            leave_if_interrupted(fn, edge - start >= MANY_KEYS)
            first = fn.max(edge, start)
            yield first, fn.min(edge + length, stop) - first

    def scored(self, products: Reg, vector_of: Callable[[str], Reg]) -> Scored:
        """From query · key to the scores, apart from the window. `vector_of` reads the "mask" or the "bias"."""
        inputs, options = self.attention.inputs, self.attention.options
        scores, mask, capped = products * self.scale.splat(products.lanes), None, None
        if options.softcap:
            capped = apply("tanh", [scores * (1 / options.softcap)])
            scores = capped * options.softcap
        if inputs.bias and not options.bias_after_mask:
            scores = scores + vector_of("bias")
        if inputs.mask:
            mask = vector_of("mask")
            scores = self.fn.select(mask, scores, options.mask_fill)
        if inputs.bias and options.bias_after_mask:
            scores = scores + vector_of("bias")
        return Scored(scores, mask, capped)


def is_below(x: Reg, limit: Reg) -> Reg:
    """0 <= x < limit, in one comparison."""
    return x.cast("bitcast", uint32) < limit.cast("bitcast", uint32)


def hidden_unless(is_visible: Reg, scores: Reg) -> Reg:
    return scores.fn.select(is_visible, scores, -np.inf)
