"""Greedy non-maximum suppression, with the Gaussian decay of Bodla et al., "Soft-NMS", 2017."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from secant.core.registry import kernels

Array = np.ndarray

BLOCK = 64  # boxes that are compared with each other at once


@kernels.register(("reference", "suppress"))
def suppress(
    boxes: Array, scores: Array, count: int, iou_threshold: float, score_threshold: float, sigma: float
) -> tuple[Array, Array]:
    shape = (*scores.shape[:-1], count)
    indices, decays = np.full(shape, -1, np.int64), np.zeros(shape)
    for at in np.ndindex(shape[:-1]):
        image = boxes[at], scores[at].astype(np.float64), iou_threshold, score_threshold
        if chosen := list(islice(_soft(*image, sigma) if sigma else _hard(*image), count)):
            indices[at][: len(chosen)], decays[at][: len(chosen)] = zip(*chosen)
    return indices, decays


def _hard(boxes: Array, scores: Array, iou_threshold: float, score_threshold: float) -> Iterator[tuple[int, float]]:
    """Scores never change, so the boxes are met best first, and most are never looked at."""
    chosen = np.empty((5, 0))
    for block in _best_first(scores, np.flatnonzero(scores > score_threshold)):
        outlines = _outlines(boxes[block])
        if chosen.size:
            is_clear = (_overlaps(chosen, outlines) < iou_threshold).all(axis=0)
            block, outlines = block[is_clear], outlines.compress(is_clear, axis=1)
        spared = np.packbits(_overlaps(outlines, outlines) < iou_threshold, axis=1, bitorder="little")
        alive, kept = -1, []  # a bit for each box
        for place, index in enumerate(block.tolist()):
            if alive >> place & 1:
                yield index, 1.0
                alive &= int.from_bytes(spared[place].tobytes(), "little")
                kept.append(place)
        chosen = np.concatenate([chosen, outlines.take(kept, axis=1)], axis=1)


def _best_first(scores: Array, waiting: Array) -> Iterator[Array]:
    """The waiting indices in blocks, ties in their own order. Only about as many are sorted as are asked for."""
    batch = 8 * BLOCK
    while len(waiting):
        merits, rest = scores[waiting], max(len(waiting) - batch, 0)
        is_next = merits >= np.partition(merits, rest)[rest]
        ranked = waiting[is_next][np.argsort(-merits[is_next], kind="stable")]
        yield from (ranked[start : start + BLOCK] for start in range(0, len(ranked), BLOCK))
        waiting, batch = waiting[~is_next], 4 * batch


def _soft(
    boxes: Array, scores: Array, iou_threshold: float, score_threshold: float, sigma: float
) -> Iterator[tuple[int, float]]:
    """Each choice costs one pass over the boxes that are still alive."""
    alive = np.flatnonzero(scores > score_threshold)
    outlines, scores, decay = _outlines(boxes[alive]), scores[alive], np.ones(len(alive))
    while len(alive):
        best = np.argmax(scores * decay)
        yield alive[best], decay[best]
        (overlap,) = _overlaps(outlines[:, best, None], outlines)
        decay = decay * np.exp(-0.5 / sigma * overlap**2)
        stays = (alive != alive[best]) & (overlap < iou_threshold) & (scores * decay > score_threshold)
        alive, outlines, scores, decay = (x.compress(stays, axis=-1) for x in (alive, outlines, scores, decay))


def _outlines(boxes: Array) -> Array:
    """A column for each box: its low corner, its high corner, and its area."""
    corners = boxes.T.astype(np.float64, order="C")
    low, high = np.minimum(corners[:2], corners[2:]), np.maximum(corners[:2], corners[2:])
    return np.concatenate([low, high, (high[:1] - low[:1]) * (high[1:] - low[1:])])


def _overlaps(some: Array, others: Array) -> Array:
    """The intersection over the union, with a row for each of `some`."""
    a, b = some[:, :, None], others[:, None, :]
    sides = np.maximum(np.minimum(a[2:4], b[2:4]) - np.maximum(a[:2], b[:2]), 0)
    shared = sides[0] * sides[1]
    return np.where(shared > 0, shared / (b[4] + a[4] - shared), 0)
