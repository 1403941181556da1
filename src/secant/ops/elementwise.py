"""Elementwise math. Operands broadcast, and a float function of integers gives the default float."""

import math
from collections.abc import Callable
from typing import Any

from secant.base.dtypes import COMPLEX, EXACT, FLOATS, NUMERIC, REAL, extremes, float64
from secant.composites.precision import widened
from secant.core.value import Value
from secant.ops._support.arguments import as_int, constant_number, promoted_if_given
from secant.ops._support.conversion import TensorLike, deliver, promoted, value_of
from secant.ops._support.definition import op
from secant.ops._support.families import binary, rounding, unary
from secant.ops._support.steps import filled_like
from secant.primitives import elementwise as primitive
from secant.primitives.indexing import require
from secant.primitives.rules import zeros_like
from secant.tensor import Tensor

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "ceil",
    "clip",
    "complex",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "divide",
    "erf",
    "exp",
    "expm1",
    "floor",
    "floor_divide",
    "fmod",
    "hypot",
    "imag",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "nextafter",
    "positive",
    "pow",
    "real",
    "reciprocal",
    "remainder",
    "round",
    "rsqrt",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "squared_difference",
    "step",
    "subtract",
    "tan",
    "tanh",
    "trunc",
]

# Arithmetic


@op(onnx="Add", tensorflow="AddV2")
def add(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 + x2.

    >>> sc.add([1, 2], 10)
    Tensor([11, 12], dtype=int64)
    """
    return binary(primitive.add, x1, x2, out)


@op(onnx="Sub", tensorflow="Sub")
def subtract(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 - x2.

    >>> sc.subtract([1, 2], 10)
    Tensor([-9, -8], dtype=int64)
    """
    return binary(primitive.subtract, x1, x2, out)


@op(onnx="Mul", tensorflow="Mul")
def multiply(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 * x2.

    >>> sc.multiply([1, 2], 10)
    Tensor([10, 20], dtype=int64)
    """
    return binary(primitive.multiply, x1, x2, out)


@op(tensorflow="RealDiv")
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


@op(tensorflow="Maximum")
def maximum(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The larger of each pair, or NaN if either is. A tie shares the gradient equally.

    >>> sc.maximum([1.0, 5.0, sc.nan], 3)
    Tensor([ 3.,  5., nan], dtype=float32)
    """
    return binary(primitive.maximum, x1, x2, out)


@op(tensorflow="Minimum")
def minimum(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The smaller of each pair, or NaN if either is. A tie shares the gradient equally.

    >>> sc.minimum([1.0, 5.0, sc.nan], 3)
    Tensor([ 1.,  3., nan], dtype=float32)
    """
    return binary(primitive.minimum, x1, x2, out)


@op(tensorflow="ClipByValue")
def clip(x: TensorLike, /, min: TensorLike = None, max: TensorLike = None, *, out: Tensor | None = None) -> Tensor:
    """x held between two bounds, of which either may be None. At a bound the gradient still goes to x.

    >>> sc.clip([-5, 1, 5], 0, 3)
    Tensor([0, 1, 3], dtype=int64)
    """
    values = promoted_if_given({"x": x}, {"min": min, "max": max}, REAL)
    result = values["x"]
    if (low := values.get("min")) is not None:
        result = primitive.maximum(result, low) if low.dtype in EXACT else _bounded(result, low, result < low)
    if (high := values.get("max")) is not None:
        result = primitive.minimum(result, high) if high.dtype in EXACT else _bounded(result, high, result > high)
    return deliver(result, out)


def _bounded(x: Value, bound: Value, is_beyond: Value) -> Value:
    number = constant_number(bound)
    may_be_nan = number is None or math.isnan(number)
    return primitive.where(is_beyond | primitive.isnan(bound) if may_be_nan else is_beyond, bound, x)


# Exponentials and logarithms


@op(onnx="Exp", tensorflow="Exp")
def exp(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """e to the power of x.

    >>> print(f"{sc.exp(1.0):.4f}")
    2.7183
    """
    return unary(primitive.exp, x, out)


@op(onnx="Expm1", tensorflow="Expm1")
def expm1(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """exp(x) - 1, accurate near 0.

    >>> print(f"{sc.expm1(1e-10):.4e}")
    1.0000e-10
    """
    return unary(primitive.expm1, x, out)


@op(onnx="Log", tensorflow="Log")
def log(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The natural logarithm.

    >>> print(f"{sc.log(10.0):.4f}")
    2.3026
    """
    return unary(primitive.log, x, out)


@op(onnx="Log1p", tensorflow="Log1p")
def log1p(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """log(1 + x), accurate near 0.

    >>> print(f"{sc.log1p(1e-10):.4e}")
    1.0000e-10
    """
    return unary(primitive.log1p, x, out)


@op()
def log2(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The logarithm to base 2.

    >>> print(f"{sc.log2(8.0):.4f}")
    3.0000
    """
    return unary(primitive.log2, x, out)


@op()
def log10(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The logarithm to base 10.

    >>> print(f"{sc.log10(1000.0):.4f}")
    3.0000
    """
    return unary(primitive.log10, x, out)


@op()
def logaddexp(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """log(exp(x1) + exp(x2)), with no overflow on the way.

    >>> print(f"{sc.logaddexp(100.0, 100.0):.4f}")
    100.6931
    """
    return binary(primitive.logaddexp, x1, x2, out)


@op(onnx="Sigmoid", tensorflow="Sigmoid")
def sigmoid(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The logistic function, 1 / (1 + exp(-x)).

    >>> print(f"{sc.sigmoid(2.0):.4f}")
    0.8808
    """
    return unary(primitive.sigmoid, x, out)


@op(onnx="Erf", tensorflow="Erf")
def erf(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The error function.

    >>> print(f"{sc.erf(1.0):.4f}")
    0.8427
    """
    return unary(primitive.erf, x, out)


# Trigonometric and hyperbolic functions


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
    """The angle of the point whose height is x1 and whose abscissa is x2, from -π to π.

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


# Signs and rounding


@op(onnx="Abs", tensorflow="Abs")
def abs(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The magnitude. That of a complex number is real.

    >>> sc.abs([-1, 2])
    Tensor([1, 2], dtype=int64)
    """
    return unary(primitive.abs, x, out)


@op(onnx="Sign", tensorflow="Sign")
def sign(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """-1, 0 or 1, and x / abs(x) for a complex number.

    >>> sc.sign([-3, 0, 5])
    Tensor([-1,  0,  1], dtype=int64)
    """
    return unary(primitive.sign, x, out)


@op()
def step(x: TensorLike, /, alpha: TensorLike = 0, *, out: Tensor | None = None) -> Tensor:
    """1 where x is positive, else alpha. A NaN stays.

    >>> sc.step([-2.0, 0.0, 3.0], 0.5)
    Tensor([0.5, 0.5, 1. ], dtype=float32)
    """
    value, low = promoted({"x": x, "alpha": alpha}, REAL)
    return deliver(primitive.where(value <= 0, low, primitive.sign(value)), out)


@op()
def copysign(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The magnitude of x1 with the sign of x2.

    >>> sc.copysign([1.0, 2.0], [-0.0, 3.0])
    Tensor([-1.,  2.], dtype=float32)
    """
    return binary(primitive.copysign, x1, x2, out)


@op(tensorflow="NextAfter")
def nextafter(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The float next to x1 in the direction of x2.

    >>> sc.nextafter(1.0, 2.0)
    Tensor(1.0000001, dtype=float32)
    """
    return binary(primitive.nextafter, x1, x2, out)


@op(onnx="Floor", tensorflow="Floor")
def floor(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x rounded down. Integers stay as they are.

    >>> sc.floor([-1.5, 1.5])
    Tensor([-2.,  1.], dtype=float32)
    """
    return rounding(primitive.floor, x, out)


@op(onnx="Ceil", tensorflow="Ceil")
def ceil(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x rounded up. Integers stay as they are.

    >>> sc.ceil([-1.5, 1.5])
    Tensor([-1.,  2.], dtype=float32)
    """
    return rounding(primitive.ceil, x, out)


@op()
def trunc(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x rounded towards 0. Integers stay as they are.

    >>> sc.trunc([-1.5, 1.5])
    Tensor([-1.,  1.], dtype=float32)
    """
    return rounding(primitive.trunc, x, out)


@op(onnx="Round", tensorflow="Round")
def round(x: TensorLike, /, decimals: int = 0, *, out: Tensor | None = None) -> Tensor:
    """The nearest whole number, or the nearest with so many decimals. A half goes to the even neighbour.

    >>> sc.round([0.5, 1.5, 2.6])
    Tensor([0., 2., 3.], dtype=float32)
    """
    places = as_int(decimals, "decimals")
    return deliver(_rounded_to(value_of(x, "x"), places), out) if places else rounding(primitive.round, x, out)


def _rounded_to(x: Value, places: int) -> Value:
    if x.dtype in COMPLEX:
        return primitive.complex(_rounded_to(primitive.real(x), places), _rounded_to(primitive.imag(x), places))
    if x.dtype in EXACT:
        return x if places > 0 else _nearest_multiple(x, 10 ** min(-places, 20))
    wide, scale = x.astype(float64), 10.0 ** min(max(places, -places), 308)
    if places < 0:
        return (primitive.round(wide / scale) * scale).astype(x.dtype)
    has_digits_to_lose = primitive.abs(wide * scale) < 2.0**52
    return primitive.where(has_digits_to_lose, (primitive.round(wide * scale) / scale).astype(x.dtype), x)


def _nearest_multiple(x: Value, unit: int) -> Value:
    if unit > extremes(x.dtype)[1]:
        return zeros_like(x)
    units, rest = primitive.floor_divide(x, x.like(unit)), primitive.remainder(x, x.like(unit))
    goes_up = rest + (units & 1) > unit // 2  # a half goes up from an odd multiple
    return (units + goes_up.astype(x.dtype)) * unit


# Complex numbers


@op(tensorflow="Real")
def real(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The real part.

    >>> sc.real([1 + 2j])
    Tensor([1.], dtype=float32)
    """
    value = value_of(x, "x")
    return _part_of(x, primitive.real(value) if value.dtype in COMPLEX else value, out)


@op(tensorflow="Imag")
def imag(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The imaginary part. That of a real number is 0.

    >>> sc.imag([1 + 2j])
    Tensor([2.], dtype=float32)
    """
    value = value_of(x, "x")
    return _part_of(x, primitive.imag(value) if value.dtype in COMPLEX else filled_like(value, 0), out)


def _part_of(x: TensorLike, part: Value, out: Tensor | None) -> Tensor:
    return deliver(part, None).viewing(x) if out is None else deliver(part, out)


@op(tensorflow="Conj")
def conj(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The complex conjugate.

    >>> sc.conj([1 + 2j])
    Tensor([1.-2.j], dtype=complex64)
    """
    value = value_of(x, "x")
    return deliver(primitive.conj(value) if value.dtype in COMPLEX else value, out)


@op(tensorflow="Complex", method=False)
def complex(real: TensorLike, imag: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Complex numbers from their parts. Unlike `real + 1j * imag`, it keeps an infinite part apart from the other.

    >>> sc.complex([1.0, 2.0], 3.0)
    Tensor([1.+3.j, 2.+3.j], dtype=complex64)
    """
    return deliver(primitive.complex(*map(widened, promoted({"real": real, "imag": imag}, FLOATS))), out)
