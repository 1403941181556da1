"""The regularised incomplete gamma functions P(a, x) and Q = 1 - P, and their derivatives.

With D = xᵃ e⁻ˣ / Γ(a + 1) and g(t) = eᵗ - 1 - t, both are integrals over t > 0 of something that falls from 1:

    Q = a D ∫ exp(-(x - a) t - x g(t)) dt               used for x ≥ max(a, 1)
    P = D (1 + x ∫ exp(-(a + 1 - x) t - x g(-t)) dt)    used elsewhere

One Gauss-Legendre rule, stretched to where the integrand has died away, serves every a and x. So unlike the usual
series and continued fraction, this takes the same time everywhere, has no loop, and has derivatives of every order.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from secant.base.dtypes import float32, float64
from secant.base.series import DIGAMMA_SERIES, LOG_SQRT_TWO_PI
from secant.composites.special import LARGE, elementwise, stirling_excess
from secant.core.primitive import Composite
from secant.core.registry import gradients
from secant.core.value import Value, constant
from secant.primitives.elementwise import (
    abs,
    chain,
    chain_at_zeros,
    exp,
    expm1,
    hypot,
    isinf,
    log,
    log1p,
    minimum,
    scale,
    scale_singular,
    select,
    sqrt,
)
from secant.primitives.movement import stop_gradient
from secant.primitives.reductions import reduce_sum
from secant.primitives.rules import add_tangents, reshape_to
from secant.primitives.special import digamma, lgamma, polynomial

# dtype -> the points of the rule, and the fall in the exponent after which the integrand no longer counts
RULES = {float32: (24, 19), float64: (48, 40)}


@functools.cache
def _gauss_legendre(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The points and weights on [0, 1]. Found as angles, the points near 0 keep all their digits."""
    halves = np.array([math.comb(2 * k, k) / 4**k for k in range(count + 1)])
    amplitudes, frequencies = halves * halves[::-1], count - 2 * np.arange(count + 1)  # of the Legendre polynomial
    angles = np.pi * (np.arange(count) + 0.75) / (count + 0.5)
    for _ in range(6):
        slopes = -np.sin(np.outer(angles, frequencies)) @ (amplitudes * frequencies)
        angles -= np.cos(np.outer(angles, frequencies)) @ amplitudes / slopes
    return np.sin(angles / 2) ** 2, slopes**-2.0


def _bend(t: Value) -> Value:
    """g(t)"""
    series = [1 / math.factorial(k) for k in range(2, 19 if t.dtype == float64 else 11)]
    return select(abs(t) < 1, t * t * polynomial(t, series), exp(t) - (1 + t))


class _Integral(NamedTuple):
    is_upper: Value  # whether it is the one for Q
    area: Value
    moment: Value  # with t as a further factor


def _integral(a: Value, x: Value) -> _Integral:
    count, fall = RULES[x.dtype]
    is_upper = (x >= a) & (x >= 1)
    rate = select(is_upper, x - a, (a - x) + 1)
    # Where the exponent has fallen far enough, from g(t) ≥ t² / 2 and g(-t) ≥ t² / (2 + t).
    rough = fall / (0.5 * rate + hypot(0.5 * rate, math.sqrt(fall / 2) * sqrt(x)))
    half = 0.5 * rate - fall / 4
    lower = fall / (half + hypot(half, math.sqrt(fall / 2) * sqrt(a + 1)))
    end = stop_gradient(select(is_upper, minimum(rough, log1p(fall / x + rough)), lower))

    def spread(value: Value) -> Value:
        return reshape_to(value, (*value.shape, 1))

    def total(terms: Value) -> Value:
        return reshape_to(reduce_sum(terms, axes=(end.ndim,)), end.shape)

    points, weights = (constant(numbers, x.dtype) for numbers in _gauss_legendre(count))
    terms = weights * exp(
        spread(-rate * end) * points - spread(x) * _bend(spread(select(is_upper, end, -end)) * points)
    )
    return _Integral(is_upper, end * total(terms), end * end * total(terms * points))


def _lgamma_past_one(a: Value) -> Value:
    """lgamma(1 + a), with the digits of a small `a` that the sum rounds away."""
    return lgamma(1 + a) + (a - ((1 + a) - 1)) * digamma(1 + a)


def _log_ratio(x: Value, a: Value) -> Value:
    return select(x > 0.5 * a, log1p((x - a) / a), log(x / a))


def _leading(a: Value, x: Value) -> Value:
    """D. For a large `a` its logarithm's terms cancel, so it is written by how far x is from there."""
    log_ratio = _log_ratio(x, a)
    excess = select(abs(log_ratio) < 1, a * _bend(log_ratio), (x - a) - a * log_ratio)
    large = exp(-(excess + stirling_excess(a) + LOG_SQRT_TWO_PI)) / sqrt(a)
    return select(isinf(x) | isinf(a), 0, select(a >= LARGE, large, exp(a * log(x) - x - _lgamma_past_one(a))))


def _small_upper(a: Value, x: Value) -> Value:
    """Q for `a` and x below 1, where P can be too close to 1 to tell."""
    series = x.like(0)
    for k in range(19 if x.dtype == float64 else 11, 0, -1):
        series = (series + 1 / math.factorial(k) / (a + k)) * -x
    return -expm1(a * log(x) - _lgamma_past_one(a) + log1p(a * series))


def _share(a: Value, x: Value, upper: bool) -> Value:
    is_upper, area, _ = _integral(a, x)
    part = select(isinf(a) | isinf(x), 0, _leading(a, x) * select(is_upper, a * area, 1 + x * area))
    result = select(is_upper if upper else ~is_upper, minimum(part, x.like(1)), 1 - part)
    if upper:
        result = select((a < 1) & (x < 1), _small_upper(a, x), result)
    is_valid = (a >= 0) & (x >= 0) & ~(a.equals(x) & (a.equals(0) | isinf(a)))
    return select(is_valid, select(a.equals(0), int(not upper), result), math.nan)


@elementwise
def gammainc(a: Value, x: Value) -> Value:
    return _share(a, x, upper=False)


@elementwise
def gammaincc(a: Value, x: Value) -> Value:
    return _share(a, x, upper=True)


def _growth(a: Value, x: Value) -> Value:
    """The derivative of Q by `a`, over D."""
    is_upper, area, moment = _integral(a, x)
    # log(x) - digamma(a + 1), of which both terms are near log(a) when that is large
    far = _log_ratio(x, a) - _digamma_excess(a)
    offset = select(a >= LARGE, far, log(x) - digamma(a + 1))
    return select(is_upper, (a * offset + 1) * area + a * moment, x * moment - offset * (1 + x * area))


def _digamma_excess(a: Value) -> Value:
    """digamma(a + 1) - log(a), for a large `a`."""
    inverse = 1 / a
    return inverse * (0.5 - inverse * polynomial(inverse * inverse, DIGAMMA_SERIES[:8]))


@elementwise
def quantile_slope(a: Value, x: Value) -> Value:
    """How fast x must move with `a` for P(a, x) to stay constant."""
    return _growth(a, x) * (x / a)


@elementwise
def gammainc_by_a(a: Value, x: Value) -> Value:
    return -chain(_leading(a, x), _growth(a, x))


@elementwise
def gammainc_by_x(a: Value, x: Value) -> Value:
    """The density of the gamma distribution."""
    density = select(a < LARGE, exp(chain(a - 1, log(x)) - x - lgamma(a)), _leading(a, x) * (a / x))
    return select(isinf(x) | (x.equals(0) & (a >= LARGE)), 0, density)


def _derivative(function: Composite, sign: int, primals: Sequence[Value], tangents: Any) -> tuple[Value, Value | None]:
    (a, x), (da, dx) = primals, tangents
    by_a = da and chain_at_zeros(x, scale, da, sign * gammainc_by_a(a, x))
    return function(a, x), add_tangents([by_a, dx and scale_singular(dx, sign * gammainc_by_x(a, x))])


gradients["gammainc"] = functools.partial(_derivative, gammainc, 1)
gradients["gammaincc"] = functools.partial(_derivative, gammaincc, -1)
