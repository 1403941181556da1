"""Choosing among the boxes that a detector proposes. A box is two opposite corners, such as (y1, x1, y2, x2)."""

import math
from typing import Any, NamedTuple

from secant.base.dtypes import FLOATS, int64
from secant.base.errors import ArgumentError, ShapeError, TraceError
from secant.base.sizes import hints, must_equal, smaller
from secant.core.value import Value
from secant.interpreters.staging import known_elements
from secant.ops._support.arguments import as_shape, as_size, plain, possible
from secant.ops._support.borders import padded
from secant.ops._support.conversion import TensorLike, promoted
from secant.ops._support.definition import op
from secant.ops._support.steps import summed, without_axes
from secant.ops.indexing import take_along_axis
from secant.primitives.elementwise import select
from secant.primitives.movement import on_device, slice_axis
from secant.primitives.suppression import suppress
from secant.tensor import Tensor, wrap
from secant.transforms import jit

__all__ = ["non_max_suppression", "non_max_suppression_padded", "non_max_suppression_with_scores"]


class Detections(NamedTuple):
    indices: Tensor
    scores: Tensor
    valid: Tensor  # how many are not padding


@op(namespace="image", tensorflow="NonMaxSuppressionV3")
def non_max_suppression(
    boxes: TensorLike,
    scores: TensorLike,
    /,
    max_output_size: int,
    iou_threshold: float = 0.5,
    score_threshold: float = -math.inf,
) -> Tensor:
    """The indices of the best of the boxes (n, 4), best first, among those that score above `score_threshold`.

    A box is dropped if its intersection over union with one already chosen reaches `iou_threshold`. The size of the
    result depends on the numbers, so `jit` and `vmap` need `non_max_suppression_padded`.

    >>> sc.image.non_max_suppression([[0, 0, 4, 4], [0, 0, 4, 5], [6, 6, 8, 8]], [0.8, 0.9, 0.1], 3)
    Tensor([1, 2], dtype=int64)
    """
    return non_max_suppression_with_scores(boxes, scores, max_output_size, iou_threshold, score_threshold)[0]


@op(namespace="image", tensorflow="NonMaxSuppressionV5")
def non_max_suppression_with_scores(
    boxes: TensorLike,
    scores: TensorLike,
    /,
    max_output_size: int,
    iou_threshold: float = 0.5,
    score_threshold: float = -math.inf,
    soft_nms_sigma: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """`non_max_suppression`, and the scores of the boxes that it chose.

    With a `soft_nms_sigma` above 0, each choice multiplies the other scores by exp(-iou² / (2 sigma)). Gradients go to
    the scores, with those factors held constant.

    >>> indices, scores = sc.image.non_max_suppression_with_scores([[0, 0, 1, 1], [0, 0, 1, 2]], [2, 1], 2, 1, 0, 0.5)
    >>> print(indices.tolist(), f"{scores[1]:.4f}")
    [0, 1] 0.7788
    """
    corners, merits = _boxes_and_scores(boxes, scores)
    if merits.ndim != 1:
        raise ShapeError(f"boxes must be (n, 4), not {hints(corners.shape)}. A batch needs non_max_suppression_padded.")
    most = as_size(max_output_size, "max_output_size", 0)
    is_no_limit = isinstance(most, int) and isinstance(merits.shape[0], int) and most >= merits.shape[0]
    settings = _settings(iou_threshold, score_threshold, soft_nms_sigma)
    tensors = [wrap(on_device(x, corners.device or merits.device)) for x in (corners, merits)]
    found = _at_most(*tensors, None if is_no_limit else most, tuple(settings.values()))
    count = known_elements(found.valid.value)
    if count is None:
        raise TraceError(
            "the size of the result depends on numbers that are being traced. Use non_max_suppression_padded."
        )
    indices, kept = (wrap(slice_axis(part.value, 0, 0, int(count))) for part in (found.indices, found.scores))
    return indices, kept


@op(namespace="image", tensorflow="NonMaxSuppressionV4")
def non_max_suppression_padded(
    boxes: TensorLike,
    scores: TensorLike,
    /,
    max_output_size: int,
    iou_threshold: float = 0.5,
    score_threshold: float = -math.inf,
    soft_nms_sigma: float = 0.0,
) -> Detections:
    """`non_max_suppression_with_scores` of boxes (…, n, 4), as (indices, scores, valid).

    Indices and scores are padded with zeros up to `max_output_size`, and `valid` says how many are real.

    >>> found = sc.image.non_max_suppression_padded([[0, 0, 4, 4], [0, 0, 4, 5]], [0.8, 0.9], 3)
    >>> found.indices, found.valid
    (Tensor([1, 0, 0], dtype=int64), Tensor(1, dtype=int64))
    """
    corners, merits = _boxes_and_scores(boxes, scores)
    (count,), last = as_shape(as_size(max_output_size, "max_output_size", 0)), merits.ndim - 1
    possible((*merits.shape[:-1], count))
    settings = _settings(iou_threshold, score_threshold, soft_nms_sigma)
    indices, decays = suppress(corners, merits, count=count, **settings)
    # The index -1 of the padding reads a zero that is put after the scores.
    kept = take_along_axis(padded(merits, ((0, 0),) * last + ((0, 1),), merits.like(0)), indices).value * decays
    valid = without_axes(summed((indices >= 0).astype(int64), (last,)), [last])
    return Detections(wrap(select(indices < 0, 0, indices)), wrap(kept), wrap(valid))


@jit(static_argnums=(2, 3))
def _at_most(boxes: Tensor, scores: Tensor, most: Any, settings: tuple[float, ...]) -> Detections:
    """Compiled, as one program then serves every number of boxes."""
    count: Any = scores.shape[0] if most is None else smaller(most, scores.shape[0])
    return non_max_suppression_padded(boxes, scores, count, *settings)


def _settings(iou_threshold: Any, score_threshold: Any, soft_nms_sigma: Any) -> dict[str, float]:
    return {
        "iou_threshold": _between(iou_threshold, "iou_threshold", 0, 1),
        "score_threshold": _between(score_threshold, "score_threshold", -math.inf, math.inf),
        "sigma": _between(soft_nms_sigma, "soft_nms_sigma", 0, math.inf),
    }


def _boxes_and_scores(boxes: TensorLike, scores: TensorLike) -> tuple[Value, Value]:
    corners, merits = promoted({"boxes": boxes, "scores": scores}, FLOATS)
    if not 0 < merits.ndim == corners.ndim - 1 or not all(map(must_equal, corners.shape, (*merits.shape, 4))):
        raise ShapeError(f"boxes must be (n, 4) and scores (n,), not {hints(corners.shape)} and {hints(merits.shape)}.")
    return corners, merits


def _between(setting: Any, name: str, low: float, high: float) -> float:
    number = plain(setting)
    if not isinstance(number, int | float) or not low <= number <= high:
        raise ArgumentError(f"{name} must be a number from {low} to {high}, not {number!r:.60}")
    return float(number)
