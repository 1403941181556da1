"""The loss for sequences whose labels are not aligned with them, as in reading text or speech."""

from secant import ops
from secant.base.dtypes import INTEGERS, int64
from secant.base.errors import DTypeError, ShapeError
from secant.base.sizes import hints, must_equal
from secant.nn.checks import beside, checked_labels, has_shape, named_in_errors
from secant.nn.logits_check import refusing_softmax
from secant.nn.losses.common import reduced, wide
from secant.ops._support.conversion import TensorLike
from secant.primitives.indexing import require
from secant.tensor import Tensor, wrap
from secant.transforms.control import scan
from secant.transforms.jit import jit

__all__ = ["ctc_loss"]

IMPOSSIBLE = -1e30  # a log-probability of minus infinity would give NaN gradients


@refusing_softmax("This loss takes log-probabilities, such as log_softmax gives.")
@named_in_errors
def ctc_loss(
    log_probs: TensorLike,
    targets: TensorLike,
    input_lengths: TensorLike,
    target_lengths: TensorLike,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Connectionist temporal classification (Graves and others, 2006), for `log_probs` (time, batch, classes).

    `targets` is (batch, longest target), padded with anything. The mean is of each loss over its target's length. A
    target that cannot fit its input has an infinite loss, or 0 with `zero_infinity`.

    >>> print(f"{sc.nn.ctc_loss(sc.log(sc.full((2, 1, 2), 0.5)), [[1]], [2], [1]):.4f}")
    0.2877
    """
    scores = wide(log_probs, "log_probs")
    labels = _integers(targets, "targets", scores)
    if scores.ndim != 3 or labels.ndim != 2 or not must_equal(scores.shape[1], labels.shape[0]):
        raise ShapeError(
            f"log_probs {hints(scores.shape)} must be (time, batch, classes), and targets {hints(labels.shape)} must "
            "be (batch, longest target)."
        )
    times = _lengths(input_lengths, "input_lengths", labels, scores.shape[0])
    lengths = _lengths(target_lengths, "target_lengths", labels, labels.shape[1])
    is_used = ops.arange(labels.shape[1], device=scores.device) < lengths[:, None]
    require((~is_used | (labels != blank)).value, f"targets must not hold the blank, which is {blank}.", "ctc_loss")
    # The states are the labels, with a blank before, between and after them.
    labels = ops.where(is_used, labels, blank)
    states = ops.reshape(
        ops.stack([labels, ops.full_like(labels, blank)], axis=2), (labels.shape[0], 2 * labels.shape[1])
    )
    states = ops.pad(states, ((0, 0), (1, 0)), constant_values=blank)
    states = wrap(checked_labels(states.value, scores.shape[2], "ctc_loss"))
    likelihoods = _log_likelihoods(scores, states, times, lengths)
    losses = ops.where(likelihoods < IMPOSSIBLE / 2, 0 if zero_infinity else ops.inf, -likelihoods)
    return reduced(losses / ops.maximum(lengths, 1) if reduction == "mean" else losses, reduction)


def _integers(x: TensorLike, name: str, near: Tensor) -> Tensor:
    value = beside(x, name, near).value
    if value.dtype not in INTEGERS:
        raise DTypeError(f"{name} must be integers, not {value.dtype}.")
    return wrap(value.astype(int64))


def _lengths(given: TensorLike, name: str, labels: Tensor, longest: TensorLike) -> Tensor:
    lengths = _integers(given, name, labels)
    if not has_shape(lengths, labels.shape[:1]):
        raise ShapeError(f"{name} must be {hints(labels.shape[:1])}, one an example, not {hints(lengths.shape)}.")
    require(((lengths >= 0) & (lengths <= longest)).value, f"{name} must be from 0 to the padded length.", "ctc_loss")
    return lengths


def _shifted(x: Tensor, by: int, filler: float) -> Tensor:
    return ops.pad(x, ((0, 0), (by, 0)), constant_values=filler)[:, : x.shape[1]]


@jit
def _log_likelihoods(scores: Tensor, states: Tensor, times: Tensor, lengths: Tensor) -> Tensor:
    """The forward algorithm. A path stays in its state, takes the next, or skips a blank between different labels."""
    may_skip = states != _shifted(states, 2, -1)
    emitted = ops.maximum(ops.take_along_axis(scores, states[None], axis=2), IMPOSSIBLE)
    place = ops.broadcast_to(ops.arange(states.shape[1], device=scores.device), states.shape)

    def advance(paths: Tensor, inputs: tuple[Tensor, Tensor]) -> tuple[Tensor, None]:
        time, emission = inputs
        skipping = ops.where(may_skip, _shifted(paths, 2, IMPOSSIBLE), IMPOSSIBLE)
        arriving = ops.logaddexp(ops.logaddexp(paths, _shifted(paths, 1, IMPOSSIBLE)), skipping)
        return ops.where(time < times[:, None], ops.maximum(arriving + emission, IMPOSSIBLE), paths), None

    start = ops.astype(ops.where(place == 0, 0.0, IMPOSSIBLE), scores.dtype)
    paths, _ = scan(advance, start, (ops.arange(scores.shape[0], device=scores.device), emitted))
    is_end = (place == 2 * lengths[:, None]) | (place == 2 * lengths[:, None] - 1)
    return ops.logsumexp(ops.where(is_end, paths, IMPOSSIBLE), axis=1)
