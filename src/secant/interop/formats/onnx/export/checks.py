"""Checks that a file makes as it runs. ONNX has no assertion, but every runtime fails on an index out of range."""

from collections.abc import Sequence

from secant.base.dtypes import int64
from secant.base.sizes import Size, same
from secant.compiler.rewriting import made_by
from secant.core.primitive import Primitive
from secant.core.value import ArrayType, Value
from secant.interop.formats.onnx.export.nodes import SEQUENCE, Operator, node, onnx_node, scalar, vector
from secant.primitives.elementwise import select
from secant.primitives.indexing import Complaint, checked, scatter, take


def zeros_or_failure(breaches: Value, label: str) -> Value:
    """The breaches, which are never negative, if all are 0. Otherwise the node of this name fails."""
    return onnx_node(vector([0]), breaches, operator=Operator("Gather", label=label), results=(breaches.type,))[0]


def checked_range(x: Value, low: Size, high: Size, complaint: Complaint) -> Value:
    """Zeros of the shape of x, if its elements are in range."""
    outside = ((x < scalar(low)) | (x > scalar(high))).astype(int64)
    detail = complaint.subject if complaint.about == "condition" else f"the {complaint.about} is out of range"
    return zeros_or_failure(outside, f"check in {complaint.op or complaint.place or 'the function'}: {detail}")


def after(zeros: Sequence[Value], outputs: Sequence[Value]) -> list[Value]:
    """The outputs, of which one now depends on these checks, so that no runtime prunes them."""
    results = list(outputs)
    place = next((i for i, y in enumerate(results) if y.ndim != len(SEQUENCE.shape)), None)
    if zeros and place is not None:
        totals = [node("ReduceL1", each, like=ArrayType((), int64), keepdims=0) for each in zeros]
        results[place] = select(sum(totals[1:], totals[0]).equals(0), results[place], results[place])
    return results


def without_repeated_check(primitive: Primitive, *operands: Value, **params: int) -> Value | None:
    """Gather and ScatterElements check their own indices, from minus the size of the axis up."""
    made = made_by(operands[1], checked) if primitive in (take, scatter) else None
    size = operands[0].shape[params["axis"]] if made else 0
    if made and same(made.params["low"], -size) and same(made.params["high"], size - 1):
        return primitive(operands[0], *made.operands, *operands[2:], **params)
    return None
