"""Distances between all pairs of rows, for nearest neighbours, Gaussian processes and SVMs."""

from typing import Literal

from secant import ops
from secant.base.dtypes import float64
from secant.interop.formats.onnx.ops.common import onnx_op
from secant.tensor import Tensor


def squared_distances(x: Tensor, y: Tensor) -> Tensor:
    """By one matmul. Its terms cancel for near rows, so it is in float64, and about one of the rows as the origin."""
    origin = ops.nan_to_num(ops.astype(y[:1], float64), posinf=0, neginf=0)
    first, second = ops.astype(x, float64) - origin, ops.astype(y, float64) - origin
    squares = ops.vecdot(first, first)[:, None] + ops.vecdot(second, second) - 2 * (first @ second.T)
    return ops.astype(ops.maximum(squares, 0), x.dtype)


@onnx_op("com.microsoft.CDist", since=1)
def cdist(x: Tensor, y: Tensor, *, metric: Literal["sqeuclidean", "euclidean"] = "sqeuclidean") -> Tensor:
    squares = squared_distances(x, y)
    return ops.sqrt(squares) if metric == "euclidean" else squares
