"""TensorFlow's gather, which Keras 2 models apply too."""

from secant import ops
from secant.base.errors import ModelError
from secant.base.sizes import hints
from secant.tensor import Tensor


def gathered(x: Tensor, indices: Tensor, picked: int, batch_dims: int) -> Tensor:
    """Slices of x along the axis `picked`, which is not negative. The indices share its first `batch_dims` axes."""
    shared = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    if not shared:
        return ops.take(x, indices, axis=picked)
    if not 0 < shared <= min(picked, indices.ndim):
        raise ModelError(f"batch_dims={batch_dims} does not fit axis {picked} and indices {hints(indices.shape)}.")
    found = ops.gather_nd(ops.moveaxis(x, picked, shared), indices[..., None], batch_dims=shared)
    between = range(picked - shared)  # the axes after the batch's that come before the picked one
    return ops.moveaxis(found, tuple(indices.ndim + i for i in between), tuple(shared + i for i in between))
