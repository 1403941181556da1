"""Attention's backward pass, which computes each block of weights again from the rows' peaks and sums.

    for each block of queries, a workgroup:  for each block of keys:     d_query += d_scores @ keys
    for each block of keys, a workgroup:     for each block of queries:  d_key += d_scores.mT @ queries
                                                                         d_value += weights.mT @ d_output

Two kernels, so that no two workgroups add to one result and the order of every sum is fixed.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from secant.backends.gpu.builder import VECTOR, Builder, Index, Value
from secant.backends.gpu.dispatch import ACCESS, Dispatches
from secant.backends.gpu.kernels.attention.scores import Head, Problem, Row, difference, share_of
from secant.backends.gpu.kernels.attention.tiles import SQUARE, Block, Tiling, slabs_for
from secant.backends.gpu.kernels.loops import run_nest
from secant.backends.gpu.kernels.nest import Nest
from secant.backends.gpu.kernels.strided import Strided
from secant.base.sizes import ceil_divide, hint, hints, product
from secant.compiler.bodies import Body, Step
from secant.compiler.views import View
from secant.composites.attention import Operands, Options
from secant.core.value import ArrayType

BINDINGS = 6  # of a kernel with one result and no optional operand


class _Gradient(NamedTuple):
    first_part: Strided
    part_stride: Index
    slabs: range

    def of_part(self, part: Value) -> Strided:
        return self.first_part._replace(offset=self.first_part.offset + part * self.part_stride)


class _Arguments(NamedTuple):
    problem: Problem
    d_output: Strided
    statistics: Strided  # for each row, one vector of its d_row, peak and log_sum
    grid: tuple[Index, ...]
    gradients: dict[str, _Gradient]
    block: Block


def run_attention_backward(
    dispatches: Dispatches,
    x: Operands,
    d_output: View,
    statistics: Sequence[View],
    gradients: Mapping[str, View],
    options: Options,
    block: Block = SQUARE,
) -> None:
    """`statistics` are d_row, peak and log_sum. `gradients` has some of "query", "key" and "value"."""
    (batch, heads, queries, key_width), (_, kv_heads, keys, value_width) = hints(x.query.shape), hints(x.value.shape)
    if not batch * kv_heads:
        return
    problem, target, rows = Problem.of(x, options), dispatches.target, heads // kv_heads * queries
    shared = problem, Strided.of(d_output, vectors=True), _interleaved(dispatches, statistics)

    def run(kernel: Callable[[Builder, _Arguments], None], names: Sequence[str], own: int, other: int) -> None:
        wanted = {name: gradients[name] for name in names if name in gradients and product(gradients[name].shape)}
        if not wanted:
            return
        widest, both = max(hint(view.shape[-1]) for view in wanted.values()), key_width + value_width
        tiling = Tiling.of(target, block, batch * kv_heads, own, other, both, widest)
        parts = {name: _in_parts(view, tiling.parts) for name, view in wanted.items()}
        outs = {name: _gradient(view) for name, view in parts.items()}
        work = (both + ACCESS) * ceil_divide(other, tiling.parts)
        dispatches.add(kernel, _Arguments(*shared, tuple(tiling), outs, block), math.prod(tiling), block.threads, work)
        for name in wanted if tiling.parts > 1 else ():
            dtype = wanted[name].dtype
            adding = Body((Step("load", (0,), dtype), Step("reduce_sum", (0,), dtype, 1, True)), ((1, 1),))
            run_nest(dispatches, Nest(adding, (parts[name], wanted[name]), parts[name].shape, reduced=(0,)))

    run(query_kernel, ["query"], rows, keys)
    operands = [view.buffer for view in x._replace(sinks=None).flat if view.buffer not in dispatches.by_value]
    buffers = [*operands, d_output.buffer, *(gradients[name].buffer for name in gradients.keys() - {"query"})]
    has_room = sum(target.pages(hint(buffer.size), buffer.dtype) for buffer in buffers if buffer) < target.bindings
    for names in [["key", "value"]] if has_room and block.holds_two_results else [["key"], ["value"]]:
        run(key_kernel, names, keys, rows)


def _interleaved(dispatches: Dispatches, statistics: Sequence[View]) -> Strided:
    """In one buffer they take one binding and one load."""
    shape, dtype = statistics[0].shape, statistics[0].dtype
    whole = View.new(ArrayType((*shape[:-1], VECTOR), dtype))
    lanes = [whole.sliced((0, 0, 0, lane), shape, (1, 1, 1, 1)) for lane in range(3)]
    body = Body(tuple(Step("load", (i,), dtype) for i in range(3)), tuple((i, 3 + i) for i in range(3)))
    run_nest(dispatches, Nest(body, (*statistics, *lanes), shape))
    return Strided.of(whole)


def _in_parts(result: View, parts: int) -> View:
    shape = (parts, *result.shape)
    return result.broadcast(shape) if parts == 1 else View.new(ArrayType(shape, result.dtype))


def _gradient(parts: View) -> _Gradient:
    first = View(parts.buffer, parts.offset, parts.shape[1:], parts.strides[1:])
    return _Gradient(Strided.of(first, vectors=True), hint(parts.strides[0]), slabs_for(hint(parts.shape[-1])))


class _Saved:
    """What the forward pass left of one row."""

    def __init__(self, head: Head, statistics: Strided, row: Row, exp: Callable[[Value], Value]) -> None:
        self.head, self.row, self.exp, fn = head, row, exp, head.fn
        assert statistics.buffer
        four = fn.load(statistics.buffer, statistics.at(fn, head.batch, row.head, row.query), VECTOR)
        self.d_row, self.peak, log_sum, _ = four.split()
        is_empty = fn.apply("equal", log_sum, log_sum.like(-math.inf))
        self.log_sum = fn.select(is_empty, 0, log_sum)  # its scores are -inf, and so its weights are 0

    def weight_and_slope(self, dot: Value, key: Value, is_wanted: Value) -> tuple[Value, Value]:
        score = self.head.score(dot, self.row, key, is_wanted)
        weight = self.exp(difference(score.value, self.peak, self.log_sum))
        return self.head.fn.select(is_wanted, weight, 0), score.slope

    def d_dot(self, weight: Value, slope: Value, d_weight: Value) -> Value:
        """It is 0 for a hidden key, even if that has an infinite value."""
        return self.head.fn.apply("chain", weight * slope, d_weight + self.d_row)


def query_kernel(fn: Builder, arguments: _Arguments) -> None:
    x, d_output, statistics, grid, gradients, block = arguments
    part, number, down, chunk = fn.unravel(fn.group, grid)
    head, tiles, top = Head(fn, x, number), block.tiles(fn, x.scoring.dtype), down * block.rows
    rows, gradient = [head.row(top + row) for row in tiles.rows], gradients["query"]
    saved, sums = [_Saved(head, statistics, row, tiles.exp) for row in rows], tiles.zeros(gradient.slabs)
    queries = tiles.hold(head.row_lines(x.query, x.key_width, top, head.rows))
    d_outputs = tiles.hold(head.row_lines(d_output, x.value_width, top, head.rows))
    seen = head.keys_seen_by(head.row(top), head.row(top + (block.rows - 1)))
    first, stop = share_of(seen, part, grid[0], block.columns)

    with fn.loop(first, stop, block.columns) as start:
        keys, values = tiles.fetch(*head.keys_and_values(start, stop))
        d_dots, columns = [], [start + column for column in tiles.columns]
        for own, dots, d_weights in zip(saved, tiles.dots(queries, keys), tiles.dots(d_outputs, values)):
            found = [own.weight_and_slope(dot, key, key < stop) for dot, key in zip(dots, columns)]
            d_dots.append([own.d_dot(*pair, d_weight) for pair, d_weight in zip(found, d_weights)])
        tiles.accumulate(sums, d_dots, keys, stop - start, chunk)

    for row, own_sums in zip(rows, sums):
        tiles.store(head.of_row(gradient.of_part(part), row, x.key_width), chunk, [total.value for total in own_sums])


def key_kernel(fn: Builder, arguments: _Arguments) -> None:
    """Its blocks are transposed: their rows are keys, and their columns are queries."""
    x, d_output, statistics, grid, gradients, block = arguments
    part, number, down, chunk = fn.unravel(fn.group, grid)
    head, tiles, top = Head(fn, x, number), block.tiles(fn, x.scoring.dtype), down * block.rows
    own = [top + row for row in tiles.rows]
    keys, values = map(tiles.hold, head.keys_and_values(top, head.length))
    sums = {name: tiles.zeros(gradient.slabs) for name, gradient in gradients.items()}
    first, stop = share_of(head.rows_seeing(top, top + (block.rows - 1)), part, grid[0], block.columns)

    with fn.loop(first, stop, block.columns) as start:
        queries, d_outputs = tiles.fetch(
            head.row_lines(x.query, x.key_width, start, stop), head.row_lines(d_output, x.value_width, start, stop)
        )
        columns = [start + column for column in tiles.columns]
        saved = [_Saved(head, statistics, head.row(column), tiles.exp) for column in columns]
        found = [
            [
                row.weight_and_slope(dot, key, (key < head.length) & (at < stop))
                for row, dot, at in zip(saved, dots, columns)
            ]
            for key, dots in zip(own, tiles.dots(keys, queries))
        ]
        if "value" in sums:
            weights = [[weight for weight, _ in line] for line in found]
            tiles.accumulate(sums["value"], weights, d_outputs, stop - start, chunk)
        if "key" in sums:
            d_dots = [
                [row.d_dot(*pair, d_weight) for row, pair, d_weight in zip(saved, pairs, d_weights)]
                for pairs, d_weights in zip(found, tiles.dots(values, d_outputs))
            ]
            tiles.accumulate(sums["key"], d_dots, queries, stop - start, chunk)

    for name, gradient in gradients.items():
        for key, own_sums in zip(own, sums[name]):
            out = head.of_key(gradient.of_part(part), key, x.keys, x.key_width if name == "key" else x.value_width)
            tiles.store(out, chunk, [fn.select(key < head.length, total.value, 0) for total in own_sums])
