"""Sums, means and extremes. `axis` is one axis, several, or None for all; with `keepdims` they stay, at size 1.

`where` leaves out the elements at which it is false, and `initial` is one more element. Float16 and bfloat16 are
accumulated in float32 and rounded once.
"""

import math
import operator
from typing import Any

from secant.base.dtypes import FLOATS, INEXACT, ORDERED, REAL, extremes, int64
from secant.base.errors import ArgumentError, DTypeError, ShapeError
from secant.base.sizes import hints, must_equal
from secant.composites.norms import norm_root
from secant.composites.precision import widened
from secant.core.value import Value
from secant.ops._support.arguments import Axes, as_axes, number_as
from secant.ops._support.conversion import TensorLike, promoted
from secant.ops._support.definition import op
from secant.ops._support.reducing import (
    Fold,
    accumulated,
    fold_of,
    mask_for,
    masked,
    reduced,
    reduction_operand,
    rounded_once,
    starting,
)
from secant.ops._support.steps import count_along, squared_magnitude, summed
from secant.primitives.elementwise import exp, isfinite, log, maximum, minimum, select
from secant.primitives.movement import inverse, permuted, stop_gradient
from secant.primitives.reductions import reduce_max, reduce_min, reduce_prod
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor

__all__ = ["amax", "amin", "average", "logsumexp", "max", "mean", "min", "prod", "ptp", "std", "sum", "var"]


@op(tensorflow="Sum")
def sum(
    x: TensorLike,
    /,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    dtype: Any = None,
    out: Tensor | None = None,
    initial: TensorLike = None,
    where: TensorLike = None,
) -> Tensor:
    """The sum. Bools and integers are added in 64 bits unless a dtype is given.

    >>> sc.sum([[1, 2], [3, 4]], axis=0)
    Tensor([4, 6], dtype=int64)
    """
    fold = starting(masked(summed, where, 0), initial, operator.add)
    return reduced(rounded_once(fold), accumulated(x, dtype), axis, keepdims, out)


@op(tensorflow="Prod")
def prod(
    x: TensorLike,
    /,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    dtype: Any = None,
    out: Tensor | None = None,
    initial: TensorLike = None,
    where: TensorLike = None,
) -> Tensor:
    """The product. Bools and integers are multiplied in 64 bits unless a dtype is given.

    >>> sc.prod([2, 3, 4])
    Tensor(24, dtype=int64)
    """
    fold = starting(masked(fold_of(reduce_prod), where, 1), initial, operator.mul)
    return reduced(rounded_once(fold), accumulated(x, dtype), axis, keepdims, out)


@op(tensorflow="Mean")
def mean(
    x: TensorLike,
    /,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    dtype: Any = None,
    out: Tensor | None = None,
    where: TensorLike = None,
) -> Tensor:
    """The arithmetic mean. That of nothing is NaN.

    >>> sc.mean([[1, 2], [3, 4]], axis=1)
    Tensor([1.5, 3.5], dtype=float32)
    """
    fold = rounded_once(lambda x, axes: _mean(x, axes, where))
    return reduced(fold, reduction_operand(x, dtype, INEXACT), axis, keepdims, out)


def _mean(x: Value, axes: tuple[int, ...], where: TensorLike) -> Value:
    return masked(summed, where, 0)(x, axes) / _count(x, axes, where)


def _count(x: Value, axes: tuple[int, ...], where: TensorLike) -> Value:
    return count_along(x, axes) if where is None else summed(mask_for(x, where).astype(int64), axes).astype(x.dtype)


@op()
def average(x: TensorLike, /, axis: Axes = None, weights: TensorLike = None, *, keepdims: bool = False) -> Tensor:
    """The weighted mean. `weights` has the shape of x, or that of the axes that are averaged.

    >>> sc.average([1, 5], weights=[3, 1])
    Tensor(2., dtype=float32)
    """
    if weights is None:
        return mean(x, axis, keepdims)
    value, shares = promoted({"x": x, "weights": weights}, INEXACT)
    axes = as_axes(axis, value.ndim)
    fitting = value.shape if shares.ndim == value.ndim else tuple(value.shape[a] for a in axes)
    if shares.ndim != len(fitting) or not all(map(must_equal, shares.shape, fitting)):
        raise ShapeError(f"weights {hints(shares.shape)} must have the shape of x {hints(value.shape)} or its {axes}.")
    if shares.ndim < value.ndim:
        others = [a for a in range(value.ndim) if a not in axes]
        shares = permuted(reshape_to(shares, (1,) * len(others) + shares.shape), inverse([*others, *axes]))
    total = sum(widened(value) * widened(shares), axes, keepdims)
    return (total / sum(widened(shares), axes, keepdims)).astype(value.dtype)


@op()
def var(
    x: TensorLike,
    /,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    correction: float = 0,
    ddof: float | None = None,
    dtype: Any = None,
    out: Tensor | None = None,
    where: TensorLike = None,
) -> Tensor:
    """The variance: the squared distances from the mean, summed and divided by their number less `correction`.

    `ddof` is NumPy's name for the correction.

    >>> sc.var([1.0, 3.0], correction=1)
    Tensor(2., dtype=float32)
    """
    fold = rounded_once(lambda x, axes: _variance(x, axes, correction if ddof is None else ddof, where))
    return reduced(fold, reduction_operand(x, dtype, INEXACT), axis, keepdims, out)


@op()
def std(
    x: TensorLike,
    /,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    correction: float = 0,
    ddof: float | None = None,
    dtype: Any = None,
    out: Tensor | None = None,
    where: TensorLike = None,
) -> Tensor:
    """The standard deviation, which is the square root of `var`.

    >>> sc.std([1.0, 5.0])
    Tensor(2., dtype=float32)
    """
    fold = rounded_once(
        lambda x, axes: norm_root(_variance(x, axes, correction if ddof is None else ddof, where), order=2)
    )
    return reduced(fold, reduction_operand(x, dtype, INEXACT), axis, keepdims, out)


def _variance(x: Value, axes: tuple[int, ...], correction: float, where: TensorLike) -> Value:
    squares = masked(lambda distances, _: squared_magnitude(distances), where, 0)(x - _mean(x, axes, where), axes)
    divisor = _count(squares, axes, where) - number_as(correction, "correction", squares.dtype)
    return summed(squares, axes) / select(divisor > 0, divisor, math.nan)


@op()
def logsumexp(x: TensorLike, /, axis: Axes = None, keepdims: bool = False, *, out: Tensor | None = None) -> Tensor:
    """log(sum(exp(x))), with no overflow on the way.

    >>> print(f"{sc.logsumexp([100.0, 100.0]):.4f}")
    100.6931
    """

    def fold(x: Value, axes: tuple[int, ...]) -> Value:
        peak = fold_of(reduce_max, if_empty=0)(stop_gradient(x), axes)
        peak = select(isfinite(peak), peak, 0)
        return log(summed(exp(x - peak), axes)) + peak

    return reduced(rounded_once(fold), reduction_operand(x, None, FLOATS), axis, keepdims, out)


@op(tensorflow="Max")
def max(
    x: TensorLike,
    /,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    out: Tensor | None = None,
    initial: TensorLike = None,
    where: TensorLike = None,
) -> Tensor:
    """The largest element, or NaN if there is one. Elements that tie share the gradient equally.

    >>> sc.max([[1, 5], [3, 2]], axis=1)
    Tensor([5, 3], dtype=int64)
    """
    value = reduction_operand(x, None, ORDERED)
    _refuse_second_operand(axis, "maximum")
    return reduced(_extreme(value, initial, where, largest=True), value, axis, keepdims, out)


@op(tensorflow="Min")
def min(
    x: TensorLike,
    /,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    out: Tensor | None = None,
    initial: TensorLike = None,
    where: TensorLike = None,
) -> Tensor:
    """The smallest element, or NaN if there is one. Elements that tie share the gradient equally.

    >>> sc.min([[1, 5], [3, 2]], axis=1)
    Tensor([1, 2], dtype=int64)
    """
    value = reduction_operand(x, None, ORDERED)
    _refuse_second_operand(axis, "minimum")
    return reduced(_extreme(value, initial, where, largest=False), value, axis, keepdims, out)


def _refuse_second_operand(axis: Any, instead: str) -> None:
    if isinstance(axis, Tensor) and (axis.ndim > 1 or axis.dtype in INEXACT):
        raise DTypeError(f"its second argument is the axis. To compare two tensors, write sc.{instead}(x, y).")


def _extreme(x: Value, initial: TensorLike, where: TensorLike, largest: bool) -> Fold:
    reduction, combine = (reduce_max, maximum) if largest else (reduce_min, minimum)
    if initial is None:
        if where is not None:
            raise ArgumentError("where= needs initial=, which is the result if no element is selected.")
        return fold_of(reduction)
    neutral = extremes(x.dtype)[not largest]
    return starting(masked(fold_of(reduction, if_empty=neutral), where, neutral), initial, combine)


@op()
def amax(x: TensorLike, /, axis: Axes = None, keepdims: bool = False, **options: Any) -> Tensor:
    """`max`, except that with `dim=` it gives no indices.

    >>> sc.amax([[1, 5], [3, 2]], dim=1)
    Tensor([5, 3], dtype=int64)
    """
    return max(x, axis, keepdims, **options)


@op()
def amin(x: TensorLike, /, axis: Axes = None, keepdims: bool = False, **options: Any) -> Tensor:
    """`min`, except that with `dim=` it gives no indices.

    >>> sc.amin([[1, 5], [3, 2]], dim=1)
    Tensor([1, 2], dtype=int64)
    """
    return min(x, axis, keepdims, **options)


@op()
def ptp(x: TensorLike, /, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest element less the smallest.

    >>> sc.ptp([4, 9, 2])
    Tensor(7, dtype=int64)
    """
    (value,) = promoted({"x": x}, REAL)
    return max(value, axis, keepdims) - min(value, axis, keepdims)
