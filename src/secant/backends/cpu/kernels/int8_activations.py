"""Rounding rows of activations to int8, with a scale for each span of 32, as GGML's Q8_0 does.

A span becomes a record of 32-bit words: its values, its scale, and the sums that the weights' zero points multiply.
Where products of 8 bits would saturate, a value is stored in two planes, as `low + 16 * high`, each within 8 of zero.
A span with a NaN or an infinity has such a scale, so no result of its row is finite.
"""

from dataclasses import dataclass
from typing import NamedTuple

from secant.backends.cpu.kernels.access import Axis, count_of, positions
from secant.backends.cpu.kernels.stored_weights import QUAD, SPAN
from secant.backends.cpu.runtime.launch import Memory
from secant.backends.llvm.builder import Function, Index, Reg
from secant.base.dtypes import float32, int8, int32

LARGEST = 127
LEAST_RANGE = 1e-36  # LARGEST divided by less would overflow
ROUNDER = 1.5 * 2**23  # added to a small float, it leaves the nearest integer in the low bits
PLANE_BITS = 4
SCALE = 0  # the word of a record


@dataclass(frozen=True)
class Record:
    order: tuple[int, ...]  # of the values
    planes: int
    groups: int  # of the weights, in a span
    center: int  # if not 0, each group has a start: -center times the sum of its values, in int32
    has_sums: bool  # whether each group has the sum of its values, in float32

    def quad(self, place: int, plane: int) -> int:
        return SCALE + 1 + (plane * SPAN + place) // QUAD

    def start(self, group: int) -> int:
        return self.quad(0, self.planes) + group

    def sum(self, group: int) -> int:
        return self.start(self.groups * bool(self.center)) + group

    @property
    def words(self) -> int:
        return self.sum(self.groups * self.has_sums)


class Rounding(NamedTuple):
    record: Record
    source: Memory
    offset: Index
    rows: tuple[Axis, ...]
    spans: Index  # in a row
    task_rows: Index
    records: Memory


def rounding_kernel(fn: Function, rounding: Rounding, task: Reg) -> None:
    record, first = rounding.record, task * rounding.task_rows
    count = fn.min(rounding.task_rows, count_of(fn, rounding.rows) - first)
    for i, (offset,) in positions(fn, [rounding.offset], rounding.rows, first, count):
        with fn.loop(0, rounding.spans) as span:
            x = (rounding.source + (offset + span * SPAN)).load(SPAN)
            out = rounding.records + ((first + i) * rounding.spans + span) * record.words
            # Compared as integers, so that a NaN is the largest.
            largest = (x.cast("bitcast", int32) & 0x7FFFFFFF).across("smax")
            reach = largest.intrinsic("smax", fn.constant(LEAST_RANGE, float32).cast("bitcast", int32))
            reach = reach.cast("bitcast", float32)
            rounded = x.intrinsic("fmuladd", (LARGEST / reach).splat(SPAN), ROUNDER).cast("bitcast", int32)
            values = rounded.cast("trunc", int8).shuffle(record.order)
            for plane, part in enumerate(_planes(values) if record.planes > 1 else [values]):
                (out + record.quad(0, plane)).to(int8).store(part)
            out.to(float32)[SCALE] = reach * (1 / LARGEST)
            size = SPAN // record.groups
            for group in range(record.groups):
                total = _sum(values.shuffle(range(group * size, (group + 1) * size)))
                if record.center:
                    out[record.start(group)] = total * -record.center
                if record.has_sums:
                    out.to(float32)[record.sum(group)] = total.cast("sitofp", float32)


def _planes(values: Reg) -> list[Reg]:
    low = (values << PLANE_BITS) >> PLANE_BITS
    return [low, (values >> PLANE_BITS) - (low >> 7)]


def _sum(values: Reg) -> Reg:
    """x86 sums unsigned bytes in one instruction."""
    return (values ^ -128).cast("zext", int32).across("add") - 128 * values.lanes
