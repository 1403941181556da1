"""Model: a source graph as a compiled Module."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, TypeAlias

from secant.base.dtypes import FLOATS
from secant.base.errors import ArgumentError, SecantError
from secant.base.sizes import Shape
from secant.core.backend import backend_of
from secant.core.value import ArrayType, Concrete
from secant.interop import analysis
from secant.interop.inputs import Fixed, by_name, conformed, fixed
from secant.interop.interpreter import evaluate, infer_specs
from secant.interop.source import SourceGraph
from secant.nn.module import Module
from secant.ops.conversion import value_of
from secant.primitives.movement import on_device
from secant.tensor import Buffer, Parameter, Tensor, wrap
from secant.transforms.jit import Jitted
from secant.transforms.recording import FreeSizes
from secant.transforms.spec import Spec

Inputs: TypeAlias = str | Sequence[str] | Mapping[str, Spec] | None
Outputs: TypeAlias = str | Sequence[str] | None


class Model(Module):
    """A model from a file, as `sc.load` gives it. Call it with a dict, by position or by keyword; it returns a dict.

    inputs, outputs: the Spec of each, by name
    values:          the same for every value of the graph whose type can be told
    metadata:        what else the file says
    """

    def __init__(self, graph: SourceGraph, device: str, inputs: Inputs = None, outputs: Outputs = None) -> None:
        part = _part(graph, inputs, outputs)
        analysis.require_supported(part)
        self._graph = part = _with_weights(part, device)
        self._ignored = frozenset(graph.inputs).difference(part.inputs)  # so that a cut takes the whole model's dict
        deciding = analysis.deciding_values(part)
        self._fixed = frozenset(name for name in part.inputs if name in deciding and _may_be_fixed(part.declared[name]))
        self.inputs = {name: part.declared[name] for name in part.inputs}
        self.device, self.metadata, self.training = device, dict(graph.metadata), False
        self._compile()

    def _compile(self) -> None:
        traced = [spec for name, spec in self.inputs.items() if name not in self._fixed]
        self._program = Jitted(
            functools.partial(_run, self._graph, self.device), free_sizes=functools.partial(_free_sizes, traced)
        )

    def forward(self, /, *positional: Any, **keywords: Any) -> dict[str, Tensor]:
        specs, device, deciding = self.inputs, self.device, self._fixed
        try:
            given = by_name(specs, self._ignored, positional, keywords)
            arguments: list[Any] = [conformed(given[name], name, spec, device) for name, spec in specs.items()]
            if deciding:
                arguments = [fixed(x, name) if name in deciding else x for name, x in zip(specs, arguments)]
        except SecantError as error:
            error.op = self._graph.file
            raise
        return self._program(*arguments)

    @property
    def trace_count(self) -> int:
        """How often the model has been traced, other than inside an enclosing jit."""
        return self._program.trace_count

    @functools.cached_property
    def values(self) -> dict[str, Spec]:
        return infer_specs(self._graph)

    @functools.cached_property
    def outputs(self) -> dict[str, Spec]:
        graph = self._graph
        return {name: graph.declared.get(name) or self.values.get(name) or Spec(None) for name in graph.outputs}

    def cut(self, inputs: Inputs = None, outputs: Outputs = None) -> Model:
        """The model between any values, sharing its weights. The arguments are those of `sc.load`."""
        part = Model(self._graph, self.device, inputs, outputs)
        part._ignored |= self._ignored
        return part

    def members(self) -> Iterable[tuple[str, Any]]:
        return [*self._graph.weights.items(), *super().members()]

    def aliases(self) -> Mapping[str, Iterable[str]]:
        return analysis.readers_of_weights(self._graph)

    def unfreeze(self, *patterns: str) -> Self:
        """As for any Module. A float weight that was not taken for a parameter becomes one if it is named in full."""
        weights = self._graph.weights
        for name in patterns:
            if isinstance(weights.get(name), Buffer) and weights[name].dtype in FLOATS:
                weights[name] = wrap(weights[name].value, Parameter)
                self._compile()
        return super().unfreeze(*patterns)

    def __repr__(self) -> str:
        return f"Model({self._graph.file!r}, inputs={list(self.inputs)}, outputs={list(self._graph.outputs)})"


def _run(graph: SourceGraph, device: str, *arguments: Any) -> dict[str, Tensor]:
    values = [value_of(x.tensor() if isinstance(x, Fixed) else x, "an input") for x in arguments]
    outputs = evaluate(graph, dict(zip(graph.inputs, map(wrap, values))))
    # New cells, since an output may be a weight or an input itself.
    return {name: wrap(on_device(output.value, device)) for name, output in outputs.items()}


def _free_sizes(specs: Sequence[Spec], shapes: Sequence[Shape]) -> FreeSizes:
    return [
        [size if isinstance(size, str) else None for size in spec.shape or [None] * len(shape)]
        for spec, shape in zip(specs, shapes, strict=True)
    ]


def _may_be_fixed(spec: Spec) -> bool:
    """Floats that decide a shape are a few scales or bounds. A program for each image would help nobody."""
    return spec.dtype not in FLOATS or (spec.shape is not None and len(spec.shape) <= 1)


def _with_weights(graph: SourceGraph, device: str) -> SourceGraph:
    """The graph with each weight's numbers in a cell, and nowhere else."""
    constants, weights = dict(graph.constants), dict(graph.weights)
    for name, kind in analysis.weight_kinds(graph).items():
        array = constants.pop(name)
        value = Concrete(ArrayType(array.shape, array.dtype), backend_of[device].upload(array), device)
        weights[name] = wrap(value, kind)
    return replace(graph, constants=constants, weights=weights)


def _part(graph: SourceGraph, inputs: Inputs, outputs: Outputs) -> SourceGraph:
    """The part of a graph that `inputs=` and `outputs=` ask for, with a Spec declared for each of its inputs."""
    starts, ends = _names(inputs, "inputs"), _names(outputs, "outputs")
    specs = dict(inputs) if isinstance(inputs, Mapping) else {}
    if not all(isinstance(spec, Spec) for spec in specs.values()):
        raise ArgumentError(f"inputs must map each name to a Spec, such as sc.Spec(('batch', 3)), not {inputs!r}.")
    if outputs is not None and not ends:
        raise ArgumentError("outputs is empty. Name a value, or pass None for the model's own outputs.")
    graph.require(starts, "inputs")
    only_retypes = set(starts) <= set(specs) & set(graph.inputs)
    if only_retypes:  # the inputs keep their order, and a whole model keeps even those that it never reads
        starts = list(graph.inputs) if outputs is None else []
    if unknown := [name for name in starts if name not in specs and name not in graph.inputs]:
        inferred = infer_specs(graph)
        if untold := [name for name in unknown if name not in inferred]:
            raise ArgumentError(f"the type of {untold[0]!r} is not known. Pass inputs={{{untold[0]!r}: sc.Spec(...)}}.")
        specs |= {name: inferred[name] for name in unknown}
    part = graph.between(starts, ends or graph.outputs)
    # What the file declares for other values held for its own inputs only.
    declared = {name: graph.declared[name] for name in graph.inputs if name in graph.declared}
    declared = declared | specs if isinstance(inputs, Mapping) else graph.declared | specs
    unreadable = {name: kind for name, kind in graph.unreadable.items() if name in part.inputs and name not in specs}
    return replace(part, declared=declared, unreadable=part.unreadable | unreadable)


def _names(given: Inputs, argument: str) -> list[str]:
    names: Any = [] if given is None else list(given) if isinstance(given, Iterable) else None
    if names is None or not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"{argument} must be names of values, not {given!r}.")
    return [given] if isinstance(given, str) else list(dict.fromkeys(names))
