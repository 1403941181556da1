"""Changing shapes, and rearranging elements. What NumPy returns as a view refuses writes while its source lives."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from secant.base.errors import ArgumentError, DTypeError, OutOfMemoryError, ShapeError
from secant.base.sizes import Shape, Size, exact_quotient, hint, hints, is_one, must_equal, product
from secant.core.value import Value, from_host
from secant.ops._support.arguments import (
    Axes,
    ShapeLike,
    as_axes,
    as_axis,
    as_int,
    as_shape,
    as_size,
    as_sizes,
    listed,
    plain,
    possible,
)
from secant.ops._support.conversion import TensorLike, promoted, scalar_as, value_of
from secant.ops._support.definition import op
from secant.ops._support.selection import span_of
from secant.ops._support.steps import flattened, positions, size_value, without_axes
from secant.primitives import movement, rules
from secant.primitives.elementwise import remainder
from secant.primitives.indexing import take
from secant.primitives.matmul import swap_last
from secant.primitives.movement import permuted, replaced, slice_axis
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

__all__ = [
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "concat",
    "expand_dims",
    "flatten",
    "flip",
    "matrix_transpose",
    "moveaxis",
    "permute_dims",
    "ravel",
    "repeat",
    "reshape",
    "roll",
    "split",
    "squeeze",
    "stack",
    "swapaxes",
    "tile",
    "transpose",
    "unstack",
]

# Shapes


@op(tensorflow="Reshape")
def reshape(x: TensorLike, /, shape: ShapeLike, *more: Size, copy: bool | None = None) -> Tensor:
    """The same elements in another shape, of which one size may be -1: whatever is left.

    >>> sc.arange(6).reshape(2, -1)
    Tensor([[0, 1, 2],
            [3, 4, 5]], dtype=int64)
    """
    value, sizes = value_of(x, "x"), (shape, *more) if more else shape
    return wrap(reshape_to(value, reshaped(value.shape, sizes))).viewing(None if copy else x)


def reshaped(old: Shape, new: ShapeLike) -> Shape:
    """The new shape, with its -1 worked out."""
    sizes, total = as_sizes(new, "shape"), product(old)
    if -1 in hints(sizes):
        axis = hints(sizes).index(-1)
        rest = product(as_shape(replaced(sizes, axis, 1), "shape, beside its one -1,"))
        if not hint(rest) or hint(total) % hint(rest):
            raise ShapeError(f"no one size for -1 turns the shape {hints(old)} into {hints(sizes)}.")
        exact = exact_quotient(total, rest)
        sizes = replaced(sizes, axis, total // rest if exact is None else exact)
    return as_shape(sizes)


@op()
def ravel(x: TensorLike, /) -> Tensor:
    """All the elements along one axis.

    >>> sc.ravel([[1, 2], [3, 4]])
    Tensor([1, 2, 3, 4], dtype=int64)
    """
    return wrap(flattened(value_of(x, "x"))).viewing(x)


@op()
def flatten(x: TensorLike, /, start_axis: int = 0, end_axis: int = -1) -> Tensor:
    """A copy of x in which the axes from start_axis to end_axis, both included, are one.

    >>> sc.zeros((2, 3, 4)).flatten(1).shape
    (2, 12)
    """
    value = value_of(x, "x")
    shape = value.shape or (1,)
    start, end = as_axis(start_axis, len(shape), "start_axis"), as_axis(end_axis, len(shape), "end_axis")
    if start > end:
        raise ArgumentError(f"start_axis {start_axis} lies after end_axis {end_axis}.")
    return wrap(reshape_to(value, (*shape[:start], product(shape[start : end + 1]), *shape[end + 1 :])))


@op(tensorflow="ExpandDims")
def expand_dims(x: TensorLike, /, axis: int | Sequence[int] = 0) -> Tensor:
    """x with axes of size 1 at these places of the result.

    >>> sc.expand_dims(sc.zeros(3), (0, -1)).shape
    (1, 3, 1)
    """
    value, new = value_of(x, "x"), listed(axis)
    rank = value.ndim + len(new)
    axes, sizes = as_axes(new, rank), iter(value.shape)
    return wrap(reshape_to(value, possible(tuple(1 if a in axes else next(sizes) for a in range(rank))))).viewing(x)


@op(tensorflow="Squeeze")
def squeeze(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """x without these axes of size 1, or without all such.

    >>> sc.squeeze(sc.zeros((1, 3, 1)), 0).shape
    (3, 1)
    """
    value = value_of(x, "x")
    axes = [a for a, size in enumerate(value.shape) if size == 1] if axis is None else as_axes(axis, value.ndim)
    if any(value.shape[a] != 1 for a in axes):
        raise ShapeError(f"only an axis of size 1 can be dropped, but axis is {axis} and x is {hints(value.shape)}.")
    return wrap(without_axes(value, axes)).viewing(x)


@op(tensorflow="BroadcastTo")
def broadcast_to(x: TensorLike, /, shape: ShapeLike) -> Tensor:
    """x repeated along new leading axes and those of size 1.

    >>> sc.broadcast_to([1, 2], (2, 2))
    Tensor([[1, 2],
            [1, 2]], dtype=int64)
    """
    return wrap(rules.broadcast_to(value_of(x, "x"), as_shape(shape))).viewing(x)


@op(method=False)
def broadcast_shapes(*shapes: ShapeLike) -> Shape:
    """The shape to which all of these broadcast.

    >>> sc.broadcast_shapes((2, 1), (3,))
    (2, 3)
    """
    return rules.broadcast_shapes((), *map(as_shape, shapes))


@op(method=False)
def broadcast_arrays(*arrays: TensorLike) -> tuple[Tensor, ...]:
    """The tensors, each broadcast to their common shape.

    >>> [x.shape for x in sc.broadcast_arrays([[1], [2]], [3, 4, 5])]
    [(2, 3), (2, 3)]
    """
    values = [value_of(x, f"arrays[{i}]") for i, x in enumerate(arrays)]
    shape = possible(rules.broadcast_shapes((), *(value.shape for value in values)))
    return tuple(wrap(rules.broadcast_to(value, shape)).viewing(x) for value, x in zip(values, arrays))


# The order of axes


@op(tensorflow="Transpose")
def permute_dims(x: TensorLike, /, axes: Axes) -> Tensor:
    """x with its axes in this order.

    >>> sc.permute_dims(sc.zeros((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    value = value_of(x, "x")
    order = as_axes(listed(axes), value.ndim, "axes")
    if len(order) != value.ndim:
        raise ArgumentError(f"axes is {axes}, but must name all {value.ndim} axes of x. To move some, use moveaxis.")
    return wrap(permuted(value, order)).viewing(x)


@op()
def transpose(x: TensorLike, /, axes: Any = None, *more: int) -> Tensor:
    """NumPy's `permute_dims`, which by default reverses the axes.

    >>> sc.transpose([[1, 2], [3, 4]])
    Tensor([[1, 3],
            [2, 4]], dtype=int64)
    """
    if axes is None:
        axes = range(value_of(x, "x").ndim)[::-1]
    return permute_dims(x, (axes, *more) if more else axes)


@op()
def matrix_transpose(x: TensorLike, /) -> Tensor:
    """x with its last two axes swapped, as `x.mT`.

    >>> sc.matrix_transpose(sc.zeros((2, 3, 4))).shape
    (2, 4, 3)
    """
    value = value_of(x, "x")
    if value.ndim < 2:
        raise ShapeError(f"x must be a matrix or a stack of them, but has the shape {hints(value.shape)}.")
    return wrap(swap_last(value)).viewing(x)


@op()
def moveaxis(x: TensorLike, /, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """x with some axes moved to new places, and the rest in their order.

    >>> sc.moveaxis(sc.zeros((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    value = value_of(x, "x")
    sources = as_axes(listed(source), value.ndim, "source")
    places = as_axes(listed(destination), value.ndim, "destination")
    if len(sources) != len(places):
        raise ArgumentError(f"source {source} and destination {destination} must name equally many axes.")
    moved, rest = dict(zip(places, sources)), (axis for axis in range(value.ndim) if axis not in sources)
    return wrap(permuted(value, [moved[a] if a in moved else next(rest) for a in range(value.ndim)])).viewing(x)


@op()
def swapaxes(x: TensorLike, /, axis1: int, axis2: int) -> Tensor:
    """x with two axes swapped.

    >>> sc.swapaxes(sc.zeros((2, 3, 4)), 0, 1).shape
    (3, 2, 4)
    """
    value = value_of(x, "x")
    first, second = as_axis(axis1, value.ndim, "axis1"), as_axis(axis2, value.ndim, "axis2")
    return wrap(permuted(value, [{first: second, second: first}.get(a, a) for a in range(value.ndim)])).viewing(x)


# Joining and splitting


@op(tensorflow="ConcatV2", method=False)
def concat(arrays: Sequence[TensorLike], /, axis: int | None = 0) -> Tensor:
    """Tensors joined along an axis that they have. With None they are flattened first.

    >>> sc.concat([[1, 2], [3]])
    Tensor([1, 2, 3], dtype=int64)
    """
    parts = parts_of(arrays)
    if axis is None:
        parts, axis = [flattened(part) for part in parts], 0
    axis = as_axis(axis, parts[0].ndim)
    return wrap(movement.concat(*parts, axis=axis) if parts[1:] else parts[0])


@op(tensorflow="Pack", method=False)
def stack(arrays: Sequence[TensorLike], /, axis: int = 0) -> Tensor:
    """Tensors of one shape joined along a new axis.

    >>> sc.stack([[1, 2], [3, 4]], axis=1)
    Tensor([[1, 3],
            [2, 4]], dtype=int64)
    """
    parts = parts_of(arrays)
    shape = parts[0].shape
    axis = as_axis(axis, len(shape) + 1)
    for part in parts:
        if part.ndim != len(shape) or not all(map(must_equal, part.shape, shape)):
            raise ShapeError(f"arrays must have one shape, not both {hints(shape)} and {hints(part.shape)}.")
    parts = [reshape_to(part, possible((*shape[:axis], 1, *shape[axis:]))) for part in parts]
    return wrap(movement.concat(*parts, axis=axis) if parts[1:] else parts[0])


def parts_of(arrays: Any) -> list[Value]:
    if not isinstance(arrays, tuple | list) and not (isinstance(arrays, Tensor | np.ndarray) and arrays.ndim):
        raise DTypeError(f"arrays must be a list or tuple of tensors, not {type(arrays).__name__}.")
    if not len(arrays):
        raise ArgumentError("arrays is empty. Give at least one tensor.")
    return promoted({f"arrays[{i}]": x for i, x in enumerate(arrays)})


@op(tensorflow="Unpack")
def unstack(x: TensorLike, /, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices of x along an axis, each without that axis.

    >>> sc.unstack([[1, 2], [3, 4]], axis=1)
    (Tensor([1, 3], dtype=int64), Tensor([2, 4], dtype=int64))
    """
    value = value_of(x, "x")
    axis = as_axis(axis, value.ndim)
    slices = (without_axes(slice_axis(value, axis, i, 1), [axis]) for i in range(value.shape[axis]))
    return tuple(wrap(part).viewing(x) for part in slices)


@op()
def split(x: TensorLike, /, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """x cut along an axis: into so many equal parts, or before each of a list of indices.

    >>> sc.split(sc.arange(4), [1])
    [Tensor([0], dtype=int64), Tensor([1, 2, 3], dtype=int64)]
    """
    value, cuts = value_of(x, "x"), plain(indices_or_sections)
    axis = as_axis(axis, value.ndim)
    size = value.shape[axis]
    if isinstance(cuts, tuple | list | range):
        spans = [span_of(slice(*ends), size)[:2] for ends in itertools.pairwise([None, *cuts, None])]
    else:
        count = as_int(cuts, "indices_or_sections", least=1)
        if not must_equal(size % count, 0):
            raise ShapeError(f"axis {axis} of {hints(value.shape)} has no {count} equal parts. List where to cut it.")
        spans = [(i * (size // count), size // count) for i in range(count)]
    return [wrap(slice_axis(value, axis, *span)).viewing(x) for span in spans]


# Reordering and repeating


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
    if isinstance(length, int) and isinstance(places, int) and length and (tail := places % length):
        parts = movement.slice_axis(x, axis, length - tail, tail), movement.slice_axis(x, axis, 0, length - tail)
        return movement.concat(*parts, axis=axis)
    size = size_value(length)  # cutting a free size in two would guard it
    offset = remainder(scalar_as(places, size.dtype, "shift"), size)
    return take(x, positions((length,), 0, x.device) - offset, axis=axis)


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
    value = value_of(x, "x")
    value, axis = (flattened(value), 0) if axis is None else (value, as_axis(axis, value.ndim))
    counts = listed(repeats)
    if set(map(type, counts)) != {int} or min(counts) < 0:  # a long list of good ones is passed at once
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
