"""Arithmetic, comparisons, activations and casts."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from secant import nn, ops, special
from secant.base import dtypes
from secant.base.dtypes import DType
from secant.base.errors import ModelError, ShapeError, UnsupportedError
from secant.interop.common.bitcast import reinterpreted
from secant.interop.common.checks import require, require_shape
from secant.interop.common.integer_division import truncated_quotient
from secant.interop.formats.tensorflow.ops.common import TABLE, is_text, on_strings_too, tf_op
from secant.interop.formats.tensorflow.ops.strings import join
from secant.interop.graph.op_table import Carried, Term, Weight
from secant.ops._support.definition import foreign_names
from secant.tensor import Tensor, functions

# `Tout` follows from the input's type wherever an op here has it.


@tf_op("Add", "AddV2")
def add(x: Term, y: Term) -> Any:
    operands: list[Any] = [x, y]
    return join(*operands) if is_text(x) else x + y


@tf_op("AddN", "AccumulateNV2")
def add_all(*terms: Term, shape: Any = None) -> Tensor:
    for term in terms[1:]:
        require_shape(term, terms[0].shape, "each term")
    return functools.reduce(ops.add, terms)


@tf_op("Mul")
def multiply(x: Term, y: Term) -> Tensor:
    return x * y


def _divisor(y: Tensor) -> Tensor:
    if y.dtype in dtypes.INTEGERS:
        require(y != 0, "an integer was divided by zero.")
    return y


@tf_op("Div", "RealDiv")
def divide(x: Tensor, y: Tensor) -> Tensor:
    return truncate_divide(x, y) if {x.dtype, y.dtype} <= dtypes.INTEGERS else x / y


@tf_op("TruncateDiv")
def truncate_divide(x: Tensor, y: Tensor) -> Tensor:
    return truncated_quotient(x, _divisor(y)) if x.dtype in dtypes.INTEGERS else ops.trunc(x / y)


@tf_op("FloorDiv")
def floor_divide(x: Tensor, y: Tensor) -> Tensor:
    """For floats it is the floor of the rounded quotient, so 1 // 0.1 is 10, where NumPy has 9."""
    return x // _divisor(y) if x.dtype in dtypes.INTEGERS else ops.floor(x / y)


@tf_op("Pow")
def power(x: Tensor, y: Tensor) -> Tensor:
    if y.dtype in dtypes.SIGNED:
        require(y >= 0, "an integer was raised to a negative power.")
    return ops.pow(x, y)


@tf_op("DivNoNan")
def divide_unless_by_zero(x: Tensor, y: Tensor) -> Tensor:
    return ops.where(y == 0, 0, x / ops.where(y == 0, 1, y))  # the inner one keeps the gradient finite


@tf_op("MulNoNan")
def multiply_unless_by_zero(x: Term, y: Term) -> Tensor:
    return ops.where(y == 0, 0, x * y)


@tf_op("Xdivy")
def divide_unless_zero(x: Tensor, y: Tensor) -> Tensor:
    return ops.where(x == 0, 0, x / ops.where((x == 0) & (y == 0), 1, y))


@tf_op("ClipByValue")
def clip(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return ops.maximum(ops.minimum(x, high), low)


def _register_comparison(name: str, compare: Callable[..., Tensor], if_incompatible: bool) -> None:
    @tf_op(name)
    @on_strings_too(slice(0))
    def comparison(x: Tensor, y: Tensor, *, incompatible_shape_error: bool = True) -> Tensor:
        try:
            return compare(x, y)
        except ShapeError:
            if incompatible_shape_error:
                raise
            return ops.asarray(if_incompatible)


_register_comparison("Equal", ops.equal, False)
_register_comparison("NotEqual", ops.not_equal, True)


@tf_op("ApproximateEqual")
def approximately_equal(x: Tensor, y: Tensor, *, tolerance: float = 1e-5) -> Tensor:
    return ops.abs(x - y) < tolerance


@tf_op("SelectV2")
@on_strings_too()
def select(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return ops.where(condition, x, y)


@tf_op("Select")
def select_rows(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """A vector of conditions chooses along the first axis."""
    require_shape(y, x.shape, "the second choice")
    require_shape(condition, x.shape[: condition.ndim] if condition.ndim < 2 else x.shape, "the condition")
    return select(ops.reshape(condition, (*condition.shape, *[1] * (x.ndim - condition.ndim))), x, y)


@tf_op("Cast")
def cast(x: Carried, *, DstT: Any, Truncate: Literal[False] = False) -> Tensor:
    if is_text(x) and DstT is str:
        return x
    if is_text(x) or DstT is str:
        raise UnsupportedError("Cast does not convert between strings and numbers.")
    drops_imaginary = x.dtype in dtypes.COMPLEX and DstT not in dtypes.COMPLEX
    return ops.astype(ops.real(x) if drops_imaginary else x, DstT)


@tf_op("Bitcast")
def bitcast(x: Tensor, *, type: DType) -> Tensor:
    return reinterpreted(x, type)


@tf_op("Bucketize")
def bucketize(x: Tensor, *, boundaries: tuple[float, ...]) -> Tensor:
    if list(boundaries) != sorted(boundaries):
        raise ModelError("the boundaries must be sorted.")
    edges = np.array(boundaries, np.float32).astype(np.float64)
    return ops.astype(ops.searchsorted(edges, ops.astype(x, dtypes.float64), side="right"), dtypes.int32)


@tf_op("Complex")
def make_complex(real: Tensor, imag: Tensor, *, Tout: Any = None) -> Tensor:
    return ops.complex(real, imag)


def _register_part(name: str, part: Callable[..., Tensor]) -> None:
    tf_op(name)(lambda x, *, Tout=None: part(x))


PARTS: dict[str, Callable[..., Tensor]] = {
    "Real": ops.real,
    "Imag": ops.imag,
    "Angle": ops.angle,
    "ComplexAbs": ops.abs,
}
for _name, _part in PARTS.items():
    _register_part(_name, _part)


@tf_op("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.2) -> Tensor:
    return nn.leaky_relu(x, alpha)


@tf_op("Prelu")
def prelu(x: Tensor, alpha: Weight) -> Tensor:
    return ops.where(x > 0, x, x * alpha)


@tf_op("LeftShift")
def left_shift(x: Tensor, y: Tensor) -> Tensor:
    return x << ops.clip(y, 0, 8 * x.dtype.itemsize - 1)


@tf_op("RightShift")
def right_shift(x: Tensor, y: Tensor) -> Tensor:
    return x >> ops.clip(y, 0, 8 * x.dtype.itemsize - 1)


def _whole_or(rounding: Callable[..., Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: x if x.dtype in dtypes.INTEGERS else rounding(x)


UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Elu": lambda x: nn.elu(x),
    "Inv": lambda x: ops.reciprocal(x),
    "LogSoftmax": lambda x: nn.log_softmax(x),
    "Rint": _whole_or(ops.round),
    "Round": _whole_or(ops.round),
    "Softmax": lambda x: nn.softmax(x),
    "Softplus": lambda x: nn.softplus(x, threshold=math.inf if x.dtype == dtypes.float64 else 20.0),
    "Softsign": lambda x: x / (1 + ops.abs(x)),
}
BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "FloorMod": lambda x, y: ops.remainder(x, _divisor(y)),
    **dict.fromkeys(["Mod", "TruncateMod"], lambda x, y: ops.fmod(x, _divisor(y))),
    "Polygamma": lambda n, x: special.polygamma(n, x),
    "Zeta": lambda x, q: special.zeta(x, q),
}
for _name, _function in (UNARY | BINARY).items():
    tf_op(_name)(_function)


def _register_counterpart(name: str, function: Callable[..., Tensor]) -> None:
    """Register an elementwise public op (one with `out`) under its TensorFlow name, unless that is defined above."""
    *operands, last = inspect.signature(function).parameters.values()
    forms: dict[int, Callable[..., Tensor]] = {1: lambda x: function(x), 2: lambda x, y: function(x, y)}
    is_elementwise = last.name == "out" and all(operand.default is operand.empty for operand in operands)
    if is_elementwise and function is not ops.matmul and name and name not in TABLE:
        tf_op(name)(forms[len(operands)])


for _name, _foreign in foreign_names.items():
    if _foreign.tensorflow:
        _register_counterpart(_foreign.tensorflow, functions[_name])
