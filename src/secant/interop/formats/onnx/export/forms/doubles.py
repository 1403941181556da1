"""Float64 where runtimes fail it: functions for which they have no kernel and the scalar programs need the C library,
and arithmetic with a constant that they take for 0 or 1."""

import math
from collections.abc import Callable

import numpy as np

from secant.base.dtypes import float32, float64
from secant.base.series import LOG_SQRT_TWO_PI, STIRLING
from secant.compiler.rewriting import uniform_number
from secant.core.value import ArrayType, Value
from secant.interop.formats.onnx.export.forms import elementwise, scalar  # noqa: F401  (their forms serve the other dtypes)
from secant.interop.formats.onnx.export.nodes import forms
from secant.primitives import elementwise as p
from secant.primitives.elementwise import select
from secant.primitives.rules import broadcast_to
from secant.primitives.special import erfc, erfcx, lgamma, polynomial

HUGE = 1e150  # its square is still finite
STIRLING_FROM = 10


def _atan(x: Value) -> Value:
    """The float32 result, plus the tangent of what it lacks."""
    x = select(p.abs(x) > HUGE, p.sign(x) * HUGE, x)
    rough = p.atan(x.astype(float32)).astype(float64)
    sine, cosine = p.sin(rough), p.cos(rough)
    return rough + (x * cosine - sine) / (cosine + x * sine)


def _sinh(x: Value) -> Value:
    small, root = p.expm1(p.abs(x)), p.exp(0.5 * p.abs(x))
    return p.sign(x) * select(p.abs(x) < 20, 0.5 * (small + small / (small + 1)), 0.5 * root * root)


def _cosh(x: Value) -> Value:
    root = p.exp(0.5 * p.abs(x))
    return 0.5 * root * root + 0.5 / root / root


def _asinh(x: Value) -> Value:
    size = p.abs(x)
    return p.sign(x) * select(size > HUGE, p.log(size) + math.log(2), p.log1p(size + x * x / (1 + p.sqrt(1 + x * x))))


def _acosh(x: Value) -> Value:
    return select(x > HUGE, p.log(x) + math.log(2), p.log1p((x - 1) + p.sqrt(x - 1) * p.sqrt(x + 1)))


def _erf(x: Value) -> Value:
    series = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(13)]
    return select(p.abs(x) < 0.5, x * polynomial(x * x, series), p.sign(x) * (1 - erfc(p.abs(x))))


def _erfc(x: Value) -> Value:
    tail = erfcx(p.abs(x)) * p.exp(-(x * x))
    return select(x < 0, 2 - tail, tail)


def _lgamma(x: Value) -> Value:
    """Stirling's series, after a recurrence up to where it holds, and a reflection for x < 0."""
    size = p.abs(x)
    is_near = size < STIRLING_FROM
    z = select(is_near, size + STIRLING_FROM, size)
    steps = select(is_near, math.prod((size + k for k in range(1, STIRLING_FROM)), start=size), 1)
    right = (z - 0.5) * (p.log(z) - 1) + (LOG_SQRT_TWO_PI - 0.5) + polynomial(1 / (z * z), STIRLING) / z - p.log(steps)
    left = p.log(math.pi / p.abs(p.sin(math.pi * (x - p.round(x))))) - p.log(size) - right
    return select(p.isinf(x), math.inf, select(x.equals(1) | x.equals(2), 0, select(x < 0, left, right)))


def _tgamma(x: Value) -> Value:
    size, is_whole = p.exp(lgamma(x)), p.floor(x).equals(x)
    is_negative = p.signbit(x) & (x.equals(0) | p.remainder(p.floor(x), x.like(2)).equals(1))
    return select(is_whole & (x < 0), math.nan, select(is_negative, -size, size))


IN_FLOAT64: dict[str, Callable[[Value], Value]] = {
    "tan": lambda x: p.sin(x) / p.cos(x),
    "asin": lambda x: p.atan2(x, p.sqrt((1 - x) * (1 + x))),
    "acos": lambda x: p.atan2(p.sqrt((1 - x) * (1 + x)), x),
    "atan": _atan,
    "sinh": _sinh,
    "cosh": _cosh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": lambda x: 0.5 * (p.log1p(x) - p.log1p(-x)),
    "erf": _erf,
    "erfc": _erfc,
    "lgamma": _lgamma,
    "tgamma": _tgamma,
}


def _by_dtype(double: Callable[[Value], Value], usual: Callable[..., Value]) -> Callable[[ArrayType, Value], Value]:
    return lambda result, x: double(x) if x.dtype == float64 else usual(result, x)


forms.update({name: _by_dtype(double, forms[name]) for name, double in IN_FLOAT64.items()})


# ONNX Runtime removes an op whose constant changes nothing once it is rounded to float32, as in x + 1e-300.
# The op -> that neutral number, and the same result from a node that stays.
NEARLY_IDLE: dict[str, tuple[int, Callable[[Value, float], Value]]] = {
    "add": (0, lambda x, number: number - -x),
    "subtract": (0, lambda x, number: -number - -x),
    "multiply": (1, lambda x, number: -x * -number),
    "divide": (1, lambda x, number: -x / -number),
}


def _never_dropped(name: str, usual: Callable[..., Value]) -> Callable[[ArrayType, Value, Value], Value]:
    neutral, restated = NEARLY_IDLE[name]

    def arithmetic(result: ArrayType, x: Value, y: Value) -> Value:
        orders = [(x, y), (y, x)] if name in ("add", "multiply") else [(x, y)]
        for operand, other in orders if result.dtype == float64 else ():
            number = uniform_number(other)
            if number is not None and 0 < abs(number - neutral) < 1 and np.float32(number) == neutral:
                return broadcast_to(restated(operand, number), result.shape)
        return usual(result, x, y)

    return arithmetic


forms.update({name: _never_dropped(name, forms[name]) for name in NEARLY_IDLE})
