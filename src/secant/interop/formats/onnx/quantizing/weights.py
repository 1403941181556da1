"""Weights that are only stored narrow. ONNX Runtime widens them once, as it loads the file, and computes in floats.

That is faster there than ConvInteger or float16 arithmetic on a CPU, and it rounds no activation.
"""

import numpy as np
from onnx import NodeProto

from secant.base.dtypes import float16, float32, int8
from secant.interop.formats.onnx.quantizing.editor import Editor, op_of
from secant.interop.formats.onnx.quantizing.layers import SMALLEST_TABLE, cast, int8_rows

SMALLEST_HALVED = 64  # elements. The Cast of a smaller weight takes more room than it saves
FLOAT16_ERROR = 2**-10  # of a weight's largest number. Rounding loses half of that, unless the range does not fit

# By op: the places of its weights, and the axis along which each has its scales
WEIGHTS = {
    "Conv": ((1,), 0),
    "ConvTranspose": ((1,), 1),
    "MatMul": ((0, 1), -1),
    "Gemm": ((0, 1), -1),
    "Einsum": ((0, 1), -1),
    "RNN": ((1, 2), 1),
    "GRU": ((1, 2), 1),
    "LSTM": ((1, 2), 1),
    "com.microsoft.Attention": ((1,), -1),
    "com.microsoft.EmbedLayerNormalization": ((2, 3), 0),
    "com.microsoft.FusedConv": ((1,), 0),
    "com.microsoft.FusedGemm": ((1,), -1),
    "com.microsoft.FusedMatMul": ((1,), -1),
}


def store_as_int8(editor: Editor, node: NodeProto) -> None:
    places, axis = WEIGHTS.get(op_of(node), ((), 0))
    for place in places[: len(node.input)]:
        weight = editor.weight(node, place) if editor.is_learned(node.input[place]) else None
        if weight is None or weight.ndim < 2 or weight.size < SMALLEST_TABLE:
            continue
        moved = np.moveaxis(weight, axis, 0)
        values, scale = int8_rows(moved.reshape(len(moved), -1), is_paired=False)
        values = np.moveaxis(values.reshape(moved.shape), 0, axis)
        scale = np.moveaxis(scale.reshape(-1, *[1] * (weight.ndim - 1)), 0, axis)
        # ONNX Runtime would run a DequantizeLinear on every call.
        numbers = editor.add("Mul", cast(editor, editor.rounded(values, node.input[place]), int8, float32), scale)
        node.input[place] = cast(editor, numbers, float32, weight.dtype)


def store_as_float16(editor: Editor, node: NodeProto) -> None:
    for place, name in enumerate(node.input):
        weight = editor.weight(node, place) if name in editor.sources(name) and editor.is_learned(name) else None
        if weight is None or weight.itemsize <= float16.itemsize or weight.size < SMALLEST_HALVED:
            continue
        with np.errstate(over="ignore"):
            halved = weight.astype(float16)
        if np.abs(halved - weight).max() <= FLOAT16_ERROR * np.abs(weight).max():
            node.input[place] = cast(editor, editor.rounded(halved, name), float16, weight.dtype)
