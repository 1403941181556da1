"""The tails of the error function, and its inverses."""

import math

from secant.base.dtypes import float32
from secant.compiler.scalar.exponential import exp, log
from secant.compiler.scalar.fits import ERFCX, ERFINV_FAR, ERFINV_MIDDLE, ERFINV_TAIL
from secant.compiler.scalar.floats import WIDE, at_most, bits, polynomial, sqrt
from secant.compiler.scalar.forms import form, transcendental
from secant.compiler.scalar.program import Scalar, multiply_add, select


def _exp_of_square(x: Scalar, factor: float) -> Scalar:
    """exp(factor x²), for a power of two. exp would magnify the square's rounding error, so that is added back."""
    size = at_most(abs(x), 64)
    cut = 12 if x.dtype == float32 else 27
    high = (bits(size) >> cut << cut).view(x.dtype)
    low, square = size - high, size * size
    lost = (high * high - square) + 2 * high * low + low * low
    return exp(factor * square) * multiply_add(lost, factor, 1)


def _right_erfcx(x: Scalar) -> Scalar:
    """exp(x²) erfc(x) for x ≥ 0, in the variable of Shepherd and Laframboise, which brings infinity to 1."""
    near = at_most(x, 2.0**60)
    return polynomial((near - 3) / (near + 3), ERFCX[x.dtype]) / (x + 0.5)


@form("erfcx", WIDE)
def erfcx(x: Scalar) -> Scalar:
    right = _right_erfcx(abs(x))
    return select(x < 0, 2 * _exp_of_square(x, 1) - right, right)


@transcendental
def erfc(x: Scalar) -> Scalar:
    tail = _right_erfcx(abs(x)) * _exp_of_square(x, -1)
    return select(x.equals(0), 1, select(x < 0, 2 - tail, tail))


@form("ndtr", WIDE)
def ndtr(x: Scalar) -> Scalar:
    tail = 0.5 * _right_erfcx(abs(x) * math.sqrt(0.5)) * _exp_of_square(x, -0.5)
    return select(x.equals(0), 0.5, select(x > 0, 1 - tail, tail))


def _inverse(y: Scalar, gap: Scalar) -> Scalar:
    """The x whose erf is y, given also the gap 1 - |y|, which keeps the digits that y loses in the tails.

    The variable w is from Giles, "Approximating the erfinv function".
    """
    w = -log(gap * (2 - gap))
    root, dtype = sqrt(w), y.dtype
    far = polynomial(1 / sqrt(root) - 0.3125, ERFINV_FAR[dtype])
    tail = select(gap.equals(0), math.inf, root * select(w < 25, polynomial(root - 3.5, ERFINV_TAIL[dtype]), far))
    return select(w < 4, y * polynomial(w - 2, ERFINV_MIDDLE[dtype]), select(y < 0, -tail, tail))


@form("erfinv", WIDE)
def erfinv(y: Scalar) -> Scalar:
    return _inverse(y, 1 - abs(y))


@form("erfcinv", WIDE)
def erfcinv(q: Scalar) -> Scalar:
    return _inverse(1 - q, at_most(q, 2 - q))
