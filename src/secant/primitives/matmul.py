"""The matrix product of operands of rank 2 or more, whose leading axes broadcast."""

from typing import Any

from secant.base.dtypes import NUMERIC
from secant.base.errors import ShapeError
from secant.base.sizes import hint, hints, must_equal, product
from secant.core.primitive import Primitive
from secant.core.value import ArrayType, Value
from secant.primitives.movement import permuted
from secant.primitives.rules import Tangents, bilinear, broadcast_shapes, common_dtype, if_linear, reshape_to, sum_to


def swap_last(x: Value) -> Value:
    return permuted(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def summed_over_rows(x: Value, y: Value) -> Value:
    """The sum of `x.mT @ y` over the leading axes, as one long product instead of one for each batch."""
    rows = product(x.shape[:-1])
    return swap_last(reshape_to(x, (rows, x.shape[-1]))) @ reshape_to(y, (rows, y.shape[-1]))


def _matmul_type(x: ArrayType, y: ArrayType) -> ArrayType:
    if not must_equal(x.shape[-1], y.shape[-2]):
        advice = " Did you mean x2.mT?" if hint(x.shape[-1]) == hint(y.shape[-1]) else ""
        which = "first" if len(y.shape) == 2 else "second last"
        raise ShapeError(
            f"the last axis of x1 {hints(x.shape)} must match the {which} axis of x2 {hints(y.shape)}.{advice}"
        )
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    return ArrayType((*batch, x.shape[-2], y.shape[-1]), common_dtype([x, y], NUMERIC))


def _matmul_transpose(ct: Value, x: Any, y: Any) -> Tangents:
    def for_y() -> Value:
        return sum_to(swap_last(x) @ ct, y.shape) if y.ndim > 2 else summed_over_rows(x, ct)

    return [if_linear(x, lambda: sum_to(ct @ swap_last(y), x.shape)), if_linear(y, for_y)]


matmul = Primitive("matmul", _matmul_type, family="product")
bilinear(matmul, _matmul_transpose)
