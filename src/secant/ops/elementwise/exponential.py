"""Exponentials, logarithms, and the sigmoid and error functions."""

from secant.base.dtypes import INEXACT
from secant.ops._support.conversion import TensorLike, deliver, promoted
from secant.ops._support.definition import op
from secant.ops._support.elementwise import binary, unary
from secant.primitives import elementwise as primitive
from secant.tensor import Tensor

__all__ = ["erf", "exp", "exp2", "expm1", "log", "log1p", "log2", "log10", "logaddexp", "sigmoid"]


@op(onnx="Exp", tensorflow="Exp")
def exp(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """e to the power of x.

    >>> print(f"{sc.exp(1.0):.4f}")
    2.7183
    """
    return unary(primitive.exp, x, out)


@op()
def exp2(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """2 to the power of x.

    >>> sc.exp2([-1, 3])
    Tensor([0.5, 8. ], dtype=float32)
    """
    (value,) = promoted({"x": x}, INEXACT)
    return deliver(primitive.pow(value.like(2), value), out)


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
