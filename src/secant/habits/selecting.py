"""PyTorch's ways to pick and replace elements."""

from secant import ops, random
from secant.base.dtypes import float32, promote
from secant.base.errors import DTypeError, ShapeError
from secant.base.sizes import hints, must_reach
from secant.habits.definition import cached_method
from secant.ops._support.arguments import as_axis, as_int
from secant.ops._support.conversion import TensorLike, value_of
from secant.primitives.indexing import require
from secant.tensor import Tensor

__all__ = ["clamp", "gather", "index_select", "masked_fill", "multinomial"]

clamp = Tensor.clamp = ops.clip  # type: ignore[attr-defined]


@cached_method
def masked_fill(x: TensorLike, /, mask: TensorLike, value: TensorLike) -> Tensor:
    """x with a number in every place where the mask is true.

    >>> sc.ones(3).masked_fill(sc.asarray([True, False, False]), -sc.inf)
    Tensor([-inf,   1.,   1.], dtype=float32)
    """
    x, chosen = ops.asarray(x), value_of(mask, "mask")
    if chosen.dtype != bool:
        raise DTypeError(f"mask must hold bools, not {chosen.dtype}. Compare it, as in mask == 0.")
    return ops.where(chosen, value_of(value, "value", x.dtype), x)


@cached_method
def gather(x: TensorLike, /, dim: int, index: TensorLike) -> Tensor:
    """`take_along_axis`, except that the result has the shape of `index`, which never broadcasts.

    >>> sc.asarray([[1, 2], [3, 4]]).gather(1, [[1], [0]])
    Tensor([[2],
            [3]], dtype=int64)
    """
    x, shape = ops.asarray(x), value_of(index, "index").shape
    dim = as_axis(dim, x.ndim, "dim")
    if len(shape) != x.ndim or not all(a == dim or must_reach(x.shape[a], shape[a]) for a in range(x.ndim)):
        raise ShapeError(f"index {hints(shape)} must fit inside x {hints(x.shape)} in every dimension but {dim}.")
    return ops.take_along_axis(x[tuple(slice(None if a == dim else n) for a, n in enumerate(shape))], index, dim)


@cached_method
def index_select(x: TensorLike, /, dim: int, index: TensorLike) -> Tensor:
    """`take`.

    >>> sc.asarray([[1, 2], [3, 4]]).index_select(0, [1])
    Tensor([[3, 4]], dtype=int64)
    """
    return ops.take(x, ops.atleast_1d(index), dim)


@cached_method
def multinomial(weights: TensorLike, /, num_samples: int, replacement: bool = False) -> Tensor:
    """Indices along the last axis, each as likely as its weight says. The weights need not sum to 1.

    >>> sc.multinomial([[0.0, 3.0], [1.0, 0.0]], 1)
    Tensor([[1],
            [0]], dtype=int64)
    """
    weights, count = ops.asarray(weights), as_int(num_samples, "num_samples", 1)
    logits = ops.log(weights.astype(promote(weights.dtype, float32)))
    is_enough = ops.sum(weights > 0, -1, keepdims=True) >= (1 if replacement else count)
    rule = "the weights must be finite and not negative, and at least one above 0: without replacement, one a sample."
    require((is_enough & (logits < ops.inf)).value, rule, "multinomial")
    if replacement:
        return ops.moveaxis(random.categorical(logits, (count, *logits.shape[:-1])), 0, -1).copy()
    return ops.topk(random.gumbel(loc=ops.zeros_like(logits)) + logits, count).indices
