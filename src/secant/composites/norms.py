"""The last step of a norm, which gives it the subgradient 0 at a vector of zeros."""

from collections.abc import Sequence
from typing import Any

from secant.base.dtypes import FLOATS
from secant.composites.activations import shaped_as_input
from secant.core.registry import gradients
from secant.core.value import Value
from secant.primitives.bounds import is_nonzero
from secant.primitives.elementwise import norm_slope, pow, scale, scale_singular, sqrt
from secant.primitives.rules import lane_by_lane


@lane_by_lane
@shaped_as_input(FLOATS)
def norm_root(total: Value, *, order: float) -> Value:
    """The root of a sum of |x| ** order. A plain root would have an infinite slope at 0, and make the gradient NaN."""
    return sqrt(total) if order == 2 else pow(total, total.like(1 / order))


@gradients.register("norm_root")
def _derivative(primals: Sequence[Value], tangents: Any, order: float) -> tuple[Value, Value]:
    (total,), (change,) = primals, tangents
    norm = norm_root(total, order=order)

    def slope(norm: Value) -> Value:
        return 0.5 / norm if order == 2 else pow(norm, norm.like(1 - order)) * (1 / order)

    if is_nonzero(total):
        return norm, scale(change, slope(norm))
    return norm, scale_singular(change, norm_slope(norm, slope), is_kink=True)
