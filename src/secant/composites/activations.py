"""Activations and softmax. They take floats."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from secant.base.dtypes import FLOATS, REAL, DType
from secant.base.sizes import same
from secant.composites.precision import widened
from secant.core.primitive import Composite
from secant.core.registry import gradients, transposes
from secant.core.value import ArrayType, Value
from secant.primitives.elementwise import chain, erf, exp, isnan, log, scale, select, sigmoid
from secant.primitives.movement import stop_gradient
from secant.primitives.reductions import reduce_max, reduce_sum
from secant.primitives.rules import common_dtype


def shaped_as_input(accepts: frozenset[DType]) -> Callable[[Callable[..., Value]], Composite]:
    """Make a composite whose result has its first operand's type."""

    def type_rule(*operands: ArrayType, **params: Any) -> ArrayType:
        return ArrayType(operands[0].shape, common_dtype(operands, accepts))

    return lambda decomposition: Composite(decomposition, type_rule)


@shaped_as_input(REAL)
def relu(x: Value) -> Value:
    return select(x <= 0, 0, x)


@shaped_as_input(FLOATS)
def gelu(x: Value, *, approximate: str) -> Value:
    wide = widened(x)
    if approximate == "tanh":  # (1 + tanh(u)) / 2 is sigmoid(2u)
        return (wide * sigmoid(math.sqrt(8 / math.pi) * wide * (1 + 0.044715 * (wide * wide)))).astype(x.dtype)
    return (0.5 * wide * (1 + erf(wide * math.sqrt(0.5)))).astype(x.dtype)


def _below_peak(x: Value, axis: int) -> Value:
    wide = widened(x)
    return wide if same(x.shape[axis], 0) else wide - reduce_max(stop_gradient(wide), axes=(axis,))


@shaped_as_input(FLOATS)
def softmax(x: Value, *, axis: int) -> Value:
    weights = exp(_below_peak(x, axis))
    return (weights * (1 / reduce_sum(weights, axes=(axis,)))).astype(x.dtype)


@gradients.register("softmax")
def _softmax_derivative(primals: Sequence[Value], tangents: Any, axis: int) -> tuple[Value, Value]:
    y = softmax(*primals, axis=axis)
    return y, softmax_tangent(tangents[0], y, axis=axis)


@shaped_as_input(FLOATS)
def softmax_tangent(dx: Value, y: Value, *, axis: int) -> Value:
    """A weight of 0 has the tangent 0 if the scores' tangents are finite. That of log(0) is not, and gives NaN."""
    mean = reduce_sum(scale(dx, y), axes=(axis,))
    return select(isnan(mean), mean, chain(dx - mean, y))


@shaped_as_input(FLOATS)
def softmax_cotangent(ct: Value, y: Value, *, axis: int) -> Value:
    """A weight of 0 passes no gradient back. This is one op so that tracking does not take that 0 as structural."""
    weighted = chain(ct, y)
    return weighted - scale(reduce_sum(weighted, axes=(axis,)), y)


transposes["softmax_tangent"] = lambda ct, dx, y, axis: [softmax_cotangent(ct, y, axis=axis), None]
transposes["softmax_cotangent"] = lambda dx, ct, y, axis: [softmax_tangent(dx, y, axis=axis), None]


@shaped_as_input(FLOATS)
def log_softmax(x: Value, *, axis: int) -> Value:
    shifted = _below_peak(x, axis)
    return (shifted - log(reduce_sum(exp(shifted), axes=(axis,)))).astype(x.dtype)
