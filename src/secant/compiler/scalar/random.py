"""Random bits, and the draws that need a loop.

The bits are Threefry's, from Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3".
"""

import math
from collections.abc import Callable

from secant.base.dtypes import DType, float32, float64, int32, int64, uint32, uint64
from secant.compiler.scalar.exponential import exp, log, log1p
from secant.compiler.scalar.floats import WIDE, isfinite, polynomial, sqrt
from secant.compiler.scalar.forms import form
from secant.compiler.scalar.gamma_functions import lgamma, sine_over_pi
from secant.compiler.scalar.program import Scalar, constant, repeat, select
from secant.primitives.random import LARGEST_COUNT, SEARCHED_BELOW

ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
KEY_PARITY = 0x1BD11BDA

Words = tuple[Scalar, Scalar]


def _words(x: Scalar) -> Words:
    return x.cast(uint32), (x >> 32).cast(uint32)


def _encrypted(key: Words, counter: Words) -> Words:
    schedule = (*key, key[0] ^ key[1] ^ KEY_PARITY)
    a, b = counter[0] + key[0], counter[1] + key[1]
    for block in range(1, 6):
        for rotation in ROTATIONS[(block - 1) % 2]:
            a += b
            b = ((b << rotation) | (b >> (32 - rotation))) ^ a
        a, b = a + schedule[block % 3], b + (schedule[(block + 1) % 3] + block)
    return a, b


@form("threefry", [uint64])
def threefry(key: Scalar, counter: Scalar) -> Scalar:
    low, high = _encrypted(_words(key), _words(counter))
    return low.cast(uint64) | (high.cast(uint64) << 32)


def _uniforms(key: Scalar, counter: Scalar, dtype: DType) -> list[Scalar]:
    """Three positive numbers, up to 1. A float32 takes one word and a float64 two. An unused one costs nothing."""
    pairs = [_encrypted(_words(key), (counter + i, counter.like(0))) for i in range(3)]
    if dtype == float32:
        return [((word >> 1).view(int32).cast(dtype) + 0.5) * 2.0**-31 for word in (*pairs[0], pairs[1][0])]
    wholes = [(high.cast(uint64) << 20) | (low >> 12).cast(uint64) for low, high in pairs]
    return [(whole.view(int64).cast(dtype) + 0.5) * 2.0**-52 for whole in wholes]


def _by_rejection(key: Scalar, is_wanted: Scalar, dtype: DType, attempt: Callable[..., Scalar]) -> Scalar:
    """The first result of `attempt(*uniforms)` that is not negative. NaN where none is wanted."""
    first = select(is_wanted, constant(-1, dtype), math.nan), constant(0, uint32)
    result, _ = repeat(first, lambda x, _: x < 0, lambda _, at: (attempt(*_uniforms(key, at, dtype)), at + 4))
    return result


@form("gamma_variate", WIDE)
def gamma_variate(key: Scalar, a: Scalar) -> Scalar:
    """Marsaglia and Tsang, "A Simple Method for Generating Gamma Variables"."""
    d = a - 1 / 3

    def attempt(radius: Scalar, angle: Scalar, uniform: Scalar) -> Scalar:
        y = sqrt(-2 * log(radius)) * sine_over_pi(angle - 0.5) * (math.pi / 3 / sqrt(d))
        # Their test, with the terms that cancel taken out: log1p(y) without the first three terms of its series.
        series = y * y * (y * y) * polynomial(y, [(-1) ** (k + 1) / k for k in range(4, 10)])
        rest = select(abs(y) < 0.01, series, log1p(y) - y * polynomial(y, (1, -1 / 2, 1 / 3)))
        return select((y > -1) & (log(uniform) <= 3 * rest * d), d * ((1 + y) * (1 + y) * (1 + y)), -1)

    return _by_rejection(key, (a >= 1) & isfinite(a), a.dtype, attempt)


def _by_search(key: Scalar, chance_of_none: Scalar, ratio: Callable[[Scalar], Scalar]) -> Scalar:
    """A small count. `ratio(k)` is the probability of k + 1 over that of k."""
    uniform = _uniforms(key, constant(0, uint32), float64)[0]
    count, *_ = repeat(
        (uniform.like(0), chance_of_none, uniform),
        lambda k, chance, left: (left > chance) & (chance * ratio(k) > 0),
        lambda k, chance, left: (k + 1, chance * ratio(k), left - chance),
    )
    return count


@form("poisson_variate", [float64])
def poisson_variate(key: Scalar, mean: Scalar) -> Scalar:
    """PTRS, from Hörmann, "The Transformed Rejection Method for Generating Poisson Random Variables"."""
    b = 0.931 + 2.53 * sqrt(mean)
    a, is_small = -0.059 + 0.02483 * b, (mean >= 0) & (mean < SEARCHED_BELOW)

    def attempt(u: Scalar, uniform: Scalar, _: Scalar) -> Scalar:
        edge = 0.5 - abs(u - 0.5)
        k = ((2 * a / edge + b) * (u - 0.5) + mean + 0.43).unary("floor")
        height = uniform * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b)
        return select(log(height) <= k * log(mean) - mean - lgamma(k + 1), k, -1)

    large = _by_rejection(key, (mean >= SEARCHED_BELOW) & (mean <= LARGEST_COUNT), float64, attempt)
    return select(is_small, _by_search(key, select(is_small, exp(-mean), 1), lambda k: mean / (k + 1)), large)


@form("binomial_variate", [float64])
def binomial_variate(key: Scalar, n: Scalar, p: Scalar) -> Scalar:
    """BTRS, from Hörmann, "The Generation of Binomial Random Variates"."""
    spread, odds, mode = sqrt(n * p * (1 - p)), p / (1 - p), ((n + 1) * p).unary("floor")
    b = 1.15 + 2.53 * spread
    a = -0.0873 + 0.0248 * b + 0.01 * p
    is_valid = (n >= 0) & (n <= LARGEST_COUNT) & (p >= 0) & (p <= 0.5)
    is_small = is_valid & (n * p < SEARCHED_BELOW)

    def attempt(u: Scalar, uniform: Scalar, _: Scalar) -> Scalar:
        edge = 0.5 - abs(u - 0.5)
        k = ((2 * a / edge + b) * (u - 0.5) + n * p + 0.5).unary("floor")
        height = uniform * (2.83 + 5.1 / b) * spread / (a / (edge * edge) + b)
        chance = lgamma(mode + 1) + lgamma(n - mode + 1) - lgamma(k + 1) - lgamma(n - k + 1) + (k - mode) * log(odds)
        return select((k <= n) & (log(height) <= chance), k, -1)

    small = _by_search(key, select(is_small, exp(n * log1p(-p)), 1), lambda k: odds * (n - k) / (k + 1))
    return select(is_small, small, _by_rejection(key, is_valid & ~is_small, float64, attempt))
