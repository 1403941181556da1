"""Flipping, rotating and rolling."""

import itertools
from collections.abc import Sequence

from secant.base.errors import ArgumentError
from secant.base.sizes import Size, hint
from secant.core.value import Value
from secant.ops._support.arguments import Axes, as_axes, as_axis, as_int, as_size, listed
from secant.ops._support.conversion import TensorLike, scalar_as, value_of
from secant.ops._support.definition import op
from secant.ops._support.steps import flattened, positions, size_value
from secant.ops.manipulation.transposing import swapaxes
from secant.primitives import movement
from secant.primitives.elementwise import remainder
from secant.primitives.indexing import take
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["flip", "fliplr", "flipud", "roll", "rot90"]


@op(tensorflow="ReverseV2")
def flip(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """x reversed along these axes, or along all.

    >>> sc.flip([1, 2, 3])
    Tensor([3, 2, 1], dtype=int64)
    """
    value = value_of(x, "x")
    axes = [a for a in as_axes(axis, value.ndim) if hint(value.shape[a]) > 1]
    starts = tuple(size - 1 if a in axes else 0 for a, size in enumerate(value.shape))
    steps = tuple(-1 if a in axes else 1 for a in range(value.ndim))
    return wrap(movement.slice(value, starts=starts, shape=value.shape, steps=steps) if axes else value).viewing(x)


@op()
def flipud(x: TensorLike, /) -> Tensor:
    """x reversed along its first axis.

    >>> sc.flipud([[1], [2]])
    Tensor([[2],
            [1]], dtype=int64)
    """
    return flip(x, 0)


@op()
def fliplr(x: TensorLike, /) -> Tensor:
    """x reversed along its second axis.

    >>> sc.fliplr([[1, 2]])
    Tensor([[2, 1]], dtype=int64)
    """
    return flip(x, 1)


@op()
def rot90(x: TensorLike, /, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Tensor:
    """x after k quarter turns in the plane of two axes, from the first towards the second.

    >>> sc.rot90([[1, 2], [3, 4]])
    Tensor([[2, 4],
            [1, 3]], dtype=int64)
    """
    plane, turns = as_axes(axes, value_of(x, "x").ndim, "axes"), as_int(k, "k") % 4
    if len(plane) != 2:
        raise ArgumentError(f"axes must name two axes, not {axes}.")
    flipped = flip(x, [(), plane[1:], plane, plane[:1]][turns])
    return swapaxes(flipped, *plane) if turns % 2 else flipped


@op(tensorflow="Roll")
def roll(x: TensorLike, /, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    """x shifted along axes, with what falls off one end put back at the other. With None it rolls as if flat.

    >>> sc.roll([1, 2, 3, 4], 1)
    Tensor([4, 1, 2, 3], dtype=int64)
    """
    value = value_of(x, "x")
    result = flattened(value) if axis is None else value
    shifts = [as_size(places, "shift") for places in listed(shift)]
    axes = [0] if axis is None else [as_axis(a, value.ndim) for a in listed(axis)]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ArgumentError(f"shift has {len(shifts)} entries and axis has {len(axes)}. Give one shift for each axis.")
    for places, a in zip(shifts * len(axes), axes) if len(shifts) == 1 else zip(shifts, itertools.cycle(axes)):
        result = _rolled(result, places, a)
    return wrap(reshape_to(result, value.shape))


def _rolled(x: Value, places: Size, axis: int) -> Value:
    length = x.shape[axis]
    if isinstance(places, int) and not places:
        return x
    if isinstance(length, int) and isinstance(places, int) and length and (tail := places % length):
        parts = movement.slice_axis(x, axis, length - tail, tail), movement.slice_axis(x, axis, 0, length - tail)
        return movement.concat(*parts, axis=axis)
    size = size_value(length)  # slicing a dynamic dimension in two would add a guard on it
    offset = remainder(scalar_as(places, size.dtype, "shift"), size)
    return take(x, positions((length,), 0, x.device) - offset, axis=axis)
