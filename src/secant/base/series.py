"""Constants of the series behind special functions."""

import itertools
import math
import operator

EULER = 0.5772156649015329
LOG_SQRT_TWO_PI = 0.9189385332046728

# The Bernoulli numbers B₂, B₄, … B₂₄
BERNOULLI = (
    *(1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798, -174611 / 330),
    *(854513 / 138, -236364091 / 2730),
)

# lgamma(x) = (x - ½) log(x) - x + log √(2π) + P(1 / x²) / x, asymptotically
STIRLING = tuple(b / (2 * k * (2 * k - 1)) for k, b in enumerate(BERNOULLI, 1))

# digamma(x) = log(x) - 1 / 2x - P(1 / x²) / x², asymptotically
DIGAMMA_SERIES = tuple(b / (2 * k) for k, b in enumerate(BERNOULLI, 1))
DIGAMMA_ROOT = (1.4616321449683622, 9.549995429965697e-17)  # two float64s that add up to it

# sin(πx) / (πx) = P(x²). For |x| ≤ ½ the terms left out are below 1e-18.
SINC = tuple((-(math.pi**2)) ** k / math.factorial(2 * k + 1) for k in range(11))


def bessel_series(order: int, count: int) -> list[float]:
    """The P for which the modified Bessel function of this order is (x / 2)^order P(x² / 4)."""
    return [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(count)]


def bessel_asymptotic_series(order: int, count: int) -> list[float]:
    """The P for which the modified Bessel function of this order is exp(x) P(1 / x) / √x, asymptotically."""
    ratios = (((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, count))
    return list(itertools.accumulate(ratios, operator.mul, initial=1 / math.sqrt(2 * math.pi)))
