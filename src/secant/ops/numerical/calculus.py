"""Finite differences, and the trapezoid rule."""

import itertools
from typing import Any

from secant.base.dtypes import INEXACT, NUMERIC, bool_, float64
from secant.base.errors import ArgumentError, ShapeError
from secant.base.sizes import hint, hints, larger, must_equal, must_reach, settled
from secant.composites.precision import widened
from secant.core.value import Value
from secant.ops._support.arguments import Axes, as_axes, as_axis, as_int, number_as, promoted_if_given
from secant.ops._support.conversion import TensorLike, promoted, value_of
from secant.ops._support.definition import op
from secant.ops._support.steps import summed, without_axes
from secant.primitives.elementwise import not_equal
from secant.primitives.movement import concat, replaced, slice_axis
from secant.primitives.rules import broadcast_to, reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["diff", "gradient", "trapezoid"]


def _neighbours(x: Value, axis: int) -> tuple[Value, Value]:
    """x without its last element along an axis, and without its first."""
    count = settled(larger(x.shape[axis] - 1, 0))
    return slice_axis(x, axis, 0, count), slice_axis(x, axis, x.shape[axis] - count, count)


def _differences(x: Value, axis: int) -> Value:
    before, after = _neighbours(x, axis)
    return not_equal(after, before) if x.dtype == bool_ else after - before


@op()
def diff(x: TensorLike, /, n: int = 1, axis: int = -1, prepend: TensorLike = None, append: TensorLike = None) -> Tensor:
    """Each element less the one before it along an axis, n times over. Of bools, whether they differ.

    `prepend` and `append` are joined to x first.

    >>> sc.diff([1, 4, 9], prepend=0)
    Tensor([1, 3, 5], dtype=int64)
    """
    given = promoted_if_given({"x": x}, {"prepend": prepend, "append": append}, NUMERIC | {bool_})
    axis = as_axis(axis, given["x"].ndim)
    edge = replaced(given["x"].shape, axis, 1)
    parts = [given[name] for name in ("prepend", "x", "append") if name in given]
    parts = [part if part.ndim else broadcast_to(part, edge) for part in parts]
    if any(part.ndim != len(edge) for part in parts):
        raise ShapeError(f"prepend and append must be single numbers, or have as many axes as x, {len(edge)}.")
    result = concat(*parts, axis=axis) if parts[1:] else parts[0]
    for _ in range(as_int(n, "n", least=0)):
        result = _differences(result, axis)
    return wrap(result)


@op(method=False)
def gradient(f: TensorLike, /, *spacings: TensorLike, axis: Axes = None) -> Any:
    """The slopes of samples along each axis, from both neighbours, or at an end from one. Several axes give a tuple.

    A spacing is the distance between samples, or their coordinates. Give one for all axes, or one for each. The
    derivative of a function is `grad`.

    >>> sc.gradient([0, 1, 4, 9], 0.5)
    Tensor([ 2.,  4.,  8., 10.], dtype=float32)
    """
    (value,) = promoted({"f": f}, INEXACT)
    axes, spacings = as_axes(axis, value.ndim), spacings or (1,)
    if len(spacings) not in (1, len(axes)):
        raise ArgumentError(f"there are {len(spacings)} spacings for {len(axes)} axes. Give one, or one for each.")
    slopes = [_slopes(widened(value), a, spacing) for a, spacing in zip(axes, itertools.cycle(spacings))]
    results = tuple(wrap(slope.astype(value.dtype)) for slope in slopes)
    return results[0] if len(results) == 1 else results


def _slopes(f: Value, axis: int, spacing: TensorLike) -> Value:
    size, gaps = f.shape[axis], value_of(spacing, "a spacing", float64)
    if not must_reach(size, 2):
        raise ShapeError(f"a slope takes two samples, but axis {axis} of {hints(f.shape)} has fewer.")
    if gaps.ndim > 1 or (gaps.ndim and not must_equal(gaps.size, size)):
        raise ShapeError(f"a spacing must be a number or {hint(size)} coordinates, not {hints(gaps.shape)}.")
    if gaps.ndim:
        gaps = reshape_to(_differences(gaps, 0), replaced((1,) * f.ndim, axis, size - 1)).astype(f.dtype)
        chords = _differences(f, axis) / gaps
        (left, right), (left_gap, right_gap) = _neighbours(chords, axis), _neighbours(gaps, axis)
        inner = (left * right_gap + right * left_gap) / (left_gap + right_gap)  # the nearer chord counts for more
    else:
        gap, count = gaps.astype(f.dtype), settled(size - 2)
        chords = _differences(f, axis) / gap
        inner = (slice_axis(f, axis, 2, count) - slice_axis(f, axis, 0, count)) / (2 * gap)
    return concat(slice_axis(chords, axis, 0, 1), inner, slice_axis(chords, axis, size - 2, 1), axis=axis)


@op()
def trapezoid(y: TensorLike, /, x: TensorLike = None, dx: TensorLike = 1.0, axis: int = -1) -> Tensor:
    """The integral along an axis by the trapezoid rule, of samples taken at x, or else dx apart.

    >>> sc.trapezoid([1, 2, 3], dx=0.5)
    Tensor(2., dtype=float32)
    """
    given = promoted_if_given({"y": y}, {"x": x}, INEXACT)
    heights, axis = widened(given["y"]), as_axis(axis, given["y"].ndim)
    if x is None:
        widths = number_as(dx, "dx", heights.dtype)
    else:
        places = widened(given["x"])
        if places.ndim == 1:
            places = reshape_to(places, replaced((1,) * heights.ndim, axis, places.size))
        if places.ndim != heights.ndim or not must_equal(places.shape[axis], heights.shape[axis]):
            raise ShapeError(f"x {hints(given['x'].shape)} must match y {hints(heights.shape)}, or its axis {axis}.")
        widths = _differences(places, axis)
    before, after = _neighbours(heights, axis)
    return wrap(without_axes(summed((before + after) * widths, (axis,)) * 0.5, [axis]).astype(given["y"].dtype))
