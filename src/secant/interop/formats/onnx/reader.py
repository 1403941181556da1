"""From an ONNX file to a source graph. Nothing that it returns holds on to the protobuf."""

import functools
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from secant.base.errors import ModelError
from secant.interop.formats.onnx.dialect import DIALECT
from secant.interop.formats.onnx.functions import Inliner
from secant.interop.formats.onnx.narrow import spec_of
from secant.interop.formats.onnx.provenance import with_provenance
from secant.interop.formats.onnx.pytorch import separate_scalars
from secant.interop.formats.onnx.schema import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto
from secant.interop.formats.onnx.tensors import ELEMENT_TYPES, read_tensor, type_name
from secant.interop.graph.decoders import IDS, LOGITS
from secant.interop.graph.source import Contained, SourceGraph, SourceNode
from secant.interop.graph.template import with_template
from secant.interop.io.files import ModelFile
from secant.interop.io.protobuf import SMALLEST_LEFT_OUT, parse
from secant.transforms.spec import Spec

HEADER_FIELDS = ("producer_name", "producer_version", "domain", "model_version", "doc_string")
ML_DOMAIN = "ai.onnx.ml"
JSON_KEYS = "secant.json_keys"  # the entry of the metadata that lists those which are JSON

# The attributes by which a Constant node gives plain numbers.
LITERALS = {"value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64}
DATA_FIELDS = ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data", "external_data")

# Where a subgraph lies: for each node around it, that node's outputs and the attribute's name
Scope = tuple[tuple[tuple[str, ...], str], ...]


class Skeleton(NamedTuple):
    """An ONNX file whose large tensors are hollow: they are marked as external, but name no file."""

    proto: bytes
    has_external_data: bool


def read(file: ModelFile) -> SourceGraph:
    try:
        model = parse(ModelProto(), file)
    except (DecodeError, UnicodeDecodeError) as error:
        raise ModelError(f"{file.label} is cut off or damaged, or is not an ONNX model: it does not parse.") from error
    versions = {_domain(opset.domain): opset.version for opset in model.opset_import}
    for part, is_there in (("graph with outputs", model.graph.output), ("opset version", versions)):
        if not is_there:
            raise ModelError(f"{file.label} is cut off or damaged, or is not an ONNX model: it has no {part}.")
    imported = {_domain(opset.domain): opset.version for f in model.functions for opset in f.opset_import}
    reader = _Reader(file, imported | versions, Inliner(model.functions, file.label))
    separate_scalars(model.graph)
    graph = with_provenance(reader.graph(model.graph, ()), model)
    if undefined := graph.captured:
        raise ModelError(f"{file.label} is damaged: it reads the value {undefined[0]!r}, which nothing defines.")
    if _may_be_decoder(graph):
        from secant.interop.formats.onnx.side_files import read_side_files

        graph = replace(graph, side_files=read_side_files(file))
    skeleton = Skeleton(model.SerializeToString(), reader.has_external_data)
    return with_template(replace(graph, metadata=_metadata(model)), skeleton, reader.arrays)


def _may_be_decoder(graph: SourceGraph) -> bool:
    """Whether it gives logits for each token. For other models, no further file is read or downloaded."""
    shape = graph.declared[LOGITS].shape if LOGITS in graph.declared else None
    return IDS in graph.inputs and LOGITS in graph.outputs and (shape is None or len(shape) == 3)


def _metadata(model: ModelProto) -> dict[str, Any]:
    header = {name: text_of(getattr(model, name)) for name in HEADER_FIELDS if getattr(model, name)}
    entries = {text_of(entry.key): text_of(entry.value) for entry in model.metadata_props}
    with suppress(ValueError, LookupError, TypeError, RecursionError):  # another tool may have edited them
        entries |= {key: json.loads(entries[key]) for key in json.loads(entries.pop(JSON_KEYS, "[]"))}
    return header | entries


def text_of(text: Any) -> Any:
    """Protobuf gives bytes for an attribute's text, and for any other that is not UTF-8."""
    return text.decode(errors="backslashreplace") if isinstance(text, bytes) else text


def _domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else text_of(domain)


class _Reader:
    def __init__(self, file: ModelFile, versions: dict[str, int], inliner: Inliner) -> None:
        self._file, self._versions, self._inliner = file, versions, inliner
        self.arrays: dict[tuple[Scope, str], np.ndarray] = {}
        self.has_external_data = False
        self._digests: dict[Path, str] = {}
        self._attribute_readers: dict[int, Callable[[AttributeProto], Any]] = {
            AttributeProto.FLOAT: lambda attribute: attribute.f,
            AttributeProto.INT: lambda attribute: attribute.i,
            AttributeProto.STRING: lambda attribute: text_of(attribute.s),
            AttributeProto.FLOATS: lambda attribute: tuple(attribute.floats),
            AttributeProto.INTS: lambda attribute: tuple(attribute.ints),
            AttributeProto.STRINGS: lambda attribute: tuple(map(functools.cache(text_of), attribute.strings)),
        }

    def graph(self, proto: GraphProto, scope: Scope) -> SourceGraph:
        stored = {text_of(tensor.name): self._tensor(tensor, text_of(tensor.name)) for tensor in proto.initializer}
        stored |= {text_of(sparse.values.name): "sparse tensor" for sparse in proto.sparse_initializer}
        nodes = []
        for node in (self._node(written, scope) for written in self._inliner.expanded(proto.node)):
            if node.op != "Constant":
                nodes.append(node)
            elif len(node.outputs) != 1 or len(node.attributes) != 1 or node.outputs[0] in stored:
                raise ModelError(f"in {self._file.label}, {node} must have one attribute and one new output.")
            else:
                stored[node.outputs[0]] = _constant(*next(iter(node.attributes.items())))
        self.arrays |= {(scope, name): array for name, array in stored.items() if isinstance(array, np.ndarray)}
        # An input that is also stored has a default. Old files list all their weights so.
        inputs = tuple(dict.fromkeys(name for info in proto.input if (name := text_of(info.name)) not in stored))
        types = {
            text_of(info.name): declared_type(info.type, text_of(info.name))
            for info in (*proto.value_info, *proto.output, *proto.input)
        }
        listed = {text_of(info.name) for info in proto.input}
        contents = stored | {name: types[name] for name in inputs}
        return SourceGraph(
            dialect=DIALECT,
            file=self._file.path.name,
            inputs=inputs,
            outputs=tuple(text_of(info.name) for info in proto.output),
            nodes=tuple(nodes),
            constants={name: array for name, array in stored.items() if isinstance(array, np.ndarray)},
            declared={name: spec for name, spec in types.items() if isinstance(spec, Spec)},
            unreadable={name: kind for name, kind in contents.items() if isinstance(kind, str)},
            defaults={name: spec for name in stored if name in listed and isinstance(spec := types[name], Spec)},
        ).in_order()

    def _node(self, proto: NodeProto, scope: Scope) -> SourceNode:
        domain, op, outputs = _domain(proto.domain), text_of(proto.op_type), tuple(map(text_of, proto.output))
        name = text_of(proto.name) or next(filter(None, outputs), "")
        attributes = {text_of(item.name): self._attribute(item, proto, name, scope) for item in proto.attribute}
        if not domain and domain not in self._versions:  # what its ops mean depends on that
            raise ModelError(f"{self._file.label} is damaged: it uses {op}, but has no opset version of ONNX.")
        op, version = f"{domain}.{op}" if domain else op, self._versions.get(domain, 1)
        return SourceNode(name, op, version, tuple(map(text_of, proto.input)), outputs, attributes)

    def _attribute(self, proto: AttributeProto, node: NodeProto, name: str, scope: Scope) -> Any:
        if proto.type == AttributeProto.GRAPH:
            # Protobuf has already limited how deeply these nest.
            inner = self.graph(proto.g, (*scope, (tuple(node.output), proto.name)))
            # Its inputs need no declared type, since the op passes them.
            return replace(inner, unreadable={k: kind for k, kind in inner.unreadable.items() if k not in inner.inputs})
        if proto.type == AttributeProto.TENSOR:
            content = self._tensor(proto.t, name)
            # An attribute is no weight, so its numbers stay in the skeleton.
            if node.op_type != "Constant" and is_hollow(proto.t) and isinstance(content, np.ndarray):
                from onnx import numpy_helper

                proto.t.CopyFrom(numpy_helper.from_array(content, proto.t.name))
            return content
        if node.domain == ML_DOMAIN and proto.type in (AttributeProto.FLOATS, AttributeProto.INTS):
            # A forest's lists have millions of numbers.
            return np.array(proto.ints, np.int64) if proto.type == AttributeProto.INTS else np.array(proto.floats, "f")
        reader = self._attribute_readers.get(proto.type)
        return reader(proto) if reader else AttributeProto.AttributeType.Name(proto.type).lower()

    def _tensor(self, proto: TensorProto, name: str) -> np.ndarray | str:
        """Its numbers, or the name of its type if secant has none such. That matters only if the value is needed."""
        if proto.data_type not in ELEMENT_TYPES:
            return type_name(proto.data_type)
        array = read_tensor(proto, name, self._file, self._digests)
        is_external = proto.data_location == TensorProto.EXTERNAL
        self.has_external_data |= is_external
        if (is_external or array.nbytes >= SMALLEST_LEFT_OUT) and proto.data_type != TensorProto.STRING:
            for field in DATA_FIELDS:
                proto.ClearField(field)
            proto.data_location = TensorProto.EXTERNAL
        return array


def is_hollow(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL and not tensor.external_data


def _constant(attribute: str, content: Any) -> np.ndarray | str:
    if attribute in LITERALS and np.asarray(content).dtype.kind in "if":
        return np.array(content, LITERALS[attribute])
    if attribute in ("value_string", "value_strings") and np.asarray(content).dtype.kind == "U":
        return np.array(content)
    if attribute == "value" and isinstance(content, np.ndarray | str):
        return content
    return attribute.removeprefix("value_")


def declared_type(proto: TypeProto, name: str) -> Spec | str:
    """A value's Spec, or the name of its type if that is no tensor of secant's."""
    kind, tensor = proto.WhichOneof("value"), proto.tensor_type
    if kind in ("sequence_type", "optional_type"):
        inner = declared_type(getattr(proto, kind).elem_type, name)
        return Contained(kind.removesuffix("_type"), inner) if isinstance(inner, Spec) else inner
    if kind == "map_type":
        inner, key_type = declared_type(proto.map_type.value_type, name), proto.map_type.key_type
        return Contained("map", inner, str if key_type == TensorProto.STRING else int) if type(inner) is Spec else "map"
    if kind != "tensor_type":
        return (kind or "undefined").removesuffix("_type")
    if tensor.elem_type not in ELEMENT_TYPES:
        return type_name(tensor.elem_type)
    shape: list[int | str] = []
    for axis, size in enumerate(tensor.shape.dim):
        if size.HasField("dim_value") and size.dim_value >= 0:
            shape.append(size.dim_value)
        else:  # -1, "?" and nothing all mean a dynamic dimension that is like no other
            shape.append(text_of(size.dim_param) if size.dim_param not in ("", "?") else f"{name}_{axis}")
    return spec_of(shape if tensor.HasField("shape") else None, ELEMENT_TYPES[tensor.elem_type])
