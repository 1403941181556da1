"""Repeating a whole tensor, or each of its elements."""

from typing import Any

import numpy as np

from secant.base.errors import OutOfMemoryError, ShapeError
from secant.base.sizes import Shape, Size, hint, hints, is_one, must_equal
from secant.core.value import Value, from_host
from secant.ops._support.arguments import ShapeLike, as_shape, as_size, listed, possible
from secant.ops._support.conversion import TensorLike, value_of
from secant.ops._support.definition import op
from secant.ops._support.steps import along_axis
from secant.primitives import rules
from secant.primitives.indexing import take
from secant.primitives.movement import replaced
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["repeat", "tile"]


@op(onnx="Tile", tensorflow="Tile")
def tile(x: TensorLike, /, repetitions: ShapeLike) -> Tensor:
    """The whole of x repeated so many times along each of the last axes.

    >>> sc.tile([1, 2], 2)
    Tensor([1, 2, 1, 2], dtype=int64)
    """
    value, counts = value_of(x, "x"), as_shape(repetitions, "repetitions")
    value = reshape_to(value, (1,) * (len(counts) - value.ndim) + value.shape)
    return wrap(_repeated(value, (1,) * (value.ndim - len(counts)) + counts, whole=True))


@op()
def repeat(x: TensorLike, /, repeats: Any, axis: int | None = None) -> Tensor:
    """Each element repeated along an axis, equally often or each as often as listed. With None, x is flattened first.

    >>> sc.repeat([1, 2], 2)
    Tensor([1, 1, 2, 2], dtype=int64)
    """
    value, axis = along_axis(value_of(x, "x"), axis)
    counts = listed(repeats)
    if set(map(type, counts)) != {int} or min(counts) < 0:  # skip the slow check for a list of valid ints
        counts = [as_size(count, "repeats", least=0) for count in counts]
    if len(counts) == 1:
        return wrap(_repeated(value, as_shape(replaced((1,) * value.ndim, axis, *counts)), whole=False))
    if not must_equal(len(counts), value.shape[axis]):
        raise ShapeError(f"repeats has {len(counts)} entries, but axis {axis} has {hint(value.shape[axis])} elements.")
    shape = possible(replaced(value.shape, axis, sum(counts)))
    try:
        sources = np.repeat(np.arange(len(counts), dtype=np.int64), np.array(counts, np.int64))
    except MemoryError:
        raise OutOfMemoryError(f"there is not enough memory for a result of the shape {hints(shape)}.") from None
    return wrap(take(value, from_host(sources), axis=axis))


def _repeated(x: Value, counts: Shape, whole: bool) -> Value:
    """Broadcast along a new axis beside each one that repeats (before it, to repeat it whole), and merge the two."""
    shape = possible(tuple(size * count for size, count in zip(x.shape, counts)))
    spaced: list[Size] = []
    stretched: list[Size] = []
    for size, count in zip(x.shape, counts):
        spaced += [size] if is_one(count) else [1, size] if whole else [size, 1]
        stretched += [size] if is_one(count) else [count, size] if whole else [size, count]
    return reshape_to(rules.broadcast_to(reshape_to(x, spaced), possible(tuple(stretched))), shape)
