"""Comparisons, truth values and bits, element by element."""

import math
from typing import Any

from secant.base.dtypes import FLOATS, INEXACT, ORDERED, bool_
from secant.composites.precision import widened
from secant.core.primitive import common_device
from secant.ops import reductions
from secant.ops._support.arguments import as_flag, number_as
from secant.ops._support.conversion import TensorLike, deliver, promoted, value_of
from secant.ops._support.definition import op
from secant.ops._support.families import binary, unary
from secant.ops._support.steps import filled
from secant.ops.searching import nonzero
from secant.primitives import elementwise as primitive
from secant.tensor import Tensor, wrap

__all__ = [
    "allclose",
    "array_equal",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "equal",
    "greater",
    "greater_equal",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "less",
    "less_equal",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "not_equal",
    "signbit",
    "where",
]

# Comparisons


@op(onnx="Equal", tensorflow="Equal")
def equal(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 == x2.

    >>> sc.equal([1, 2, 3], 2)
    Tensor([False,  True, False], dtype=bool)
    """
    return binary(primitive.equal, x1, x2, out)


@op(tensorflow="NotEqual")
def not_equal(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 != x2.

    >>> sc.not_equal([1, 2, 3], 2)
    Tensor([ True, False,  True], dtype=bool)
    """
    return binary(primitive.not_equal, x1, x2, out)


@op(onnx="Less", tensorflow="Less")
def less(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 < x2.

    >>> sc.less([1, 2, 3], 2)
    Tensor([ True, False, False], dtype=bool)
    """
    return binary(primitive.less, x1, x2, out)


@op(onnx="LessOrEqual", tensorflow="LessEqual")
def less_equal(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 <= x2.

    >>> sc.less_equal([1, 2, 3], 2)
    Tensor([ True,  True, False], dtype=bool)
    """
    return binary(primitive.less_equal, x1, x2, out)


@op(onnx="Greater", tensorflow="Greater")
def greater(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 > x2.

    >>> sc.greater([1, 2, 3], 2)
    Tensor([False, False,  True], dtype=bool)
    """
    first, second = promoted({"x1": x1, "x2": x2}, ORDERED)
    return deliver(first > second, out)


@op(onnx="GreaterOrEqual", tensorflow="GreaterEqual")
def greater_equal(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 >= x2.

    >>> sc.greater_equal([1, 2, 3], 2)
    Tensor([False,  True,  True], dtype=bool)
    """
    first, second = promoted({"x1": x1, "x2": x2}, ORDERED)
    return deliver(first >= second, out)


@op()
def isclose(
    x1: TensorLike, x2: TensorLike, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Where abs(x1 - x2) <= atol + rtol * abs(x2). An infinity is close only to itself.

    >>> sc.isclose([1.0, 1.0], [1.000001, 1.1])
    Tensor([ True, False], dtype=bool)
    """
    first, second = map(widened, promoted({"x1": x1, "x2": x2}, INEXACT))
    gap = primitive.abs(first - second)
    allowed = number_as(atol, "atol", gap.dtype) + number_as(rtol, "rtol", gap.dtype) * primitive.abs(second)
    close = ((gap <= allowed) & primitive.isfinite(second)) | first.equals(second)
    return wrap(close | (primitive.isnan(first) & primitive.isnan(second)) if equal_nan else close)


@op()
def allclose(
    x1: TensorLike, x2: TensorLike, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `isclose` holds everywhere.

    >>> sc.allclose([1.0, 2.0], [1.000001, 2.0])
    Tensor(True, dtype=bool)
    """
    return reductions.all(isclose(x1, x2, rtol, atol, equal_nan))


@op()
def array_equal(x1: TensorLike, x2: TensorLike, /, equal_nan: bool = False) -> Tensor:
    """Whether two tensors have the same shape and the same elements.

    >>> sc.array_equal([1, 2], [1.0, 2.0])
    Tensor(True, dtype=bool)
    """
    first, second = promoted({"x1": x1, "x2": x2})
    if first.ndim != second.ndim or first.shape != second.shape:
        return wrap(filled((), False, bool_, common_device(first.device, second.device)))
    matches = first.equals(second)
    if as_flag(equal_nan, "equal_nan") and first.dtype in INEXACT:
        matches = matches | (primitive.isnan(first) & primitive.isnan(second))
    return reductions.all(matches)


@op(onnx="Where", tensorflow="SelectV2", method=False)
def where(condition: TensorLike, x1: TensorLike = None, x2: TensorLike = None, /, *, out: Tensor | None = None) -> Any:
    """x1 where the condition holds, and x2 elsewhere. The branch that is not selected adds nothing to a gradient.

    The condition alone gives its `nonzero`, as in NumPy.

    >>> sc.where([True, False], [1, 2], 0)
    Tensor([1, 0], dtype=int64)
    """
    if x1 is None and x2 is None and out is None:
        return nonzero(condition)
    return deliver(primitive.where(value_of(condition, "condition", bool_), *promoted({"x1": x1, "x2": x2})), out)


# Kinds of number


@op(onnx="IsNaN", tensorflow="IsNan")
def isnan(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Where x is NaN.

    >>> sc.isnan([1.0, sc.inf, sc.nan])
    Tensor([False, False,  True], dtype=bool)
    """
    return unary(primitive.isnan, x, out)


@op()
def isposinf(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Where x is plus infinity.

    >>> sc.isposinf([sc.inf, -sc.inf])
    Tensor([ True, False], dtype=bool)
    """
    return deliver(promoted({"x": x}, FLOATS)[0].equals(math.inf), out)


@op()
def isneginf(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Where x is minus infinity.

    >>> sc.isneginf([sc.inf, -sc.inf])
    Tensor([False,  True], dtype=bool)
    """
    return deliver(promoted({"x": x}, FLOATS)[0].equals(-math.inf), out)


@op(tensorflow="IsInf")
def isinf(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Where x is infinite.

    >>> sc.isinf([1.0, sc.inf, sc.nan])
    Tensor([False,  True, False], dtype=bool)
    """
    return unary(primitive.isinf, x, out)


@op(tensorflow="IsFinite")
def isfinite(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Where x is neither infinite nor NaN.

    >>> sc.isfinite([1.0, sc.inf, sc.nan])
    Tensor([ True, False, False], dtype=bool)
    """
    return unary(primitive.isfinite, x, out)


@op()
def signbit(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Where the sign bit is set, as it is in -0.0.

    >>> sc.signbit([1.0, -0.0, -2.0])
    Tensor([False,  True,  True], dtype=bool)
    """
    return unary(primitive.signbit, x, out)


# Truth values. Any number but 0 is true.


@op(onnx="And", tensorflow="LogicalAnd")
def logical_and(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Where both are true.

    >>> sc.logical_and([True, True, False], [True, False, False])
    Tensor([ True, False, False], dtype=bool)
    """
    return deliver(primitive.bitwise_and(value_of(x1, "x1", bool_), value_of(x2, "x2", bool_)), out)


@op(onnx="Or", tensorflow="LogicalOr")
def logical_or(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Where either is true.

    >>> sc.logical_or([True, True, False], [True, False, False])
    Tensor([ True,  True, False], dtype=bool)
    """
    return deliver(primitive.bitwise_or(value_of(x1, "x1", bool_), value_of(x2, "x2", bool_)), out)


@op(onnx="Xor")
def logical_xor(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Where just one is true.

    >>> sc.logical_xor([True, True, False], [True, False, False])
    Tensor([False,  True, False], dtype=bool)
    """
    return deliver(primitive.bitwise_xor(value_of(x1, "x1", bool_), value_of(x2, "x2", bool_)), out)


@op(onnx="Not", tensorflow="LogicalNot")
def logical_not(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Where x is false.

    >>> sc.logical_not([0, 2])
    Tensor([ True, False], dtype=bool)
    """
    return deliver(~value_of(x, "x", bool_), out)


# Bits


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
