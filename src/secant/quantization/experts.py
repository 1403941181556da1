"""The matmul of a mixture of experts: each row meets the matrix of its own expert, out of a stack of them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from secant.base.dtypes import int64
from secant.base.errors import ShapeError
from secant.base.sizes import Size, hints, must_equal
from secant.core.primitive import Composite
from secant.core.registry import gradients, transposes
from secant.core.value import ArrayType, Linear, Value, constant
from secant.primitives.accumulation import accumulated_in
from secant.primitives.elementwise import floor_divide, maximum, minimum, select
from secant.primitives.indexing import added_at, scatter
from secant.primitives.matmul import matmul, swap_last
from secant.primitives.movement import iota
from secant.primitives.reductions import cumulative_sum, reduce_sum
from secant.primitives.rules import Tangents, add_tangents, full, reshape_to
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
    is_chosen = reshape_to(_one_hot(experts, weights.shape[0]), (weights.shape[0], x.shape[0], 1))
    return reshape_to(reduce_sum(select(is_chosen, by_each, 0), axes=(0,)), by_each.shape[1:])


def _clamped(experts: Value, count: Size) -> Value:
    return minimum(maximum(experts.astype(int64), constant(0, int64)), constant(count - 1, int64))


def _one_hot(experts: Value, count: Size) -> Value:
    """bool (experts, rows)."""
    return iota(shape=(count, 1), start=0).equals(reshape_to(_clamped(experts, count), (1, *experts.shape)))


@gradients.register("expert_matmul")
def _derivative(primals: Sequence[Value], tangents: Any, **params: Any) -> Any:
    (x, experts, *arrays), (dx, _, *changes) = primals, tangents
    if params["scheme"] and any(changes):  # a scale is being trained, so the decomposition is differentiated
        return NotImplemented
    by_x = dx and expert_matmul(dx, experts, *arrays, **in_floats(params))
    by_weights = changes[0] and expert_matmul(x, experts, changes[0], **in_floats(params))
    return expert_matmul(*primals, **params), add_tangents([by_x, by_weights])


@transposes.register("expert_matmul")
def _transpose(ct: Value, x: Any, experts: Value, *arrays: Any, scheme: Scheme | None, transposed: bool) -> Tangents:
    if isinstance(x, Linear):
        return [
            expert_matmul(ct, experts, *arrays, scheme=scheme, transposed=not transposed),
            None,
            *[None] * len(arrays),
        ]
    (stack,), (left, right) = arrays, (ct, x) if transposed else (x, ct)
    return [None, None, _outer_products(left, right, experts, stack.shape[0]).astype(stack.dtype)]


def _outer_products(left: Value, right: Value, experts: Value, count: int) -> Value:
    """For each expert, the sum of the outer products of its rows: (experts, left's columns, right's columns).

    The rows are grouped by expert into tiles of about an even share each. However uneven the experts' loads are, two
    tiles for each expert hold them all, so one batched matmul does at most about twice the work that is needed.
    """
    rows, tiles = left.shape[0], 2 * count
    height = rows // count + 2  # never 1, which a dynamic size cannot be
    step, one_hot = iota(shape=(), start=height), _one_hot(experts, count).astype(int64)
    needed = floor_divide(reduce_sum(one_hot, axes=(1,)) + step - 1, step)
    first_places = (cumulative_sum(needed, 0) - needed) * step
    places = reshape_to(reduce_sum(one_hot * (first_places + cumulative_sum(one_hot, 1) - 1), axes=(0,)), (rows,))

    def in_tiles(x: Value) -> Value:
        grouped = scatter(full((tiles * height, x.shape[1]), 0, x.dtype), places, x, axis=0, add=False)
        return reshape_to(grouped, (tiles, height, x.shape[1]))

    owners = scatter(full((tiles,), 0, int64), floor_divide(places, step), _clamped(experts, count), axis=0, add=False)
    by_tile = swap_last(in_tiles(left)) @ in_tiles(right)
    return added_at(full((count, *by_tile.shape[1:]), 0, by_tile.dtype), owners, by_tile, axis=0)
