"""The larger or smaller of two operands, and clipping."""

import math

from secant.base.dtypes import EXACT, REAL
from secant.core.value import Value
from secant.ops._support.arguments import constant_number, promoted_if_given
from secant.ops._support.conversion import TensorLike, deliver, promoted
from secant.ops._support.definition import op
from secant.ops._support.elementwise import binary
from secant.primitives import elementwise as primitive
from secant.primitives.elementwise import isnan, select
from secant.tensor import Tensor

__all__ = ["clip", "fmax", "fmin", "maximum", "minimum"]


@op(tensorflow="Maximum", takes_numbers=True)
def maximum(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The larger of each pair, or NaN if either is. A tie shares the gradient equally.

    >>> sc.maximum([1.0, 5.0, sc.nan], 3)
    Tensor([ 3.,  5., nan], dtype=float32)
    """
    return binary(primitive.maximum, x1, x2, out)


@op(tensorflow="Minimum", takes_numbers=True)
def minimum(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The smaller of each pair, or NaN if either is. A tie shares the gradient equally.

    >>> sc.minimum([1.0, 5.0, sc.nan], 3)
    Tensor([ 1.,  3., nan], dtype=float32)
    """
    return binary(primitive.minimum, x1, x2, out)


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


@op(tensorflow="ClipByValue", takes_numbers=True)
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
    bounded = primitive.where(is_beyond, bound, x)
    return bounded + select(isnan(bound), bound, -0.0) if may_be_nan else bounded  # adding -0.0 changes no number
