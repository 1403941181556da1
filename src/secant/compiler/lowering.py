"""The part of lowering that targets share: where each value lies, and which memory may be overwritten."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from operator import eq, gt
from typing import Any

import numpy as np

from secant.base.sizes import Shape, hint
from secant.compiler.capabilities import Capabilities
from secant.compiler.fusion import Group, fuse
from secant.compiler.placement import is_same_place, place, regions, viewed
from secant.compiler.views import VIEW_RULES, Buffer, View
from secant.core.graph import Graph, Var


class BaseLowering(ABC):
    def __init__(self, graph: Graph, capabilities: Capabilities, donated: Collection[int] = ()) -> None:
        """`donated` numbers the inputs that it may overwrite."""
        self.capabilities = capabilities
        self.steps: list[Any] = []
        self.groups: dict[Any, Group] = {}  # what each step computes, for the profiler and listings
        self.constants: dict[Buffer, np.ndarray] = {}
        self.rewritten: set[Any] = set()  # buffers that hold different values at different times
        self.views: dict[Var, View] = {}
        self.invariant: set[Var] = set()  # the values that follow from weights and constants alone
        self._places: dict[Var, View] = {}  # values that share the memory of a concat or a pad
        self._reserved: dict[Var, View] = {}
        self._sharing: Counter[Buffer | None] = Counter()  # how many of those lie in each buffer
        self._readers: dict[Var, list[tuple[Var, float]]] = {}  # value -> (each view that is read, and when)
        self._disposable: set[Var] = set()  # values with memory of their own that the caller does not need
        inputs = [View.new(var.type) for var in graph.inputs]
        views = self.inline(graph, inputs, [var.invariant for var in graph.inputs], [inputs[i] for i in donated])
        self.inputs: list[Any] = [view.buffer for view in inputs]
        self.outputs: list[Any] = [(view if view.is_whole_buffer else self.copied(view)).buffer for view in views]

    def inline(
        self, graph: Graph, inputs: Sequence[View], invariant: Sequence[bool], disposable: Sequence[View] = ()
    ) -> list[View]:
        """Add a graph's steps, and say where its outputs lie. It may overwrite the `disposable` inputs."""
        self.views.update(zip(graph.inputs, inputs, strict=True))
        self._disposable.update(var for var, view in zip(graph.inputs, inputs) if view in disposable)
        self.invariant.update(var for var, flag in zip(graph.inputs, invariant) if flag)
        for node in graph.nodes:
            if all(var in self.invariant or var.constant is not None for var in node.inputs):
                self.invariant.update(node.outputs, node.inputs)
        groups = self.fused(graph)
        given = {var: self._reserved.pop(var) for node in graph.nodes for var in node.outputs if var in self._reserved}
        places = place(groups, graph.outputs, self.invariant, given) if self.capabilities.places_parts else {}
        self._places |= places
        self._sharing.update(view.buffer for view in places.values())
        reads = [(var, group.position) for group in groups for var in group.inputs]
        for var, when in [*reads, *((var, math.inf) for var in graph.outputs)]:
            self._readers.setdefault(viewed(var), []).append((var, when))
        for group in groups:
            first = len(self.steps)
            self.lower(group)
            self.groups.update({step: group for step in self.steps[first:] if step not in self.groups})
        return list(map(self.view, graph.outputs))

    def reserve(self, var: Var, view: View) -> None:
        """Ask that a value of a graph that is about to be inlined be computed here, and never overwritten."""
        self._reserved[var] = view
        self._sharing[view.buffer] += 1

    def fused(self, graph: Graph) -> list[Group]:
        return fuse(graph)

    @abstractmethod
    def lower(self, group: Group) -> None:
        """Add the steps that compute a group."""

    @abstractmethod
    def copy(self, source: View, destination: View) -> None:
        """Add a step that copies."""

    def view(self, var: Var) -> View:
        """Where a value lies. Chains of view nodes are resolved here, when something first reads them."""
        chain = [var]
        while chain[-1] not in self.views and chain[-1].node and chain[-1].node.inputs:
            chain.append(chain[-1].node.inputs[0])
        for link in reversed(chain):
            if link not in self.views:
                self.views[link] = self._resolved(link)
        return self.views[var]

    def _resolved(self, var: Var) -> View:
        if var.node is None:
            view: Any = View.new(var.type)
            self.constants[view.buffer] = np.require(var.constant, requirements=["C", "A"])
            return view
        rule, operands = VIEW_RULES[var.node.primitive.name], [self.views[x] for x in var.node.inputs]
        view = rule(*operands, **var.node.params) or rule(self.copied(operands[0]), **var.node.params)
        return replace(view, shape=var.shape)  # which spells a size of 1 as a plain int

    def destination(self, var: Var) -> View:
        """New memory for a value that a kernel is about to write."""
        self.views[var] = self._places.get(var) or View.new(var.type)
        if var not in self._places:
            self._disposable.add(var)
        return self.views[var]

    def writable(self, group: Group, place: int) -> View:
        """The anchor's operand number `place`, in memory that may be overwritten: its own if no later step reads it,
        else a copy."""
        operand = group.inputs[place]
        origin, view = viewed(operand), self.view(operand)
        now, later = ([var for var, when in self._readers[origin] if test(when, group.position)] for test in (eq, gt))
        is_own = origin in self._disposable and view.is_whole_buffer and view.buffer is self.views[origin].buffer
        still_needed = [var for var in dict.fromkeys(later) if is_own and self.view(var).buffer is view.buffer]
        if is_own and len(now) == 1 and 2 * sum(hint(var.size) for var in still_needed) <= hint(origin.size):
            self.views.update({var: self.copied(self.view(var)) for var in still_needed})  # a few small slices
        else:
            view = self.copied(view)
        self.rewritten.add(view.buffer)
        return view

    def holds(self, variables: Sequence[Var], views: Sequence[View]) -> None:
        """Note that values now lie in memory that `writable` gave."""
        self.views.update(zip(variables, views, strict=True))
        self._disposable.update(variables)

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

    def result(self, group: Group) -> View:
        assert group.anchor is not None
        return self.destination(group.anchor.outputs[0])

    def in_place(self, group: Group) -> View:
        """The result's memory, which starts out holding the first operand."""
        assert group.anchor is not None
        out = self.writable(group, 0)
        self.holds(group.anchor.outputs, [out])
        return out

    def concat(self, group: Group, *parts: View, axis: int) -> None:
        assert group.anchor is not None
        result, placed = self.result(group), []
        for part, (var, region) in zip(parts, regions(group.anchor, result)):
            if is_same_place(part, region):
                placed.append(viewed(var))
            else:
                self.copy(part, region)
        # The result may be overwritten if it shares its memory only with parts that nothing else reads.
        if self._sharing[result.buffer] == len(placed) + 1 and all(len(self._readers[var]) == 1 for var in placed):
            self._disposable.update(group.anchor.outputs)

    def update_slice(self, group: Group, x: View, update: View, starts: Shape, steps: Any) -> None:
        self.copy(update, self.in_place(group).sliced(starts, update.shape, steps))
