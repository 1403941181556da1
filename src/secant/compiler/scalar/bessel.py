"""Modified Bessel functions, scaled by exp(-|x|). Their power series has only positive terms, so nothing cancels."""

from secant.base.dtypes import float32, float64
from secant.base.series import bessel_asymptotic_series, bessel_series
from secant.compiler.scalar.exponential import exp
from secant.compiler.scalar.floats import WIDE, at_most, polynomial, sqrt, times_sign
from secant.compiler.scalar.forms import define
from secant.compiler.scalar.program import Scalar, select

# dtype -> where the asymptotic series takes over, the terms of the power series, and its own
RANGES = {float32: (9, 17, 12), float64: (19, 36, 28)}


def _scaled_bessel(order: int, x: Scalar) -> Scalar:
    limit, near_terms, far_terms = RANGES[x.dtype]
    half = 0.5 * at_most(x, limit)
    near = polynomial(half * half, bessel_series(order, near_terms)) * exp(-2 * half)
    far = polynomial(1 / x, bessel_asymptotic_series(order, far_terms))
    return select(x < limit, near * half if order else near, far / sqrt(x))


define(WIDE, i0e=lambda x: _scaled_bessel(0, abs(x)), i1e=lambda x: times_sign(_scaled_bessel(1, abs(x)), x))
