"""The Graph: a traced function as plain data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from secant.base.caching import Cache
from secant.base.sizes import Scope, Size, Symbolic
from secant.base.trees import flatten, map_leaves
from secant.core.observing import Origin, current_origin, visiting
from secant.core.primitive import Primitive
from secant.core.value import ArrayType, Typed, Value, from_host


class Var(Typed):
    """An input, a constant or a node's result."""

    __slots__ = ("constant", "invariant", "node")

    def __init__(self, type: ArrayType, *, constant: np.ndarray | None = None, invariant: bool = False) -> None:
        self.type = type
        self.constant = constant
        self.invariant = invariant  # an input that seldom changes between calls, such as a weight
        self.node: Node | None = None


@dataclass(eq=False, repr=False)
class Node:
    primitive: Primitive
    inputs: tuple[Var, ...]
    outputs: tuple[Var, ...]
    params: dict[str, Any]  # hashable values: sizes, dtypes, tuples of them, and subgraphs
    origin: Origin | None = field(default_factory=current_origin)

    @property
    def has_effect(self) -> bool:
        if not self.primitive.many_results:
            return self.primitive.effect
        subgraphs = [leaf for leaf in flatten(self.params)[0] if isinstance(leaf, Graph)]
        return self.primitive.effect or any(node.has_effect for graph in subgraphs for node in graph.nodes)


@dataclass(eq=False, repr=False)
class Graph:
    inputs: list[Var]
    nodes: list[Node]  # each after those that it reads
    outputs: list[Var]
    scope: Scope  # of its symbolic sizes
    device: str | None = None
    # An output's index -> the index of the donated input that it replaces, whose memory a back end may reuse.
    updates: dict[int, int] = field(default_factory=dict)
    donated: tuple[int, ...] = ()  # the places of inputs that a back end may overwrite, even in a call that fails
    derived: Cache[Any] = field(default_factory=lambda: Cache(32))  # its compiled programs and its derivatives

    def pruned(self) -> Graph:
        """Without the nodes that no output or effect needs."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if node.has_effect or not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        return Graph(self.inputs, kept[::-1], self.outputs, self.scope, self.device)

    def evaluate(
        self,
        inputs: Sequence[Value],
        sizes: Sequence[Size] | None = None,
        apply: Callable[[Node, list[Value], dict[str, Any]], Any] | None = None,
    ) -> list[Value]:
        """Bind each node in turn, or hand it to `apply`. `sizes` replace the dynamic dimensions."""
        values = dict(zip(self.inputs, inputs, strict=True))
        last_reader = {var: node for node in self.nodes for var in node.inputs}
        for var in self.outputs:
            last_reader.pop(var, None)
        size_of = self.scope.assign(sizes) if sizes else None

        def read(var: Var) -> Value:
            if var not in values and var.constant is not None:
                values[var] = from_host(var.constant)
            return values[var]

        for node in visiting(self.nodes):
            operands = [read(var) for var in node.inputs]
            params = with_sizes(node.params, size_of) if size_of else node.params
            result = apply(node, operands, params) if apply else node.primitive(*operands, **params)
            values.update(zip(node.outputs, result if node.primitive.many_results else [result], strict=True))
            for var in node.inputs:
                if last_reader.get(var) is node:
                    values.pop(var, None)
        return [read(var) for var in self.outputs]

    def __str__(self) -> str:
        names: dict[Var, str] = {}

        def declare(var: Var) -> str:
            names[var] = f"v{len(names)}"
            return f"{names[var]}: {var.type}"

        def mention(var: Var) -> str:
            if var.constant is None:
                return names[var]
            return str(var.constant.tolist()) if var.ndim and var.constant.size <= 4 else _summary(var)

        lines = [f"graph({', '.join(map(declare, self.inputs))}):"]
        for node in self.nodes:
            arguments = [*map(mention, node.inputs), *(f"{name}={param}" for name, param in node.params.items())]
            call = f"{node.primitive}({', '.join(arguments)})".replace("\n", "\n    ")
            lines.append(f"  {', '.join(map(declare, node.outputs))} = {call}")
        return "\n".join([*lines, f"  return {', '.join(map(mention, self.outputs))}"])


def _summary(constant: Var) -> str:
    return f"<{constant.type}>" if constant.ndim else str(constant.constant)


class Subgraph(Graph):
    """The body of a branch or a loop. Its symbolic sizes are those of the graph around it."""

    __repr__ = Graph.__str__

    def resized(self, size_of: Callable[[Size], Size]) -> Subgraph:
        copies: dict[Var, Var] = {}

        def copy(var: Var) -> Var:
            return var if var.constant is not None else copies.setdefault(var, Var(with_sizes(var.type, size_of)))

        nodes = [
            Node(n.primitive, tuple(map(copy, n.inputs)), tuple(map(copy, n.outputs)), with_sizes(n.params, size_of))
            for n in visiting(self.nodes)
        ]
        for node in nodes:
            for var in node.outputs:
                var.node = node
        return Subgraph(list(map(copy, self.inputs)), nodes, list(map(copy, self.outputs)), self.scope)


def with_sizes(tree: Any, size_of: Callable[[Size], Size]) -> Any:
    """The tree with each symbolic size evaluated."""

    def evaluated(leaf: Any) -> Any:
        return (
            size_of(leaf)
            if isinstance(leaf, Symbolic)
            else leaf.resized(size_of)
            if isinstance(leaf, Subgraph)
            else leaf
        )

    return map_leaves(evaluated, tree)
