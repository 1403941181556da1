"""A graph's own checks. They give no value that an output needs, so only control inputs keep them in the graph."""

import functools
import operator
from collections.abc import Callable, Iterable
from dataclasses import replace

from secant.interop.formats.tensorflow.nodes import HANDING_ON, Node, Nodes, everywhere, in_order, maker, origin
from secant.interop.graph.source import SourceNode

CHECKS = ("Assert", "CheckNumerics", "CheckNumericsV2")


def _checks_in(node: Node) -> list[Node]:
    inside = everywhere({node.name: node})
    return [inner for inner in inside if inner.op in CHECKS or (inner.op == "EnsureShape" and inner.is_awaited)]


def simplify_assertions(nodes: Nodes, text_of: Callable[[str], str | None], writes: Callable[[Node], bool]) -> None:
    """Leave each Assert only its condition to read. `text_of` gives the string in a value that is a constant.

    `tf.Assert` wraps itself in an If on the same condition. That is taken off, since it would be a graph break.
    """
    for node in nodes.values():
        if node.op == "Assert":
            data = node.inputs[1:]
            node.inputs, node.after = node.inputs[:1], [*node.after, *map(maker, data)]
            node.attributes = {"message": " ".join((text_of(value) or "…").strip() for value in data)}
    for node in nodes.values():
        if (assertion := _guarded(node, nodes)) and not writes(node):
            node.op, node.attributes, node.bodies = "Assert", assertion.attributes, {}


def _guarded(node: Node, nodes: Nodes) -> Node | None:
    """The Assert of an If that does nothing but fail where its predicate is false, and give that predicate."""
    if node.op not in ("If", "StatelessIf") or len(checks := _checks_in(node)) != 1:
        return None
    (check,), (then, otherwise) = checks, node.all_bodies
    if check.op != "Assert" or check.name not in otherwise.nodes or len(then.outputs) > 1:
        return None
    values = [*node.inputs, *check.inputs, *then.outputs, *otherwise.outputs]
    return check if len({origin(value, nodes, HANDING_ON) for value in values}) == 1 else None


class Waits:
    """Which checks of a graph or a body run before each of its nodes. A set of checks is a bit mask."""

    def __init__(self, nodes: Nodes, name_of: Callable[[str], str]) -> None:
        self._checks: list[str] = []
        self._of_node: dict[str, int] = {}
        self._of_value: dict[str, int] = {}  # those that stay in the source graph as long as the value does
        for node in in_order(nodes):
            self._of_node[node.name] = _union(self._of_node.get(name, 0) for name in node.earlier)
            if _checks_in(node):
                self._of_node[node.name] |= 1 << len(self._checks)
                self._checks.append(name_of(node.name))

    def added(self, converted: SourceNode, *awaited: str) -> SourceNode:
        """The node with an `after` for the checks of the `awaited` nodes, less those that its inputs wait for."""
        wanted = _union(self._of_node.get(name, 0) for name in awaited)
        brought = _union(self._of_value.get(name, 0) for name in converted.reads)
        self._of_value |= dict.fromkeys(filter(None, converted.outputs), wanted | brought)
        if not (missing := wanted & ~brought):
            return converted
        checks = [name for bit, name in enumerate(self._checks) if missing >> bit & 1]
        return replace(converted, after=tuple(name for name in checks if name not in converted.outputs))


def _union(masks: Iterable[int]) -> int:
    return functools.reduce(operator.or_, masks, 0)
