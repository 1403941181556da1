"""Helpers that many primitives' rules share."""

from collections.abc import Callable, Sequence
from typing import Any

from secant.base import dtypes
from secant.base.dtypes import DType
from secant.base.errors import DTypeError, ShapeError
from secant.base.sizes import Shape, Size, hint, hints, is_one, must_equal, same, same_shape
from secant.core.primitive import Primitive
from secant.core.registry import batchers, gradients, primitives, transposes
from secant.core.value import ArrayType, Linear, Typed, Value, constant

Tangents = Sequence[Value | None]


def common_dtype(types: Sequence[ArrayType], allowed: frozenset[DType] = dtypes.ALL) -> DType:
    dtype = types[0].dtype
    if any(other.dtype != dtype for other in types):
        raise DTypeError(f"the operands must have one dtype, not {' and '.join(str(t.dtype) for t in types)}.")
    if dtype not in allowed:
        raise DTypeError(f"{dtype} is not accepted. Convert it with astype to one of: {dtypes.names(allowed)}.")
    return dtype


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result: list[Size] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if is_one(size):
                continue
            if not (is_one(result[axis]) or same(size, result[axis]) or must_equal(size, result[axis])):
                raise ShapeError(
                    f"the shapes {' and '.join(str(hints(shape)) for shape in shapes)} do not broadcast: counted from "
                    f"the last axis, sizes must be equal or 1, but {hint(result[axis])} meets {hint(size)}."
                )
            if is_one(result[axis]) or isinstance(size, int):
                result[axis] = size
    return tuple(result)


def broadcast_to(x: Value, shape: Shape) -> Value:
    return x if same_shape(x.shape, shape) else primitives["broadcast"](x, shape=tuple(shape))


def reshape_to(x: Value, shape: Sequence[Size]) -> Value:
    return x if same_shape(x.shape, tuple(shape)) else primitives["reshape"](x, shape=tuple(shape))


def full(shape: Shape, number: Any, dtype: DType) -> Value:
    return broadcast_to(constant(number, dtype), shape)


def zeros_like(x: Typed | ArrayType) -> Value:
    return full(x.shape, 0, x.dtype)


def sum_to(cotangent: Value, shape: Shape) -> Value:
    """The transpose of broadcasting from `shape`."""
    padded = (1,) * (cotangent.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if is_one(size) and not is_one(cotangent.shape[axis]))
    return reshape_to(primitives["reduce_sum"](cotangent, axes=axes) if axes else cotangent, shape)


def add_tangents(tangents: Tangents) -> Value | None:
    present = [tangent for tangent in tangents if tangent is not None]
    return sum(present[1:], present[0]) if present else None


def if_linear(operand: Typed, cotangent: Callable[[], Value]) -> Value | None:
    """Compute a cotangent only for an operand that wants one."""
    return cotangent() if isinstance(operand, Linear) else None


def all_batched(operands: Sequence[Value], is_batched: Sequence[bool]) -> list[Value]:
    """For a batching rule: the operands, each with the batch axis."""
    size = next(x.shape[0] for x, flag in zip(operands, is_batched) if flag)
    return [x if flag else broadcast_to(x, (size, *x.shape)) for x, flag in zip(operands, is_batched)]


def aligned(operands: Sequence[Value], is_batched: Sequence[bool], rank: int | None = None) -> list[Value]:
    """For a batching rule: the operands, with axes of size 1 after each batch axis so that it broadcasts by itself."""
    rank = max(x.ndim - flag for x, flag in zip(operands, is_batched)) if rank is None else rank
    return [
        reshape_to(x, (x.shape[0], *(1,) * (rank + 1 - x.ndim), *x.shape[1:])) if flag else x
        for x, flag in zip(operands, is_batched)
    ]


def lane_by_lane(primitive: Primitive) -> Primitive:
    """Register the batching rule of a primitive whose operands' leading axes broadcast, as an elementwise one's do."""
    batchers[primitive.name] = lambda xs, is_batched, **params: primitive(*aligned(xs, is_batched), **params)
    return primitive


def over_leading_axes(primitive: Primitive) -> None:
    """Register the batching rule of a primitive that works on trailing axes and loops over the others."""
    batchers[primitive.name] = lambda xs, is_batched, **params: primitive(*all_batched(xs, is_batched), **params)


def linear(primitive: Primitive, transpose: Callable[..., Tangents]) -> None:
    """Register a primitive that is linear in its float operands together. Its derivative is itself."""

    def derivative(primals: Sequence[Value], tangents: Tangents, **params: Any) -> tuple[Value, Value]:
        operands = [
            tangent if tangent is not None else zeros_like(primal) if primal.dtype in dtypes.INEXACT else primal
            for primal, tangent in zip(primals, tangents)
        ]
        return primitive(*primals, **params), primitive(*operands, **params)

    gradients[primitive.name] = derivative
    transposes[primitive.name] = transpose


def bilinear(primitive: Primitive, transpose: Callable[..., Tangents]) -> None:
    """Register a primitive that is linear in each of its two operands while the other is held constant."""

    def derivative(primals: Sequence[Value], tangents: Tangents, **params: Any) -> tuple[Value, Value | None]:
        (x, y), (dx, dy) = primals, tangents
        result = primitive(x, y, **params)
        return result, add_tangents([dx and primitive(dx, y, **params), dy and primitive(x, dy, **params)])

    gradients[primitive.name] = derivative
    transposes[primitive.name] = transpose
