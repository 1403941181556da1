"""Elementwise primitives. Where ONNX leaves a case undefined or a runtime would trap, the form spells it out."""

import math
from collections.abc import Callable

import numpy as np
from onnx import helper

from secant.base import dtypes
from secant.base.dtypes import FLOATS, INTEGERS, SIGNED, DType, bool_, float64
from secant.compiler.rewriting import uniform_number
from secant.composites.precision import widened
from secant.core.value import ArrayType, Value, constant
from secant.interop.formats.onnx.export.nodes import form, forms, node
from secant.primitives import elementwise as p
from secant.primitives.elementwise import select
from secant.primitives.rules import broadcast_to

SAME = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "abs": "Abs",
    "equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "isnan": "IsNaN",
    "isinf": "IsInf",
    **{name: name.title() for name in ("reciprocal", "sqrt", "exp", "log", "floor", "ceil", "round", "sigmoid", "erf")},
    **{name: name.title() for name in ("sin", "cos", "tan", "asin", "acos", "atan")},
    **{name: name.title() for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
}


def _same(name: str) -> Callable[..., Value]:
    return lambda result, *operands: node(name, *operands, like=result)


forms.update({name: _same(onnx_name) for name, onnx_name in SAME.items()})


def formula(function: Callable[..., Value]) -> Callable[..., Value]:
    """Register a function of floats under its own name. Halves are rounded once, at its end."""
    name = function.__name__.strip("_")
    forms[name] = lambda result, *operands: function(*map(widened, operands)).astype(result.dtype)
    return function


@form("where")
def _where(result: ArrayType, condition: Value, x: Value, y: Value) -> Value:
    return (condition & x) | (~condition & y) if x.dtype == bool_ else node("Where", condition, x, y, like=result)


@form("not_equal")
def _not_equal(result: ArrayType, x: Value, y: Value) -> Value:
    return ~x.equals(y)


@form("isfinite")
def _isfinite(result: ArrayType, x: Value) -> Value:
    return p.abs(x) < math.inf


@form("sign")
def _sign(result: ArrayType, x: Value) -> Value:
    sign = node("Sign", x, like=result)
    return select(p.isnan(x), x, sign) if x.dtype in FLOATS else sign


forms["maximum"], forms["minimum"] = _same("Max"), _same("Min")


def cast(x: Value, dtype: DType) -> Value:
    """ONNX's own conversion, which is undefined for a float that the integer cannot hold."""
    return node("Cast", x, like=ArrayType(x.shape, dtype), to=helper.np_dtype_to_tensor_dtype(dtype))


@form("convert")
def _convert(result: ArrayType, x: Value, dtype: DType) -> Value:
    if x.dtype not in FLOATS or dtype not in INTEGERS:
        return cast(x, dtype)
    x, (low, high) = widened(x), dtypes.extremes(dtype)
    is_high, is_low = x >= float(high), x <= float(low)
    inside = cast(select(is_high | is_low | p.isnan(x), 0, x), dtype)
    return select(is_high, high, select(is_low, low, inside))


@form("scale")
def _scale(result: ArrayType, x: Value, y: Value) -> Value:
    return select(x.equals(0), 0, x * y)


@form("chain")
def _chain(result: ArrayType, x: Value, y: Value) -> Value:
    return select(x.equals(0) | y.equals(0), 0, x * y)


@form("pow")
def _pow(result: ArrayType, x: Value, y: Value) -> Value:
    if x.dtype in FLOATS:
        return node("Pow", x, y, like=result)
    # Runtimes take an integer's power through a float, so this squares and multiplies, once for each bit of y.
    exponent = uniform_number(y)
    is_negative, total = y < 0, broadcast_to(x.like(1), result.shape)
    rest, square = select(is_negative, p.remainder(y, y.like(2)), y), x
    for _ in range(8 * x.dtype.itemsize if exponent is None else max(exponent, 1).bit_length()):
        total = select(p.remainder(rest, rest.like(2)).equals(1), total * square, total)
        rest, square = quotient(rest, rest.like(2)), square * square
    return select(is_negative & ~p.abs(x).equals(1), 0, total) if x.dtype in SIGNED else total


def quotient(x: Value, y: Value) -> Value:
    """Of integers, rounded towards 0."""
    if uniform_number(x) == 1:  # ONNX Runtime takes n × (1 / y) for n / y, even among integers
        return select(p.abs(y).equals(x), y, 0)
    return node("Div", x, y, like=p.add.type_rule(x.type, y.type))


def _is_safe(divisor: Value) -> bool:
    known = getattr(divisor, "known", None)
    return known is not None and known.dtype != object and bool(np.all(known > 0))


def _safe(divisor: Value) -> Value:
    """1 in place of the integers by which a division may trap."""
    if _is_safe(divisor):
        return divisor
    return select(divisor.equals(0) | divisor.equals(-1) if divisor.dtype in SIGNED else divisor.equals(0), 1, divisor)


@form("fmod")
def _fmod(result: ArrayType, x: Value, y: Value) -> Value:
    if x.dtype in FLOATS:
        return node("Mod", x, y, like=result, fmod=1)
    return x - quotient(x, _safe(y)) * _safe(y)


@form("remainder")
def _remainder(result: ArrayType, x: Value, y: Value) -> Value:
    if x.dtype not in FLOATS:
        return node("Mod", x, _safe(y), like=result)
    rest = p.fmod(x, y)
    return select(rest.equals(0), p.copysign(x.like(0), y), select(_differ_in_sign(rest, y), rest + y, rest))


def _differ_in_sign(x: Value, y: Value) -> Value:
    return p.bitwise_xor(x < 0, y < 0)


@form("floor_divide")
def _floor_divide(result: ArrayType, x: Value, y: Value) -> Value:
    if x.dtype in FLOATS:
        x, y = widened(x), widened(y)
        rest = p.fmod(x, y)
        whole = p.round((x - rest) / y) - (_differ_in_sign(rest, y) & ~rest.equals(0)).astype(x.dtype)
        return select(p.isinf(x) | p.isinf(y) | y.equals(0), x / y, whole).astype(result.dtype)
    whole = quotient(x, _safe(y))
    if x.dtype in SIGNED:
        whole -= (_differ_in_sign(x, y) & ~(whole * _safe(y)).equals(x)).astype(x.dtype)
    if _is_safe(y):
        return whole
    return select(y.equals(0), 0, select(y.equals(-1), -x, whole) if x.dtype in SIGNED else whole)


def _bitwise(on_bool: str) -> Callable[..., Value]:
    return lambda result, *xs: node(on_bool if result.dtype == bool_ else f"Bitwise{on_bool}", *xs, like=result)


forms.update({f"bitwise_{name.lower()}": _bitwise(name) for name in ("And", "Or", "Xor")})
forms["bitwise_invert"] = _bitwise("Not")


def _shifted(result: ArrayType, x: Value, count: Value, direction: str) -> Value:
    """ONNX shifts only unsigned integers, and only by less than their width."""
    unsigned = np.dtype(f"u{max(x.dtype.itemsize, 4)}")
    fits = (count >= 0) & (count < 8 * x.dtype.itemsize)
    operands = x.astype(unsigned), select(fits, count, 0).astype(unsigned)
    moved = node("BitShift", *operands, like=ArrayType(result.shape, unsigned), direction=direction)
    return select(fits, moved.astype(x.dtype), 0)


@form("bitwise_left_shift")
def _left_shift(result: ArrayType, x: Value, count: Value) -> Value:
    return _shifted(result, x, count, "LEFT")


@form("bitwise_right_shift")
def _right_shift(result: ArrayType, x: Value, count: Value) -> Value:
    if x.dtype not in SIGNED:
        return _shifted(result, x, count, "RIGHT")
    moved = _shifted(result, select(x < 0, -1 - x, x), count, "RIGHT")
    return select(x < 0, -1 - moved, moved)


@formula
def _rsqrt(x: Value) -> Value:
    return p.reciprocal(p.sqrt(x))


@formula
def _trunc(x: Value) -> Value:
    return select(x < 0, p.ceil(x), p.floor(x))


@formula
def _signbit(x: Value) -> Value:
    return (x < 0) | (p.reciprocal(x) < 0)


@formula
def _copysign(x: Value, y: Value) -> Value:
    return p.abs(x) * select(p.signbit(y), x.like(-1), 1)


@formula
def _exp2(x: Value) -> Value:
    return p.pow(x.like(2), x)


@formula
def _cbrt(x: Value) -> Value:
    return p.copysign(p.pow(p.abs(x).astype(float64), constant(1 / 3, float64)).astype(x.dtype), x)


@formula
def _log2(x: Value) -> Value:
    return (p.log(x.astype(float64)) / math.log(2)).astype(x.dtype)


@formula
def _log10(x: Value) -> Value:
    return (p.log(x.astype(float64)) / math.log(10)).astype(x.dtype)


@formula
def _log1p(x: Value) -> Value:
    """The quotient puts back what rounding 1 + x has lost."""
    u = 1 + x
    return select(u.equals(1) | u.equals(math.inf), x, p.log(u) * (x / (u - 1)))


@formula
def _expm1(x: Value) -> Value:
    """Kahan's way: the error of the exponential cancels in the quotient."""
    u = p.exp(x)
    return select(u.equals(1), x, select(p.abs(x) < 1, (u - 1) * (x / p.log(u)), u - 1))


@formula
def _logaddexp(x: Value, y: Value) -> Value:
    return select(x.equals(y), x + math.log(2), p.maximum(x, y) + p.log1p(p.exp(-p.abs(x - y))))


@formula
def _hypot(x: Value, y: Value) -> Value:
    large, small = p.maximum(p.abs(x), p.abs(y)), p.minimum(p.abs(x), p.abs(y))
    ratio = select(large.equals(0), 0, small / large)
    return select(p.isinf(x) | p.isinf(y), math.inf, large * p.sqrt(1 + ratio * ratio))


@formula
def _atan2(y: Value, x: Value) -> Value:
    is_diagonal = p.abs(x).equals(p.abs(y))
    angle = p.atan(select(is_diagonal, (~y.equals(0)).astype(y.dtype), p.abs(y / x)))
    return p.copysign(select(p.signbit(x), math.pi - angle, angle), y)
