"""Trigonometric and hyperbolic functions, and converting angles."""

import math

from secant.base.dtypes import FLOATS
from secant.composites.precision import widened
from secant.core.value import Value
from secant.ops._support.conversion import TensorLike, deliver, promoted
from secant.ops._support.definition import op
from secant.ops._support.elementwise import binary, unary
from secant.primitives import elementwise as primitive
from secant.tensor import Tensor

__all__ = [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cos",
    "cosh",
    "deg2rad",
    "rad2deg",
    "sin",
    "sinh",
    "tan",
    "tanh",
]


@op(onnx="Sin", tensorflow="Sin")
def sin(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The sine of an angle in radians.

    >>> print(f"{sc.sin(1.0):.4f}")
    0.8415
    """
    return unary(primitive.sin, x, out)


@op(onnx="Cos", tensorflow="Cos")
def cos(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The cosine of an angle in radians.

    >>> print(f"{sc.cos(1.0):.4f}")
    0.5403
    """
    return unary(primitive.cos, x, out)


@op(onnx="Tan", tensorflow="Tan")
def tan(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The tangent of an angle in radians.

    >>> print(f"{sc.tan(1.0):.4f}")
    1.5574
    """
    return unary(primitive.tan, x, out)


@op(onnx="Asin", tensorflow="Asin")
def asin(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The inverse sine, from -π/2 to π/2.

    >>> print(f"{sc.asin(0.5):.4f}")
    0.5236
    """
    return unary(primitive.asin, x, out)


@op(onnx="Acos", tensorflow="Acos")
def acos(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The inverse cosine, from 0 to π.

    >>> print(f"{sc.acos(0.5):.4f}")
    1.0472
    """
    return unary(primitive.acos, x, out)


@op(onnx="Atan", tensorflow="Atan")
def atan(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The inverse tangent, from -π/2 to π/2.

    >>> print(f"{sc.atan(1.0):.4f}")
    0.7854
    """
    return unary(primitive.atan, x, out)


@op(tensorflow="Atan2")
def atan2(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The angle of the point (x, y) = (x2, x1), from -π to π.

    >>> print(f"{sc.atan2(1.0, -1.0):.4f}")
    2.3562
    """
    return binary(primitive.atan2, x1, x2, out)


@op(onnx="Sinh", tensorflow="Sinh")
def sinh(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic sine.

    >>> print(f"{sc.sinh(1.0):.4f}")
    1.1752
    """
    return unary(primitive.sinh, x, out)


@op(onnx="Cosh", tensorflow="Cosh")
def cosh(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic cosine.

    >>> print(f"{sc.cosh(1.0):.4f}")
    1.5431
    """
    return unary(primitive.cosh, x, out)


@op(onnx="Tanh", tensorflow="Tanh")
def tanh(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic tangent.

    >>> print(f"{sc.tanh(1.0):.4f}")
    0.7616
    """
    return unary(primitive.tanh, x, out)


@op(onnx="Asinh", tensorflow="Asinh")
def asinh(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic sine.

    >>> print(f"{sc.asinh(1.0):.4f}")
    0.8814
    """
    return unary(primitive.asinh, x, out)


@op(onnx="Acosh", tensorflow="Acosh")
def acosh(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic cosine.

    >>> print(f"{sc.acosh(2.0):.4f}")
    1.3170
    """
    return unary(primitive.acosh, x, out)


@op(onnx="Atanh", tensorflow="Atanh")
def atanh(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic tangent.

    >>> print(f"{sc.atanh(0.5):.4f}")
    0.5493
    """
    return unary(primitive.atanh, x, out)


def _scaled(x: TensorLike, factor: float) -> Value:
    (value,) = promoted({"x": x}, FLOATS)
    return (widened(value) * factor).astype(value.dtype)


@op()
def deg2rad(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Degrees as radians.

    >>> print(f"{sc.deg2rad(180):.4f}")
    3.1416
    """
    return deliver(_scaled(x, math.pi / 180), out)


@op()
def rad2deg(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Radians as degrees.

    >>> sc.rad2deg(sc.pi)
    Tensor(180., dtype=float32)
    """
    return deliver(_scaled(x, 180 / math.pi), out)
