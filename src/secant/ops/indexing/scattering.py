"""Writing or adding elements at an array of indices. Each gives a new tensor."""

from secant.base import dtypes
from secant.base.dtypes import ALL, NUMERIC
from secant.ops._support.arguments import ShapeLike, as_axis, as_shape, possible
from secant.ops._support.conversion import TensorLike, promoted
from secant.ops._support.coordinates import scattered_at
from secant.ops._support.definition import op
from secant.ops._support.selection import as_indices
from secant.ops._support.steps import filled
from secant.primitives import indexing
from secant.primitives.indexing import added_at, checked_indices
from secant.primitives.movement import replaced
from secant.primitives.rules import broadcast_to
from secant.tensor import Tensor, wrap

__all__ = ["scatter", "scatter_add", "scatter_nd", "tensor_scatter_add", "tensor_scatter_update"]


@op()
def scatter(x: TensorLike, indices: TensorLike, updates: TensorLike, /, axis: int = 0) -> Tensor:
    """x with `updates` written where `take` would read. Of several writes to one element, the last stays.

    >>> sc.scatter([0, 0, 0], [2, 0], [5, 7])
    Tensor([7, 0, 5], dtype=int64)
    """
    return _scattered(x, indices, updates, axis, add=False)


@op()
def scatter_add(x: TensorLike, indices: TensorLike, updates: TensorLike, /, axis: int = 0) -> Tensor:
    """x with `updates` added where `take` would read, as often as an index occurs.

    >>> sc.scatter_add([0, 0, 0], [2, 2, 0], 1)
    Tensor([1, 0, 2], dtype=int64)
    """
    return _scattered(x, indices, updates, axis, add=True)


def _scattered(x: TensorLike, indices: TensorLike, updates: TensorLike, axis: int, add: bool) -> Tensor:
    value, new = promoted({"x": x, "updates": updates}, NUMERIC if add else dtypes.ALL)
    axis = as_axis(axis, value.ndim)
    places = checked_indices(as_indices(indices, "indices"), value.shape[axis], axis, "scatter" + "_add" * add)
    new = broadcast_to(new, possible(replaced(value.shape, axis, *places.shape)))
    return wrap(
        added_at(value, places, new, axis) if add else indexing.scatter(value, places, new, axis=axis, add=False)
    )


@op(tensorflow="ScatterNd", method=False)
def scatter_nd(indices: TensorLike, updates: TensorLike, /, shape: ShapeLike) -> Tensor:
    """Zeros with `updates` added at the coordinates that the last axis of `indices` holds.

    >>> sc.scatter_nd([[3], [1], [3]], [10, 20, 30], (4,))
    Tensor([ 0, 20,  0, 40], dtype=int64)
    """
    (value,) = promoted({"updates": updates}, NUMERIC)
    return scattered_at(filled(as_shape(shape), 0, value.dtype, value.device), indices, value, "scatter_nd", add=True)


@op(tensorflow="TensorScatterUpdate")
def tensor_scatter_update(x: TensorLike, indices: TensorLike, updates: TensorLike, /) -> Tensor:
    """A copy of x in which what `gather_nd` would read is replaced. Of several writes to one place, the last stays.

    >>> sc.tensor_scatter_update([[1, 2], [3, 4]], [[1, 0]], [9])
    Tensor([[1, 2],
            [9, 4]], dtype=int64)
    """
    value, new = promoted({"x": x, "updates": updates}, ALL)
    return scattered_at(value, indices, new, "tensor_scatter_update", add=False)


@op(tensorflow="TensorScatterAdd")
def tensor_scatter_add(x: TensorLike, indices: TensorLike, updates: TensorLike, /) -> Tensor:
    """A copy of x with `updates` added to what `gather_nd` would read.

    >>> sc.tensor_scatter_add([1, 2], [[0], [0]], [10, 20])
    Tensor([31,  2], dtype=int64)
    """
    value, new = promoted({"x": x, "updates": updates}, NUMERIC)
    return scattered_at(value, indices, new, "tensor_scatter_add", add=True)
