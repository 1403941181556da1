"""The least and the largest of float32 numbers and 0, in one pass.

    for vector in the task's part:  low = unsigned maximum(low, bits);  high = signed maximum(high, bits)

Floats of one sign are ordered as their bits are, with NaN beyond infinity, and an integer maximum is one instruction.
"""

from typing import NamedTuple

from secant.backends.cpu.kernels.access import vectors
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Reg, Variable
from secant.base.dtypes import int32

MINUS_ZERO = -(1 << 31)


class Range(NamedTuple):
    source: Memory
    offset: Index
    size: Index
    part: Index  # of the size, for each task
    ends: Memory  # (tasks, 2)


def value_range_kernel(fn: Function, arguments: Range, task: Reg) -> None:
    source, ends = arguments.source.to(int32) + arguments.offset, arguments.ends.to(int32)
    width, first = 2 * fn.module.target.lanes(int32), task * arguments.part
    low, high = Variable(fn.constant(MINUS_ZERO, int32, width)), Variable(fn.constant(0, int32, width))
    for place, lanes in vectors(fn, first, fn.min(first + arguments.part, arguments.size), width):
        bits = (source + place).load(*lanes)
        low.value, high.value = low.value.intrinsic("umax", bits), high.value.intrinsic("smax", bits)
    least = low.value.across("umax")
    ends[2 * task] = fn.select(least.equals(MINUS_ZERO), 0, least)
    ends[2 * task + 1] = high.value.across("smax")
