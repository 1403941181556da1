"""The matrix product of operands of rank 2 or more, whose leading axes broadcast."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from secant.base.dtypes import NUMERIC
from secant.base.errors import ShapeError
from secant.base.sizes import hint, hints, must_equal, product
from secant.core.primitive import Composite, Primitive
from secant.core.registry import gradients, transposes
from secant.core.value import ArrayType, Value
from secant.primitives.movement import permuted
from secant.primitives.rules import (
    Tangents,
    broadcast_shapes,
    common_dtype,
    if_linear,
    lane_by_lane,
    reshape_to,
    sum_to,
)


def swap_last(x: Value) -> Value:
    return permuted(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def summed_over_rows(x: Value, y: Value, times: Callable[[Value, Value], Value] = operator.matmul) -> Value:
    """The sum of `x.mT @ y` over the leading axes, as one long product instead of one for each batch."""
    rows = product(x.shape[:-1])
    return times(swap_last(reshape_to(x, (rows, x.shape[-1]))), reshape_to(y, (rows, y.shape[-1])))


def _matmul_type(x: ArrayType, y: ArrayType) -> ArrayType:
    if not must_equal(x.shape[-1], y.shape[-2]):
        advice = " Did you mean x2.mT?" if hint(x.shape[-1]) == hint(y.shape[-1]) else ""
        which = "first" if len(y.shape) == 2 else "second last"
        raise ShapeError(
            f"the last axis of x1 {hints(x.shape)} must match the {which} axis of x2 {hints(y.shape)}.{advice}"
        )
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    return ArrayType((*batch, x.shape[-2], y.shape[-1]), common_dtype([x, y], NUMERIC))


def _matmul_transpose(times: Primitive, ct: Value, x: Any, y: Any) -> Tangents:
    def for_y() -> Value:
        return sum_to(times(swap_last(x), ct), y.shape) if y.ndim > 2 else summed_over_rows(x, ct, times)

    return [if_linear(x, lambda: sum_to(times(ct, swap_last(y)), x.shape)), if_linear(y, for_y)]


def _matmul_derivative(primals: Sequence[Value], tangents: Any) -> tuple[Value, Value]:
    (x, y), (dx, dy) = primals, tangents
    return x @ y, dx @ y + x @ dy if dx and dy else by_constant(dx or x, dy or y)


def matmul_by_constant(x: Value, y: Value) -> Value:
    """The product of a tangent and a matrix that is not differentiated, whose zeros are therefore structural."""
    return x @ y


matmul = Primitive("matmul", _matmul_type, family="product")
by_constant = lane_by_lane(Composite(matmul_by_constant, _matmul_type))
MATMULS = (matmul, by_constant)
for _product in MATMULS:
    gradients[_product.name] = _matmul_derivative
    transposes[_product.name] = functools.partial(_matmul_transpose, _product)


def is_product(primitive: Primitive) -> bool:
    return primitive.family == "product" or primitive is by_constant
