"""What the matchers of `lifting.py` ask about a graph."""

from collections import defaultdict
from typing import Any

from secant.compiler.placement import viewed
from secant.compiler.rewriting import uniform_number
from secant.core.graph import Graph, Node, Var
from secant.core.registry import registrations
from secant.core.value import Value
from secant.interpreters.staging import Staged, Staging


class Matching:
    def __init__(self, graph: Graph, staging: Staging) -> None:
        self._staging, self._customized = staging, {registration.name for registration in registrations}
        self.readers: dict[Var, list[Node | None]] = defaultdict(list)  # None stands for the graph's caller
        for var in graph.outputs:
            self.readers[var].append(None)
        for node in graph.nodes:
            for var in node.inputs:
                self.readers[var].append(node)

    def maker(self, var: Var, *names: str) -> Node | None:
        """The node that gives a value, if it is one of these ops. One with a user's kernel or rule must stay."""
        node = var.node
        return node if node and node.primitive.name in names and node.primitive.name not in self._customized else None

    def value(self, var: Var) -> Value:
        """For building the replacement."""
        return Staged(self._staging, var.type, var, var.constant)

    def number(self, var: Var) -> Any:
        """The number in every element, if the value is such a constant. Else None."""
        return uniform_number(self.value(viewed(var)))
