"""Rounding, stepping to the next float, and replacing what is not finite."""

import math

from secant.base.dtypes import COMPLEX, EXACT, extremes, float64
from secant.core.value import Value
from secant.ops._support.arguments import as_int, number_as
from secant.ops._support.conversion import TensorLike, deliver, value_of
from secant.ops._support.definition import op
from secant.ops._support.elementwise import binary, rounding
from secant.ops.data_types import finfo
from secant.primitives import elementwise as primitive
from secant.primitives.elementwise import isnan, select
from secant.primitives.rules import zeros_like
from secant.tensor import Tensor, wrap

__all__ = ["ceil", "floor", "nan_to_num", "nextafter", "round", "trunc"]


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


@op(tensorflow="NextAfter")
def nextafter(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The float next to x1 in the direction of x2.

    >>> sc.nextafter(1.0, 2.0)
    Tensor(1.0000001, dtype=float32)
    """
    return binary(primitive.nextafter, x1, x2, out)


@op()
def nan_to_num(x: TensorLike, /, *, nan: float = 0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    """x with NaN and the infinities replaced, by default with 0 and the dtype's largest and lowest numbers.

    >>> sc.nan_to_num([sc.nan, sc.inf, 2.0], posinf=9)
    Tensor([0., 9., 2.], dtype=float32)
    """

    def replace(part: Value) -> Value:
        limits = finfo(part.dtype)
        high = number_as(limits.max if posinf is None else posinf, "posinf", part.dtype)
        low = number_as(limits.min if neginf is None else neginf, "neginf", part.dtype)
        bounded = select(part.equals(math.inf), high, select(part.equals(-math.inf), low, part))
        return select(isnan(part), number_as(nan, "nan", part.dtype), bounded)

    value = value_of(x, "x")
    if value.dtype in COMPLEX:
        return wrap(primitive.complex(replace(primitive.real(value)), replace(primitive.imag(value))))
    return wrap(value if value.dtype in EXACT else replace(value))
