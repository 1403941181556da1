"""JAX's `x.at[index].set(value)` and its relatives, and its slices at a traced position."""

from collections.abc import Callable, Sequence
from typing import Any

from secant import ops
from secant.base.dtypes import int64
from secant.base.errors import DTypeError, ShapeError
from secant.base.sizes import Shape, Size, hints, must_reach
from secant.core.value import Value
from secant.habits.definition import thin
from secant.ops._support.arguments import as_shape
from secant.ops._support.conversion import TensorLike, value_of
from secant.ops._support.selection import as_indices, is_mask, parse
from secant.tensor import Tensor, wrap

__all__ = ["dynamic_slice", "dynamic_update_slice"]


class IndexedUpdate:
    """`x.at[index]`. Each method gives a new tensor. Where an index occurs twice, both updates count, except in `set`.

    >>> sc.zeros(3).at[[0, 0, 2]].add(1)
    Tensor([2., 0., 1.], dtype=float32)
    """

    def __init__(self, x: Tensor, key: Any = ...) -> None:
        self._x, self._key = x, key

    def __getitem__(self, key: Any) -> "IndexedUpdate":
        return IndexedUpdate(self._x, key)

    def get(self) -> Tensor:
        """`x[index]`."""
        return self._x[self._key]

    def set(self, value: TensorLike) -> Tensor:
        """A copy of x after `x[index] = value`."""
        result = ops.copy(self._x)
        result[self._key] = value
        return result

    def add(self, value: TensorLike) -> Tensor:
        """A copy of x with the value added at the index."""
        return self._combined(value, ops.add, ops.scatter_add)

    def subtract(self, value: TensorLike) -> Tensor:
        """A copy of x with the value subtracted at the index."""
        return self._combined(value, ops.subtract, lambda x, places, updates: ops.scatter_add(x, places, -updates))

    def multiply(self, value: TensorLike) -> Tensor:
        """A copy of x that is multiplied by the value at the index."""
        return self._combined(value, ops.multiply, _by_segments(ops.segment_prod))

    def divide(self, value: TensorLike) -> Tensor:
        """A copy of x that is divided by the value at the index."""
        return self._combined(value, ops.divide, _divided)

    def max(self, value: TensorLike) -> Tensor:
        """A copy of x that is at least the value at the index."""
        return self._combined(value, ops.maximum, _by_segments(ops.segment_max))

    def min(self, value: TensorLike) -> Tensor:
        """A copy of x that is at most the value at the index."""
        return self._combined(value, ops.minimum, _by_segments(ops.segment_min))

    def _combined(self, value: TensorLike, op: Callable[..., Tensor], scatter: Callable[..., Tensor]) -> Tensor:
        x, key = self._x, self._key
        if not any(isinstance(item, Value) and item.ndim and not is_mask(item) for item in parse(key)):
            return self.set(op(x[key], value))  # no element is named twice
        places = _offsets(x, key)
        updates = ops.empty(places.shape, x.dtype, device=x.device)
        updates[...] = value  # which converts and broadcasts as `set` does
        return ops.reshape(scatter(ops.ravel(x), ops.ravel(places), ops.ravel(updates)), x.shape).copy()


def _offsets(x: Tensor, key: Any) -> Tensor:
    """Where the elements of x[key] lie in x flattened. Compiled, that costs what the key touches."""
    return ops.reshape(ops.arange(x.size, device=x.device), x.shape)[key]


def _by_segments(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def scatter(x: Tensor, places: Tensor, updates: Tensor) -> Tensor:
        return reduce(ops.concat([x, updates]), ops.concat([ops.arange(x.size, device=x.device), places]), x.size)

    return scatter


def _divided(x: Tensor, places: Tensor, updates: Tensor) -> Tensor:
    return x / _by_segments(ops.segment_prod)(ops.ones_like(x), places, updates)


Tensor.at = property(IndexedUpdate, doc="JAX's updates: `x.at[index].set(value)` and so on.")  # type: ignore[attr-defined]


def _block(shape: Shape, starts: Sequence[TensorLike], sizes: Sequence[Size]) -> tuple[slice, ...]:
    if not isinstance(starts, Sequence) and not getattr(starts, "ndim", 0):
        raise DTypeError("start_indices must be a list, with a start for each axis. For a vector, write [start].")
    starts = [wrap(as_indices(at, "start_indices").astype(int64)) for at in starts]
    if not len(starts) == len(sizes) == len(shape) or not all(map(must_reach, shape, sizes)):
        raise ShapeError(
            f"x {hints(shape)} needs a start for each axis, and a block that fits inside it, but there are "
            f"{len(starts)} starts and the block is {hints(tuple(sizes))}."
        )
    firsts = [ops.clip(ops.where(at < 0, at + n, at), 0, n - size) for at, n, size in zip(starts, shape, sizes)]
    return tuple(slice(at, at + size) for at, size in zip(firsts, sizes))


@thin
def dynamic_slice(x: TensorLike, /, start_indices: Sequence[TensorLike], slice_sizes: Sequence[Size]) -> Tensor:
    """The block of these sizes at a start that may be traced. As in JAX, a block that would stick out is moved inside,
    where `x[at : at + n]` raises.

    >>> sc.dynamic_slice(sc.arange(5), [4], [2])
    Tensor([3, 4], dtype=int64)
    """
    x = ops.asarray(x)
    return x[_block(x.shape, start_indices, as_shape(slice_sizes, "slice_sizes"))]


@thin
def dynamic_update_slice(x: TensorLike, update: TensorLike, /, start_indices: Sequence[TensorLike]) -> Tensor:
    """A copy of x with `update` where `dynamic_slice` would read.

    >>> sc.dynamic_update_slice(sc.zeros(4), sc.ones(2), [1])
    Tensor([0., 1., 1., 0.], dtype=float32)
    """
    x = ops.asarray(x)
    return IndexedUpdate(x, _block(x.shape, start_indices, value_of(update, "update").shape)).set(update)
