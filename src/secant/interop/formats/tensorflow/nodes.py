"""A TensorFlow graph on its way to a source graph: nodes that still have their control inputs.

A value is named "node" if it is the node's first output, and otherwise "node:1", "node:2" and so on.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

MOST_NESTING = 50  # of functions, loops and branches in each other

HANDING_ON = ("Identity", "IdentityN", "Switch", "Enter")
VARIABLES = frozenset({"VarHandleOp", "Variable", "VariableV2"})
TABLES = frozenset(
    f"{kind}{version}"
    for kind in ("HashTable", "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable")
    for version in ("", "V2")
)


@dataclass
class Node:
    name: str
    op: str
    inputs: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)  # the nodes that run first, although no input comes from them
    attributes: dict[str, Any] = field(default_factory=dict)
    bodies: dict[str, Body | tuple[Body, ...]] = field(default_factory=dict)  # by the name of their attribute
    is_awaited: bool = False  # the file lists it among a node's control inputs

    @property
    def earlier(self) -> list[str]:
        return [*map(maker, self.inputs), *self.after]

    @property
    def all_bodies(self) -> list[Body]:
        return [body for value in self.bodies.values() for body in (value if isinstance(value, tuple) else [value])]

    def enclose(self, bodies: Mapping[str, Body | tuple[Body, ...]]) -> None:
        """Give the node its bodies, and make it wait for whatever they take from outside."""
        self.bodies = dict(bodies)
        self.after = list(dict.fromkeys([*self.after, *(name for body in self.all_bodies for name in body.outer)]))


Nodes: TypeAlias = dict[str, Node]


@dataclass
class Body:
    """A branch, or the condition or step of a loop. It reads the values around it by their names."""

    inputs: list[str]
    outputs: list[str]
    nodes: Nodes

    @property
    def outer(self) -> list[str]:
        read = [*(name for node in self.nodes.values() for name in node.earlier), *map(maker, self.outputs)]
        own = set(self.inputs)
        return [name for name in read if name not in self.nodes and name not in own]


def value_name(node: str, index: int) -> str:
    return f"{node}:{index}" if index else node


def maker(value: str) -> str:
    return value.partition(":")[0]


def port(value: str) -> int:
    return int(value.partition(":")[2] or 0)


def canonical(value: str) -> str:
    return value_name(maker(value), port(value))


def everywhere(nodes: Nodes) -> Iterator[Node]:
    """The nodes, with those of their bodies."""
    pending = [nodes]
    while pending:
        for node in pending.pop().values():
            pending += [body.nodes for body in node.all_bodies]
            yield node


def ancestors(roots: Iterable[str], earlier: Callable[[str], Iterable[str]]) -> set[str]:
    """The roots, and all that they wait for."""
    found = set(roots)
    pending = list(found)
    while pending:
        fresh = set(earlier(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found


def needed(nodes: Nodes, roots: Iterable[str], fed: Collection[str] = ()) -> Nodes:
    """The nodes that run when the roots do, if the values in `fed` are given."""

    def earlier(name: str) -> list[str]:
        if name not in nodes:
            raise ValueError(f"it reads the node {name!r}, which nothing defines")
        return [*(maker(value) for value in nodes[name].inputs if value not in fed), *nodes[name].after]

    found = ancestors((maker(root) for root in roots if root not in fed), earlier)
    return {name: node for name, node in nodes.items() if name in found}


def in_order(nodes: Nodes) -> list[Node]:
    """Each node after those that it waits for, leaving aside the edges that close a TF1 loop."""
    ordered: Nodes = {}
    started = set()
    pending = [(name, False) for name in reversed(nodes)]
    while pending:
        name, is_ready = pending.pop()
        if is_ready:
            ordered[name] = nodes[name]
        elif name in nodes and name not in ordered:
            if name in started:
                raise ValueError(f"it has a cycle: the node {name!r} waits for a value that depends on itself")
            started.add(name)
            earlier = nodes[name].earlier
            if nodes[name].op == "Merge":
                earlier = [other for other in earlier if other in nodes and nodes[other].op != "NextIteration"]
            pending += [(name, True), *((other, False) for other in reversed(earlier))]
    return list(ordered.values())


def origin(value: str, nodes: Nodes, through: Collection[str] = ("Identity", "IdentityN")) -> str:
    """Where a value comes from, past the ops that only hand it on."""
    for _ in nodes:  # a bound, since a damaged graph may go round
        node = nodes.get(maker(value))
        if node is None or node.op not in through:
            break
        value = node.inputs[port(value) if node.op == "IdentityN" else 0]
    return value
