"""Small steps on Values that many ops share."""

from collections.abc import Sequence
from typing import Any

from secant.base.dtypes import COMPLEX, DType, int64
from secant.base.sizes import Shape, Size, product
from secant.core.strided import dense
from secant.core.value import Value, constant
from secant.ops._support.arguments import as_axis
from secant.ops._support.conversion import scalar_as
from secant.primitives.elementwise import conj, real
from secant.primitives.indexing import take
from secant.primitives.movement import iota, on_device, permuted, replaced
from secant.primitives.reductions import reduce_sum
from secant.primitives.rules import broadcast_to, reshape_to


def filled(shape: Shape, number: Any, dtype: DType, device: str | None) -> Value:
    return dense(broadcast_to(on_device(constant(number, dtype), device), shape))


def filled_like(x: Value, number: Any) -> Value:
    return filled(x.shape, number, x.dtype, x.device)


def size_value(size: Size, dtype: DType = int64) -> Value:
    """A size as a scalar Value. A symbolic size stays symbolic."""
    return scalar_as(size, dtype, "a size")


def positions(shape: Shape, axis: int, device: str | None, start: Size = 0) -> Value:
    """Each element's index along an axis, plus `start`. It broadcasts to `shape`."""
    return on_device(iota(shape=replaced((1,) * len(shape), axis, shape[axis]), start=start), device)


def flattened(x: Value) -> Value:
    return reshape_to(x, (x.size,))


def along_axis(x: Value, axis: int | None) -> tuple[Value, int]:
    """x and the axis counted from the front. With None, as in NumPy, x flattened and its one axis."""
    return (flattened(x), 0) if axis is None else (x, as_axis(axis, x.ndim))


def squared_magnitude(x: Value) -> Value:
    return real(x * conj(x)) if x.dtype in COMPLEX else x * x


def without_axes(x: Value, axes: Sequence[int]) -> Value:
    """x without these axes, whose size is 1."""
    return reshape_to(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def moved_last(x: Value, axes: Sequence[int]) -> Value:
    return permuted(x, [*(axis for axis in range(x.ndim) if axis not in axes), *axes])


def taken_along(x: Value, places: Value, axis: int) -> Value:
    """`take_along_axis` for indices that are known to lie in [0, n)."""
    offsets, *rest = (places if a == axis else positions(x.shape, a, x.device) for a in range(x.ndim))
    for coordinates, size in zip(rest, x.shape[1:]):
        offsets = offsets * size_value(size) + coordinates
    return take(flattened(x), offsets, axis=0)


def summed(x: Value, axes: tuple[int, ...]) -> Value:
    return reduce_sum(x, axes=axes) if axes else x


def count_along(x: Value, axes: Sequence[int]) -> Value:
    return size_value(product(x.shape[axis] for axis in axes), x.dtype)


def averaged(x: Value, axes: tuple[int, ...]) -> Value:
    """The mean, with the axes kept."""
    return summed(x, axes) / count_along(x, axes)
