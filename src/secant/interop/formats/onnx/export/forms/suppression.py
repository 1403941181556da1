"""Non-maximum suppression, as a Scan with one step for each box that is chosen.

ONNX's own op gives a list whose length depends on the data, and has no soft form.
"""

import math
from collections.abc import Sequence

from secant.base.dtypes import float64
from secant.base.sizes import Size, same
from secant.core.value import ArrayType, Value
from secant.interop.formats.onnx.export.nodes import form
from secant.interop.formats.onnx.export.proofs import LARGEST_SIZE
from secant.interpreters.loops import scan
from secant.interpreters.subgraphs import subgraph
from secant.ops._support.steps import moved_last, positions, without_axes
from secant.primitives import elementwise as p
from secant.primitives.elementwise import select
from secant.primitives.movement import slice_axis
from secant.primitives.reductions import reduce_max, reduce_min, reduce_sum
from secant.primitives.rules import full, reshape_to


@form("suppress")
def _suppress(
    result: Sequence[ArrayType],
    boxes: Value,
    scores: Value,
    count: Size,
    iou_threshold: float,
    score_threshold: float,
    sigma: float,
) -> list[Value]:
    if same(scores.size, 0):
        return [full(type.shape, filler, type.dtype) for type, filler in zip(result, (-1, 0))]
    last = scores.ndim - 1
    y0, x0, y1, x1 = (reshape_to(slice_axis(boxes, last + 1, i, 1), scores.shape).astype(float64) for i in range(4))
    given = [scores.astype(float64), p.minimum(y0, y1), p.maximum(y0, y1), p.minimum(x0, x1), p.maximum(x0, x1)]

    def step(fixed: list[Value], state: list[Value]) -> list[Value]:
        (scores, top, bottom, left, right), (is_alive, decay) = fixed, state
        places, merits = positions(scores.shape, last, None), select(is_alive, scores * decay, -math.inf)
        best = reduce_min(select(merits < reduce_max(merits, axes=(last,)), LARGEST_SIZE, places), axes=(last,))
        is_best = is_alive & places.equals(best)

        def of_best(x: Value) -> Value:
            return reduce_sum(select(is_best, x, 0), axes=(last,))

        def shared_side(low: Value, high: Value) -> Value:
            return p.maximum(p.minimum(high, of_best(high)) - p.maximum(low, of_best(low)), low.like(0))

        areas, shared = (bottom - top) * (right - left), shared_side(top, bottom) * shared_side(left, right)
        overlap = select(shared > 0, shared / (areas + of_best(areas) - shared), 0)
        decayed = decay * p.exp(-0.5 / sigma * overlap * overlap) if sigma else decay
        stays = is_alive & ~is_best & (overlap < iou_threshold) & (scores * decayed > score_threshold)
        return [stays, decayed, *(without_axes(x, [last]) for x in (of_best(places + 1) - 1, of_best(decay)))]

    start = [given[0] > score_threshold, full(scores.shape, 1, float64)]
    body = subgraph(step, given, start)
    chosen = scan(*given, *start, body=body, fixed=len(given), carried=2, length=count, reverse=False)[2:]
    return [moved_last(x, [0]).astype(type.dtype) for x, type in zip(chosen, result)]
