"""Special functions in plain Python, one number at a time and in float64, by other methods than the scalar program."""

import math
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from secant.backends.reference.elementwise import in_double
from secant.base.series import BERNOULLI, DIGAMMA_ROOT, EULER
from secant.core.registry import kernels

SQRT_PI = math.sqrt(math.pi)


def _is_pole(x: float) -> bool:
    return x <= 0 and (math.isinf(x) or x == math.floor(x))


def _exp_of_square(x: float, factor: float) -> float:
    """exp(factor x²), with the square in two parts, of which the larger is exact."""
    high = round(x * 2**16) / 2**16
    return np.exp(factor * high * high) * np.exp(factor * (x - high) * (x + high))


def erfcx(x: float) -> float:
    if x < 10:
        return _exp_of_square(max(x, -30), 1) * math.erfc(x)
    rest = 0.0
    for k in range(20, 0, -1):
        rest = k / 2 / (x + rest)
    return 1 / SQRT_PI / (x + rest)


def ndtr(x: float) -> float:
    scaled = -x / math.sqrt(2)
    return math.erfc(scaled) / 2 if x > -1 else erfcx(scaled) / 2 * _exp_of_square(max(x, -50), -0.5)


def erfcinv(q: float) -> float:
    if not 0 < q < 2:
        return {0.0: math.inf, 2.0: -math.inf}.get(q, math.nan)
    if q > 0.5:
        return erfinv(1 - q) if q < 1.5 else -erfcinv(2 - q)
    x = -statistics.NormalDist().inv_cdf(q) / math.sqrt(2)  # q / 2 could underflow, so start from q and use Newton
    for _ in range(8):
        x += (math.log(erfcx(x)) - x * x - math.log(q)) * erfcx(x) * SQRT_PI / 2
    return x


def erfinv(y: float) -> float:
    if abs(y) > 0.5:
        return math.copysign(1, y) * erfcinv(1 - abs(y))
    x = y
    for _ in range(6):
        x -= (math.erf(x) - y) * math.exp(x * x) * SQRT_PI / 2
    return math.copysign(x, y)


def tgamma(x: float) -> float:
    if _is_pole(x):
        return math.nan if x else math.copysign(math.inf, x)
    try:
        return math.gamma(x)
    except OverflowError:
        return math.copysign(math.inf, x)


def lgamma(x: float) -> float:
    if 0.5 < x < 2.5:  # math.lgamma loses its digits at the roots 1 and 2, so here is the Taylor series about them
        t = x - round(x)
        near_two = t * float(np.polyval(_LGAMMA_NEAR_TWO, t))
        return near_two - math.log1p(t) if x < 1.5 else near_two
    if -10 < x < -1 and not _is_pole(x):
        steps = round(1.75 - x)
        return lgamma(x + steps) - math.log(abs(math.prod(x + k for k in range(steps))))
    if 2.5 <= x < 10:
        return math.log(x - 1) + lgamma(x - 1)
    return math.inf if _is_pole(x) or x > 2.5599833278516383e305 else math.lgamma(x)


def digamma(x: float) -> float:
    if _is_pole(x):
        return math.nan if x else -math.copysign(math.inf, x)
    if x < 0:
        r = x - round(x)
        return digamma(1 - x) - math.pi * math.sin(math.pi * (0.5 - abs(r))) / math.sin(math.pi * r)
    if 1 <= x <= 2:  # the Taylor series about the root
        t = x - DIGAMMA_ROOT[0] - DIGAMMA_ROOT[1]
        return t * float(np.polyval(_DIGAMMA_NEAR_ROOT, t))
    if x < 10:
        return digamma(x + 1) - 1 / x if x < 1 else digamma(x - 1) + 1 / (x - 1)
    return math.fsum([math.log(x), -0.5 / x, *(-b / (2 * k) * x ** (-2 * k) for k, b in enumerate(BERNOULLI, 1))])


def zeta(s: float, q: float) -> float:
    if s <= 1 or _is_pole(q):
        return math.inf if s >= 1 else math.nan
    if q < 0:
        if s % 1 != 0:
            return math.nan
        above, below, sign = q - math.floor(q), math.ceil(q) - q, -1 if s % 2 else 1
        both_ways = 0 if sign < 0 and above == below else zeta(s, above) + sign * zeta(s, below)
        return both_ways - sign * zeta(s, 1 - q)
    far = np.float64(q + 16)
    total, factor = np.sum((q + np.arange(16.0)) ** -s), far ** (1 - s)
    if factor == 0:
        return total
    tail = [factor / (s - 1), factor / far / 2]
    for k, b in enumerate(BERNOULLI, 1):
        factor *= (s + 2 * k - 2) / far * ((s + 2 * k - 3) if k > 1 else 1) / far
        tail.append(b / math.factorial(2 * k) * factor)
    return total + sum(reversed(tail))


_LGAMMA_NEAR_TWO = [*((-1) ** k * zeta(k, 2) / k for k in range(30, 1, -1)), 1 - EULER]
_DIGAMMA_NEAR_ROOT = [(-1) ** k * zeta(k, DIGAMMA_ROOT[0]) for k in range(42, 1, -1)]


def _scaled_bessel(order: int, x: float) -> float:
    """The trapezoid rule on Poisson's integral, over just the angles that count. The integrand is periodic."""
    if x > 1e17:
        return 1 / math.sqrt(2 * math.pi) / math.sqrt(x)
    width = math.pi if x < 25 else 2 * math.asin(5 / math.sqrt(x))
    angles = (np.arange(48) + 0.5) * (width / 48)
    integrand = np.exp(-2 * x * np.sin(angles / 2) ** 2) * np.sin(angles) ** (2 * order)
    return x**order * (math.fsum(integrand) / 48 * (width / math.pi))


def _cbrt(x: np.ndarray) -> np.ndarray:
    rough = np.cbrt(x)
    return np.where(np.isfinite(x) & (x != 0), rough + (x / rough**2 - rough) / 3, x)


def each_number(function: Callable[..., float]) -> Callable[..., Any]:
    """A kernel from a function of floats that never sees NaN."""

    def guarded(*numbers: float) -> float:
        return math.nan if any(map(math.isnan, numbers)) else function(*map(float, numbers))

    return in_double(np.vectorize(guarded, otypes=[np.float64]))


ONE_BY_ONE: dict[str, Callable[..., float]] = {
    "erfc": math.erfc,
    "i0e": lambda x: _scaled_bessel(0, abs(x)),
    "i1e": lambda x: math.copysign(_scaled_bessel(1, abs(x)), x),
    **{function.__name__: function for function in (erfcx, ndtr, erfinv, erfcinv, tgamma, lgamma, digamma, zeta)},
}

kernels.update({("reference", name): each_number(function) for name, function in ONE_BY_ONE.items()})
kernels.update({("reference", "exp2"): in_double(np.exp2), ("reference", "cbrt"): in_double(_cbrt)})
