"""Packing 8-bit filters for `direct.py`: (K, columns) becomes (panels, words, a panel's width).

    for run in K:  for word in the run:  for vector in the task's panel:  the word's rows, interleaved

A word is four signed bytes, or two int16 with their zero point taken off. Two more words follow a column of bytes: the
sum of its weights less their zero point, and that zero point.

A run that ends inside a word has a last word that overlaps the one before, with zeros for the elements that they share.
So the convolution never reads past a run.
"""

import functools
import operator
from typing import NamedTuple

from secant.backends.cpu.kernels.access import Axis, Lanes, count_of, load, located, vectors
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Reg
from secant.base.dtypes import int8, int32, uint8
from secant.base.sizes import ceil_divide

WORD = 4  # bytes


class DirectPacking(NamedTuple):
    source: Memory
    offset: Index
    k_axes: tuple[Axis, ...]
    run: Index
    columns: Index
    column_stride: Index
    zero_points: Memory  # int32, for the weights as they are packed
    zero_offset: Index
    zero_stride: Index
    width: int
    per_word: int
    packed: Memory


def trailing_words(per_word: int) -> int:
    return 2 if per_word == WORD else 0


def tail_mask(tail: int) -> int:
    """The bytes of a run's last word that no other word has."""
    return -1 << 8 * (WORD - tail)


def direct_packing_kernel(fn: Function, packing: DirectPacking, task: Reg) -> None:
    width, lanes, k_size = packing.width, fn.module.target.lanes(int32), count_of(fn, packing.k_axes)
    per_word, bits = packing.per_word, 8 * WORD // packing.per_word
    run_words = ceil_divide(packing.run, per_word)
    words, first_column = k_size // packing.run * run_words, task * width
    panel = packing.packed + first_column * (words + trailing_words(per_word))
    columns, sums = fn.min(width, packing.columns - first_column), panel + words * width

    def zero_points(column: Reg, present: Lanes) -> Reg:
        place = packing.zero_offset + (first_column + column) * packing.zero_stride
        return load(fn, packing.zero_points, place, packing.zero_stride, present)

    def weights(offset: Index, column: Reg, present: Lanes) -> Reg:
        place = offset + (first_column + column) * packing.column_stride
        row = load(fn, packing.source, place, packing.column_stride, present)
        signed = (row ^ 128 if row.dtype == uint8 else row).cast("bitcast", int8).cast("sext", int32)
        return signed if per_word == WORD else signed - zero_points(column, present)

    for column, present in vectors(fn, 0, columns, lanes) if per_word == WORD else ():
        own = zero_points(column, present)
        (sums + column).store(-own * k_size.cast("trunc", int32).splat(lanes))
        (sums + (width + column)).store(own)
    with fn.loop(0, words) as word:
        wanted = word % run_words * per_word
        start = fn.min(wanted, packing.run - per_word)
        first_k = word // run_words * packing.run + start
        offsets = [located([packing.offset], packing.k_axes, first_k + i)[0] for i in range(per_word)]
        for column, present in vectors(fn, 0, columns, lanes):
            rows = [fn.select(start + i >= wanted, weights(at, column, present), 0) for i, at in enumerate(offsets)]
            fields = [(row & (1 << bits) - 1) << i * bits for i, row in enumerate(rows)]
            (panel + (word * width + column)).store(functools.reduce(operator.or_, fields))
            if per_word == WORD:
                (sums + column).store(sum(rows, (sums + column).load(lanes)))
