"""Distances between all pairs of points."""

import math
from collections.abc import Callable

from secant import ops
from secant.base.dtypes import FLOATS
from secant.base.errors import ShapeError
from secant.base.sizes import hints, must_equal
from secant.composites.precision import widened
from secant.ops._support.arguments import as_choice
from secant.ops._support.conversion import TensorLike, promoted
from secant.ops._support.definition import op
from secant.ops._support.matrices import require_matrices, rounded_like
from secant.ops.linalg.norms import vector_norm
from secant.tensor import Tensor, wrap
from secant.transforms import jit

__all__ = ["cdist"]

ORDERS = {"chebyshev": math.inf, "cityblock": 1, "euclidean": None, "minkowski": None}  # None leaves it to `p`


def _cosine(first: Tensor, second: Tensor) -> Tensor:
    first, second = (x / vector_norm(x, axis=-1, keepdims=True) for x in (first, second))
    return ops.clip(1 - first @ second.mT, 0, 2)


def _distances(first: Tensor, second: Tensor, metric: str, p: float) -> Tensor:
    if metric == "cosine":
        return _cosine(first, second)
    # A matmul would be quicker, but it loses the distance between near points to cancellation.
    gaps = first[..., :, None, :] - second[..., None, :, :]
    return ops.sum(gaps * gaps, -1) if metric == "sqeuclidean" else vector_norm(gaps, axis=-1, ord=ORDERS[metric] or p)


_fused: Callable[..., Tensor] = jit(_distances, static_argnums=(2, 3))  # so the differences are never stored


@op(namespace="linalg", is_cached=False)
def cdist(x1: TensorLike, x2: TensorLike, /, metric: str | float = "euclidean", *, p: float = 2) -> Tensor:
    """The distance from each row of x1 to each row of x2.

    The metric is "euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", or "minkowski" of the order `p`. As
    in PyTorch, an order alone stands for that.

    >>> sc.linalg.cdist([[0, 0]], [[3, 4], [1, 0]])
    Tensor([[5., 1.]], dtype=float32)
    """
    first, second = map(require_matrices, promoted({"x1": x1, "x2": x2}, FLOATS), ("x1", "x2"))
    if not must_equal(first.shape[-1], second.shape[-1]):
        raise ShapeError(f"the rows of x1 {hints(first.shape)} and x2 {hints(second.shape)} must be equally long.")
    name, p = (metric, p) if isinstance(metric, str) else ("minkowski", metric)
    name = as_choice(name, "metric", [*ORDERS, "cosine", "sqeuclidean"])
    return rounded_like(first, _fused(wrap(widened(first)), wrap(widened(second)), name, p).value)
