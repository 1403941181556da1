"""straight_through: the numbers of one value, with the derivative of another."""

from collections.abc import Sequence
from typing import Any

from secant.base.dtypes import FLOATS
from secant.composites.activations import shaped_as_input
from secant.core.registry import batchers, gradients
from secant.core.value import Value
from secant.primitives.movement import stop_gradient
from secant.primitives.rules import all_batched


@shaped_as_input(FLOATS)
def straight_through(exact: Value, smooth: Value) -> Value:
    """`exact`, which moves as `smooth` does. Nothing reads the numbers of `smooth`, so no program computes them."""
    return exact


@gradients.register("straight_through")
def _derivative(primals: Sequence[Value], tangents: Any) -> tuple[Value, Value | None]:
    return straight_through(stop_gradient(primals[0]), primals[1]), tangents[1]


@batchers.register("straight_through")
def _batch(operands: Sequence[Value], is_batched: Sequence[bool]) -> Value:
    return straight_through(*all_batched(operands, is_batched))
