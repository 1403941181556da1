"""Non-max suppression, and the custom op that ends an SSD detector. All results are padded with zeros."""

import math
from typing import Any

import numpy as np

from secant import image, ops
from secant.base.dtypes import float32, int32
from secant.base.errors import ModelError, ShapeError
from secant.base.sizes import hints
from secant.interop.common.checks import only, require_shape
from secant.interop.formats.tensorflow.ops.images import exceeding
from secant.interop.formats.tflite.ops.common import lite_op
from secant.interop.graph.op_table import Numbers, Sizes
from secant.tensor import Tensor


@lite_op("NON_MAX_SUPPRESSION_V5", outputs=3)
def suppress_softly(
    boxes: Tensor, scores: Tensor, most: Sizes, overlap: Numbers, floor: Numbers, sigma: Numbers
) -> list[Tensor]:
    """Unlike in TensorFlow, a box is dropped if its overlap only reaches the threshold, and in the soft form too."""
    settings: list[Any] = [only(setting, "each setting") for setting in (most, overlap, floor, sigma)]
    indices, kept, count = image.non_max_suppression_padded(boxes, scores, *settings)
    return [ops.astype(indices, int32), kept, ops.astype(count, int32)]


@lite_op("NON_MAX_SUPPRESSION_V4", outputs=2)
def suppress(boxes: Tensor, scores: Tensor, most: Sizes, overlap: Numbers, floor: Numbers) -> list[Tensor]:
    return suppress_softly(boxes, scores, most, overlap, floor, [0.0])[::2]


@lite_op("TFLite_Detection_PostProcess", outputs=4)
def detect(
    encodings: Tensor,
    scores: Tensor,
    anchors: Tensor,
    *,
    max_detections: int,
    num_classes: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    max_classes_per_detection: int = 1,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
    _output_quantized: Any = None,  # these three were for the converter
    _output_types: Any = None,
    _support_output_type_float_in_quantized_op: Any = None,
) -> list[Tensor]:
    """The boxes, classes and scores of the detections, and their number.

    The regular form suppresses boxes within each class. The fast one does so once, by each box's best class.
    """
    if encodings.ndim != 3 or scores.ndim != 3 or scores.shape[2] - num_classes not in (0, 1):
        raise ShapeError(f"{hints(encodings.shape)} and {hints(scores.shape)} are no boxes of {num_classes} classes.")
    if min(max_detections, max_classes_per_detection, detections_per_class) < 1:
        raise ModelError("the numbers of detections must be 1 or more.")
    require_shape(anchors, (encodings.shape[1], 4), "the anchors")
    boxes = _decoded(encodings[..., :4] / np.array([y_scale, x_scale, h_scale, w_scale], float32), anchors)
    scores = scores[..., scores.shape[2] - num_classes :]  # without the background
    compared, overlap = exceeding(boxes, nms_iou_threshold)
    limits = overlap, float(np.nextafter(np.float32(nms_score_threshold), np.float32(-math.inf)))
    if use_regular_nms:
        found = _within_classes(compared, scores, max_detections, min(detections_per_class, max_detections), limits)
    else:
        found = _by_best_class(compared, scores, max_detections, max_classes_per_detection, limits)
    places, classes, kept, is_valid, count = found
    chosen = ops.where(is_valid[..., None], ops.take_along_axis(boxes, places[..., None], axis=1), 0)
    room = [(0, 0), (0, max_detections * max_classes_per_detection - places.shape[1])]
    classes, kept = (ops.pad(ops.where(is_valid, ops.astype(x, float32), 0), room) for x in (classes, kept))
    return [ops.pad(chosen, [*room, (0, 0)]), classes, kept, ops.astype(count, float32)]


def _decoded(encodings: Tensor, anchors: Tensor) -> Tensor:
    """Corners, from offsets and log-sizes relative to anchors of (y, x, height, width)."""
    centres = encodings[..., :2] * anchors[:, 2:] + anchors[:, :2]
    halves = 0.5 * ops.exp(encodings[..., 2:]) * anchors[:, 2:]
    return ops.concat([centres - halves, centres + halves], axis=-1)


def _by_best_class(boxes: Tensor, scores: Tensor, most: int, each: int, limits: tuple[float, float]) -> list[Tensor]:
    """Each detection takes `each` rows, one for each of its best classes."""
    batch, _, classes = scores.shape
    found = image.non_max_suppression_padded(boxes, ops.max(scores, axis=-1), most, *limits)
    best = ops.topk(ops.take_along_axis(scores, found.indices[..., None], axis=1), min(each, int(classes)))
    kept, labels = (ops.pad(x, [(0, 0), (0, 0), (0, each - x.shape[2])]) for x in best)
    is_valid = (ops.arange(most) < found.valid[:, None])[..., None] & (ops.arange(each) < classes)
    places = ops.broadcast_to(found.indices[..., None], (batch, most, each))
    return [*(ops.reshape(x, (batch, most * each)) for x in (places, labels, kept, is_valid)), found.valid]


def _within_classes(boxes: Tensor, scores: Tensor, most: int, each: int, limits: tuple[float, float]) -> list[Tensor]:
    batch, count, classes = scores.shape
    candidates = ops.broadcast_to(boxes[:, None], (batch, classes, count, 4))
    found = image.non_max_suppression_padded(candidates, scores.mT, each, *limits)
    merits = ops.where(ops.arange(each) < found.valid[..., None], found.scores, -math.inf)
    kept, order = ops.topk(ops.reshape(merits, (batch, classes * each)), min(most, int(classes) * each))
    places = ops.take_along_axis(ops.reshape(found.indices, (batch, classes * each)), order, axis=1)
    return [places, order // each, kept, kept > -math.inf, ops.sum(kept > -math.inf, axis=1)]
