"""Dynamic int8: weights are rounded now, and each activation on every call, to the range that it then has."""

from onnx import NodeProto, helper

from secant.base.dtypes import float32, int8
from secant.interop.formats.onnx.quantizing.editor import Editor
from secant.interop.formats.onnx.quantizing.layers import as_linear, as_table, cast, int8_matrix

QUANTIZE = helper.make_node("DynamicQuantizeLinear", [], ["values", "scale", "zero point"])


def linear(editor: Editor, node: NodeProto) -> str | None:
    """In standard ops, which ONNX Runtime fuses into one."""
    if not (layer := as_linear(editor, node)):
        return None
    return layer.in_int8(editor, *editor.add_like(QUANTIZE, layer.input(editor)))


def table(editor: Editor, node: NodeProto) -> str | None:
    """Each row has a scale of its own, and only the rows that are read become floats."""
    if (rows := as_table(editor, node)) is None:
        return None
    stored, scale = int8_matrix(editor, rows, node.input[0], as_columns=False)
    values = cast(editor, editor.add("Gather", stored, node.input[1], name=node.name), int8, float32)
    numbers = editor.add("Mul", values, editor.add("Gather", scale[:, None], node.input[1]))
    return cast(editor, numbers, float32, rows.dtype)
