"""Matmul of operands of rank 2 or more, whose leading axes broadcast. `accumulation.py` describes the param `dtype`."""

import functools
from collections.abc import Sequence
from typing import Any

from secant.base.dtypes import DType
from secant.base.errors import ShapeError
from secant.base.sizes import hint, hints, must_equal, product
from secant.core.primitive import Composite, Primitive
from secant.core.registry import gradients, transposes
from secant.core.value import ArrayType, Value
from secant.primitives.accumulation import in_operand_dtypes, result_dtype
from secant.primitives.movement import permuted
from secant.primitives.rules import (
    Tangents,
    broadcast_shapes,
    if_linear,
    lane_by_lane,
    reshape_to,
    sum_to,
)


def swap_last(x: Value) -> Value:
    return permuted(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def summed_over_rows(x: Value, y: Value, times: Primitive | None = None, **params: Any) -> Value:
    """The sum of `x.mT @ y` over the leading axes, as one long matmul instead of one for each batch."""
    rows = product(x.shape[:-1])
    x, y = reshape_to(x, (rows, x.shape[-1])), reshape_to(y, (rows, y.shape[-1]))
    return (times or matmul)(swap_last(x), y, **params)


def _matmul_type(x: ArrayType, y: ArrayType, dtype: DType | None = None) -> ArrayType:
    if not must_equal(x.shape[-1], y.shape[-2]):
        advice = " Did you mean x2.mT?" if hint(x.shape[-1]) == hint(y.shape[-1]) else ""
        which = "first" if len(y.shape) == 2 else "second last"
        raise ShapeError(
            f"the last axis of x1 {hints(x.shape)} must match the {which} axis of x2 {hints(y.shape)}.{advice}"
        )
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    return ArrayType((*batch, x.shape[-2], y.shape[-1]), result_dtype(x, y, dtype))


def _matmul_transpose(primitive: Primitive, ct: Value, x: Any, y: Any, **params: Any) -> Tangents:
    times = functools.partial(primitive, **params)

    def for_y() -> Value:
        return sum_to(times(swap_last(x), ct), y.shape) if y.ndim > 2 else summed_over_rows(x, ct, primitive, **params)

    return [if_linear(x, lambda: sum_to(times(ct, swap_last(y)), x.shape)), if_linear(y, for_y)]


def _matmul_derivative(primals: Sequence[Value], tangents: Any, **params: Any) -> tuple[Value, Value]:
    (x, y), (dx, dy), times = primals, tangents, functools.partial(matmul, **params)
    return times(x, y), times(dx, y) + times(x, dy) if dx and dy else by_constant(dx or x, dy or y, **params)


def matmul_by_constant(x: Value, y: Value, **params: Any) -> Value:
    """A tangent times a matrix that is not differentiated, whose zeros are therefore structural."""
    return matmul(x, y, **params)


matmul = Primitive("matmul", _matmul_type, family="product")
by_constant = lane_by_lane(Composite(matmul_by_constant, _matmul_type))
MATMULS = (matmul, by_constant)
for _matmul in MATMULS:
    gradients[_matmul.name] = _matmul_derivative
    transposes[_matmul.name] = in_operand_dtypes(functools.partial(_matmul_transpose, _matmul))


def is_product(primitive: Primitive) -> bool:
    """Whether it is a matmul or a convolution of any kind."""
    return primitive.family == "product" or primitive is by_constant
