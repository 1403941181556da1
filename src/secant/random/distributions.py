"""How each distribution is made from noise. Each is a composite, so that even an eager draw is one fused kernel."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes

from secant.base.dtypes import HALVES, DType, uint64
from secant.base.sizes import Shape
from secant.composites.precision import widened
from secant.core.primitive import Composite
from secant.core.value import ArrayType, Value
from secant.primitives.elementwise import exp, log, log1p, maximum, minimum, nextafter, select, tan
from secant.random.noise import Noise


def distribution(recipe: Callable[..., Value]) -> Composite:
    """Make `recipe(noise, *parameters)` a composite of the state, the lane and the parameters."""

    def decomposition(state: Value, lane: Value, *parameters: Value, shape: Shape, dtype: DType) -> Value:
        return recipe(Noise(state, lane, shape), *parameters).astype(dtype)

    def type_rule(*operands: ArrayType, shape: Shape, dtype: DType) -> ArrayType:
        return ArrayType(shape, dtype)

    decomposition.__name__ = f"random_{recipe.__name__}"
    return Composite(decomposition, type_rule)


def _valid_if(condition: Value, x: Any) -> Value:
    """NaN marks a parameter that is out of range. Applied to the parameter, it costs nothing for each element."""
    return select(condition, x, math.nan)


def _finite(x: Value, dtype: DType) -> Value:
    """A long tail can pass the largest number of a narrow float."""
    largest = x.like(float(ml_dtypes.finfo(dtype).max))
    return minimum(maximum(x, -largest), largest) if dtype in HALVES else x


def location_and_scale(standard: Callable[[Noise, DType], Value]) -> Composite:
    """The distribution of `loc + scale * standard(noise, dtype)`."""

    def recipe(noise: Noise, loc: Value, scale: Value) -> Value:
        x = standard(noise, widened(loc).dtype)
        return _finite(widened(loc) + _valid_if(scale >= 0, widened(scale)) * x, loc.dtype)

    recipe.__name__ = standard.__name__
    return distribution(recipe)


@distribution
def bits(noise: Noise) -> Value:
    return noise.bits()


@distribution
def integers(noise: Noise, first: Value, last: Value) -> Value:
    first, last = first.astype(uint64), last.astype(uint64)
    return first + noise.below(last - first + 1)


@distribution
def bernoulli(noise: Noise, p: Value) -> Value:
    return noise.chance(p)


@distribution
def uniform(noise: Noise, low: Value, high: Value) -> Value:
    start, end = 0.5 * widened(low), 0.5 * widened(high)  # halved, so that the width cannot overflow
    x = (2 * (start + _valid_if(low <= high, end - start) * noise.unit(start.dtype))).astype(low.dtype)
    return select(x >= high, nextafter(high, low), select(x < low, low, x))  # rounding can reach the excluded end


normal = location_and_scale(Noise.normal)
exponential = location_and_scale(Noise.exponential)


@distribution
def lognormal(noise: Noise, mean: Value, sigma: Value) -> Value:
    x = noise.normal(widened(mean).dtype)
    return _finite(exp(widened(mean) + _valid_if(sigma >= 0, widened(sigma)) * x), mean.dtype)


@location_and_scale
def gumbel(noise: Noise, dtype: DType) -> Value:
    return -log(noise.exponential(dtype))


@location_and_scale
def laplace(noise: Noise, dtype: DType) -> Value:
    tail = noise.tail(dtype)
    return tail.signed(-log(2 * tail.distance))


@location_and_scale
def logistic(noise: Noise, dtype: DType) -> Value:
    tail = noise.tail(dtype)
    return tail.signed(log1p(-tail.distance) - log(tail.distance))


@location_and_scale
def cauchy(noise: Noise, dtype: DType) -> Value:
    tail = noise.tail(dtype)
    return tail.signed(1 / tan(math.pi * tail.distance))
