"""Quantiles, weighted means, covariance, histograms, and reductions that skip NaN."""

import math
from collections.abc import Callable
from typing import Any

from secant.base import dtypes
from secant.base.dtypes import COMPLEX, FLOATS, INEXACT, REAL, float64, int64
from secant.base.errors import ArgumentError, ShapeError
from secant.base.sizes import hints, must_equal, must_reach, product
from secant.composites.norms import norm_root
from secant.composites.precision import widened
from secant.core.primitive import common_device
from secant.core.value import Value
from secant.interpreters.staging import known_elements
from secant.ops import reductions
from secant.ops._support.arguments import Axes, as_axes, as_choice, as_flag, as_int, number_as, promoted_if_given
from secant.ops._support.conversion import TensorLike, promoted, value_of
from secant.ops._support.definition import op
from secant.ops._support.steps import averaged, flattened, moved_last, size_value, summed, taken_along
from secant.ops.creation import linspace
from secant.ops.indexing import diagonal
from secant.ops.sampled import diff
from secant.ops.scattering import bincount
from secant.ops.sorting import order_of
from secant.primitives import elementwise as primitive
from secant.primitives.elementwise import isnan, maximum, select
from secant.primitives.indexing import take
from secant.primitives.matmul import swap_last
from secant.primitives.movement import concat, inverse, on_device, permuted, stop_gradient
from secant.primitives.rules import reshape_to
from secant.primitives.sorting import searchsorted
from secant.tensor import Tensor, wrap

__all__ = [
    "average",
    "corrcoef",
    "cov",
    "histogram",
    "median",
    "nanmax",
    "nanmean",
    "nanmedian",
    "nanmin",
    "nanquantile",
    "nanstd",
    "nansum",
    "nanvar",
    "percentile",
    "ptp",
    "quantile",
]

# Quantiles

# A method moves a place between two ranks to the one from which the quantile is read.
_METHODS: dict[str, Callable[[Value], Value]] = {
    "linear": lambda place: place,
    "lower": primitive.floor,
    "higher": primitive.ceil,
    "nearest": primitive.round,
    "midpoint": lambda place: (primitive.floor(place) + primitive.ceil(place)) / 2,
}


def _fractions(q: TensorLike, whole: int) -> Value:
    value = value_of(q, "q", float64)
    known = known_elements(value)
    if known is not None and not ((known >= 0) & (known <= whole)).all():
        raise ArgumentError(f"q must lie between 0 and {whole}, but is {known!s:.60}")
    return value / whole


def _quantiles(x: TensorLike, q: Value, axis: Axes, keepdims: bool, method: str, skip_nan: bool = False) -> Tensor:
    (value,) = promoted({"x": x}, FLOATS)
    axes, move = as_axes(axis, value.ndim), _METHODS[as_choice(method, "method", _METHODS)]
    kept = tuple(size for a, size in enumerate(value.shape) if a not in axes)
    length, last = product(value.shape[a] for a in axes), len(kept)
    if not must_reach(length, 1):
        raise ShapeError(f"there is no quantile of nothing, and {hints(value.shape)} is empty along {axes}.")
    lines = widened(reshape_to(moved_last(value, axes), (*kept, length)))
    order, count = order_of(lines, last), summed((~isnan(lines)).astype(int64), (last,))  # NaNs are sorted last
    is_valid = (flattened(q) >= 0) & (flattened(q) <= 1)  # a traced q could not be checked
    place = move(select(is_valid, flattened(q), 0) * maximum(count - 1, count.like(0)).astype(float64))
    ranks = primitive.floor(place), primitive.ceil(place)
    low, high = (taken_along(lines, taken_along(order, rank.astype(int64), last), last) for rank in ranks)
    share = (place - ranks[0]).astype(lines.dtype)
    # The second form holds where the gap overflows, and the first gives equal neighbours back exactly.
    between = select(primitive.isfinite(high - low), low + (high - low) * share, low * (1 - share) + high * share)
    result = select(share.equals(0), low, between)
    result = select(is_valid if skip_nan else is_valid & count.equals(size_value(length)), result, math.nan)
    if as_flag(keepdims, "keepdims"):
        kept = tuple(1 if a in axes else size for a, size in enumerate(value.shape))
    return wrap(reshape_to(permuted(result, [last, *range(last)]), (*q.shape, *kept)).astype(value.dtype))


@op()
def quantile(
    x: TensorLike, /, q: TensorLike, axis: Axes = None, keepdims: bool = False, *, method: str = "linear"
) -> Tensor:
    """The number below which the fraction q of the elements lie, or NaN if one is NaN. The axes of q come first.

    Between two elements `method` decides: "linear", "lower", "higher", "nearest" or "midpoint".

    >>> sc.quantile([1, 2, 3, 5], [0.5, 1])
    Tensor([2.5, 5. ], dtype=float32)
    """
    return _quantiles(x, _fractions(q, 1), axis, keepdims, method)


@op()
def percentile(
    x: TensorLike, /, q: TensorLike, axis: Axes = None, keepdims: bool = False, *, method: str = "linear"
) -> Tensor:
    """`quantile`, with q from 0 to 100.

    >>> sc.percentile([0, 8], 25)
    Tensor(2., dtype=float32)
    """
    return _quantiles(x, _fractions(q, 100), axis, keepdims, method)


@op()
def median(x: TensorLike, /, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The middle element, or the mean of the middle two.

    >>> sc.median([9, 1, 2, 4])
    Tensor(3., dtype=float32)
    """
    return quantile(x, 0.5, axis, keepdims)


@op()
def ptp(x: TensorLike, /, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest element less the smallest.

    >>> sc.ptp([4, 9, 2])
    Tensor(7, dtype=int64)
    """
    (value,) = promoted({"x": x}, REAL)
    return reductions.max(value, axis, keepdims) - reductions.min(value, axis, keepdims)


# Means and covariance


@op()
def average(x: TensorLike, /, axis: Axes = None, weights: TensorLike = None, *, keepdims: bool = False) -> Tensor:
    """The weighted mean. `weights` has the shape of x, or that of the axes that are averaged.

    >>> sc.average([1, 5], weights=[3, 1])
    Tensor(2., dtype=float32)
    """
    if weights is None:
        return reductions.mean(x, axis, keepdims)
    value, shares = promoted({"x": x, "weights": weights}, INEXACT)
    axes = as_axes(axis, value.ndim)
    fitting = value.shape if shares.ndim == value.ndim else tuple(value.shape[a] for a in axes)
    if shares.ndim != len(fitting) or not all(map(must_equal, shares.shape, fitting)):
        raise ShapeError(f"weights {hints(shares.shape)} must have the shape of x {hints(value.shape)} or its {axes}.")
    if shares.ndim < value.ndim:
        others = [a for a in range(value.ndim) if a not in axes]
        shares = permuted(reshape_to(shares, (1,) * len(others) + shares.shape), inverse([*others, *axes]))
    total = reductions.sum(widened(value) * widened(shares), axes, keepdims)
    return (total / reductions.sum(widened(shares), axes, keepdims)).astype(value.dtype)


def _variables(x: TensorLike, y: TensorLike, rowvar: bool) -> Value:
    """A row for each variable, and a column for each observation."""
    rows = []
    for name, value in promoted_if_given({"x": x}, {"y": y}, INEXACT).items():
        if value.ndim > 2:
            raise ShapeError(f"{name} must be a vector or a matrix, but has the shape {hints(value.shape)}.")
        is_turned = value.ndim == 2 and not as_flag(rowvar, "rowvar")
        rows.append(swap_last(value) if is_turned else reshape_to(value, (1,) * (2 - value.ndim) + value.shape))
    return concat(*rows, axis=0)


def _products(variables: Value) -> Value:
    centred = widened(variables) - averaged(widened(variables), (1,))
    return centred @ swap_last(primitive.conj(centred) if centred.dtype in COMPLEX else centred)


def _scalar_if_alone(matrix: Value) -> Tensor:
    return wrap(reshape_to(matrix, ()) if matrix.shape[0] == 1 else matrix)


@op()
def cov(x: TensorLike, /, y: TensorLike = None, rowvar: bool = True, *, ddof: float = 1) -> Tensor:
    """The covariance matrix of the rows of x and then y, or with `rowvar=False` of their columns.

    >>> sc.cov([[0, 1, 2], [4, 2, 0]])
    Tensor([[ 1., -2.],
            [-2.,  4.]], dtype=float32)
    """
    variables = _variables(x, y, rowvar)
    products = _products(variables)
    real = dtypes.real_part(products.dtype)
    freedom = maximum(size_value(variables.shape[1], real) - number_as(ddof, "ddof", real), size_value(0, real))
    return _scalar_if_alone((products / freedom.astype(products.dtype)).astype(variables.dtype))


@op()
def corrcoef(x: TensorLike, /, y: TensorLike = None, rowvar: bool = True) -> Tensor:
    """The matrix of Pearson's correlations between the variables, which are given as to `cov`.

    >>> print(f"{sc.corrcoef([0, 1, 2], [4, 2, 0])[0, 1]:.2f}")
    -1.00
    """
    variables = _variables(x, y, rowvar)
    products = _products(variables)
    spreads = primitive.sqrt(diagonal(products).value)
    result = products / spreads / reshape_to(spreads, (spreads.size, 1))
    if result.dtype in FLOATS:  # rounding may have left it a little outside
        result = select(primitive.abs(result) > 1, primitive.sign(result), result)
    return _scalar_if_alone(result.astype(variables.dtype))


@op()
def histogram(
    x: TensorLike, /, bins: Any = 10, range: Any = None, *, density: bool = False, weights: TensorLike = None
) -> tuple[Tensor, Tensor]:
    """How many elements lie in each bin, and the bins' edges. Each bin holds its left edge, and the last one both.

    `bins` is the increasing edges, or a number of equal bins over `range`, by default that of x. With `density` the
    result integrates to 1.

    >>> sc.histogram([0, 1, 1, 4], 2)
    (Tensor([3, 1], dtype=int64), Tensor([0., 2., 4.], dtype=float32))
    """
    if value_of(bins, "bins").ndim:
        value, edges = promoted({"x": x, "bins": bins}, FLOATS)
        edges = on_device(edges, common_device(value.device, edges.device))
        if edges.ndim > 1 or not must_reach(edges.size, 2):
            raise ShapeError(f"bins must be a vector of two edges or more, but has the shape {hints(edges.shape)}.")
    else:
        (value,) = promoted({"x": x}, FLOATS)
        edges = _equal_bins(value, as_int(bins, "bins", least=1), range)
    known = known_elements(stop_gradient(edges))
    if known is not None and not (known[1:] >= known[:-1]).all():
        raise ArgumentError(f"the edges must increase, but are {known!s:.60} Give a finite range, or sorted bins.")
    count = edges.size - 1
    places = searchsorted(edges, value, side="right") - 1
    places = select(value.equals(take(edges, size_value(count), axis=0)), size_value(count - 1), places)
    places = select(places < 0, size_value(count), places)
    if not as_flag(density, "density"):
        return bincount(places, weights, length=count), wrap(edges)
    # The counts can pass the largest float16 where the density does not.
    given = promoted_if_given({"bins": edges}, {"weights": weights}, INEXACT)
    totals = bincount(places, None if weights is None else widened(given["weights"]), length=count)
    return (totals / (totals.sum() * diff(widened(edges)))).astype(given["bins"].dtype), wrap(edges)


def _equal_bins(x: Value, count: int, ends: Any) -> Value:
    if ends is None:
        ends = (reductions.min(x), reductions.max(x)) if must_reach(x.size, 1) else (0, 1)
    pair = value_of(ends, "range", float64)
    if pair.shape != (2,):
        raise ShapeError(f"range must be a pair of numbers, but has the shape {hints(pair.shape)}.")
    low, high = (take(pair, size_value(i), axis=0) for i in (0, 1))
    margin = select(low.equals(high), low.like(0.5), 0)
    return linspace(low - margin, high + margin, count + 1, dtype=x.dtype, device=x.device).value


# Skipping NaN


def _without_nan(x: Value, filler: Any) -> Value:
    return select(isnan(x), filler, x) if x.dtype in INEXACT else x


def _mean_of_numbers(terms: Value, x: Value, axes: tuple[int, ...], correction: float = 0) -> Value:
    """The mean of the terms that stand where x is not NaN, with the axes kept."""
    real = dtypes.real_part(terms.dtype)
    freedom = summed((~isnan(x)).astype(int64), axes).astype(real) - number_as(correction, "ddof", real)
    return summed(select(isnan(x), 0, terms), axes) / select(freedom > 0, freedom, math.nan).astype(terms.dtype)


def _variance_of_numbers(x: Value, axes: tuple[int, ...], correction: float) -> Value:
    centred = x - _mean_of_numbers(x, x, axes)
    squares = primitive.real(centred * primitive.conj(centred)) if x.dtype in COMPLEX else centred * centred
    return _mean_of_numbers(squares, x, axes, correction)


def _moment(fold: reductions.Fold, x: TensorLike, axis: Axes, keepdims: bool) -> Tensor:
    return reductions.reduced(reductions.rounded_once(fold), promoted({"x": x}, INEXACT)[0], axis, keepdims, None)


def _extreme(reduce: Callable[..., Tensor], loser: float, x: TensorLike, axis: Axes, keepdims: bool) -> Tensor:
    value = value_of(x, "x")
    result = reduce(_without_nan(value, loser), axis, keepdims)
    if value.dtype not in FLOATS:
        return result
    return wrap(select(reductions.all(isnan(value), axis, keepdims).value, math.nan, result.value))


@op()
def nansum(x: TensorLike, /, axis: Axes = None, keepdims: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum of the elements that are not NaN.

    >>> sc.nansum([1, sc.nan, 2])
    Tensor(3., dtype=float32)
    """
    return reductions.sum(_without_nan(value_of(x, "x"), 0), axis, keepdims, dtype=dtype)


@op()
def nanmean(x: TensorLike, /, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean of the elements that are not NaN.

    >>> sc.nanmean([1, sc.nan, 2])
    Tensor(1.5, dtype=float32)
    """
    return _moment(lambda x, axes: _mean_of_numbers(x, x, axes), x, axis, keepdims)


@op()
def nanvar(x: TensorLike, /, axis: Axes = None, keepdims: bool = False, *, ddof: float = 0) -> Tensor:
    """The variance of the elements that are not NaN.

    >>> sc.nanvar([1, sc.nan, 5])
    Tensor(4., dtype=float32)
    """
    return _moment(lambda x, axes: _variance_of_numbers(x, axes, ddof), x, axis, keepdims)


@op()
def nanstd(x: TensorLike, /, axis: Axes = None, keepdims: bool = False, *, ddof: float = 0) -> Tensor:
    """The standard deviation of the elements that are not NaN.

    >>> sc.nanstd([1, sc.nan, 5])
    Tensor(2., dtype=float32)
    """
    return _moment(lambda x, axes: norm_root(_variance_of_numbers(x, axes, ddof), order=2), x, axis, keepdims)


@op()
def nanmax(x: TensorLike, /, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest element that is not NaN, or NaN if all are.

    >>> sc.nanmax([1, sc.nan, 2])
    Tensor(2., dtype=float32)
    """
    return _extreme(reductions.max, -math.inf, x, axis, keepdims)


@op()
def nanmin(x: TensorLike, /, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The smallest element that is not NaN, or NaN if all are.

    >>> sc.nanmin([1, sc.nan, 2])
    Tensor(1., dtype=float32)
    """
    return _extreme(reductions.min, math.inf, x, axis, keepdims)


@op()
def nanquantile(
    x: TensorLike, /, q: TensorLike, axis: Axes = None, keepdims: bool = False, *, method: str = "linear"
) -> Tensor:
    """The `quantile` of the elements that are not NaN.

    >>> sc.nanquantile([0, sc.nan, 8], 0.25)
    Tensor(2., dtype=float32)
    """
    return _quantiles(x, _fractions(q, 1), axis, keepdims, method, skip_nan=True)


@op()
def nanmedian(x: TensorLike, /, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The median of the elements that are not NaN.

    >>> sc.nanmedian([1, sc.nan, 2])
    Tensor(1.5, dtype=float32)
    """
    return nanquantile(x, 0.5, axis, keepdims)
