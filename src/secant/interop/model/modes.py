"""A model's graph, specialized for each mode: with its adapters, in training, and with straight-through gradients."""

from dataclasses import replace
from typing import Any

from secant.core.cells import Watched
from secant.core.tracing import running
from secant.interop.graph.source import SourceGraph
from secant.interop.model.adapters import with_adapters
from secant.interop.model.training_mode import in_training
from secant.interop.runtime.interpreter import Runner
from secant.transforms.jit import Jitted


class Specializations:
    """A Runner for each mode. The file's own graph is never changed.

    `revision` is shared by a model and its cuts. Its version rises when one of them changes a weight's role.
    """

    def __init__(self, graph: SourceGraph, device: str, revision: Watched) -> None:
        self._graph, self._device, self.revision = graph, device, revision
        self._version = revision._version
        self._by_mode: dict[tuple[Any, ...], Runner] = {}
        self._by_graph: dict[SourceGraph, Runner] = {}  # modes that change nothing share their traces

    def __reduce__(self) -> tuple[Any, ...]:
        return Specializations, (self._graph, self._device, self.revision)

    @property
    def stages(self) -> list[Jitted]:
        return [stage for runner in self._by_graph.values() for stage in runner.stages]

    def runner(self, training: bool, overridden: tuple[str, ...] = ()) -> Runner:
        """`overridden` are inputs with a default that the caller passes, after the others."""
        self.revision.watch()
        if self._version != self.revision._version:
            self._version, self._by_mode, self._by_graph = self.revision._version, {}, {}
        mode = (training, overridden, bool(running))
        if mode not in self._by_mode:
            graph = self._edited(*mode)
            runner = self._by_graph.get(graph) or Runner(graph, self._device)
            self._by_mode[mode] = self._by_graph.setdefault(graph, runner)
        return self._by_mode[mode]

    def _edited(self, training: bool, overridden: tuple[str, ...], is_transformed: bool) -> SourceGraph:
        graph = self._graph
        if overridden:
            graph = graph.between([*graph.inputs, *overridden], graph.outputs)
            graph = replace(graph, declared=graph.declared | graph.defaults)
        graph = with_adapters(graph)
        if is_transformed and graph.dialect.for_gradients:  # a plain call needs no gradient, and traces less without
            graph = graph.dialect.for_gradients(graph)
        return in_training(graph) if training else graph
