"""What the primitives that hold subgraphs share: building one, and its derivative, its transpose and its batch."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from secant.base.sizes import Size
from secant.base.trees import flatten
from secant.core.backend import backend_of
from secant.core.graph import Graph, Subgraph
from secant.core.observing import observed, observers
from secant.core.primitive import Composite, Primitive
from secant.core.value import ArrayType, Concrete, Typed, Value
from secant.interpreters.batching import batch
from secant.interpreters.forward import jvp
from secant.interpreters.staging import Staging, decomposed, stage_primitive
from secant.primitives.rules import Tangents, zeros_like

Item = TypeVar("Item")
Flags = Sequence[bool]


class Control(Primitive):
    """A primitive that holds subgraphs. Those are new on each eager call, so its program is not kept."""

    def __init__(self, name: str, type_rule: Callable[..., Any]) -> None:
        super().__init__(name, type_rule, family="control", many_results=True)

    def execute(self, operands: Sequence[Concrete], params: dict[str, Any], device: str | None) -> Any:
        if observers:  # they look inside programs
            graph = stage_primitive(self, types_of(operands), params)
            return observed(backend_of[device].compile(graph), graph)(operands, (), device)
        return backend_of[device].prepare(self, [x.type for x in operands], params, device)(*operands)


def subgraph(function: Callable[..., Sequence[Value]], *groups: Iterable[Typed | ArrayType]) -> Subgraph:
    """The graph of a function that takes a list of Values for each group of types."""
    with Staging() as staging:
        staging.scope.is_open = False
        inputs = [[staging.new_input(ArrayType(x.shape, x.dtype)) for x in group] for group in groups]
        graph = staging.graph(function(*inputs))
    return Subgraph(graph.inputs, graph.nodes, graph.outputs, graph.scope)


def ops_in(graph: Graph) -> set[str]:
    """The names of its primitives, with those in its subgraphs and in the decompositions of its composites."""
    names = {node.primitive.name for node in graph.nodes}
    for node in graph.nodes:
        inner = [leaf for leaf in flatten(node.params)[0] if isinstance(leaf, Graph)]
        inner += [decomposed(node.primitive, node)] if isinstance(node.primitive, Composite) else []
        names.update(*map(ops_in, inner))
    return names


def types_of(items: Iterable[Typed]) -> list[ArrayType]:
    return [item.type for item in items]


def chosen(items: Iterable[Item], flags: Iterable[Any]) -> list[Item]:
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def spread(items: Iterable[Item], flags: Iterable[Any]) -> list[Item | None]:
    """The inverse of `chosen`, with None in the other places."""
    rest = iter(items)
    return [next(rest) if flag else None for flag in flags]


def either(*flags: Flags) -> list[bool]:
    return [any(column) for column in zip(*flags, strict=True)]


def cut(items: Sequence[Item], *counts: int) -> list[list[Item]]:
    """Consecutive parts of these lengths, and then the rest."""
    ends = [sum(counts[: i + 1]) for i in range(len(counts))]
    return [list(items[start:end]) for start, end in zip([0, *ends], [*ends, len(items)])]


def filled(tangents: Tangents, like: Sequence[Typed], wanted: Flags) -> list[Value]:
    """The wanted tangents, with zeros for those that are missing."""
    return [tangent or zeros_like(x) for tangent, x in chosen(zip(tangents, like, strict=True), wanted)]


def with_tangents(graph: Graph, varies: Flags) -> tuple[Subgraph, list[bool]]:
    """The graph from (inputs, tangents) to (outputs, their tangents), and which outputs have one. It is kept, or the
    work would double with each level of nesting."""

    def derive() -> tuple[Subgraph, list[bool]]:
        moves: list[bool] = []

        def function(primals: list[Value], tangents: list[Value]) -> list[Value]:
            results, moved = jvp(graph.evaluate, primals, spread(tangents, varies))
            moves.extend(map(bool, moved))
            return [*results, *filter(None, moved)]

        return subgraph(function, graph.inputs, chosen(graph.inputs, varies)), moves

    return graph.derived.get(("with tangents", *varies), derive)


def tangents_of(graph: Graph, primals: Sequence[Value], tangents: Sequence[Value], varies: Flags) -> Tangents:
    """The tangents of a graph's outputs. The primal values that they need are computed again, not saved."""
    joint, moves = with_tangents(graph, varies)
    linear = Graph(joint.inputs, joint.nodes, joint.outputs[len(moves) :], joint.scope).pruned()
    return spread(linear.evaluate([*primals, *tangents]), moves)


def moved_outputs(graph: Graph, varies: Flags) -> list[bool]:
    """Which outputs have a tangent when these inputs do."""
    return list(with_tangents(graph, varies)[1])


def stacked_types(variables: Iterable[Typed], is_batched: Flags, size: Size) -> list[ArrayType]:
    return [ArrayType((size, *x.shape), x.dtype) if flag else x.type for x, flag in zip(variables, is_batched)]


def batched(graph: Graph, is_batched: Flags, size: Size, wanted: Flags | None = None) -> tuple[Subgraph, list[bool]]:
    """The graph over many lanes, and which of its outputs are batched. Those that are `wanted` so are made so."""
    found: list[bool] = []

    def function(inputs: list[Value]) -> list[Value]:
        lanes = batch(graph.evaluate, inputs, is_batched)
        found.extend(either(lanes.is_batched, wanted or lanes.is_batched))
        return lanes.widened(size, found)

    return subgraph(function, stacked_types(graph.inputs, is_batched, size)), found


def fixed_point(flags: Flags, step: Callable[[list[bool]], Flags]) -> list[bool]:
    """Propagate the flags of a loop's carried values through its body, to a fixed point."""
    current = list(flags)
    while (following := either(current, step(current))) != current:
        current = following
    return current
