"""Rules that give each matmul and convolution a dtype that kernels sum in, and operands that the target can read."""

from collections.abc import Callable
from typing import Any, TypeAlias

from secant.base import dtypes
from secant.base.dtypes import DType
from secant.compiler.rewriting import Rules
from secant.core.primitive import Primitive
from secant.core.value import Value
from secant.primitives import elementwise
from secant.primitives.accumulation import ACCUMULATORS, accumulated_in

# (primitive, x, y, accumulator dtype) -> the dtypes in which the target's kernel reads x and y
OperandDTypes: TypeAlias = Callable[[Primitive, Value, Value, DType], tuple[DType, DType]]


def widening_both(primitive: Primitive, x: Value, y: Value, dtype: DType) -> tuple[DType, DType]:
    return dtype, dtype


def rules_for(operand_dtypes: OperandDTypes = widening_both) -> Rules:
    """They go before any other rule that restates these ops. Afterwards a node has the param `dtype` only if the target
    asked for a narrow operand."""
    rules = Rules()

    @rules.on("matmul", "conv", "conv_input_gradient", "conv_filter_gradient")
    def accumulate(primitive: Primitive, x: Value, y: Value, dtype: DType | None = None, **params: Any) -> Value | None:
        if dtype is None:
            return None if x.dtype in ACCUMULATORS else _with_accumulator(primitive, x, y, params)
        wanted = operand_dtypes(primitive, x, y, dtype)
        if wanted == (x.dtype, y.dtype) and accumulated_in(dtype, x, y):
            return None
        x, y = x.astype(wanted[0]), y.astype(wanted[1])
        return primitive(x, y, **params, **accumulated_in(dtype, x, y))

    return rules


def _with_accumulator(primitive: Primitive, x: Value, y: Value, params: dict[str, Any]) -> Value:
    if x.dtype in dtypes.COMPLEX:
        (a, b), (c, d) = ((elementwise.real(z), elementwise.imag(z)) for z in (x, y))
        ac, bd, ad, bc = (primitive(*pair, **params) for pair in ((a, c), (b, d), (a, d), (b, c)))
        return elementwise.complex(ac - bd, ad + bc)
    if x.dtype in (dtypes.uint32, dtypes.uint64):  # signed sums wrap around to the same bits
        signed = dtypes.int32 if x.dtype == dtypes.uint32 else dtypes.int64
        return primitive(x.astype(signed), y.astype(signed), **params).astype(x.dtype)
    return primitive(x, y, **params, dtype=dtypes.float32 if x.dtype in dtypes.FLOATS else dtypes.int32).astype(x.dtype)
