"""The gathers that formats share. In TensorFlow's, a negative index does not count from the end, but raises."""

from secant import ops
from secant.base.errors import ModelError, ShapeError
from secant.base.sizes import hints
from secant.interop.common.checks import axis_of
from secant.ops._support.arguments import possible
from secant.ops._support.coordinates import gathered_at
from secant.ops._support.selection import as_indices
from secant.primitives.indexing import checked_indices, take
from secant.primitives.movement import replaced
from secant.tensor import Tensor, wrap


def gathered_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    return gathered_at(x.value, as_indices(indices, "indices"), batch_dims, from_end=False)


def gathered(x: Tensor, indices: Tensor, picked: int = 0, batch_dims: int = 0) -> Tensor:
    """Slices of x along the axis `picked`, which is not negative. The indices share its first `batch_dims` axes."""
    shared = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    if not shared:
        places = checked_indices(as_indices(indices, "indices"), x.shape[picked], picked, "gather", from_end=False)
        possible(replaced(x.shape, picked, *places.shape))
        return wrap(take(x.value, places, axis=picked))
    if not 0 < shared <= min(picked, indices.ndim):
        raise ModelError(f"batch_dims={batch_dims} does not fit axis {picked} and indices {hints(indices.shape)}.")
    found = gathered_nd(ops.moveaxis(x, picked, shared), indices[..., None], shared)
    between = range(picked - shared)  # the axes after the batch's that come before the picked one
    return ops.moveaxis(found, tuple(indices.ndim + i for i in between), tuple(shared + i for i in between))


def gathered_elements(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`take_along_axis` without broadcasting: along the other axes, the indices may cover only the start of x."""
    axis = axis_of(axis, x.ndim)
    if indices.ndim != x.ndim or any(indices.shape[one] > x.shape[one] for one in range(x.ndim) if one != axis):
        raise ShapeError(f"the indices {hints(indices.shape)} must fit into {hints(x.shape)}, apart from axis {axis}.")
    covered = tuple(slice(None if one == axis else size) for one, size in enumerate(indices.shape))
    return ops.take_along_axis(x[covered], indices, axis=axis)
