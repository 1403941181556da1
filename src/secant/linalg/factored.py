"""SciPy's way to factorise a matrix once and solve with it many times."""

from secant import ops
from secant.base.errors import ArgumentError
from secant.ops._support.arguments import as_flag
from secant.ops._support.conversion import TensorLike
from secant.ops._support.definition import op
from secant.ops._support.matrices import matrices, rounded_like
from secant.ops.linalg.decompositions import cholesky, mirrored
from secant.ops.linalg.solving import solve_triangular
from secant.tensor import Tensor

__all__ = ["cho_factor", "cho_solve"]


@op(namespace="linalg", is_cached=False)
def cho_factor(x: TensorLike, /, lower: bool = False) -> tuple[Tensor, bool]:
    """(factor, lower) for `cho_solve`. Unlike that of `cholesky`, the factor is by default the upper one, and only
    that triangle of x is read.

    >>> sc.linalg.cho_factor([[4.0]])
    (Tensor([[2.]], dtype=float32), False)
    """
    value, is_lower = matrices(x, square=True), as_flag(lower, "lower")
    return rounded_like(value, cholesky(mirrored(value, "L" if is_lower else "U"), upper=not is_lower).value), is_lower


@op(namespace="linalg")
def cho_solve(factor_and_lower: tuple[TensorLike, bool], b: TensorLike, /) -> Tensor:
    """`solve`, given a Cholesky factor of the matrix and whether that is the lower one.

    >>> sc.linalg.cho_solve((sc.linalg.cholesky([[4, 2], [2, 10]]), True), [6, 12])
    Tensor([1., 1.], dtype=float32)
    """
    if not isinstance(factor_and_lower, tuple) or len(factor_and_lower) != 2:
        raise ArgumentError("it takes a pair first: cho_solve((cholesky(a), True), b), or cho_solve(cho_factor(a), b).")
    factor, sides = ops.asarray(factor_and_lower[0]), ops.asarray(b)
    pair = factor, ops.conj(factor.mT)
    left, right = pair if as_flag(factor_and_lower[1], "lower") else pair[::-1]
    columns = sides[:, None] if sides.ndim == 1 else sides
    solution = solve_triangular(right, solve_triangular(left, columns, lower=True))
    return ops.copy(solution[..., 0]) if sides.ndim == 1 else solution
