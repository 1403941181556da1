"""Reading elements at an array of indices."""

from secant.base.errors import ShapeError
from secant.base.sizes import hints
from secant.ops._support.arguments import as_int, possible
from secant.ops._support.conversion import TensorLike, value_of
from secant.ops._support.coordinates import gathered_at
from secant.ops._support.definition import op
from secant.ops._support.selection import as_indices, from_front
from secant.ops._support.steps import along_axis, taken_along
from secant.primitives import indexing as primitive
from secant.primitives.indexing import checked_indices
from secant.primitives.movement import replaced
from secant.primitives.rules import broadcast_shapes
from secant.tensor import Tensor, wrap

__all__ = ["gather_nd", "take", "take_along_axis"]


@op(tensorflow="GatherV2")
def take(x: TensorLike, indices: TensorLike, /, axis: int | None = None) -> Tensor:
    """The elements at these indices along an axis. With None, x is flattened first.

    >>> sc.take([10, 20, 30], [2, 0, -1])
    Tensor([30, 10, 30], dtype=int64)
    """
    value, axis = along_axis(value_of(x, "x"), axis)
    places = checked_indices(as_indices(indices, "indices"), value.shape[axis], axis, "take")
    possible(replaced(value.shape, axis, *places.shape))
    return wrap(primitive.take(value, places, axis=axis))


@op()
def take_along_axis(x: TensorLike, indices: TensorLike, /, axis: int | None = -1) -> Tensor:
    """From each line of x along an axis, the elements at that line's own indices. The other axes broadcast.

    >>> sc.take_along_axis([[10, 20], [30, 40]], [[1], [0]])
    Tensor([[20],
            [30]], dtype=int64)
    """
    value, places = value_of(x, "x"), as_indices(indices, "indices")
    value, axis = along_axis(value, axis)
    if places.ndim != value.ndim:
        raise ShapeError(f"indices {hints(places.shape)} must have as many axes as x {hints(value.shape)}.")
    broadcast_shapes(replaced(value.shape, axis, 1), replaced(places.shape, axis, 1))
    places = from_front(checked_indices(places, value.shape[axis], axis, "take_along_axis"), value.shape[axis])
    return wrap(taken_along(value, places, axis))


@op(tensorflow="GatherNd")
def gather_nd(x: TensorLike, indices: TensorLike, /, batch_dims: int = 0) -> Tensor:
    """The elements or slices of x at the coordinates that the last axis of `indices` holds.

    x and indices share their first `batch_dims` axes, and coordinates start after those.

    >>> sc.gather_nd([[1, 2], [3, 4]], [[1, 0], [0, 1]])
    Tensor([3, 2], dtype=int64)
    """
    value, places, shared = value_of(x, "x"), as_indices(indices, "indices"), as_int(batch_dims, "batch_dims", 0)
    return gathered_at(value, places, shared)
