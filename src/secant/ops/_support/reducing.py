"""What reductions share: their operand's dtype, their `axis` and `keepdims`, and accumulating halves in float32."""

from collections.abc import Callable
from typing import Any

from secant.base import dtypes
from secant.base.dtypes import INEXACT, DType, int64, uint64
from secant.base.errors import DTypeError
from secant.base.sizes import same
from secant.composites.precision import widened
from secant.core.value import Value
from secant.ops._support.arguments import Axes, as_axes, as_flag, number_as
from secant.ops._support.conversion import TensorLike, deliver, promoted, value_of
from secant.ops._support.steps import filled, without_axes
from secant.primitives import elementwise
from secant.primitives.reductions import Reduction
from secant.primitives.rules import broadcast_to
from secant.tensor import Tensor

Fold = Callable[[Value, tuple[int, ...]], Value]  # (x, sorted axes) -> the result, with those axes kept


def reduced(fold: Fold, x: Value, axis: Axes, keepdims: bool, out: Tensor | None) -> Tensor:
    axes = tuple(sorted(as_axes(axis, x.ndim)))
    result = fold(x, axes)
    return deliver(result if as_flag(keepdims, "keepdims") else without_axes(result, axes), out)


def masked(fold: Fold, where: TensorLike, neutral: Any) -> Fold:
    """The fold of only the elements where a condition holds. The others become a number that changes nothing."""
    if where is None:
        return fold
    return lambda x, axes: fold(elementwise.where(mask_for(x, where), x, x.like(neutral)), axes)


def mask_for(x: Value, where: TensorLike) -> Value:
    mask = value_of(where, "where")
    if mask.dtype != dtypes.bool_:
        raise DTypeError(f"where must hold bools, not {mask.dtype}.")
    return broadcast_to(mask, x.shape)


def starting(fold: Fold, initial: TensorLike, combine: Callable[[Value, Value], Value]) -> Fold:
    """The fold with one more element."""
    return fold if initial is None else lambda x, axes: combine(fold(x, axes), number_as(initial, "initial", x.dtype))


def fold_of(reduction: Reduction, if_empty: Any = None) -> Fold:
    def fold(x: Value, axes: tuple[int, ...]) -> Value:
        if if_empty is not None and any(same(x.shape[axis], 0) for axis in axes):
            return filled(
                tuple(1 if a in axes else size for a, size in enumerate(x.shape)), if_empty, x.dtype, x.device
            )
        return reduction(x, axes=axes) if axes else x

    return fold


def rounded_once(fold: Fold) -> Fold:
    return lambda x, axes: fold(widened(x), axes).astype(x.dtype) if x.dtype in dtypes.HALVES else fold(x, axes)


def reduction_operand(x: TensorLike, dtype: Any, accepts: frozenset[DType]) -> Value:
    if dtype is None:
        return promoted({"x": x}, accepts)[0]
    if dtypes.as_dtype(dtype) not in accepts:
        raise DTypeError(f"dtype cannot be {dtypes.as_dtype(dtype)}. Use one of: {dtypes.names(accepts)}.")
    return value_of(x, "x", dtypes.as_dtype(dtype))


def accumulated(x: TensorLike, dtype: Any) -> Value:
    """The operand of a sum or a product. Unless a dtype is given, bools and integers widen to 64 bits."""
    if dtype is not None:
        return reduction_operand(x, dtype, dtypes.NUMERIC)
    value = value_of(x, "x")
    return value if value.dtype in INEXACT else value.astype(uint64 if value.dtype in dtypes.UNSIGNED else int64)
