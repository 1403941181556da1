"""Linear systems, inverses, determinants and rank. A singular matrix is a LinAlgError where an inverse is needed."""

from typing import NamedTuple

import numpy as np

from secant.base.dtypes import INEXACT, NUMERIC, float32, float64, int64, promote
from secant.base.errors import ShapeError
from secant.base.sizes import hints, must_equal
from secant.composites.least_squares import least_squares
from secant.composites.precision import widened
from secant.core.value import Value
from secant.ops._support.arguments import as_flag, as_int, possible
from secant.ops._support.conversion import TensorLike, promoted, value_of
from secant.ops._support.definition import op
from secant.ops._support.matrices import matrices, require_matrices, rounded_like, shorter_side
from secant.ops._support.steps import size_value, summed, without_axes
from secant.primitives import linear_systems as primitive
from secant.primitives.elementwise import maximum, select
from secant.primitives.factorisations import svdvals
from secant.primitives.matrices import as_column, column_sums, conjugate, first_columns, heights, real_of
from secant.primitives.movement import on_device, pad, stop_gradient
from secant.primitives.rules import broadcast_shapes, broadcast_to
from secant.tensor import Tensor, wrap

__all__ = ["det", "inv", "lstsq", "matrix_power", "matrix_rank", "pinv", "slogdet", "solve", "solve_triangular"]


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class LstsqResult(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _system(operands: dict[str, TensorLike], square: bool) -> tuple[Value, Value, bool]:
    """The matrices, the right sides as columns, and whether those were one vector."""
    (a_name, b_name), (a, b) = operands, promoted(operands, INEXACT)
    require_matrices(a, a_name, square)
    sides = as_column(b) if b.ndim == 1 else b
    if not b.ndim or not must_equal(a.shape[-2], sides.shape[-2]):
        advice = f" For a stack of vectors, pass {b_name}[..., None]." if b.ndim == a.ndim - 1 > 1 else ""
        raise ShapeError(f"{b_name} {hints(b.shape)} must have as many rows as {a_name} {hints(a.shape)}.{advice}")
    possible((*broadcast_shapes(a.shape[:-2], sides.shape[:-2]), a.shape[-1], sides.shape[-1]))
    return a, sides, b.ndim == 1


def _solution(a: Value, columns: Value, is_vector: bool) -> Tensor:
    return rounded_like(a, without_axes(columns, [columns.ndim - 1]) if is_vector else columns)


@op(namespace="linalg", tensorflow="MatrixSolve")
def solve(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The x for which x1 @ x is x2. x2 is one vector, or matrices whose stack broadcasts with that of x1.

    >>> sc.linalg.solve([[2, 1], [1, 3]], [4, 7])
    Tensor([1., 2.], dtype=float32)
    """
    a, b, is_vector = _system({"x1": x1, "x2": x2}, square=True)
    return _solution(a, primitive.solve(widened(a), widened(b), part="all"), is_vector)


@op(namespace="linalg", tensorflow="MatrixTriangularSolve")
def solve_triangular(a: TensorLike, b: TensorLike, /, *, lower: bool = False, unit_diagonal: bool = False) -> Tensor:
    """`solve` that reads only the upper triangle of a, or the `lower`. A `unit_diagonal` is taken to hold ones.

    >>> sc.linalg.solve_triangular([[2, 99], [1, 3]], [2, 7], lower=True)
    Tensor([1., 2.], dtype=float32)
    """
    matrix, sides, is_vector = _system({"a": a, "b": b}, square=True)
    if as_flag(unit_diagonal, "unit_diagonal"):
        matrix = select(heights(matrix.shape).equals(0), 1, matrix)
    part = "lower" if as_flag(lower, "lower") else "upper"
    return _solution(matrix, primitive.solve(widened(matrix), widened(sides), part=part), is_vector)


@op(namespace="linalg", tensorflow="MatrixSolveLs")
def lstsq(a: TensorLike, b: TensorLike, /, rcond: TensorLike = None) -> LstsqResult:
    """(solution, residuals, rank, singular_values): the shortest x that brings a @ x nearest to b.

    `rcond` is `pinv`'s rtol. There is always a sum of squared residuals for each column of b, whatever a's rank.

    >>> sc.linalg.lstsq([[1, 0], [1, 1], [1, 2]], [1, 3, 5]).solution.round()
    Tensor([1., 2.], dtype=float32)
    """
    matrix, sides, is_vector = _system({"a": a, "b": b}, square=False)
    wide, sides, rtol = widened(matrix), widened(sides), _tolerance(matrix, rcond, "rcond")
    solution, values = least_squares(wide, sides, rtol, inner=shorter_side(wide))
    miss = wide @ solution - sides
    residuals = rounded_like(matrix, column_sums(real_of(miss * conjugate(miss))))
    rank = wrap(_count_above(values, rtol))
    return LstsqResult(_solution(matrix, solution, is_vector), residuals, rank, rounded_like(matrix, values))


@op(namespace="linalg", tensorflow="MatrixInverse")
def inv(x: TensorLike, /) -> Tensor:
    """The inverse. To apply it to something, `solve` is quicker and more accurate.

    >>> sc.linalg.inv([[2, 1], [1, 1]])
    Tensor([[ 1., -1.],
            [-1.,  2.]], dtype=float32)
    """
    value = matrices(x, square=True)
    return rounded_like(value, primitive.inv(widened(value)))


def _tolerance(x: Value, rtol: TensorLike, name: str = "rtol") -> Value:
    """A relative tolerance for each matrix."""
    stack = x.shape[:-2]
    if rtol is None:
        longer_side = maximum(size_value(x.shape[-2], float64), size_value(x.shape[-1], float64))
        return broadcast_to(longer_side * float(np.finfo(promote(x.dtype, float32)).eps), stack)
    given = value_of(rtol, name, float64)
    if given.ndim > len(stack):
        raise ShapeError(f"{name} {hints(given.shape)} must broadcast to {hints(stack)}, the stack of matrices.")
    return broadcast_to(given, stack)


def _count_above(values: Value, rtol: Value) -> Value:
    """How many singular values exceed rtol times the largest."""
    values = values.astype(float64)
    widths = (*((0, 0),) * (values.ndim - 1), (0, 1))  # so that an empty matrix has a largest too
    largest = first_columns(pad(values, values.like(0), widths=widths), 1)
    last = (values.ndim - 1,)
    return without_axes(summed((values > largest * as_column(rtol)).astype(int64), last), last)


@op(namespace="linalg")
def pinv(x: TensorLike, /, rtol: TensorLike = None) -> Tensor:
    """The Moore-Penrose pseudo-inverse. Singular values up to `rtol` times the largest count as 0.

    By default rtol is the longer side times the dtype's eps, or float32's for a narrower dtype.

    >>> sc.linalg.pinv([[2, 0, 0], [0, 0, 0]]).tolist()
    [[0.5, 0.0], [0.0, 0.0], [0.0, 0.0]]
    """
    value = matrices(x)
    return rounded_like(value, primitive.pinv(widened(value), _tolerance(value, rtol)))


@op(namespace="linalg")
def matrix_rank(x: TensorLike, /, *, rtol: TensorLike = None) -> Tensor:
    """The number of singular values above `rtol` times the largest. The default is that of `pinv`.

    >>> sc.linalg.matrix_rank([[1, 2], [2, 4]])
    Tensor(1, dtype=int64)
    """
    value = matrices(x)
    values = svdvals(stop_gradient(widened(value)), inner=shorter_side(value))
    return wrap(_count_above(values, _tolerance(value, rtol)))


@op(namespace="linalg", onnx="Det", tensorflow="MatrixDeterminant")
def det(x: TensorLike, /) -> Tensor:
    """The determinant. Its derivatives of every order hold at singular matrices too.

    >>> sc.linalg.det([[1, 2], [3, 4]])
    Tensor(-2., dtype=float32)
    """
    value = matrices(x, square=True)
    return rounded_like(value, primitive.det(widened(value)))


@op(namespace="linalg", tensorflow="LogMatrixDeterminant")
def slogdet(x: TensorLike, /) -> SlogdetResult:
    """(sign, logabsdet) of the determinant, which do not overflow. A singular matrix gives 0 and -inf.

    >>> sc.linalg.slogdet([[0, 1], [1, 0]])
    SlogdetResult(sign=Tensor(-1., dtype=float32), logabsdet=Tensor(0., dtype=float32))
    """
    value = matrices(x, square=True)
    return SlogdetResult(*(rounded_like(value, part) for part in primitive.slogdet(widened(value))))


@op(namespace="linalg")
def matrix_power(x: TensorLike, /, n: int) -> Tensor:
    """The product of n copies of x, or of -n copies of its inverse. Integers stay integers unless n is negative.

    >>> sc.linalg.matrix_power([[1, 1], [1, 0]], 10)
    Tensor([[89, 55],
            [55, 34]], dtype=int64)
    """
    n = as_int(n, "n")
    value = matrices(x, square=True, accepts=INEXACT if n < 0 else NUMERIC)
    if n == 0:
        identity = on_device(heights(value.shape), value.device).equals(0).astype(value.dtype)
        return wrap(broadcast_to(identity, value.shape))
    result = base = primitive.inv(widened(value)) if n < 0 else widened(value)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return rounded_like(value, result)
