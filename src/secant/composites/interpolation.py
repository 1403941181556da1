"""A weighted sum of gathers, as one op, so that the CPU resizes an axis in one pass."""

from secant.base.sizes import hint
from secant.core.primitive import Composite
from secant.core.value import ArrayType, Value
from secant.primitives.indexing import take
from secant.primitives.movement import replaced, slice_axis
from secant.primitives.rules import reshape_to


def _weighted_take(x: Value, indices: Value, weights: Value, axis: int) -> Value:
    """`indices` and `weights` are (taps, new size). No index is negative, and the taps are added in order."""
    count, trailing = indices.shape[1], (1,) * (x.ndim - axis - 1)
    terms = [
        take(x, reshape_to(slice_axis(indices, 0, tap, 1), (count,)), axis=axis)
        * reshape_to(slice_axis(weights, 0, tap, 1), (count, *trailing))
        for tap in range(hint(indices.shape[0]))
    ]
    return sum(terms[1:], terms[0])


def _weighted_type(x: ArrayType, indices: ArrayType, weights: ArrayType, axis: int) -> ArrayType:
    return ArrayType(replaced(x.shape, axis, indices.shape[1]), x.dtype)


weighted_take = Composite(_weighted_take, _weighted_type, name="weighted_take")
