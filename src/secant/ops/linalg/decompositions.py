"""Factorisations, eigenvalues and singular values. A matrix that holds NaN or infinity is a LinAlgError."""

from typing import Any, NamedTuple

from secant.base.sizes import same
from secant.composites.precision import widened
from secant.core.value import Value
from secant.ops._support.arguments import as_choice, as_flag, possible
from secant.ops._support.conversion import TensorLike
from secant.ops._support.definition import op
from secant.ops._support.matrices import matrices, rounded_like, shorter_side
from secant.ops.indexing import one_hot, take_along_axis
from secant.ops.sorting import argsort
from secant.primitives import factorisations as primitive
from secant.primitives.elementwise import where
from secant.primitives.matrices import adjoint, first_columns, heights, triangle
from secant.primitives.movement import slice_axis
from secant.tensor import Tensor

__all__ = ["cholesky", "eig", "eigh", "eigvals", "eigvalsh", "lu", "qr", "svd", "svdvals"]


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class LUResult(NamedTuple):
    P: Tensor
    L: Tensor
    U: Tensor


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


@op(namespace="linalg", tensorflow="Cholesky")
def cholesky(x: TensorLike, /, *, upper: bool = False) -> Tensor:
    """The lower triangle L for which L @ Lᴴ is x, or with `upper` its conjugate transpose.

    x must be positive definite. If it is not quite Hermitian, the mean of it and its conjugate transpose is used.

    >>> sc.linalg.cholesky([[4, 2], [2, 10]])
    Tensor([[2., 0.],
            [1., 3.]], dtype=float32)
    """
    value = matrices(x, square=True)
    factor = primitive.cholesky(widened(value))
    return rounded_like(value, adjoint(factor) if as_flag(upper, "upper") else factor)


@op(namespace="linalg")
def lu(x: TensorLike, /, permute_l: bool = False, *, p_indices: bool = False) -> Any:
    """(P, L, U) for which P @ L @ U is x: a permutation, a lower triangle with a diagonal of ones, and an upper one.

    With `permute_l` it gives (P @ L, U), and with `p_indices` P is the indices for which `L[P] @ U` is x.

    >>> sc.linalg.lu([[1, 2], [2, 2]]).U
    Tensor([[2., 2.],
            [0., 1.]], dtype=float32)
    """
    value = matrices(x)
    rows, columns = value.shape[-2:]
    inner = rows if same(rows, columns) or rows < columns else columns
    packed, order = primitive.lu(widened(value), inner=inner)
    left, top = first_columns(packed, inner), slice_axis(packed, packed.ndim - 2, 0, inner)
    lower = where(heights(left.shape) < 0, left, heights(left.shape).equals(0).astype(left.dtype))
    lower, upper, places = rounded_like(value, lower), rounded_like(value, triangle(top, lower=False)), argsort(order)
    if as_flag(permute_l, "permute_l"):
        return take_along_axis(lower, places[..., None], -2), upper
    return LUResult(
        places if as_flag(p_indices, "p_indices") else one_hot(places, rows, dtype=value.dtype), lower, upper
    )


@op(namespace="linalg", tensorflow="Qr")
def qr(x: TensorLike, /, mode: str = "reduced") -> Any:
    """(Q, R) for which Q @ R is x, where Q has orthonormal columns and R is an upper triangle.

    Q has as many columns as x has rows or columns, whichever is less. With the mode "complete" it is square, and the
    mode "r" gives R alone. The derivative needs x's first columns to be independent.

    >>> sc.linalg.qr([[3, 5], [4, 0]]).R
    Tensor([[-5., -3.],
            [ 0., -4.]], dtype=float32)
    """
    value, mode = matrices(x), as_choice(mode, "mode", ("reduced", "complete", "r"))
    inner = shorter_side(value)
    complete = mode == "complete" and value.shape[-2] > inner
    inner = possible((*value.shape[:-1], value.shape[-2]))[-1] if complete else inner
    q, r = (rounded_like(value, part) for part in primitive.qr(widened(value), inner=inner, complete=complete))
    return r if mode == "r" else QRResult(q, r)


def mirrored(x: Value, triangle: str | None) -> Value:
    if triangle is None:
        return widened(x)
    is_lower = as_choice(triangle, "UPLO", ("L", "U")) == "L"
    return widened(where(heights(x.shape) <= 0 if is_lower else heights(x.shape) >= 0, x, adjoint(x)))


@op(namespace="linalg", tensorflow="SelfAdjointEigV2")
def eigh(x: TensorLike, /, UPLO: str | None = None) -> EigResult:
    """(eigenvalues, eigenvectors) of a Hermitian matrix. The values rise, and the vectors are the columns.

    With UPLO "L" or "U" only that triangle is read. Otherwise the mean of x and its conjugate transpose is used.

    >>> sc.linalg.eigh([[2, 1], [1, 2]]).eigenvalues
    Tensor([1., 3.], dtype=float32)
    """
    value = matrices(x, square=True)
    return EigResult(*(rounded_like(value, part) for part in primitive.eigh(mirrored(value, UPLO))))


@op(namespace="linalg")
def eigvalsh(x: TensorLike, /, UPLO: str | None = None) -> Tensor:
    """The eigenvalues that `eigh` gives.

    >>> sc.linalg.eigvalsh([[2, 1], [1, 2]])
    Tensor([1., 3.], dtype=float32)
    """
    value = matrices(x, square=True)
    return rounded_like(value, primitive.eigvalsh(mirrored(value, UPLO)))


@op(namespace="linalg", tensorflow="Eig")
def eig(x: TensorLike, /) -> EigResult:
    """(eigenvalues, eigenvectors) of any square matrix, both always complex. The vectors are columns of length 1.

    >>> sc.linalg.eig([[0, -1], [1, 0]]).eigenvalues.imag
    Tensor([ 1., -1.], dtype=float32)
    """
    value = matrices(x, square=True)
    return EigResult(*(rounded_like(value, part) for part in primitive.eig(widened(value))))


@op(namespace="linalg")
def eigvals(x: TensorLike, /) -> Tensor:
    """The eigenvalues of any square matrix, always complex and in no set order.

    >>> sc.linalg.eigvals([[1, 5], [0, 2]]).real
    Tensor([1., 2.], dtype=float32)
    """
    value = matrices(x, square=True)
    return rounded_like(value, primitive.eigvals(widened(value)))


@op(namespace="linalg", tensorflow="Svd")
def svd(x: TensorLike, /, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """(U, S, Vh): orthonormal columns, falling singular values and orthonormal rows, for which x is U @ diag(S) @ Vh.

    With `full_matrices` U and Vh are square, and have a derivative only if x is. Without `compute_uv` it gives S alone.

    >>> [part.shape for part in sc.linalg.svd(sc.ones((5, 2)), full_matrices=False)]
    [(5, 2), (2,), (2, 2)]
    """
    if not as_flag(compute_uv, "compute_uv"):
        return svdvals(x)
    value = matrices(x)
    *stack, rows, columns = value.shape
    full = as_flag(full_matrices, "full_matrices") and not same(rows, columns) and rows != columns
    for side in (rows, columns) if full else ():
        possible((*stack, side, side))
    parts = primitive.svd(widened(value), inner=shorter_side(value), full=full)
    return SVDResult(*(rounded_like(value, part) for part in parts))


@op(namespace="linalg")
def svdvals(x: TensorLike, /) -> Tensor:
    """The singular values, from the largest down.

    >>> sc.linalg.svdvals([[0, -2], [3, 0]])
    Tensor([3., 2.], dtype=float32)
    """
    value = matrices(x)
    return rounded_like(value, primitive.svdvals(widened(value), inner=shorter_side(value)))
