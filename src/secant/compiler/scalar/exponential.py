"""Exponentials, logarithms and powers.

Here and in the other families, a table of coefficients is a minimax fit, rounded to float32 one term at a time. Its
comment gives the form, the interval and the relative error of the fit. docs/accuracy.md has the measured errors.
"""

import math
from collections.abc import Callable

from secant.base.dtypes import float32, float64, int32
from secant.compiler.scalar import doubles
from secant.compiler.scalar.floats import (
    ROUNDER,
    WIDE,
    at_least,
    at_most,
    bits,
    fma,
    isfinite,
    isnan,
    polynomial,
    power_of_two,
    product_and_error,
    split,
    sum_and_error,
    times_sign,
)
from secant.compiler.scalar.forms import form, transcendental
from secant.compiler.scalar.program import Scalar, multiply_add, select

LN2, LOG2_E = math.log(2), math.log2(math.e)
LN2_HIGH = 355 / 512  # so short that its product with an exponent is exact
LN2_LOW = LN2 - LN2_HIGH
RAISED_BY = 32  # the power of two that keeps `raised_exp` from underflowing before exp does
RAISED_EXP_VANISHES = -(127 + RAISED_BY) * LN2
SQRT_HALF_BITS = 0x3F3504F3

# exp(r) = 1 + r + r² P(r) for |r| ≤ ln(2) / 2, within 1.4e-8 of exp(r) - 1
EXP = (0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870646)
# log(1 + f) = f + f² P(f) for √½ ≤ 1 + f ≤ √2, within 3e-8
LOG = (-0.4999999, 0.33333948, -0.2500178, 0.19962141, -0.16570206, 0.14917217, -0.1430864, 0.087374136)
# log((1 + s) / (1 - s)) = 2s + ⅔s³ + s⁵ P(s²) on the same interval, within 9e-12. Float64 has Taylor's series
LONG_LOG = {float32: (0.40000153, 0.28547093, 0.23419511), float64: tuple(2 / k for k in range(5, 29, 2))}
TWO_THIRDS_LOW = {float32: split(2 / 3)[1], float64: 2.0**-53 / 3}  # what rounding ⅔ loses
LONG_LN2 = {
    float32: (45426 / 65536, LN2 - 45426 / 65536),
    float64: doubles.LN2,
}  # e times the first is exact


def _doublings(x: Scalar, bias: int) -> tuple[Scalar, Scalar]:
    """The n nearest to x / ln 2: as a float, and with the bias added in the low bits of an integer."""
    shifted = multiply_add(x, LOG2_E, ROUNDER + bias)
    return shifted - (ROUNDER + bias), bits(shifted)


def _reduce(x: Scalar, bias: int) -> tuple[Scalar, Scalar]:
    """r and the biased n, for which exp(x) = 2ⁿ exp(r)."""
    n, biased = _doublings(x, bias)
    return multiply_add(n, -LN2_LOW, multiply_add(n, -LN2_HIGH, x)), biased


def _scaled(x: Scalar, twice_biased: Scalar) -> Scalar:
    """x 2ⁿ, in two steps so that it overflows and underflows as it should. The integer is n + 254."""
    half = twice_biased >> 1
    return x * power_of_two(half) * power_of_two(twice_biased - half)


def _clamped(x: Scalar) -> Scalar:
    """Past these limits exp is 0 or infinite. At the lower one the scale is exactly 0, so no denormal slows it."""
    return at_most(at_least(x, -176), 100)


def scaled_exp(x: Scalar, doublings: int) -> Scalar:
    """exp(x) times a small power of two, in float32. It overflows only if the product does."""
    r, biased = _reduce(_clamped(x), 254 + doublings)
    return _scaled(polynomial(r, (1, 1, *EXP)), biased)


def raised_exp(x: Scalar) -> Scalar:
    """exp(x) 2^RAISED_BY in float32, for x ≤ 0. It takes fewer steps, as it is 0 where it would be denormal."""
    r, biased = _reduce(at_least(x, RAISED_EXP_VANISHES), 127 + RAISED_BY)
    return polynomial(r, (1, 1, *EXP)) * power_of_two(biased)


@transcendental
def exp(x: Scalar) -> Scalar:
    return scaled_exp(x, 0)


@transcendental
def exp2(x: Scalar) -> Scalar:
    x = at_most(at_least(x, -254), 130)
    shifted = x + (ROUNDER + 254)
    r = (x - (shifted - (ROUNDER + 254))) * LN2
    return _scaled(polynomial(r, (1, 1, *EXP)), bits(shifted))


def _expm1_near_zero(r: Scalar) -> Scalar:
    return multiply_add(r * r, polynomial(r, EXP), r)


def moderate_expm1(x: Scalar) -> Scalar:
    """exp(x) - 1 in float32, for |x| < 87."""
    r, biased = _reduce(x, 127)
    scale = power_of_two(biased)
    return multiply_add(_expm1_near_zero(r), scale, scale - 1)


@transcendental
def expm1(x: Scalar) -> Scalar:
    r, biased = _reduce(at_most(at_least(x, -20), 89), 126)
    half_scale = power_of_two(biased)  # the whole of it could overflow before the result does
    half = multiply_add(_expm1_near_zero(r), half_scale, half_scale - 0.5)
    return select(abs(x) < 2.0**-25, x, half + half)


@form("sigmoid", WIDE)
def sigmoid(x: Scalar) -> Scalar:
    if x.dtype != float32:
        small = exp(-abs(x))
        return select(x < 0, small, 1) / (1 + small)
    # Both sides of 1 / (1 + exp(-x)) are scaled down, so that the divisor is finite even where the result is denormal.
    # At the upper limit it is infinite, which is quicker to divide by than a number that makes the result underflow.
    r, biased = _reduce(at_most(at_least(-x, -20), 133), 127 - 64)
    return 2.0**-64 / multiply_add(polynomial(r, (1, 1, *EXP)), power_of_two(biased), 2.0**-64)


def _octave(x: Scalar) -> Scalar:
    """The int32 e that brings a normal x / 2^e between √½ and √2."""
    return (x.view(int32) - SQRT_HALF_BITS) >> 23


def _without_octave(x: Scalar, octave: Scalar) -> Scalar:
    return (x.view(int32) - (octave << 23)).view(float32)


def _decompose(x: Scalar) -> tuple[Scalar, Scalar]:
    """e and f, for which a positive x is 2^e (1 + f)."""
    is_denormal = x < 2.0**-126
    normal = select(is_denormal, x * 2.0**23, x)
    octave = _octave(normal)
    return octave.cast(float32) - select(is_denormal, x.like(23), 0), _without_octave(normal, octave) - 1


def _logarithm(e: Scalar, f: Scalar, base: float) -> Scalar:
    """The logarithm of 2^e (1 + f), with the smallest terms added first."""
    curve = f * f * polynomial(f, LOG)
    if base == math.e:
        return multiply_add(e, LN2_HIGH, multiply_add(e, LN2_LOW, curve) + f)
    of_e, of_e_low = split(1 / math.log(base))
    fraction = multiply_add(f, of_e, multiply_add(curve, of_e, f * of_e_low))
    if base == 2:
        return e + fraction
    of_two = round(math.log(2, base) * 4096) / 4096
    return multiply_add(e, of_two, multiply_add(e, math.log(2, base) - of_two, fraction))


def in_domain(x: Scalar, logarithm: Scalar) -> Scalar:
    """The logarithm where x is positive and finite, and what IEEE 754 asks for elsewhere."""
    return select(x > 0, select(x < math.inf, logarithm, x), select(x.equals(0), -math.inf, x.like(math.nan)))


@transcendental
def log(x: Scalar) -> Scalar:
    return in_domain(x, _logarithm(*_decompose(x), math.e))


@transcendental
def log2(x: Scalar) -> Scalar:
    return in_domain(x, _logarithm(*_decompose(x), 2))


@transcendental
def log10(x: Scalar) -> Scalar:
    return in_domain(x, _logarithm(*_decompose(x), 10))


@transcendental
def log1p(x: Scalar) -> Scalar:
    # The rounded 1 + x only chooses the octave: f comes from x itself, and keeps its low bits.
    octave = _octave(1 + x)
    f = _without_octave(x, octave) + (power_of_two(127 - at_most(octave, 127)) - 1)
    return select(x.equals(0), x, in_domain(1 + x, _logarithm(octave.cast(float32), f, math.e)))


@form("logaddexp", WIDE)
def logaddexp(x: Scalar, y: Scalar) -> Scalar:
    gap = select(x.equals(y), 0, abs(x - y))  # inf - inf would be NaN
    return at_least(x, y) + log1p(exp(-gap))


@form("cbrt", WIDE)
def cbrt(x: Scalar) -> Scalar:
    """An estimate and one Newton step, after which the root of a cube is exact."""
    rough = exp(log(abs(x)) * (1 / 3))
    root = multiply_add(abs(x) / (rough * rough) - rough, 1 / 3, rough)
    return select(isfinite(x) & x.differs(0), times_sign(root, x), x)


def _long_log(e: Scalar, f: Scalar) -> tuple[Scalar, Scalar]:
    """The logarithm of 2^e (1 + f) as the sum of two floats, good to about 32 bits in float32 and 65 in float64."""
    inverse = 1 / (2 + f)
    s = f * inverse
    s_low = fma(-s, f, multiply_add(s, -2, f)) * inverse  # s + s_low = f / (2 + f)
    square, square_low = product_and_error(s, s)
    cube, cube_low = product_and_error(square, s)

    term, term_low = product_and_error(cube, 2 / 3)
    low = cube * multiply_add(square, polynomial(square, LONG_LOG[f.dtype]), TWO_THIRDS_LOW[f.dtype]) + term_low
    low = multiply_add(multiply_add(square_low, s, cube_low), 2 / 3, low)
    low = multiply_add(s_low, multiply_add(square, 2, 2), low)  # s_low times the slope
    fraction, fraction_low = sum_and_error(s + s, term)

    ln2_high, ln2_low = LONG_LN2[f.dtype]
    total, total_low = sum_and_error(e * ln2_high, fraction)
    return sum_and_error(total, multiply_add(e, ln2_low, low + fraction_low + total_low))


def _long_exp(x: Scalar, x_low: Scalar) -> Scalar:
    """exp(x + x_low), so close before its last rounding that a result which float32 can hold comes out exactly."""
    n, biased = _doublings(_clamped(x), 254)
    r_high = multiply_add(n, -LN2_HIGH, _clamped(x))
    r_low = multiply_add(n, -LN2_LOW, select(abs(x) < 110, x_low, 0))
    r = r_high + r_low
    whole, whole_low = sum_and_error(x.like(1), r_high)
    return _scaled(whole + (multiply_add(r * r, polynomial(r, EXP), r_low) + whole_low), biased)


@transcendental
def pow(x: Scalar, y: Scalar) -> Scalar:
    return power(x, y, _decompose, _long_exp)


def power(
    x: Scalar,
    y: Scalar,
    decompose: Callable[[Scalar], tuple[Scalar, Scalar]],
    long_exp: Callable[[Scalar, Scalar], Scalar],
) -> Scalar:
    # The error of log(x) is multiplied by y, so both it and the product are carried in two floats.
    logarithm, logarithm_low = _long_log(*decompose(abs(x)))
    product, product_low = product_and_error(y, in_domain(abs(x), logarithm))
    size = long_exp(product, multiply_add(y, logarithm_low, product_low))
    size = select(y.equals(0) | x.equals(1) | (x.equals(-1) & ~isnan(y)), 1, size)

    is_whole = y.unary("trunc").equals(y)
    is_odd = is_whole & (y * 0.5).unary("trunc").differs(y * 0.5)
    return select((x < 0) & isfinite(x) & ~is_whole, math.nan, select(is_odd, times_sign(size, x), size))
