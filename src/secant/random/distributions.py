"""How each distribution is made from noise. Each is a composite, so that even an eager draw is one fused kernel."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes

from secant.base.dtypes import DType, float64, uint64
from secant.base.sizes import Shape
from secant.composites.activations import softmax
from secant.composites.incomplete_gamma import quantile_slope
from secant.composites.special import ndtri
from secant.core.primitive import Composite
from secant.core.registry import gradients
from secant.core.value import ArrayType, Value
from secant.primitives.elementwise import (
    chain,
    exp,
    expm1,
    isfinite,
    isinf,
    log,
    log1p,
    nextafter,
    select,
    sigmoid,
    sqrt,
    tan,
)
from secant.primitives.random import binomial_variate, gamma_variate, poisson_variate
from secant.primitives.special import ndtr
from secant.random.noise import Noise


def distribution(recipe: Callable[..., Value]) -> Composite:
    """Make `recipe(noise, *parameters)` a composite of the state, the lane and the parameters.

    The recipe works in the parameters' dtype, and its result is rounded to the draw's.
    """

    def decomposition(state: Value, lane: Value, *parameters: Value, shape: Shape, dtype: DType) -> Value:
        return recipe(Noise(state, lane, shape, dtype), *parameters).astype(dtype)

    def type_rule(*operands: ArrayType, shape: Shape, dtype: DType) -> ArrayType:
        return ArrayType(shape, dtype)

    decomposition.__name__ = f"random_{recipe.__name__}"
    return Composite(decomposition, type_rule)


def _valid_if(condition: Value, x: Any) -> Value:
    """NaN marks a parameter that is out of range. Applied to the parameter, it costs nothing for each element."""
    return select(condition, x, math.nan)


def _spread(loc: Value, scale: Value) -> Value:
    """The scale, if both are in range. Results are kept finite, which must not hide a parameter that has diverged."""
    return _valid_if(isfinite(loc) & isfinite(scale) & (scale >= 0), scale)


def _clipped(x: Value, low: Any, high: Any) -> Value:
    return select(x < low, low, select(x > high, high, x))


def _finite(x: Value, dtype: DType) -> Value:
    """A long tail can pass the largest float, above all a narrow one."""
    largest = float(ml_dtypes.finfo(dtype).max)
    return _clipped(x, -largest, largest)


def _positive(x: Value, dtype: DType, highest: float | None = None) -> Value:
    """For a distribution that excludes 0, so that the logarithm of a draw is finite."""
    limits = ml_dtypes.finfo(dtype)
    return _clipped(x, float(limits.smallest_subnormal), highest or float(limits.max))


def location_and_scale(standard: Callable[[Noise, DType], Value]) -> Composite:
    """The distribution of `loc + scale * standard(noise, dtype)`."""

    def recipe(noise: Noise, loc: Value, scale: Value) -> Value:
        x = standard(noise, loc.dtype)
        return _finite(loc + _spread(loc, scale) * x, noise.dtype)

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
    start, end = 0.5 * low, 0.5 * high  # halved, so that the width cannot overflow
    width = _valid_if((low <= high) & isfinite(end - start), end - start)
    x, low, high = (value.astype(noise.dtype) for value in (2 * (start + width * noise.unit(low.dtype)), low, high))
    return select(x >= high, nextafter(high, low), select(x < low, low, x))  # rounding can reach the excluded end


normal = location_and_scale(Noise.normal)
exponential = location_and_scale(Noise.exponential)


@distribution
def lognormal(noise: Noise, mean: Value, sigma: Value) -> Value:
    x = noise.normal(mean.dtype)
    return _positive(exp(mean + _spread(mean, sigma) * x), noise.dtype)


@location_and_scale
def gumbel(noise: Noise, dtype: DType) -> Value:
    return -log(noise.exponential(dtype))


@distribution
def perturbed(noise: Noise, logits: Value) -> Value:
    """With Gumbel's noise added, each logit is the largest as often as softmax says. One of -inf stays so."""
    return logits - log(noise.exponential(logits.dtype))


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


def _between(noise: Noise, lower: Value, upper: Value) -> Value:
    """A standard normal number by inversion, which works from whichever end keeps the digits. lower ≤ 0."""
    distance, is_upper = noise.tail(lower.dtype)
    part, is_mirrored = distance * (ndtr(upper) - ndtr(lower)), is_upper & (upper > 0)
    near = ndtri(select(is_mirrored, ndtr(-upper) + part, select(is_upper, ndtr(upper) - part, ndtr(lower) + part)))
    # Far out those probabilities underflow. There the mass below x is in proportion to exp(-x² / 2) / |x|.
    mass = -expm1(0.5 * (upper - lower) * (upper + lower) - log(lower / upper))
    drop = -2 * select(is_upper, log1p(-distance * mass), log((1 - mass) + distance * mass)) / upper / upper
    far = upper * sqrt(1 + (drop - log1p(drop) / upper / upper))
    return select(upper < (-36 if lower.dtype == float64 else -11), far, select(is_mirrored, -near, near))


@distribution
def truncated_normal(noise: Noise, loc: Value, scale: Value, lower: Value, upper: Value) -> Value:
    sign = select(lower > 0, -1, lower.like(1))
    x = sign * _between(noise, select(lower > 0, -upper, lower), select(lower > 0, -lower, upper))
    return _finite(loc + _valid_if(lower <= upper, _spread(loc, scale)) * _clipped(x, lower, upper), noise.dtype)


@gradients.register("gamma_variate")
def _gamma_variate_derivative(primals: Sequence[Value], tangents: Any) -> tuple[Value, Value]:
    """The draw moves with `a` at a fixed quantile (implicit reparameterization)."""
    x = gamma_variate(*primals)
    return x, chain(tangents[1], quantile_slope(primals[1], x))


def _gamma_factors(noise: Noise, a: Value) -> tuple[Value, Value]:
    """x and y for which x exp(y) is gamma distributed. For a small `a` that product can underflow."""
    a = _valid_if(a > 0, a)
    x = gamma_variate(noise.bits(), select(a < 1, a + 1, a))
    return x, select(a < 1, _finite(-noise.exponential(a.dtype) / a, a.dtype), 0)


@distribution
def gamma(noise: Noise, a: Value, scale: Value) -> Value:
    x, y = _gamma_factors(noise, a)
    return _positive(x * exp(y) * _spread(a, scale), noise.dtype)


@distribution
def chisquare(noise: Noise, df: Value) -> Value:
    x, y = _gamma_factors(noise, 0.5 * df)
    return _positive(2 * x * exp(y), noise.dtype)


@distribution
def beta(noise: Noise, a: Value, b: Value) -> Value:
    (x, x_exponent), (y, y_exponent) = _gamma_factors(noise, a), _gamma_factors(noise, b)
    below_one = 1 - float(ml_dtypes.finfo(noise.dtype).epsneg)
    return _positive(sigmoid(log(x / y) + (x_exponent - y_exponent)), noise.dtype, below_one)


@distribution
def dirichlet(noise: Noise, alpha: Value) -> Value:
    x, y = _gamma_factors(noise, alpha)
    return _positive(softmax(log(x) + y, axis=x.ndim - 1), noise.dtype)


@distribution
def standard_t(noise: Noise, df: Value) -> Value:
    half = 0.5 * df
    x, y = _gamma_factors(noise, half)
    spread = _finite(select(isinf(half) & (half > 0), 1, sqrt(half / x) * exp(-0.5 * y)), half.dtype)
    return _finite(noise.normal(half.dtype) * spread, noise.dtype)


@distribution
def poisson(noise: Noise, mean: Value) -> Value:
    return poisson_variate(noise.bits(), mean)


@distribution
def binomial(noise: Noise, n: Value, p: Value) -> Value:
    rarer = binomial_variate(noise.bits(), n, select(p > 0.5, 1 - p, p))
    return select(p > 0.5, n - rarer, rarer)
