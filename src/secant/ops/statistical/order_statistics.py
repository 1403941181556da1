"""Quantiles and the median."""

import math
from collections.abc import Callable

from secant.base.dtypes import FLOATS, float64, int64
from secant.base.errors import ArgumentError, ShapeError
from secant.base.sizes import hints, must_reach, product
from secant.composites.precision import widened
from secant.composites.searching import sort
from secant.core.value import Value
from secant.interpreters.staging import known_elements
from secant.ops._support.arguments import Axes, as_axes, as_choice, as_flag
from secant.ops._support.call_traces import is_tracing_a_call
from secant.ops._support.conversion import TensorLike, promoted, value_of
from secant.ops._support.definition import op
from secant.ops._support.steps import flattened, moved_last, size_value, summed, taken_along
from secant.primitives import elementwise as primitive
from secant.primitives.elementwise import isnan, maximum, select
from secant.primitives.indexing import require
from secant.primitives.movement import permuted
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["median", "percentile", "quantile"]

# A method maps a fractional position in the sorted elements to the position at which the quantile is read.
_METHODS: dict[str, Callable[[Value], Value]] = {
    "linear": lambda place: place,
    "lower": primitive.floor,
    "higher": primitive.ceil,
    "nearest": primitive.round,
    "midpoint": lambda place: (primitive.floor(place) + primitive.ceil(place)) / 2,
}


def fractions(q: TensorLike, whole: int) -> Value:
    value = value_of(q, "q", float64)
    if is_tracing_a_call():  # if this fails, the call is made again uncached
        require((value >= 0) & (value <= whole), "q is out of range.", "quantile")
    elif (known := known_elements(value)) is not None and not ((known >= 0) & (known <= whole)).all():
        raise ArgumentError(f"q must lie between 0 and {whole}, but is {known!s:.60}")
    return value / whole


def quantiles(x: TensorLike, q: Value, axis: Axes, keepdims: bool, method: str, skip_nan: bool = False) -> Tensor:
    (value,) = promoted({"x": x}, FLOATS)
    axes, move = as_axes(axis, value.ndim), _METHODS[as_choice(method, "method", _METHODS)]
    kept = tuple(size for a, size in enumerate(value.shape) if a not in axes)
    length, last = product(value.shape[a] for a in axes), len(kept)
    if not must_reach(length, 1):
        raise ShapeError(f"there is no quantile of nothing, and {hints(value.shape)} is empty along {axes}.")
    lines = widened(reshape_to(moved_last(value, axes), (*kept, length)))
    lines, count = sort(lines, descending=False), summed((~isnan(lines)).astype(int64), (last,))  # NaNs are sorted last
    is_valid = (flattened(q) >= 0) & (flattened(q) <= 1)  # a traced q could not be checked
    place = move(select(is_valid, flattened(q), 0) * maximum(count - 1, count.like(0)).astype(float64))
    ranks = primitive.floor(place), primitive.ceil(place)
    low, high = (taken_along(lines, rank.astype(int64), last) for rank in ranks)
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
    return quantiles(x, fractions(q, 1), axis, keepdims, method)


@op()
def percentile(
    x: TensorLike, /, q: TensorLike, axis: Axes = None, keepdims: bool = False, *, method: str = "linear"
) -> Tensor:
    """`quantile`, with q from 0 to 100.

    >>> sc.percentile([0, 8], 25)
    Tensor(2., dtype=float32)
    """
    return quantiles(x, fractions(q, 100), axis, keepdims, method)


@op()
def median(x: TensorLike, /, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The middle element, or the mean of the middle two.

    >>> sc.median([9, 1, 2, 4])
    Tensor(3., dtype=float32)
    """
    return quantile(x, 0.5, axis, keepdims)
