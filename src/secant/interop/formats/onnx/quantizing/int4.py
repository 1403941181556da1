"""Weight-only int4, in groups with zero points: ONNX Runtime's MatMulNBits and GatherBlockQuantized."""

import numpy as np
from onnx import NodeProto

from secant.base.dtypes import float32
from secant.interop.common.rounding import rounded_with_zero_points
from secant.interop.formats.onnx.quantizing.editor import MICROSOFT, Editor, fingerprint
from secant.interop.formats.onnx.quantizing.layers import as_linear, as_table, cast
from secant.quantization.packing import pack_bits

BITS, GROUP_SIZE = 4, 32
INT8_ACTIVATIONS = 4  # the accuracy_level that allows them, and with them the fastest kernels


def linear(editor: Editor, node: NodeProto) -> str | None:
    layer = as_linear(editor, node)
    if not layer or layer.rows.shape[1] < GROUP_SIZE // 2:  # the padding would outweigh it
        return None
    outputs, inputs = layer.rows.shape
    product = editor.add(
        f"{MICROSOFT}.MatMulNBits",
        layer.input(editor),
        *_stored(editor, layer.rows, layer.weight),
        name=layer.name,
        K=inputs,
        N=outputs,
        bits=BITS,
        block_size=GROUP_SIZE,
        accuracy_level=INT8_ACTIVATIONS,
    )
    return layer.output(editor, product)


def table(editor: Editor, node: NodeProto) -> str | None:
    if (rows := as_table(editor, node)) is None or rows.shape[1] % GROUP_SIZE:
        return None
    values, scale, zero_point = _stored(editor, rows, node.input[0])
    values = editor.add("Reshape", values, np.array([len(rows), -1], np.int64))  # a tied head has the same bytes
    op = f"{MICROSOFT}.GatherBlockQuantized"
    numbers = editor.add(op, values, node.input[1], scale, zero_point, name=node.name, block_size=GROUP_SIZE)
    return cast(editor, numbers, float32, rows.dtype)


def _stored(editor: Editor, rows: np.ndarray, name: str) -> tuple[str, np.ndarray, np.ndarray]:
    """The packed values (rows, groups, bytes), the scales (rows, groups) and the packed zero points."""

    def store() -> tuple[str, np.ndarray, np.ndarray]:
        padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % GROUP_SIZE)))
        found = rounded_with_zero_points(padded.reshape(-1, GROUP_SIZE), BITS)
        values, scale, zero_point = (array.reshape(len(rows), -1) for array in found)
        packed = pack_bits(values, BITS, GROUP_SIZE).reshape(*scale.shape, -1)
        return editor.rounded(packed, name), scale, pack_bits(zero_point, BITS, 8 // BITS)

    return editor.file.once(("int4", fingerprint(rows)), store)
