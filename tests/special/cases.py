"""Where each special function is measured, against what, and how close it must be. benchmarks/accuracy.py shares it."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np

import secant as sc


def between(low, high):
    return lambda rng, count, dtype: rng.uniform(low, high, count)


def sizes(low=0, high=np.inf, sign=1, offset=0):
    """offset + sign * size, with sizes spread evenly over the octaves between the limits that the dtype has."""

    def draw(rng, count, dtype):
        info = np.finfo(dtype)
        ends = np.log([max(low, float(info.smallest_subnormal)), min(high, float(info.max) / 2)])
        return offset + sign * np.exp(rng.uniform(*ends, count))

    return draw


def whole(low, high):
    return lambda rng, count, dtype: rng.integers(low, high + 1, count)


def _erfc(x):
    return mp.erfc(x) if abs(x) < 100 else 1 - mp.sign(x)


def _erfcx(x):
    if x > 1e9:
        return (1 - 1 / (2 * x * x)) / x / mp.sqrt(mp.pi)
    return mp.exp(x * x) * mp.erfc(x) if x > -100 else mp.inf


def _erfcinv(q):
    if q > 1:
        return -_erfcinv(2 - q)
    return mp.erfinv(1 - q) if q > 1e-9 else mp.findroot(lambda x: mp.log(mp.erfc(x) / q), mp.sqrt(-mp.log(q)))


def _log_ndtr(x):
    scaled = x / mp.sqrt(2)
    return mp.log(_erfcx(-scaled) / 2) - scaled**2 if x < 0 else mp.log1p(-_erfc(scaled) / 2)


def _zeta(s, q):
    """mpmath's own holds only an absolute error, so this takes the terms relative to the first."""
    if q < 0:
        return mp.zeta(s, q)
    far = 40 + int(s) if q < 4 * s + 40 else 0
    tail = (q + far) / (s - 1) + 0.5
    tail += sum(mp.bernoulli(k) / mp.factorial(k) * mp.rf(s, k - 1) / (q + far) ** (k - 1) for k in range(2, 22, 2))
    return sum((q + k) ** -s for k in range(far)) + tail * (q + far) ** -s


def _betaln(a, b):
    with mp.extraprec(int(mp.log(max(a, b, 1), 2))):
        return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def _scaled_bessel(order, x):
    return (
        mp.besseli(order, x) * mp.exp(-abs(x)) if abs(x) < 1e20 else mp.sign(x) ** order / mp.sqrt(2 * mp.pi * abs(x))
    )


def _incomplete_gamma(upper, a, x):
    """The smaller part by integration, which unlike mpmath's series works for a huge a."""
    if a < 1000:
        return mp.gammainc(a, *((x, mp.inf) if upper else (0, x)), regularized=True)
    side, width = 1 if x > a else -1, 1 / (abs(x - a) + mp.sqrt(x))
    with mp.workdps(25 + int(mp.log10(a))):
        area = mp.quad(lambda u: mp.exp(a * side * width * u - x * mp.expm1(side * width * u)), [0, 10, 80])
        part = area * width * mp.exp(a * mp.log(x) - x - mp.loggamma(a))
    return part if upper == (x > a) else 1 - part


def _around_the_step(low, high):
    """Draws for a and then x, which lies within a few standard deviations of it."""
    drawn = []

    def first(rng, count, dtype):
        drawn[:] = [sizes(low, high)(rng, count // 20 + 1, dtype)]
        return drawn[0]

    return first, lambda rng, count, dtype: drawn[0] + np.sqrt(drawn[0]) * rng.uniform(-3, 3, len(drawn[0]))


class Case(NamedTuple):
    function: str
    oracle: Callable
    regions: list  # each is a way to draw the argument, or a tuple of them
    bound: float  # in ULP
    where: str = "all"
    floor: float = 0  # where terms cancel, the ULP is that of this number at least


EVERYWHERE = [sizes(), sizes(sign=-1), between(-4, 4), between(-30, 30)]
POSITIVE = [sizes(), between(0, 3), between(0, 12), between(0, 180)]
NEGATIVE = [sizes(high=1, sign=-1), between(-6, 0), between(-45, 0), between(-190, 0), sizes(1e-6, 0.1, offset=-3)]
PROBABILITIES = [sizes(high=1), between(0, 1), sizes(1e-7, 0.5, -1, 1), sizes(1e-7, 0.5, offset=0.5)]

INCOMPLETE = [
    (between(0, 3), between(0, 3)),
    (between(0, 30), between(0, 60)),
    (sizes(1e-20, 10), sizes(1e-20, 80)),
    _around_the_step(10, 1e3),
    _around_the_step(1e3, 1e12),
]

CASES = [
    Case("erfc", _erfc, EVERYWHERE, 6),
    Case("erfcx", _erfcx, EVERYWHERE, 6),
    Case("erfinv", mp.erfinv, [*PROBABILITIES, between(-1, 0)], 4),
    Case("erfcinv", _erfcinv, [*PROBABILITIES, between(1, 2)], 4),
    Case("ndtr", lambda x: _erfc(-x / mp.sqrt(2)) / 2, [*EVERYWHERE, between(-39, 0)], 8),
    Case("log_ndtr", _log_ndtr, EVERYWHERE, 8),
    Case("ndtri", lambda p: -mp.sqrt(2) * _erfcinv(2 * p), PROBABILITIES, 6),
    Case("gamma", lambda x: mp.gamma(min(x, 200)), POSITIVE + NEGATIVE, 10),
    Case("gammaln", mp.loggamma, [*POSITIVE, sizes(1e-7, 1, offset=1), sizes(1e-6, 1, -1, 2)], 8, "x > 0"),
    Case("gammaln", lambda x: mp.loggamma(x).real, NEGATIVE, 8, "x < 0", floor=4),
    Case("digamma", mp.digamma, [*POSITIVE, sizes(1e-7, 1, offset=1.4616321)], 6, "x > 0"),
    Case("digamma", mp.digamma, NEGATIVE, 8, "x < 0", floor=4),
    Case(
        "polygamma",
        lambda n, x: (-1) ** (n + 1) * mp.factorial(n) * _zeta(n + 1, x),
        [(whole(1, 6), between(0, 12)), (whole(1, 3), sizes(1e-9, 1e9))],
        8,
        "n ≤ 6, x > 0",
    ),
    Case("polygamma", mp.polygamma, [(whole(1, 4), between(-20, 0))], 12, "n ≤ 4, x < 0", floor=500),
    Case("zeta", _zeta, [(sizes(1e-6, 9, offset=1), region) for region in POSITIVE], 10, "x ≤ 10, q > 0"),
    Case("betaln", _betaln, [(a, b) for a in POSITIVE[::2] for b in POSITIVE[::2]], 12, "a, b > 0", floor=8),
    Case("gammainc", functools.partial(_incomplete_gamma, False), INCOMPLETE, 40, "a ≤ 10¹²", floor=1e-3),
    Case("gammaincc", functools.partial(_incomplete_gamma, True), INCOMPLETE, 40, "a ≤ 10¹²", floor=1e-3),
    Case("logit", lambda p: mp.log(p / (1 - p)), PROBABILITIES, 4),
    Case("log_expit", lambda x: min(x, 0) - mp.log1p(mp.exp(-min(abs(x), 1000))), EVERYWHERE, 4),
    Case("entr", lambda x: -x * mp.log(x), [sizes(1e-37), *PROBABILITIES[1:]], 4),
    Case("i0", lambda x: mp.besseli(0, min(abs(x), 800)), [*EVERYWHERE, between(80, 95), between(700, 716)], 12),
    Case("i0e", functools.partial(_scaled_bessel, 0), EVERYWHERE, 12),
    Case("i1", lambda x: mp.besseli(1, max(min(x, 800), -800)), EVERYWHERE, 12),
    Case("i1e", functools.partial(_scaled_bessel, 1), EVERYWHERE, 12),
    Case("sinc", mp.sincpi, EVERYWHERE, 5),
    Case("exp2", lambda x: mp.power(2, max(min(x, 2000), -2000)), [*EVERYWHERE, between(-155, 130)], 2),
    Case("cbrt", lambda x: mp.sign(x) * mp.cbrt(abs(x)), EVERYWHERE, 1),
]


def arguments_and_answers(case, dtype, count):
    """`count` arguments from each region, and the exact results as mpmath's numbers."""
    rng = np.random.default_rng(0)
    regions = [region if isinstance(region, tuple) else (region,) for region in case.regions]
    columns = [np.concatenate([draw(rng, count, dtype) for draw in ways]).astype(dtype) for ways in zip(*regions)]
    is_pole = (columns[-1] < 0) & (columns[-1] == np.round(columns[-1]))
    columns = [column[~is_pole] for column in columns]
    with mp.workdps(40):
        return columns, [case.oracle(*(mp.mpf(float(x)) for x in row)) for row in zip(*columns)]


def worst_error(case, columns, exact, device="cpu"):
    """The largest error in ULP, and the arguments that gave it."""
    found = np.asarray(getattr(sc.special, case.function)(*(sc.asarray(x, device=device) for x in columns)))
    info = np.finfo(found.dtype)

    def error(number, answer):
        if not np.isfinite(number):
            return 0 if answer * np.sign(number) > float(info.max) else np.inf
        size = min(max(abs(answer), case.floor, float(info.smallest_normal)), float(info.max))
        return float(abs(mp.mpf(float(number)) - answer) / mp.ldexp(float(info.eps), mp.frexp(size)[1] - 1))

    with mp.workdps(40):
        errors = list(map(error, found, exact))
    at = np.argmax(errors)
    return errors[at], ", ".join(str(x[at]) for x in columns)
