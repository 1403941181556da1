"""Loaded ONNX models inside an exported Module. They keep their own nodes, with quantized ops and control flow.

The trace holds one placeholder for each call. In the finished file, the model's nodes take its place.
"""

import itertools
from collections.abc import Collection, Mapping
from contextvars import Context
from dataclasses import replace
from typing import Any, TypeGuard

import onnx.version_converter
from onnx import GraphProto, ModelProto, NodeProto, helper

from secant.core.tracing import this_thread
from secant.core.value import ArrayType
from secant.interop.formats.onnx import protos
from secant.interop.formats.onnx.export import lookups
from secant.interop.formats.onnx.export.data_dependent import typed
from secant.interop.formats.onnx.export.nodes import OPSETS, Operator, onnx_node
from secant.interop.formats.onnx.export.source_graphs import trace_for_export
from secant.interop.formats.onnx.patching import FREE_INITIALIZERS, Patched, patched
from secant.interop.formats.onnx.reader import Skeleton
from secant.interop.graph.source import Unknown
from secant.interop.model.model import Model
from secant.interop.runtime.interpreter import Runner, Values
from secant.interop.runtime.shape_inference import infer_specs
from secant.nn.module import Module, joined
from secant.tensor import Tensor, wrap
from secant.transforms.spec import Spec

PLACEHOLDERS = "secant.embedded"  # their domain
LEAST_OPSET = 17  # in which most of what surrounds a model can be written


def is_onnx(module: Any) -> TypeGuard[Model]:
    template = module._graph.template if isinstance(module, Model) else None
    return template is not None and isinstance(template.skeleton, Skeleton)


def opset_of(proto: ModelProto) -> int | None:
    return next((opset.version for opset in proto.opset_import if opset.domain in ("", "ai.onnx")), None)


def at_opset(own: Patched, opset: int | None) -> Patched | None:
    """None if ONNX's converter does not know how to restate one of the nodes."""
    if opset is None or opset_of(own.proto) in (opset, None):
        return own
    if opset not in OPSETS or own.proto.functions:
        return None
    try:
        proto = onnx.version_converter.convert_version(own.proto, opset)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError):
        return None
    proto.ir_version = max(proto.ir_version, helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True))
    return Patched(proto, own.arrays)


class EmbeddedModels:
    """The Exporter of one trace. It embeds the given ONNX models, and traces any other model node by node."""

    def __init__(self, models: Mapping[str, Model], opset: int | None) -> None:
        """`models` are by their names in the Module. Without an opset, theirs is taken."""
        self._models = {name: model for name, model in models.items() if is_onnx(model)}
        own = {name: patched(model, is_part=True) for name, model in self._models.items()}
        newest = max((opset_of(each.proto) or 0 for each in own.values()), default=None)
        self.opset = opset if opset is not None or newest is None else min(max(newest, LEAST_OPSET), OPSETS[-1])
        self.called: list[Model] = []  # every loaded model that the trace has called, in order
        self.hides_sizes = False  # whether a result has a size that the trace cannot relate to others
        self._files = {name: moved for name, each in own.items() if (moved := at_opset(each, self.opset))}

    def note_call(self, model: Module) -> None:
        assert isinstance(model, Model)
        self.called.append(model)

    def trace_graph(self, runner: Runner, values: Values) -> None:
        if not self._place(runner, values):
            trace_for_export(runner, values)

    looked_up = staticmethod(lookups.looked_up)

    def _place(self, runner: Runner, values: Values) -> bool:
        """Trace a placeholder for this call of a model, unless it has to be traced node by node."""
        graph, staging = runner.graph, this_thread.staging
        name = next((name for name in self._files if self._models[name]._graph.template is graph.template), None)
        if name is None:
            return False
        model, inputs = self._models[name], [values[name] for name in graph.inputs]
        if (
            model.training
            or list(graph.inputs) != list(model.inputs)
            or not all(isinstance(x, Tensor) for x in inputs)
            or any(x.value.interpreter not in (None, staging) for x in (*inputs, *graph.weights.values()))  # grad, vmap
        ):
            return False
        specs = _results(model, inputs)
        if not all(spec.shape is not None and spec.is_tensor for spec in specs):
            return False
        sizes = {repr(size): size for x in inputs for size in x.shape}
        shapes = [[sizes.get(size) if isinstance(size, str) else size for size in spec.shape or ()] for spec in specs]
        self.hides_sizes |= any(size is None for shape in shapes for size in shape)
        operator = Operator("Model", (("name", name),), domain=PLACEHOLDERS)

        def call(types: list[ArrayType]) -> Any:
            return onnx_node(*(x.value for x in inputs), operator=operator, results=tuple(types))

        results = typed(call, shapes, [spec.dtype for spec in specs])
        values.update(zip(graph.outputs, map(wrap, results)))
        return True

    def insert_into(self, file: Patched, taken: Collection[str]) -> None:
        """Replace the placeholders. `taken` are the names of initializers that the file will get later."""
        main = file.proto.graph
        names = _Names({*taken, *_values_of(main)})
        stored: dict[str, dict[str, str]] = {}  # the initializers of each model, which its calls share
        for graph in list(protos.all_graphs(main))[::-1]:
            nodes = []
            for node in graph.node:
                if node.domain != PLACEHOLDERS:
                    nodes.append(node)
                    continue
                name = node.attribute[0].s.decode()
                if name not in stored:
                    stored[name] = self._share(name, file, names)
                nodes += _nodes_of(self._files[name].proto.graph, node, name, stored[name], names)
            protos.refill(graph.node, nodes)
        protos.refill(file.proto.opset_import, [x for x in file.proto.opset_import if x.domain != PLACEHOLDERS])

    def _share(self, name: str, file: Patched, names: "_Names") -> dict[str, str]:
        own, proto = self._files[name], file.proto
        renamed = {tensor.name: names.new(joined(name, tensor.name)) for tensor in own.proto.graph.initializer}
        for tensor in own.proto.graph.initializer:
            proto.graph.initializer.append(tensor)
            proto.graph.initializer[-1].name = renamed[tensor.name]
        file.arrays.update(own.arrays)
        domains = {"ai.onnx", *(opset.domain for opset in proto.opset_import)}
        proto.opset_import.extend(opset for opset in own.proto.opset_import if opset.domain not in domains)
        proto.ir_version = max(proto.ir_version, own.proto.ir_version, FREE_INITIALIZERS)
        return renamed


def _results(model: Model, inputs: list[Tensor]) -> list[Spec]:
    """The types of a model's outputs for these inputs. An input's symbolic size is spelt as its `repr`."""
    graph = model._graph
    shapes = [[size if isinstance(size, int) else repr(size) for size in x.shape] for x in inputs]
    given = {name: Spec(shape, x.dtype) for name, shape, x in zip(graph.inputs, shapes, inputs)}
    known = Context().run(infer_specs, replace(graph, declared=given))  # a trace of its own, which is not for a file
    # The file's own word counts only where a trace cannot tell. Its names of sizes are not the Module's.
    declared = {name: spec for name in graph.outputs if (spec := graph.declared.get(name)) and spec.is_tensor}
    loose = {
        name: Spec(x.shape and [n if isinstance(n, int) else "?" for n in x.shape], x.dtype)
        for name, x in declared.items()
    }
    return [known.get(name) or loose.get(name) or Unknown() for name in graph.outputs]


class _Names(set[str]):
    def new(self, wanted: str) -> str:
        spellings = itertools.chain([wanted], (f"{wanted}#{number}" for number in itertools.count(2)))
        self.add(name := next(name for name in spellings if name not in self))
        return name


def _values_of(main: GraphProto) -> set[str]:
    graphs = list(protos.all_graphs(main))
    names = {name for graph in graphs for node in graph.node for name in (node.name, *node.output)}
    return names | {item.name for graph in graphs for item in (*graph.input, *graph.initializer)}


def _nodes_of(own: GraphProto, call: NodeProto, prefix: str, stored: dict[str, str], names: _Names) -> list[NodeProto]:
    """A model's nodes for one call, with the names that the Module gives its weights."""
    graph = GraphProto(node=own.node, output=own.output)
    renamed = stored | dict(zip((info.name for info in own.input), call.input))

    def new_name(name: str) -> str:
        return renamed.get(name) or renamed.setdefault(name, names.new(joined(prefix, name)))

    protos.rename(graph, new_name)
    for node in graph.node:
        node.name = node.name and names.new(joined(prefix, node.name.removeprefix("/") if prefix else node.name))
    ends = [helper.make_node("Identity", [info.name], [name]) for info, name in zip(graph.output, call.output)]
    return [*graph.node, *ends]
