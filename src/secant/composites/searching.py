"""Sorted elements, the place of an extreme, and the true places of a mask. The CPU has a kernel for each."""

from collections.abc import Sequence
from typing import Any

from secant.base.dtypes import FLOATS, extremes, int64
from secant.base.sizes import Size
from secant.core.primitive import Composite
from secant.core.registry import batchers
from secant.core.value import ArrayType, Value
from secant.primitives.elementwise import isnan, minimum, select
from secant.primitives.indexing import scatter, take
from secant.primitives.movement import iota, replaced, slice_axis
from secant.primitives.reductions import cumulative_sum, reduce_max, reduce_min
from secant.primitives.rules import broadcast_to, over_leading_axes, reshape_to
from secant.primitives.sorting import argsort


def _sort(x: Value, descending: bool) -> Value:
    """x, sorted stably along its last axis."""
    *rows, length = x.shape
    starts = iota(shape=(*rows, 1), start=0) * iota(shape=(), start=length)
    return take(reshape_to(x, (x.size,)), argsort(x, count=length, descending=descending) + starts, axis=0)


sort = Composite(_sort, lambda x, descending: x, name="sort")
over_leading_axes(sort)


def _order_of_random_keys(keys: Value) -> Value:
    """The argsort of a vector of uint64. A kernel may be slow unless they are spread evenly."""
    return argsort(keys, count=keys.size, descending=False)


order_of_random_keys = Composite(
    _order_of_random_keys, lambda keys: ArrayType(keys.shape, int64), name="order_of_random_keys"
)


def _arg_extreme(x: Value, axis: int, largest: bool) -> Value:
    """The index of the first largest or smallest element along an axis, or of the first NaN. The axis stays."""
    wins = x.equals((reduce_max if largest else reduce_min)(x, axes=(axis,)))
    wins = wins | isnan(x) if x.dtype in FLOATS else wins
    places = iota(shape=replaced((1,) * x.ndim, axis, x.shape[axis]), start=0)
    return reduce_min(select(wins, places, extremes(int64)[1]), axes=(axis,))


def _arg_extreme_type(x: ArrayType, axis: int, largest: bool) -> ArrayType:
    return ArrayType((reduce_max if largest else reduce_min).type_rule(x, axes=(axis,)).shape, int64)


arg_extreme = Composite(_arg_extreme, _arg_extreme_type, name="arg_extreme")


@batchers.register("arg_extreme")
def _arg_extreme_batched(operands: Sequence[Value], _: Any, axis: int, largest: bool) -> Value:
    return arg_extreme(*operands, axis=axis + 1, largest=largest)


def _true_indices(mask: Value, size: Size) -> Value:
    """The first `size` indices at which a vector is true. If there are fewer, the vector's length fills the rest."""
    spare = iota(shape=(), start=size)  # one more slot takes whatever is not wanted
    slots = select(mask, minimum(cumulative_sum(mask.astype(int64), 0) - 1, spare), spare)
    padding = broadcast_to(iota(shape=(), start=mask.size), (size + 1,))
    return slice_axis(scatter(padding, slots, iota(shape=mask.shape, start=0), axis=0, add=False), 0, 0, size)


true_indices = Composite(_true_indices, lambda mask, size: ArrayType((size,), int64), name="true_indices")
