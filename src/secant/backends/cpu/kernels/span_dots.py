"""The dot products of a span of int8 activations with a tile's weights, by the instructions that the CPU has.

| Method | Where                                     | Instructions for a vector of quads                      |
|--------|-------------------------------------------|---------------------------------------------------------|
| dot    | VNNI, and Arm with the dot product        | 1                                                       |
| short  | AVX2 and AVX-512, weights of up to 7 bits | 2: pairs are summed in 16 bits for as long as they fit  |
| signs  | the same, weights of 8 bits               | 4: a weight's sign moves to the activation              |
| wide   | elsewhere                                 | 4 on Arm: the products are widened, and added in pairs  |

All are exact, so a result depends on none of them.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from secant.backends.cpu.kernels.instructions import (
    dot_for,
    has_pairs_of_bytes,
    neighbours_added,
    pairs_of_bytes,
    pairs_of_shorts,
    with_sign_of,
)
from secant.backends.cpu.kernels.int8_activations import LARGEST, SCALE, Record
from secant.backends.cpu.kernels.stored_weights import EACH_BYTE, QUAD, SPAN, Format
from secant.backends.llvm.builder import Pointer, Reg
from secant.backends.llvm.targets import Target
from secant.base.dtypes import float32, int8, int16, int32, uint8


class Method(NamedTuple):
    name: Literal["dot", "short", "signs", "wide"]
    bias: int  # added to each weight, to make it signed or unsigned as the instruction wants it
    short_quads: int = 1  # how many can be summed in 16 bits

    def operand(self, quad: Reg) -> Reg:
        return (quad ^ 128 * EACH_BYTE if self.bias else quad).cast("bitcast", int32)


def method_for(target: Target, form: Format) -> Method:
    fills_byte = form.is_signed or form.scheme.bits == 8
    to_signed = -128 if fills_byte and not form.is_signed else 0
    if dot := dot_for(target, uint8, int8):
        return Method("dot", 128 * form.is_signed if dot.left == uint8 else to_signed)
    if not has_pairs_of_bytes(target):
        return Method("wide", to_signed)
    if fills_byte:
        return Method("signs", to_signed)
    return Method("short", 0, (2**15 - 1) // (2 * LARGEST * (2**form.scheme.bits - 1)))


def record_for(target: Target, form: Format) -> Record:
    center = (form.scheme.zero_point or 0) + method_for(target, form).bias
    return Record(form.order, max(SPAN // form.scheme.group_size, 1), center, form.has_offset)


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
        starts = [row[record.start(group)].splat(lanes) if record.center else None for row in rows]
        totals = _dots(method, rows, spans, range(group * size, (group + 1) * size, QUAD), starts)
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
    method: Method, rows: Sequence[Pointer], spans: Sequence[Span], places: range, starts: Sequence[Reg | None]
) -> list[list[Reg]]:
    fn = rows[0].fn
    lanes, dot = fn.module.target.lanes(int32), dot_for(fn.module.target, uint8, int8)
    totals = [[fn.constant(0, int32, lanes) if start is None else start] * len(spans) for start in starts]
    shorts: dict[tuple[int, int], Reg] = {}
    for step, place in enumerate(places, 1):
        weights = [span.quad(place) for span in spans]
        sizes = [_magnitudes(quad) if method.name == "signs" else quad for quad in weights]
        for i, (row, own) in enumerate(zip(rows, totals)):
            x = row[place // QUAD].splat(lanes)
            for v, (quad, size) in enumerate(zip(weights, sizes)):
                if dot:
                    own[v] = dot.add(own[v], quad, x).pinned()
                elif method.name == "wide":
                    pairs = neighbours_added(_bytes(quad).cast("sext", int16) * _bytes(x).cast("sext", int16))
                    own[v] += neighbours_added(pairs.cast("sext", int32))
                elif method.name == "signs":
                    own[v] = (own[v] + _widened(pairs_of_bytes(size, with_sign_of(x, quad)))).pinned()
                else:
                    pairs = pairs_of_bytes(quad, x)
                    shorts[i, v] = (shorts[i, v] + pairs if (i, v) in shorts else pairs).pinned()
                    if step % method.short_quads == 0 or step == len(places):
                        own[v] += _widened(shorts.pop((i, v)))
    return totals


def _widened(shorts: Reg) -> Reg:
    return pairs_of_shorts(shorts, shorts.like(1))


def _bytes(quad: Reg) -> Reg:
    return quad.cast("bitcast", int8, QUAD * quad.lanes)


def _magnitudes(quad: Reg) -> Reg:
    values = _bytes(quad)
    return values.intrinsic("smax", -values)  # -128 stays, and read as unsigned it is right
