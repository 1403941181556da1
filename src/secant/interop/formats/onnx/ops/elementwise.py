"""Arithmetic and comparisons."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Literal

from secant import ops
from secant.base import dtypes
from secant.interop.common.integer_division import truncated_quotient
from secant.interop.formats.onnx.ops.common import TABLE, also_arrays, onnx_op
from secant.interop.graph.op_table import Flag, Term
from secant.ops._support.definition import foreign_names
from secant.primitives.elementwise import pow as integer_power
from secant.tensor import Tensor, functions, wrap


@onnx_op("Add", since=7)
def add(a: Term, b: Term) -> Tensor:
    return a + b


@onnx_op("Mul", since=7)
def multiply(a: Term, b: Term) -> Tensor:
    return a * b


@onnx_op("Div", since=7)
def divide(a: Tensor, b: Tensor) -> Tensor:
    return truncated_quotient(a, b) if a.dtype in dtypes.INTEGERS else a / b


@onnx_op("Pow", since=7)
def power(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype in dtypes.INTEGERS and y.dtype in dtypes.INTEGERS:  # a negative power is truncated, where sc.pow raises
        common = x.dtype if x.dtype == y.dtype else dtypes.int64
        return wrap(integer_power(x.value.astype(common), y.value.astype(common)).astype(x.dtype))
    if x.dtype in dtypes.FLOATS:
        return ops.astype(ops.pow(x, y), x.dtype)
    return ops.astype(ops.pow(ops.astype(x, dtypes.float64), ops.astype(y, dtypes.float64)), x.dtype)


@onnx_op("Mod", since=10)
def modulo(a: Tensor, b: Tensor, *, fmod: Flag = 0) -> Tensor:
    return ops.fmod(a, b) if fmod else ops.remainder(a, b)


@onnx_op("Erf", since=9)
def erf(x: Tensor) -> Tensor:
    return ops.astype(ops.erf(x), x.dtype)


@onnx_op("BitShift", since=11)
def bit_shift(x: Tensor, y: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return x << y if direction == "LEFT" else x >> y


@onnx_op("Max", since=6)
def maximum(*terms: Tensor) -> Tensor:
    return functools.reduce(ops.maximum, terms)


@onnx_op("Min", since=6)
def minimum(*terms: Tensor) -> Tensor:
    return functools.reduce(ops.minimum, terms)


def _wide_sum(terms: tuple[Tensor, ...]) -> Tensor:
    """A partial sum of 16-bit floats can overflow where the result does not."""
    is_half = terms[0].dtype in (dtypes.float16, dtypes.bfloat16)
    return functools.reduce(ops.add, [ops.astype(x, dtypes.float32) for x in terms] if is_half else terms)


@onnx_op("Sum", since=6)
def total(*terms: Term) -> Tensor:
    return ops.astype(_wide_sum(terms), terms[0].dtype)


@onnx_op("Mean", since=6)
def mean(*terms: Tensor) -> Tensor:
    return ops.astype(_wide_sum(terms) / len(terms), terms[0].dtype)


@onnx_op("Clip", since=6)
def clip_by_attributes(x: Tensor, *, min: float = -3.4028234663852886e38, max: float = 3.4028234663852886e38) -> Tensor:
    return ops.minimum(ops.maximum(x, min), max)


@onnx_op("Clip", since=11)
def clip(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    x = x if min is None else ops.maximum(x, ops.reshape(min, ()))
    return x if max is None else ops.minimum(x, ops.reshape(max, ()))


@onnx_op("IsInf", since=10)
def is_infinite(x: Tensor, *, detect_negative: Flag = 1, detect_positive: Flag = 1) -> Tensor:
    return ops.isinf(x) & ops.where(x < 0, bool(detect_negative), bool(detect_positive))


@onnx_op("Where", since=9)
@also_arrays(1, 2)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return ops.where(condition, x, y)


@onnx_op("Round", since=11)
def round_to_even(x: Tensor) -> Tensor:
    return ops.round(x)


@onnx_op("Equal", since=7)
def equal(a: Any, b: Any) -> Tensor:
    return ops.asarray(a == b)  # they may be strings


def _register_counterpart(name: str, function: Callable[..., Tensor]) -> None:
    """An elementwise public op, known by its `out`, is the ONNX op that it names unless that is written above."""
    forms: dict[tuple[str, ...], Callable[..., Tensor]] = {
        ("x", "out"): lambda x: function(x),
        ("x1", "x2", "out"): lambda a, b: function(a, b),
    }
    if name and name not in TABLE and (form := forms.get(tuple(inspect.signature(function).parameters))):
        onnx_op(name, since=1)(form)


for _name, _foreign in foreign_names.items():
    _register_counterpart(_foreign.onnx, functions[_name])
