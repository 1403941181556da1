"""Rules that move a transpose after the op that reads it, until it meets its inverse and both vanish.

Convolutions work with channels last, so a channels-first network comes with a transpose on each side of each one.
These rules leave only the first and the last.
"""

from typing import Any

from secant.base.sizes import Shape, hint, is_one, same_shape
from secant.compiler.rewriting import Rules, is_computed, is_settled, made_by, maker_of, settled
from secant.compiler.views import matching_axes
from secant.core.primitive import Primitive
from secant.core.value import Value
from secant.primitives.convolution import conv_filter_gradient
from secant.primitives.movement import broadcast, inverse, permuted, transpose
from secant.primitives.rules import broadcast_shapes, reshape_to

rules = Rules()
Axes = tuple[int, ...]


def _pending(*values: Value) -> Axes | None:
    """The axes of the first transpose of a computed value. An input's transpose stays, for its reader to absorb."""
    for value in values:
        made = made_by(value, transpose)
        # A filter's gradient goes on to meet the filter and the optimizer's state, in the layout that they have.
        stays = not made or is_settled(value) or made_by(made.operands[0], conv_filter_gradient)
        if made and not stays and is_computed(made.operands[0]):
            return made.params["axes"]
    return None


def _undone(x: Value, axes: Axes) -> Value:
    """x as it would be before the transpose. A transpose added for that is settled, or the rules would never end."""
    return settled(permuted(reshape_to(x, (1,) * (len(axes) - x.ndim) + x.shape), inverse(axes))) if x.ndim else x


def _unpermuted(items: Any, axes: Axes) -> tuple[Any, ...]:
    return tuple(items[axis] for axis in inverse(axes))


def _before_broadcast(x: Value) -> Value | None:
    """For a transpose of a broadcast, the same transpose of what was broadcast."""
    made = made_by(x, transpose)
    repeated = made and made_by(made.operands[0], broadcast)
    if not (made and repeated) or repeated.operands[0].ndim != x.ndim:
        return None
    return settled(permuted(repeated.operands[0], made.params["axes"]))


@rules.on("elementwise")
def through_elementwise(primitive: Primitive, *operands: Value, **params: Any) -> Value | None:
    shape = broadcast_shapes(*(x.shape for x in operands))
    whole = [x for x in operands if same_shape(x.shape, shape)]
    narrowed = {x: small for x in whole if (small := _before_broadcast(x))}
    if narrowed and any(maker_of(x) not in (None, transpose) for x in whole):  # the larger operand keeps its layout
        return primitive(*(narrowed.get(x, x) for x in operands), **params)
    axes = _pending(*whole)
    return permuted(primitive(*(_undone(x, axes) for x in operands), **params), axes) if axes else None


@rules.on("reduction")
def through_reduction(primitive: Primitive, x: Value, axes: Axes) -> Value | None:
    order = _pending(x)
    return permuted(primitive(_undone(x, order), axes=tuple(sorted(order[a] for a in axes))), order) if order else None


@rules.on("slice", "pad", "broadcast")
def through_per_axis_op(primitive: Primitive, x: Value, *scalars: Value, **per_axis: Any) -> Value | None:
    axes = _pending(x)
    if not axes or any(len(items) != x.ndim for items in per_axis.values()):
        return None
    params = {name: _unpermuted(items, axes) for name, items in per_axis.items()}
    return permuted(primitive(_undone(x, axes), *scalars, **params), axes)


@rules.on("concat")
def through_concat(primitive: Primitive, *parts: Value, axis: int) -> Value | None:
    axes = _pending(*sorted(parts, key=lambda part: -hint(part.size)))
    return permuted(primitive(*(_undone(part, axes) for part in parts), axis=axes[axis]), axes) if axes else None


@rules.on("take")
def through_take(primitive: Primitive, x: Value, indices: Value, *weights: Value, axis: int) -> Value | None:
    """It serves `weighted_take` too."""
    axes = _pending(x) if weights or indices.ndim == 1 else None
    return permuted(primitive(_undone(x, axes), indices, *weights, axis=axes[axis]), axes) if axes else None


@rules.on("reshape")
def through_reshape(_: Primitive, x: Value, shape: Shape) -> Value | None:
    """A reshape passes if the axes that it merges are neighbours before the transpose too."""
    axes = _pending(x)
    if not axes or not hint(x.size):
        return None
    long_axes = sorted(axes[axis] for axis in range(x.ndim) if not is_one(x.shape[axis]))
    place = {}  # for each new axis, where it goes before the transpose
    for old, new in matching_axes(x.shape, shape):
        ranks = [long_axes.index(axes[axis]) for axis in old]
        if ranks != list(range(ranks[0], ranks[0] + len(ranks))):
            return None
        place.update(dict.fromkeys(new, ranks[0]))
    for axis in range(len(shape)):  # a new axis of size 1 follows its neighbour
        place.setdefault(axis, place.get(axis - 1, -1))
    order = sorted(range(len(shape)), key=place.__getitem__)
    return permuted(reshape_to(_undone(x, axes), [shape[axis] for axis in order]), inverse(order))
