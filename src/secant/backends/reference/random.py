"""The primitives behind random numbers, in NumPy."""

import itertools
from collections.abc import Callable

import numpy as np

from secant.backends.reference.special import each_number, lgamma
from secant.base.dtypes import DType, float32, float64
from secant.core.registry import kernels
from secant.primitives.random import LARGEST_COUNT, SEARCHED_BELOW

ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)


@kernels.register(("reference", "threefry"))
def threefry(key: np.ndarray, counter: np.ndarray) -> np.ndarray:
    shape = np.broadcast_shapes(key.shape, counter.shape)
    (k0, k1), (x0, x1) = (np.broadcast_to(x, shape).flatten().view("<u4").reshape(-1, 2).T for x in (key, counter))
    keys = np.stack([k0, k1, k0 ^ k1 ^ 0x1BD11BDA])
    x0, x1 = x0 + k0, x1 + k1
    for step in range(20):
        x0 += x1
        x1 = x0 ^ (x1 << ROTATIONS[step % 8]) ^ (x1 >> (32 - ROTATIONS[step % 8]))
        if step % 4 == 3:
            injection = step // 4 + 1
            x0 += keys[injection % 3]
            x1 += keys[(injection + 1) % 3] + injection
    return np.stack([x0, x1], axis=-1).view("<u8").reshape(shape)


def _uniforms(key: np.ndarray, attempt: int, dtype: DType) -> list[np.ndarray]:
    bits = [threefry(key, np.array(4 * attempt + i, np.uint64)) for i in range(3)]
    if dtype == float64:
        return [((x >> 12) + 0.5) / 2**52 for x in bits]
    words = (bits[0] & 0xFFFFFFFF, bits[0] >> 32, bits[1] & 0xFFFFFFFF)
    return [((word >> 1).astype(float32) + 0.5).astype(float64) / 2**31 for word in words]


def _by_rejection(
    attempt: Callable[..., tuple[np.ndarray, np.ndarray]],
    is_wanted: np.ndarray,
    key: np.ndarray,
    *parameters: np.ndarray,
) -> np.ndarray:
    """`attempt(uniforms, *parameters)` gives proposals and which of them are accepted."""
    is_wanted, key, *operands = np.broadcast_arrays(is_wanted, key, *parameters)
    result, waiting = np.full(key.shape, np.nan), np.flatnonzero(is_wanted)
    for count in itertools.count():
        if not waiting.size:
            break
        uniforms = _uniforms(key.flat[waiting], count, operands[0].dtype)
        proposals, is_accepted = attempt(uniforms, *(x.flat[waiting].astype(float64) for x in operands))
        result.flat[waiting[is_accepted]] = proposals[is_accepted]
        waiting = waiting[~is_accepted]
    return result


@kernels.register(("reference", "gamma_variate"))
def gamma_variate(key: np.ndarray, a: np.ndarray) -> np.ndarray:
    def attempt(uniforms: list[np.ndarray], a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        radius, angle, level = uniforms
        d = a - 1 / 3
        y = np.sqrt(-2 * np.log(radius)) * np.sin(np.pi * (angle - 0.5)) / 3 / np.sqrt(d)
        rest = np.where(abs(y) < 1e-4, y**5 / 5 - y**4 / 4, np.log1p(y) - y + y**2 / 2 - y**3 / 3)
        return d * (1 + y) ** 3, (y > -1) & (np.log(level) <= 3 * rest * d)

    return _by_rejection(attempt, (a >= 1) & np.isfinite(a), key, a)


def _log_factorial(k: np.ndarray) -> np.ndarray:
    return each_number(lgamma)(k + 1)


def _by_search(key: np.ndarray, chance: np.ndarray, ratio: Callable[[int], np.ndarray]) -> np.ndarray:
    level, total = _uniforms(key, 0, float64)[0], chance
    count = np.zeros(np.broadcast_shapes(key.shape, chance.shape))
    for k in itertools.count():
        chance = chance * ratio(k)
        if not (goes_on := (level > total) & (chance > 0)).any():
            break
        count, total = count + goes_on, total + chance
    return count


@kernels.register(("reference", "poisson_variate"))
def poisson_variate(key: np.ndarray, mean: np.ndarray) -> np.ndarray:
    def attempt(uniforms: list[np.ndarray], mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        u, b = uniforms[0] - 0.5, 0.931 + 2.53 * np.sqrt(mean)
        a, edge = 0.02483 * b - 0.059, 0.5 - abs(u)
        k = np.floor((2 * a / edge + b) * u + mean + 0.43)
        height = uniforms[1] * (1.1239 + 1.1328 / (b - 3.4)) / (a / edge**2 + b)
        return k, (k >= 0) & (np.log(height) <= k * np.log(mean) - mean - _log_factorial(k))

    is_small = (mean >= 0) & (mean < SEARCHED_BELOW)
    small = _by_search(key, np.where(is_small, np.exp(-mean), 0), lambda k: mean / (k + 1))
    return np.where(
        is_small, small, _by_rejection(attempt, (mean >= SEARCHED_BELOW) & (mean <= LARGEST_COUNT), key, mean)
    )


@kernels.register(("reference", "binomial_variate"))
def binomial_variate(key: np.ndarray, n: np.ndarray, p: np.ndarray) -> np.ndarray:
    def attempt(uniforms: list[np.ndarray], n: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        u, spread, mode = uniforms[0] - 0.5, np.sqrt(n * p * (1 - p)), np.floor((n + 1) * p)
        b, edge = 1.15 + 2.53 * spread, 0.5 - abs(u)
        a = -0.0873 + 0.0248 * b + 0.01 * p
        k = np.floor((2 * a / edge + b) * u + n * p + 0.5)
        height = uniforms[1] * (2.83 + 5.1 / b) * spread / (a / edge**2 + b)
        ways = _log_factorial(mode) + _log_factorial(n - mode) - _log_factorial(k) - _log_factorial(n - k)
        return k, (k >= 0) & (k <= n) & (np.log(height) <= ways + (k - mode) * np.log(p / (1 - p)))

    is_valid = (n >= 0) & (n <= LARGEST_COUNT) & (p >= 0) & (p <= 0.5)
    is_small = is_valid & (n * p < SEARCHED_BELOW)
    small = _by_search(key, np.where(is_small, np.exp(n * np.log1p(-p)), 0), lambda k: p / (1 - p) * (n - k) / (k + 1))
    return np.where(is_small, small, _by_rejection(attempt, is_valid & ~is_small, key, n, p))
