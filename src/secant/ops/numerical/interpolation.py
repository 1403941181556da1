"""Evaluating a piecewise linear function."""

from secant.base.dtypes import FLOATS, int64
from secant.base.errors import ShapeError
from secant.base.sizes import hints, must_equal, must_reach
from secant.composites.precision import widened
from secant.ops._support.arguments import number_as
from secant.ops._support.conversion import TensorLike, promoted
from secant.ops._support.definition import op
from secant.ops._support.steps import size_value
from secant.primitives.elementwise import chain, isnan, maximum, minimum, select
from secant.primitives.indexing import take
from secant.primitives.sorting import searchsorted
from secant.tensor import Tensor, wrap

__all__ = ["interp"]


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
