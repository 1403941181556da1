"""Elementwise functions from NumPy that are a few primitives each."""

import math

from secant.base.dtypes import COMPLEX, EXACT, FLOATS, INEXACT
from secant.composites.precision import widened
from secant.core.value import Value
from secant.ops._support.arguments import as_flag, number_as
from secant.ops._support.conversion import TensorLike, deliver, promoted, value_of
from secant.ops._support.definition import op
from secant.ops.data_types import finfo
from secant.primitives import elementwise as primitive
from secant.primitives.elementwise import isnan, select
from secant.tensor import Tensor, wrap

__all__ = ["angle", "deg2rad", "exp2", "fmax", "fmin", "heaviside", "nan_to_num", "rad2deg"]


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


def _ignoring_nan(extreme: primitive.Elementwise, x1: TensorLike, x2: TensorLike) -> Value:
    first, second = promoted({"x1": x1, "x2": x2}, extreme.accepts)
    if first.dtype in EXACT:
        return extreme(first, second)
    return select(isnan(first), second, select(isnan(second), first, extreme(first, second)))


@op()
def fmax(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """`maximum`, except that a number wins over NaN.

    >>> sc.fmax([1.0, sc.nan], 0.5)
    Tensor([1. , 0.5], dtype=float32)
    """
    return deliver(_ignoring_nan(primitive.maximum, x1, x2), out)


@op()
def fmin(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """`minimum`, except that a number wins over NaN.

    >>> sc.fmin([0.0, sc.nan], 0.5)
    Tensor([0. , 0.5], dtype=float32)
    """
    return deliver(_ignoring_nan(primitive.minimum, x1, x2), out)


@op()
def heaviside(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """0 where x1 is negative, 1 where it is positive, and x2 where it is 0.

    >>> sc.heaviside([-2.0, 0.0, 3.0], 0.5)
    Tensor([0. , 0.5, 1. ], dtype=float32)
    """
    value, at_zero = promoted({"x1": x1, "x2": x2}, FLOATS)
    return deliver(select(value.equals(0), at_zero, select(value < 0, 0, primitive.sign(value))), out)


@op()
def exp2(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """2 to the power of x.

    >>> sc.exp2([-1, 3])
    Tensor([0.5, 8. ], dtype=float32)
    """
    (value,) = promoted({"x": x}, INEXACT)
    return deliver(primitive.pow(value.like(2), value), out)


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


@op(tensorflow="Angle")
def angle(x: TensorLike, /, deg: bool = False) -> Tensor:
    """The angle of a complex number from the positive real axis, in radians or in degrees.

    >>> sc.angle([1j, -1], deg=True)
    Tensor([ 90., 180.], dtype=float32)
    """
    (value,) = promoted({"x": x}, INEXACT)
    parts = (primitive.imag(value), primitive.real(value)) if value.dtype in COMPLEX else (value.like(0), value)
    radians = primitive.atan2(*parts)
    return rad2deg(radians) if as_flag(deg, "deg") else wrap(radians)
