"""Movement, indexing, reductions and sorting."""

import math
from collections.abc import Callable

from secant.base import dtypes
from secant.base.dtypes import FLOATS, int64, uint64
from secant.base.errors import UnsupportedError
from secant.base.sizes import Shape, Size, is_one, is_static, larger, product, same
from secant.compiler.rewriting import made_by, uniform_number
from secant.composites.precision import widened
from secant.core.value import ArrayType, Value, constant
from secant.interop.formats.onnx.export.nodes import (
    exists,
    flat_widths,
    form,
    forms,
    node,
    nodes,
    onnx_node,
    opset,
    scalar,
    vector,
)
from secant.interop.formats.onnx.export.sizes import can_be_zero
from secant.interpreters.loops import scan
from secant.interpreters.subgraphs import subgraph
from secant.ops._support.steps import moved_last, taken_along
from secant.primitives import elementwise as p
from secant.primitives.dynamic_slices import slice_as_take, update_as_scatter
from secant.primitives.elementwise import select
from secant.primitives.indexing import scatter, take
from secant.primitives.movement import Widths, concat, inverse, iota, permuted, replaced, slice
from secant.primitives.reductions import reduce_max, reduce_sum
from secant.primitives.rules import broadcast_to, full, reshape_to

Axes = tuple[int, ...]

forms["stop_gradient"] = lambda result, x: x
forms["transpose"] = lambda result, x, axes: node("Transpose", x, like=result, perm=axes)
forms["concat"] = lambda result, *parts, axis: node("Concat", *parts, like=result, axis=axis)
forms["take"] = lambda result, x, indices, axis: node("Gather", x, indices, like=result, axis=axis)


def reshaped(x: Value, shape: Value, result: ArrayType) -> Value:
    """Unless told otherwise, ONNX takes a size of 0 to mean the size that was there."""
    is_literal = any(map(can_be_zero, result.shape)) or (exists("Reshape", "allowzero") and not is_static(result.shape))
    return node("Reshape", x, shape, like=result, **({"allowzero": 1} if is_literal else {}))


@form("reshape")
def _reshape(result: ArrayType, x: Value, shape: Shape) -> Value:
    if added := _added_axes(x.shape, shape):
        return node("Unsqueeze", x, vector(added), like=result)
    if dropped := _added_axes(shape, x.shape):
        return node("Squeeze", x, vector(dropped), like=result)
    return reshaped(x, vector(shape), result)


def _added_axes(short: Shape, long: Shape) -> list[int]:
    """The axes of size 1 that make one shape the other, if that is all that they differ by."""
    added: list[int] = []
    for axis, size in enumerate(long):
        if axis - len(added) >= len(short) or not same(size, short[axis - len(added)]):
            added.append(axis)
    return added if len(short) + len(added) == len(long) and all(is_one(long[axis]) for axis in added) else []


@form("broadcast")
def _broadcast(result: ArrayType, x: Value, shape: Shape) -> Value:
    if x.dtype == dtypes.bfloat16:
        return broadcast_to(widened(x), shape).astype(x.dtype)
    return node("Expand", x, vector(shape), like=result)


@form("iota")
def _iota(result: ArrayType, shape: Shape, start: Size) -> Value:
    count = product(shape)
    if is_one(count):
        return reshape_to(vector([start]), shape)
    line = node("Range", scalar(start), scalar(start + count), scalar(1), like=ArrayType((count,), int64))
    return reshape_to(line, shape)


def _cut_axes(x: Value, starts: Shape, shape: Shape, steps: Axes) -> list[int]:
    return [a for a in range(x.ndim) if not (same(starts[a], 0) and same(shape[a], x.shape[a]) and steps[a] == 1)]


@form("slice")
def _slice(result: ArrayType, x: Value, starts: Shape, shape: Shape, steps: Axes) -> Value:
    axes = _cut_axes(x, starts, shape, steps)
    if not axes:
        return x
    # A negative bound counts from the end, so bounds of a backward slice are all counted from there.
    firsts = [larger(starts[a], 0) - x.shape[a] if steps[a] < 0 else starts[a] for a in axes]
    ends = [first + shape[a] * steps[a] for first, a in zip(firsts, axes)]
    return node("Slice", x, vector(firsts), vector(ends), vector(axes), vector([steps[a] for a in axes]), like=result)


@form("update_slice")
def _update_slice(result: ArrayType, x: Value, update: Value, starts: Shape, steps: Axes) -> Value:
    axes = _cut_axes(x, starts, update.shape, steps)
    if not axes:
        return update
    axis, *others = axes
    places = iota(shape=(update.shape[axis],), start=0) * steps[axis] + scalar(starts[axis])
    if others:
        inner = {"starts": replaced(starts, axis, 0), "steps": replaced(steps, axis, 1)}
        lines = take(x, places, axis=axis)
        update = _update_slice(lines.type, lines, update, **inner)
    return scatter(x, places, update, axis=axis, add=False)


@form("dynamic_slice")
def _dynamic_slice(result: ArrayType, x: Value, starts: Value, axes: Axes, shape: Shape) -> Value:
    if starts.ndim > 1:
        return slice_as_take(x, starts, axes, shape)
    return node("Slice", x, starts, starts + vector([shape[axis] for axis in axes]), vector(axes), like=result)


forms["dynamic_update_slice"] = lambda result, x, update, starts, axes: update_as_scatter(x, update, starts, axes)


@form("pad")
def _pad(result: ArrayType, x: Value, filler: Value, widths: Widths) -> Value:
    if not x.ndim:
        return x
    grown = tuple((larger(before, 0), larger(after, 0)) for before, after in widths)
    shape = tuple(before + size + after for size, (before, after) in zip(x.shape, grown))
    if not all(same(width, 0) for width in flat_widths(grown)):
        x = node("Pad", x, vector(flat_widths(grown)), filler, like=ArrayType(shape, x.dtype))
    starts = tuple(kept - before for (before, _), (kept, _) in zip(widths, grown))
    return slice(x, starts=starts, shape=result.shape, steps=(1,) * x.ndim)


@form("scatter")
def _scatter(result: ArrayType, x: Value, indices: Value, updates: Value, axis: int, add: bool) -> Value:
    """ScatterElements works through its updates in order on one thread. ScatterND races where indices repeat."""
    lines = replaced(x.shape, axis, indices.size)
    places = broadcast_to(reshape_to(indices, replaced((1,) * x.ndim, axis, indices.size)), lines)
    reduction = {"reduction": "add"} if add else {}
    return node("ScatterElements", x, places, reshape_to(updates, lines), like=result, axis=axis, **reduction)


@form("segment_reduce")
def _segment_reduce(result: ArrayType, rows: Value, ids: Value, count: Size, combine: str) -> Value:
    identity = 1 if combine == "multiply" else dtypes.extremes(rows.dtype)[combine == "minimum"]
    places = broadcast_to(reshape_to(ids, (ids.size, *(1,) * (rows.ndim - 1))), rows.shape)
    if combine != "multiply" and opset.get() < 18:
        raise UnsupportedError("it needs ONNX's ScatterElements as of opset 18. Pass opset=18 or more.")
    start = full(result.shape, identity, rows.dtype)
    return node("ScatterElements", start, places, rows, like=result, axis=0, reduction=combine[:3])


def reduced(name: str, x: Value, axes: Axes, result: ArrayType) -> Value:
    if exists(name, "axes"):
        return node(name, x, like=result, axes=axes)
    return node(name, x, vector(axes), like=result)


def _in_signed_order(x: Value) -> Value:
    """Its own inverse, between uint64 and int64. No runtime compares the elements of a uint64 along an axis."""
    return (x.astype(uint64) + 2**63).astype(int64 if x.dtype == uint64 else uint64)


def _extreme(name: str) -> Callable[..., Value]:
    def extreme(result: ArrayType, x: Value, axes: Axes) -> Value:
        if x.dtype == uint64:
            return _in_signed_order(reduced(name, _in_signed_order(x), axes, ArrayType(result.shape, int64)))
        found = reduced(name, x, axes, result)
        return select(reduce_max(p.isnan(x), axes=axes), math.nan, found) if x.dtype in FLOATS else found

    return extreme


@form("reduce_sum")
def _sum(result: ArrayType, x: Value, axes: Axes) -> Value:
    if not axes:
        return x
    widening = made_by(x, onnx_node)
    is_count = widening and widening.params["operator"].name == "Cast" and widening.operands[0].dtype.itemsize == 1
    if x.dtype in FLOATS or is_count:
        return reduced("ReduceSum", x, axes, result)
    # Runtimes add integers up as floats, but multiply matrices of them exactly.
    count = product(x.shape[axis] for axis in axes)
    lines = reshape_to(moved_last(x, axes), (product(result.shape), count))
    return reshape_to(lines @ full((count, 1), 1, x.dtype), result.shape)


@form("reduce_prod")
def _reduce_prod(result: ArrayType, x: Value, axes: tuple[int, ...]) -> Value:
    if not axes:
        return x
    if x.dtype not in dtypes.INTEGERS:
        return reduced("ReduceProd", x, axes, result)
    # ReduceProd rounds and saturates integers as floats, but Mul is exact.
    count, start = product(x.shape[axis] for axis in axes), full((product(result.shape),), 1, x.dtype)
    lines = permuted(reshape_to(moved_last(x, axes), (*start.shape, count)), (1, 0))
    lines = concat(lines, reshape_to(start, (1, *start.shape)), axis=0)  # ONNX Runtime cannot scan nothing
    body = subgraph(lambda state, row: [state[0] * row[0]], [start], [start])
    (total,) = scan(start, lines, body=body, fixed=0, carried=1, length=count + 1, reverse=False)
    return reshape_to(total, result.shape)


forms["reduce_max"], forms["reduce_min"] = _extreme("ReduceMax"), _extreme("ReduceMin")


@form("recurrence")
def _recurrence(result: ArrayType, terms: Value, factors: Value, axis: int, reverse: bool) -> Value:
    if uniform_number(factors) == 1:
        return node("CumSum", terms, scalar(axis), like=result, reverse=int(reverse))
    order = (axis, *replaced(range(terms.ndim), axis))
    rows = [permuted(widened(x), order) for x in (terms, broadcast_to(factors, terms.shape))]
    start = [constant(True, dtypes.bool_), full(rows[0].shape[1:], 0, rows[0].dtype)]

    def step(state: list[Value], row: list[Value]) -> list[Value]:
        (is_first, before), (term, factor) = state, row
        y = select(is_first, term, term + factor * before)
        return [is_first.like(False), y, y]

    body = subgraph(step, start, [start[1], start[1]])
    found = scan(*start, *rows, body=body, fixed=0, carried=2, length=terms.shape[axis], reverse=reverse)[-1]
    return permuted(found, inverse(order)).astype(result.dtype)


def _top(x: Value, count: Size, descending: bool) -> Value:
    """TopK breaks a tie by the lower index, as a stable sort does."""
    shape = (*x.shape[:-1], count)
    like = [ArrayType(shape, x.dtype), ArrayType(shape, int64)]
    return nodes("TopK", x, vector([count]), like=like, axis=-1, largest=int(descending))[1]


@form("argsort")
def _argsort(result: ArrayType, x: Value, count: Size, descending: bool) -> Value:
    if x.dtype not in FLOATS:
        return _top(_in_signed_order(x) if x.dtype == uint64 else x, count, descending)
    # NaN has no place in ONNX's order. It sorts as infinity, and a float32 keeps the two apart in a float64.
    if x.dtype != dtypes.float64:
        numbers = p.minimum(x.astype(dtypes.float64), constant(1e300, dtypes.float64))
        return _top(select(p.isnan(x), math.inf, numbers), count, descending)
    order = _top(select(p.isnan(x), math.inf, x), x.shape[-1], descending)
    return taken_along(order, _top(taken_along(p.isnan(x), order, x.ndim - 1), count, descending), x.ndim - 1)


@form("searchsorted")
def _searchsorted(result: ArrayType, table: Value, x: Value, side: str) -> Value:
    """Counts the entries that come before each element."""
    lines = table.shape[:-1]
    table = reshape_to(table, (*lines, *(1,) * (x.ndim - len(lines)), table.shape[-1]))
    x = reshape_to(x, (*x.shape, 1))
    is_before = table < x if side == "left" else table <= x
    if x.dtype in FLOATS:
        is_before |= p.isnan(x) & ~p.isnan(table) if side == "left" else p.isnan(x)
    return reshape_to(reduce_sum(is_before.astype(int64), axes=(x.ndim - 1,)), result.shape)
