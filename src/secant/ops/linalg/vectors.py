"""Diagonals and products of vectors, in the forms that the Array API gives them."""

from typing import Any

from secant.base.dtypes import NUMERIC
from secant.base.errors import ShapeError
from secant.base.sizes import hints, must_equal
from secant.composites.precision import widened
from secant.core.value import Value
from secant.ops import indexing, statistical
from secant.ops._support.arguments import as_axis, possible
from secant.ops._support.conversion import TensorLike, promoted
from secant.ops._support.definition import op
from secant.ops._support.matrices import rounded_like
from secant.ops._support.steps import moved_last
from secant.ops.linalg import products
from secant.primitives.movement import concat, permuted, slice_axis
from secant.primitives.rules import broadcast_shapes
from secant.tensor import Tensor

__all__ = ["cross", "diagonal", "outer", "trace"]


@op(namespace="linalg", tensorflow="MatrixDiagPart")
def diagonal(x: TensorLike, /, *, offset: int = 0) -> Tensor:
    """The diagonal of each matrix that lies `offset` above the main one.

    >>> sc.linalg.diagonal([[1, 2, 3], [4, 5, 6]], offset=1)
    Tensor([2, 6], dtype=int64)
    """
    return indexing.diagonal(x, offset, -2, -1)


@op(namespace="linalg")
def trace(x: TensorLike, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The sum of that `diagonal`. Bools and integers are added in 64 bits unless a dtype is given.

    >>> sc.linalg.trace([[1, 2], [3, 4]])
    Tensor(5, dtype=int64)
    """
    return statistical.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


@op(namespace="linalg")
def outer(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The matrix of each element of one vector times each of another.

    >>> sc.linalg.outer([1, 2], [1, 10]).tolist()
    [[1, 10], [2, 20]]
    """
    left, right = promoted({"x1": x1, "x2": x2}, NUMERIC)
    if left.ndim != 1 or right.ndim != 1:
        raise ShapeError(f"x1 {hints(left.shape)} and x2 {hints(right.shape)} must be vectors. sc.outer flattens them.")
    return products.outer(left, right)


@op(namespace="linalg", tensorflow="Cross")
def cross(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1) -> Tensor:
    """The cross products of the vectors of 3 elements along an axis. The other axes broadcast.

    >>> sc.linalg.cross([1, 0, 0], [0, 1, 0])
    Tensor([0, 0, 1], dtype=int64)
    """
    left, right = promoted({"x1": x1, "x2": x2}, NUMERIC)
    a, b = _components(left, "x1", axis), _components(right, "x2", axis)
    rank = len(possible(broadcast_shapes(a[0].shape, b[0].shape)))
    result = concat(*(a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)), axis=rank - 1)
    order = list(range(rank - 1))
    order.insert(as_axis(axis, rank), rank - 1)
    return rounded_like(left, permuted(result, order))


def _components(x: Value, name: str, axis: int) -> list[Value]:
    vectors = widened(moved_last(x, [as_axis(axis, x.ndim)]))
    if not must_equal(vectors.shape[-1], 3):
        raise ShapeError(f"{name} must have 3 elements along axis {axis}, but has the shape {hints(x.shape)}.")
    return [slice_axis(vectors, x.ndim - 1, place, 1) for place in range(3)]
