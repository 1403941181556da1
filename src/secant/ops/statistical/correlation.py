"""Covariance and correlation."""

from secant.base import dtypes
from secant.base.dtypes import COMPLEX, FLOATS, INEXACT
from secant.base.errors import ShapeError
from secant.base.sizes import hints
from secant.composites.precision import widened
from secant.core.value import Value
from secant.ops._support.arguments import as_flag, number_as, promoted_if_given
from secant.ops._support.conversion import TensorLike
from secant.ops._support.definition import op
from secant.ops._support.steps import averaged, size_value
from secant.ops.indexing.diagonals import diagonal
from secant.primitives import elementwise as primitive
from secant.primitives.elementwise import maximum, select
from secant.primitives.matmul import swap_last
from secant.primitives.movement import concat
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["corrcoef", "cov"]


def _variables(x: TensorLike, y: TensorLike, rowvar: bool) -> Value:
    """A row for each variable, and a column for each observation."""
    rows = []
    for name, value in promoted_if_given({"x": x}, {"y": y}, INEXACT).items():
        if value.ndim > 2:
            raise ShapeError(f"{name} must be a vector or a matrix, but has the shape {hints(value.shape)}.")
        is_transposed = value.ndim == 2 and not as_flag(rowvar, "rowvar")
        rows.append(swap_last(value) if is_transposed else reshape_to(value, (1,) * (2 - value.ndim) + value.shape))
    return concat(*rows, axis=0)


def _gram_matrix(variables: Value) -> Value:
    centred = widened(variables) - averaged(widened(variables), (1,))
    return centred @ swap_last(primitive.conj(centred) if centred.dtype in COMPLEX else centred)


def _scalar_if_alone(matrix: Value) -> Tensor:
    return wrap(reshape_to(matrix, ()) if matrix.shape[0] == 1 else matrix)


@op()
def cov(x: TensorLike, /, y: TensorLike = None, rowvar: bool = True, *, ddof: float = 1) -> Tensor:
    """The covariance matrix of the rows of x and then y, or with `rowvar=False` of their columns.

    >>> sc.cov([[0, 1, 2], [4, 2, 0]])
    Tensor([[ 1., -2.],
            [-2.,  4.]], dtype=float32)
    """
    variables = _variables(x, y, rowvar)
    products = _gram_matrix(variables)
    real = dtypes.real_part(products.dtype)
    divisor = maximum(size_value(variables.shape[1], real) - number_as(ddof, "ddof", real), size_value(0, real))
    return _scalar_if_alone((products / divisor.astype(products.dtype)).astype(variables.dtype))


@op()
def corrcoef(x: TensorLike, /, y: TensorLike = None, rowvar: bool = True) -> Tensor:
    """The matrix of Pearson's correlations between the variables, which are given as to `cov`.

    >>> print(f"{sc.corrcoef([0, 1, 2], [4, 2, 0])[0, 1]:.2f}")
    -1.00
    """
    variables = _variables(x, y, rowvar)
    products = _gram_matrix(variables)
    deviations = primitive.sqrt(diagonal(products).value)
    result = products / deviations / reshape_to(deviations, (deviations.size, 1))
    if result.dtype in FLOATS:  # rounding may have left it a little outside
        result = select(primitive.abs(result) > 1, primitive.sign(result), result)
    return _scalar_if_alone(result.astype(variables.dtype))
