"""`x[key]` and `x[key] = value`."""

import threading
from typing import Any

import numpy as np

from secant.base import dtypes
from secant.base.caching import compiling
from secant.base.dtypes import DType
from secant.base.errors import DTypeError
from secant.base.sizes import hint, hints, is_one
from secant.core.backend import DEFAULT_DEVICE, backend_of
from secant.core.ownership import can_write_now, exclusive_array, overwriting, write_atomically
from secant.core.primitive import common_device
from secant.core.registry import overridden
from secant.core.value import Concrete, Value
from secant.ops._support.conversion import TensorLike, is_scalar, scalar_as, value_of, widest_dtype
from secant.ops._support.definition import op
from secant.ops._support.dispatch_cache import LARGE, WritingSite
from secant.ops._support.dynamic_slices import traced_block
from secant.ops._support.selection import EVERYTHING, Selection, is_mask, parse, with_axes
from secant.ops._support.small_calls import from_new_array, small_array
from secant.primitives.elementwise import where
from secant.primitives.movement import replaced
from secant.primitives.rules import reshape_to
from secant.tensor import BASIC_ITEMS, Tensor, wrap


@op(method=False)
def getitem(x: Tensor, key: Any, /) -> Tensor:
    """x[key], by NumPy's rules. An index out of range raises, in compiled code too.

    A mask decides the result's shape, so under `jit` it has to be a constant. A slice may start at a traced
    position, as in `x[at : at + 3]`, and must then lie inside its axis.

    >>> sc.arange(6).reshape(3, 2)[[0, 2], ::-1]
    Tensor([[1, 0],
            [5, 4]], dtype=int64)
    """
    if (selected := _picked_on_host(x, key)) is not None:
        return selected
    items, source = parse(key), x.value
    if block := traced_block(items, x.shape, "getitem"):
        items, source = block.items, block.read(source)
    selection = Selection(items, source.shape, "getitem")
    return wrap(selection.read(source)).viewing(x if selection.indices is None else None)


def _picked_on_host(x: Tensor, key: Any) -> Tensor | None:
    """For a small x, and a key with arrays in it. This serves masks, and other keys until they are cached."""
    if (array := small_array(x)) is None:
        return None
    items = [
        item if type(item) in BASIC_ITEMS else _index_array(item) for item in (key if type(key) is tuple else (key,))
    ]
    arrays = [item for item in items if type(item) is np.ndarray]
    if not arrays or any(item is NotImplemented for item in items):
        return None
    if len(items) == 1 and (mask := arrays[0]).dtype == dtypes.bool_ and mask.shape == array.shape[: mask.ndim]:
        rows = array.reshape(mask.size, *array.shape[mask.ndim :])
        return from_new_array(rows.take(mask.ravel().nonzero()[0], 0))  # which is quicker than array[mask]
    try:
        picked = array[tuple(items)]
    except (IndexError, TypeError, ValueError, OverflowError, MemoryError):  # the general path says what is wrong
        return None
    return from_new_array(picked) if picked.size else None  # NumPy checks no index of an empty result


def _index_array(item: Any) -> Any:
    """A small array of bools or signed integers with an axis, or else NotImplemented."""
    if type(item) is list:
        item = np.array(item) if set(map(type, item)) == {int} else None
    elif type(item) is not np.ndarray:
        item = small_array(item)
    return item if item is not None and item.dtype.kind in "bi" and item.ndim and item.size < LARGE else NotImplemented


@op(method=False, is_cached=False)
def setitem(x: Tensor, key: Any, value: TensorLike, /) -> None:
    """x[key] = value, by NumPy's rules, except that a fraction or an imaginary part is never dropped silently.

    >>> x = sc.arange(4)
    >>> x[x > 1] = 0
    >>> x
    Tensor([0, 1, 0, 0], dtype=int64)
    """
    if x._viewed:
        x.refuse_if_view()
    with compiling:  # threads that write to different elements would otherwise overwrite each other's copies
        if not can_write_now(x):
            _assign(x, key, value)
        elif threading.active_count() > 1 and x._value.size >= LARGE and value is not x:  # a reader may run meanwhile
            write_atomically(x, lambda private: _write_now(private, key, value))
        else:
            _write_now(x, key, value)


def _write_now(x: Tensor, key: Any, value: TensorLike) -> None:
    if not _wrote_in_place(x, key, value):
        _assign(x, key, value)


def _wrote_in_place(x: Tensor, key: Any, value: TensorLike) -> bool:
    """The fast paths, for a tensor that alone holds its memory or is quickly copied. If they fail, it is unchanged."""
    if (array := exclusive_array(x)) is None:
        if (shared := small_array(x)) is None:
            return False
        x._value = Concrete(x._value.type, array := shared.copy(), DEFAULT_DEVICE)
    if type(key) not in BASIC_ITEMS and (type(key) is not tuple or not BASIC_ITEMS.issuperset(map(type, key))):
        return _overwritten(array, key, value) is not None
    try:
        if type(value) is float or type(value) is int:
            if type(value) is float and array.dtype not in dtypes.INEXACT:
                return False
            array[key] = scalar_as(value, array.dtype, "value").array  # type: ignore[attr-defined]
            return True
        source = _elements(value, array.dtype)
        if source is None or source is array or source.ndim > array[key].ndim:
            return False
        if source.size < LARGE:
            array[key] = source
        else:
            backend_of[DEFAULT_DEVICE].copy_into(region := array[key], np.broadcast_to(source, region.shape))
    except (IndexError, TypeError, ValueError, OverflowError):  # the general path says what is wrong
        return False
    return True


def _elements(value: TensorLike, dtype: DType) -> np.ndarray | None:
    """None if they are on another device."""
    if type(value) is np.ndarray and value.dtype == dtype and value.size < LARGE:
        return value
    update: Any = (
        value._value if type(value) is Tensor and value._value.type.dtype == dtype else _converted(value, dtype)
    )
    return update.array if isinstance(update, Concrete) and update.device in (DEFAULT_DEVICE, None) else None


def _assigned(x: Tensor, key: Any, value: TensorLike) -> Tensor:
    _assign(result := wrap(x.value), key, value)
    return result


_writing = WritingSite("setitem", _assigned, takes_numbers=True)
_writing.waits_if_large = True  # NumPy writes a few elements of a large tensor as quickly
_overwritten = _writing.public


def _assign(x: Tensor, key: Any, value: TensorLike) -> None:
    items, update = parse(key), _converted(value, x.dtype)
    common_device(x.value.device, update.device)
    if block := traced_block(items, x.shape, "setitem"):
        part = wrap(block.read(x.value))  # dead code, if the update covers all of it
        _write(part, block.items, update)
        x.assign(block.write(x.value, part.value), "x")
    else:
        _write(x, items, update)


def _write(x: Tensor, items: list[Any], update: Value) -> None:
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
