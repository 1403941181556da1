"""Static int8: each activation has a fixed scale, from its range over the calibration data.

Convolutions, and the ops between them that have int8 kernels, pass uint8 from one to the next, in the QDQ form. A
linear layer rounds its input and gives floats, so a transformer's residuals, norms and softmaxes are not rounded.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from secant.base.dtypes import float32, int8, int32, uint8
from secant.interop.formats.onnx import protos
from secant.interop.formats.onnx.quantizing import calibration
from secant.interop.formats.onnx.quantizing.editor import Editor, attributes_of, op_of
from secant.interop.formats.onnx.quantizing.folding import fold_into_convolutions
from secant.interop.formats.onnx.quantizing.layers import as_linear, int8_rows
from secant.interop.model.model import Model

# Their results are among the numbers of their first input, or between them, so they keep its scale.
MOVES = frozenset({"MaxPool", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Resize", "Slice", "Identity"})
ARITHMETIC = frozenset({"Add", "Mul", "Concat", "AveragePool", "GlobalAveragePool", "Sigmoid", "LeakyRelu"})
LARGEST_BIAS = 2**30  # in steps, which leaves half of int32 for the sum


class Step(NamedTuple):
    scale: np.ndarray
    zero_point: np.ndarray


def quantize(editor: Editor, model: Model, batches: Iterable[object]) -> None:
    fold_into_convolutions(editor)
    protos.prune(editor.proto)
    layers = {node.output[0]: node for node in editor.proto.node if _is_layer(editor, node)}
    results = _rounded_results(editor, layers)
    measured = {*results.values(), *(results.get(node.input[0], node.input[0]) for node in layers.values())}
    if not measured:
        return
    steps = {name: _step(*ends) for name, ends in calibration.ranges(model, sorted(measured), batches).items()}
    steps |= {name: steps[like] for name, like in results.items()}
    readers = protos.sole_readers(editor.proto)
    activations = {name: _activation(editor, node) for name, node in readers.items() if node.output[0] in results}

    def rounded(x: str, name: str) -> str:
        return editor.add("DequantizeLinear", editor.add("QuantizeLinear", x, *steps[name]), *steps[name])

    def rule(editor: Editor, node: NodeProto) -> str | None:
        x, y = [*node.input, ""][0], node.output[0]
        if activations.get(x):  # a range that starts at 0 clips as it does
            result = x
        elif y in layers and (layer := as_linear(editor, node)):
            result = layer.in_int8(editor, editor.add("QuantizeLinear", layer.input(editor), *steps[x]), *steps[x])
        elif y in layers:
            result = _convolution(editor, node, x if x in results else rounded(x, x), steps[x].scale)
        elif y in results:
            result = editor.add_like(node, *node.input)[0]
        else:
            return None
        return rounded(result, y) if y in results else result

    editor.rewrite(rule)


def _is_layer(editor: Editor, node: NodeProto) -> bool:
    if op_of(node) != "Conv":
        return as_linear(editor, node) is not None
    filters, has_fixed_bias = editor.weight(node, 1), all(editor.constant(x) is not None for x in node.input[2:] if x)
    return filters is not None and filters.dtype == float32 and has_fixed_bias


def _rounded_results(editor: Editor, layers: Mapping[str, NodeProto]) -> dict[str, str]:
    """The values that are passed on as uint8, each with the value whose range gives its scale."""
    nodes, readers = editor.proto.node, protos.sole_readers(editor.proto)
    before_layers = {node.input[0] for node in layers.values()}
    for node in reversed(nodes):
        before_layers.update(node.input if before_layers.intersection(node.output) else ())
    results: dict[str, str] = {}
    for node in nodes:
        op, y = op_of(node), node.output[0]
        if op in MOVES and len(node.output) == 1 and node.input[0] in results and y in before_layers:
            if attributes_of(node).get("mode") != b"cubic" and "extrapolation_value" not in attributes_of(node):
                results[y] = results[node.input[0]]
            continue
        is_int8 = op in ARITHMETIC and y in before_layers and all(name in results for name in node.input)
        if is_int8 or (op == "Conv" and y in layers):
            y = readers[y].output[0] if y in readers and _activation(editor, readers[y]) else y
            results[y] = y
    return results


def _activation(editor: Editor, node: NodeProto) -> bool:
    """Whether it is a ReLU, with or without a fixed upper end."""
    if op_of(node) != "Clip" or len(node.input) < 2:
        return op_of(node) == "Relu"
    low, *high = (editor.constant(name) for name in node.input[1:] if name)
    return bool(node.input[1]) and low is not None and low == 0 and all(x is not None and x > 0 for x in high)


def _step(low: float, high: float) -> Step:
    scale = np.array(max((high - low) / 255, np.finfo(float32).eps ** 2), float32)
    return Step(scale, np.array(np.rint(-low / scale), uint8))


def _convolution(editor: Editor, node: NodeProto, x: str, x_scale: np.ndarray) -> str:
    filters, bias = editor.constant(node.input[1]), editor.constant([*node.input, ""][2])
    assert filters is not None
    by_tap = np.moveaxis(filters, 1, -1)  # the order in which the products are summed
    is_depthwise = filters.shape[1] == 1 and attributes_of(node).get("group") == len(filters) > 1
    least_scale = 0 if bias is None else np.abs(bias) / x_scale / LARGEST_BIAS
    values, scale = int8_rows(by_tap.reshape(len(filters), -1), not is_depthwise, least_scale)
    stored = editor.rounded(np.moveaxis(values.reshape(by_tap.shape), -1, 1), node.input[1])
    inputs = [x, editor.add("DequantizeLinear", stored, scale, np.zeros(scale.shape, int8), axis=0)]
    if bias is not None:
        steps = np.rint(bias.astype(np.float64) / (x_scale * scale)).astype(int32)
        inputs.append(editor.add("DequantizeLinear", steps, x_scale * scale, axis=0))
    return editor.add_like(node, *inputs)[0]
