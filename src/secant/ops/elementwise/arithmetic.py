"""Arithmetic, powers and roots."""

from collections.abc import Callable
from typing import Any

from secant.base.dtypes import NUMERIC, REAL
from secant.composites.precision import widened
from secant.core.value import Value
from secant.ops._support.arguments import constant_number
from secant.ops._support.conversion import TensorLike, deliver, promoted
from secant.ops._support.definition import op
from secant.ops._support.elementwise import binary, unary
from secant.primitives import elementwise as primitive
from secant.primitives.indexing import require
from secant.tensor import Tensor

__all__ = [
    "add",
    "divide",
    "floor_divide",
    "fmod",
    "hypot",
    "multiply",
    "negative",
    "positive",
    "pow",
    "reciprocal",
    "remainder",
    "rsqrt",
    "sqrt",
    "square",
    "squared_difference",
    "subtract",
]


@op(onnx="Add", tensorflow="AddV2", takes_numbers=True)
def add(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 + x2.

    >>> sc.add([1, 2], 10)
    Tensor([11, 12], dtype=int64)
    """
    return binary(primitive.add, x1, x2, out)


@op(onnx="Sub", tensorflow="Sub", takes_numbers=True)
def subtract(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 - x2.

    >>> sc.subtract([1, 2], 10)
    Tensor([-9, -8], dtype=int64)
    """
    return binary(primitive.subtract, x1, x2, out)


@op(onnx="Mul", tensorflow="Mul", takes_numbers=True)
def multiply(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 * x2.

    >>> sc.multiply([1, 2], 10)
    Tensor([10, 20], dtype=int64)
    """
    return binary(primitive.multiply, x1, x2, out)


@op(tensorflow="RealDiv", takes_numbers=True)
def divide(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 / x2. Integers become floats first.

    >>> sc.divide([1, 2], 4)
    Tensor([0.25, 0.5 ], dtype=float32)
    """
    return binary(primitive.divide, x1, x2, out)


@op(tensorflow="FloorDiv")
def floor_divide(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 // x2, rounded down. An integer divided by 0 gives 0, and beside an infinity it is x1 / x2.

    >>> sc.floor_divide([7, -7], 2)
    Tensor([ 3, -4], dtype=int64)
    """
    return binary(primitive.floor_divide, x1, x2, out)


@op(tensorflow="FloorMod")
def remainder(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 % x2, with the sign of x2. An integer modulo 0 gives 0.

    >>> sc.remainder([7, -7], 3)
    Tensor([1, 2], dtype=int64)
    """
    return binary(primitive.remainder, x1, x2, out)


@op(tensorflow="TruncateMod")
def fmod(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The remainder with the sign of x1, as in C.

    >>> sc.fmod([7, -7], 3)
    Tensor([ 1, -1], dtype=int64)
    """
    return binary(primitive.fmod, x1, x2, out)


@op(onnx="Neg", tensorflow="Neg")
def negative(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """-x.

    >>> sc.negative([1, -2])
    Tensor([-1,  2], dtype=int64)
    """
    return unary(primitive.negative, x, out)


@op()
def positive(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """+x.

    >>> sc.positive([1, -2])
    Tensor([ 1, -2], dtype=int64)
    """
    return deliver(promoted({"x": x}, NUMERIC)[0], out)


@op(onnx="Reciprocal", tensorflow="Reciprocal")
def reciprocal(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """1 / x. Integers become floats first.

    >>> sc.reciprocal([0, 1, 2, 4])
    Tensor([ inf, 1.  , 0.5 , 0.25], dtype=float32)
    """
    return unary(primitive.reciprocal, x, out)


@op(tensorflow="Square")
def square(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x * x.

    >>> sc.square([3, -4])
    Tensor([ 9, 16], dtype=int64)
    """
    (value,) = promoted({"x": x}, NUMERIC)
    return deliver(value * value, out)


@op(tensorflow="SquaredDifference")
def squared_difference(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """(x1 - x2) ** 2.

    >>> sc.squared_difference([1, 5], 3)
    Tensor([4, 4], dtype=int64)
    """
    first, second = promoted({"x1": x1, "x2": x2}, REAL)
    difference = widened(first) - widened(second)
    return deliver((difference * difference).astype(first.dtype), out)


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


_SMALL_POWERS: dict[Any, Callable[[Value], Value]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (squared := x * x) * squared,
}


@op(tensorflow="Pow")
def pow(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 ** x2. Among integers, a negative power of anything but ±1 is an error.

    >>> sc.pow([2, 3], 3)
    Tensor([ 8, 27], dtype=int64)
    """
    base, exponent = promoted({"x1": x1, "x2": x2}, NUMERIC)
    if by_multiplying := _SMALL_POWERS.get(constant_number(exponent)):
        return deliver(by_multiplying(widened(base)).astype(base.dtype), out)
    number = constant_number(exponent)
    if exponent.dtype.kind == "i" and (number is None or number < 0):
        message = "an integer to a negative power is no integer. Use a float, as in 2.0 ** -n."
        require((exponent >= 0) | primitive.abs(base).equals(1), message, "pow")
    return deliver(primitive.pow(base, exponent), out)


@op()
def hypot(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """sqrt(x1² + x2²), with no overflow on the way.

    >>> print(f"{sc.hypot(3e30, 4e30) / 1e30:.4f}")
    5.0000
    """
    return binary(primitive.hypot, x1, x2, out)
