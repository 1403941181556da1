"""The shapes of TensorFlow inputs that declare none. An ONNX input needs one, and its first readers often tell it."""

from secant.interop.graph.source import SourceGraph, SourceNode

KEEP_RANK = frozenset({"Identity", "Cast", "Add", "AddV2", "Sub", "Mul", "RealDiv", "Div", "Greater", "Less"})
CONVOLUTIONS = frozenset({"Conv2D", "_FusedConv2D", "DepthwiseConv2dNative", "FusedDepthwiseConv2dNative", "Conv3D"})
PRODUCTS = frozenset({"MatMul", "_FusedMatMul"})
STEERED = frozenset({"If", "StatelessIf", "While", "StatelessWhile"})  # by single numbers


def input_shape(graph: SourceGraph, name: str) -> list[int | str] | None:
    alike, is_steering = {name}, False
    for node in graph.nodes:
        if node.op in CONVOLUTIONS | PRODUCTS and node.inputs[0] in alike:
            return _read_by(node, graph, name)
        if not alike.isdisjoint(node.reads):
            alike.update(node.outputs if node.op in KEEP_RANK else ())
            is_steering |= node.op in STEERED
    return [] if is_steering else None


def _read_by(node: SourceNode, graph: SourceGraph, name: str) -> list[int | str] | None:
    makers = {output: each for each in graph.nodes for output in each.outputs}
    stored, source = graph.constants | graph.weights, node.inputs[1]
    while source in makers and makers[source].op in ("Identity", "ReadVariableOp"):
        source = makers[source].inputs[0]
    if source not in stored or node.attributes.get("transpose_a"):
        return None
    weight = list(map(int, stored[source].shape))
    shape: list[int | str] = [f"{name}_{axis}" for axis in range(len(weight))]
    is_channels_first = node.attributes.get("data_format", "").startswith("NC")
    shape[1 if is_channels_first else -1] = weight[-1 if node.attributes.get("transpose_b") else -2]
    return shape
