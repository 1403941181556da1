"""Rules for a loop's body, so that an indexed write there costs what it touches and not the whole array."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from secant.base.dtypes import HALVES, float32
from secant.base.sizes import hint, is_one, same_shape
from secant.compiler.placement import viewed
from secant.compiler.rewriting import Rules, is_zeros, made_by
from secant.core.graph import Graph, Node
from secant.core.primitive import Primitive
from secant.core.value import Value
from secant.primitives.dynamic_slices import dynamic_slice, dynamic_update_slice
from secant.primitives.elementwise import convert
from secant.primitives.indexing import scatter, take
from secant.primitives.movement import inverse, permuted, reshape, slice, transpose, update_slice
from secant.primitives.rules import reshape_to

WRITES = (scatter, dynamic_update_slice, update_slice)
SMALL_SHARE = 32  # a fixed slice larger than one part in so many is better added in one pass over the whole

Addition: TypeAlias = Callable[[Value], Value]

rules = Rules()


@rules.on("add", "bitwise_or")
def add_in_place(plus: Primitive, x: Value, y: Value) -> Value | None:
    """The gradient of `x[i]` is a few values among zeros. They are added straight to the total, as is their mask."""
    if not same_shape(x.shape, y.shape):
        return None
    with_x, with_y = _sparse_addition(x, plus), _sparse_addition(y, plus)
    if with_x and with_y:  # the sum waits for its total
        return None
    return with_x(y) if with_x else with_y(x) if with_y else None


def _sparse_addition(term: Value, plus: Primitive) -> Addition | None:
    """A function that adds this term to an array, if the term is zero except where it was written."""
    if (made := made_by(term, plus)) and same_shape(made.operands[0].shape, made.operands[1].shape):
        second = _sparse_addition(made.operands[1], plus)
        first = second and _sparse_addition(made.operands[0], plus)
        return (lambda total: second(first(total))) if first and second else None
    if (made := made_by(term, reshape)) and (reshaped := _sparse_addition(made.operands[0], plus)):
        shape = made.operands[0].shape
        return lambda total: reshape_to(reshaped(reshape_to(total, shape)), term.shape)
    if (made := made_by(term, transpose)) and (inner := _sparse_addition(made.operands[0], plus)):
        axes = made.params["axes"]
        return lambda total: permuted(inner(permuted(total, inverse(axes))), axes)
    if (made := made_by(term, convert)) and made.operands[0].dtype in HALVES and term.dtype == float32:
        return _sparse_addition(made.operands[0], plus)  # the written values are widened in its place
    for write, adding in _ADDING.items():
        if (made := made_by(term, write)) and is_zeros(made.operands[0]):
            return adding(plus, *made.operands, **made.params)
    return None


def _adding_rows(plus: Primitive, _: Value, indices: Value, rows: Value, axis: int, add: bool) -> Addition | None:
    def summed(total: Value) -> Value:
        return scatter(total, indices, rows.astype(total.dtype), axis=axis, add=True)

    def one_row(total: Value) -> Value:
        row = plus(take(total, indices, axis=axis), rows.astype(total.dtype))
        return scatter(total, indices, row, axis=axis, add=False)

    return summed if add and plus.name == "add" else one_row if is_one(indices.size) else None


def _adding_window(plus: Primitive, _: Value, update: Value, starts: Value, axes: tuple[int, ...]) -> Addition:
    def added(total: Value) -> Value:
        old = dynamic_slice(total, starts, axes=axes, shape=update.shape)
        return dynamic_update_slice(total, plus(old, update.astype(total.dtype)), starts, axes=axes)

    return added


def _adding_slice(plus: Primitive, zeros: Value, update: Value, **region: object) -> Addition | None:
    def added(total: Value) -> Value:
        old = slice(total, shape=update.shape, **region)
        return update_slice(total, plus(old, update.astype(total.dtype)), **region)

    return added if hint(update.size) * SMALL_SHARE <= hint(zeros.size) else None


_ADDING: dict[Primitive, Callable[..., Addition | None]] = {
    scatter: _adding_rows,
    dynamic_update_slice: _adding_window,
    update_slice: _adding_slice,
}


def reads_first(graph: Graph) -> Graph:
    """Each write moved after the other readers of the array that it replaces, so that it can be made in place."""
    nodes = list(graph.nodes)
    for write in [node for node in nodes if node.primitive in WRITES]:
        old, place = viewed(write.inputs[0]), nodes.index(write)
        waiting, later, sooner = set(write.outputs), [write], list[Node]()
        last_read = 0, 1  # the lengths of `sooner` and `later` there
        for node in nodes[place + 1 :]:
            if waiting.isdisjoint(node.inputs) and not (node.has_effect and any(x.has_effect for x in later)):
                sooner.append(node)
                if old in map(viewed, node.inputs):
                    last_read = len(sooner), len(later)
            else:
                later.append(node)
                waiting.update(node.outputs)
        nodes[place : place + sum(last_read)] = sooner[: last_read[0]] + later[: last_read[1]]
    return replace(graph, nodes=nodes)
