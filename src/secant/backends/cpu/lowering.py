"""From a graph to launches. This keeps the views; the `lower_*` modules register how each kind of group is run.

A CPU kernel in the registry is `lower(lowering, group, *operand views, **params)`, under the name of the group's
anchor, or under "loop" for a group of elementwise ops and reductions.
"""

from typing import Any

import numpy as np

from secant.backends.cpu.launch import Launch
from secant.backends.cpu.targets import Target
from secant.base.sizes import Shape
from secant.compiler.fusion import Group, fuse
from secant.compiler.views import VIEW_RULES, Buffer, View
from secant.core.graph import Graph, Var
from secant.core.registry import kernels


class Lowering:
    def __init__(self, graph: Graph, target: Target) -> None:
        self.target = target
        self.launches: list[Launch] = []
        self.constants: dict[Buffer, np.ndarray] = {}
        self.steady = _steady_values(graph)
        self._views = {var: View.new(var.type) for var in graph.inputs}
        self.inputs: list[Any] = [view.buffer for view in self._views.values()]
        for group in fuse(graph):
            self._lower(group)
        views = [self.view(var) for var in graph.outputs]
        self.outputs: list[Any] = [(view if view.is_whole_buffer else self.copied(view)).buffer for view in views]

    def _lower(self, group: Group) -> None:
        if group.anchor is None:
            kernels["cpu", "loop"](self, group)
        else:
            node = group.anchor
            kernels["cpu", node.primitive.name](self, group, *map(self.view, node.inputs), **node.params)

    def view(self, var: Var) -> View:
        """Where a value lies. Chains of view nodes are resolved here, when something first reads them."""
        chain = [var]
        while chain[-1] not in self._views and chain[-1].node and chain[-1].node.inputs:
            chain.append(chain[-1].node.inputs[0])
        for link in reversed(chain):
            if link not in self._views:
                self._views[link] = self._resolved(link)
        return self._views[var]

    def _resolved(self, var: Var) -> View:
        if var.node is None:
            view: Any = View.new(var.type)
            self.constants[view.buffer] = np.require(var.constant, requirements=["C", "A"])
            return view
        rule, operands = VIEW_RULES[var.node.primitive.name], [self._views[x] for x in var.node.inputs]
        view = rule(*operands, **var.node.params) or rule(self.copied(operands[0]), **var.node.params)
        return view

    def destination(self, var: Var) -> View:
        """New memory for a value that a kernel is about to write."""
        self._views[var] = View.new(var.type)
        return self._views[var]

    def copy(self, source: View, destination: View) -> None:
        kernels["cpu", "copy"](self, source, destination)

    def copied(self, view: View) -> View:
        destination = View.new(view.type)
        self.copy(view, destination)
        return destination

    def in_memory(self, view: View) -> View:
        return view if view.buffer else self.copied(view)

    def dense(self, view: View) -> View:
        return view if view.is_dense else self.copied(view)

    def reshaped(self, view: View, shape: Shape) -> View:
        result: Any = self.in_memory(view).reshaped(shape) or self.copied(view).reshaped(shape)
        return result


def _steady_values(graph: Graph) -> set[Var]:
    """The values that follow from weights and constants alone."""
    steady = {var for var in graph.inputs if var.steady}
    for node in graph.nodes:
        steady.update(var for var in node.inputs if var.constant is not None)
        if steady.issuperset(node.inputs):
            steady.update(node.outputs)
    return steady
