"""A loaded ONNX model inside a traced Module keeps its own nodes, quantized and contrib ops and control flow included.

The trace holds one placeholder for each call. In the finished file, the model's nodes take its place.
"""

import itertools
from collections.abc import Collection, Mapping
from typing import Any, TypeGuard

import onnx.version_converter
from onnx import GraphProto, ModelProto, NodeProto, helper

from secant.base.sizes import Size
from secant.core.tracing import this_thread
from secant.core.value import ArrayType
from secant.interop.conversion.late import typed
from secant.interop.interpreter import Runner, Values
from secant.interop.model import Model
from secant.interop.onnx import protos
from secant.interop.onnx.patching import FREE_INITIALIZERS, Patched, patched
from secant.interop.onnx.writing.nodes import OPSETS, Operator, onnx_node
from secant.interop.recognition import Format
from secant.nn.module import joined
from secant.tensor import Tensor, wrap

PLACEHOLDERS = "secant.graft"  # their domain
LEAST_OPSET = 17  # in which most of what surrounds a model can be written


def is_onnx(module: Any) -> TypeGuard[Model]:
    original = module._graph.original if isinstance(module, Model) else None
    return original is not None and original.format is Format.ONNX


def _opset_of(proto: ModelProto) -> int | None:
    return next((opset.version for opset in proto.opset_import if opset.domain in ("", "ai.onnx")), None)


def at_opset(own: Patched, opset: int | None) -> Patched | None:
    """None if ONNX's converter does not know how to restate one of the nodes."""
    if opset is None or _opset_of(own.proto) in (opset, None):
        return own
    if opset not in OPSETS or own.proto.functions:
        return None
    try:
        proto = onnx.version_converter.convert_version(own.proto, opset)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError):
        return None
    proto.ir_version = max(proto.ir_version, helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True))
    return Patched(proto, own.arrays)


class Grafts:
    def __init__(self, models: Mapping[str, Model], opset: int | None) -> None:
        """`models` are by their names in the Module. Without an opset, theirs is taken."""
        self._models = {name: model for name, model in models.items() if is_onnx(model)}
        own = {name: patched(model, is_part=True) for name, model in self._models.items()}
        newest = max((_opset_of(each.proto) or 0 for each in own.values()), default=None)
        self.opset = opset if opset is not None or newest is None else min(max(newest, LEAST_OPSET), OPSETS[-1])
        self._files = {name: moved for name, each in own.items() if (moved := at_opset(each, self.opset))}

    def place(self, runner: Runner, values: Values) -> bool:
        """Trace a placeholder for this call of a model, unless it has to be traced node by node."""
        graph, staging = runner.graph, this_thread.staging
        name = next((name for name in self._files if self._models[name]._graph.original is graph.original), None)
        if name is None:
            return False
        model, inputs = self._models[name], [values[name] for name in graph.inputs]
        specs: list[Any] = [model.values.get(output) for output in graph.outputs]
        if (
            model.training
            or list(graph.inputs) != list(model.inputs)
            or not all(spec and spec.is_tensor and spec.shape is not None for spec in specs)
            or not all(isinstance(x, Tensor) for x in inputs)
            or any(x.value.interpreter not in (None, staging) for x in (*inputs, *graph.weights.values()))  # grad, vmap
        ):
            return False
        sizes: dict[Any, Size] = {}
        for x, spec in zip(inputs, model.inputs.values()):
            sizes |= {label: size for label, size in zip(spec.shape or (), x.shape) if isinstance(label, str)}
        shapes = [[sizes.get(size) if isinstance(size, str) else size for size in spec.shape] for spec in specs]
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
        node.name = node.name and names.new(joined(prefix, node.name))
    ends = [helper.make_node("Identity", [info.name], [name]) for info, name in zip(graph.output, call.output)]
    return [*graph.node, *ends]
