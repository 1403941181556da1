"""Packing 8-bit filters for `direct.py`: (K, columns) becomes (panels, words, a panel's width), as signed bytes.

    for run in K:  for word in the run:  for vector in the task's panel:  four rows, interleaved

A run that ends inside a word has a last word that overlaps the one before, with zeros for the bytes that they share.
So the convolution never reads past a run. Two more words follow a column: the sum of its weights less their zero point,
and that zero point.
"""

from typing import NamedTuple

from secant.backends.cpu.kernels.access import Axis, Lanes, count_of, load, located, vectors
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Reg
from secant.base.dtypes import int8, int32, uint8
from secant.base.sizes import ceil_divide

WORD = 4  # bytes
TRAILING_WORDS = 2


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
    packed: Memory


def tail_mask(tail: int) -> int:
    """The bytes of a run's last word that no other word has."""
    return -1 << 8 * (WORD - tail)


def direct_packing_kernel(fn: Function, packing: DirectPacking, task: Reg) -> None:
    width, lanes, k_size = packing.width, fn.module.target.lanes(int32), count_of(fn, packing.k_axes)
    run_words = ceil_divide(packing.run, WORD)
    words, first_column = k_size // packing.run * run_words, task * width
    panel, columns = (
        packing.packed + first_column * (words + TRAILING_WORDS),
        fn.min(width, packing.columns - first_column),
    )
    sums = panel + words * width

    def weights(offset: Index, column: Reg, present: Lanes) -> Reg:
        row = load(fn, packing.source, offset + column * packing.column_stride, packing.column_stride, present)
        return (row ^ 128 if row.dtype == uint8 else row).cast("bitcast", int8).cast("sext", int32)

    for column, present in vectors(fn, 0, columns, lanes):
        place = packing.zero_offset + (first_column + column) * packing.zero_stride
        zero_points = load(fn, packing.zero_points, place, packing.zero_stride, present)
        (sums + column).store(-zero_points * k_size.cast("trunc", int32).splat(lanes))
        (sums + (width + column)).store(zero_points)
    with fn.loop(0, words) as word:
        wanted = word % run_words * WORD
        start = fn.min(wanted, packing.run - WORD)
        first_k = word // run_words * packing.run + start
        offsets = [located([packing.offset], packing.k_axes, first_k + i)[0] for i in range(WORD)]
        for column, present in vectors(fn, 0, columns, lanes):
            a, b, c, d = (
                fn.select(start + i >= wanted, weights(offset, first_column + column, present), 0)
                for i, offset in enumerate(offsets)
            )
            (panel + (word * width + column)).store((a & 255) | (b & 255) << 8 | (c & 255) << 16 | d << 24)
            (sums + column).store((sums + column).load(lanes) + a + b + c + d)
