"""Integer division as the formats have it: toward zero, where Python rounds down."""

from secant import ops
from secant.base import dtypes
from secant.base.sizes import product
from secant.interpreters.staging import from_sizes
from secant.tensor import Tensor, wrap


def truncated_quotient(x: Tensor, y: Tensor) -> Tensor:
    # This form never tests the remainder, which would fix a symbolic size.
    return ops.where((x < 0) == (y < 0), x, x + ops.where(y < 0, y + 1, y - 1)) // y


def mean_in_kind(x: Tensor, axis: tuple[int, ...], keepdims: bool) -> Tensor:
    """The mean in the dtype of x. That of no integers is 0."""
    if x.dtype not in dtypes.INTEGERS:
        return ops.mean(x, axis, keepdims)
    total = ops.sum(x, axis, keepdims, dtype=x.dtype if x.dtype == dtypes.uint64 else dtypes.int64)
    count = wrap(from_sizes(product(x.shape[one] for one in axis), total.dtype))
    return ops.astype(truncated_quotient(total, ops.maximum(count, 1)), x.dtype)
