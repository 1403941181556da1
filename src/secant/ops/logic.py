"""Comparisons, tests of a number's kind, and truth values. Any number but 0 is true."""

import math

from secant.base.dtypes import FLOATS, INEXACT, ORDERED, bool_
from secant.composites.precision import widened
from secant.core.primitive import common_device
from secant.ops._support.arguments import Axes, as_flag, number_as
from secant.ops._support.conversion import TensorLike, deliver, promoted, value_of
from secant.ops._support.definition import op
from secant.ops._support.elementwise import binary, unary
from secant.ops._support.reducing import fold_of, masked, reduced
from secant.ops._support.steps import filled
from secant.primitives import elementwise as primitive
from secant.primitives.reductions import reduce_max, reduce_min
from secant.tensor import Tensor, wrap

__all__ = [
    "all",
    "allclose",
    "any",
    "array_equal",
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
]

# Comparisons


@op(onnx="Equal", tensorflow="Equal", takes_numbers=True)
def equal(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 == x2.

    >>> sc.equal([1, 2, 3], 2)
    Tensor([False,  True, False], dtype=bool)
    """
    return binary(primitive.equal, x1, x2, out)


@op(tensorflow="NotEqual", takes_numbers=True)
def not_equal(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 != x2.

    >>> sc.not_equal([1, 2, 3], 2)
    Tensor([ True, False,  True], dtype=bool)
    """
    return binary(primitive.not_equal, x1, x2, out)


@op(onnx="Less", tensorflow="Less", takes_numbers=True)
def less(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 < x2.

    >>> sc.less([1, 2, 3], 2)
    Tensor([ True, False, False], dtype=bool)
    """
    return binary(primitive.less, x1, x2, out)


@op(onnx="LessOrEqual", tensorflow="LessEqual", takes_numbers=True)
def less_equal(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 <= x2.

    >>> sc.less_equal([1, 2, 3], 2)
    Tensor([ True,  True, False], dtype=bool)
    """
    return binary(primitive.less_equal, x1, x2, out)


@op(onnx="Greater", tensorflow="Greater", takes_numbers=True)
def greater(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """x1 > x2.

    >>> sc.greater([1, 2, 3], 2)
    Tensor([False, False,  True], dtype=bool)
    """
    first, second = promoted({"x1": x1, "x2": x2}, ORDERED)
    return deliver(first > second, out)


@op(onnx="GreaterOrEqual", tensorflow="GreaterEqual", takes_numbers=True)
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
    return all(isclose(x1, x2, rtol, atol, equal_nan))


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
    return all(matches)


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


# Truth values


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


@op(tensorflow="Any")
def any(
    x: TensorLike, /, axis: Axes = None, keepdims: bool = False, *, out: Tensor | None = None, where: TensorLike = None
) -> Tensor:
    """Whether some element is not 0.

    >>> sc.any([[0, 0], [0, 3]], axis=1)
    Tensor([False,  True], dtype=bool)
    """
    return reduced(
        masked(fold_of(reduce_max, if_empty=False), where, False), value_of(x, "x", bool_), axis, keepdims, out
    )


@op(tensorflow="All")
def all(
    x: TensorLike, /, axis: Axes = None, keepdims: bool = False, *, out: Tensor | None = None, where: TensorLike = None
) -> Tensor:
    """Whether no element is 0.

    >>> sc.all([[1, 2], [0, 3]], axis=1)
    Tensor([ True, False], dtype=bool)
    """
    return reduced(
        masked(fold_of(reduce_min, if_empty=True), where, True), value_of(x, "x", bool_), axis, keepdims, out
    )
