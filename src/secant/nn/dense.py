"""Layers whose weight is one matrix."""

from collections.abc import Callable

from secant.base.dtypes import DType, float16, float32
from secant.base.errors import ShapeError
from secant.base.sizes import hint, hints, must_equal
from secant.core.tracing import this_thread
from secant.core.value import Value
from secant.nn.adapter import Adapted
from secant.ops._support.arguments import possible
from secant.ops._support.conversion import TensorLike, matmul_operands, value_of
from secant.ops._support.definition import op
from secant.ops._support.selection import as_indices
from secant.primitives.accumulation import accumulated_in
from secant.primitives.indexing import checked_indices, take
from secant.primitives.matmul import matmul, swap_last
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
        y = linear(x, weight.base, bias)
        return y + weight.base.adapter.change.times(x, transposed=True).astype(y.dtype)
    value, matrix, offsets, dtype = layer_operands(x, weight, bias)
    if matrix.ndim != 2 or not value.ndim or not must_equal(value.shape[-1], matrix.shape[1]):
        raise ShapeError(
            f"weight {hints(matrix.shape)} must be (out features, in features), where the in features are the last "
            f"axis of x {hints(value.shape)}."
        )
    rows = value if value.ndim > 1 else reshape_to(value, (1, *value.shape))
    result = with_bias(matmul, rows, swap_last(matrix), offsets, dtype)
    return wrap(reshape_to(result, (*value.shape[:-1], matrix.shape[0])))


def layer_operands(x: TensorLike, weight: TensorLike, bias: TensorLike) -> tuple[Value, Value, Value | None, DType]:
    """The operands of a linear layer or a convolution as Values, and the dtype of its result."""
    values, dtype = matmul_operands({"x": x, "weight": weight} | ({} if bias is None else {"bias": bias}))
    return values[0], values[1], None if bias is None else values[2], dtype


def with_bias(multiply: Callable[..., Value], x: Value, weight: Value, bias: Value | None, dtype: DType) -> Value:
    """multiply(x, weight) in `dtype`, plus one number for each place along its last axis."""
    # A float16 sum may exceed 65,504 before the bias is added. An exported file leaves that to its Gemm or Conv.
    is_exported = this_thread.staging is not None and this_thread.staging.scope.is_exported
    if dtype == float16 and bias is not None and not is_exported:
        return with_bias(multiply, x, weight, bias, float32).astype(float16)
    y = multiply(x, weight, **accumulated_in(dtype, x, weight))
    if bias is None:
        return y
    if bias.ndim != 1 or not must_equal(bias.shape[0], y.shape[-1]):
        raise ShapeError(f"bias must hold one number for each of {hint(y.shape[-1])} outputs, not {hints(bias.shape)}.")
    return y + bias.astype(dtype)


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
