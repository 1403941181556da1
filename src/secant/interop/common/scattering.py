"""Combining updates into the rows of a tensor."""

from secant import ops
from secant.base import dtypes
from secant.base.sizes import Shape, product
from secant.tensor import Tensor

SEGMENTED = {"mul": ops.segment_prod, "max": ops.segment_max, "min": ops.segment_min}


def numbered(shape: Shape) -> Tensor:
    return ops.reshape(ops.arange(product(shape)), shape)


def written(x: Tensor, rows: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """x with each update combined into its row. `reduction` is "none", "add", "mean" or one of SEGMENTED."""
    if reduction == "none":
        return ops.scatter(x, rows, updates)
    if x.dtype == dtypes.bool_:
        return written(ops.astype(x, dtypes.int32), rows, ops.astype(updates, dtypes.int32), reduction) != 0
    if reduction == "add":
        return ops.scatter_add(x, rows, updates)
    if reduction == "mean":
        wide = dtypes.promote(x.dtype, dtypes.float32) if x.dtype in dtypes.FLOATS else dtypes.int64
        x, updates, dtype = ops.astype(x, wide), ops.astype(updates, wide), x.dtype
        counts = ops.scatter_add(ops.ones_like(x), rows, ops.ones_like(updates))
        totals = ops.scatter_add(x, rows, updates)
        return ops.astype(totals / counts if dtype in dtypes.FLOATS else totals // counts, dtype)
    everything = ops.concat([x, updates]), ops.concat([ops.arange(x.shape[0]), rows])
    return ops.astype(SEGMENTED[reduction](*everything, int(x.shape[0])), x.dtype)
