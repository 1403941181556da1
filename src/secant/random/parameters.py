"""Checking the parameters of a draw. A Python number that is out of range is an error at once."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from secant.base import dtypes
from secant.base.config import config
from secant.base.dtypes import FLOATS, INTEGERS, ORDERED, DType, int64, uint64
from secant.base.errors import ArgumentError, DTypeError, ShapeError
from secant.base.sizes import Shape, hints, is_one, must_equal
from secant.core.value import Value
from secant.ops._support.arguments import ShapeLike, as_shape
from secant.ops._support.conversion import TensorLike, is_scalar, result_dtype, scalar_as, value_of, widest_dtype
from secant.primitives.elementwise import floor
from secant.primitives.indexing import require
from secant.primitives.movement import stop_gradient
from secant.primitives.rules import broadcast_shapes

# A parameter's name -> its range in words, and the test of it
RANGES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    **dict.fromkeys(("loc", "mean", "low", "high"), ("finite", lambda x: -math.inf < x < math.inf)),
    **dict.fromkeys(("scale", "sigma"), ("0 or more, and finite", lambda x: 0 <= x < math.inf)),
    **dict.fromkeys(("a", "b"), ("more than 0, and finite", lambda x: 0 < x < math.inf)),
    "df": ("more than 0", lambda x: x > 0),
    "p": ("from 0 to 1", lambda x: 0 <= x <= 1),
}


def is_number(x: Any) -> bool:
    return isinstance(x, int | float | np.integer | np.floating)


def dtype_among(dtype: Any, allowed: frozenset[DType]) -> DType:
    dtype = dtypes.as_dtype(dtype)
    if dtype not in allowed:
        raise DTypeError(f"dtype cannot be {dtype}. Use one of: {dtypes.names(allowed)}.")
    return dtype


def floats(parameters: dict[str, TensorLike], dtype: Any) -> tuple[list[Value], DType]:
    """The parameters in float32 at least, and the draw's float: the one asked for, or else that in which they meet."""
    for name, x in parameters.items():
        if name in RANGES and is_number(x) and not RANGES[name][1](x):
            raise ArgumentError(f"{name} must be {RANGES[name][0]}, not {x}.")
    found = {name: _of_kind(x, name, ORDERED, "real") for name, x in parameters.items()}
    if dtype is None:
        common = result_dtype(list(found.values()))
        dtype = common if common in FLOATS else config.default_float
    dtype = dtype_among(dtype, FLOATS)
    return [value_of(x, name, dtypes.promote(dtype, dtypes.float32)) for name, x in found.items()], dtype


def probability(p: TensorLike) -> Value:
    """A Python number keeps all its digits, and a narrow float is widened."""
    (value,), _ = floats({"p": p}, dtypes.float64 if is_scalar(p) else None)
    return value


def _of_kind(x: TensorLike, name: str, allowed: frozenset[DType], kind: str) -> Any:
    x = x if is_scalar(x) else value_of(x, name)
    if (dtype := widest_dtype(x) if is_scalar(x) else x.dtype) not in allowed:
        raise DTypeError(f"{name} must hold {kind} numbers, not {dtype}.")
    return x


def require_order(**pair: TensorLike) -> None:
    (low_name, low), (high_name, high) = pair.items()
    if is_number(low) and is_number(high) and not low <= high:
        raise ArgumentError(f"{low_name} must not be more than {high_name}, but they are {low} and {high}.")


def for_counts(x: TensorLike, name: str, highest: int, op: str, whole: bool = False) -> Value:
    """A parameter as a float64. An integer result has no NaN to mark a bad one, so a tensor is checked too."""
    rule = f"{name} must be {'a whole number ' * whole}from 0 to {highest:g}"
    if is_number(x) and not (0 <= x <= highest and (not whole or x % 1 == 0)):
        raise ArgumentError(f"{rule}, not {x}.")
    value = stop_gradient(*floats({name: x}, dtypes.float64)[0])
    if not is_number(x):
        is_inside = (value >= 0) & (value <= highest)
        require(is_inside & floor(value).equals(value) if whole else is_inside, f"{rule}.", op)
    return value


def integer_range(low: TensorLike, high: TensorLike, endpoint: bool, dtype: DType) -> list[Value]:
    """The first and the last integer that can be drawn, in 64 bits."""
    low, high = _of_kind(low, "low", INTEGERS, "whole"), _of_kind(high, "high", INTEGERS, "whole")
    wide, (lowest, highest) = uint64 if dtype == uint64 else int64, dtypes.extremes(dtype)
    rule = f"low must be {'at most' if endpoint else 'less than'} high, and the integers between must fit {dtype}"
    if isinstance(low, int) and isinstance(high, int):
        if not lowest <= low <= high - (not endpoint) <= highest:
            raise ArgumentError(f"{rule}, but they are {low} and {high}.")
        return [scalar_as(low, wide, "low"), scalar_as(high - (not endpoint), wide, "high")]
    if isinstance(high, int) and not endpoint:  # it may be just past what the dtype holds
        high, endpoint = high - 1, True
    ends = [value_of(low, "low", wide), value_of(high, "high", wide)]
    first, last = ends[0], ends[1] - int(not endpoint)
    is_valid = (first >= lowest) & (first <= last) & (last <= ends[1]) & (last <= highest)
    for given, end in zip((low, high), ends):
        if (own := value_of(given, "high") if not isinstance(given, int) else end).dtype != wide:
            is_valid &= (own < 0).equals(end < 0)  # a change of sign means that it wrapped round
    require(is_valid, f"{rule}.", "random.integers")
    return [first, last]


def shape_of_draw(shape: ShapeLike | None, parameters: Sequence[Shape]) -> Shape:
    """The shape asked for, to which the parameters must broadcast. With None it is theirs."""
    common = broadcast_shapes((), *parameters)
    if shape is None:
        return common
    shape = as_shape(shape)
    pairs = zip(reversed(common), reversed(shape))
    if len(common) > len(shape) or not all(is_one(own) or must_equal(own, wanted) for own, wanted in pairs):
        raise ShapeError(
            f"the parameters have the shape {hints(common)}, which does not broadcast to shape={hints(shape)}. "
            "End shape with their sizes, or pass None to take theirs."
        )
    return shape
