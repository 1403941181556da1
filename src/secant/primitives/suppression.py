"""Non-maximum suppression. It gives indices, so gradients reach the scores through the `take` that follows."""

from secant.base.dtypes import FLOATS, int64
from secant.base.sizes import Size
from secant.core.primitive import Primitive
from secant.core.registry import gradients
from secant.core.value import ArrayType
from secant.primitives.rules import common_dtype, over_leading_axes


def _suppress_type(boxes: ArrayType, scores: ArrayType, count: Size, **thresholds: float) -> list[ArrayType]:
    shape = (*scores.shape[:-1], count)
    return [ArrayType(shape, int64), ArrayType(shape, common_dtype([boxes, scores], FLOATS))]


# Of boxes (…, n, 4) with scores (…, n): the indices of those that stay, best first and then -1 up to `count`, and the
# factor by which each one's score has decayed.
suppress = Primitive("suppress", _suppress_type, family="host", many_results=True)
gradients["suppress"] = lambda primals, tangents, **params: (suppress(*primals, **params), [None, None])
over_leading_axes(suppress)
