"""Checking the matrices that the functions of `sc.linalg` take, and rounding what they give."""

from secant.base.dtypes import FLOATS, HALVES, INEXACT, DType
from secant.base.errors import ShapeError
from secant.base.sizes import Size, hints, must_equal, smaller
from secant.core.value import Value
from secant.ops._support.conversion import TensorLike, promoted
from secant.tensor import Tensor, wrap


def require_matrices(x: Value, name: str = "x", square: bool = False) -> Value:
    if x.ndim < 2:
        raise ShapeError(f"{name} must be a matrix or a stack of matrices, but has the shape {hints(x.shape)}.")
    if square and not must_equal(x.shape[-2], x.shape[-1]):
        raise ShapeError(f"{name} must be square in its last two axes, but has the shape {hints(x.shape)}.")
    return x


def matrices(x: TensorLike, square: bool = False, accepts: frozenset[DType] = INEXACT) -> Value:
    return require_matrices(promoted({"x": x}, accepts)[0], "x", square)


def shorter_side(x: Value) -> Size:
    return smaller(x.shape[-2], x.shape[-1])


def rounded_like(operand: Value, result: Value) -> Tensor:
    """A result that was worked out from the widened operand, in that operand's own precision."""
    return wrap(result.astype(operand.dtype) if operand.dtype in HALVES and result.dtype in FLOATS else result)
