"""The view primitives of eager calls. NumPy works out their strides, so a new slice compiles nothing."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from secant.backends.cpu.eager import copy_into
from secant.backends.cpu.runtime.allocator import allocator_for
from secant.core.primitive import Primitive
from secant.core.registry import cpu_overrides
from secant.core.strided import LARGEST_COPIED, Strided, can_be_viewed, dense, view_of
from secant.core.value import ArrayType, Concrete
from secant.primitives.movement import region

Run = Callable[[Concrete], Concrete]


def is_view(primitive: Primitive) -> bool:
    return primitive.name in _PREPARERS and primitive.name not in cpu_overrides


def prepare_view(primitive: Primitive, x: ArrayType, params: dict[str, Any], device: str | None) -> Run:
    return _PREPARERS[primitive.name](x, primitive.type_rule(x, **params), device, **params)


def dense_copy(array: np.ndarray) -> np.ndarray:
    copy = allocator_for(ArrayType(array.shape, array.dtype))()
    copy_into(copy, array)
    return copy


def _viewing(step: Callable[[np.ndarray], np.ndarray], result: ArrayType, device: str | None) -> Run:
    def run(x: Concrete) -> Concrete:
        if can_be_viewed(x):
            return view_of(x, step(x.array), result)
        return Concrete(result, dense_copy(step(x.buffer)), device)

    return run


def _slice(x: ArrayType, result: ArrayType, device: str | None, **params: Any) -> Run:
    return _viewing(operator.itemgetter(region(**params)), result, device)


def _transpose(x: ArrayType, result: ArrayType, device: str | None, axes: tuple[int, ...]) -> Run:
    return _viewing(operator.methodcaller("transpose", axes), result, device)


def _broadcast(x: ArrayType, result: ArrayType, device: str | None, shape: tuple[int, ...]) -> Run:
    @functools.cache
    def strides_for(own: tuple[int, ...]) -> tuple[int, ...]:
        return (0,) * (len(shape) - len(own)) + tuple(0 if size == 1 else step for size, step in zip(x.shape, own))

    def stretched(array: np.ndarray) -> np.ndarray:
        try:  # several times as quick as np.broadcast_to, but only for contiguous memory
            return np.ndarray(shape, result.dtype, array, 0, strides_for(array.strides))
        except ValueError:
            if array.size and array.flags.c_contiguous:  # its bytes cannot be counted in 64 bits
                return allocator_for(result)()
            return np.broadcast_to(array, shape)

    return _viewing(stretched, result, device)


def _reshape(x: ArrayType, result: ArrayType, device: str | None, shape: tuple[int, ...]) -> Run:
    is_small = math.prod(shape) <= LARGEST_COPIED

    def run(x: Concrete) -> Concrete:
        if is_small or not can_be_viewed(x):  # the same bytes, which stay borrowed if they were
            return type(x)(result, x.buffer.reshape(shape), device)
        is_dense = type(x) is not Strided
        try:
            view = view_of(x, x.array.reshape(shape, copy=False), result)
        except ValueError:
            return Concrete(result, dense_copy(x.array).reshape(shape), device)
        return dense(view) if is_dense else view  # which copies nothing, and ops take a dense Value more quickly

    return run


_PREPARERS: dict[str, Callable[..., Run]] = {
    "slice": _slice,
    "transpose": _transpose,
    "broadcast": _broadcast,
    "reshape": _reshape,
    "stop_gradient": lambda *_: lambda x: x,
}
