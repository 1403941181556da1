"""A model's graph, specialized for each mode: with its adapters, in training, and with straight-through gradients."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from secant.core.cells import Watched
from secant.core.tracing import running
from secant.interop.graph.editing import edited
from secant.interop.graph.source import SourceGraph
from secant.interop.model.adapters import with_adapters
from secant.interop.model.repeats import RepeatedCalls
from secant.interop.model.tied_weights import Ties, trainable_ties, with_ties
from secant.interop.model.training_mode import in_training
from secant.interop.runtime.interpreter import Runner
from secant.tensor import Tensor
from secant.transforms.jit import Jitted


class Revision(Watched):
    """What a model shares with its cuts. The version rises when one of them gains an adapter or a parameter."""

    def __init__(self) -> None:
        self.replacements: tuple[tuple[Tensor, Tensor], ...] = ()  # each weight that was replaced, and its successor

    def replace_weight(self, old: Tensor, new: Tensor) -> None:
        self.replacements += ((old, new),)
        self._version += 1


class Specializations:
    """A Runner for each mode, on an edited copy of the graph."""

    def __init__(self, graph: SourceGraph, device: str, revision: Revision) -> None:
        self._graph, self._device, self.revision = graph, device, revision
        self._version = revision._version
        self._has_ties = any(weight.provenance.tied_to is not None for weight in graph.weights.values())
        self._repeats = RepeatedCalls(graph.inputs)
        self._by_mode: dict[tuple[Any, ...], Runner] = {}
        self._by_graph: dict[SourceGraph, Runner] = {}  # modes that change nothing share their traces

    def __reduce__(self) -> tuple[Any, ...]:
        return Specializations, (self.graph, self._device, self.revision)

    @property
    def graph(self) -> SourceGraph:
        """The file's graph, with the weights of the current revision."""
        if self._version != self.revision._version:
            self._graph = _with_replacements(self._graph, self.revision.replacements)
            self._version, self._by_mode, self._by_graph = self.revision._version, {}, {}
            self._repeats = RepeatedCalls(self._graph.inputs)
        return self._graph

    @property
    def repeats(self) -> RepeatedCalls | None:
        return self._repeats if self._version == self.revision._version else None

    @property
    def stages(self) -> list[Jitted]:
        return [stage for runner in self._by_graph.values() for stage in runner.stages]

    def runner(self, training: bool, overridden: tuple[str, ...] = ()) -> Runner:
        self.revision.watch()
        ties = trainable_ties(self.graph.weights) if running and self._has_ties else ()
        return self._runner_for(training, overridden, bool(running), ties)

    def plain_graph(self) -> SourceGraph:
        """As it runs in eval mode, outside any transform."""
        return self._runner_for(False, (), False, ()).graph

    def _runner_for(self, training: bool, overridden: tuple[str, ...], is_transformed: bool, ties: Ties) -> Runner:
        graph, mode = self.graph, (training, overridden, is_transformed, ties)
        if mode not in self._by_mode:
            graph = _specialized(graph, *mode)
            runner = self._by_graph.get(graph) or Runner(graph, self._device)
            self._by_mode[mode] = self._by_graph.setdefault(graph, runner)
        return self._by_mode[mode]


def _specialized(
    graph: SourceGraph, training: bool, overridden: tuple[str, ...], is_transformed: bool, ties: Ties
) -> SourceGraph:
    """`overridden` are the inputs with a default that the caller passes. They follow the other inputs."""
    if overridden:
        graph = graph.between([*graph.inputs, *overridden], graph.outputs)
        graph = replace(graph, declared=graph.declared | graph.defaults)
    graph = with_ties(with_adapters(graph), ties)
    if is_transformed and graph.dialect.for_gradients:  # a plain call needs no gradient, and traces less without
        graph = graph.dialect.for_gradients(graph)
    return in_training(graph) if training else graph


def _with_replacements(graph: SourceGraph, replacements: Iterable[tuple[Tensor, Tensor]]) -> SourceGraph:
    successors = {id(old): new for old, new in replacements}

    def edit(part: SourceGraph) -> SourceGraph:
        if successors.keys().isdisjoint(map(id, part.weights.values())):
            return part
        weights = {name: successors.get(id(weight), weight) for name, weight in part.weights.items()}
        return replace(part, weights=weights)

    new = edited(graph, edit)
    if new is graph or not new.template:
        return new
    cells = {place: [successors.get(id(x), x) for x in held] for place, held in new.template.cells.items()}
    return replace(new, template=replace(new.template, cells=cells))
