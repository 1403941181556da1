"""Bitwise operations on integers and bools."""

from secant.ops._support.conversion import TensorLike
from secant.ops._support.definition import op
from secant.ops._support.elementwise import binary, unary
from secant.primitives import elementwise as primitive
from secant.tensor import Tensor

__all__ = ["bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor"]


@op(onnx="BitwiseAnd", tensorflow="BitwiseAnd")
def bitwise_and(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 & x2.

    >>> sc.bitwise_and([12, 3], 10)
    Tensor([8, 2], dtype=int64)
    """
    return binary(primitive.bitwise_and, x1, x2, out)


@op(onnx="BitwiseOr", tensorflow="BitwiseOr")
def bitwise_or(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 | x2.

    >>> sc.bitwise_or([12, 3], 10)
    Tensor([14, 11], dtype=int64)
    """
    return binary(primitive.bitwise_or, x1, x2, out)


@op(onnx="BitwiseXor", tensorflow="BitwiseXor")
def bitwise_xor(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 ^ x2.

    >>> sc.bitwise_xor([12, 3], 10)
    Tensor([6, 9], dtype=int64)
    """
    return binary(primitive.bitwise_xor, x1, x2, out)


@op(onnx="BitwiseNot", tensorflow="Invert")
def bitwise_invert(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """~x.

    >>> sc.bitwise_invert([0, 5])
    Tensor([-1, -6], dtype=int64)
    """
    return unary(primitive.bitwise_invert, x, out)


@op(tensorflow="LeftShift")
def bitwise_left_shift(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 << x2. A shift past the width gives 0.

    >>> sc.bitwise_left_shift(1, [3, 64])
    Tensor([8, 0], dtype=int64)
    """
    return binary(primitive.bitwise_left_shift, x1, x2, out)


@op(tensorflow="RightShift")
def bitwise_right_shift(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 >> x2, which keeps the sign. A shift past the width gives 0 or -1.

    >>> sc.bitwise_right_shift(-8, [1, 64])
    Tensor([-4, -1], dtype=int64)
    """
    return binary(primitive.bitwise_right_shift, x1, x2, out)
