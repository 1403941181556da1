"""The ops that do something else in PyTorch than in NumPy, for calls with `dim=`, `keepdim=` or `unbiased=`."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from secant import ops
from secant.base.errors import ArgumentError, ShapeError
from secant.base.sizes import hint, is_one, must_equal
from secant.ops._support.arguments import Axes, as_axes, as_axis, as_int, plain
from secant.ops._support.conversion import TensorLike, value_of
from secant.ops._support.synonyms import called_with_dim
from secant.tensor import Tensor


class WithIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def _picked(find: Callable[..., Tensor], x: TensorLike, axis: int | None = None, keepdims: bool = False) -> WithIndices:
    if axis is None:
        raise ArgumentError("PyTorch's keywords need a dim, along which to give (values, indices). Or write keepdims=.")
    indices = find(x, as_int(axis, "dim"))
    found = ops.take_along_axis(x, indices, axis), indices
    return WithIndices(*(found if keepdims else (ops.squeeze(part, axis).copy() for part in found)))


def _lower_median(x: TensorLike, dim: int, skips_nan: bool = False) -> Tensor:
    order, nans = ops.argsort(x, dim), ops.sum(ops.isnan(x), dim, keepdims=True)  # NaNs are sorted last
    count = order.shape[dim] - nans
    middle = ops.maximum(count - 1, 0) // 2
    return ops.take_along_axis(order, middle if skips_nan else ops.where(nans > 0, count, middle), dim)


def _sort(x: TensorLike, dim: int, descending: bool = False, stable: bool = False) -> WithIndices:
    return _picked(lambda x, dim: ops.argsort(x, dim, descending=descending), x, dim, keepdims=True)


def _spread(
    op: Callable[..., Tensor],
    x: TensorLike,
    axis: Axes = None,
    unbiased: bool = True,
    keepdims: bool = False,
    correction: float | None = None,
) -> Tensor:
    return op(x, axis, keepdims, correction=int(unbiased) if correction is None else correction)


def _split(x: TensorLike, split_size_or_sections: Any, dim: int) -> tuple[Tensor, ...]:
    shape, sizes = value_of(x, "x").shape, plain(split_size_or_sections)
    size = shape[as_axis(dim, len(shape), "dim")]
    if not isinstance(sizes, tuple | list):
        step = as_int(sizes, "the size of a part", 1)
        return tuple(ops.split(x, range(step, size, step), dim))
    *cuts, total = itertools.accumulate(sizes)
    if not must_equal(total, size) or min(map(hint, sizes)) < 0:
        raise ShapeError(f"with dim=, {sizes} are the sizes of the parts, which must add up to {hint(size)}.")
    return tuple(ops.split(x, cuts, dim))


def _squeeze(x: TensorLike, dim: Axes) -> Tensor:
    shape = value_of(x, "x").shape
    return ops.squeeze(x, [axis for axis in as_axes(dim, len(shape), "dim") if is_one(shape[axis])])


called_with_dim.update(
    max=functools.partial(_picked, functools.partial(ops.argmax, keepdims=True)),
    min=functools.partial(_picked, functools.partial(ops.argmin, keepdims=True)),
    median=functools.partial(_picked, _lower_median),
    nanmedian=functools.partial(_picked, functools.partial(_lower_median, skips_nan=True)),
    sort=_sort,
    split=_split,
    squeeze=_squeeze,
    std=functools.partial(_spread, ops.std),
    var=functools.partial(_spread, ops.var),
)
