"""Complex numbers as pairs of real Scalars, and their arithmetic."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from secant.base.dtypes import COMPLEX
from secant.compiler.scalar.arithmetic import hypot
from secant.compiler.scalar.conversions import join, parts
from secant.compiler.scalar.floats import WIDE, at_least, copysign, isfinite, isinf, isnan, largest, smallest, sqrt
from secant.compiler.scalar.forms import define, form
from secant.compiler.scalar.program import Scalar, select


class Complex(NamedTuple):
    real: Scalar
    imag: Scalar

    def map(self, function: Callable[[Scalar], Scalar]) -> Complex:
        return Complex(function(self.real), function(self.imag))

    def like(self, real: float, imag: float) -> Complex:
        return Complex(self.real.like(real), self.real.like(imag))

    def times_i(self) -> Complex:
        return Complex(-self.imag, self.real)

    def over_i(self) -> Complex:
        return Complex(self.imag, -self.real)

    def is_zero(self) -> Scalar:
        return self.real.equals(0) & self.imag.equals(0)

    def is_infinite(self) -> Scalar:
        return isinf(self.real) | isinf(self.imag)

    def size(self) -> Scalar:
        """The larger part, which is within √2 of the modulus and cannot overflow."""
        return at_least(abs(self.real), abs(self.imag))


def choose(condition: Scalar, if_true: Complex, if_false: Complex) -> Complex:
    return Complex(select(condition, if_true.real, if_false.real), select(condition, if_true.imag, if_false.imag))


def _on_pairs(function: Callable[..., Complex | Scalar], *operands: Scalar) -> Scalar:
    result = function(*(Complex(*parts(z)) for z in operands))
    return join(*result) if isinstance(result, Complex) else result


def define_complex(**functions: Callable[..., Complex | Scalar]) -> None:
    """Register functions of pairs as the forms for both complex dtypes."""
    for name, function in functions.items():
        form(name, COMPLEX)(functools.partial(_on_pairs, function))


def rescaling(z: Complex) -> Scalar:
    """An even power of two that brings z clear of overflow and of the denormals. Mostly it is 1."""
    dtype = z.real.dtype
    upward = select(z.size() < smallest(dtype) * 2.0**54, z.real.like(2.0**54), 1)
    return select(z.size() > largest(dtype) / 4, 0.25, upward)


def multiply(z: Complex, w: Complex) -> Complex:
    return Complex(z.real * w.real - z.imag * w.imag, z.real * w.imag + z.imag * w.real)


def divide(z: Complex, w: Complex) -> Complex:
    """Smith's method, which never squares the divisor."""
    is_upright = abs(w.real) < abs(w.imag)
    z, w = choose(is_upright, z.over_i(), z), choose(is_upright, w.over_i(), w)
    z_scale, w_scale = rescaling(z), rescaling(w)
    (a, b), (c, d) = z.map(lambda part: part * z_scale), w.map(lambda part: part * w_scale)
    slope = d / c
    quotient = Complex(a + b * slope, b - a * slope).map(lambda part: part / (c + d * slope) * (w_scale / z_scale))
    return choose(w.is_zero(), z.map(lambda part: part / 0), quotient)


def reciprocal(z: Complex) -> Complex:
    return divide(z.like(1, 0), z)


def square_root(z: Complex) -> Complex:
    scale = rescaling(z)
    x, y = z.map(lambda part: abs(part) * scale)
    larger = sqrt(0.5 * (x + hypot(x, y))) / sqrt(scale)
    smaller = select(z.is_zero(), 0, abs(z.imag) / (larger + larger))
    real, imag = choose(z.real < 0, Complex(smaller, larger), Complex(larger, smaller))
    return choose(isinf(y), Complex(y, z.imag), Complex(real, copysign(imag, z.imag)))


def _sign(z: Complex) -> Complex:
    # If one part is infinite, a finite part is treated as zero.
    axis = z.map(lambda part: copysign(isinf(part).cast(part.dtype), part))
    scaled = choose(isinf(z.real) ^ isinf(z.imag), axis, z.map(lambda part: part * rescaling(z)))
    return choose(z.is_zero(), z.like(0, 0), scaled.map(lambda part: part / hypot(*scaled)))


def _equal(z: Complex, w: Complex) -> Scalar:
    return z.real.equals(w.real) & z.imag.equals(w.imag)


define(WIDE, complex=join)
define_complex(
    real=lambda z: z.real,
    imag=lambda z: z.imag,
    conj=lambda z: Complex(z.real, -z.imag),
    negative=lambda z: z.map(lambda part: -part),
    round=lambda z: z.map(lambda part: part.unary("round")),
    add=lambda z, w: Complex(z.real + w.real, z.imag + w.imag),
    subtract=lambda z, w: Complex(z.real - w.real, z.imag - w.imag),
    multiply=multiply,
    scale=lambda z, w: choose(z.is_zero(), z.like(0, 0), multiply(z, w)),
    chain=lambda z, w: choose(z.is_zero() | w.is_zero(), z.like(0, 0), multiply(z, w)),
    divide=divide,
    reciprocal=reciprocal,
    sqrt=square_root,
    rsqrt=lambda z: reciprocal(square_root(z)),
    abs=lambda z: hypot(*z),
    sign=_sign,
    equal=_equal,
    not_equal=lambda z, w: ~_equal(z, w),
    isnan=lambda z: isnan(z.real) | isnan(z.imag),
    isinf=Complex.is_infinite,
    isfinite=lambda z: isfinite(z.real) & isfinite(z.imag),
)
