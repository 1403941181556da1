"""Ops that rank or select by value. All but TopK give a shape that depends on the numbers."""

import math
from typing import Any

import numpy as np

from secant import image, ops
from secant.base import dtypes
from secant.base.errors import ModelError
from secant.interop.common.checks import axis_of, only
from secant.interop.formats.onnx.ops.common import also_arrays, onnx_op
from secant.interop.graph.op_table import Flag, Integers
from secant.tensor import Tensor
from secant.transforms.derivatives import stop_gradient


@onnx_op("TopK", since=1, outputs=2)
def top_k_by_attribute(x: Tensor, *, k: int, axis: int = -1) -> list[Tensor]:
    return top_k(x, [k], axis=axis)


@onnx_op("TopK", since=10, outputs=2)
def top_k(x: Tensor, k: Integers, *, axis: int = -1, largest: Flag = 1, sorted: Flag = 1) -> list[Tensor]:
    return list(ops.topk(x, only(k, "K"), axis=axis, largest=bool(largest)))


@onnx_op("NonZero", since=9)
def nonzero(x: Tensor) -> Tensor:
    return ops.argwhere(ops.atleast_1d(x)).mT[: x.ndim]


@onnx_op("Compress", since=9)
@also_arrays(0)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return ops.take(x, ops.flatnonzero(condition), axis=axis)


@onnx_op("Unique", since=11, outputs=4)
def unique(x: Any, *, axis: int | None = None, sorted: Flag = 1) -> list[Any]:
    if axis is None:
        x, axis = x.ravel(), 0
    # Ranks order whole slices as their elements would, whatever the dtype.
    numbers = stop_gradient(x) if isinstance(x, Tensor) else x
    ranks = np.unique_inverse(np.asarray(numbers, np.float32 if x.dtype == dtypes.bfloat16 else None)).inverse_indices
    _, first, inverse, counts = np.unique(ranks, True, True, True, axis=axis_of(axis, x.ndim))
    if not sorted:
        order = np.argsort(first)
        first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
    places = [ops.asarray(part.ravel(), dtype=dtypes.int64) for part in (first, inverse, counts)]
    return [(np.take if isinstance(x, np.ndarray) else ops.take)(x, first, axis=axis), *places]


@onnx_op("NonMaxSuppression", since=10)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: Flag = 0,
) -> Tensor:
    limit = 0 if most is None else max(0, min(int(most.item()), int(boxes.shape[1])))
    # ONNX drops a box whose overlap exceeds the threshold, and sc.image one whose overlap reaches it.
    allowed = np.float32(0 if iou_threshold is None else iou_threshold.item())
    if not 0 <= allowed <= 1:
        raise ModelError(f"iou_threshold must be from 0 to 1, not {allowed}.")
    overlap = min(max(float(np.nextafter(allowed, np.float32(2))), 1e-30), 1.0)
    lowest = -math.inf if score_threshold is None else score_threshold.item()
    if center_point_box:
        boxes = ops.concat([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], axis=-1)
    if allowed == 1:  # nothing exceeds it, just as boxes without an area overlap nothing
        boxes = ops.zeros_like(boxes)
    chosen = [
        (batch, kind, box)
        for batch, kind in np.argwhere(np.asarray(ops.any(scores > lowest, axis=2))).tolist()
        for box in image.non_max_suppression(boxes[batch], scores[batch, kind], limit, overlap, lowest).tolist()
    ]
    return ops.asarray(np.array(chosen, np.int64).reshape(-1, 3))
