"""The table of ONNX ops, and the conventions that many of them share."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, cast

import numpy as np

from secant import ops
from secant.base.dtypes import float16, float32, int64
from secant.base.errors import ModelError, current_place
from secant.base.sizes import Size
from secant.interop.common import control_flow
from secant.interop.common.checks import Item, axis_of, one_each
from secant.interop.graph.op_table import Function, OpTable
from secant.primitives.indexing import Complaint, checked, checked_indices
from secant.tensor import Tensor, wrap

TABLE = OpTable()
onnx_op = TABLE.register


def axes_of(axes: Iterable[Any] | None, rank: int) -> tuple[int, ...]:
    """Axes counted from the front. None is all of them."""
    return tuple(range(rank)) if axes is None else tuple(axis_of(axis, rank) for axis in axes)


def distinct_axes(axes: Iterable[Any] | None, rank: int) -> tuple[int, ...]:
    found = axes_of(axes, rank)
    if len(set(found)) < len(found):
        raise ModelError(f"the axes {list(found)} name one twice.")
    return found


def from_zero(indices: Tensor, size: Size, name: str, axis: int = 0) -> Tensor:
    """Indices of the kind that do not count from the end, such as positions and classes."""
    return wrap(checked_indices(indices.value, size, axis, name, from_end=False))


def up_to(numbers: Tensor, most: Size, message: str) -> Tensor:
    """The numbers as int64. The call raises with the message unless each is from 0 to `most`."""
    complaint = Complaint("condition", message, "", current_place.get())
    return wrap(checked(numbers.value.astype(int64), low=0, high=most, complaint=complaint))


def checked_lengths(lengths: Tensor, longest: Size) -> Tensor:
    return up_to(lengths, longest, "sequence_lens must be from 0 to the number of steps.")


def wide(x: Any) -> Any:
    """A float16 tensor as float32, in which a sum may pass 65,504. Anything else stays as it is."""
    return ops.astype(x, float32) if isinstance(x, Tensor) and x.dtype == float16 else x


def in_float32(function: Function) -> Function:
    """Lets an op of several steps work in float32 if its first input is float16, and round only its results."""

    @functools.wraps(function)
    def op(*inputs: Any, **attributes: Any) -> Any:
        if inputs[0].dtype != float16:
            return function(*inputs, **attributes)
        results = function(*map(wide, inputs), **attributes)
        return [ops.astype(y, float16) for y in results] if isinstance(results, list) else ops.astype(results, float16)

    return cast(Function, op)


def pairs(flat: Iterable[Item], count: int, name: str) -> list[tuple[Item, Item]]:
    """ONNX lists the beginnings of all axes, and then their ends."""
    listed = one_each(flat, 2 * count, name)
    return list(zip(listed[:count], listed[count:]))


def also_arrays(*data: int) -> Callable[[Function], Function]:
    """Lets an op that only moves elements take strings and narrow numbers, by applying it to their indices.

    `data` numbers the inputs whose elements it moves. Without any, that is all of them.
    """

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def op(*inputs: Any, **attributes: Any) -> Any:
            moved = [number for number in data or range(len(inputs)) if number < len(inputs)]
            if not isinstance(inputs[moved[0]], np.ndarray):
                return function(*inputs, **attributes)
            control_flow.require_eager()
            arguments, first = list(inputs), 0
            for number in moved:
                x = inputs[number]
                arguments[number], first = ops.reshape(ops.arange(first, first + x.size), x.shape), first + x.size
            pool, places = (
                np.concatenate([inputs[number].ravel() for number in moved]),
                function(*arguments, **attributes),
            )
            parts = places if isinstance(places, list) else [places]
            return [pool[np.asarray(part).ravel()].reshape(part.shape) for part in parts]

        return op

    return decorate
