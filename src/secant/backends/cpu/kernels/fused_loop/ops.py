"""The primitives that a fused loop can hold, besides control flow. Each is `emit(arrays, node, *operands, **params)`.

Arithmetic is the loop kernels' own, in the same order, so fusing a loop changes no bits except those of a matmul.
Under `Batched`, an op must leave the batch's axes whole and keep their entries apart.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from secant.backends.cpu.kernels.fused_loop.arrays import Array, Arrays, InMemory
from secant.backends.cpu.kernels.fused_loop.vectorizing import Batched, Element, Elements, array_of, require
from secant.backends.cpu.kernels.loops import CHEAP, accumulator_dtype, converted, is_rounded, totals_for, width_for
from secant.backends.llvm.builder import NATIVE_FLOATS, Reg
from secant.backends.llvm.scalar_renderer import apply
from secant.base.dtypes import DType
from secant.base.sizes import Shape, hint, is_one, is_static, product, same, same_shape
from secant.compiler.views import VIEW_RULES, View
from secant.core.graph import Node, Var
from secant.primitives.movement import Widths, region, replaced
from secant.primitives.reductions import reduction_named

Emit = Callable[..., Array]
EMITTERS: dict[str, Emit] = {}  # by a primitive's name or family


def _emits(*names: str) -> Callable[[Emit], Emit]:
    def register(emit: Emit) -> Emit:
        EMITTERS.update(dict.fromkeys(names, emit))
        return emit

    return register


def _constant(arrays: Arrays, number: Any, dtype: DType) -> Elements:
    return array_of([Element(arrays.fn.constant(number, dtype))], ())


def _combined(arrays: Arrays, name: str, *operands: Elements) -> Elements:
    return arrays.vectorizer.map(lambda *registers: apply(name, registers), *operands, is_cheap=name in CHEAP)


def _converted(arrays: Arrays, x: Elements, dtype: DType) -> Elements:
    return x if x.flat[0].vector.dtype == dtype else arrays.vectorizer.map(lambda v: converted(v, dtype), x)


def _spare_the_batch(arrays: Arrays, var: Var, axes: Sequence[int]) -> None:
    require(set(axes).isdisjoint(arrays.vectorizer.batch_axes(var.shape)))


# Arithmetic


@_emits("elementwise")
def _elementwise(arrays: Arrays, node: Node, *operands: Array, dtype: DType | None = None) -> Array:
    xs = list(map(arrays.elements, operands))
    return _combined(arrays, node.primitive.name, *xs) if dtype is None else _converted(arrays, xs[0], dtype)


@_emits("reduction")
def _reduction(arrays: Arrays, node: Node, x: Array, axes: tuple[int, ...]) -> Array:
    (source,), (result,), reduction = node.inputs, node.outputs, reduction_named(node.primitive.name)
    _spare_the_batch(arrays, source, axes)
    wide = accumulator_dtype(reduction.name, source.dtype)
    terms = np.moveaxis(_converted(arrays, arrays.elements(x), wide), axes, range(len(axes)))
    combine = functools.partial(_combined, arrays, reduction.combine)

    # The trailing reduced axes are a row, which a loop kernel sums lane by lane and then folds in halves.
    kept = [axis for axis, size in enumerate(source.shape) if axis not in axes and not is_one(size)]
    row = hint(product(source.shape[kept[-1] + 1 if kept else 0 :]))
    width, rows = width_for(arrays.fn.module.target), terms.reshape(-1, row, *terms.shape[len(axes) :])
    pieces = [each[start : start + width] for each in rows for start in range(0, row, width)]

    def added(first: Any, second: Any) -> Any:
        common = min(len(first), len(second))
        return np.concatenate([combine(first[:common], second[:common]), first[common:], second[common:]])

    count = min(totals_for(reduction.name, wide) if row > 1 else 1, len(pieces))
    total = functools.reduce(added, [functools.reduce(added, pieces[i::count]) for i in range(count)])
    while len(total) > 1:
        half = 1 << (len(total) - 1).bit_length() - 1
        total = np.concatenate([combine(total[: len(total) - half], total[half:]), total[len(total) - half : half]])
    total = _converted(arrays, total, result.dtype)
    if reduction.name == "reduce_sum" and is_rounded(reduction.name, wide):  # a sum of negative zeros is positive
        total = combine(total, _constant(arrays, 0, result.dtype))
    return total.reshape(arrays.vectorizer.own_shape(result.shape))


@_emits("matmul")
def _matmul(arrays: Arrays, node: Node, x: Array, y: Array, dtype: DType | None = None) -> Array:
    (first, second), (result,) = node.inputs, node.outputs
    _spare_the_batch(arrays, first, [first.ndim - 1])
    _spare_the_batch(arrays, second, [second.ndim - 2])
    require(result.dtype in NATIVE_FLOATS)
    left, right = (_converted(arrays, arrays.elements(operand), result.dtype) for operand in (x, y))
    total = _constant(arrays, 0, result.dtype)
    for k in range(left.shape[-1]):
        factors = left[..., k : k + 1], right[..., k : k + 1, :]
        total = arrays.vectorizer.map(lambda a, b, c: a.intrinsic("fmuladd", b, c), *factors, total)
    return total


# Rearranging


def _view(name: str) -> Callable[[Emit], Emit]:
    """Registers the form for an array in registers. One in memory only changes its strides."""

    def register(in_registers: Emit) -> Emit:
        def emit(arrays: Arrays, node: Node, x: Array, **params: Any) -> Array:
            if isinstance(x, InMemory) and (view := VIEW_RULES[name](x.view, **params)):
                return replace(x, view=replace(view, shape=node.outputs[0].shape))
            return in_registers(arrays, *node.inputs, *node.outputs, arrays.elements(x), **params)

        return _emits(name)(emit)

    return register


@_emits("iota")
def _iota(arrays: Arrays, node: Node, **params: Any) -> Array:
    view: Any = VIEW_RULES["iota"](**params)
    return InMemory(None, view)


@_view("reshape")
def _reshape(arrays: Arrays, source: Var, result: Var, x: Elements, shape: Shape) -> Array:
    before, after = (arrays.vectorizer.batch_axes(var.shape) for var in (source, result))
    require(len(before) == len(after) and same(product(source.shape[: before.start]), product(shape[: after.start])))
    return x.reshape(arrays.vectorizer.own_shape(result.shape))


@_view("transpose")
def _transpose(arrays: Arrays, source: Var, result: Var, x: Elements, axes: tuple[int, ...]) -> Array:
    before, after = (arrays.vectorizer.batch_axes(var.shape) for var in (source, result))
    require([axes[axis] for axis in after] == list(before))
    return x.transpose(axes)


@_view("broadcast")
def _broadcast(arrays: Arrays, source: Var, result: Var, x: Elements, shape: Shape) -> Array:
    own = arrays.vectorizer.own_shape(result.shape)
    require(all(old in (1, new) for old, new in zip(x.shape[::-1], own[::-1])))
    return np.broadcast_to(x, own)


@_view("slice")
def _slice(arrays: Arrays, source: Var, result: Var, x: Elements, starts: Shape, shape: Shape, steps: Any) -> Array:
    return x[_region(arrays, source, result, starts, steps)]


def _region(arrays: Arrays, whole: Var, part: Var, starts: Shape, steps: Sequence[int]) -> tuple[Any, ...]:
    axes = arrays.vectorizer.batch_axes(whole.shape)
    require(axes == arrays.vectorizer.batch_axes(part.shape) and all(steps[axis] == 1 for axis in axes))
    require(is_static(starts))
    return region(starts, arrays.vectorizer.own_shape(part.shape), steps)


@_emits("concat")
def _concat(arrays: Arrays, node: Node, *parts: Array, axis: int) -> Array:
    axes = arrays.vectorizer.batch_axes(node.outputs[0].shape)
    require(axis not in axes and all(arrays.vectorizer.batch_axes(var.shape) == axes for var in node.inputs))
    return np.concatenate(list(map(arrays.elements, parts)), axis)


@_emits("pad")
def _pad(arrays: Arrays, node: Node, x: Array, filler: Array, widths: Widths) -> Array:
    (source, _), (result,) = node.inputs, node.outputs
    axes = arrays.vectorizer.batch_axes(source.shape)
    require(axes == arrays.vectorizer.batch_axes(result.shape) and all(map(is_static, widths)))
    require(all(widths[axis] == (0, 0) for axis in axes))
    inside, shape = arrays.elements(x), arrays.vectorizer.own_shape(result.shape)
    padded = np.full(shape, arrays.elements(filler).item(), object)
    for index in np.ndindex(inside.shape):
        place = tuple(i + hint(before) for i, (before, _) in zip(index, widths))
        if all(0 <= i < size for i, size in zip(place, shape)):
            padded[place] = inside[index]
    return padded


@_emits("update_slice")
def _update_slice(arrays: Arrays, node: Node, x: Array, update: Array, starts: Shape, steps: Any) -> Array:
    (whole, part, *_), new = node.inputs, arrays.elements(update)
    if isinstance(x, InMemory) and x.pointer in arrays.writable:
        out = _for_writing(arrays, x, whole)
        arrays.store(replace(out, view=out.view.sliced(starts, part.shape, steps)), new)
        return out
    result = arrays.elements(x).copy()
    result[_region(arrays, whole, part, starts, steps)] = new
    return result


# Indexing


def _for_writing(arrays: Arrays, x: Array, like: Var) -> InMemory:
    out = arrays.for_writing(x, like)
    require(out.pointer not in arrays.write_only)
    return out


def _rows(arrays: Arrays, table: InMemory, indices: Sequence[Reg], axis: int) -> Iterator[InMemory]:
    view = table.view
    row = replace(view, shape=replaced(view.shape, axis), strides=replaced(view.strides, axis))
    size, stride = arrays.arguments.number(view.shape[axis]), arrays.arguments.size(view.strides[axis])
    for index in indices:
        yield replace(table, view=row, shift=table.shift + arrays.fn.select(index < 0, index + size, index) * stride)


@_emits("take")
def _take(arrays: Arrays, node: Node, x: Array, indices: Array, axis: int) -> Array:
    (table, places), (result,) = node.inputs, node.outputs
    if not isinstance(x, InMemory) and places.constant is not None:
        _spare_the_batch(arrays, table, [axis])
        return np.take(x, places.constant.ravel(), axis).reshape(replaced(x.shape, axis, *places.shape))
    if arrays.vectorizer.batch_axes(places.shape):
        return _gather(arrays, arrays.addressable(x, table), arrays.elements(indices), places.shape, axis)
    rows = list(_rows(arrays, arrays.addressable(x, table), arrays.scalars(indices, places), axis))
    if not places.ndim and not arrays.vectorizer.fits(result.shape):
        return rows[0]
    _require_same_batch(arrays, result, rows[0].view, axis, places.ndim)
    stacked = np.stack([arrays.elements(row) for row in rows], axis)
    return stacked.reshape(replaced(stacked.shape, axis, *places.shape))


def _gather(arrays: Arrays, table: InMemory, indices: Elements, shape: Shape, axis: int) -> Elements:
    """Each entry of the batch has indices of its own."""
    vectorizer, (first_row,) = arrays.vectorizer, _rows(arrays, table, [arrays.fn.index(0)], axis)
    assert isinstance(vectorizer, Batched)
    size, stride = (arrays.arguments.number(x[axis]) for x in (table.view.shape, table.view.strides))
    rows = []
    for index in vectorizer.packed(indices, shape):
        place = arrays.fn.select(index < 0, index + size.splat(index.lanes), index)
        rows.append(vectorizer.gather(arrays.readable(first_row), place * stride.splat(index.lanes)))
    stacked = np.stack(rows, axis)
    return stacked.reshape(replaced(stacked.shape, axis, *indices.shape))


@_emits("scatter")
def _scatter(arrays: Arrays, node: Node, x: Array, indices: Array, updates: Array, axis: int, add: bool) -> Array:
    table, places, picked = node.inputs
    new, at = arrays.elements(updates), arrays.scalars(indices, places)
    # Writes along the first axis alone keep each entry of a batch in its own columns, which no other thread touches.
    out = arrays.for_writing(x, table) if axis == 0 else _for_writing(arrays, x, table)
    require(same_shape(arrays.write_only.get(out.pointer, table.shape), table.shape))
    new = new.reshape(*new.shape[:axis], len(at), *new.shape[axis + places.ndim :])
    for number, row in enumerate(_rows(arrays, out, at, axis)):
        _require_same_batch(arrays, picked, row.view, axis, places.ndim)
        own = np.moveaxis(new, axis, 0)[number, ...]
        arrays.store(row, _combined(arrays, "add", arrays.elements(row), own) if add else own)
    return out


def _require_same_batch(arrays: Arrays, picked: Var, row: View, axis: int, index_rank: int) -> None:
    in_row = [each + index_rank * (each >= axis) for each in arrays.vectorizer.batch_axes(row.shape)]
    require(in_row == list(arrays.vectorizer.batch_axes(picked.shape)))


def _window(arrays: Arrays, x: InMemory, starts: Sequence[Reg], axes: tuple[int, ...], shape: Shape) -> InMemory:
    require(len(starts) == len(axes))
    shift = sum(start * arrays.arguments.size(x.view.strides[axis]) for start, axis in zip(starts, axes))
    return replace(x, view=replace(x.view, shape=shape), shift=x.shift + shift)


@_emits("dynamic_slice")
def _dynamic_slice(arrays: Arrays, node: Node, x: Array, starts: Array, axes: tuple[int, ...], shape: Shape) -> Array:
    (whole, at), (result,) = node.inputs, node.outputs
    window = _window(arrays, arrays.addressable(x, whole), arrays.scalars(starts, at), axes, result.shape)
    return arrays.elements(window) if arrays.vectorizer.fits(result.shape) else window


@_emits("dynamic_update_slice")
def _dynamic_update(arrays: Arrays, node: Node, x: Array, update: Array, starts: Array, axes: tuple[int, ...]) -> Array:
    whole, part, at = node.inputs
    new, corner = arrays.elements(update), arrays.scalars(starts, at)
    out = _for_writing(arrays, x, whole)
    arrays.store(_window(arrays, out, corner, axes, part.shape), new)
    return out
