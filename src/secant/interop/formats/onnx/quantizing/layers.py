"""What the schemes share: a MatMul or a Gemm as a linear layer, an embedding table, and int8 weights."""

from typing import NamedTuple

import numpy as np
from onnx import NodeProto, helper

from secant.base.dtypes import DType, float32, int8, int32
from secant.interop.formats.onnx.quantizing.editor import Editor, Operand, attributes_of, fingerprint, op_of

SMALLEST_TABLE = 1024  # elements. A smaller one costs little, and all tokens may read the same row of it
LARGEST_PAIR = 128  # of two int8 weights, so that their products with 255 sum to no more than int16 holds


class Linear(NamedTuple):
    """x @ rows.T + bias, where x is transposed first if `is_x_transposed`."""

    name: str  # the node's
    x: str
    rows: np.ndarray
    weight: str  # the name that the node read
    bias: str = ""
    is_x_transposed: bool = False

    def input(self, editor: Editor) -> str:
        x = editor.add("Transpose", self.x) if self.is_x_transposed else self.x
        return cast(editor, x, self.rows.dtype, float32)

    def output(self, editor: Editor, product: str) -> str:
        product = cast(editor, product, float32, self.rows.dtype)
        return editor.add("Add", product, self.bias) if self.bias else product

    def in_int8(self, editor: Editor, x: str, scale: Operand, zero_point: Operand) -> str:
        """The output, from the quantized input. In the QDQ form, ONNX Runtime would often multiply floats."""
        weight, weight_scale = int8_matrix(editor, self.rows, self.weight, as_columns=True)
        sums = cast(editor, editor.add("MatMulInteger", x, weight, zero_point, name=self.name), int32, float32)
        return self.output(editor, editor.add("Mul", sums, editor.add("Mul", scale, weight_scale)))


def as_linear(editor: Editor, node: NodeProto) -> Linear | None:
    weight = editor.weight(node, 1) if op_of(node) in ("MatMul", "Gemm") else None
    if weight is None or weight.ndim != 2:
        return None
    attributes, (x, name, bias) = attributes_of(node), [*node.input, ""][:3]
    rows = weight if attributes.get("transB") else weight.T
    alpha, beta = attributes.get("alpha", 1), attributes.get("beta", 1)
    if bias and beta != 1:
        bias = editor.add("Mul", bias, np.array(beta, weight.dtype))
    rows = rows if alpha == 1 else rows * weight.dtype.type(alpha)
    return Linear(node.name, x, rows, name, bias, bool(attributes.get("transA")))


def as_table(editor: Editor, node: NodeProto) -> np.ndarray | None:
    """The embedding table from which a Gather takes rows."""
    is_lookup = op_of(node) == "Gather" and attributes_of(node).get("axis", 0) == 0
    table = editor.weight(node, 0) if is_lookup else None
    is_table = table is not None and table.ndim == 2 and table.size >= SMALLEST_TABLE
    return table if is_table and editor.is_learned(node.input[0]) else None


def cast(editor: Editor, x: str, own: DType, wanted: DType) -> str:
    return x if own == wanted else editor.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(wanted))


def int8_rows(rows: np.ndarray, is_paired: bool, least_scale: np.ndarray | float = 0) -> tuple[np.ndarray, np.ndarray]:
    """Symmetric int8 values, and a scale for each index of all axes but the last.

    On x86 without VNNI, ONNX Runtime adds each two neighbouring products in int16, and saturates. With `is_paired`, no
    such sum can overflow. That costs less than half a bit, where its own `reduce_range` costs a whole one.
    """
    rows = rows.astype(float32, copy=False)
    scale = np.maximum(np.abs(rows).max(-1) / 127, least_scale, dtype=float32)
    if is_paired:
        pairs = np.abs(rows[..., :-1:2] + rows[..., 1::2]).max(-1, initial=0)
        scale = np.maximum(scale, pairs / np.float32(LARGEST_PAIR - 0.01))  # each of two roundings adds at most a half
    scale = np.where(scale < np.finfo(float32).tiny, np.float32(1), scale)
    return np.rint(rows / scale[..., None]).astype(int8), scale


def int8_matrix(editor: Editor, rows: np.ndarray, name: str, as_columns: bool) -> tuple[str, np.ndarray]:
    """The values of a linear layer's weight as columns, or of a table as rows, and their scales.

    A table that is also a model's head shares the head's values, so the layers must come first.
    """

    def store() -> tuple[str, np.ndarray, bool]:
        values, scale = int8_rows(rows, is_paired=as_columns)
        return editor.rounded(values.T if as_columns else values, name), scale, as_columns

    values, scale, is_columns = editor.file.once(("int8", fingerprint(rows)), store)
    return values if is_columns == as_columns else editor.add("Transpose", values), scale
