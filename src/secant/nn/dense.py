"""Layers whose weight is one matrix."""

import operator
from collections.abc import Callable

from secant.base.dtypes import NUMERIC, float16
from secant.base.errors import ShapeError
from secant.base.sizes import hint, hints, must_equal
from secant.composites.precision import widened
from secant.core.value import Value
from secant.nn.adapter import Adapted
from secant.ops._support.arguments import possible, promoted_if_given
from secant.ops._support.conversion import TensorLike, value_of
from secant.ops._support.definition import op
from secant.ops._support.landmarks import keeper
from secant.ops._support.selection import as_indices
from secant.primitives.indexing import checked_indices, take
from secant.primitives.matmul import swap_last
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["embedding", "linear"]


@op(method=False)
def linear(x: TensorLike, weight: TensorLike, bias: TensorLike = None) -> Tensor:
    """x @ weight.T + bias, for a weight of (out features, in features).

    >>> sc.nn.linear([1.0, 2.0], [[1.0, 10.0]], [0.5])
    Tensor([21.5], dtype=float32)
    """
    if isinstance(weight, Adapted):  # as two low-rank matmuls, so the full matrix needs no gradient
        adapter, y = weight.base.adapter, linear(x, weight.base, bias)
        return y + linear(linear(x, adapter.lora_A), adapter.lora_B * adapter.scale).astype(y.dtype)
    values = promoted_if_given({"x": x, "weight": weight}, {"bias": bias}, NUMERIC)
    value, matrix = values["x"], values["weight"]
    if matrix.ndim != 2 or not value.ndim or not must_equal(value.shape[-1], matrix.shape[1]):
        raise ShapeError(
            f"weight {hints(matrix.shape)} must be (out features, in features), where the in features are the last "
            f"axis of x {hints(value.shape)}."
        )
    rows = value if value.ndim > 1 else reshape_to(value, (1, *value.shape))
    result = with_bias(operator.matmul, rows, swap_last(matrix), values.get("bias"))
    return wrap(reshape_to(result, (*value.shape[:-1], matrix.shape[0])))


def with_bias(multiply: Callable[[Value, Value], Value], x: Value, weight: Value, bias: Value | None) -> Value:
    """multiply(x, weight), plus one number for each place along its last axis."""
    if bias is None:
        return multiply(x, weight)
    # A float16 sum may exceed 65,504 before the bias is added. An exported file leaves that to its Gemm or Conv.
    if x.dtype == float16 and keeper.get() is None:
        return with_bias(multiply, widened(x), widened(weight), widened(bias)).astype(float16)
    y = multiply(x, weight)
    if bias.ndim != 1 or not must_equal(bias.shape[0], y.shape[-1]):
        raise ShapeError(f"bias must hold one number for each of {hint(y.shape[-1])} outputs, not {hints(bias.shape)}.")
    return y + bias


@op(method=False)
def embedding(indices: TensorLike, weight: TensorLike) -> Tensor:
    """The row of `weight` for each index. One that is negative or too large raises, in compiled code too.

    >>> sc.nn.embedding([1, 0], [[1.0, 2.0], [3.0, 4.0]])
    Tensor([[3., 4.],
            [1., 2.]], dtype=float32)
    """
    rows, table = as_indices(indices, "indices"), value_of(weight, "weight")
    if table.ndim != 2:
        raise ShapeError(f"weight must be (entries, features), but has the shape {hints(table.shape)}.")
    possible((*rows.shape, table.shape[1]))
    return wrap(take(table, checked_indices(rows, table.shape[0], 0, "embedding", from_end=False), axis=0))
