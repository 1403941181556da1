"""From a graph to launches. The other modules here register how each kind of group is run.

A CPU kernel in the registry is `lower(lowering, group, *operand views, **params)`, under the name of the group's
anchor, or under "loop" for a group of elementwise ops and reductions. A primitive with none becomes a host step.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from secant.backends.cpu.kernels.access import Dense
from secant.backends.cpu.kernels.loops import CHEAP
from secant.backends.cpu.lowering.lookups import fusable_lookups, looked_up
from secant.backends.cpu.passes.attention import flash_attention
from secant.backends.cpu.runtime.launch import Row
from secant.backends.cpu.runtime.prepacking import LEAST_RELEASED
from secant.backends.cpu.runtime.steps import HostStep, Step
from secant.backends.llvm.targets import Target
from secant.base.sizes import hint, is_one, same
from secant.compiler.capabilities import Capabilities
from secant.compiler.fusion import Group, fuse
from secant.compiler.lowering import BaseLowering
from secant.compiler.rematerialization import recompute
from secant.compiler.row_results import with_row_results_apart
from secant.compiler.views import Buffer, View
from secant.core.graph import Graph, Node
from secant.core.registry import kernels
from secant.core.value import ArrayType
from secant.primitives.convolution import windows


class SliceWrite(NamedTuple):
    """What a `dynamic_update_slice` overwrites."""

    whole: View
    starts: View
    axes: tuple[int, ...]
    type: ArrayType  # of the slice


class Lowering(BaseLowering):
    def __init__(self, graph: Graph, target: Target, donated: Collection[int] = ()) -> None:
        self.target = target
        self.slice_writes: dict[Step, SliceWrite] = {}
        # Its step for one token reads the weights as they are packed for a prompt, so that they are held once.
        weights = sum(hint(var.size) * var.dtype.itemsize for var in graph.inputs if var.invariant)
        has_attention = any(node.primitive is flash_attention for node in graph.nodes)
        self.is_large_transformer = weights >= LEAST_RELEASED and has_attention
        self.lookups: set[Group] = set()  # takes that their reader makes for itself
        self.rows: list[Row] = []
        self.reserved_rows: dict[Node | None, Row] = {}  # by the scatter that would write each
        self.sequences: set[Buffer | None] = set()  # what the loops around this step read, and never write
        super().__init__(graph, Capabilities(places_parts=True), donated)

    def fused(self, graph: Graph) -> list[Group]:
        groups = fuse(graph)
        viewed = [var for node in graph.nodes if node.primitive.family == "view" for var in node.inputs]
        recompute(groups, {*viewed, *graph.outputs})
        groups = list(with_row_results_apart(groups, CHEAP | {"divide"}))
        self.lookups.update(fusable_lookups(groups, {*viewed, *graph.outputs}))
        return groups

    def lower(self, group: Group) -> None:
        node = group.anchor
        if node is None:
            self._densify_pooled_images(group)
            kernels["cpu", "loop"](self, group)
        elif group in self.lookups:
            table, indices = (self.dense(self.view(var)) for var in node.inputs)
            self.views[node.outputs[0]] = looked_up(table, indices)
        elif ("cpu", node.primitive.name) in kernels:
            kernels["cpu", node.primitive.name](self, group, *map(self.view, node.inputs), **node.params)
        else:
            self.on_host(node)

    def _densify_pooled_images(self, group: Group) -> None:
        """A pool's vectors run along the channels. Transposing a channels-first image is far quicker than gathering."""
        if not any(node.primitive.family == "reduction" for node in group.nodes):
            return
        for var in group.inputs:
            if var.node and var.node.primitive is windows and var not in self.views:
                image = self.view(var.node.inputs[0])
                if image.buffer and not same(image.strides[-1], 1) and not is_one(image.shape[-1]):
                    self.views[var] = replace(self.copied(image).windows(**var.node.params), shape=var.shape)

    def dense_operand(self, view: View) -> Dense:
        view = self.dense(view)
        return Dense(view.buffer, view.offset)

    def on_host(self, node: Node, backend: str = "reference") -> None:
        operands = [self.dense(self.view(var)) for var in node.inputs]
        self.steps.append(HostStep(node, operands, list(map(self.destination, node.outputs)), backend))

    def copy(self, source: View, destination: View) -> None:
        kernels["cpu", "copy"](self, source, destination)
