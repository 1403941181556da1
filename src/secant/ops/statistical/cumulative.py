"""Cumulative sums and products. Float16 and bfloat16 are accumulated in float32 and rounded once."""

from collections.abc import Callable
from typing import Any

from secant.base.errors import ArgumentError
from secant.base.sizes import hints
from secant.composites.precision import widened
from secant.core.value import Value
from secant.ops._support.arguments import as_axis, as_flag
from secant.ops._support.conversion import TensorLike, value_of
from secant.ops._support.definition import op
from secant.ops._support.reducing import accumulated
from secant.ops._support.steps import flattened, positions
from secant.primitives import reductions as primitive
from secant.primitives.elementwise import select
from secant.primitives.movement import pad, replaced
from secant.tensor import Tensor, wrap

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum"]


@op(tensorflow="Cumsum")
def cumulative_sum(
    x: TensorLike, /, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running sum along an axis, which only a vector may leave out. With `include_initial` a 0 comes first.

    >>> sc.cumulative_sum([1, 2, 3])
    Tensor([1, 3, 6], dtype=int64)
    """
    return _running(primitive.cumulative_sum, 0, accumulated(x, dtype), axis, include_initial)


@op(tensorflow="Cumprod")
def cumulative_prod(
    x: TensorLike, /, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running product along an axis, which only a vector may leave out. With `include_initial` a 1 comes first.

    >>> sc.cumulative_prod([2, 3, 4], include_initial=True)
    Tensor([ 1,  2,  6, 24], dtype=int64)
    """

    def products(x: Value, axis: int) -> Value:
        first_alone = select(positions(x.shape, axis, x.device).equals(0), x, -0.0)  # adding -0 changes no sign
        return primitive.recurrence(first_alone, x, axis=axis, reverse=False)

    return _running(products, 1, accumulated(x, dtype), axis, include_initial)


@op()
def cumsum(x: TensorLike, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """NumPy's `cumulative_sum`, which with None flattens x first.

    >>> sc.cumsum([[1, 2], [3, 4]])
    Tensor([ 1,  3,  6, 10], dtype=int64)
    """
    return cumulative_sum(flattened(value_of(x, "x")) if axis is None else x, axis, dtype=dtype)


@op()
def cumprod(x: TensorLike, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """NumPy's `cumulative_prod`, which with None flattens x first.

    >>> sc.cumprod([[1, 2], [3, 4]])
    Tensor([ 1,  2,  6, 24], dtype=int64)
    """
    return cumulative_prod(flattened(value_of(x, "x")) if axis is None else x, axis, dtype=dtype)


def _running(
    total: Callable[[Value, int], Value], initial: int, x: Value, axis: int | None, include_initial: bool
) -> Tensor:
    if axis is None and x.ndim > 1:
        raise ArgumentError(f"x has the shape {hints(x.shape)}, so axis is needed. Give one, or flatten x.")
    x = x if x.ndim else flattened(x)
    axis = as_axis(0 if axis is None else axis, x.ndim)
    result = total(widened(x), axis).astype(x.dtype)
    if as_flag(include_initial, "include_initial"):
        result = pad(result, x.like(initial), widths=replaced(((0, 0),) * x.ndim, axis, (1, 0)))
    return wrap(result)
