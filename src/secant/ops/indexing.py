"""Reading and writing elements by index."""

from typing import Any

from secant.base import dtypes
from secant.base.caching import compiling
from secant.base.dtypes import DType
from secant.base.errors import DTypeError, ShapeError
from secant.base.sizes import hint, hints, is_one, larger, settled, smaller
from secant.core.ownership import exclusive_array, overwriting
from secant.core.primitive import common_device
from secant.core.registry import overridden
from secant.core.value import Value
from secant.ops._support.arguments import as_axes, as_axis, as_int, as_size, possible
from secant.ops._support.conversion import TensorLike, is_scalar, value_of, widest_dtype
from secant.ops._support.definition import op
from secant.ops._support.selection import EVERYTHING, Selection, as_indices, from_front, is_mask, parse, with_axes
from secant.ops._support.steps import flattened, moved_last, positions, size_value, taken_along
from secant.primitives import indexing as primitive
from secant.primitives.elementwise import select, where
from secant.primitives.indexing import checked_indices
from secant.primitives.movement import pad, replaced
from secant.primitives.rules import broadcast_shapes, reshape_to
from secant.tensor import Tensor, wrap

__all__ = ["diag", "diagonal", "take", "take_along_axis"]


@op(method=False)
def getitem(x: Tensor, key: Any, /) -> Tensor:
    """x[key], by NumPy's rules. An index out of range raises, in compiled code too.

    A mask decides the result's shape, so under `jit` it has to be a constant.

    >>> sc.arange(6).reshape(3, 2)[[0, 2], ::-1]
    Tensor([[1, 0],
            [5, 4]], dtype=int64)
    """
    selection = Selection(parse(key), x.shape, "getitem")
    return wrap(selection.read(x.value)).viewing(x if selection.indices is None else None)


@op(method=False)
def setitem(x: Tensor, key: Any, value: TensorLike, /) -> None:
    """x[key] = value, by NumPy's rules, except that a fraction or an imaginary part is never dropped silently.

    >>> x = sc.arange(4)
    >>> x[x > 1] = 0
    >>> x
    Tensor([0, 1, 0, 0], dtype=int64)
    """
    x.refuse_if_view()
    with compiling:  # threads that write to different elements would otherwise overwrite each other's copies
        _write(x, key, value)


def _write(x: Tensor, key: Any, value: TensorLike) -> None:
    items, update = parse(key), _converted(value, x.dtype)
    common_device(x.value.device, update.device)
    arrays = [item for item in items if isinstance(item, Value)]
    if len(arrays) == 1 and is_mask(arrays[0]) and hint(arrays[0].size) and all(map(is_one, update.shape)):
        x.assign(_filled_through_mask(x.value, items, reshape_to(update, ())), "x")
        return
    selection = Selection(items, x.shape, "setitem")
    while update.ndim > len(selection.shape) and is_one(update.shape[0]):
        update = reshape_to(update, update.shape[1:])
    is_built_in = "update_slice" not in overridden and "scatter" not in overridden
    if update.interpreter is None and is_built_in and (array := exclusive_array(x)) is not None:
        selection.write_in_place(array, update)
    else:
        with overwriting(x):
            x.assign(selection.write(x.value, update), "x")


def _converted(value: TensorLike, dtype: DType) -> Value:
    given = None if is_scalar(value) else value_of(value, "value")
    source = widest_dtype(value) if given is None else given.dtype
    has_elements = given is None or 0 not in hints(given.shape)
    if has_elements and any(source in kind and dtype not in kind for kind in (dtypes.INEXACT, dtypes.COMPLEX)):
        raise DTypeError(f"value is {source}, which a tensor of {dtype} cannot hold. Convert either with astype.")
    # Python's numbers go straight to the dtype, so that they are rounded once and checked to fit.
    return value_of(value, "value", dtype)


def _filled_through_mask(x: Value, items: list[Any], number: Value) -> Value:
    """Write with `where`, which need not know how many elements the mask selects."""
    placed = with_axes(items, x.shape)
    at = next(i for i, item in enumerate(items) if is_mask(item))
    later = [1 if item is None else len(axes) for item, axes in placed[at + 1 :] if _stays(item)]
    mask = reshape_to(items[at], items[at].shape + (1,) * sum(later))
    selection = Selection(list(replaced(items, at, *[EVERYTHING] * items[at].ndim)), x.shape, "setitem")
    return selection.write(x, where(mask, number, selection.read(x)))


def _stays(item: Any) -> bool:
    return item is None or item is ... or isinstance(item, slice)


@op(tensorflow="GatherV2")
def take(x: TensorLike, indices: TensorLike, /, axis: int | None = None) -> Tensor:
    """The elements at these indices along an axis. With None, x is flattened first.

    >>> sc.take([10, 20, 30], [2, 0, -1])
    Tensor([30, 10, 30], dtype=int64)
    """
    value = value_of(x, "x")
    value, axis = (flattened(value), 0) if axis is None else (value, as_axis(axis, value.ndim))
    places = checked_indices(as_indices(indices, "indices"), value.shape[axis], axis, "take")
    possible(replaced(value.shape, axis, *places.shape))
    return wrap(primitive.take(value, places, axis=axis))


@op()
def take_along_axis(x: TensorLike, indices: TensorLike, /, axis: int | None = -1) -> Tensor:
    """From each line of x along an axis, the elements at that line's own indices. The other axes broadcast.

    >>> sc.take_along_axis([[10, 20], [30, 40]], [[1], [0]])
    Tensor([[20],
            [30]], dtype=int64)
    """
    value, places = value_of(x, "x"), as_indices(indices, "indices")
    value, axis = (flattened(value), 0) if axis is None else (value, as_axis(axis, value.ndim))
    if places.ndim != value.ndim:
        raise ShapeError(f"indices {hints(places.shape)} must have as many axes as x {hints(value.shape)}.")
    broadcast_shapes(replaced(value.shape, axis, 1), replaced(places.shape, axis, 1))
    places = from_front(checked_indices(places, value.shape[axis], axis, "take_along_axis"), value.shape[axis])
    return wrap(taken_along(value, places, axis))


@op()
def diagonal(x: TensorLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The diagonal that lies `offset` above the main one in two axes. It replaces them, as the last axis.

    >>> sc.diagonal([[1, 2], [3, 4]])
    Tensor([1, 4], dtype=int64)
    """
    value, k = value_of(x, "x"), as_size(offset, "offset")
    if value.ndim < 2:
        raise ShapeError(f"x must have two axes or more, but has the shape {hints(value.shape)}.")
    matrices = moved_last(value, as_axes((axis1, axis2), value.ndim, "(axis1, axis2)"))
    *stack, rows, columns = matrices.shape
    row, column = smaller(larger(-k, 0), rows), smaller(larger(k, 0), columns)
    steps = positions((settled(smaller(rows - row, columns - column)),), 0, value.device)
    places = steps * size_value(columns + 1) + size_value(row * columns + column)
    return wrap(primitive.take(reshape_to(matrices, (*stack, rows * columns)), places, axis=len(stack))).viewing(x)


@op()
def diag(x: TensorLike, /, k: int = 0) -> Tensor:
    """The matrix with a vector on the diagonal that lies k above the main one, or that diagonal of a matrix.

    >>> sc.diag([1, 2])
    Tensor([[1, 0],
            [0, 2]], dtype=int64)
    """
    value, k = value_of(x, "x"), as_int(k, "k")
    if value.ndim == 2:
        return diagonal(x, k)
    if value.ndim != 1:
        raise ShapeError(f"x must be a vector or a matrix, but has the shape {hints(value.shape)}.")
    possible((value.size + abs(k),) * 2)
    square = (value.size,) * 2
    main = select(positions(square, 0, value.device).equals(positions(square, 1, value.device)), value, 0)
    above, below = max(k, 0), max(-k, 0)
    return wrap(pad(main, main.like(0), widths=((below, above), (above, below))) if k else main)
