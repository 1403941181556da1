"""The straight-through estimator (Bengio et al., 2013): one value's numbers, with the derivative of another."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from secant.base.dtypes import FLOATS
from secant.core.primitive import Composite
from secant.core.registry import gradients
from secant.core.value import ArrayType, Value
from secant.primitives.movement import stop_gradient
from secant.primitives.rules import common_dtype, over_leading_axes


@partial(Composite, type_rule=lambda exact, smooth: ArrayType(exact.shape, common_dtype([exact, smooth], FLOATS)))
def straight_through(exact: Value, smooth: Value) -> Value:
    """`exact`, with the tangent of `smooth`. Nothing reads the numbers of `smooth`, so no program computes them."""
    return exact


over_leading_axes(straight_through)


@gradients.register("straight_through")
def _derivative(primals: Sequence[Value], tangents: Any) -> tuple[Value, Value | None]:
    return straight_through(stop_gradient(primals[0]), primals[1]), tangents[1]
