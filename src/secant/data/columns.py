"""Data as columns: nested tuples and dicts whose leaves each have one item for every example."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from secant.base.casting import cast
from secant.base.dtypes import ALL, DType, extremes
from secant.base.errors import ArgumentError, DTypeError, SecantError, ShapeError
from secant.ops._support.conversion import (
    holds_objects,
    is_masked,
    is_scalar,
    is_sparse,
    numeric_array,
    python_numbers,
    result_dtype,
    value_of,
)
from secant.tensor import Tensor, wrap

MOST_LISTED_COLUMNS = 3  # a list of so few arrays, such as [x, y], stands for a tuple


def is_nested(data: Any) -> bool:
    """Whether this holds columns. Otherwise it is one."""
    if isinstance(data, list):
        return 2 <= len(data) <= MOST_LISTED_COLUMNS and all(getattr(item, "ndim", 0) for item in data)
    return isinstance(data, tuple | Mapping) and not is_sparse(data)


def is_indexable(data: Any) -> bool:
    has_items = hasattr(data, "__getitem__") or is_sparse(data)
    return hasattr(data, "__len__") and has_items and not isinstance(data, str | bytes)


def holds_numbers(item: Any) -> bool:
    """Whether it is a NumPy array that a tensor can be made of as it is."""
    return isinstance(item, np.ndarray) and item.dtype in ALL and not is_masked(item)


def holds_text(item: Any) -> bool:
    if isinstance(item, np.ndarray):
        return item.dtype.kind in "SUT" or (item.dtype == object and all(map(holds_text, item.flat)))
    return all(map(holds_text, item)) if isinstance(item, list) else isinstance(item, str | bytes | os.PathLike)


def named_columns(data: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each column, with the expression that reaches it."""
    if is_nested(data):
        for key, part in data.items() if isinstance(data, Mapping) else enumerate(data):
            yield from named_columns(part, f"{name}[{key!r}]")
    elif data is not None:
        yield name, data


def map_columns(function: Callable[[Any], Any], data: Any) -> Any:
    if not is_nested(data):
        return None if data is None else function(data)
    if isinstance(data, Mapping):
        return {key: map_columns(function, part) for key, part in data.items()}
    return _tuple_like(data, [map_columns(function, part) for part in data])


def _tuple_like(model: Any, parts: list[Any]) -> tuple[Any, ...]:
    return type(model)(*parts) if hasattr(model, "_fields") else tuple(parts)


def count_examples(data: Any, name: str) -> int:
    lengths = {}
    for path, column in named_columns(data, name):
        if not is_indexable(column) or getattr(column, "ndim", 1) == 0:
            raise DTypeError(
                f"{path} must be an array or a list with an item for each example, not {column!r:.60}. Examples go in "
                "a list, and columns in a tuple or a dict."
            )
        lengths[path] = column.shape[0] if is_sparse(column) else len(column)
    if len(set(lengths.values())) > 1:
        shown = ", ".join(f"{path} has {length}" for path, length in lengths.items())
        raise ShapeError(f"inputs and labels must have the same number of examples, but {shown}.")
    if not any(lengths.values()):
        raise ArgumentError(f"{name} has no examples.")
    return max(lengths.values())


def by_position(column: Any) -> Any:
    """A column whose `[i]` is its row number i. That of pandas goes by label, and that of np.matrix keeps two axes."""
    if is_sparse(column):
        return column.tocsr()
    is_table = any(hasattr(column, mark) for mark in ("iloc", "__arrow_c_stream__", "__arrow_c_array__"))
    if isinstance(column, Tensor | np.matrix) or (is_table and hasattr(column, "__array__")):
        return np.asarray(column if holds_objects(column) else as_numbers(column))
    return column


def row_of(column: Any, row: int) -> Any:
    return column[[row]].toarray()[0] if is_sparse(column) else column[row]


def rows_of(column: Any, rows: np.ndarray, pad: Any) -> Any:
    if is_sparse(column):
        return column[rows].toarray()
    if isinstance(column, np.ndarray) and column.dtype.kind not in "OSUT":
        return as_numbers(column[rows])
    examples = [column[row] for row in rows.tolist()]
    return examples if examples[0] is None else collate(examples, pad)  # a value is missing, not the whole column


def collate(examples: Sequence[Any], pad: Any = None) -> Any:
    """One batch, nested as each example is. Numbers become arrays, and anything else, such as text, a list."""
    first = examples[0]
    if isinstance(first, Mapping) and not is_sparse(first):
        _require_alike(examples, lambda x: isinstance(x, Mapping) and x.keys() == first.keys())
        return {key: collate([example[key] for example in examples], pad) for key in first}
    if _is_record(first):
        _require_alike(examples, lambda x: _is_record(x) and len(x) == len(first))
        return _tuple_like(first, [collate(parts, pad) for parts in zip(*examples)])
    if first is None:
        _require_alike(examples, lambda x: x is None)
        return None
    if not isinstance(first, str) and (batch := _stacked(examples, pad)) is not None:
        return batch
    return [x.item() if isinstance(x, np.str_ | np.bytes_) else x for x in examples]


def _stacked(rows: Sequence[Any], pad: Any) -> np.ndarray | None:
    """The rows as one array of the dtype that `asarray` would give them, or None unless all are numbers."""
    with suppress(SecantError):
        if (array := python_numbers(rows, "a batch")) is not None:
            return array if array.size else array.astype(np.int64)
    if len(set(map(type, rows))) == 1 and isinstance(rows[0], np.generic) and rows[0].dtype.kind in "biufc":
        return array if holds_numbers(array := np.array(rows)) else None
    parts = [row if is_scalar(row) else as_numbers(row) for row in rows]
    if not all(holds_numbers(part) or is_scalar(part) for part in parts):
        return None
    try:
        # An empty list has no dtype of its own.
        one_of_each = {getattr(part, "dtype", type(part)): part for part in parts if getattr(part, "size", 1)}
        dtype = result_dtype(list(one_of_each.values()) or parts)
        arrays = [_in_dtype(row, part, dtype) for row, part in zip(rows, parts)]
    except OverflowError:
        return None
    return _padded(arrays, pad) if len({array.shape for array in arrays}) > 1 else np.array(arrays, dtype)


def _in_dtype(row: Any, part: Any, dtype: DType) -> np.ndarray:
    if is_scalar(row):
        return np.asarray(wrap(value_of(row, "an example", dtype)))
    if part.dtype != dtype and isinstance(row, list) and (array := python_numbers(row, "a row", dtype)) is not None:
        return array  # so that Python's floats are rounded once
    return cast(part, dtype)


def _is_record(example: Any) -> bool:
    """Whether an example has parts. A list of numbers is one array, even with gaps, and a list of words is one text."""
    if not isinstance(example, list):
        return isinstance(example, tuple)
    if all(isinstance(part, str) for part in example) or holds_numbers(as_numbers(example)):
        return False
    return not all(part is None or isinstance(part, int | float | np.number) for part in example)


def _require_alike(examples: Sequence[Any], is_like_first: Callable[[Any], bool]) -> None:
    for example in examples:
        if not is_like_first(example):
            raise ArgumentError(f"examples must have the same parts, unlike {examples[0]!r:.80} and {example!r:.80}.")


def as_numbers(item: Any) -> Any:
    """A NumPy array, if the item is a regular block of numbers that `asarray` takes. Else the item, unconverted."""
    if type(item) is np.ndarray and item.dtype in ALL:
        return item
    array = None
    try:
        if isinstance(item, list | tuple | range):
            array = None if item and isinstance(item[0], str) else _stacked(item, pad=None)
        elif holds_objects(item):
            array = _stacked(item.tolist(), pad=None) if item.ndim else None
        elif (hasattr(item, "__array__") or hasattr(item, "__array_interface__")) and not holds_text(item):
            array = numeric_array(item, "an example")
            array = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    except SecantError:
        pass  # a map may yet convert it, and otherwise `required_numbers` tells what is wrong
    return item if array is None else array


def required_numbers(column: Any, name: str, advice: str) -> np.ndarray:
    """A column of a batch as an array, or the error that `asarray` has for it."""
    if holds_numbers(array := as_numbers(column.toarray() if is_sparse(column) else column)):
        return array
    try:
        return np.asarray(wrap(value_of(array, name)))
    except SecantError as error:
        raise type(error)(f"{str(error).rstrip('.')}. {advice}") from error


def _padded(arrays: list[np.ndarray], pad: Any) -> np.ndarray:
    shapes = list(dict.fromkeys(array.shape for array in arrays))
    if pad is None or len({len(shape) for shape in shapes}) > 1:
        raise ShapeError(
            f"examples of the shapes {shapes[0]} and {shapes[1]} cannot be in one batch. Give them one shape with map, "
            "or fill up the shorter ones, as in sc.data.Dataset(data).batches(32, pad=0)."
        )
    dtype = arrays[0].dtype
    if dtype.kind in "biu" and not (float(pad).is_integer() and extremes(dtype)[0] <= pad <= extremes(dtype)[1]):
        raise DTypeError(f"pad is {pad}, which examples of {dtype} cannot hold. Convert them with map.")
    batch = np.full((len(arrays), *np.max(shapes, axis=0)), pad, dtype)
    for row, array in zip(batch, arrays):
        row[tuple(map(slice, array.shape))] = array
    return batch
