"""Arithmetic, comparisons and functions of single elements."""

import math
from collections.abc import Callable
from typing import Any, Literal

from secant import ops, special
from secant.base import dtypes
from secant.interop.common.integer_division import truncated_quotient
from secant.interop.formats.pytorch.nodes import Operand
from secant.interop.formats.pytorch.ops.common import aten, converted, promoted, scaled, widened
from secant.tensor import Tensor

Function = Callable[..., Tensor]

# These keep integers as they are.
EXACT_UNARY: dict[str, Function] = {
    "abs absolute": ops.abs,
    "neg negative": ops.negative,
    "positive resolve_conj resolve_neg": ops.copy,
    "sign sgn": ops.sign,
    "ceil": ops.ceil,
    "floor": ops.floor,
    "trunc fix": ops.trunc,
    "frac": lambda x: x - ops.trunc(x),
    "square": ops.square,
    "conj _conj conj_physical _conj_physical": ops.conj,
    "real": ops.real,
    "imag": ops.imag,
    "isnan": ops.isnan,
    "isinf": ops.isinf,
    "isfinite": ops.isfinite,
    "isposinf": ops.isposinf,
    "isneginf": ops.isneginf,
}
FLOAT_UNARY: dict[str, Function] = {
    **{
        name: getattr(ops, name)
        for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "sqrt", "rsqrt", "reciprocal", "exp", "log", "log2"]
    },
    **{name: getattr(ops, name) for name in ["log10", "deg2rad", "rad2deg", "angle", "signbit"]},
    **{f"a{name} arc{name}": getattr(ops, f"a{name}") for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{f"{name} special_{name}": getattr(ops, name) for name in ("exp2", "expm1", "log1p")},
    **{f"{name} special_{name}": getattr(special, name) for name in ["erf", "erfc", "erfinv", "digamma", "i0", "sinc"]},
    **{
        f"special_{name}": getattr(special, name)
        for name in ["entr", "erfcx", "i0e", "i1", "i1e", "log_ndtr", "ndtr", "ndtri", "psi"]
    },
    "lgamma special_gammaln": special.lgamma,
    "sigmoid special_expit": ops.sigmoid,
}
EXACT_BINARY: dict[str, Function] = {
    "mul multiply": ops.multiply,
    "floor_divide": ops.floor_divide,
    "remainder": ops.remainder,
    "fmod": ops.fmod,
    "maximum": ops.maximum,
    "minimum": ops.minimum,
    "fmax": ops.fmax,
    "fmin": ops.fmin,
}
FLOAT_BINARY: dict[str, Function] = {
    "atan2 arctan2": ops.atan2,
    "copysign": ops.copysign,
    "hypot": ops.hypot,
    "logaddexp": ops.logaddexp,
    "ldexp": lambda x, y: x * ops.exp2(y),
    "xlogy special_xlogy": special.xlogy,
    "special_xlog1py": special.xlog1py,
    "special_zeta": special.zeta,
    "igamma special_gammainc": special.gammainc,
    "igammac special_gammaincc": special.gammaincc,
}
# These work in their operands' common dtype, however narrow.
PLAIN_BINARY: dict[str, Function] = {
    "eq": ops.equal,
    "ne not_equal": ops.not_equal,
    "lt less": ops.less,
    "le less_equal": ops.less_equal,
    "gt greater": ops.greater,
    "ge greater_equal": ops.greater_equal,
    "bitwise_and __and__": ops.bitwise_and,
    "bitwise_or __or__": ops.bitwise_or,
    "bitwise_xor __xor__": ops.bitwise_xor,
    "bitwise_left_shift __lshift__": ops.bitwise_left_shift,
    "bitwise_right_shift __rshift__": ops.bitwise_right_shift,
    "logical_and": lambda x, y: _truth(x) & _truth(y),
    "logical_or": lambda x, y: _truth(x) | _truth(y),
    "logical_xor": lambda x, y: _truth(x) ^ _truth(y),
    "nextafter": ops.nextafter,
}


def _truth(x: Tensor) -> Tensor:
    return ops.astype(x, dtypes.bool_)


def _in_floats(*operands: Any) -> list[Tensor]:
    return widened(*operands, to_float=True)


def _add_unary(functions: dict[str, Function], prepared: Callable[..., list[Tensor]]) -> None:
    def op(function: Function) -> Function:
        return lambda x: function(*prepared(x))

    for names, function in functions.items():
        aten(*names.split())(op(function))


def _add_binary(functions: dict[str, Function], prepared: Callable[..., list[Tensor]]) -> None:
    def op(function: Function) -> Function:
        def binary(x: Operand, other: Operand) -> Tensor:
            return function(*prepared(x, other))

        return binary

    for names, function in functions.items():
        aten(*names.split())(op(function))


_add_unary(EXACT_UNARY, widened)
_add_unary(FLOAT_UNARY, _in_floats)
_add_unary({"bitwise_not": ops.bitwise_invert, "logical_not": lambda x: ~_truth(x)}, promoted)
_add_binary(EXACT_BINARY, widened)
_add_binary(FLOAT_BINARY, _in_floats)
_add_binary(PLAIN_BINARY, promoted)


@aten("add")
def add(x: Operand, other: Operand, alpha: Operand = 1) -> Tensor:
    x, other = widened(x, other)
    return x + scaled(other, alpha)


@aten("sub", "subtract")
def subtract(x: Operand, other: Operand, alpha: Operand = 1) -> Tensor:
    x, other = widened(x, other)
    return x - scaled(other, alpha)


@aten("rsub")
def subtract_from(x: Operand, other: Operand, alpha: Operand = 1) -> Tensor:
    return subtract(other, x, alpha)


@aten("div", "divide", "true_divide")
def divide(x: Operand, other: Operand, rounding_mode: Literal[None, "trunc", "floor"] = None) -> Tensor:
    x, other = widened(x, other, to_float=rounding_mode is None)
    if rounding_mode == "trunc":
        return truncated_quotient(x, other) if x.dtype in dtypes.INTEGERS else ops.trunc(x / other)
    return x // other if rounding_mode == "floor" else x / other


@aten("pow")
def power(x: Operand, exponent: Operand) -> Tensor:
    base, times = widened(x, exponent)
    if type(exponent) in (int, float) and exponent in (0.5, -0.5):  # as in PyTorch, so the root of -inf is NaN
        return ops.sqrt(base) if exponent > 0 else ops.rsqrt(base)
    return ops.pow(base, times)


@aten("addcmul")
def add_product(x: Tensor, tensor1: Tensor, tensor2: Tensor, value: Operand = 1) -> Tensor:
    x, tensor1, tensor2 = widened(x, tensor1, tensor2)
    return x + scaled(tensor1, value) * tensor2


@aten("addcdiv")
def add_quotient(x: Tensor, tensor1: Tensor, tensor2: Tensor, value: Operand = 1) -> Tensor:
    x, tensor1, tensor2 = widened(x, tensor1, tensor2)
    return x + scaled(tensor1, value) / tensor2


@aten("lerp")
def interpolate(x: Tensor, end: Tensor, weight: Operand) -> Tensor:
    x, end, weight = widened(x, end, weight)
    return ops.where(ops.abs(weight) < 0.5, x + weight * (end - x), end - (end - x) * (1 - weight))  # exact at the ends


@aten("clamp", "clip")
def clamp(x: Tensor, min: Operand = None, max: Operand = None) -> Tensor:
    """An element that lies on a bound keeps its whole gradient."""
    for bound, passes in ((min, ops.less), (max, ops.greater)):
        if bound is not None:
            x, limit = promoted(x, bound)
            is_beyond = passes(x, limit)
            x = ops.where(is_beyond | ops.isnan(limit) if limit.dtype in dtypes.FLOATS else is_beyond, limit, x)
    return x


aten("clamp_min", "clamp_max")(clamp)


@aten("round")
def round_to_even(x: Tensor, decimals: int = 0) -> Tensor:
    return ops.round(widened(x)[0], decimals)


@aten("logit", "special_logit")
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    return special.logit(*_in_floats(x if eps is None else clamp(x, eps, 1 - eps)))


@aten("polygamma", "special_polygamma")
def polygamma(n: int, x: Tensor) -> Tensor:
    return special.polygamma(n, *_in_floats(x))


@aten("nan_to_num")
def nan_to_num(x: Tensor, nan: float | None = None, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    return ops.nan_to_num(x, nan=nan or 0, posinf=posinf, neginf=neginf) if x.dtype in dtypes.INEXACT else x


@aten("heaviside")
def heaviside(x: Tensor, values: Tensor) -> Tensor:
    return ops.where(x == 0, values, converted(x > 0, values.dtype))


@aten("isclose")
def is_close(x: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    return ops.isclose(x, other, rtol, atol, equal_nan)


@aten("where")
def where(condition: Tensor, x: Operand = None, other: Operand = None) -> Any:
    return ops.nonzero(condition) if x is None else ops.where(_truth(condition), *promoted(x, other))


@aten("masked_fill")
def masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return ops.where(mask, converted(value, x.dtype), x)


@aten("complex")
def from_parts(real: Tensor, imag: Tensor) -> Tensor:
    return ops.complex(real, imag)


@aten("polar")
def from_polar(abs: Tensor, angle: Tensor) -> Tensor:
    return ops.complex(abs * ops.cos(angle), abs * ops.sin(angle))


@aten("logaddexp2")
def log_add_exp2(x: Tensor, other: Tensor) -> Tensor:
    x, other = _in_floats(x, other)
    return ops.logaddexp(x * math.log(2), other * math.log(2)) / math.log(2)
