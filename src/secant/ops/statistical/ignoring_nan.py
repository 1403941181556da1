"""Reductions that skip NaN."""

import math
from collections.abc import Callable
from typing import Any

from secant.base import dtypes
from secant.base.dtypes import FLOATS, INEXACT, int64
from secant.composites.norms import norm_root
from secant.core.value import Value
from secant.ops import logic
from secant.ops._support.arguments import Axes, number_as
from secant.ops._support.conversion import TensorLike, promoted, value_of
from secant.ops._support.definition import op
from secant.ops._support.reducing import Fold, masked, reduced, rounded_once
from secant.ops._support.steps import squared_magnitude, summed
from secant.ops.statistical import reductions
from secant.ops.statistical.order_statistics import fractions, quantiles
from secant.primitives.elementwise import isnan, select
from secant.tensor import Tensor, wrap

__all__ = ["nanmax", "nanmean", "nanmedian", "nanmin", "nanquantile", "nanstd", "nansum", "nanvar"]


def _without_nan(x: Value, filler: Any) -> Value:
    return select(isnan(x), filler, x) if x.dtype in INEXACT else x


def _mean_of_numbers(terms: Value, x: Value, axes: tuple[int, ...], correction: float = 0) -> Value:
    """The mean of the terms that stand where x is not NaN, with the axes kept."""
    real = dtypes.real_part(terms.dtype)
    divisor = summed((~isnan(x)).astype(int64), axes).astype(real) - number_as(correction, "ddof", real)
    return summed(select(isnan(x), 0, terms), axes) / select(divisor > 0, divisor, math.nan).astype(terms.dtype)


def _variance_of_numbers(x: Value, axes: tuple[int, ...], correction: float) -> Value:
    return _mean_of_numbers(squared_magnitude(x - _mean_of_numbers(x, x, axes)), x, axes, correction)


def _moment(fold: Fold, x: TensorLike, axis: Axes, keepdims: bool, where: TensorLike) -> Tensor:
    return reduced(rounded_once(masked(fold, where, math.nan)), promoted({"x": x}, INEXACT)[0], axis, keepdims, None)


def _extreme(
    reduce: Callable[..., Tensor], loser: float, x: TensorLike, axis: Axes, keepdims: bool, **options: Any
) -> Tensor:
    value = value_of(x, "x")
    result = reduce(_without_nan(value, loser), axis, keepdims, **options)
    if value.dtype not in FLOATS or options["initial"] is not None:
        return result
    return wrap(select(logic.all(isnan(value), axis, keepdims).value, math.nan, result.value))


@op()
def nansum(
    x: TensorLike,
    /,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    dtype: Any = None,
    initial: TensorLike = None,
    where: TensorLike = None,
) -> Tensor:
    """The sum of the elements that are not NaN.

    >>> sc.nansum([1, sc.nan, 2])
    Tensor(3., dtype=float32)
    """
    return reductions.sum(_without_nan(value_of(x, "x"), 0), axis, keepdims, dtype=dtype, initial=initial, where=where)


@op()
def nanmean(x: TensorLike, /, axis: Axes = None, keepdims: bool = False, *, where: TensorLike = None) -> Tensor:
    """The mean of the elements that are not NaN.

    >>> sc.nanmean([1, sc.nan, 2])
    Tensor(1.5, dtype=float32)
    """
    return _moment(lambda x, axes: _mean_of_numbers(x, x, axes), x, axis, keepdims, where)


@op()
def nanvar(
    x: TensorLike, /, axis: Axes = None, keepdims: bool = False, *, ddof: float = 0, where: TensorLike = None
) -> Tensor:
    """The variance of the elements that are not NaN.

    >>> sc.nanvar([1, sc.nan, 5])
    Tensor(4., dtype=float32)
    """
    return _moment(lambda x, axes: _variance_of_numbers(x, axes, ddof), x, axis, keepdims, where)


@op()
def nanstd(
    x: TensorLike, /, axis: Axes = None, keepdims: bool = False, *, ddof: float = 0, where: TensorLike = None
) -> Tensor:
    """The standard deviation of the elements that are not NaN.

    >>> sc.nanstd([1, sc.nan, 5])
    Tensor(2., dtype=float32)
    """
    return _moment(lambda x, axes: norm_root(_variance_of_numbers(x, axes, ddof), order=2), x, axis, keepdims, where)


@op()
def nanmax(
    x: TensorLike, /, axis: Axes = None, keepdims: bool = False, *, initial: TensorLike = None, where: TensorLike = None
) -> Tensor:
    """The largest element that is not NaN, or NaN if all are.

    >>> sc.nanmax([1, sc.nan, 2])
    Tensor(2., dtype=float32)
    """
    return _extreme(reductions.max, -math.inf, x, axis, keepdims, initial=initial, where=where)


@op()
def nanmin(
    x: TensorLike, /, axis: Axes = None, keepdims: bool = False, *, initial: TensorLike = None, where: TensorLike = None
) -> Tensor:
    """The smallest element that is not NaN, or NaN if all are.

    >>> sc.nanmin([1, sc.nan, 2])
    Tensor(1., dtype=float32)
    """
    return _extreme(reductions.min, math.inf, x, axis, keepdims, initial=initial, where=where)


@op()
def nanquantile(
    x: TensorLike, /, q: TensorLike, axis: Axes = None, keepdims: bool = False, *, method: str = "linear"
) -> Tensor:
    """The `quantile` of the elements that are not NaN.

    >>> sc.nanquantile([0, sc.nan, 8], 0.25)
    Tensor(2., dtype=float32)
    """
    return quantiles(x, fractions(q, 1), axis, keepdims, method, skip_nan=True)


@op()
def nanmedian(x: TensorLike, /, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The median of the elements that are not NaN.

    >>> sc.nanmedian([1, sc.nan, 2])
    Tensor(1.5, dtype=float32)
    """
    return nanquantile(x, 0.5, axis, keepdims)
