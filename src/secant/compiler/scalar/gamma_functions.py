"""The gamma function and its relatives.

Each is a fit on one interval or an asymptotic series, with a recurrence to get there and a reflection for x < 0.
"""

import math

from secant.base.dtypes import float32, float64
from secant.base.series import BERNOULLI, DIGAMMA_ROOT, DIGAMMA_SERIES, LOG_SQRT_TWO_PI, SINC, STIRLING
from secant.compiler.scalar.exponential import exp, log, pow
from secant.compiler.scalar.fits import DIGAMMA, LGAMMA
from secant.compiler.scalar.floats import WIDE, at_least, at_most, fraction_bits, isfinite, polynomial
from secant.compiler.scalar.forms import form, transcendental
from secant.compiler.scalar.program import Scalar, library, multiply_add, rare, repeat, select

# dtype -> the smallest argument for the asymptotic series, and the number of terms to use
ASYMPTOTIC = {float32: (6, 5), float64: (10, 12)}


def sine_over_pi(r: Scalar) -> Scalar:
    """sin(πr) / π for |r| ≤ ½."""
    return r * polynomial(r * r, SINC[:7] if r.dtype == float32 else SINC)


def _off_integer(x: Scalar) -> Scalar:
    """The exact distance from the nearest integer, with its sign."""
    return select(abs(x) <= 0.5, x, x - x.unary("round"))


def _is_odd(whole: Scalar) -> Scalar:
    return (0.5 * whole).unary("floor").differs(0.5 * whole)


def _lgamma_near_two(t: Scalar) -> Scalar:
    return t * polynomial(t, LGAMMA[t.dtype])


def _stirling_excess(x: Scalar) -> Scalar:
    """What Stirling's formula leaves out of lgamma(x), for a large x."""
    inverse = 1 / x
    return inverse * polynomial(inverse * inverse, STIRLING[: ASYMPTOTIC[x.dtype][1]])


@transcendental
def lgamma(x: Scalar) -> Scalar:
    size, start = abs(x), ASYMPTOTIC[x.dtype][0]
    t, whole = _off_integer(size), size.unary("round")
    steps = select(whole < 2, select(whole < 1, multiply_add(t, t, t), size), 1)  # from 2 + t down or up to |x|
    for k in range(2, start):
        steps = select(whole > k, steps * (t + k), steps)
    logarithm = log(select(size < start, steps, size))
    near = _lgamma_near_two(t) + select(whole < 2, -logarithm, logarithm)
    far = multiply_add(size - 0.5, logarithm - 1, _stirling_excess(size) + (LOG_SQRT_TWO_PI - 0.5))
    right = select(size < start, near + 0.0, far)
    reflected = -log(size * abs(sine_over_pi(t))) - right
    is_infinite = size.equals(math.inf) | ((x < 0) & t.equals(0))
    return select(is_infinite, math.inf, select(x < -(2.0 ** -(fraction_bits(x.dtype) + 7)), reflected, right))


@form("tgamma", [float32])
def tgamma(x: Scalar) -> Scalar:
    t, whole = _off_integer(x), x.unary("round")
    # Past these the result is infinite or 0, and only the parity of the steps counts.
    lowest, highest = (-50, 37) if x.dtype == float32 else (-190, 173)
    whole = at_least(at_most(whole, highest), lowest - _is_odd(whole).cast(x.dtype))

    def step(result: Scalar, k: Scalar, *lost: Scalar) -> tuple[Scalar, ...]:
        is_up = k < whole
        factor = select(k.equals(1), t, t + (k - 1))  # adding 0 would lose the sign of a zero
        up, down = result * (t + k), result / factor
        errors = [
            select(
                is_up,
                e * (t + k) + multiply_add(result, t + k, -up),
                (e + multiply_add(-down, factor, result)) / factor,
            )
            for e in lost
        ]
        return select(is_up, up, down), select(is_up, k + 1, k - 1), *errors

    # Float64 has up to 190 steps, whose roundings would add up, so what they lose is carried along.
    first = exp(_lgamma_near_two(t)), x.like(2), *[x.like(0)] * (x.dtype == float64)
    result, _, *lost = repeat(first, lambda result, k, *_: abs(k - whole) > 0, step)
    for error in lost:
        result = select(abs(error) < abs(result), result + error, result)  # not at 0 or infinity
    return select(x.equals(math.inf), x, select((x < 0) & t.equals(0), math.nan, result))


@form("tgamma", [float64])
def _tgamma_in_float64(x: Scalar) -> Scalar:
    """The C library's gamma, corrected where it misses a factorial that float64 holds exactly."""
    is_factorial = x.unary("floor").equals(x) & (x >= 1) & (x <= 23)
    first = x.like(1), select(is_factorial, x - 1, 0)
    factorial, _ = repeat(first, lambda product, k: k > 1, lambda product, k: (product * k, k - 1))
    return select(is_factorial, factorial, library("tgamma", x))


@form("digamma", WIDE)
def digamma(x: Scalar) -> Scalar:
    start, terms = ASYMPTOTIC[x.dtype]
    z = select(x < 0, 1 - x, x)
    whole = z.unary("floor")
    fraction = z - whole
    steps = select(z < 1, -1 / z, 0)  # from 1 + fraction down or up to z
    for k in reversed(range(1, start - 1)):
        steps += select(whole > k, 1 / (fraction + k), 0)
    # With the root as a factor, the result keeps its digits where it changes sign.
    root = float(x.dtype.type(DIGAMMA_ROOT[0]))
    off_root = (fraction - (root - 1)) - (DIGAMMA_ROOT[0] - root + DIGAMMA_ROOT[1])
    near = multiply_add(off_root, polynomial(fraction - 0.5, DIGAMMA[x.dtype]), steps)

    inverse = 1 / z
    series = polynomial(inverse * inverse, DIGAMMA_SERIES[:terms])
    right = select(z < start, near, log(z) - inverse * multiply_add(inverse, series, 0.5))

    r = _off_integer(x)
    cotangent = math.pi * sine_over_pi(0.5 - abs(r)) / sine_over_pi(r)
    return select(x < 0, select(r.equals(0), math.nan, right - cotangent), select(x.equals(0), -1 / x, right))


def _right_zeta(s: Scalar, q: Scalar) -> Scalar:
    """The first terms one by one, and the rest by the formula of Euler and Maclaurin."""
    count, terms = ASYMPTOTIC[s.dtype]
    first = s.like(0), s.like(count)
    head, _ = repeat(first, lambda total, k: k > 0, lambda total, k: (total + pow(q + (k - 1), -s), k - 1))
    inverse = 1 / (q + count)
    series = s.like(0)
    for k in range(terms, 0, -1):
        growth = ((s + (2 * k - 1)) * inverse) * ((s + 2 * k) * inverse)
        series = multiply_add(series, growth, BERNOULLI[k - 1] / math.factorial(2 * k))
    leading = pow(q + count, 1 - s)
    tail = leading / (s - 1) + leading * inverse * multiply_add(s * inverse, series, 0.5)
    return head + select(leading.equals(0), 0, tail)


def _left_zeta(s: Scalar, q: Scalar) -> Scalar:
    """For a whole s. The negative terms, mirrored, are the difference of two sums of positive ones."""
    above, below = q - q.unary("floor"), q.unary("ceil") - q
    sign = select(_is_odd(s), s.like(-1), 1)
    cancels = _is_odd(s) & above.equals(below)
    total = select(cancels, 0, _right_zeta(s, above) + sign * _right_zeta(s, below)) - sign * _right_zeta(s, 1 - q)
    return select(below.equals(0), math.inf, select(s.unary("floor").equals(s) & isfinite(s), total, math.nan))


@form("zeta", WIDE)
def zeta(s: Scalar, q: Scalar) -> Scalar:
    result = rare(q < 0, _left_zeta(s, q), _right_zeta(s, abs(q)))
    return select(s > 1, result, select(s.equals(1) & q.equals(q), math.inf, s.like(math.nan)))
