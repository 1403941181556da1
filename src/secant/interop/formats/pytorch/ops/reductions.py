"""Sums, extremes, moments and norms over dimensions, and running sums."""

import functools
import math
from collections.abc import Callable
from typing import Any

from secant import linalg, ops
from secant.base import dtypes
from secant.base.dtypes import DType
from secant.interop.formats.pytorch.ops.common import (
    Dims,
    along,
    also_for_scalars,
    aten,
    axes,
    axis,
    converted,
    widened,
)
from secant.tensor import Tensor
from secant.transforms import scan


def _summand(x: Tensor, dtype: DType | None) -> Tensor:
    """Integers and bools are summed in 64 bits unless a dtype is given."""
    return widened(converted(x, dtypes.int64 if dtype is None and x.dtype in dtypes.EXACT else dtype))[0]


def _total(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def op(x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Tensor:
        return function(_summand(x, dtype), axes(x, dim), keepdim)

    return op


def _plain(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def op(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return function(x, axes(x, dim), keepdim)

    return op


def _logical(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def op(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return function(x, () if dim == [] else axes(x, dim), keepdim)  # here an empty list does not mean all

    return op


def _place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def op(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
        return function(x, dim if x.ndim else None, keepdim)

    return op


def _extreme(of_all: Callable[..., Tensor], of_two: Callable[..., Tensor], place: Callable[..., Tensor]) -> Any:
    def op(x: Tensor, dim: int | None = None, keepdim: bool = False, other: Tensor | None = None) -> Any:
        if dim is None:
            return of_all(x) if other is None else of_two(*widened(x, other))
        row = ops.atleast_1d(x)
        indices = place(row, dim, True)
        return without_dim(x, dim, keepdim, ops.take_along_axis(row, indices, dim), indices)  # one element's gradient

    return op


def without_dim(x: Tensor, dim: int, keepdim: bool, *results: Tensor) -> list[Tensor]:
    """The results of reducing x, which still have the dimension."""
    return [y if keepdim and x.ndim else ops.squeeze(y, dim) for y in results]


for _name in ("sum", "prod", "mean", "nansum", "nanmean"):
    aten(_name)(_total(getattr(ops, _name)))
aten("amax")(_plain(ops.max))
aten("amin")(_plain(ops.min))
aten("logsumexp", "special_logsumexp")(_plain(ops.logsumexp))
aten("count_nonzero")(_plain(ops.count_nonzero))
aten("any", "_is_any_true")(_logical(ops.any))
aten("all", "_is_all_true")(_logical(ops.all))
aten("argmax")(_place(ops.argmax))
aten("argmin")(_place(ops.argmin))
aten("max")(_extreme(ops.max, ops.maximum, ops.argmax))
aten("min")(_extreme(ops.min, ops.minimum, ops.argmin))


@aten("aminmax")
def extremes(x: Tensor, dim: int | None = None, keepdim: bool = False) -> list[Tensor]:
    return [function(x, axes(x, dim), keepdim) for function in (ops.min, ops.max)]


def _spread(function: Callable[..., Tensor], with_mean: bool) -> Callable[..., Any]:
    def op(
        x: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, correction: float | None = None
    ) -> Any:
        over, (x,) = axes(x, dim), widened(x)
        spread = function(x, over, keepdim, correction=int(unbiased) if correction is None else correction)
        return [ops.astype(spread, x.dtype), ops.mean(x, over, keepdim)] if with_mean else spread

    return op


for _name in ("var", "std"):
    aten(_name)(_spread(getattr(ops, _name), with_mean=False))
    aten(f"{_name}_mean")(_spread(getattr(ops, _name), with_mean=True))


@aten("linalg_vector_norm")
def vector_norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None
) -> Tensor:
    return linalg.vector_norm(_summand(x, dtype), axis=axes(x, dim), keepdims=keepdim, ord=ord)


@aten("norm", "frobenius_norm")
def norm(x: Tensor, p: float | None = 2, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Tensor:
    return vector_norm(x, 2 if p is None else p, dim, keepdim, dtype)


@aten("linalg_norm")
def any_norm(x: Tensor, ord: Any = None, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Tensor:
    return linalg.norm(_summand(x, dtype), ord, None if dim is None else axes(x, dim), keepdim)


@aten("linalg_matrix_norm")
def matrix_norm(
    x: Tensor, ord: Any = "fro", dim: Dims = (-2, -1), keepdim: bool = False, dtype: DType | None = None
) -> Tensor:
    return any_norm(x, ord, dim, keepdim, dtype)


def _running(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def op(x: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
        return ops.reshape(function(ops.atleast_1d(_summand(x, dtype)), axis(x, dim)), x.shape)

    return op


aten("cumsum")(_running(ops.cumsum))
aten("cumprod")(_running(ops.cumprod))


def _scanned(step: Callable[[Any, Any], Any], start: Any, rows: list[Tensor], dim: int) -> list[Tensor]:
    """Each value that a list of tensors takes, as `step` combines it with the next slices of `rows`."""
    _, found = scan(lambda held, new: (step(held, new),) * 2, start, [ops.moveaxis(x, dim, 0) for x in rows])
    return [ops.moveaxis(y, 0, dim) for y in found]


@aten("logcumsumexp")
@also_for_scalars
def running_logsumexp(x: Tensor, dim: int) -> Tensor:
    (x,) = widened(x)
    start = ops.full_like(x[along(x, dim, 0)], -math.inf)
    return _scanned(lambda held, new: [ops.logaddexp(held[0], new[0])], [start], [x], dim)[0]


def _running_extreme(wins: Callable[..., Tensor], x: Tensor, dim: int) -> list[Tensor]:
    def step(held: list[Tensor], new: list[Tensor]) -> list[Tensor]:
        is_new = wins(new[0], held[0]) | (new[0] != new[0])  # of equal elements the last wins, and so does a NaN
        return [ops.where(is_new, *pair) for pair in zip(new, held)]

    places = ops.broadcast_to(ops.reshape(ops.arange(x.shape[dim]), (-1, *[1] * (x.ndim - 1 - axis(x, dim)))), x.shape)
    return _scanned(step, [y[along(x, dim, 0)] for y in (x, places)], [x, places], dim)


aten("cummax")(also_for_scalars(functools.partial(_running_extreme, ops.greater_equal)))
aten("cummin")(also_for_scalars(functools.partial(_running_extreme, ops.less_equal)))


@aten("diff")
def differences(
    x: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Any:
    return ops.diff(x, n, dim, prepend, append) if n else x
