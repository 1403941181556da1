"""The dot products of a span of int8 activations with a tile's weights, by the instructions that the CPU has.

- dot: VNNI, and Arm with the dot product. One instruction for a vector of quads.
- short: AVX2 and AVX-512. `vpmaddubsw` adds pairs of products in 16 bits, where they are summed for as long as they
  surely fit. Weights of 8 bits would saturate it at once, so beside them the activations come in two planes.
- wide: elsewhere. The products are widened, and added in pairs.

All are exact, so a result depends on none of them.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from secant.backends.cpu.kernels.instructions import (
    dot_for,
    has_pairs_of_bytes,
    neighbours_added,
    pairs_of_bytes,
    pairs_of_shorts,
)
from secant.backends.cpu.kernels.int8_activations import LARGEST, PLANE_BITS, SCALE, Record
from secant.backends.cpu.kernels.stored_weights import EACH_BYTE, QUAD, SPAN, Format
from secant.backends.llvm.builder import Pointer, Reg
from secant.backends.llvm.targets import Target
from secant.base.dtypes import float32, int8, int16, int32, uint8


class Method(NamedTuple):
    name: Literal["dot", "short", "wide"]
    bias: int  # added to each weight, to make it signed or unsigned as the instruction wants it
    planes: int = 1  # of the activations
    short_quads: int = 1  # how many can be summed in 16 bits

    def operand(self, quad: Reg) -> Reg:
        return (quad ^ 128 * EACH_BYTE if self.bias else quad).cast("bitcast", int32)


def method_for(target: Target, form: Format) -> Method:
    fills_byte, dot = form.is_signed or form.scheme.bits == 8, dot_for(target, uint8, int8)
    to_unsigned, to_signed = 128 * form.is_signed, -128 * (fills_byte and not form.is_signed)
    if dot:
        return Method("dot", to_unsigned if dot.left == uint8 else to_signed)
    if not has_pairs_of_bytes(target):
        return Method("wide", to_signed)
    largest_product = 255 * 2 ** (PLANE_BITS - 1) if fills_byte else (2**form.scheme.bits - 1) * LARGEST
    return Method("short", to_unsigned, 1 + fills_byte, (2**15 - 1) // (2 * largest_product))


def record_for(target: Target, form: Format) -> Record:
    method, groups = method_for(target, form), max(SPAN // form.scheme.group_size, 1)
    return Record(form.order, method.planes, groups, (form.scheme.zero_point or 0) + method.bias, form.has_offset)


class Span(NamedTuple):
    """The weights of one vector of columns, as functions of a value's place in the span."""

    quad: Callable[[int], Reg]
    terms: Callable[[int], tuple[Reg, Reg | None]]


def add_span(
    form: Format, rows: Sequence[Pointer], spans: Sequence[Span], add: Callable[[int, int, Reg, Reg], None]
) -> None:
    """Multiply each row's record by each vector of weights. Calls `add(row, vector, sum, the row's scale)`."""
    target = rows[0].fn.module.target
    method, record, lanes = method_for(target, form), record_for(target, form), target.lanes(int32)
    size, sums = SPAN // record.groups, dict[tuple[int, int], Reg]()
    for group in range(record.groups):
        totals = _dots(method, record, rows, spans, group)
        for i, row in enumerate(rows):
            for v, span in enumerate(spans):
                (scale, offset), total = span.terms(group * size), totals[i][v].cast("sitofp", float32)
                sums[i, v] = total.intrinsic("fmuladd", scale, sums[i, v]) if group else total * scale
                if offset is not None:
                    activations = row.to(float32)[record.sum(group)].splat(lanes)
                    sums[i, v] = offset.intrinsic("fmuladd", activations, sums[i, v])
                if group == record.groups - 1:
                    add(i, v, sums[i, v], row.to(float32)[SCALE].splat(lanes))


def _dots(
    method: Method, record: Record, rows: Sequence[Pointer], spans: Sequence[Span], group: int
) -> list[list[Reg]]:
    """Of one group, by row and vector."""
    fn, size = rows[0].fn, SPAN // record.groups
    lanes, dot = fn.module.target.lanes(int32), dot_for(fn.module.target, uint8, int8)
    starts = (row[record.start(group)] if record.center else fn.constant(0, int32) for row in rows)
    totals, shorts = [[start.splat(lanes)] * len(spans) for start in starts], dict[tuple[int, int, int], Reg]()
    for step, place in enumerate(range(group * size, (group + 1) * size, QUAD), 1):
        weights = [span.quad(place) for span in spans]
        for (i, own), plane in itertools.product(enumerate(totals), range(method.planes)):
            x = rows[i][record.quad(place, plane)].splat(lanes)
            for v, quad in enumerate(weights):
                if dot:
                    own[v] = dot.add(own[v], quad, x).pinned()
                elif method.name == "wide":
                    own[v] += neighbours_added(neighbours_added(_widened(quad) * _widened(x)).cast("sext", int32))
                else:
                    pairs, key = pairs_of_bytes(quad, x), (i, v, plane)
                    shorts[key] = (shorts[key] + pairs if key in shorts else pairs).pinned()
                    if step % method.short_quads == 0 or step == size // QUAD:
                        own[v] += pairs_of_shorts(shorts.pop(key), pairs.like(1 << plane * PLANE_BITS))
    return totals


def _widened(quad: Reg) -> Reg:
    return quad.cast("bitcast", int8, QUAD * quad.lanes).cast("sext", int16)
