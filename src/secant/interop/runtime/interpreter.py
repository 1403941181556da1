"""Runs a source graph by calling each node's op in turn.

Nodes are traced into one compiled program, a stage, for as long as that works, which for most models is to the end. A
node that needs concrete values, such as one with a data-dependent shape, is a graph break: it runs eagerly, and the
next stage begins after it. If it needs only sizes that the stage computed, the next stage begins with it.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from secant.base.caching import Cache
from secant.base.dtypes import EXACT
from secant.base.errors import ModelError, SecantError, TraceError, located
from secant.base.sizes import Shape
from secant.base.trees import unflatten
from secant.core.backend import DEFAULT_DEVICE
from secant.core.cells import Frame, assign_all
from secant.core.tracing import running, this_thread
from secant.core.value import from_host
from secant.interop.common import control_flow
from secant.interop.graph import analysis
from secant.interop.graph.op_table import MISFITS, ForeignOp, Use, elements
from secant.interop.graph.source import SourceGraph, SourceNode
from secant.interop.runtime.export_scope import current_exporter
from secant.interop.runtime.stage_values import (
    AsSizes,
    HostResult,
    as_sizes,
    is_numeric,
    is_record,
    moved,
    packed,
    unpacked,
)
from secant.interop.runtime.trace_cache import StoredTraces
from secant.interpreters.staging import Staged, from_sizes, known_elements
from secant.tensor import Buffer, Tensor, wrap
from secant.transforms.jit import Jitted
from secant.transforms.jit_fast_path import MISSED, DirectCalls
from secant.transforms.precision import at_precision
from secant.transforms.recording import DynamicDims, Recording, want_numbers
from secant.transforms.spec import Spec

MOST_TRACES = 8  # of a stage, before we conclude that its first node specializes on every new size


class Values(dict[str, Any]):
    """Values by name. Constants become part of a trace, and weights, being cells, inputs of it."""

    def __init__(self, graph: SourceGraph, given: Mapping[str, Any]) -> None:
        super().__init__(given)
        self._graph = graph

    def __missing__(self, name: str) -> Any:
        if (origin := self._graph.origin(name)) != name:
            return self[origin]
        if name in self._graph.weights:
            return self._graph.weights[name]
        constant = self._graph.constants[name]
        return wrap(from_host(constant)) if is_numeric(constant) else constant


class Runner:
    """A source graph, ready to be called with a value for each of its inputs."""

    def __init__(self, graph: SourceGraph, device: str) -> None:
        self.graph, self._device = graph, device
        self.deciding = analysis.deciding_values(graph)
        # Identity nodes are skipped. One would be a graph break for a list, and make a weight into an argument.
        outputs = set(graph.outputs)
        self._nodes = [
            node for node in graph.nodes if not graph.is_identity(node) or outputs.intersection(node.outputs)
        ]
        self._last_read = {graph.origin(name): place for place, node in enumerate(self._nodes) for name in node.reads}
        self._last_read |= dict.fromkeys(graph.outputs, len(self._nodes))
        self._stages: dict[tuple[Any, ...], Jitted] = {}
        self._poor_starts: set[int] = set()  # where a stage did nothing, or is traced again and again
        self._never_traced: set[int] = set()  # the plain nodes that have ended a stage that began with them
        self._stored = StoredTraces(graph, device)
        self._direct, self._stateful = DirectCalls(), DirectCalls()
        # If some inputs decide a shape, the direct calls are kept by those inputs' patterns.
        self._is_deciding = [name in self.deciding for name in graph.inputs]
        self._direct_by_pattern: Cache[DirectCalls] | None = Cache(MOST_TRACES) if any(self._is_deciding) else None
        self._inner: dict[SourceGraph, Runner] = {}

    @property
    def stages(self) -> list[Jitted]:
        """Those that have been reached so far, in subgraphs too."""
        return [*self._stages.values(), *(stage for inner in self._inner.values() for stage in inner.stages)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self.graph, self._device)

    def __call__(self, *inputs: Any) -> list[Any]:
        run_directly = self._direct.run if self._direct_by_pattern is None else self._run_with_sizes
        if not running and (found := run_directly(inputs)) is not MISSED:
            _, results = found  # as `_trace` gives them
            return [x if type(x) is Tensor else unpacked(x) for x in map(results.__getitem__, self.graph.outputs)]
        nodes, values = self._nodes, Values(self.graph, dict(zip(self.graph.inputs, inputs, strict=True)))
        if this_thread.staging is not None:  # the enclosing trace compiles it along with the rest
            values.update({name: wrap(from_host(x.copy())) for name, x in values.items() if _is_numeric_array(x)})
            for name in self.deciding.intersection(values):
                if isinstance(values[name], Tensor):
                    want_numbers(values[name].value)
            if exporter := current_exporter():
                exporter.trace_graph(self, values)
            else:
                for node in nodes:
                    self.run_node(node, values)
            return [_built(values[name]) for name in self.graph.outputs]
        start = 0
        while (end := self._run_stage(start, values)) < len(nodes):
            if end == start or not self._waited_for_sizes(end, values):
                self._run_eagerly(nodes[end], values)
                end += 1
            for name in [name for name in values if self._last_read.get(name, -1) < end]:
                del values[name]
            start = end
        return [_built(values[name]) for name in self.graph.outputs]

    def whole_recording(self, arrays: Sequence[np.ndarray]) -> Recording | None:
        """The one stage that computes every output from inputs like these, if one has."""
        return self._direct.recording_for(arrays) or self._stateful.recording_for(arrays)

    def _run_with_sizes(self, inputs: Sequence[Any]) -> Any:
        """A direct call, with the arguments that `_run_stage` would pass."""
        tensors, sizes = [], []
        for x, is_deciding in zip(inputs, self._is_deciding):
            if not is_deciding:
                tensors.append(x)
            elif is_numeric(x) and (carried := as_sizes(x)):
                sizes.append(carried)
            else:
                return MISSED
        return self._direct_for(sizes).run([*tensors, *(carried.carrier for carried in sizes)])

    def _direct_for(self, sizes: Iterable[AsSizes]) -> DirectCalls:
        if self._direct_by_pattern is None:
            return self._direct
        return self._direct_by_pattern.get(tuple(carried.pattern for carried in sizes), DirectCalls)

    def _run_stage(self, start: int, values: Values) -> int:
        """Run as many nodes as one program can, and say where that ended."""
        if start == len(self._nodes) or start in self._never_traced:
            return start
        if any(name in values and not is_numeric(values[name]) for name in self._reads(start)):
            return start
        tensors, sizes, hidden = {}, {}, []
        for name, value in values.items():
            if not is_numeric(value):
                hidden.append(name)
            elif name in self.deciding and (carried := as_sizes(value)):
                sizes[name] = carried
            else:
                tensors[name] = value if self._device == DEFAULT_DEVICE else moved(value, self._device)
        key = (start, tuple(tensors), tuple(hidden))
        if key not in self._stages:
            specs = [self.graph.declared.get(name) if name in self.graph.inputs else None for name in tensors]
            trace = functools.partial(self._trace, start, frozenset(hidden))
            dynamic_dims = functools.partial(_dynamic_dims, specs)
            self._stages.setdefault(key, Jitted(trace, (), dynamic_dims, self._stored.of_stage(key)))
        end, results = self._stages[key](tensors, sizes)
        if (
            start == 0
            and len(sizes) == sum(self._is_deciding)
            and not hidden
            and (recording := self._stages[key].latest)
        ):
            self._note_if_whole(recording, self._direct_for(sizes.values()))
        if end == start or self._stages[key].trace_count > MOST_TRACES:
            self._poor_starts.add(start)
        if end == start and not self._nodes[start].subgraphs:
            self._never_traced.add(start)
        values.update(unpacked(results))
        return end

    def _waited_for_sizes(self, place: int, values: Values) -> bool:
        """Whether a node may have ended a stage only for integers that are known now, and so can begin the next."""
        if place in self._poor_starts:
            return False
        return any(name in self.deciding and name in values for name in self._reads(place))

    def _reads(self, place: int) -> Iterator[str]:
        return map(self.graph.origin, self._nodes[place].reads)

    def _note_if_whole(self, recording: Recording, direct: DirectCalls) -> None:
        """If the first stage takes the inputs as they are and gives every output, later calls can run it directly."""
        graph = self.graph
        end, results = unflatten(recording.result_structure, recording.result_leaves)
        takes_inputs = len(recording.shapes) == len(graph.inputs)
        gives_outputs = all(x is Tensor or is_record(x) for x in map(results.get, graph.outputs))
        if takes_inputs and gives_outputs and end == len(self._nodes):
            direct.learn(recording)
            if recording.has_effects and direct is self._direct:
                self._stateful.keep(recording)

    def _trace(self, start: int, hidden: frozenset[str], inputs: dict[str, Any], sizes: dict[str, AsSizes]) -> Any:
        given = inputs | {name: carried.tensor() for name, carried in sizes.items()}
        values, end = Values(self.graph, given), start
        this_thread.staging.device = self._device
        with control_flow.tracing_stage(), suppress(TraceError):
            while end < len(self._nodes) and (not hidden or hidden.isdisjoint(self._reads(end))):
                self._run_or_undo(self._nodes[end], values)
                end += 1
        live = {name: x for name, x in values.items() if name not in given and self._last_read.get(name, -1) >= end}
        return end, packed(live)

    def _run_or_undo(self, node: SourceNode, values: Values) -> None:
        """A node that fails half way runs again eagerly, so what it wrote until then must not count."""
        traced = this_thread.staging.nodes
        before = len(traced)
        try:
            with Frame() as frame:
                self.run_node(node, values)
        except TraceError:
            traced[before:] = [step for step in traced[before:] if not step.has_effect]  # a check keeps its work alive
            raise
        assign_all([cell for cell, _ in frame.written.values()], [value for _, value in frame.written.values()])

    def _run_eagerly(self, node: SourceNode, values: Values) -> None:
        """Run a node at a graph break. That is on the default device, where ops create their own tensors."""
        # Constants and weights that only a subgraph reads are not passed: its own Runner holds them.
        given = {name: values[name] for name in node.reads if name in node.inputs or self.graph.origin(name) in values}
        near = Values(self.graph, {name: moved(x, DEFAULT_DEVICE) for name, x in given.items()})
        before = {name: near[name].value for name, x in given.items() if isinstance(x, Buffer) and near[name] is not x}
        self.run_node(node, near)
        for name, value in before.items():
            if near[name].value is not value:
                given[name].assign(near[name].value, name)
        values.update({name: near[name] for name in node.outputs if name})

    def run_node(self, node: SourceNode, values: Values, op: ForeignOp | None = None) -> None:
        op = op or self.graph.dialect.find(node)
        assert op is not None
        with located(f"{self.graph.file}, {node}"), at_precision(self.graph.precision):
            try:
                inputs = [_argument(name, use, values) for name, use in op.uses(node)]
                if any(isinstance(x, HostResult) for x in inputs) and not self.graph.is_identity(node):
                    control_flow.require_eager()
                keywords = op.keywords(node)
                if node.subgraphs:
                    keywords = {name: self._bound(attribute, values) for name, attribute in keywords.items()}
                results = op.run(node, inputs, keywords)
            except SecantError:
                raise
            except MISFITS as error:
                raise ModelError(f"the node's inputs and attributes do not fit its op ({error}).") from error
            results = results if isinstance(results, tuple | list) else [results]
            if any(node.outputs[len(results) :]):
                raise ModelError(f"the node has {len(node.outputs)} outputs, but its op gives {len(results)}.")
        results = [wrap(from_host(x.copy())) if _is_numeric_array(x) else x for x in results]
        values.update((name, x) for name, x in zip(node.outputs, results) if name)

    def _bound(self, attribute: Any, values: Values) -> Any:
        """An attribute, with a Routine in place of each subgraph."""
        if type(attribute) is tuple:
            return tuple(self._bound(item, values) for item in attribute)
        if not isinstance(attribute, SourceGraph):
            return attribute
        if attribute not in self._inner:
            self._inner.setdefault(attribute, Runner(self._closed(attribute), self._device))
        runner = self._inner[attribute]
        return Routine(attribute, runner, [values[name] for name in runner.graph.inputs[len(attribute.inputs) :]])

    def _closed(self, inner: SourceGraph) -> SourceGraph:
        """A subgraph that shares the constants and weights that it names, and takes the other such values as inputs."""
        outer, names = self.graph, {name: self.graph.origin(name) for name in inner.captured}
        constants = {name: outer.constants[origin] for name, origin in names.items() if origin in outer.constants}
        weights = {name: outer.weights[origin] for name, origin in names.items() if origin in outer.weights}
        others = [name for name in names if name not in constants and name not in weights]
        return replace(
            inner,
            inputs=(*inner.inputs, *others),
            outputs=tuple(map(inner.origin, inner.outputs)),
            constants=constants | inner.constants,
            weights=weights | inner.weights,
            declared={},
            precision=outer.precision,
        )


class Routine:
    """What an op gets for a subgraph: a function from its inputs to the list of its outputs."""

    def __init__(self, graph: SourceGraph, runner: Runner, captured: Sequence[Any]) -> None:
        self.graph, self._runner, self._captured = graph, runner, captured
        self._staging = this_thread.staging
        # Inside a traced loop or branch, a tensor from outside is no longer known. Sizes have to stay so.
        names = runner.graph.inputs[len(graph.inputs) :]
        is_size = [
            name in runner.deciding and isinstance(x, Tensor) and x.dtype in EXACT for name, x in zip(names, captured)
        ]
        self._sizes = [_known_sizes(x) if flag else None for x, flag in zip(captured, is_size)]

    @property
    def surroundings(self) -> Values:
        """The values that are the same in every call: constants, weights, and what it takes from outside."""
        closed = self._runner.graph
        return Values(closed, dict(zip(closed.inputs[len(self.graph.inputs) :], self._captured)))

    def replacing(self, change: Callable[[Any], Any]) -> Routine:
        """The same, with `change` applied to each value that it takes from outside."""
        changed = copy.copy(self)
        changed._captured = list(map(change, self._captured))
        return changed

    def __call__(self, *inputs: Any) -> list[Any]:
        if len(inputs) != len(self.graph.inputs):
            raise ModelError(f"a subgraph takes {len(self.graph.inputs)} inputs, but is given {len(inputs)}.")
        if this_thread.staging is not None:
            pairs = zip(self._captured, self._sizes)
            captured = [x if sizes is None else wrap(from_sizes(sizes, x.dtype)) for x, sizes in pairs]
            is_nested = this_thread.staging is not self._staging
            with control_flow.tracing_stage(allows_breaks=False) if is_nested else nullcontext():
                return self._runner(*inputs, *captured)
        outputs = self._runner(*inputs, *self._captured)
        return [x if isinstance(x, Buffer) else moved(x, DEFAULT_DEVICE) for x in outputs]


def _known_sizes(x: Tensor) -> np.ndarray | None:
    """Working out what is not known yet would fix sizes, which an exported file must keep dynamic."""
    is_computed = isinstance(x.value, Staged) and x.value.known is None
    return None if is_computed and current_exporter() else known_elements(x.value)


def _is_numeric_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and is_numeric(value)


def _built(value: Any) -> Any:
    """A HostResult waits until it is read, so one that nothing needs does not stand in the way of a user's jit."""
    return value.built() if isinstance(value, HostResult) and not control_flow.allows_breaks() else value


def _argument(name: str, use: Use, values: Mapping[str, Any]) -> Any:
    if not name:
        return None
    return elements(values[name]) if use is Use.LISTED else _built(values[name])


def _dynamic_dims(specs: Sequence[Spec | None], shapes: Sequence[Shape]) -> DynamicDims:
    """A dimension that an input declares dynamic is so from the first trace. Others become dynamic when they vary."""
    declared = [(spec and spec.shape) or () for spec in specs] + [()] * (len(shapes) - len(specs))
    return [
        [size if isinstance(size, str) else None for size in (own if len(own) == len(shape) else shape)]
        for own, shape in zip(declared, shapes)
    ]
