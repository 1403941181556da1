"""Losses for classes and probabilities."""

from secant import ops
from secant.base.dtypes import EXACT, int64
from secant.base.errors import DTypeError, ShapeError
from secant.base.sizes import hint, hints, is_one
from secant.nn.activations import log_softmax
from secant.nn.checks import beside, checked_labels, fraction, has_shape, named_in_errors
from secant.nn.logits_check import refusing_softmax
from secant.nn.losses.common import paired, reduced, require_same_length, shaped_as, weighted, wide
from secant.ops._support.arguments import as_int
from secant.ops._support.conversion import TensorLike, value_of
from secant.ops._support.steps import positions
from secant.primitives.elementwise import chain
from secant.primitives.indexing import require
from secant.tensor import Tensor, wrap
from secant.transforms.derivatives import stop_gradient

__all__ = ["binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy", "kl_div", "nll_loss"]

LEAST_LOG = -100.0  # what the logarithm of a probability of 0 counts as
ROUNDING = 1e-6  # by which a probability may exceed 1


def _times(x: Tensor, y: Tensor) -> Tensor:
    """x * y, but 0 where one is 0 and the other infinite."""
    return wrap(chain(x.value, y.value))


def _class_axis(scores: Tensor, name: str) -> int:
    if not scores.ndim:
        raise ShapeError(f"{name} must be (batch, classes, …) or (classes,), not a single number.")
    return min(1, scores.ndim - 1)


def _class_weights(weight: TensorLike, scores: Tensor, axis: int) -> Tensor | None:
    if weight is None:
        return None
    weights, classes = beside(weight, "weight", scores, scores.dtype), scores.shape[axis]
    if not has_shape(weights, (classes,)):
        raise ShapeError(f"weight must hold a number for each of {hint(classes)} classes, not {hints(weights.shape)}.")
    return ops.reshape(weights, (classes, *(1,) * (scores.ndim - axis - 1)))


def label_mask(scores: Tensor, name: str, given: TensorLike, ignored: int | None, op: str) -> tuple[Tensor, Tensor]:
    """Which of the scores is its example's label, and which examples count.

    A comparison fuses with a softmax and its gradient, which indexing would not.
    """
    labels, axis = beside(given, "labels", scores), _class_axis(scores, name)
    wanted = (*scores.shape[:axis], *scores.shape[axis + 1 :])
    if axis:
        require_same_length(scores, labels, name, "labels")
    if not has_shape(labels, wanted):
        raise ShapeError(
            f"{name} {hints(scores.shape)} has its classes on axis {axis}, so labels must be {hints(wanted)}, not "
            f"{hints(labels.shape)}. Reshape the labels, or move the classes to that axis."
        )
    if labels.dtype not in EXACT:
        raise DTypeError(f"labels that number the classes must be integers, not {labels.dtype}. Use astype(int).")
    labels = ops.expand_dims(ops.astype(labels, int64), axis)
    counts = ops.ones_like(labels, dtype=bool) if ignored is None else labels != as_int(ignored, "ignore_index")
    safe = checked_labels(ops.where(counts, labels, 0).value, scores.shape[axis], op)
    return wrap(positions(scores.shape, axis, scores.device).equals(safe)) & counts, counts


def _negative_log_likelihood(
    scores: Tensor, is_label: Tensor, counts: Tensor, weight: TensorLike, reduction: str, smoothing: float = 0
) -> Tensor:
    axis = min(1, scores.ndim - 1)
    weights = _class_weights(weight, scores, axis)
    terms = scores if weights is None else scores * weights
    losses = -ops.sum(ops.where(is_label, terms, 0), axis=axis)
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * ops.mean(ops.where(counts, terms, 0), axis=axis)
    count = ops.astype(counts, scores.dtype) if weights is None else ops.where(is_label, weights, 0)
    return reduced(losses, reduction, ops.sum(count))


@refusing_softmax()
@named_in_errors
def cross_entropy(
    logits: TensorLike,
    labels: TensorLike,
    weight: TensorLike = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The negative log-probability that the softmax of `logits` (batch, classes, …) gives to the labels.

    Labels are class numbers (batch, …), or float probabilities shaped as the logits. `weight` has a number for each
    class. A label out of range raises, in compiled code too, and so do logits that a softmax has given.

    >>> print(f"{sc.nn.cross_entropy([[0.0, 0.0], [9.0, -9.0]], [1, 0]):.4f}")
    0.3466
    """
    scores, targets = wide(logits, "logits"), value_of(labels, "labels")
    axis, smoothing = _class_axis(scores, "logits"), fraction(label_smoothing, "label_smoothing")
    if is_one(scores.shape[axis]):
        raise ShapeError(
            f"logits {hints(scores.shape)} has one class on axis {axis}, whose loss is always 0. For a yes or no, use "
            "binary_cross_entropy_with_logits."
        )
    scores = log_softmax(scores, axis)
    if targets.ndim != scores.ndim or not has_shape(targets, scores.shape):
        is_label, counts = label_mask(scores, "logits", targets, ignore_index, "cross_entropy")
        return _negative_log_likelihood(scores, is_label, counts, weight, reduction, smoothing)
    shares = shaped_as(scores, "logits", targets, "labels")
    _require_probabilities(shares, "labels with the shape of the logits are probabilities, and", "cross_entropy")
    if smoothing:
        shares = (1 - smoothing) * shares + ops.full_like(shares, smoothing) / scores.shape[axis]
    shares = weighted(shares, _class_weights(weight, scores, axis))
    return reduced(-ops.sum(_times(scores, shares), axis=axis), reduction)


@refusing_softmax("This loss takes log-probabilities, such as log_softmax gives.")
@named_in_errors
def nll_loss(
    x: TensorLike, labels: TensorLike, weight: TensorLike = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """`cross_entropy` for an x (batch, classes, …) that already holds log-probabilities.

    >>> sc.nn.nll_loss([[-1.0, -2.0], [-3.0, -4.0]], [1, 0])
    Tensor(2.5, dtype=float32)
    """
    scores = wide(x, "x")
    is_label, counts = label_mask(scores, "x", labels, ignore_index, "nll_loss")
    return _negative_log_likelihood(scores, is_label, counts, weight, reduction)


def _require_probabilities(x: Tensor, subject: str, op: str, advice: str = "") -> None:
    """A NaN passes, and shows in the loss. So does a probability that rounding has put just above 1."""
    require((~((x < 0) | (x > 1 + ROUNDING))).value, f"{subject} must lie from 0 to 1.{advice}", op)


@named_in_errors
def binary_cross_entropy(
    x: TensorLike, target: TensorLike, weight: TensorLike = None, *, reduction: str = "mean"
) -> Tensor:
    """The negative log-probability of each yes (1) or no (0), where x is the probability of yes. It is at most 100.

    >>> print(f"{sc.nn.binary_cross_entropy([0.5, 1.0], [0, 1]):.4f}")
    0.3466
    """
    p, wanted = paired(x=x, target=target)
    _require_probabilities(p, "x", "binary_cross_entropy", " For logits, use binary_cross_entropy_with_logits.")
    _require_probabilities(wanted, "target", "binary_cross_entropy")
    is_subnormal = p < ops.finfo(p.dtype).smallest_normal  # 1 / p, the slope of its logarithm, would overflow
    yes = ops.maximum(ops.log(ops.where(is_subnormal, stop_gradient(p), p)), LEAST_LOG)
    no = ops.maximum(ops.log1p(-ops.where(p > 1, 1, p)), LEAST_LOG)
    return reduced(weighted(-wanted * yes - (1 - wanted) * no, weight), reduction)


@refusing_softmax("This loss applies a sigmoid of its own.")
@named_in_errors
def binary_cross_entropy_with_logits(
    logits: TensorLike,
    target: TensorLike,
    weight: TensorLike = None,
    *,
    reduction: str = "mean",
    pos_weight: TensorLike = None,
) -> Tensor:
    """`binary_cross_entropy` of the sigmoid of the logits, accurate for any. `pos_weight` scales the loss of a yes.

    >>> print(f"{sc.nn.binary_cross_entropy_with_logits([0.0, 1000.0], [0, 1]):.4f}")
    0.3466
    """
    scores, wanted = paired(logits=logits, target=target)
    _require_probabilities(wanted, "target", "binary_cross_entropy_with_logits")
    if_yes = weighted(_times(wanted, ops.logaddexp(-scores, 0)), pos_weight, "pos_weight")
    return reduced(weighted(if_yes + _times(1 - wanted, ops.logaddexp(scores, 0)), weight), reduction)


@refusing_softmax("This loss takes log-probabilities, such as log_softmax gives.")
@named_in_errors
def kl_div(x: TensorLike, target: TensorLike, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """target * (log(target) - x), for an x of log-probabilities. With `log_target`, the target holds logarithms too.

    `reduction="batchmean"` gives the Kullback-Leibler divergence: the sum, over the number of examples.

    >>> print(f"{sc.nn.kl_div(sc.log([[0.5, 0.5]]), [[1.0, 0.0]], reduction='batchmean'):.4f}")
    0.6931
    """
    scores, wanted = paired(x=x, target=target)
    shares, logs = (ops.exp(wanted), wanted) if log_target else (wanted, ops.log(wanted))
    losses = _times(shares, logs - scores)
    if reduction == "batchmean":
        return ops.sum(losses) / (losses.shape[0] if losses.ndim else 1)
    return reduced(losses, reduction)
