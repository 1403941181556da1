"""What PyTorch's exporters leave in a file about its weights: which were parameters, and their module paths.

The default exporter writes the graph's signature, each node's modules, and what each folded constant was made from. The
TorchScript exporter names nodes by their modules, and stores parameters as initializers, never as Constant nodes.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from secant.base.dtypes import FLOATS
from secant.interop.formats.onnx.schema import GraphProto, ModelProto
from secant.interop.formats.onnx.tensors import ELEMENT_TYPES
from secant.interop.graph.source import SourceGraph, SourceNode
from secant.nn.module import joined
from secant.nn.provenance import Provenance, Reason

SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
NAME_SCOPES = "pkg.torch.onnx.name_scopes"
FX_NODE = "pkg.torch.onnx.fx_node"
FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"

STORED_INPUT = re.compile(r"^\S+: (PARAMETER|BUFFER|CONSTANT_TENSOR) target='(.*?)'", re.MULTILINE)
QUOTED = re.compile(r"'([^']*)'")  # the items of a Python list of names
LAYER_OPS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "PRelu")  # they take the input, the weight, and maybe a bias
BOUNDING_OPS = ("Exp", "Softplus", "Sigmoid", "Tanh")  # a model applies these to keep a learned scale in its range


def entry(proto: Any, key: str) -> str:
    """An item of a message's metadata, or nothing. Protobuf gives bytes for what is not UTF-8."""
    return next((item.value for item in proto.metadata_props if item.key == key and isinstance(item.value, str)), "")


def _signature(proto: GraphProto) -> dict[str, bool]:
    """The path of each tensor that the source held, and whether it was a parameter."""
    return {path: kind == "PARAMETER" for kind, path in STORED_INPUT.findall(entry(proto, SIGNATURE))}


def _sources(proto: GraphProto, signature: Mapping[str, bool]) -> dict[str, list[str]]:
    """For each value that is one of the source's tensors or was folded, the paths of those that went into it."""
    sources = {}
    for value in (*proto.value_info, *proto.initializer):
        if inputs := QUOTED.findall(entry(value, FOLDED_FROM)):
            sources[value.name] = [name for name in inputs if (name in signature if signature else "." in name)]
    return sources | {path: [path] for path in signature}


def separate_scalars(proto: GraphProto) -> None:
    """Give a literal its own copy again where the exporter merged it with a scalar parameter of the same value.

    Otherwise training a gate that starts at 2 would also change the exponent of every square.
    """
    if not (signature := _signature(proto)):
        return
    sources = _sources(proto, signature)
    for tensor in [tensor for tensor in proto.initializer if not tensor.dims and _is_round(tensor)]:
        if any(signature[path] for path in sources.get(tensor.name, ())):
            readers = [node for node in proto.node if tensor.name in node.input]
            reads_parameter = re.compile(rf"args = .*%(p_|{re.escape(tensor.name)}\b)").search
            others = [node for node in readers if not reads_parameter(entry(node, FX_NODE))]
            if 0 < len(others) < len(readers):
                literal = proto.initializer.add()
                literal.CopyFrom(tensor)
                literal.name = f"{tensor.name} (literal)"
                literal.ClearField("metadata_props")
                for node in others:
                    node.input[:] = [literal.name if name == tensor.name else name for name in node.input]


def _is_round(scalar: Any) -> bool:
    dtype = ELEMENT_TYPES.get(scalar.data_type)
    if dtype not in FLOATS or len(scalar.raw_data) != dtype.itemsize:
        return False
    (number,) = np.frombuffer(scalar.raw_data, dtype)
    return bool(dtype.type(float(f"{float(number):.3g}")) == number)


def provenance(model: ModelProto, graph: SourceGraph) -> dict[str, Provenance]:
    """Of the float constants of `graph`, which was read from `model`."""
    proto, signature = model.graph, _signature(model.graph)
    if not signature and model.producer_name != "pytorch" and not any(node.metadata_props for node in proto.node):
        return {}
    floats = {name: x for name, x in graph.constants.items() if x.dtype in FLOATS}
    sources, readings = _sources(proto, signature), _readings(proto, graph, floats)
    reasons = _reasons(floats, sources, signature) if signature else {}
    initializers = {tensor.name for tensor in proto.initializer}
    has_weights = any(floats[name].ndim for name in initializers & floats.keys())  # a frozen module has none
    if model.producer_name == "pytorch" and has_weights:
        bounded = {node.inputs[0] for node in graph.nodes if node.op in BOUNDING_OPS and node.inputs}
        reasons = dict.fromkeys(bounded & initializers, Reason.TERM) | reasons
        reasons = dict.fromkeys(floats.keys() - initializers - sources.keys(), Reason.BUFFER) | reasons
    for name in (name for name in sources if reasons.get(name) is Reason.BUFFER):
        sources[name] = [path for path in sources[name] if not signature[path]]
    paths = {name: list(_paths(sources.get(name), readings[name], signature)) for name in floats}
    for name in (name for name in floats if reasons.get(name) is Reason.FOLDED):  # a copy of a tied weight
        paths[name] += [path for source in sources[name] for path in paths.get(source, ())]
    return {name: Provenance(reasons.get(name), tuple(dict.fromkeys(paths[name]))) for name in floats}


def _reasons(
    floats: Mapping[str, np.ndarray], sources: Mapping[str, list[str]], signature: Mapping[str, bool]
) -> dict[str, Reason]:
    parameters = {name: [path for path in sources[name] if signature[path]] for name in floats if name in sources}
    # Folding also lists a parameter of which only the shape or the dtype was read, as for the zeros of a missing bias.
    fills = {name for name in parameters if name not in signature and _is_filled(floats[name])}
    held = {path for name, paths in parameters.items() if name not in fills for path in paths}

    def reason(name: str) -> Reason:
        if not parameters[name] or (name in fills and held.issuperset(parameters[name])):
            return Reason.BUFFER
        return Reason.PARAMETER if name in signature else Reason.FOLDED

    return {name: reason(name) for name in parameters}


def _is_filled(array: np.ndarray) -> bool:
    """Whether all its elements are equal. Two of them settle that for nearly every weight."""
    return not array.size or bool(array.flat[0] == array.flat[-1] and np.all(array == array.flat[0]))


def _readings(proto: GraphProto, graph: SourceGraph, names: Iterable[str]) -> dict[str, list[tuple[str, str]]]:
    """For each constant, the path of each module that reads it, and what such a module would call it."""
    wanted = set(names)
    readings: dict[str, list[tuple[str, str]]] = defaultdict(list)
    by_output = {node.output[0]: node for node in proto.node if node.metadata_props and node.output}
    for node in graph.nodes:
        for position, name in enumerate(node.inputs):
            if name in wanted and node.outputs and node.outputs[0] in by_output:
                scopes = QUOTED.findall(entry(by_output[node.outputs[0]], NAME_SCOPES))  # from the root to the op
                readings[name] += [(module, _attribute(node, position)) for module in scopes[-2:-1]]
            elif name in wanted and name.startswith("onnx::") and node.name.startswith("/"):  # TorchScript folded it
                readings[name].append((_module_of(node.name), _attribute(node, position)))
    return readings


def _attribute(node: SourceNode, position: int) -> str:
    return ("weight", "bias")[position - 1] if node.op in LAYER_OPS and position in (1, 2) else node.op


def _module_of(node_name: str) -> str:
    """`/layer1/layer1.0/conv1/Conv` is in `layer1.0.conv1`: an item of a container repeats the container's name."""
    parts = node_name.split("/")[1:-1]
    return ".".join(part for part, inner in zip(parts, [*parts[1:], ""]) if not inner.startswith(f"{part}."))


def _paths(sources: list[str] | None, readings: list[tuple[str, str]], signature: Mapping[str, bool]) -> Iterator[str]:
    if not sources or not signature:
        yield from sources or ()
        yield from (joined(module, attribute) for module, attribute in readings)
        return
    yield from sources
    # A tied weight is stored under one of its paths, and the modules that read it tell the others. A convolution with a
    # batch norm folded into it counts as inside that norm, whose pattern must not freeze the filter.
    for module, attribute in readings:
        if attribute != "weight" or joined(module, "running_mean") not in signature:
            ties = (joined(module, source.rpartition(".")[2]) for source in sources)
            yield from (path for path in ties if signature.get(path))
