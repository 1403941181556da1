"""The batching rules of the primitives that move, index, reduce and multiply. The batch axis is always the first."""

from collections.abc import Sequence
from typing import Any

from secant.base.dtypes import bool_
from secant.base.sizes import Shape
from secant.core.primitive import Primitive
from secant.core.registry import batchers
from secant.core.value import Value, constant
from secant.primitives import convolution, indexing, movement, reductions
from secant.primitives.convolution import Geometry
from secant.primitives.elementwise import select, where
from secant.primitives.matmul import matmul
from secant.primitives.movement import Widths, inverse, iota, pad, permuted
from secant.primitives.rules import aligned, all_batched, full, lane_by_lane, over_leading_axes, reshape_to

Values = Sequence[Value]
Flags = Sequence[bool]


def _shifted(primitive: Primitive, **changes: Any) -> None:
    """Register a rule that gives every operand the batch axis, and changes params by `change(param, batch size)`."""

    def rule(operands: Values, is_batched: Flags, **params: Any) -> Value:
        widened = all_batched(operands, is_batched)
        changed = {name: change(params[name], widened[0].shape[0]) for name, change in changes.items()}
        return primitive(*widened, **(params | changed))

    batchers[primitive.name] = rule


def _led_by(first: Any) -> Any:
    return lambda items, _: (first, *items)


def _led_by_size(shape: Shape, size: Any) -> Shape:
    return (size, *shape)


_shifted(movement.reshape, shape=_led_by_size)
_shifted(movement.transpose, axes=lambda axes, _: (0, *(axis + 1 for axis in axes)))
_shifted(movement.slice, starts=_led_by(0), shape=_led_by_size, steps=_led_by(1))
_shifted(movement.update_slice, starts=_led_by(0), steps=_led_by(1))
_shifted(movement.concat, axis=lambda axis, _: axis + 1)
for _reduction in (reductions.reduce_sum, reductions.reduce_prod, reductions.reduce_max, reductions.reduce_min):
    _shifted(_reduction, axes=lambda axes, _: tuple(axis + 1 for axis in axes))
for _unchanged in (movement.stop_gradient, movement.place, indexing.checked):
    over_leading_axes(_unchanged)


@batchers.register("broadcast")
def _broadcast(operands: Values, is_batched: Flags, shape: Shape) -> Value:
    (x,) = aligned(operands, is_batched, len(shape))
    return movement.broadcast(x, shape=(x.shape[0], *shape))


@batchers.register("pad")
def _pad(operands: Values, is_batched: Flags, widths: Widths) -> Value:
    x, filler = all_batched(operands, is_batched)
    if not is_batched[1]:
        return pad(x, operands[1], widths=((0, 0), *widths))
    inside = pad(full(x.shape[1:], True, bool_), constant(False, bool_), widths=widths)
    return where(inside, pad(x, x.like(0), widths=((0, 0), *widths)), *aligned([filler], [True], inside.ndim))


@batchers.register("recurrence")
def _recurrence(operands: Values, is_batched: Flags, axis: int, reverse: bool) -> Value:
    terms, factors = all_batched(operands, is_batched)[0], aligned(operands, is_batched)[1]
    return reductions.recurrence(terms, factors, axis=axis + 1, reverse=reverse)


lane_by_lane(matmul)


def _after_batch(rank: int, axis: int, count: int) -> tuple[int, ...]:
    """The order of axes that brings `count` of them, from a lane's `axis` on, next to the batch axis."""
    moved = range(axis + 1, axis + 1 + count)
    return (0, *moved, *(other for other in range(1, rank) if other not in moved))


def _end_to_end(x: Value, indices: Value, axis: int) -> tuple[Value, Value]:
    """The lanes' indexed axes as one long first axis, and each lane's indices into that."""
    batch, size = x.shape[0], x.shape[axis + 1]
    length = iota(shape=(), start=size)
    starts = iota(shape=(batch, *(1,) * (indices.ndim - 1)), start=0) * length
    fronted = permuted(x, _after_batch(x.ndim, axis, 1))
    return reshape_to(fronted, (batch * size, *fronted.shape[2:])), select(
        indices < 0, indices + length, indices
    ) + starts


@batchers.register("take")
def _take(operands: Values, is_batched: Flags, axis: int) -> Value:
    x, indices = operands
    if not is_batched[1]:
        return indexing.take(x, indices, axis=axis + 1)
    if not is_batched[0]:
        taken = indexing.take(x, indices, axis=axis)
        return permuted(taken, (axis, *range(axis), *range(axis + 1, taken.ndim)))
    taken = indexing.take(*_end_to_end(x, indices, axis), axis=0)
    return permuted(taken, inverse(_after_batch(taken.ndim, axis, indices.ndim - 1)))


@batchers.register("scatter")
def _scatter(operands: Values, is_batched: Flags, axis: int, add: bool) -> Value:
    x, indices, updates = all_batched(operands, is_batched)
    if not is_batched[1]:
        return indexing.scatter(x, operands[1], updates, axis=axis + 1, add=add)
    fronted = permuted(updates, _after_batch(updates.ndim, axis, indices.ndim - 1))
    written = indexing.scatter(*_end_to_end(x, indices, axis), fronted, axis=0, add=add)
    order = _after_batch(x.ndim, axis, 1)
    return permuted(reshape_to(written, [x.shape[own] for own in order]), inverse(order))


def as_more_images(primitive: Primitive, x: Value, *others: Value, **params: Any) -> Value:
    result = primitive(reshape_to(x, (x.shape[0] * x.shape[1], *x.shape[2:])), *others, **params)
    return reshape_to(result, (*x.shape[:2], *result.shape[1:]))


def _convolution_rule(primitive: Primitive) -> Any:
    def rule(operands: Values, is_batched: Flags, geometry: Geometry, **params: Any) -> Value:
        if not is_batched[1] and primitive is not convolution.conv_filter_gradient:
            return as_more_images(primitive, *operands, geometry=geometry, **params)
        # Each lane has filters of its own, so the lanes become further groups of channels.
        widened = all_batched(operands, is_batched)
        size = int(widened[0].shape[0])
        if not size:
            lane = primitive.type_rule(*(x.type._replace(shape=x.shape[1:]) for x in widened), geometry, **params)
            return full((0, *lane.shape), 0, lane.dtype)
        beside = [permuted(x, (*range(1, x.ndim - 1), 0, x.ndim - 1)) for x in widened]
        merged = [reshape_to(x, (*x.shape[:-2], size * x.shape[-1])) for x in beside]
        grouped = geometry._replace(groups=size * geometry.groups, is_mapped=True)
        result = primitive(*merged, geometry=grouped, **params)
        apart = reshape_to(result, (*result.shape[:-1], size, result.shape[-1] // size))
        return permuted(apart, (apart.ndim - 2, *range(apart.ndim - 2), apart.ndim - 1))

    return rule


for _product in (convolution.conv, convolution.conv_input_gradient, convolution.conv_filter_gradient):
    batchers[_product.name] = _convolution_rule(_product)
batchers["windows"] = lambda xs, _, **params: as_more_images(convolution.windows, *xs, **params)
batchers["overlap_add"] = lambda xs, _, **params: as_more_images(convolution.overlap_add, *xs, **params)
