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
from secant.primitives.elementwise import chain, erf, exp, expm1, isnan, log, logaddexp, scale, select, sigmoid
from secant.primitives.movement import stop_gradient
from secant.primitives.reductions import reduce_max, reduce_sum
from secant.primitives.rules import common_dtype

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def shaped_as_input(accepts: frozenset[DType]) -> Callable[[Callable[..., Value]], Composite]:
    """Make a composite whose result has its first operand's type."""

    def type_rule(*operands: ArrayType, **params: Any) -> ArrayType:
        return ArrayType(operands[0].shape, common_dtype(operands, accepts))

    return lambda decomposition: Composite(decomposition, type_rule)


def nn_composite(decomposition: Callable[..., Value]) -> Composite:
    """Make a composite that has its first operand's type, for a function of `sc.nn` that has checked the operands.

    Its name starts with "nn.", which leaves the plain one to users' own ops. A setting such as `eps` is a scalar
    operand in the widened dtype, so that it may be traced and a new value compiles nothing.
    """
    return Composite(decomposition, lambda x, *_, **__: x, name=f"nn.{decomposition.__name__.lstrip('_')}")


@shaped_as_input(REAL)
def relu(x: Value) -> Value:
    return select(x <= 0, 0, x)


@nn_composite
def relu6(x: Value) -> Value:
    return select(x >= 6, 6, relu(x))


@nn_composite
def leaky_relu(x: Value, slope: Value) -> Value:
    wide = widened(x)
    return select(wide > 0, wide, wide * slope).astype(x.dtype)


def negative_part(x: Value) -> Value:
    """min(x, 0). Its exponential cannot overflow, so the gradient need not track structural zeros."""
    return select(x > 0, 0, x)


def _elu(x: Value, alpha: Value | float) -> Value:
    return select(x > 0, x, alpha * expm1(negative_part(x)))


@nn_composite
def elu(x: Value, alpha: Value) -> Value:
    return _elu(widened(x), alpha).astype(x.dtype)


@nn_composite
def selu(x: Value) -> Value:
    return (SELU_SCALE * _elu(widened(x), SELU_ALPHA)).astype(x.dtype)


@nn_composite
def softplus(x: Value, beta: Value, threshold: Value) -> Value:
    wide = widened(x)
    scaled = wide * beta
    return select(scaled > threshold, wide, logaddexp(scaled, wide.like(0)) / beta).astype(x.dtype)


def _hardsigmoid(x: Value) -> Value:
    return select(x <= -3, 0, select(x >= 3, 1, (x + 3) * (1 / 6)))


@nn_composite
def hardsigmoid(x: Value) -> Value:
    return _hardsigmoid(widened(x)).astype(x.dtype)


@nn_composite
def hardswish(x: Value) -> Value:
    wide = widened(x)
    return (wide * _hardsigmoid(wide)).astype(x.dtype)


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
