"""Model: a source graph as a compiled Module."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from secant.base.dtypes import FLOATS
from secant.base.errors import ArgumentError, SecantError
from secant.core.backend import backend_of
from secant.core.tracing import running
from secant.core.value import ArrayType, Concrete
from secant.interop.graph import analysis
from secant.interop.graph.editing import edited
from secant.interop.graph.softmax_outputs import logits_of_outputs
from secant.interop.graph.source import SourceGraph, Unknown
from secant.interop.graph.template import following_weights
from secant.interop.model import adapters
from secant.interop.model.inputs import by_name, conformed
from secant.interop.model.modes import Revision, Specializations
from secant.interop.model.tied_weights import transposed_copies
from secant.interop.runtime.export_scope import current_exporter
from secant.interop.runtime.interpreter import Runner
from secant.interop.runtime.shape_inference import infer_specs
from secant.interop.runtime.stage_values import is_numeric
from secant.nn.adapter import Site
from secant.nn.logits_check import mark_softmax
from secant.nn.module import Module, joined
from secant.nn.provenance import Provenance, Reason
from secant.ops._support.conversion import value_of
from secant.primitives.movement import on_device
from secant.tensor import Buffer, Parameter, Tensor, wrap
from secant.transforms.spec import Spec

if TYPE_CHECKING:
    from secant.language.tokenizer import Tokenizer
    from secant.transforms.precompiling import Sizes

Inputs: TypeAlias = str | Sequence[str] | Mapping[str, Spec] | None
Outputs: TypeAlias = str | Sequence[str] | None

DESCRIPTIONS = ("inputs", "outputs", "values", "labels", "metadata")  # attributes that are long, and hold no weights


class Model(Module):
    """A model from a file, as `sc.load` gives it. Call it with a dict, by position or by keyword; it returns a dict.

    inputs, outputs: the Spec of each, by name
    values:          the same for every value of the graph whose type can be told
    logits:          for each output that is a softmax's, the name of the value before it
    labels:          for each output whose classes the file names, the list of those names
    metadata:        what else the file says
    """

    def __init__(self, graph: SourceGraph, device: str, inputs: Inputs = None, outputs: Outputs = None) -> None:
        starts = _renamed(inputs, graph.aliases) if isinstance(inputs, Mapping) else _own(inputs, "inputs", graph)
        shown = _names(outputs, "outputs")
        part = _part(graph, starts, None if outputs is None else list(map(graph.output_named, shown)))
        analysis.require_supported(part)
        part = _with_weights(part, device)
        self._output_names = shown or [graph.shown_as.get(name, name) for name in part.outputs]  # as the user has them
        self._own_outputs = own = {name: graph.output_named(name) for name in self._output_names}
        self._ignored = frozenset({*graph.inputs, *graph.defaults} - {*part.inputs})  # a cut takes the whole's dict
        self.inputs = {name: part.declared[name] for name in part.inputs}
        self.device, self.metadata, self.training = device, dict(graph.metadata), False
        logits = logits_of_outputs(part)
        self.logits = {shown: logits[name] for shown, name in own.items() if name in logits}
        self.labels = {shown: list(graph.labels[name]) for shown, name in own.items() if name in graph.labels}
        self._specializations = Specializations(part, device, Revision())

    def forward(self, /, *positional: Any, **keywords: Any) -> dict[str, Any]:
        specializations, training = self._specializations, self.training
        repeats = None if running else specializations.repeats
        if repeats and (outputs := repeats.run(training, positional, keywords)):
            return _marked(outputs, logits) if (logits := self.logits) else outputs
        specs, device, graph = self.inputs, self.device, specializations.graph
        if graph.aliases:
            positional = tuple(_renamed(x, graph.aliases) if isinstance(x, Mapping) else x for x in positional)
            keywords = _renamed(keywords, graph.aliases)
        overridden = _among(graph.defaults, positional, keywords) if graph.defaults else ()
        if overridden:
            specs = specs | {name: graph.defaults[name] for name in overridden}
        try:
            given = by_name(specs, self._ignored, positional, keywords)
            arguments = [conformed(given[name], name, spec, device) for name, spec in specs.items()]
        except SecantError as error:
            error.op = graph.file
            raise
        if running and (exporter := current_exporter()):
            exporter.note_call(self)
        runner = specializations.runner(training, overridden)
        results = dict(zip(graph.outputs, runner(*arguments)))
        if repeats and not overridden:
            repeats.learn(training, arguments, runner, self._own_outputs)
        outputs = {shown: _fresh(results[name], device) for shown, name in self._own_outputs.items()}
        return _marked(outputs, self.logits)

    def precompile(self, inputs: Mapping[str, Any] | None = None, *, sizes: Sizes | None = None) -> Self:
        """Compile now for every size of the inputs, so that no later call waits, not even for a batch of 1.

        The model runs on made-up inputs, with each dynamic dimension at a typical size and at 1. `sizes` gives other
        sizes to try, by a dimension's name. `inputs` gives examples or Specs in the place of some declared inputs.
        """
        from secant.interop.model.made_up_inputs import run_at_every_size

        if not isinstance(inputs, Mapping | None):
            raise ArgumentError(f"precompile: inputs must be a dict of examples or Specs by name, not {inputs!r:.60}.")
        state = [x for _, x in self.members() if isinstance(x, Buffer)]
        run_at_every_size(self, self.inputs | _renamed(inputs or {}, self._graph.aliases), sizes, state)
        return self

    @property
    def _graph(self) -> SourceGraph:
        return self._specializations.graph

    @property
    def _runner(self) -> Runner:
        return self._specializations.runner(self.training)

    @property
    def trace_count(self) -> int:
        """How often the model's stages have been traced, other than inside an enclosing jit."""
        return sum(stage.trace_count for stage in self._specializations.stages)

    @property
    def trace_reasons(self) -> list[str]:
        """Why, for the latest of those times."""
        return [reason for stage in self._specializations.stages for reason in stage.trace_reasons]

    @functools.cached_property
    def values(self) -> dict[str, Spec]:
        return _Specs(infer_specs(self._graph), self._graph.aliases)

    @functools.cached_property
    def outputs(self) -> dict[str, Spec]:
        graph, own = self._graph, self._own_outputs
        return {shown: graph.declared.get(name) or self.values.get(name) or Unknown() for shown, name in own.items()}

    @functools.cached_property
    def tokenizer(self) -> Tokenizer | None:
        """A language model's, from the files that were beside its own."""
        hooks = self._graph.dialect.decoder
        return hooks.tokenizer(self._graph) if hooks else None

    @functools.cached_property
    def generation_config(self) -> dict[str, object]:
        """The settings that `sc.generate` uses unless it is given others, with transformers' keys."""
        hooks = self._graph.dialect.decoder
        return hooks.generation_config(self._graph) if hooks else {}

    def cut(self, inputs: Inputs = None, outputs: Outputs = None) -> Model:
        """The model between any values, sharing its weights and adapters. The arguments are those of `sc.load`."""
        part = Model(self._graph, self.device, inputs, outputs)
        part._ignored |= self._ignored
        part.training, part._specializations = (
            self.training,
            Specializations(part._graph, self.device, self._specializations.revision),
        )
        return part

    def to_device(self, device: str) -> Self:
        moved = super().to_device(device)
        if moved.device != device:
            moved.device, moved._specializations = (
                device,
                Specializations(moved._graph, device, moved._specializations.revision),
            )
        return moved

    def members(self) -> Iterable[tuple[str, Any]]:
        stored = [item for part in self._graph.all_graphs() for item in part.weights.items()]
        factors = {joined(name, role) for name, weight in stored if weight.adapter for role in weight.adapter.factors()}
        weights: dict[str, Any] = {}
        for name, weight in stored:
            # Two branches may use one name, and a file may hold an earlier adapter under the names of the new one.
            while name in factors or weights.setdefault(name, weight) is not weight:
                name += "'"
        return [*weights.items(), *((name, item) for name, item in super().members() if name not in DESCRIPTIONS)]

    def aliases(self) -> Mapping[str, Iterable[str]]:
        readers = analysis.readers_of_weights(self._graph)
        for name, weight in self.members():
            if isinstance(weight, Tensor) and weight.provenance:
                readers[name] = [name, *weight.provenance.paths, *readers.get(name, ())]
                if weight.adapter:  # what finds a weight finds its adapter
                    names = [*readers[name], *filter(None, weight.adapter.readers)]
                    for role in weight.adapter.factors():
                        readers[joined(name, role)] = [*names, *(joined(x, role) for x in weight.provenance.paths)]
        return readers

    def adapter_sites(self) -> Iterable[Site]:
        """Where `nn.lora` can put an adapter."""
        return adapters.sites(self._graph, self._specializations.revision)

    def unfreeze(self, *patterns: str) -> Self:
        """As for any Module. A float weight that was not taken for a parameter becomes one if it is named in full."""
        names = _names(patterns, "the arguments of unfreeze")
        stored = (item for part in self._graph.all_graphs() for item in part.weights.items())
        named = {id(x): x for name, x in stored if not {name, *x.provenance.paths}.isdisjoint(names)}
        for buffer in named.values():
            if isinstance(buffer, Buffer) and buffer.dtype in FLOATS:
                parameter = wrap(buffer.value, Parameter)
                parameter.provenance = buffer.provenance._replace(reason=Reason.UNFROZEN)
                parameter.adapter = buffer.adapter
                self._specializations.revision.replace_weight(buffer, parameter)  # in this model's cuts too
        return super().unfreeze(*patterns)

    def __repr__(self) -> str:
        return f"Model({self._graph.file!r}, inputs={list(self.inputs)}, outputs={self._output_names})"


class _Specs(dict[str, Spec]):
    """Specs by name, which also answer to the other spellings of a name, such as "x:0" for "x"."""

    def __init__(self, specs: Mapping[str, Spec], aliases: Mapping[str, str]) -> None:
        super().__init__(specs)
        self._aliases = aliases

    def __getitem__(self, name: str) -> Spec:
        return super().__getitem__(self._aliases.get(name, name))

    def __contains__(self, name: Any) -> bool:
        return super().__contains__(self._aliases.get(name, name))

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(self._aliases.get(name, name), default)


def _among(names: Mapping[str, Any], positional: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[str, ...]:
    """Those of the names that a call passes."""
    passed = positional[0] if len(positional) == 1 and isinstance(positional[0], Mapping) else {}
    return tuple(sorted(name for name in {*passed, *keywords} if name in names))


def _marked(outputs: dict[str, Any], logits: Mapping[str, str]) -> dict[str, Any]:
    for name, before in logits.items():
        mark_softmax(outputs[name], f"Train on the value before it: model.cut(outputs={before!r}).")
    return outputs


def _fresh(output: Any, device: str) -> Any:
    """A new cell or array, since an output may be a weight, a constant or an input itself."""
    if type(output) is Tensor and output.device == device:
        return wrap(output.value)
    if isinstance(output, list):
        return [item if type(item) is dict else _fresh(item, device) for item in output]
    if is_numeric(output):
        return wrap(on_device(value_of(output, "an output"), device))
    return output.copy() if isinstance(output, np.ndarray) else output


def _renamed(named: Mapping[str, Any], aliases: Mapping[str, str]) -> dict[str, Any]:
    renamed = {aliases.get(name, name): item for name, item in named.items()}
    if len(renamed) < len(named):
        twice = Counter(aliases.get(name, name) for name in named).most_common(1)[0][0]
        raise ArgumentError(f"the input {twice!r} is given twice, under two spellings of its name. Leave one out.")
    return renamed


def _own(given: Inputs, argument: str, graph: SourceGraph) -> list[str] | None:
    return None if given is None else [graph.aliases.get(name, name) for name in _names(given, argument)]


def _with_weights(graph: SourceGraph, device: str) -> SourceGraph:
    """The graph with each weight's numbers in a cell, and nowhere else."""
    reasons = analysis.weight_reasons(graph)

    def converted(part: SourceGraph) -> SourceGraph:
        constants, weights = dict(part.constants), dict(part.weights)
        for name, reason in reasons[part].items():
            array = np.require(constants.pop(name), requirements=["C", "A"])
            value = Concrete(ArrayType(array.shape, array.dtype), backend_of[device].upload(array), device)
            weight = weights[name] = wrap(value, Parameter if reason.makes_parameter else Buffer)
            weight.provenance = Provenance(reason, part.provenance[name].paths if name in part.provenance else ())
            if reason is Reason.FROZEN:
                weight.frozen = True
        for copy, source in transposed_copies(part, reasons[part]).items():
            weights[copy].provenance = weights[copy].provenance._replace(tied_to=weights[source])
        return replace(part, constants=constants, weights=weights, provenance={})

    return following_weights(graph, edited(graph, converted))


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
    defaults = {name: graph.defaults[name] for name in part.names if name in graph.defaults and name not in part.inputs}
    return replace(part, declared=declared, defaults=defaults, unreadable=part.unreadable | unreadable)


def _names(given: Inputs, argument: str) -> list[str]:
    names = [] if given is None else list(given) if isinstance(given, Iterable) else None
    if names is None or not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"{argument} must be names of values, not {given!r}.")
    return [given] if isinstance(given, str) else list(dict.fromkeys(names))
