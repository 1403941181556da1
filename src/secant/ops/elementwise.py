"""Elementwise math."""

from secant.ops.conversion import TensorLike
from secant.ops.definition import op
from secant.ops.families import binary, unary
from secant.primitives import elementwise as primitive
from secant.tensor import Tensor

__all__ = ["add", "reciprocal", "rsqrt", "sqrt", "tan"]


@op(onnx="Add", tensorflow="AddV2")
def add(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 + x2.

    >>> sc.add([1, 2], 10)
    Tensor([11, 12], dtype=int64)
    """
    return binary(primitive.add, x1, x2, out)


@op(onnx="Reciprocal", tensorflow="Reciprocal")
def reciprocal(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """1 / x. Integers become floats first.

    >>> sc.reciprocal([0, 1, 2, 4])
    Tensor([ inf, 1.  , 0.5 , 0.25], dtype=float32)
    """
    return unary(primitive.reciprocal, x, out)


@op(onnx="Sqrt", tensorflow="Sqrt")
def sqrt(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The square root. That of a negative real number is NaN.

    >>> sc.sqrt([4.0, 9.0, -1.0])
    Tensor([ 2.,  3., nan], dtype=float32)
    """
    return unary(primitive.sqrt, x, out)


@op(tensorflow="Rsqrt")
def rsqrt(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """1 / sqrt(x).

    >>> sc.rsqrt([4.0, 16.0, 0.0])
    Tensor([0.5 , 0.25,  inf], dtype=float32)
    """
    return unary(primitive.rsqrt, x, out)


@op(onnx="Tan", tensorflow="Tan")
def tan(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The tangent of an angle in radians.

    >>> print(f"{sc.tan(1.0):.4f}")
    1.5574
    """
    return unary(primitive.tan, x, out)
