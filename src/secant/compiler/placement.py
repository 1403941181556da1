"""Placement: an operand of a concat or a pad is written straight into its part of the larger result."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from secant.base.sizes import Size, is_one, same
from secant.compiler.fusion import Group
from secant.compiler.views import View
from secant.core.graph import Node, Var
from secant.primitives.movement import inverse, replaced


def place(
    groups: Sequence[Group], outputs: Collection[Var], invariant: Collection[Var], given: Mapping[Var, View]
) -> dict[Var, View]:
    """Where such values, and the results that they are parts of, must lie. Some places are `given`."""
    # A reduction's order follows the strides of its operands, and must not depend on what could be placed.
    reduced = {viewed(var) for group in groups if group.axes for var in (*group.inputs, *group.outputs)}
    placeable = {var for group in groups if _writes_with_strides(group) for var in group.outputs}
    placeable -= {*reduced, *map(viewed, outputs), *given}
    places = dict(given)
    for group in reversed(groups):
        if group.anchor is None or group.anchor.primitive.name not in ("concat", "pad"):
            continue
        (result,) = group.anchor.outputs
        whole = places.get(result) or View.new(result.type)
        for part, region in regions(group.anchor, whole):
            origin, view = _as_computed(part, region)
            # A part that depends only on weights is better hoisted, and copied in on each call.
            if origin in placeable and _has_dense_rows(view) and (origin in invariant) == (result in invariant):
                placeable.remove(origin)
                places |= {origin: view, result: whole}
    return places


def regions(node: Node, whole: View) -> Iterator[tuple[Var, View]]:
    """The operands of a concat or a pad, with where each lies in the result. A pad that may crop has none."""
    zeros, ones = (0,) * len(whole.shape), (1,) * len(whole.shape)
    if node.primitive.name == "concat":
        axis = node.params["axis"]
        start: Size = 0
        for part in node.inputs:
            yield part, whole.sliced(replaced(zeros, axis, start), part.shape, ones)
            start += part.shape[axis]
    elif all(isinstance(width, int) and width >= 0 for pair in node.params["widths"] for width in pair):
        yield node.inputs[0], whole.sliced(next(zip(*node.params["widths"])), node.inputs[0].shape, ones)


def is_same_place(first: View, second: View) -> bool:
    axes = zip(first.shape, first.strides, second.strides)
    same_strides = all(is_one(size) or same(own, other) for size, own, other in axes)
    return first.buffer is second.buffer and same(first.offset, second.offset) and same_strides


def viewed(var: Var) -> Var:
    """The value whose memory this one is a view of, or itself."""
    while var.node and var.node.primitive.family == "view" and var.node.inputs:
        var = var.node.inputs[0]
    return var


def _writes_with_strides(group: Group) -> bool:
    primitive = group.anchor.primitive if group.anchor else None
    return primitive is None or primitive.family == "product" or primitive.name == "concat"


def _as_computed(var: Var, view: View) -> tuple[Var, View]:
    """Follow a value back through reshapes and transposes, as far as a view can follow."""
    while var.node and var.node.primitive.name in ("reshape", "transpose"):
        (source,), axes = var.node.inputs, var.node.params.get("axes")
        earlier = view.reshaped(source.shape) if axes is None else view.transposed(inverse(axes))
        if earlier is None:
            break
        var, view = source, earlier
    return var, view


def _has_dense_rows(view: View) -> bool:
    return bool(view.shape) and (is_one(view.shape[-1]) or same(view.strides[-1], 1))
