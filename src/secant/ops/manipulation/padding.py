"""Padding."""

from typing import Any

from secant.base.errors import ShapeError
from secant.base.sizes import hints, must_reach, same
from secant.core.value import Value
from secant.ops._support.arguments import as_choice, as_size, number_as, possible
from secant.ops._support.borders import SOURCES, padded, pairs_for
from secant.ops._support.conversion import TensorLike, value_of
from secant.ops._support.definition import op
from secant.ops._support.steps import positions, size_value
from secant.primitives.indexing import take
from secant.primitives.movement import Widths, replaced
from secant.tensor import Tensor, wrap

__all__ = ["pad"]


@op()
def pad(x: TensorLike, /, pad_width: Any, mode: str = "constant", *, constant_values: TensorLike = 0) -> Tensor:
    """x inside a border. `pad_width` and `constant_values` are one number, a pair (before, after), or a pair an axis.

    The border is "constant", repeats the "edge", wraps around ("wrap"), or mirrors x with its edge ("symmetric") or
    without it ("reflect"). It may be wider than x.

    >>> sc.pad([1, 2, 3], (2, 1), mode="reflect")
    Tensor([3, 2, 1, 2, 3, 2], dtype=int64)
    """
    value, mode = value_of(x, "x"), as_choice(mode, "mode", ["constant", *SOURCES])
    pairs = pairs_for(pad_width, value.ndim, "pad_width")
    widths = tuple((as_size(before, "pad_width", 0), as_size(after, "pad_width", 0)) for before, after in pairs)
    shape = possible(tuple(before + size + after for size, (before, after) in zip(value.shape, widths)))
    if mode == "constant":
        return wrap(_with_constants(value, widths, constant_values))
    for axis, size in enumerate(value.shape):
        if same(size, shape[axis]):
            continue
        if not must_reach(size, 1):
            raise ShapeError(f'axis {axis} of x {hints(value.shape)} is empty, so only mode="constant" can pad it.')
        places = positions((shape[axis],), 0, value.device, start=-widths[axis][0])
        value = take(value, SOURCES[mode](places, size_value(size)), axis=axis)
    return wrap(value)


def _with_constants(x: Value, widths: Widths, constants: TensorLike) -> Value:
    if not isinstance(constants, tuple | list) and not getattr(constants, "shape", ()):
        return padded(x, widths, number_as(constants, "constant_values", x.dtype))
    for axis, fillers in enumerate(pairs_for(constants, x.ndim, "constant_values")):
        for side, filler in zip([(widths[axis][0], 0), (0, widths[axis][1])], fillers):
            x = padded(x, replaced(((0, 0),) * x.ndim, axis, side), number_as(filler, "constant_values", x.dtype))
    return x
