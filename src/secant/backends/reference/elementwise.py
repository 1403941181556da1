"""Elementwise primitives in NumPy. The back end rounds each result to the primitive's dtype."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from secant.base import dtypes
from secant.base.casting import cast
from secant.core.registry import kernels


def in_double(function: Callable[..., Any]) -> Callable[..., Any]:
    """Floats are widened first, so that the result is rounded once."""

    def widened(array: np.ndarray) -> np.ndarray:
        return cast(array, dtypes.promote(array.dtype, dtypes.float64)) if array.dtype in dtypes.INEXACT else array

    return lambda *arrays, **params: function(*map(widened, arrays), **params)


def _pow(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if x.dtype not in dtypes.SIGNED:
        return np.power(x, y)
    return np.where((y < 0) & (x != 1) & (x != -1), 0, np.power(x, np.where(y < 0, y & 1, y)))


def _floor_divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Beside an infinity it is plain division, as the Array API prefers."""
    return np.where(np.isinf(x) | np.isinf(y), x / y, x // y) if x.dtype.kind == "f" else np.floor_divide(x, y)


def _complex(real: np.ndarray, imag: np.ndarray) -> np.ndarray:
    return np.stack(np.broadcast_arrays(real, imag), axis=-1).view(dtypes.complex_of(real.dtype))[..., 0]


ROUNDED: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "scale": lambda x, y: np.where(x == 0, 0, x * y),
    "chain": lambda x, y: np.where((x == 0) | (y == 0), 0, x * y),
    "reciprocal": lambda x: 1 / x,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "pow": _pow,
    "hypot": np.hypot,
    "floor_divide": _floor_divide,
    "remainder": np.remainder,
    "fmod": np.fmod,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "logaddexp": np.logaddexp,
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "abs": np.abs,
    "sign": np.sign,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,
}

EXACT: dict[str, Callable[..., Any]] = {
    "negative": np.negative,
    "copysign": np.copysign,
    "nextafter": np.nextafter,
    "real": np.real,
    "imag": np.imag,
    "conj": np.conj,
    "complex": _complex,
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "isnan": np.isnan,
    "isinf": np.isinf,
    "isfinite": np.isfinite,
    "signbit": np.signbit,
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
    "bitwise_invert": np.invert,
    "bitwise_left_shift": np.left_shift,
    "bitwise_right_shift": np.right_shift,
    "where": np.where,
    "convert": cast,
}

kernels.update({("reference", name): in_double(kernel) for name, kernel in ROUNDED.items()})
kernels.update({("reference", name): kernel for name, kernel in EXACT.items()})
