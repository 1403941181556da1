"""Reductions and running totals. `axis` is one axis, several, or None for all; with `keepdims` they stay, at size 1.

Float16 and bfloat16 are accumulated in float32 and rounded once.
"""

import builtins
import math
from collections.abc import Callable
from typing import Any

from secant.base import dtypes
from secant.base.dtypes import COMPLEX, FLOATS, INEXACT, ORDERED, DType, bool_, int64, uint64
from secant.base.errors import ArgumentError, DTypeError
from secant.base.sizes import hints, same
from secant.composites.norms import norm_root
from secant.composites.precision import widened
from secant.core.value import Value
from secant.ops._support.arguments import Axes, as_axes, as_axis, as_flag, number_as
from secant.ops._support.conversion import TensorLike, deliver, promoted, value_of
from secant.ops._support.definition import op
from secant.ops._support.steps import averaged, count_along, filled, flattened, positions, summed, without_axes
from secant.primitives import reductions as primitive
from secant.primitives.elementwise import conj, exp, isfinite, isnan, log, real, select
from secant.primitives.movement import pad, replaced, stop_gradient
from secant.primitives.reductions import Reduction, reduce_max, reduce_min, reduce_prod
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = [
    "all",
    "any",
    "argmax",
    "argmin",
    "count_nonzero",
    "cumprod",
    "cumsum",
    "cumulative_prod",
    "cumulative_sum",
    "logsumexp",
    "max",
    "mean",
    "min",
    "prod",
    "std",
    "sum",
    "var",
]

Fold = Callable[[Value, tuple[int, ...]], Value]  # (x, sorted axes) -> the result, with those axes kept


def reduced(fold: Fold, x: Value, axis: Axes, keepdims: bool, out: Tensor | None) -> Tensor:
    axes = tuple(sorted(as_axes(axis, x.ndim)))
    result = fold(x, axes)
    return deliver(result if as_flag(keepdims, "keepdims") else without_axes(result, axes), out)


def _by(reduction: Reduction, if_empty: Any = None) -> Fold:
    def fold(x: Value, axes: tuple[int, ...]) -> Value:
        if if_empty is not None and builtins.any(same(x.shape[axis], 0) for axis in axes):
            return filled(
                tuple(1 if a in axes else size for a, size in enumerate(x.shape)), if_empty, x.dtype, x.device
            )
        return reduction(x, axes=axes) if axes else x

    return fold


def rounded_once(fold: Fold) -> Fold:
    return lambda x, axes: fold(widened(x), axes).astype(x.dtype) if x.dtype in dtypes.HALVES else fold(x, axes)


def _operand(x: TensorLike, dtype: Any, accepts: frozenset[DType]) -> Value:
    if dtype is None:
        return promoted({"x": x}, accepts)[0]
    if dtypes.as_dtype(dtype) not in accepts:
        raise DTypeError(f"dtype cannot be {dtypes.as_dtype(dtype)}. Use one of: {dtypes.names(accepts)}.")
    return value_of(x, "x", dtypes.as_dtype(dtype))


def _terms(x: TensorLike, dtype: Any) -> Value:
    """The operand of a sum or a product. Unless a dtype is given, bools and integers widen to 64 bits."""
    if dtype is not None:
        return _operand(x, dtype, dtypes.NUMERIC)
    value = value_of(x, "x")
    return value if value.dtype in INEXACT else value.astype(uint64 if value.dtype in dtypes.UNSIGNED else int64)


# Sums and statistics


@op(tensorflow="Sum")
def sum(
    x: TensorLike, /, axis: Axes = None, keepdims: bool = False, *, dtype: Any = None, out: Tensor | None = None
) -> Tensor:
    """The sum. Bools and integers are added in 64 bits unless a dtype is given.

    >>> sc.sum([[1, 2], [3, 4]], axis=0)
    Tensor([4, 6], dtype=int64)
    """
    return reduced(rounded_once(summed), _terms(x, dtype), axis, keepdims, out)


@op(tensorflow="Prod")
def prod(
    x: TensorLike, /, axis: Axes = None, keepdims: bool = False, *, dtype: Any = None, out: Tensor | None = None
) -> Tensor:
    """The product. Bools and integers are multiplied in 64 bits unless a dtype is given.

    >>> sc.prod([2, 3, 4])
    Tensor(24, dtype=int64)
    """
    return reduced(rounded_once(_by(reduce_prod)), _terms(x, dtype), axis, keepdims, out)


@op(tensorflow="Mean")
def mean(
    x: TensorLike, /, axis: Axes = None, keepdims: bool = False, *, dtype: Any = None, out: Tensor | None = None
) -> Tensor:
    """The arithmetic mean. That of nothing is NaN.

    >>> sc.mean([[1, 2], [3, 4]], axis=1)
    Tensor([1.5, 3.5], dtype=float32)
    """
    return reduced(rounded_once(averaged), _operand(x, dtype, INEXACT), axis, keepdims, out)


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
) -> Tensor:
    """The variance: the squared distances from the mean, summed and divided by their number less `correction`.

    `ddof` is NumPy's name for the correction.

    >>> sc.var([1.0, 3.0], correction=1)
    Tensor(2., dtype=float32)
    """
    fold = rounded_once(lambda x, axes: _variance(x, axes, correction if ddof is None else ddof))
    return reduced(fold, _operand(x, dtype, INEXACT), axis, keepdims, out)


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
) -> Tensor:
    """The standard deviation, which is the square root of `var`.

    >>> sc.std([1.0, 5.0])
    Tensor(2., dtype=float32)
    """
    fold = rounded_once(lambda x, axes: norm_root(_variance(x, axes, correction if ddof is None else ddof), order=2))
    return reduced(fold, _operand(x, dtype, INEXACT), axis, keepdims, out)


def _variance(x: Value, axes: tuple[int, ...], correction: float) -> Value:
    centred = x - averaged(x, axes)
    squares = real(centred * conj(centred)) if x.dtype in COMPLEX else centred * centred
    freedom = count_along(squares, axes) - number_as(correction, "correction", squares.dtype)
    return summed(squares, axes) / select(freedom > 0, freedom, math.nan)


@op()
def logsumexp(x: TensorLike, /, axis: Axes = None, keepdims: bool = False, *, out: Tensor | None = None) -> Tensor:
    """log(sum(exp(x))), with no overflow on the way.

    >>> print(f"{sc.logsumexp([100.0, 100.0]):.4f}")
    100.6931
    """

    def fold(x: Value, axes: tuple[int, ...]) -> Value:
        peak = _by(reduce_max, if_empty=0)(stop_gradient(x), axes)
        peak = select(isfinite(peak), peak, 0)
        return log(summed(exp(x - peak), axes)) + peak

    return reduced(rounded_once(fold), _operand(x, None, FLOATS), axis, keepdims, out)


# Extremes


@op(tensorflow="Max")
def max(x: TensorLike, /, axis: Axes = None, keepdims: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The largest element, or NaN if there is one. Elements that tie share the gradient equally.

    >>> sc.max([[1, 5], [3, 2]], axis=1)
    Tensor([5, 3], dtype=int64)
    """
    return reduced(_by(reduce_max), _operand(x, None, ORDERED), axis, keepdims, out)


@op(tensorflow="Min")
def min(x: TensorLike, /, axis: Axes = None, keepdims: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The smallest element, or NaN if there is one. Elements that tie share the gradient equally.

    >>> sc.min([[1, 5], [3, 2]], axis=1)
    Tensor([1, 2], dtype=int64)
    """
    return reduced(_by(reduce_min), _operand(x, None, ORDERED), axis, keepdims, out)


@op(tensorflow="ArgMax")
def argmax(x: TensorLike, /, axis: int | None = None, keepdims: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The index of the first largest element, or of the first NaN. With None it is an index into x flattened.

    >>> sc.argmax([1, 7, 7])
    Tensor(1, dtype=int64)
    """
    return _place_of(reduce_max, x, axis, keepdims, out)


@op(tensorflow="ArgMin")
def argmin(x: TensorLike, /, axis: int | None = None, keepdims: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The index of the first smallest element, or of the first NaN. With None it is an index into x flattened.

    >>> sc.argmin([[3, 1], [0, 2]], axis=1)
    Tensor([1, 0], dtype=int64)
    """
    return _place_of(reduce_min, x, axis, keepdims, out)


def _place_of(extreme: Reduction, x: TensorLike, axis: int | None, keepdims: bool, out: Tensor | None) -> Tensor:
    def along(x: Value, axis: int) -> Value:
        wins = x.equals(extreme(x, axes=(axis,)))
        wins = wins | isnan(x) if x.dtype in FLOATS else wins
        return reduce_min(select(wins, positions(x.shape, axis, x.device), 2**63 - 1), axes=(axis,))

    def fold(x: Value, axes: tuple[int, ...]) -> Value:
        return along(x, axes[0]) if len(axes) == 1 else reshape_to(along(flattened(x), 0), (1,) * x.ndim)

    value = stop_gradient(_operand(x, None, ORDERED))
    return reduced(fold, value, None if axis is None else as_axis(axis, value.ndim), keepdims, out)


# Truth values


@op(tensorflow="Any")
def any(x: TensorLike, /, axis: Axes = None, keepdims: bool = False, *, out: Tensor | None = None) -> Tensor:
    """Whether some element is not 0.

    >>> sc.any([[0, 0], [0, 3]], axis=1)
    Tensor([False,  True], dtype=bool)
    """
    return reduced(_by(reduce_max, if_empty=False), value_of(x, "x", bool_), axis, keepdims, out)


@op(tensorflow="All")
def all(x: TensorLike, /, axis: Axes = None, keepdims: bool = False, *, out: Tensor | None = None) -> Tensor:
    """Whether no element is 0.

    >>> sc.all([[1, 2], [0, 3]], axis=1)
    Tensor([ True, False], dtype=bool)
    """
    return reduced(_by(reduce_min, if_empty=True), value_of(x, "x", bool_), axis, keepdims, out)


@op()
def count_nonzero(x: TensorLike, /, axis: Axes = None, keepdims: bool = False, *, out: Tensor | None = None) -> Tensor:
    """How many elements are not 0.

    >>> sc.count_nonzero([0, 2, 3])
    Tensor(2, dtype=int64)
    """
    return reduced(summed, value_of(x, "x", bool_).astype(int64), axis, keepdims, out)


# Running totals


@op(tensorflow="Cumsum")
def cumulative_sum(
    x: TensorLike, /, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running sum along an axis, which only a vector may leave out. With `include_initial` a 0 comes first.

    >>> sc.cumulative_sum([1, 2, 3])
    Tensor([1, 3, 6], dtype=int64)
    """
    return _running(primitive.cumulative_sum, 0, _terms(x, dtype), axis, include_initial)


@op(tensorflow="Cumprod")
def cumulative_prod(
    x: TensorLike, /, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running product along an axis, which only a vector may leave out. With `include_initial` a 1 comes first.

    >>> sc.cumulative_prod([2, 3, 4], include_initial=True)
    Tensor([ 1,  2,  6, 24], dtype=int64)
    """

    def products(x: Value, axis: int) -> Value:
        first_alone = select(positions(x.shape, axis, x.device).equals(0), x, -0.0)  # adding -0 changes no sign
        return primitive.recurrence(first_alone, x, axis=axis, reverse=False)

    return _running(products, 1, _terms(x, dtype), axis, include_initial)


@op()
def cumsum(x: TensorLike, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """NumPy's `cumulative_sum`, which with None flattens x first.

    >>> sc.cumsum([[1, 2], [3, 4]])
    Tensor([ 1,  3,  6, 10], dtype=int64)
    """
    return cumulative_sum(flattened(value_of(x, "x")) if axis is None else x, axis, dtype=dtype)


@op()
def cumprod(x: TensorLike, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """NumPy's `cumulative_prod`, which with None flattens x first.

    >>> sc.cumprod([[1, 2], [3, 4]])
    Tensor([ 1,  2,  6, 24], dtype=int64)
    """
    return cumulative_prod(flattened(value_of(x, "x")) if axis is None else x, axis, dtype=dtype)


def _running(
    total: Callable[[Value, int], Value], initial: int, x: Value, axis: int | None, include_initial: bool
) -> Tensor:
    if axis is None and x.ndim > 1:
        raise ArgumentError(f"x has the shape {hints(x.shape)}, so axis is needed. Give one, or flatten x.")
    x = x if x.ndim else flattened(x)
    axis = as_axis(0 if axis is None else axis, x.ndim)
    result = total(widened(x), axis).astype(x.dtype)
    if as_flag(include_initial, "include_initial"):
        result = pad(result, x.like(initial), widths=replaced(((0, 0),) * x.ndim, axis, (1, 0)))
    return wrap(result)
