"""Losses that ask for a margin: between classes, ranks or embeddings."""

from secant import ops
from secant.base.errors import ArgumentError, ShapeError
from secant.base.sizes import hints
from secant.nn.activations import relu
from secant.nn.checks import named_in_errors
from secant.nn.distances import cosine_similarity, pairwise_distance
from secant.nn.losses.classification import label_mask
from secant.nn.losses.common import paired, reduced, shaped_as, weighted, wide
from secant.ops._support.conversion import TensorLike
from secant.primitives.indexing import require
from secant.tensor import Tensor

__all__ = [
    "cosine_embedding_loss",
    "hinge_embedding_loss",
    "hinge_loss",
    "margin_ranking_loss",
    "multi_margin_loss",
    "soft_margin_loss",
    "triplet_margin_loss",
]


def _signs(output: Tensor, target: TensorLike, op: str) -> Tensor:
    signs = shaped_as(output, "the scores", target, "target")
    require((abs(signs) == 1).value, "each target must be 1 or -1. For zeros and ones, pass 2 * target - 1.", op)
    return signs


@named_in_errors
def hinge_loss(x: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    """max(0, 1 - x) where the target is 1, and max(0, 1 + x) where it is 0 or -1.

    >>> sc.nn.hinge_loss([2.0, 0.5], [1, 0], reduction="none")
    Tensor([0. , 1.5], dtype=float32)
    """
    scores, wanted = paired(x=x, target=target)
    require(((abs(wanted) == 1) | (wanted == 0)).value, "each target must be 1, 0 or -1.", "hinge_loss")
    return reduced(relu(1 - ops.where(wanted > 0, scores, -scores)), reduction)


@named_in_errors
def soft_margin_loss(x: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    """log(1 + exp(-target * x)), for targets of 1 and -1.

    >>> print(f"{sc.nn.soft_margin_loss([0.0], [-1]):.4f}")
    0.6931
    """
    scores = wide(x, "x")
    return reduced(ops.logaddexp(-_signs(scores, target, "soft_margin_loss") * scores, 0), reduction)


@named_in_errors
def multi_margin_loss(
    x: TensorLike,
    labels: TensorLike,
    p: int = 1,
    margin: float = 1.0,
    weight: TensorLike = None,
    *,
    reduction: str = "mean",
) -> Tensor:
    """By how much the other classes of x (batch, classes) come within `margin` of the label's, to the power p.

    >>> sc.nn.multi_margin_loss([[2.0, 1.5]], [0])
    Tensor(0.25, dtype=float32)
    """
    scores = wide(x, "x")
    if scores.ndim > 2:
        raise ShapeError(f"x must be (batch, classes) or (classes,), not {hints(scores.shape)}.")
    if p not in (1, 2):
        raise ArgumentError(f"p must be 1 or 2, not {p}.")
    is_label, _ = label_mask(scores, "x", labels, None, "multi_margin_loss")
    own = ops.sum(ops.where(is_label, scores, 0), axis=-1, keepdims=True)
    losses = ops.mean(ops.where(is_label, 0, relu(margin - own + scores) ** p), axis=-1)
    if weight is not None:
        losses = losses * ops.sum(weighted(ops.astype(is_label, scores.dtype), weight), axis=-1)
    return reduced(losses, reduction)


@named_in_errors
def hinge_embedding_loss(x: TensorLike, target: TensorLike, margin: float = 1.0, *, reduction: str = "mean") -> Tensor:
    """For distances x: x where the target is 1, and max(0, margin - x) where it is -1.

    >>> sc.nn.hinge_embedding_loss([0.25, 0.25], [1, -1], reduction="none")
    Tensor([0.25, 0.75], dtype=float32)
    """
    distances = wide(x, "x")
    is_alike = _signs(distances, target, "hinge_embedding_loss") > 0
    return reduced(ops.where(is_alike, distances, relu(margin - distances)), reduction)


@named_in_errors
def margin_ranking_loss(
    x1: TensorLike, x2: TensorLike, target: TensorLike, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """By how much x1 fails to lead x2 by `margin` where the target is 1, and x2 to lead x1 where it is -1.

    >>> sc.nn.margin_ranking_loss([1.0], [3.0], [1])
    Tensor(2., dtype=float32)
    """
    first, second = paired(x1=x1, x2=x2)
    return reduced(relu(margin - _signs(first, target, "margin_ranking_loss") * (first - second)), reduction)


@named_in_errors
def cosine_embedding_loss(
    x1: TensorLike, x2: TensorLike, target: TensorLike, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """1 - cos(x1, x2) along the last axis where the target is 1, and max(0, cos - margin) where it is -1.

    >>> sc.nn.cosine_embedding_loss([[1.0, 0.0]], [[0.0, 2.0]], [1])
    Tensor(1., dtype=float32)
    """
    first, second = paired(x1=x1, x2=x2)
    cosines = cosine_similarity(first, second, axis=-1)
    is_alike = _signs(cosines, target, "cosine_embedding_loss") > 0
    return reduced(ops.where(is_alike, 1 - cosines, relu(cosines - margin)), reduction)


@named_in_errors
def triplet_margin_loss(
    anchor: TensorLike,
    positive: TensorLike,
    negative: TensorLike,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """By how much the negative fails to be `margin` further from the anchor than the positive is.

    With `swap`, the negative's distance is to the nearer of the other two.

    >>> sc.nn.triplet_margin_loss([[0.0]], [[3.0]], [[2.0]], eps=0)
    Tensor(2., dtype=float32)
    """
    centre, near, far = paired(anchor=anchor, positive=positive, negative=negative)
    apart = pairwise_distance(centre, far, p, eps)
    if swap:
        apart = ops.minimum(apart, pairwise_distance(near, far, p, eps))
    return reduced(relu(margin + pairwise_distance(centre, near, p, eps) - apart), reduction)
