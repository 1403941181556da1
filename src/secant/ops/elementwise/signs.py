"""Magnitudes, signs and step functions."""

from secant.base.dtypes import FLOATS, REAL
from secant.ops._support.conversion import TensorLike, deliver, promoted
from secant.ops._support.definition import op
from secant.ops._support.elementwise import binary, unary
from secant.primitives import elementwise as primitive
from secant.primitives.elementwise import select
from secant.tensor import Tensor

__all__ = ["abs", "copysign", "heaviside", "sign", "step"]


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
def copysign(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The magnitude of x1 with the sign of x2.

    >>> sc.copysign([1.0, 2.0], [-0.0, 3.0])
    Tensor([-1.,  2.], dtype=float32)
    """
    return binary(primitive.copysign, x1, x2, out)


@op()
def step(x: TensorLike, /, alpha: TensorLike = 0, *, out: Tensor | None = None) -> Tensor:
    """1 where x is positive, else alpha. A NaN stays.

    >>> sc.step([-2.0, 0.0, 3.0], 0.5)
    Tensor([0.5, 0.5, 1. ], dtype=float32)
    """
    value, low = promoted({"x": x, "alpha": alpha}, REAL)
    return deliver(primitive.where(value <= 0, low, primitive.sign(value)), out)


@op()
def heaviside(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """0 where x1 is negative, 1 where it is positive, and x2 where it is 0.

    >>> sc.heaviside([-2.0, 0.0, 3.0], 0.5)
    Tensor([0. , 0.5, 1. ], dtype=float32)
    """
    value, at_zero = promoted({"x1": x1, "x2": x2}, FLOATS)
    return deliver(select(value.equals(0), at_zero, select(value < 0, 0, primitive.sign(value))), out)
