"""Functions known by their samples: differences, slopes, integrals, interpolation and filters."""

import functools
import itertools
from typing import Any

from secant.base.dtypes import COMPLEX, FLOATS, INEXACT, NUMERIC, bool_, float64, int64
from secant.base.errors import ArgumentError, ShapeError
from secant.base.sizes import hint, hints, larger, must_equal, must_reach, settled
from secant.composites.precision import widened
from secant.core.value import Value
from secant.ops._support.arguments import Axes, as_axes, as_axis, as_choice, as_int, number_as, promoted_if_given
from secant.ops._support.conversion import TensorLike, promoted, value_of
from secant.ops._support.definition import op
from secant.ops._support.steps import flattened, size_value, summed, without_axes
from secant.ops.manipulation import flip
from secant.primitives.convolution import Geometry, conv_input_gradient
from secant.primitives.elementwise import chain, conj, isnan, maximum, minimum, not_equal, select
from secant.primitives.indexing import take
from secant.primitives.movement import concat, replaced, slice_axis
from secant.primitives.rules import broadcast_shapes, broadcast_to, reshape_to
from secant.primitives.sorting import searchsorted
from secant.tensor import Tensor, wrap

__all__ = ["convolve", "correlate", "diff", "gradient", "interp", "polyval", "trapezoid"]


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


@op()
def interp(
    x: TensorLike, xp: TensorLike, fp: TensorLike, /, left: TensorLike = None, right: TensorLike = None
) -> Tensor:
    """The line through the points (xp, fp), at x. xp must increase. Past its ends come `left` and `right`, which by
    default are the ends of fp.

    >>> sc.interp([0.5, 9.0], [0, 1, 2], [0, 10, 30])
    Tensor([ 5., 30.], dtype=float32)
    """
    given = promoted({"x": x, "xp": xp, "fp": fp}, FLOATS)
    at, knots, heights = map(widened, given)
    are_vectors = knots.ndim == heights.ndim == 1
    if not (are_vectors and must_equal(knots.size, heights.size) and must_reach(knots.size, 1)):
        raise ShapeError(
            f"xp {hints(knots.shape)} and fp {hints(heights.shape)} must be equally long vectors, not empty."
        )
    passed, last = searchsorted(knots, at, side="right"), size_value(knots.size - 1, int64)
    start = maximum(minimum(passed, last) - 1, last.like(0))
    end = minimum(start + 1, last)
    (x0, x1), (y0, y1) = ([take(line, i, axis=0) for i in (start, end)] for line in (knots, heights))
    slope = select(x0.equals(x1), 0, (y1 - y0) / (x1 - x0))
    inside = select(at.equals(x1), y1 + chain(at - x1, slope), y0 + chain(at - x0, slope))  # exact at the knots
    inside = select(isnan(at), at, inside)
    below = y0 if left is None else number_as(left, "left", at.dtype)
    above = y1 if right is None else number_as(right, "right", at.dtype)
    return wrap(select(at < x0, below, select(at > x1, above, inside)).astype(given[0].dtype))


@op(method=False)
def polyval(p: TensorLike, x: TensorLike, /) -> Tensor:
    """The polynomial with the coefficients p, highest power first, at x.

    >>> sc.polyval([1, 0, -1], [2, 3])
    Tensor([3, 8], dtype=int64)
    """
    coefficients, at = promoted({"p": p, "x": x}, NUMERIC)
    if not coefficients.ndim:
        raise ShapeError("p must be a vector of coefficients, not a single number.")
    terms = [without_axes(slice_axis(widened(coefficients), 0, i, 1), [0]) for i in range(coefficients.shape[0])]
    result = functools.reduce(lambda total, term: total * widened(at) + term, terms or [at.like(0)])
    return wrap(broadcast_to(result.astype(at.dtype), broadcast_shapes(coefficients.shape[1:], at.shape)))


@op(method=False)
def convolve(x1: TensorLike, x2: TensorLike, /, mode: str = "full") -> Tensor:
    """The convolution of two vectors: at every overlap, with "same" at as many as the longer has elements, or with
    "valid" where the overlap is complete.

    >>> sc.convolve([1, 2, 3], [1, 10])
    Tensor([ 1, 12, 23, 30], dtype=int64)
    """
    first, second = _signals(x1, x2)
    signal, taps = (second, first) if first.size < second.size else (first, second)
    return wrap(_slid(signal, flip(taps).value, mode))


@op(method=False)
def correlate(x1: TensorLike, x2: TensorLike, /, mode: str = "valid") -> Tensor:
    """The dot products of x1 with the conjugate of x2 as it slides along. The modes are those of `convolve`.

    >>> sc.correlate([1, 2, 3], [1, 10])
    Tensor([21, 32], dtype=int64)
    """
    first, second = _signals(x1, x2)
    second = conj(second) if second.dtype in COMPLEX else second
    return flip(_slid(second, first, mode)) if first.size < second.size else wrap(_slid(first, second, mode))


def _signals(x1: TensorLike, x2: TensorLike) -> list[Value]:
    values = promoted({"x1": x1, "x2": x2}, NUMERIC)
    if any(value.ndim > 1 or not must_reach(value.size, 1) for value in values):
        shapes = [hints(value.shape) for value in values]
        raise ShapeError(f"x1 {shapes[0]} and x2 {shapes[1]} must be vectors, not empty. For images use sc.nn.conv.")
    return list(map(flattened, values))


def _slid(signal: Value, taps: Value, mode: str) -> Value:
    width = int(taps.size)  # a filter's window is fixed while tracing
    crops = {"full": (0, 0), "same": ((width - 1) // 2, width // 2), "valid": (width - 1, width - 1)}
    crop = crops[as_choice(mode, "mode", crops)]
    # A transposed convolution, since zeros of padding would turn an infinite tap into NaN.
    image, filters = reshape_to(signal, (1, signal.size, 1)), reshape_to(flip(taps).value, (width, 1, 1))
    length = signal.size + width - 1 - sum(crop)
    return flattened(conv_input_gradient(image, filters, geometry=Geometry((1,), (1,), (crop,)), spatial=(length,)))
