"""Finds the KV caches that a graph extends, and derives the graph that extends them in place.

A decoder takes each layer's cache as an input, appends to it by `concat` or `cache_append`, and returns the result.
The derived graph is given a donated array that holds the past and has room to spare. It writes the new rows into that,
reads the cache as a slice of it, and returns the whole array.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from secant.base.dtypes import EXACT
from secant.base.sizes import Size, hint, is_static, rounded_up, same
from secant.base.trees import flatten
from secant.composites.kv_cache import append
from secant.core.graph import Graph, Node, Var
from secant.core.value import ArrayType, Value
from secant.interpreters.staging import stage
from secant.primitives.dynamic_slices import dynamic_update_slice
from secant.primitives.indexing import Complaint, checked
from secant.primitives.movement import concat, replaced, slice_axis, update_slice

GROWTH = 128  # rows. Attention reads the whole cache in every step, so copying it once in so many costs little
UNEXPECTED = Complaint("condition", "a KV cache was not prepared for the position of its new rows.", "", "")


class Append(NamedTuple):
    node: Node
    input: int  # the place of the past among the graph's inputs
    output: int  # and of the present among its outputs

    @property
    def axis(self) -> int:
        return self.node.params["axis"]

    @property
    def starts(self) -> Var | None:
        """None if the new rows follow the whole past."""
        return self.node.inputs[2] if self.node.primitive is append else None

    @property
    def storage(self) -> ArrayType:
        past, present = self.node.inputs[0], self.node.outputs[0]
        size = present.shape[self.axis]
        capacity: Size = size if same(size, past.shape[self.axis]) else rounded_up(size, GROWTH)
        return ArrayType(replaced(present.shape, self.axis, capacity), present.dtype)


def find_appends(graph: Graph) -> list[Append]:
    # A graph from disk knows its outputs' nodes only once it has read them all, which most never need to.
    if not (_may_return_a_cache(graph) and graph.nodes):
        return []
    nodes = {place: var.node for place, var in enumerate(graph.outputs) if var.node and _may_append(var.node)}
    # A call that has guessed its starts wrongly is repeated, which no effect but a check would survive.
    if not nodes or any(_has_side_effect(node) for node in graph.nodes):
        return []
    uses = Counter([*(var for node in graph.nodes for var in node.inputs), *graph.outputs])
    inputs = {var: place for place, var in enumerate(graph.inputs) if place not in graph.updates.values()}
    found = [
        Append(node, inputs[past], place)
        for place, node in nodes.items()
        if (past := node.inputs[0]) in inputs and uses[past] == 1 and not past.invariant
        if place not in graph.updates and graph.outputs.count(node.outputs[0]) == 1
    ]
    # The starts may be computed ahead of a call, so they must be cheap: integer arithmetic that reads no cache.
    pasts = {graph.inputs[each.input] for each in found}
    return [each for each in found if not each.starts or _is_cheap(_computing(graph, [each.starts]), pasts)]


def _may_return_a_cache(graph: Graph) -> bool:
    """By the types alone: an output is like an input, but perhaps for one axis that may grow."""

    def may_extend(past: Var, present: Var) -> bool:
        changed = [size for size, other in zip(past.shape, present.shape) if not same(size, other)]
        may_grow = len(changed) < 2 and all(map(_may_grow, changed))
        return past.ndim == present.ndim and past.dtype == present.dtype and may_grow

    state = set(graph.updates.values())
    pasts = [var for place, var in enumerate(graph.inputs) if var.ndim > 2 and not var.invariant and place not in state]
    return any(may_extend(past, present) for present in graph.outputs for past in pasts)


def _has_side_effect(node: Node) -> bool:
    if node.primitive is checked or not node.has_effect:
        return False
    graphs = [leaf for leaf in flatten(node.params)[0] if isinstance(leaf, Graph)]
    return node.primitive.effect or any(_has_side_effect(inner) for graph in graphs for inner in graph.nodes)


def _may_append(node: Node) -> bool:
    if node.primitive is not concat:
        return node.primitive is append
    past, axis = node.inputs[0], node.params["axis"]
    return len(node.inputs) == 2 and past.ndim > 2 and axis > 0 and _may_grow(past.shape[axis])


def _may_grow(size: Size) -> bool:
    return not is_static([size]) or hint(size) < 2  # 0 and 1 are never symbolic


def _is_cheap(graph: Graph, pasts: set[Var]) -> bool:
    operands = [var for node in graph.nodes for var in node.inputs]
    is_plain = not any(node.primitive.many_results for node in graph.nodes)
    return is_plain and pasts.isdisjoint(operands) and all(var.dtype in EXACT for var in operands)


def _computing(graph: Graph, outputs: list[Var]) -> Graph:
    """Only the inputs and the nodes that these values depend on."""
    needed, nodes = set(outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            nodes.append(node)
    return Graph([var for var in graph.inputs if var in needed], nodes[::-1], outputs, graph.scope, graph.device)


def starts_graph(graph: Graph, appends: Sequence[Append]) -> Graph:
    """The starts of the appends that have any. Its inputs are some of the graph's own."""
    return _computing(graph, [each.starts for each in appends if each.starts])


def appending_in_place(graph: Graph, appends: Sequence[Append]) -> Graph:
    """The graph with each past and each present replaced by its storage.

    It takes a further input for each append that has starts: those that the storage was prepared for. If it computes
    others, it raises before it writes to that storage.
    """
    by_node = {each.node: each for each in appends}
    with_starts = {each.node: Var(each.starts.type) for each in appends if each.starts}
    expected: dict[Node, Value] = {}
    written: dict[int, Value] = {}

    def apply(node: Node, operands: list[Value], params: dict[str, Any]) -> Any:
        if not (each := by_node.get(node)):
            return node.primitive(*operands, **params)
        if each.starts:
            past, new, starts = operands
            starts = expected[node] + checked(starts - expected[node], low=0, high=0, complaint=UNEXPECTED)
            storage = dynamic_update_slice(past, new, starts, axes=(each.axis,))
        else:
            rank, length = node.inputs[0].ndim, node.inputs[0].shape[each.axis]
            storage = update_slice(*operands, starts=replaced((0,) * rank, each.axis, length), steps=(1,) * rank)
        written[each.output] = storage
        return slice_axis(storage, each.axis, 0, node.outputs[0].shape[each.axis])

    def function(*inputs: Value) -> list[Value]:
        expected.update(zip(with_starts, inputs[len(graph.inputs) :]))
        outputs = graph.evaluate(inputs[: len(graph.inputs)], apply=apply)
        return [written.get(place, output) for place, output in enumerate(outputs)]

    storages = {each.input: Var(each.storage) for each in appends}
    inputs = [storages.get(place, var) for place, var in enumerate(graph.inputs)]
    derived = stage(function, [*inputs, *with_starts.values()], like=graph)
    return replace(derived, updates=graph.updates, donated=tuple(storages))
