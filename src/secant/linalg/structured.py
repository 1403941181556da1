"""Matrices with a structure."""

from secant import ops
from secant.base.errors import ShapeError
from secant.base.sizes import hints
from secant.ops._support.conversion import TensorLike, promoted
from secant.ops._support.definition import op
from secant.ops.manipulation.joining import parts_of
from secant.tensor import Tensor, wrap

__all__ = ["block_diag", "toeplitz"]


@op(namespace="linalg")
def block_diag(*blocks: TensorLike) -> Tensor:
    """The matrix with these along its diagonal, and zeros elsewhere. A vector counts as a row.

    >>> sc.linalg.block_diag([[1]], [2, 3])
    Tensor([[1, 0, 0],
            [0, 2, 3]], dtype=int64)
    """
    parts = [ops.atleast_2d(part) for part in parts_of(blocks)]
    if any(part.ndim > 2 for part in parts):
        raise ShapeError(f"the blocks must be matrices, but have the shapes {[hints(part.shape) for part in parts]}.")
    widths = [part.shape[1] for part in parts]
    return ops.concat(
        [ops.pad(part, ((0, 0), (sum(widths[:i]), sum(widths[i + 1 :])))) for i, part in enumerate(parts)]
    )


@op(namespace="linalg")
def toeplitz(c: TensorLike, /, r: TensorLike = None) -> Tensor:
    """The matrix that is constant along each diagonal, with the first column c and the rest of the first row from r.

    By default r is the conjugate of c.

    >>> sc.linalg.toeplitz([1, 2], [0, 3, 4])
    Tensor([[1, 3, 4],
            [2, 1, 3]], dtype=int64)
    """
    column, row = map(wrap, promoted({"c": c, "r": ops.conj(c) if r is None else r}))
    if column.ndim != 1 or row.ndim != 1:
        raise ShapeError(f"c {hints(column.shape)} and r {hints(row.shape)} must be vectors.")
    below = ops.arange(column.size, device=row.device)[:, None] - ops.arange(row.size, device=row.device)
    return ops.take(ops.concat([column, row]), ops.where(below >= 0, below, column.size - below))
