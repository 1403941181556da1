"""From a TF.js graph model to a source graph. The model is a GraphDef as JSON, with its constants kept in shards."""

import base64
import json
from dataclasses import replace
from typing import Any

import numpy as np
from google.protobuf import json_format

from secant.base import dtypes
from secant.interop.formats.tensorflow import schema
from secant.interop.formats.tensorflow.conversion import Conversion, spec_of
from secant.interop.formats.tensorflow.functions import Expander
from secant.interop.formats.tensorflow.graphdef import free_old_placeholders, table_initialisers, unread_values
from secant.interop.formats.tensorflow.nodes import TABLES, canonical, maker
from secant.interop.formats.tensorflow.state import State
from secant.interop.formats.tensorflow.tensors import Decoder, dtype_of
from secant.interop.formats.tfjs.weights import HEADER_FIELDS, read_weights, skeleton_of
from secant.interop.graph.source import SourceGraph
from secant.interop.graph.template import with_template
from secant.interop.io.files import ModelFile


def read(file: ModelFile) -> SourceGraph:
    with schema.reading(file, "a TF.js graph model"):
        with file.mapped() as content:
            document = content[:]
        model = json.loads(document, object_hook=_with_base64)
        extra = model.get("userDefinedMetadata") or {}
        signature = extra.get("signature") or model.get("signature") or {}
        manifest = model.get("weightsManifest") or []
        decoder = _Decoder(weights := read_weights(manifest, file))
        proto = _graph(model["modelTopology"])
        setup = _graph(model["modelInitializer"]) if model.get("modelInitializer") else proto
        _require_constants(weights, proto)
        _link_tables(proto, setup, signature, model.get("initializerSignature") or {})
        state, expander = State(setup, decoder, _setup_roots(setup), file), Expander(proto, decoder)
        inputs, outputs = _values(signature.get("inputs")), _values(signature.get("outputs"))
        written = {key: expander.written[maker(value)].attributes for key, value in inputs.items()}
        fed = {inputs[key]: spec_of(key, node["dtype"], node.get("shape")) for key, node in written.items()}
        conversion = Conversion(expander, decoder, [*expander.written], state.stored, fed)
        graph = conversion.graph(file.path.name, inputs, outputs or unread_values(expander, conversion))
        metadata = {name: model[name] for name in HEADER_FIELDS if model.get(name)}
        graph = replace(graph, metadata=metadata | {key: item for key, item in extra.items() if key != "signature"})
        return with_template(graph, skeleton_of(file, document, manifest), weights)


class _Decoder(Decoder):
    """TF.js computes all floats as float32, and stores all integers as int32 whatever type the graph gives them."""

    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        super().__init__()
        self._weights = weights

    def dtype(self, code: int) -> Any:
        dtype = dtype_of(code)
        return dtypes.float32 if isinstance(dtype, np.dtype) and dtype in dtypes.FLOATS else dtype

    def constant(self, node: Any) -> np.ndarray:
        if node.name not in self._weights:
            raise ValueError(f"its weightsManifest lacks the constant {node.name!r}")
        weight, dtype = self._weights[node.name], self.dtype(node.attr["dtype"].type)
        if weight.dtype.kind == "i" and dtype in dtypes.INTEGERS:
            self._weights[node.name] = weight.astype(dtype, copy=False)
        return self._weights[node.name]


def _with_base64(item: dict[str, Any]) -> dict[str, Any]:
    """Early converters wrote an attribute's text as a list of bytes."""
    text = item.get("s")
    if len(item) == 1 and isinstance(text, list) and text and all(type(byte) is int for byte in text):
        return {"s": base64.b64encode(bytes(text)).decode()}
    return item


def _graph(topology: Any) -> Any:
    proto = json_format.ParseDict(topology, schema.new("Graph"), ignore_unknown_fields=True)
    free_old_placeholders(proto)
    for node in [*proto.node, *(node for function in proto.library.function for node in function.node_def)]:
        if node.op == "GatherNd":
            node.attr["decodes"].b = True  # here TF.js changes strings that are not UTF-8
        elif node.op == "CropAndResize":
            node.attr["exact"].b = True
    return proto


def _require_constants(weights: dict[str, np.ndarray], proto: Any) -> None:
    """TF.js would take a weight for the result of the node of its name. One that names no node changes nothing."""
    for node in proto.node:
        if node.name in weights and node.op != "Const":
            raise ValueError(f"its weightsManifest lists {node.name!r}, which is a {node.op} and no constant")


def _setup_roots(setup: Any) -> list[str]:
    return [*table_initialisers(setup), *(node.name for node in setup.node if node.op.endswith("PartitionedCall"))]


def _values(infos: Any) -> dict[str, str]:
    """A key may be a name such as "Identity:0". An input with a resourceId is a table, which no caller passes."""
    named = {key: info for key, info in (infos or {}).items() if info.get("resourceId") is None}
    return {key.removesuffix(":0"): canonical(info.get("name", key)) for key, info in named.items()}


def _link_tables(proto: Any, setup: Any, signature: Any, setup_signature: Any) -> None:
    """Put each table that the initialiser makes in place of the placeholder that stands for it."""
    tables = {node.name: node for node in setup.node if node.op in TABLES}
    copies = {node.name: maker(node.input[0]) for node in setup.node if node.op == "Identity"}
    made = {info.get("resourceId"): maker(info["name"]) for info in setup_signature.get("outputs", {}).values()}
    inputs = (signature.get("inputs") or {}).values()
    names = {maker(info["name"]): made[info["resourceId"]] for info in inputs if info.get("resourceId") is not None}
    for table in tables.values():  # TF.js knows a table by its node's name
        table.attr["shared_name"].s = table.name.encode()
    for node in proto.node:
        name = names.get(node.name, node.name)
        for _ in copies:
            if name not in copies:
                break
            name = copies[name]
        if name in tables and node is not tables[name] and (node.op in TABLES or node.op == "Placeholder"):
            node.op = tables[name].op
            for key in list(tables[name].attr):
                node.attr[key].CopyFrom(tables[name].attr[key])
