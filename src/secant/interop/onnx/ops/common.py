"""The table of ONNX ops, and the conventions that many of them share."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from secant import ops
from secant.interop import flow
from secant.interop.checks import Item, axis_of, one_each
from secant.interop.table import Function, OpTable

TABLE = OpTable()
onnx_op = TABLE.register


def axes_of(axes: Iterable[Any] | None, rank: int) -> tuple[int, ...]:
    """Axes counted from the front. None is all of them."""
    return tuple(range(rank)) if axes is None else tuple(axis_of(axis, rank) for axis in axes)


def pairs(flat: Iterable[Item], count: int, name: str) -> list[tuple[Item, Item]]:
    """ONNX lists the beginnings of all axes, and then their ends."""
    listed = one_each(flat, 2 * count, name)
    return list(zip(listed[:count], listed[count:]))


def also_arrays(*data: int) -> Callable[[Function], Function]:
    """Lets an op that only moves elements take strings and narrow numbers, by moving their places instead.

    `data` numbers the inputs whose elements it moves. Without any, that is all of them.
    """

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def op(*inputs: Any, **attributes: Any) -> Any:
            moved = [number for number in data or range(len(inputs)) if number < len(inputs)]
            if not isinstance(inputs[moved[0]], np.ndarray):
                return function(*inputs, **attributes)
            flow.require_eager()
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
