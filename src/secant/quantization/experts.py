"""The matmul of a mixture of experts: each row meets the matrix of its own expert, out of a stack of them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from secant.base.errors import ShapeError
from secant.base.sizes import hints, must_equal
from secant.core.primitive import Composite
from secant.core.registry import gradients, transposes
from secant.core.value import ArrayType, Typed, Value
from secant.primitives.accumulation import accumulated_in
from secant.primitives.elementwise import maximum, minimum, select
from secant.primitives.matmul import matmul, swap_last
from secant.primitives.movement import iota
from secant.primitives.reductions import reduce_sum
from secant.primitives.rules import Tangents, reshape_to
from secant.quantization.conversion import dequantize
from secant.quantization.products import in_floats
from secant.quantization.scheme import Scheme


def _type(
    x: ArrayType, experts: ArrayType, *arrays: ArrayType, scheme: Scheme | None, transposed: bool, **_: bool
) -> ArrayType:
    shape = scheme.layout.shape(scheme, arrays) if scheme else arrays[0].shape
    is_shaped = (len(x.shape), len(experts.shape), len(shape)) == (2, 1, 3)
    if not (is_shaped and must_equal(x.shape[0], experts.shape[0]) and must_equal(x.shape[1], shape[1 + transposed])):
        raise ShapeError(
            f"rows {hints(x.shape)} and their experts {hints(experts.shape)} do not fit the matrices {hints(shape)}."
        )
    return ArrayType((x.shape[0], shape[2 - transposed]), x.dtype)


@partial(Composite, type_rule=_type)
def expert_matmul(
    x: Value, experts: Value, *arrays: Value, scheme: Scheme | None, transposed: bool, int8_activations: bool = False
) -> Value:
    """Row i is x[i] @ W[experts[i]], or its transpose's. W is one float array if there is no scheme.

    An expert's number is clamped to the stack. This decomposition multiplies by every matrix, which takes less memory
    than a copy of a matrix for each row. A kernel reads only the chosen ones.
    """
    weights = dequantize(*arrays, scheme=scheme, dtype=x.dtype) if scheme else arrays[0]
    by_each = matmul(x, swap_last(weights) if transposed else weights, **accumulated_in(x.dtype, x, weights))
    numbers = reshape_to(iota(shape=weights.shape[:1], start=0), (weights.shape[0], 1, 1))
    chosen = reshape_to(experts.astype(numbers.dtype), (1, x.shape[0], 1))
    chosen = minimum(maximum(chosen, chosen.like(0)), chosen.like(weights.shape[0] - 1))
    return reshape_to(reduce_sum(select(numbers.equals(chosen), by_each, 0), axes=(0,)), by_each.shape[1:])


@gradients.register("expert_matmul")
def _derivative(primals: Sequence[Value], tangents: Any, **params: Any) -> Any:
    if any(tangents[1:]):  # the matrices are being trained, so the decomposition is differentiated
        return NotImplemented
    return expert_matmul(*primals, **params), expert_matmul(tangents[0], *primals[1:], **in_floats(params))


@transposes.register("expert_matmul")
def _transpose(ct: Value, x: Typed, *others: Value, scheme: Scheme | None, transposed: bool) -> Tangents:
    return [expert_matmul(ct, *others, scheme=scheme, transposed=not transposed), *[None] * len(others)]
