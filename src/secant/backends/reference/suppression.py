"""Greedy non-maximum suppression, with the Gaussian decay of Bodla et al., "Soft-NMS", 2017."""

import numpy as np

from secant.core.registry import kernels

Array = np.ndarray


@kernels.register(("reference", "suppress"))
def suppress(boxes: Array, scores: Array, count: int, **thresholds: float) -> tuple[Array, Array]:
    shape = (*scores.shape[:-1], count)
    indices, decays = np.full(shape, -1, np.int64), np.zeros(shape)
    for at in np.ndindex(shape[:-1]):
        _choose(boxes[at].astype(np.float64), scores[at].astype(np.float64), indices[at], decays[at], **thresholds)
    return indices, decays


def _choose(
    boxes: Array,
    scores: Array,
    indices: Array,
    decays: Array,
    iou_threshold: float,
    score_threshold: float,
    sigma: float,
) -> None:
    """Fill `indices` and `decays` for one image. Each choice costs one pass over the boxes that are still alive."""
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas = np.prod(high - low, axis=1)
    alive = np.flatnonzero(scores > score_threshold)
    decay = np.ones(len(scores))
    for slot in range(len(indices)):
        if not len(alive):
            return
        best = alive[np.argmax(scores[alive] * decay[alive])]
        indices[slot], decays[slot] = best, decay[best]
        sides = np.maximum(np.minimum(high[alive], high[best]) - np.maximum(low[alive], low[best]), 0)
        shared = sides[:, 0] * sides[:, 1]
        overlap = np.where(shared > 0, shared / (areas[alive] + areas[best] - shared), 0)
        if sigma:
            decay[alive] *= np.exp(-0.5 / sigma * overlap**2)
        alive = alive[(alive != best) & (overlap < iou_threshold) & (scores[alive] * decay[alive] > score_threshold)]
