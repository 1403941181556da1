"""PyTorch's ways to reshape, join and split. No result shares memory with its operand."""

from collections.abc import Sequence
from typing import Any

from secant import ops
from secant.base.errors import ArgumentError, ShapeError
from secant.base.sizes import Size, ceil_divide, hint, hints, must_reach, product
from secant.habits.definition import cached_method, method, thin
from secant.ops._support.arguments import as_axis, as_int, as_size, as_sizes, packed
from secant.ops._support.conversion import TensorLike, value_of
from secant.ops.manipulation.shapes import reshaped
from secant.tensor import Tensor

__all__ = ["cat", "chunk", "numel", "permute", "repeat_interleave", "unbind", "unflatten", "unsqueeze"]


@cached_method
def view(x: Tensor, /, *shape: Any) -> Tensor:
    """`reshape`."""
    if len(shape) == 1 and (isinstance(shape[0], str | type) or hasattr(shape[0], "kind")):
        raise ArgumentError(f"a tensor's bits cannot be read as {shape[0]}. To convert its numbers, use x.astype.")
    return ops.reshape(x, packed(shape))


@method
def view_as(x: Tensor, other: Tensor, /) -> Tensor:
    """x in the shape of the other."""
    return ops.reshape(x, other.shape)


@method
def unsqueeze(x: TensorLike, /, dim: int) -> Tensor:
    """`expand_dims`.

    >>> sc.zeros(3).unsqueeze(0).shape
    (1, 3)
    """
    return ops.expand_dims(x, dim)


@method
def permute(x: TensorLike, /, *order: Any, dims: Sequence[int] | None = None) -> Tensor:
    """`permute_dims`.

    >>> sc.zeros((2, 3, 4)).permute(2, 0, 1).shape
    (4, 2, 3)
    """
    return ops.permute_dims(x, packed(order) if dims is None else dims)


@cached_method
def expand(x: Tensor, /, *shape: Any) -> Tensor:
    """`broadcast_to`, where -1 keeps a dimension's size."""
    sizes = as_sizes(packed(shape), "shape")
    if len(sizes) < x.ndim:
        raise ShapeError(f"the shape {hints(sizes)} has fewer dimensions than x, which is {hints(x.shape)}.")
    own = (-1,) * (len(sizes) - x.ndim) + x.shape
    return ops.broadcast_to(x, [old if hint(new) == -1 else new for old, new in zip(own, sizes)])


@method
def expand_as(x: Tensor, other: Tensor, /) -> Tensor:
    """x broadcast to the shape of the other."""
    return ops.broadcast_to(x, other.shape)


@cached_method
def unflatten(x: TensorLike, /, dim: int, sizes: Sequence[Size]) -> Tensor:
    """x with one dimension split into several. One of the sizes may be -1.

    >>> sc.zeros((2, 12)).unflatten(1, (3, -1)).shape
    (2, 3, 4)
    """
    shape = value_of(x, "x").shape
    dim = as_axis(dim, len(shape), "dim")
    return ops.reshape(x, (*shape[:dim], *reshaped(shape[dim : dim + 1], sizes), *shape[dim + 1 :]))


@cached_method
def unfold(x: Tensor, /, dimension: int, size: int, step: int) -> Tensor:
    """The windows of `size` elements that start every `step` along a dimension, each along a new last one."""
    dim, length = as_axis(dimension, x.ndim, "dimension"), as_size(size, "size", 0)
    step = as_int(step, "step", 1)
    if not must_reach(x.shape[dim], length):
        raise ShapeError(f"a window of {hint(length)} does not fit dimension {dim} of {hints(x.shape)}.")
    starts = ops.arange((x.shape[dim] - length) // step + 1, device=x.device) * step
    return ops.moveaxis(ops.take(x, starts[:, None] + ops.arange(length, device=x.device), dim), dim + 1, -1)


@method
def numel(x: TensorLike, /) -> Size:
    """The number of elements, as `x.size`.

    >>> sc.zeros((2, 3)).numel()
    6
    """
    return product(value_of(x, "x").shape)


@thin
def cat(tensors: Sequence[TensorLike], /, dim: int = 0, *, axis: int | None = None) -> Tensor:
    """`concat`.

    >>> sc.cat([sc.ones((2, 1)), sc.ones((2, 3))], dim=1).shape
    (2, 4)
    """
    return ops.concat(tensors, dim if axis is None else axis)


@method
def unbind(x: TensorLike, /, dim: int = 0) -> tuple[Tensor, ...]:
    """`unstack`.

    >>> len(sc.zeros((2, 3)).unbind(1))
    3
    """
    return ops.unstack(x, dim)


@cached_method
def chunk(x: TensorLike, /, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """x in at most so many parts, all of one size but the last, which may be smaller.

    >>> [len(part) for part in sc.arange(5).chunk(2)]
    [3, 2]
    """
    shape, count = value_of(x, "x").shape, as_int(chunks, "chunks", 1)
    size = int(shape[as_axis(dim, len(shape), "dim")])
    return tuple(ops.split(x, range(step := ceil_divide(size, count), size, step) if size else count, dim))


@method
def repeat_interleave(x: TensorLike, /, repeats: Any, dim: int | None = None) -> Tensor:
    """`repeat`. What PyTorch calls `repeat` is `tile`.

    >>> sc.arange(2).repeat_interleave(2)
    Tensor([0, 0, 1, 1], dtype=int64)
    """
    return ops.repeat(x, repeats, dim)
