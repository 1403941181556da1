"""Counting elements in bins."""

from typing import Any

import numpy as np

from secant.base import dtypes
from secant.base.dtypes import FLOATS, INEXACT, NUMERIC, float64, int64
from secant.base.errors import ArgumentError, ShapeError
from secant.base.sizes import hints, must_equal, must_reach, same
from secant.composites.precision import widened
from secant.composites.searching import arg_extreme
from secant.composites.segments import reduce_segments
from secant.core.primitive import common_device
from secant.core.value import Value
from secant.interpreters.staging import known_elements
from secant.ops._support.arguments import as_flag, as_int, as_shape, as_size, promoted_if_given
from secant.ops._support.call_traces import is_tracing_a_call
from secant.ops._support.conversion import TensorLike, promoted, value_of
from secant.ops._support.definition import op
from secant.ops._support.reducing import accumulated
from secant.ops._support.selection import as_indices
from secant.ops._support.small_calls import from_new_array, small_array
from secant.ops._support.steps import filled, flattened, size_value
from secant.ops.creation import linspace
from secant.ops.numerical.calculus import diff
from secant.ops.statistical import reductions
from secant.ops.statistical.segments import slots_for
from secant.primitives.elementwise import minimum, select
from secant.primitives.indexing import checked_indices, require, take
from secant.primitives.movement import on_device, slice_axis, stop_gradient
from secant.primitives.sorting import searchsorted
from secant.tensor import Tensor, wrap

__all__ = ["bincount", "histogram"]


@op(tensorflow="Bincount")
def bincount(x: TensorLike, /, weights: TensorLike = None, minlength: int = 0, *, length: int | None = None) -> Tensor:
    """How often each of 0, 1, 2, … occurs in x, or the sum of its weights. A negative element raises.

    `length` fixes the size of the result, as `jit` and `vmap` need, and larger elements are then left out. Integer
    weights are added in 64 bits, as in `sum`.

    >>> sc.bincount([1, 3, 1])
    Tensor([0, 2, 0, 1], dtype=int64)
    """
    is_plain = weights is None and length is None and type(minlength) is int
    if is_plain and (array := small_array(x)) is not None and array.dtype in dtypes.SIGNED:
        try:
            return from_new_array(np.bincount(array, None, minlength))
        except (ValueError, OverflowError, MemoryError):  # the general path says what is wrong
            pass
    given = as_indices(x, "x", dtypes.EXACT)
    terms = filled((1,), 1, int64, given.device)
    if weights is not None:
        terms = accumulated(promoted({"weights": weights}, NUMERIC)[0], None)
        if terms.ndim != given.ndim or not all(map(must_equal, terms.shape, given.shape)):
            raise ShapeError(f"weights {hints(terms.shape)} must have the shape of x {hints(given.shape)}.")
    may_be_negative = given.dtype in dtypes.SIGNED
    if length is None:
        slots, may_be_negative = _slots_and_sign(given)
        length = max(slots, as_int(minlength, "minlength", least=0))
    elif minlength:
        raise ArgumentError("give minlength or length, not both.")
    (count,) = as_shape(as_size(length, "length", least=0))
    bins = flattened(given)
    if may_be_negative and not same(bins.size, 0):
        suspect = take(bins, arg_extreme(bins < 0, axis=0, largest=True), axis=0)  # the first negative one, if any
        checked_indices(minimum(suspect, suspect.like(0)), count + 1, 0, "bincount", from_end=False)
    return wrap(reduce_segments(flattened(terms), bins, count=count, combine="add", dtype=terms.dtype))


def _slots_and_sign(bins: Value) -> tuple[int, bool]:
    """One more than the largest, and whether any is negative. One pass finds both, as those are huge when unsigned."""
    known = known_elements(bins) if bins.dtype in dtypes.SIGNED else None
    largest = None if known is None or not known.size else int(known.view(f"u{known.itemsize}").max())
    if largest is not None and largest <= dtypes.extremes(bins.dtype)[1]:
        return largest + 1, False
    return slots_for(bins, "length"), bins.dtype in dtypes.SIGNED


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
    count = edges.size - 1
    if is_tracing_a_call():  # if this fails, the call is made again uncached
        require(
            slice_axis(edges, 0, 1, count) >= slice_axis(edges, 0, 0, count), "the edges must increase.", "histogram"
        )
    elif (known := known_elements(stop_gradient(edges))) is not None and not (known[1:] >= known[:-1]).all():
        raise ArgumentError(f"the edges must increase, but are {known!s:.60} Give a finite range, or sorted bins.")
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
