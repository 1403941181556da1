"""From a Module to an ONNX file: its inputs, its mode, its metadata, and which way it is written."""

import copy
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from onnx import ModelProto

from secant.base.atomic import writable_path
from secant.base.dtypes import FLOATS, float32, int64
from secant.base.errors import ArgumentError, ShapeError, TraceError, UnsupportedError
from secant.interop.formats.onnx.export.building import built_model
from secant.interop.formats.onnx.export.draws import SEEDING_OP
from secant.interop.formats.onnx.export.embedded_models import EmbeddedModels, at_opset, is_onnx
from secant.interop.formats.onnx.export.files import write_model
from secant.interop.formats.onnx.export.naming import with_names
from secant.interop.formats.onnx.patching import Patched, patched, set_metadata
from secant.interop.formats.onnx.provenance import record
from secant.interop.model.model import Model
from secant.language.decoder import Decoder
from secant.language.weights import Matrix
from secant.nn import Dropout
from secant.nn.layers.containers import Sequential
from secant.nn.module import Module, joined
from secant.nn.provenance import Provenance, Reason
from secant.nn.references import refers_to_weights
from secant.ops._support.arguments import as_int
from secant.tensor import Parameter
from secant.transforms.spec import Spec

Built: TypeAlias = tuple[ModelProto, dict[str, np.ndarray]]

UNNAMED = re.compile(r"(constant|weight)_\d+")  # how a trace stores what is none of the Module's weights


def write_module(module: Module, path: Path, inputs: Any, outputs: str | Sequence[str] | None, opset: Any) -> None:
    writable_path(path)
    opset = None if opset is None else as_int(opset, "opset")
    with _evaluating(module):
        if isinstance(module, Model):
            module, inputs, outputs = _narrowed(module, inputs, outputs)
        if is_onnx(module) and inputs is outputs is None and (own := at_opset(patched(module), opset)):
            set_metadata(own.proto, module.metadata)
            weights = _provenance(module)
            if any(x.reason in (Reason.PARAMETER, Reason.FOLDED, Reason.UNFROZEN) for x in weights.values()):
                record(own.proto.graph, weights)  # other reasons are found again from the nodes
            assert module._graph.template
            is_external = module._graph.template.skeleton.has_external_data
            write_model(own.proto, {}, path, placed=own.waiting(), is_external=is_external)
        else:
            module = _merged(module)
            specs = _inferred_inputs(module) if inputs is None else inputs
            write_traced(module, path, specs, outputs, opset, is_inferred=inputs is None)


@contextmanager
def _evaluating(module: Module) -> Iterator[None]:
    training = [member for _, member in module._walk() if isinstance(member, Module) and member.training]
    try:
        module.eval()
        yield
    finally:
        for member in training:
            member.training = True


def _merged(module: Module) -> Module:
    """A copy with LoRA's adapters merged into their weights. A loaded ONNX model keeps its adapters, as nodes, and so
    do quantized weights and a language model's narrow ones, which would round them away."""
    members = [member for _, member in module._walk()]
    if not any(getattr(weight, "adapter", None) for weight in module.named_weights().values()):
        return module
    # Weights are copied without their numbers, and a user's other objects, such as a tokenizer, not at all.
    foreign = [x for x in members if not (isinstance(x, Module | dict | list | tuple) or _is_secants(x))]
    duplicate = copy.deepcopy(module, {id(x): x for x in foreign if not refers_to_weights(x)})
    kept = {id(w) for _, member in duplicate._walk() if is_onnx(member) for w in member.named_weights().values()}
    matrices = (member.base for _, member in duplicate._walk() if isinstance(member, Matrix))
    kept.update(id(weight) for weight in matrices if weight.dtype != float32)
    kept.update(id(weight) for weight in duplicate.named_weights().values() if weight.dtype not in FLOATS)
    kept.update(map(id, members))  # a weight that the copy shares is still the user's
    for name, weight in duplicate.named_weights().items():
        if weight.adapter and id(weight) not in kept:
            total, weight.adapter = weight.adapter.added_to(weight), None
            weight.assign(total.value, name)
    return duplicate


def _is_secants(member: Any) -> bool:
    return type(member).__module__.startswith("secant.")


def _narrowed(model: Model, inputs: Any, outputs: Any) -> tuple[Model, Any, Any]:
    """Cut the model where `inputs` or `outputs` name its own values. Other names are passed on, to rename its ends."""
    graph = model._graph
    known = {*graph.names, *graph.aliases, *graph.shown_as.values()}
    names = [outputs] if isinstance(outputs, str) else outputs
    has_specs = isinstance(inputs, Mapping) and all(isinstance(spec, Spec) for spec in inputs.values())
    starts = inputs if has_specs and known.issuperset(inputs) else None
    ends = names if isinstance(names, list | tuple) and all(isinstance(x, str) and x in known for x in names) else None
    if not starts and not ends:
        return model, inputs, outputs
    part = model.cut(starts, ends or model._output_names)
    part.metadata = model.metadata
    return part, None if starts else inputs, None if ends else outputs


def write_traced(
    f: Callable[..., Any], path: Any, inputs: Any, outputs: Any, opset: Any, is_inferred: bool = False
) -> None:
    """Write a function or a Module as it is traced, in whichever mode it is. Inferred inputs are a model's."""
    writable_path(path)
    owner = getattr(f, "__self__", f)  # a Module's method reads its weights
    members = dict(owner._walk()) if isinstance(owner, Module) else {}
    models = {name: member for name, member in members.items() if isinstance(member, Model)}
    for model in models.values():
        _refuse_text(model)
    weights = owner.named_weights() if isinstance(owner, Module) else None
    is_renamed = isinstance(f, Model) and isinstance(inputs, Mapping) and not set(inputs) & set(f.inputs)
    specs, function = with_names((lambda *tensors: f(*tensors)) if is_renamed else f, inputs, outputs)
    opset = None if opset is None else as_int(opset, "opset")

    def built(embedded: EmbeddedModels) -> Built:
        ties_sizes = is_inferred or isinstance(f, Model)
        return built_model(
            function,
            specs,
            embedded,
            opset=embedded.opset,
            weights=weights,
            ties_sizes=ties_sizes,
            takes_text=bool(models),
        )

    embedded, (proto, tensors) = _first_that_builds(built, models, opset)
    if any(node.op_type == SEEDING_OP for node in proto.graph.node):
        _refuse_dropout(members)
    result = Patched(proto, {})
    embedded.insert_into(result, taken=tensors)
    holders = [*reversed(models.values()), members.get("")]
    found = [own for holder in holders if isinstance(own := getattr(holder, "metadata", None), Mapping)]
    entries = [(key, item) for own in found for key, item in own.items()]
    set_metadata(proto, {key: item for key, item in entries if key not in ("producer_name", "producer_version")})
    if isinstance(owner, Module):
        constants = {name: Provenance(Reason.BUFFER) for name in tensors if UNNAMED.fullmatch(name)}
        record(proto.graph, constants | _provenance(owner))
    write_model(proto, tensors, path, placed=result.waiting())


def _provenance(module: Module) -> dict[str, Provenance]:
    """Of each weight, with the paths by which this Module's patterns find it. What `freeze` did is not kept."""
    models = [(name, x) for name, x in module.named_modules().items() if isinstance(x, Model)]
    prefixes = {id(weight): name for name, model in reversed(models) for weight in model.named_weights().values()}
    found = {}
    for name, weight in module.named_weights().items():
        is_parameter = isinstance(weight, Parameter)
        reason, paths, _ = weight.provenance or Provenance(Reason.PARAMETER if is_parameter else Reason.BUFFER)
        if reason is Reason.FROZEN and not weight.frozen:
            reason = Reason.PARAMETER
        found[name] = Provenance(reason, tuple(joined(prefixes.get(id(weight), ""), path) for path in paths))
    return found


def _first_that_builds(
    built: Callable[[EmbeddedModels], Built], models: dict[str, Model], opset: int | None
) -> tuple[EmbeddedModels, Built]:
    """A Module's own ONNX models keep their nodes. So do others that are called, if they branch or defy a trace."""

    def is_new(model: Model) -> bool:
        return is_onnx(model) and all(model is not known for known in models.values())

    while True:
        embedded = EmbeddedModels(models, opset)
        try:
            result = built(embedded)
            new = next((x for x in embedded.called if is_new(x) and len(x._graph.all_graphs()) > 1), None)
            if new is None:
                return embedded, result
        except (ShapeError, TraceError, UnsupportedError) as error:
            new = next(filter(is_new, reversed(embedded.called)), None)
            if new is None and embedded.hides_sizes and not isinstance(error, UnsupportedError):
                embedded = EmbeddedModels({}, opset)  # a trace knows how they follow from the inputs
                return embedded, built(embedded)
            if new is None:
                raise
        models = models | {f"{Path(new._graph.file).stem}_{len(models)}": new}


def _refuse_dropout(members: Mapping[str, Any]) -> None:
    """A file whose results are random because its Module was left in training mode is nearly always a mistake."""
    for name, member in members.items():
        if isinstance(member, Dropout | Model) and member.training:
            raise UnsupportedError(
                f"{name or type(member).__name__!r} is in training mode, so the file's dropout would draw random "
                "numbers. Put the Module in eval() mode. If that is meant, export a function that calls it."
            )


def _refuse_text(model: Model) -> None:
    """Tracing would fail too, but this error names the ops that the user has to cut away."""
    graph, roles = model._graph, model._graph.dialect.roles
    texts = [name for name, spec in model.inputs.items() if spec.dtype.kind == "U"]
    ops = {node.op for node in graph.nodes_matching(roles.text)} - {
        node.op for node in graph.nodes_matching(roles.lookups)
    }
    if texts and ops:
        raise UnsupportedError(
            f"{graph.file} takes strings as {texts[0]!r}, and secant has no ONNX form for these ops on them: "
            f"{', '.join(sorted(ops))}. Cut the model where it has numbers, with inputs=."
        )


def _with_shapes(model: Model) -> dict[str, Spec]:
    """The model's inputs. An ONNX input needs a shape, so the dialect is asked for those that declare none."""
    graph, inputs = model._graph, dict(model.inputs)
    for name, spec in model.inputs.items():
        if spec.shape is None and spec.is_tensor and graph.dialect.input_shape:
            inputs[name] = Spec(graph.dialect.input_shape(graph, name), spec.dtype)
    return inputs


def _inferred_inputs(module: Any) -> dict[str, Spec]:
    """Those of the loaded model that the Module starts with."""
    while isinstance(module, Sequential) and len(module):
        module = module[0]
    if isinstance(module, Model):
        return _with_shapes(module)
    if isinstance(module, Decoder):
        return {"input_ids": Spec(("batch", "tokens"), int64)}
    parameters = inspect.signature(module.forward if isinstance(module, Module) else module).parameters
    if not parameters:
        return {}
    members = module._walk() if isinstance(module, Module) else ()
    first = next((member for _, member in members if isinstance(member, Model)), None)
    if first is None:
        raise ArgumentError(
            f"nothing tells what this {type(module).__name__} takes, since it does not start with a loaded model. "
            "Describe each argument, as in inputs={'x': sc.Spec(('batch', 3), sc.float32)}."
        )
    inputs = _with_shapes(first)
    if parameters.keys() <= inputs.keys():
        return {name: inputs[name] for name in parameters}
    if len(parameters) == len(inputs) > 1 and len(set(inputs.values())) == 1:
        # Nothing tells which is which, so they keep the Module's own names.
        return dict(zip(parameters, inputs.values()))
    return inputs
