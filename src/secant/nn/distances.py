"""Lengths of vectors, and distances between them."""

from secant import ops
from secant.composites.precision import widened
from secant.nn.checks import floats, named_in_errors
from secant.ops._support.conversion import TensorLike
from secant.ops.linalg.norms import vector_norm
from secant.tensor import Tensor, wrap

__all__ = ["cosine_similarity", "normalize", "pairwise_distance"]


@named_in_errors
def normalize(x: TensorLike, p: float = 2.0, axis: int = 1, eps: float = 1e-12) -> Tensor:
    """x over its p-norm along an axis, or over `eps` if that is more.

    >>> sc.nn.normalize([[3.0, 4.0]])
    Tensor([[0.6, 0.8]], dtype=float32)
    """
    x = floats(x)
    wide = wrap(widened(x.value))
    return ops.astype(wide / ops.maximum(vector_norm(wide, axis=axis, keepdims=True, ord=p), eps), x.dtype)


@named_in_errors
def cosine_similarity(x1: TensorLike, x2: TensorLike, axis: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along an axis. It is 0 where one is all zeros.

    >>> sc.nn.cosine_similarity([[3.0, 4.0]], [[2.0, 0.0]])
    Tensor([0.6], dtype=float32)
    """
    first = floats(x1, "x1")
    first, second = ops.broadcast_arrays(first, floats(x2, "x2", first))
    return ops.sum(normalize(first, 2, axis, eps) * normalize(second, 2, axis, eps), axis=axis)


@named_in_errors
def pairwise_distance(x1: TensorLike, x2: TensorLike, p: float = 2.0, eps: float = 1e-6) -> Tensor:
    """The p-norm of x1 - x2 + eps along the last axis.

    >>> sc.nn.pairwise_distance([[3.0, 4.0]], [[0.0, 0.0]], eps=0)
    Tensor([5.], dtype=float32)
    """
    return vector_norm(floats(ops.subtract(x1, x2)) + eps, axis=-1, ord=p)
