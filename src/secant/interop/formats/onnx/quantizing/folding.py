"""Folding a batch norm, a scale or a bias into the convolution before it, so that one int8 kernel computes both."""

import numpy as np
from onnx import NodeProto

from secant.base.dtypes import float32
from secant.interop.formats.onnx import protos
from secant.interop.formats.onnx.quantizing.editor import Editor, attributes_of, op_of


def fold_into_convolutions(editor: Editor) -> None:
    readers = protos.sole_readers(editor.proto)
    for conv in editor.proto.node:
        weight = editor.weight(conv, 1) if op_of(conv) == "Conv" else None
        if weight is None or weight.dtype != float32:
            continue
        bias = editor.constant(conv.input[2]) if any(conv.input[2:]) else np.zeros(len(weight), float32)
        while bias is not None and (after := readers.get(conv.output[0])):
            if not (affine := _affine(editor, after, conv.output[0], weight)):
                break
            scale, shift = affine
            weight, bias = (weight.T * scale).T.astype(float32), (bias * scale + shift).astype(float32)
            conv.input[1:] = editor.derived(weight, conv.input[1]), editor.file.store(bias)
            conv.output[0], after.output[0] = after.output[0], editor.file.fresh("unused")


def _affine(editor: Editor, node: NodeProto, x: str, filters: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The scale and the shift of each channel, if the node does no more than that to x."""
    op, others = op_of(node), [editor.constant(name) for name in node.input if name != x]
    terms = [term.astype(np.float64) for term in others if term is not None]
    if len(terms) != len(node.input) - 1 or len(node.output) != 1:
        return None
    if op == "BatchNormalization" and node.input[0] == x:
        scale, shift, mean, variance = terms
        scale = scale / np.sqrt(variance + attributes_of(node).get("epsilon", 1e-5))
        return scale, shift - mean * scale
    if op not in ("Add", "Mul") or terms[0].ndim > filters.ndim:
        return None
    shape = (1,) * (filters.ndim - terms[0].ndim) + terms[0].shape
    if terms[0].size not in (1, len(filters)) or shape[1] != terms[0].size:
        return None
    return (terms[0].ravel(), np.zeros(1)) if op == "Mul" else (np.ones(1), terms[0].ravel())
