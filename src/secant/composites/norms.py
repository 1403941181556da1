"""Steps of norms that have a derivative of their own."""

from collections.abc import Sequence
from typing import Any

from secant.base.dtypes import FLOATS
from secant.base.sizes import is_static, product
from secant.composites.activations import shaped_as_input
from secant.core.registry import gradients
from secant.core.value import Value
from secant.primitives.bounds import is_nonzero, least
from secant.primitives.elementwise import norm_slope, pow, rsqrt, scale, scale_singular, sqrt
from secant.primitives.movement import iota
from secant.primitives.reductions import reduce_sum
from secant.primitives.rules import Tangents, lane_by_lane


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


def _mean(x: Value, axes: tuple[int, ...]) -> Value:
    count = product(x.shape[axis] for axis in axes)
    return reduce_sum(x, axes=axes) / (count if is_static([count]) else iota(shape=(), start=count).astype(x.dtype))


def inverse_rms(x: Value, axes: tuple[int, ...], eps: Value) -> Value:
    """1 / sqrt(mean(x²) + eps), with the axes kept."""
    return rsqrt(_mean(x * x, axes) + eps)


def _centred(x: Value, axes: tuple[int, ...], centres: bool) -> Value:
    return x - _mean(x, axes) if centres else x


@shaped_as_input(FLOATS)
def standardize(x: Value, eps: Value, *, axes: tuple[int, ...], centres: bool) -> Value:
    """The core of a layer norm if it `centres`, and else of an RMS norm."""
    x = _centred(x, axes, centres)
    return x * inverse_rms(x, axes, eps)


@gradients.register("standardize")
def _standardize_derivative(primals: Sequence[Value], tangents: Tangents, axes: tuple[int, ...], centres: bool) -> Any:
    """It saves only the result and one number a row, and its transpose is one kernel with two passes."""
    (x, eps), (dx, d_eps) = primals, tangents
    if not dx or d_eps or least(eps) <= 0:  # the decomposition's rules handle the singular point
        return NotImplemented
    x = _centred(x, axes, centres)
    inverse = inverse_rms(x, axes, eps)
    y = x * inverse
    return y, scale(_centred(dx, axes, centres) - scale(_mean(scale(dx, y), axes), y), inverse)
