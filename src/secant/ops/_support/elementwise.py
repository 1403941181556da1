"""The bodies that elementwise ops share: convert, promote, apply the primitive, deliver."""

from secant.base.dtypes import EXACT, INEXACT
from secant.ops._support.conversion import TensorLike, deliver, promoted, scalar_as
from secant.primitives.elementwise import Elementwise
from secant.tensor import Tensor

_REAL_NUMBERS = (int, float)


def unary(primitive: Elementwise, x: TensorLike, out: Tensor | None) -> Tensor:
    if type(x) is Tensor and (value := x.value).type.dtype in primitive.accepts:
        return deliver(primitive(value), out)
    return deliver(primitive(*promoted({"x": x}, primitive.accepts)), out)


def binary(primitive: Elementwise, x1: TensorLike, x2: TensorLike, out: Tensor | None) -> Tensor:
    if type(x1) is type(x2) is Tensor and x1.dtype is x2.dtype and x1.dtype in primitive.accepts:
        return deliver(primitive(x1.value, x2.value), out)
    if type(x2) in _REAL_NUMBERS and _is_float_for(primitive, x1):
        return deliver(primitive(x1.value, scalar_as(x2, x1.dtype, "x2")), out)
    if type(x1) in _REAL_NUMBERS and _is_float_for(primitive, x2):
        return deliver(primitive(scalar_as(x1, x2.dtype, "x1"), x2.value), out)
    return deliver(primitive(*promoted({"x1": x1, "x2": x2}, primitive.accepts)), out)


def _is_float_for(primitive: Elementwise, x: TensorLike) -> bool:
    return type(x) is Tensor and (dtype := x.dtype) in INEXACT and dtype in primitive.accepts


def rounding(primitive: Elementwise, x: TensorLike, out: Tensor | None) -> Tensor:
    (value,) = promoted({"x": x}, primitive.accepts | EXACT)
    return deliver(value if value.dtype in EXACT else primitive(value), out)
