"""The view primitives of eager calls. NumPy works out their strides, so a new slice compiles nothing."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from secant.backends.cpu.eager import concrete, copy_into
from secant.backends.cpu.runtime.allocator import allocator_for
from secant.base.source import FunctionSource
from secant.core.backend import DEFAULT_DEVICE
from secant.core.graph import Node
from secant.core.primitive import Primitive
from secant.core.registry import cpu_overrides
from secant.core.strided import LARGEST_COPIED, Strided, can_be_viewed, reshaped, view_of
from secant.core.value import ArrayType, Concrete
from secant.primitives.movement import region

Run = Callable[[Concrete], Concrete]
Step = Callable[[np.ndarray], np.ndarray]  # NumPy's view of an array


def is_view(primitive: Primitive) -> bool:
    name = primitive.name
    return (name in _STEPS or name in ("reshape", "stop_gradient")) and name not in cpu_overrides


def prepare_view(primitive: Primitive, x: ArrayType, params: dict[str, Any], device: str | None) -> Run:
    result = primitive.type_rule(x, **params)
    if primitive.name not in _STEPS:
        return _reshape(result, device) if primitive.name == "reshape" else lambda x: x
    step = _STEPS[primitive.name](x, **params)

    def run(x: Concrete) -> Concrete:
        if can_be_viewed(x):
            return view_of(x, step(x.array), result)
        return Concrete(result, dense_copy(step(x.buffer)), device)

    return run


def write_view(source: FunctionSource, node: Node, x: str, is_dense: bool) -> str:
    """`prepare_view` as an expression on x, which is not borrowed."""
    name, given, result = node.primitive.name, node.inputs[0].type, node.outputs[0].type
    if name in _STEPS:
        step = source.bind(_STEPS[name](given, **node.params))
        return f"{source.bind(view_of)}({x}, {step}({x}.array), {source.bind(result)})"
    if name != "reshape" or not is_dense:
        return f"{source.bind(prepare_view(node.primitive, given, node.params, DEFAULT_DEVICE))}({x})"
    if math.prod(result.shape) > LARGEST_COPIED:
        return f"{source.bind(reshaped)}({x}, {source.bind(result)})"
    return concrete(source, f"{x}.buffer.reshape({source.bind(result.shape)})", result, DEFAULT_DEVICE)


def dense_copy(array: np.ndarray) -> np.ndarray:
    copy = allocator_for(ArrayType(array.shape, array.dtype))()
    copy_into(copy, array)
    return copy


def _transpose(x: ArrayType, axes: tuple[int, ...]) -> Step:
    is_reversal = list(axes) == sorted(axes, reverse=True)
    return operator.attrgetter("T") if is_reversal else operator.methodcaller("transpose", axes)


def _broadcast(x: ArrayType, shape: tuple[int, ...]) -> Step:
    @functools.cache
    def strides_for(own: tuple[int, ...]) -> tuple[int, ...]:
        return (0,) * (len(shape) - len(own)) + tuple(0 if size == 1 else step for size, step in zip(x.shape, own))

    dtype, new_array = x.dtype, np.ndarray

    def stretched(array: np.ndarray) -> np.ndarray:
        try:  # several times as quick as np.broadcast_to, but only for contiguous memory
            return new_array(shape, dtype, array, 0, strides_for(array.strides))
        except ValueError:
            if array.size and array.flags.c_contiguous:  # its bytes cannot be counted in 64 bits
                return allocator_for(ArrayType(shape, dtype))()
            return np.broadcast_to(array, shape)

    return stretched


def _reshape(result: ArrayType, device: str | None) -> Run:
    shape, is_small = result.shape, math.prod(result.shape) <= LARGEST_COPIED

    def run(x: Concrete) -> Concrete:
        if is_small or not can_be_viewed(x):  # the same bytes, which stay borrowed if they were
            return type(x)(result, x.buffer.reshape(shape), device)
        if type(x) is not Strided:
            return reshaped(x, result)
        try:
            return view_of(x, x.array.reshape(shape, copy=False), result)
        except ValueError:
            return Concrete(result, dense_copy(x.array).reshape(shape), device)

    return run


_STEPS: dict[str, Callable[..., Step]] = {
    "slice": lambda x, **params: operator.itemgetter(region(**params)),
    "transpose": _transpose,
    "broadcast": _broadcast,
}
