"""Scales and zero points from the range that a tensor's numbers must fit: dynamic quantization, the fake quantization
of quantization-aware training, and values that are stored with their range."""

from functools import partial
from typing import Literal

import ml_dtypes

from secant.base.dtypes import float32, uint8
from secant.base.sizes import same
from secant.core.primitive import Composite
from secant.core.value import ArrayType, Value
from secant.primitives import elementwise
from secant.primitives.elementwise import copysign, floor, isnan, maximum, minimum, select, trunc, where
from secant.primitives.movement import concat, slice_axis, stop_gradient
from secant.primitives.reductions import reduce_max, reduce_min
from secant.primitives.rules import full, reshape_to
from secant.quantization.conversion import quantize
from secant.quantization.quantized import Quantized
from secant.quantization.scheme import Scheme
from secant.quantization.straight_through import straight_through

RangeMode = Literal["span", "span with zero", "symmetric"]


@partial(Composite, type_rule=lambda x: ArrayType((2,), x.dtype))
def value_range(x: Value) -> Value:
    """The ends of the shortest interval that holds 0 and all of x. Where x holds a NaN, so does one of the ends."""
    if same(x.size, 0):
        return full((2,), 0, x.dtype)
    flat, zero = reshape_to(x, (x.size,)), x.like(0)
    return concat(minimum(reduce_min(flat, axes=(0,)), zero), maximum(reduce_max(flat, axes=(0,)), zero), axis=0)


def quantized_dynamically(x: Value, with_surrogate: bool) -> Quantized:
    """x in uint8, with the one scale and zero point that fit its range. They have no tangent."""
    fixed, scheme = stop_gradient(x), Scheme(8)
    ends = value_range(fixed)
    low, high = (reshape_to(slice_axis(ends, 0, end, 1), ()) for end in (0, 1))
    scale = select(high.equals(low), 1, (high - low) / 255)
    zero_point = quantize(-low, scale, scheme=scheme._replace(zero_point=0), dtype=uint8)
    values = quantize(fixed, scale, zero_point, scheme=scheme, dtype=uint8)
    surrogate = straight_through(values.astype(float32), (x / scale).astype(float32)) if with_surrogate else None
    return Quantized(scheme, (values, scale, zero_point), surrogate)


def fake_quantize(x: Value, low: Value, high: Value, scheme: Scheme) -> Value:
    """x clipped to a range and rounded to the scheme's steps, after Jacob et al. (2018). The range is nudged so that 0
    is exact, and one from 0 to 0 gives zeros. The gradient goes to x inside the range, and to its ends outside."""
    (first, last), is_unset = scheme.limits, low.equals(0) & high.equals(0)
    width = select(is_unset, 1, high - low)
    scale = width / (last - first)
    zero_point = floor(_clipped(first - low / scale, low.like(first), low.like(last)) + 0.5)
    bottom = (first - zero_point) * scale
    inside = _clipped(x, bottom, (last - zero_point) * scale)
    rounded = floor((inside - bottom) * ((last - first) / width) + 0.5) * scale + bottom
    return select(is_unset, 0, straight_through(rounded, inside))


def fake_quantize_symmetric(x: Value, low: Value, high: Value, scheme: Scheme, clips: bool, ties_up: bool) -> Value:
    """The same with the zero point 0, and the smallest scale that holds both ends of the range."""
    (first, last), largest = scheme.limits, float(ml_dtypes.finfo(x.dtype).max)
    by_low, by_high = select(first * low > 0, first / low, largest), select(last * high > 0, last / high, largest)
    inverse, scale = minimum(by_low, by_high), where(by_low < by_high, low / first, high / last)
    inside = _clipped(x, first * scale, last * scale) if clips else x
    values = floor(inside * inverse + 0.5) if ties_up else elementwise.round(inside * inverse)
    return straight_through(values * scale, inside)


def _clipped(x: Value, low: Value, high: Value) -> Value:
    """At an end of the range, the gradient still goes to x."""
    x = where((x < low) | isnan(low), low, x)
    return where((x > high) | isnan(high), high, x)


def over_range(values: Value, low: Value, high: Value, scheme: Scheme, mode: RangeMode) -> Quantized:
    """Values whose integers span the range, or span it once it is nudged so that 0 is exact, or are symmetric around 0
    and hold both of its ends."""
    first, last = scheme.limits
    if mode == "symmetric":
        scale = maximum(low / first, high / last) if scheme.kind == "signed" else high / last
        return Quantized(scheme._replace(zero_point=0), (values, scale))
    scale = (high - low) / (last - first)
    if mode == "span with zero":
        steps = low / select(scale.equals(0), 1, scale)
        low = where(scale.equals(0), low, trunc(steps + copysign(steps.like(0.5), steps)) * scale)
    return Quantized(scheme._replace(zero_point=first, has_minimum=True), (values, scale, low))
