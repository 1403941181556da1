"""Reading a tensor's bytes as another dtype. No kernel does that, so it is a graph break."""

import numpy as np

from secant import ops
from secant.base.dtypes import DType
from secant.base.errors import ShapeError, TraceError
from secant.base.sizes import hints
from secant.interpreters.staging import known_elements
from secant.tensor import Tensor


def reinterpreted(x: Tensor, dtype: DType) -> Tensor:
    """A narrower dtype adds an axis at the end, and a wider one takes it away."""
    known, ratio = known_elements(x.value), x.dtype.itemsize / dtype.itemsize
    if known is None:
        raise TraceError("the op needs the numbers in its input, but they are being traced.")
    array = np.asarray(known).astype(x.dtype)
    if ratio < 1 and array.shape[-1:] != (1 / ratio,):
        raise ShapeError(f"to make {dtype} of {x.dtype}, the last axis of {hints(x.shape)} must be {1 / ratio:.0f}.")
    shape = (*array.shape, int(ratio)) if ratio > 1 else array.shape[:-1] if ratio < 1 else array.shape
    return ops.asarray(array.ravel().view(dtype).reshape(shape))
