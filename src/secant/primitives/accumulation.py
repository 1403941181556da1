"""The accumulator dtype of matmul and convolution, like JAX's `preferred_element_type`.

Each of them takes an optional param `dtype`, in which the sums are taken and the result is given. The operands may then
be narrower, and differ from each other. The numbers are those of converting both operands first, but no wide copy is
implied, so a back end can widen them in registers or hand them to a tensor core. Without the param, the operands and
the result have one dtype.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from secant.base import dtypes
from secant.base.dtypes import DType
from secant.base.errors import DTypeError
from secant.core.value import ArrayType, Typed, Value
from secant.primitives.rules import Tangents, common_dtype

ACCUMULATORS = frozenset({dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64})


def result_dtype(x: ArrayType, y: ArrayType, dtype: DType | None) -> DType:
    if dtype is None:
        return common_dtype([x, y], dtypes.NUMERIC)
    if dtype not in ACCUMULATORS or not all(np.can_cast(operand.dtype, dtype) for operand in (x, y)):
        raise DTypeError(
            f"{x.dtype} times {y.dtype} cannot be summed in {dtype}. The accumulator must hold both operands, and be "
            f"one of: {dtypes.names(ACCUMULATORS)}."
        )
    return dtype


def accumulated_in(dtype: DType, x: Typed, y: Typed) -> dict[str, Any]:
    """The params that give a result of this dtype: none if both operands have it already."""
    return {} if x.dtype == y.dtype == dtype else {"dtype": dtype}


def in_operand_dtypes(transpose: Callable[..., Tangents]) -> Callable[..., Tangents]:
    """Wrap a transpose rule whose cotangents have the accumulator's dtype, to round each to its operand's."""

    def rule(cotangent: Value, *operands: Typed, **params: Any) -> Tangents:
        parts = transpose(cotangent, *operands, **params)
        return [part and part.astype(operand.dtype) for part, operand in zip(parts, operands)]

    return rule
