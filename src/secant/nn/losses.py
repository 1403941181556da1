"""Losses. Each takes the model's output and then the target, and never broadcasts one against the other.

Losses of float16 and bfloat16 are computed and returned in float32.
"""

from secant.base.dtypes import EXACT, FLOATS, int64
from secant.base.errors import ArgumentError, DTypeError, ShapeError
from secant.base.sizes import Shape, hint, hints, must_equal
from secant.composites.activations import log_softmax
from secant.composites.precision import widened
from secant.core.value import Value
from secant.nn.checks import checked_labels
from secant.nn.probabilities import refuse_softmax
from secant.ops.arguments import as_choice, as_int
from secant.ops.conversion import TensorLike, promoted, value_of
from secant.ops.definition import op
from secant.ops.steps import count_along, positions, size_value, summed, without_axes
from secant.primitives.elementwise import chain, select
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["cross_entropy", "mse_loss", "nll_loss"]

REDUCTIONS = ("mean", "sum", "none")


def _total(x: Value) -> Value:
    return reshape_to(summed(x, tuple(range(x.ndim))), ())


def _reduced(losses: Value, reduction: str, count: Value | None = None) -> Tensor:
    if as_choice(reduction, "reduction", REDUCTIONS) == "none":
        return wrap(losses)
    total = _total(losses)
    return wrap(total if reduction == "sum" else total / (count or count_along(losses, range(losses.ndim))))


def _has_shape(x: Value, shape: Shape) -> bool:
    return x.ndim == len(shape) and all(map(must_equal, x.shape, shape))


def _require_same_length(output: Value, target: Value, names: tuple[str, str]) -> None:
    if output.ndim and target.ndim and not must_equal(output.shape[0], target.shape[0]):
        raise ShapeError(
            f"{names[0]} {hints(output.shape)} has {hint(output.shape[0])} examples, but {names[1]} "
            f"{hints(target.shape)} has {hint(target.shape[0])}. Give one target for each input."
        )


def _floats(x: TensorLike, name: str) -> Value:
    if isinstance(x, dict):
        raise DTypeError(f"{name} is a dict, such as a loaded model returns. Pick one of its values: {list(x)}.")
    return widened(*promoted({name: x}, FLOATS))


def _paired(**operands: TensorLike) -> list[Value]:
    """Operands of one shape, in the float dtype of the first."""
    (first, x), *others = operands.items()
    values = [_floats(x, first)]
    for name, other in others:
        output, value = values[0], value_of(other, name, values[0].dtype)
        _require_same_length(output, value, (first, name))
        if not _has_shape(value, output.shape):
            raise ShapeError(
                f"{first} {hints(output.shape)} and {name} {hints(value.shape)} must have one shape, since "
                f"broadcasting would compare elements that do not belong together. Reshape {name} or {first}."
            )
        values.append(value)
    return values


# Classes


def _class_axis(scores: Value, name: str) -> int:
    if not scores.ndim:
        raise ShapeError(f"{name} must be (batch, classes, …) or (classes,), not a single number.")
    return min(1, scores.ndim - 1)


def _class_weights(weight: TensorLike, scores: Value, axis: int) -> Value | None:
    if weight is None:
        return None
    weights, classes = value_of(weight, "weight", scores.dtype), scores.shape[axis]
    if not _has_shape(weights, (classes,)):
        raise ShapeError(f"weight must hold a number for each of {hint(classes)} classes, not {hints(weights.shape)}.")
    return reshape_to(weights, (classes, *(1,) * (scores.ndim - axis - 1)))


def _labelled_loss(
    scores: Value, labels: Value, weight: TensorLike, ignore_index: int, reduction: str, smoothing: float, name: str
) -> Tensor:
    """The negative of each example's log-probability of its label."""
    axis = _class_axis(scores, "the input")
    classes, wanted = scores.shape[axis], (*scores.shape[:axis], *scores.shape[axis + 1 :])
    if axis:
        _require_same_length(scores, labels, ("the input", "labels"))
    if not _has_shape(labels, wanted):
        raise ShapeError(
            f"the input {hints(scores.shape)} has its classes on axis {axis}, so labels must be {hints(wanted)}, not "
            f"{hints(labels.shape)}. Reshape the labels, or move the classes to that axis."
        )
    if labels.dtype not in EXACT:
        raise DTypeError(f"labels {hints(labels.shape)} must be integers, not {labels.dtype}. Use astype(int).")
    labels = reshape_to(labels.astype(int64), (*wanted[:axis], 1, *wanted[axis:]))
    counts = ~labels.equals(as_int(ignore_index, "ignore_index"))
    labels = checked_labels(select(counts, labels, 0), classes, name)
    # A comparison fuses with the softmax and its gradient, which indexing would not.
    is_label = positions(scores.shape, axis, scores.device).equals(labels) & counts
    weights = _class_weights(weight, scores, axis)
    weighted = scores if weights is None else scores * weights
    losses = -summed(select(is_label, weighted, 0), (axis,))
    if smoothing:
        uniform = select(counts, -summed(weighted, (axis,)), 0) / size_value(classes, scores.dtype)
        losses = (1 - smoothing) * losses + smoothing * uniform
    count = counts.astype(scores.dtype) if weights is None else select(is_label, weights, 0)
    return _reduced(without_axes(losses, (axis,)), reduction, _total(count))


@op(method=False)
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
    refuse_softmax(logits)
    scores, targets = _floats(logits, "logits"), value_of(labels, "labels")
    axis = _class_axis(scores, "logits")
    if not 0 <= label_smoothing <= 1:
        raise ArgumentError(f"label_smoothing must be from 0 to 1, not {label_smoothing}.")
    if axis and must_equal(scores.shape[axis], 1):
        raise ShapeError(
            f"logits {hints(scores.shape)} has one class, whose loss is always 0. For a yes or no, use "
            "binary_cross_entropy_with_logits."
        )
    scores = log_softmax(scores, axis=axis)
    if targets.dtype in EXACT or targets.ndim != scores.ndim:
        return _labelled_loss(scores, targets, weight, ignore_index, reduction, label_smoothing, "cross_entropy")
    scores, targets = _paired(logits=scores, labels=targets)
    if label_smoothing:
        targets = (1 - label_smoothing) * targets + label_smoothing / size_value(scores.shape[axis], scores.dtype)
    weights = _class_weights(weight, scores, axis)
    losses = -summed(chain(scores, targets if weights is None else targets * weights), (axis,))
    return _reduced(without_axes(losses, (axis,)), reduction)


@op(method=False)
def nll_loss(
    x: TensorLike, labels: TensorLike, weight: TensorLike = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """`cross_entropy` for an x (batch, classes, …) that already holds log-probabilities.

    >>> sc.nn.nll_loss([[-1.0, -2.0], [-3.0, -4.0]], [1, 0])
    Tensor(2.5, dtype=float32)
    """
    refuse_softmax(x)
    return _labelled_loss(_floats(x, "x"), value_of(labels, "labels"), weight, ignore_index, reduction, 0, "nll_loss")


# Regression


@op(method=False)
def mse_loss(x: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    """The squared difference.

    >>> sc.nn.mse_loss([1.0, 2.0], [1.0, 4.0])
    Tensor(2., dtype=float32)
    """
    output, wanted = _paired(x=x, target=target)
    error = output - wanted
    return _reduced(error * error, reduction)
