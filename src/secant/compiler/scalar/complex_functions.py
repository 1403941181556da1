"""Transcendental functions of complex numbers, from the real ones.

Special values follow Annex G of C99, so the sign of a zero chooses the side of a branch cut. The inverse functions
follow Kahan, "Branch Cuts for Complex Elementary Functions".
"""

import math
from collections.abc import Callable

from secant.compiler.scalar import exponential as real
from secant.compiler.scalar.arithmetic import hypot
from secant.compiler.scalar.complex_arithmetic import (
    Complex,
    choose,
    define_complex,
    multiply,
    reciprocal,
    rescaling,
    square_root,
)
from secant.compiler.scalar.floats import at_least, at_most, copysign, isfinite, isinf, isnan, largest, times_sign
from secant.compiler.scalar.hyperbolic import asinh, cosh, sinh
from secant.compiler.scalar.program import Scalar, repeat, select
from secant.compiler.scalar.trigonometric import atan2, cos, sin

HUGE = 2.0**30  # beside this, 1 is lost in the square of even a float64
SMALL_POWERS = 100  # whole exponents below this are done by multiplying, so that i² is exactly -1


def _turned(length: Complex, growth: Scalar, angle: Scalar) -> Complex:
    """The parts of `length`, times the cosine and the sine of the angle, and then twice by `growth`.

    So the result can be finite where the whole length is not. An angle of 0 gives 0 beside any length.
    """
    x, y = length.real * cos(angle) * growth * growth, length.imag * sin(angle) * growth * growth
    return Complex(x, select(angle.equals(0), times_sign(angle, length.imag), y))


def _excess(x: Scalar) -> tuple[Scalar, Scalar]:
    """x as the sum of a part whose exp is finite and twice the rest: that part, and the exp of the rest."""
    limit = math.floor(math.log(largest(x.dtype)))
    return at_most(x, limit), real.exp(0.5 * at_least(x - limit, 0))


def exp(z: Complex) -> Complex:
    x, growth = _excess(z.real)
    result = _turned(Complex(real.exp(x), real.exp(x)), growth, z.imag)
    aimless = choose(z.real < 0, z.like(0, 0), z.like(math.inf, math.nan))
    return choose(isinf(z.real) & ~isfinite(z.imag), aimless, result)


def expm1(z: Complex) -> Complex:
    x, y = z
    half_sine = sin(0.5 * y)
    near_zero = real.expm1(x) * cos(y) - 2 * half_sine * half_sine
    return Complex(select(abs(x) < 1, near_zero, exp(z).real - 1), exp(z).imag)


def _hyperbolic(z: Complex, along: Callable[[Scalar], Scalar], across: Callable[[Scalar], Scalar]) -> Complex:
    size, growth = _excess(abs(z.real))
    x = copysign(size, z.real)
    length = Complex(along(x), across(x))
    result = _turned(length, growth, z.imag)
    # With a zero angle, a part that is 0 stays so, and an infinite number stays infinite.
    result = choose(isfinite(z.imag), result, length.map(lambda part: select(part.equals(0), part, math.nan)))
    return Complex(select(isinf(z.real) & ~isfinite(z.imag), math.inf, result.real), result.imag)


def complex_sinh(z: Complex) -> Complex:
    return _hyperbolic(z, sinh, cosh)


def complex_cosh(z: Complex) -> Complex:
    return _hyperbolic(z, cosh, sinh)


def complex_tanh(z: Complex) -> Complex:
    x, y = z
    near = copysign(at_most(abs(x), 20), x)  # from here on the real part is ±1
    divisor = sinh(near) * sinh(near) + cos(y) * cos(y)
    is_far = abs(x) > 20
    imag = sin(y) * cos(y) * select(is_far, 4 * real.exp(-2 * abs(x)), 1 / divisor)
    imag = select(y.equals(0), y, select(isinf(x) & ~isfinite(y), copysign(0, y), imag))
    is_settled = isinf(x) | (is_far & isfinite(y))
    return Complex(select(is_settled, copysign(1, x), select(x.equals(0), x, sinh(near) * cosh(near) / divisor)), imag)


def _log_modulus(z: Complex, square_less_one: Scalar) -> Scalar:
    """log |z|. Near the unit circle it comes from |z|² - 1, which the caller has without rounding |z|²."""
    scale = rescaling(z)
    shift = select(scale > 1, 54 * math.log(2), select(scale < 1, scale.like(-2 * math.log(2)), 0))
    far = real.log(hypot(z.real * scale, z.imag * scale)) - shift
    return select((square_less_one > -0.5) & (square_less_one < 3), 0.5 * real.log1p(square_less_one), far)


def log(z: Complex) -> Complex:
    larger, smaller = z.size(), at_most(abs(z.imag), abs(z.real))
    return Complex(_log_modulus(z, (larger - 1) * (larger + 1) + smaller * smaller), atan2(z.imag, z.real))


def log1p(z: Complex) -> Complex:
    x, y = z
    return Complex(_log_modulus(Complex(1 + x, y), x * (2 + x) + y * y), atan2(y, 1 + x))


def pow(z: Complex, w: Complex) -> Complex:
    def square_and_multiply(*values: Scalar) -> tuple[Scalar, ...]:
        result, factor, left = Complex(*values[:2]), Complex(*values[2:4]), values[4]
        half = (0.5 * left).unary("trunc")
        return *choose(left > half + half, multiply(result, factor), result), *multiply(factor, factor), half

    is_small = w.imag.equals(0) & w.real.unary("trunc").equals(w.real) & (abs(w.real) < SMALL_POWERS)
    first = (*z.like(1, 0), *choose(w.real < 0, reciprocal(z), z), select(is_small, abs(w.real), 0))
    product = Complex(*repeat(first, lambda *values: values[4] > 0, square_and_multiply)[:2])
    result = choose(is_small, product, exp(multiply(w, log(z))))
    of_zero = choose(w.real > 0, z.like(0, 0), z.like(math.nan, math.nan))
    return choose(z.is_zero() & ~w.is_zero(), of_zero, result)


def _arcsine_parts(z: Complex) -> tuple[Scalar, Scalar]:
    """With asin(z) = u + iv: a length such that tan(u) is the real part of z over it, and |v|."""
    x, y = z.map(abs)
    left, right = square_root(Complex(1 - x, -y)), square_root(Complex(1 + x, y))
    run = left.real * right.real - left.imag * right.imag
    height = asinh(left.real * right.imag - left.imag * right.real)
    is_huge = (x > HUGE) | (y > HUGE)
    far_height = real.log(hypot(0.25 * x, 0.25 * y)) + math.log(8)
    return select(is_huge, y, run), select(is_huge, far_height, height)


def asin(z: Complex) -> Complex:
    run, height = _arcsine_parts(z)
    return Complex(select(z.real.equals(0), z.real, atan2(z.real, run)), copysign(height, z.imag))


def acos(z: Complex) -> Complex:
    run, height = _arcsine_parts(z)
    return Complex(select(z.real.equals(0), math.pi / 2, atan2(run, z.real)), -copysign(height, z.imag))


def acosh(z: Complex) -> Complex:
    angle, height = acos(z)
    return Complex(abs(height), copysign(angle, z.imag))


def atanh(z: Complex) -> Complex:
    x, y = z.map(abs)
    gap = hypot(1 - x, y)
    # The real part is half the logarithm of |1 + z| / |1 - z|. At the pole the square of the gap could underflow.
    is_at_pole = gap < 1 / HUGE
    along = select(is_at_pole, 0.5 * (math.log(2) - real.log(gap)), 0.25 * real.log1p(4 * (x / gap) / gap))
    near = Complex(select(x.equals(0), x, along), 0.5 * atan2(y + y, (1 - x) * (1 + x) - y * y))
    quarter = hypot(0.25 * x, 0.25 * y)  # far out, atanh(z) is 1 / z + iπ/2
    far_x, far_y = (select(z.is_infinite(), 0, part / 16 / quarter / quarter) for part in (x, y))
    far = Complex(far_x, select(isnan(y), y, math.pi / 2 - far_y))
    result = choose(quarter > HUGE, far, near)
    return Complex(copysign(result.real, z.real), copysign(result.imag, z.imag))


define_complex(
    exp=exp,
    expm1=expm1,
    log=log,
    log1p=log1p,
    log2=lambda z: log(z).map(lambda part: part * math.log2(math.e)),
    log10=lambda z: log(z).map(lambda part: part * math.log10(math.e)),
    pow=pow,
    sinh=complex_sinh,
    cosh=complex_cosh,
    tanh=complex_tanh,
    sin=lambda z: complex_sinh(z.times_i()).over_i(),
    cos=lambda z: complex_cosh(z.times_i()),
    tan=lambda z: complex_tanh(z.times_i()).over_i(),
    asin=asin,
    acos=acos,
    atan=lambda z: atanh(z.times_i()).over_i(),
    asinh=lambda z: asin(z.times_i()).over_i(),
    acosh=acosh,
    atanh=atanh,
)
