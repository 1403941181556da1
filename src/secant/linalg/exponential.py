"""The matrix exponential, by scaling and squaring with a Padé approximant (Higham, 2005)."""

import math

from secant import ops
from secant.composites.precision import widened
from secant.ops._support.conversion import TensorLike
from secant.ops._support.definition import op
from secant.ops._support.matrices import matrices, rounded_like
from secant.ops.linalg.solving import solve
from secant.primitives.indexing import require
from secant.primitives.matrices import heights
from secant.primitives.movement import on_device
from secant.tensor import Tensor, wrap
from secant.transforms import cond, fori_loop, jit, stop_gradient

__all__ = ["expm"]

DEGREE = 13
COEFFICIENTS = [math.comb(DEGREE, k) / math.perm(2 * DEGREE, k) for k in range(DEGREE + 1)]
LARGEST_NORM = 5.37  # up to which the approximant is exact in float64
MOST_SQUARINGS = 48  # a loop needs a fixed length to have a gradient


def _pade(x: Tensor) -> Tensor:
    square = x @ x
    fourth = square @ square
    identity = on_device(heights(x.shape), x.device).equals(0).astype(x.dtype)
    powers = [wrap(identity), square, fourth, fourth @ square]

    def in_squares(coefficients: list[float]) -> Tensor:
        low, high = (sum(map(ops.multiply, *pair)) for pair in ((coefficients, powers), (coefficients[4:], powers[1:])))
        return low + powers[-1] @ high

    even, odd = in_squares(COEFFICIENTS[::2]), x @ in_squares(COEFFICIENTS[1::2])
    return solve(even - odd, even + odd)


@jit
def _exponential(x: Tensor) -> Tensor:
    norms = ops.max(ops.sum(abs(stop_gradient(x)), -2, keepdims=True), -1, keepdims=True, initial=LARGEST_NORM)
    squarings = ops.ceil(ops.log2(norms / LARGEST_NORM))
    limit = f"x must be finite, and its norm below {LARGEST_NORM * 2**MOST_SQUARINGS:.1e}."
    require((squarings <= MOST_SQUARINGS).value, limit, "linalg.expm")

    def squared(done: Tensor, power: Tensor) -> Tensor:
        is_due = done < squarings

        def square() -> Tensor:
            due = ops.where(is_due, power, 0)  # one that is finished must not overflow
            return ops.where(is_due, due @ due, power)

        return cond(ops.any(is_due), square, lambda: power)

    return fori_loop(0, MOST_SQUARINGS, squared, _pade(x * ops.exp2(-squarings)))


@op(namespace="linalg", is_cached=False)
def expm(x: TensorLike, /) -> Tensor:
    """The exponential of a matrix: the sum of its powers, each divided by a factorial.

    >>> sc.linalg.expm([[0, 2], [0, 0]])
    Tensor([[1., 2.],
            [0., 1.]], dtype=float32)
    """
    value = matrices(x, square=True)
    return rounded_like(value, _exponential(wrap(widened(value))).value)
