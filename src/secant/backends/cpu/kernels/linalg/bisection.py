"""The eigenvalues of tridiagonal matrices and the singular values of bidiagonal ones, one in each lane.

The negative pivots of T - x I count the eigenvalues below x. It is the bits of x that are bisected, so a small value
gets as many digits as a large one, and those of a diagonal matrix are exact. For singular values T is BᵀB, which the
differential qd transform factorises without forming it (Dhillon and Parlett, 2004).
"""

from typing import NamedTuple

import numpy as np

from secant.backends.cpu.kernels.access import first_lanes, task_range
from secant.backends.cpu.kernels.loops import converted
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Reg, Variable
from secant.base.dtypes import float64, int64

LANES = 16  # enough to hide a division's latency
LARGEST = 1024  # rows
ABOVE_ALL = 0x7F << 56  # the bits of a number that no scaled matrix reaches
SPARE_BITS = 6  # beyond those of the result's dtype
TINY, EPSILON = float(np.finfo(float64).tiny), float(np.finfo(float64).eps)


class Bisect(NamedTuple):
    forms: Memory  # as `condensing` leaves them
    out: Memory
    count: Index
    size: Index
    task_values: Index
    is_bidiagonal: bool


def _number(bits: Reg) -> Reg:
    """Negative integers stand for negative numbers, so that the order is the same."""
    size = bits.fn.select(bits < 0, -bits, bits).cast("bitcast", float64)
    return bits.fn.select(bits < 0, -size, size)


def bisection_kernel(fn: Function, job: Bisect, task: Reg) -> None:
    table, size, total = fn.scratch(float64, 2 * LARGEST * LANES), job.size, job.count * job.size
    steps = min(64, 64 - 52 + np.finfo(job.out.dtype).nmant + SPARE_BITS)
    with fn.loop(*task_range(fn, task, job.task_values, total), LANES) as first:
        starts = ranks = fn.constant(0, int64, LANES)
        for lane in range(LANES):
            item = fn.min(first + lane, total - 1)
            starts = starts.with_lane(lane, item // size * (2 * size + 1))
            ranks = ranks.with_lane(lane, size - 1 - item % size if job.is_bidiagonal else item % size)
        with fn.loop(0, size) as i:
            diagonal, beside = ((job.forms + place).gather(starts) for place in (i, size + i))
            (table + 2 * i * LANES).store(diagonal * diagonal if job.is_bidiagonal else diagonal)
            (table + (2 * i + 1) * LANES).store(beside * beside)
        upper = Variable(fn.constant(ABOVE_ALL, int64, LANES))
        with fn.loop(0, steps) as step:
            trial = upper.value - (1 << 63 - step).splat(LANES)
            x, left = _number(trial), Variable(ranks)
            shift = Variable(-x)
            with fn.loop(0, size) as i:
                diagonal, square = ((table + (2 * i + j) * LANES).load(LANES) for j in (0, 1))
                pivot = diagonal + shift.value
                left.value += (pivot <= 0).cast("sext", int64)
                if job.is_bidiagonal:
                    pivot = fn.select(pivot.equals(0), diagonal * -EPSILON - TINY, pivot)
                    shift.value = shift.value / pivot * square - x
                else:
                    shift.value = -x - square / fn.select(pivot.equals(0), -TINY, pivot)
            upper.value = fn.select(left.value < 0, trial, upper.value)
        found = _number(upper.value).intrinsic("sqrt") if job.is_bidiagonal else _number(upper.value)
        found *= (job.forms + 2 * size).gather(starts)
        (job.out + first).store(converted(found, job.out.dtype), first_lanes(fn, total - first, LANES).mask)
