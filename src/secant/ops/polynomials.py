"""Polynomials, as their coefficients with the highest power first."""

import functools

from secant.base.dtypes import INEXACT, NUMERIC, float64, promote
from secant.base.errors import ShapeError
from secant.base.sizes import hints, must_equal, must_reach
from secant.composites.precision import widened
from secant.ops._support.arguments import as_flag, as_int
from secant.ops._support.conversion import TensorLike, promoted, value_of
from secant.ops._support.definition import op
from secant.ops._support.steps import filled_like, squared_magnitude, summed, without_axes
from secant.ops.linalg.solving import lstsq
from secant.ops.manipulation import stack
from secant.primitives.elementwise import select, sqrt
from secant.primitives.matrices import as_column
from secant.primitives.movement import slice_axis, stop_gradient
from secant.primitives.rules import broadcast_shapes, broadcast_to, reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["polyfit", "polyval", "vander"]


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
def vander(x: TensorLike, /, n: int | None = None, increasing: bool = False) -> Tensor:
    """The Vandermonde matrix, whose n columns are the powers of a vector, down to 0. By default it is square.

    >>> sc.vander([2, 3], 3)
    Tensor([[4, 2, 1],
            [9, 3, 1]], dtype=int64)
    """
    (value,) = promoted({"x": x}, NUMERIC)
    if value.ndim != 1:
        raise ShapeError(f"x must be a vector, but has the shape {hints(value.shape)}.")
    powers = [filled_like(widened(value), 1)]
    for _ in range(as_int(value.size if n is None else n, "n", 1) - 1):
        powers.append(powers[-1] * widened(value))
    return wrap(stack(powers if as_flag(increasing, "increasing") else powers[::-1], 1).value.astype(value.dtype))


@op(method=False)
def polyfit(x: TensorLike, y: TensorLike, /, deg: int, *, w: TensorLike = None) -> Tensor:
    """The polynomial of this degree that is nearest to the points by least squares. Each column of y gets its own.

    `w` multiplies each point's error. The fit is made in float64.

    >>> sc.polyfit([0, 1, 2], [1, 3, 5], 1)
    Tensor([2., 1.], dtype=float32)
    """
    at, heights = promoted({"x": x, "y": y}, INEXACT)
    if at.ndim != 1 or heights.ndim not in (1, 2) or not must_equal(at.size, heights.shape[0]):
        raise ShapeError(f"x {hints(at.shape)} must have an element for each row of y {hints(heights.shape)}.")
    if not must_reach(at.size, 1):
        raise ShapeError("x is empty, so there is nothing to fit.")
    wide = promote(at.dtype, float64)
    matrix = vander(at.astype(wide), as_int(deg, "deg", 0) + 1).value
    sides = (heights if heights.ndim == 2 else as_column(heights)).astype(wide)
    if w is not None:
        weights = as_column(broadcast_to(value_of(w, "w", wide), at.shape))
        matrix, sides = matrix * weights, sides * weights
    lengths = sqrt(summed(squared_magnitude(stop_gradient(matrix)), (0,)))  # the powers differ hugely in size
    lengths = select(lengths > 0, lengths, 1).astype(wide)
    found = lstsq(matrix / lengths, sides).solution.value / reshape_to(lengths, (lengths.size, 1))
    return wrap((found if heights.ndim == 2 else without_axes(found, [1])).astype(at.dtype))
