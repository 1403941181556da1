"""A loaded ONNX model as its own file again: the same nodes, with the weights as they are now."""

import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from secant.base.errors import UnsupportedError
from secant.interop.formats.onnx import protos
from secant.interop.formats.onnx.functions import Inliner
from secant.interop.formats.onnx.lora_saving import Saved, for_saving
from secant.interop.formats.onnx.reader import DATA_FIELDS, HEADER_FIELDS, JSON_KEYS, Scope, declared_type, text_of
from secant.interop.graph.source import Contained, SourceGraph, SourceNode, as_json
from secant.interop.graph.template import Template
from secant.interop.io.protobuf import SMALLEST_LEFT_OUT, is_ticket
from secant.interop.model.model import Model
from secant.transforms.spec import Spec

FREE_INITIALIZERS = 4  # the first IR version in which an initializer need not be an input too
_keys = itertools.count()


class Patched(NamedTuple):
    """A model whose large tensors wait in `arrays`, by the location that each claims to have."""

    proto: ModelProto
    arrays: dict[str, np.ndarray]

    def waiting(self) -> list[tuple[TensorProto, np.ndarray]]:
        tensors = [tensor for tensor in protos.all_tensors(self.proto.graph) if tensor.external_data]
        return [(tensor, self.arrays[tensor.external_data[0].value]) for tensor in tensors]

    def put(self, tensor: TensorProto, array: np.ndarray) -> None:
        for field in (*DATA_FIELDS, "data_location"):
            tensor.ClearField(field)
        if array.nbytes < SMALLEST_LEFT_OUT:
            tensor.raw_data = numpy_helper.from_array(array).raw_data
        else:
            tensor.data_location = TensorProto.EXTERNAL
            self.arrays[tensor.external_data.add(key="location", value=f"#{next(_keys)}").value] = array


def patched(model: Model, is_part: bool = False) -> Patched:
    """One that `is_part` of another file has no functions, and no inputs but those that the model takes."""
    graph, template = model._graph, model._graph.template
    assert template is not None
    result, saved = Patched(ModelProto.FromString(template.skeleton.proto), {}), for_saving(graph)
    proto, is_whole = result.proto, template.is_whole(graph) and not is_part
    is_adapted = any(saved.splices.values())
    if proto.functions and (is_adapted or not is_whole or _functions_hold_weights(proto, template)):
        inline(proto, graph.file)
    numbers = template.numbers(saved.value)
    for scope, part in _scoped(proto.graph, ()):
        for name, tensor in _stored(part, scope, template.cells):
            if (scope, name) in numbers and ((scope, name) in template.cells or _is_left_out(tensor)):
                result.put(tensor, numbers[scope, name])
    if not is_whole or any(declared_type(x.type, x.name) != model.inputs.get(x.name) for x in _fed(proto.graph, model)):
        _cut(proto.graph, model)
    if is_adapted or not is_whole:
        proto.ir_version = max(proto.ir_version, FREE_INITIALIZERS)
    if is_adapted:
        _add_adapters(result, proto.graph, graph, saved)
    _require_complete(result, graph.file)
    return result


def _fed(proto: GraphProto, model: Model) -> list[onnx.ValueInfoProto]:
    """The inputs that a caller gives. Old files list their weights too."""
    stored = {tensor.name for tensor in proto.initializer}
    return [info for info in proto.input if info.name in model.inputs or info.name not in stored]


def _is_left_out(tensor: TensorProto) -> bool:
    """Only a function's own tensors are not hollow, since the reader saw copies of them."""
    return tensor.data_location == TensorProto.EXTERNAL or is_ticket(tensor.raw_data)


def _scoped(graph: GraphProto, scope: Scope) -> Iterator[tuple[Scope, GraphProto]]:
    yield scope, graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                yield from _scoped(attribute.g, (*scope, (tuple(node.output), attribute.name)))


def _stored(graph: GraphProto, scope: Scope, weights: Mapping[Any, Any]) -> Iterator[tuple[str, TensorProto]]:
    """A graph's initializers and Constant nodes. A weight that is written as plain numbers becomes a tensor."""
    yield from ((text_of(tensor.name), tensor) for tensor in graph.initializer)
    for node in graph.node:
        if node.op_type == "Constant" and len(node.attribute) == len(node.output) == 1:
            name, attribute = text_of(node.output[0]), node.attribute[0]
            if (scope, name) in weights and not attribute.HasField("t"):
                numbers = np.array(helper.get_attribute_value(attribute), weights[scope, name][0].dtype)
                attribute.CopyFrom(helper.make_attribute("value", numpy_helper.from_array(numbers)))
            if attribute.HasField("t"):
                yield name, attribute.t


def _functions_hold_weights(proto: ModelProto, template: Template) -> bool:
    """A weight in a function is another one for each call, so the calls have to be written out."""
    inside = (protos.all_tensors(GraphProto(node=function.node)) for function in proto.functions)
    places = {
        (scope, name) for scope, part in _scoped(proto.graph, ()) for name, _ in _stored(part, scope, template.cells)
    }
    return not places.issuperset(template.cells) or any(map(_is_left_out, itertools.chain(*inside)))


def inline(proto: ModelProto, label: str) -> None:
    """In the reader's order, so that the values get the names that it gave them."""
    inliner = Inliner(proto.functions, label)

    def expand(graph: GraphProto) -> None:
        nodes = []
        for node in inliner.expanded(graph.node):
            for inner in protos.subgraphs(node):
                expand(inner)
            nodes.append(node)
        protos.refill(graph.node, nodes)

    expand(proto.graph)
    for opset in (opset for function in proto.functions for opset in function.opset_import):
        if all(opset.domain != own.domain for own in proto.opset_import):
            proto.opset_import.append(opset)
    del proto.functions[:]


def _cut(proto: GraphProto, model: Model) -> None:
    """Keep the nodes that the model runs, between its own inputs and outputs."""
    graph = model._graph
    needed = set(graph.names).difference(graph.inputs)
    protos.refill(proto.node, [node for node in proto.node if not needed.isdisjoint(node.output)])
    for node in proto.node:
        node.output[:] = [f"{name} (unused)" if name in graph.inputs else name for name in node.output]
    protos.refill(proto.initializer, [tensor for tensor in proto.initializer if tensor.name in needed])
    own = {info.name: info for info in (*proto.value_info, *proto.output)}
    outputs = [own[name] if spec.dtype is None and name in own else _info(name, spec) for name, spec in _ends(model)]
    protos.refill(proto.output, outputs)
    protos.refill(proto.input, itertools.starmap(_info, model.inputs.items()))
    for field in ("sparse_initializer", "quantization_annotation"):
        proto.ClearField(field)
    for part in protos.all_graphs(proto):
        del part.value_info[:]  # they held for the file's own inputs


def _ends(model: Model) -> Iterator[tuple[str, Spec]]:
    """What the file declares for an inner value is often false, so what secant works out comes first."""
    return ((name, model.values.get(name, spec)) for name, spec in model.outputs.items())


def _info(name: str, spec: Spec) -> onnx.ValueInfoProto:
    if spec.dtype is None:
        return helper.make_empty_tensor_value_info(name)
    code = TensorProto.STRING if spec.dtype.kind == "U" else helper.np_dtype_to_tensor_dtype(spec.dtype)
    kind = helper.make_tensor_type_proto(code, spec.shape)
    for container in reversed(spec.containers if isinstance(spec, Contained) else ()):
        if container == "map":
            keys = TensorProto.STRING if getattr(spec, "key_type", None) is str else TensorProto.INT64
            kind = helper.make_map_type_proto(keys, kind)
        else:
            kind = getattr(helper, f"make_{container}_type_proto")(kind)
    return helper.make_value_info(name, kind)


def _add_adapters(result: Patched, proto: GraphProto, graph: SourceGraph, saved: Saved) -> None:
    """Write the adapters that do not merge as nodes."""
    by_outputs = {name: node for node in graph.nodes for name in node.outputs if name}
    splices, nodes = {splice.replaced.outputs: splice for splice in saved.splices[graph]}, []
    for node in proto.node:
        source = next((by_outputs[name] for name in node.output if name in by_outputs), None)
        for attribute in node.attribute:
            if source and attribute.type == AttributeProto.GRAPH:
                _add_adapters(result, attribute.g, source.attributes[attribute.name], saved)
        if source and (splice := splices.get(source.outputs)):
            node.input[:], node.output[:] = splice.node.inputs, splice.node.outputs
            own = node if splice.node.op == source.op else _node(splice.node)
            nodes += [*map(_node, splice.before), own, *map(_node, splice.after)]
        else:
            nodes.append(node)
    protos.refill(proto.node, nodes)
    for name, array in saved.arrays[graph].items():
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        result.put(proto.initializer.add(name=name, dims=array.shape, data_type=code), array)


def _node(node: SourceNode) -> NodeProto:
    domain, _, op = node.op.rpartition(".")
    return helper.make_node(op, node.inputs, node.outputs, node.name, domain=domain or None, **node.attributes)


def _require_complete(result: Patched, label: str) -> None:
    """The reader takes no numbers from a tensor that it cannot read, which it allows only if nothing needs it."""
    graph = result.proto.graph
    sparse = [part for tensor in graph.sparse_initializer for part in (tensor.values, tensor.indices)]
    for tensor in (*protos.all_tensors(graph), *sparse):
        is_waiting = any(entry.value in result.arrays for entry in tensor.external_data)
        if _is_left_out(tensor) and not is_waiting:
            raise UnsupportedError(
                f"{label} holds the tensor {tensor.name!r}, which secant did not read and so cannot write. "
                "Save a cut of the model that does without it."
            )


def set_metadata(proto: ModelProto, metadata: Mapping[str, Any]) -> None:
    """What is not text is stored as JSON, and one more entry tells the reader so."""
    listed, texts, encoded = {entry.key for entry in proto.metadata_props}, {}, []
    for key, item in metadata.items():
        if key in HEADER_FIELDS and key not in listed and type(item) is type(getattr(proto, key)):
            setattr(proto, key, item)
        else:
            texts[str(key)] = item if isinstance(item, str) else as_json(item)
            encoded += [] if isinstance(item, str) else [str(key)]
    helper.set_model_props(proto, texts | ({JSON_KEYS: json.dumps(encoded)} if encoded else {}))
