"""Data as columns: nested tuples and dicts whose leaves each have one item for every example."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from secant.base.config import config
from secant.base.dtypes import extremes
from secant.base.errors import ArgumentError, DTypeError, ShapeError
from secant.tensor import Tensor

MOST_LISTED_COLUMNS = 3  # a list of so few arrays, such as [x, y], stands for a tuple


def is_nested(data: Any) -> bool:
    """Whether this holds columns. Otherwise it is one."""
    if isinstance(data, list):
        return 2 <= len(data) <= MOST_LISTED_COLUMNS and all(getattr(item, "ndim", 0) for item in data)
    return isinstance(data, tuple | Mapping)


def is_indexable(data: Any) -> bool:
    has_items = hasattr(data, "__getitem__") or is_sparse(data)
    return hasattr(data, "__len__") and has_items and not isinstance(data, str | bytes)


def is_sparse(column: Any) -> bool:
    """Whether it is one of SciPy's sparse matrices, which become dense a batch at a time."""
    return hasattr(column, "tocsr")


def holds_numbers(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype.kind not in "OSUT"


def named_columns(data: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each column, with the expression that reaches it."""
    if is_nested(data):
        for key, part in data.items() if isinstance(data, Mapping) else enumerate(data):
            yield from named_columns(part, f"{name}[{key!r}]")
    elif data is not None:
        yield name, data


def map_columns(function: Callable[[Any], Any], data: Any) -> Any:
    if isinstance(data, Mapping):
        return {key: map_columns(function, part) for key, part in data.items()}
    if is_nested(data):
        return _tuple_like(data, [map_columns(function, part) for part in data])
    return None if data is None else function(data)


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
    """A column that `[i]` indexes by position, which a table of pandas does by label."""
    if is_sparse(column):
        return column.tocsr()
    return np.asarray(column) if isinstance(column, Tensor) or hasattr(column, "iloc") else column


def row_of(column: Any, row: int) -> Any:
    return column[[row]].toarray()[0] if is_sparse(column) else column[row]


def rows_of(column: Any, rows: np.ndarray, pad: Any) -> Any:
    if is_sparse(column):
        return column[rows].toarray()
    if holds_numbers(column):
        return np.asarray(column[rows])
    return collate([column[row] for row in rows.tolist()], pad)


def collate(examples: Sequence[Any], pad: Any = None) -> Any:
    """One batch, nested as each example is. Numbers become arrays, and anything else, such as text, a list."""
    first = examples[0]
    if isinstance(first, Mapping):
        _require_alike(examples, lambda x: isinstance(x, Mapping) and x.keys() == first.keys())
        return {key: collate([example[key] for example in examples], pad) for key in first}
    if _is_record(first):
        _require_alike(examples, lambda x: _is_record(x) and len(x) == len(first))
        return _tuple_like(first, [collate(parts, pad) for parts in zip(*examples)])
    if first is None:
        _require_alike(examples, lambda x: x is None)
        return None
    arrays = [as_numbers(example) for example in examples]
    if not all(map(holds_numbers, arrays)):
        return [x.item() if isinstance(x, np.generic) else x for x in examples]
    if len({array.shape for array in arrays}) > 1:
        arrays = _padded(arrays, pad)
    return np.stack(arrays, dtype=_stacked_dtype(arrays))


def _stacked_dtype(arrays: list[np.ndarray]) -> np.dtype:
    """Integers among floats do not make a batch float64."""
    given = {array.dtype for array in arrays}
    dtype = np.result_type(*given)
    return config.default_float if dtype == np.float64 and dtype not in given else dtype


def _is_record(example: Any) -> bool:
    """Whether an example has parts. A list of numbers is one array, and a list of words is one text."""
    if isinstance(example, list):
        return not holds_numbers(as_numbers(example)) and not all(isinstance(part, str) for part in example)
    return isinstance(example, tuple)


def _require_alike(examples: Sequence[Any], is_like_first: Callable[[Any], bool]) -> None:
    for example in examples:
        if not is_like_first(example):
            raise ArgumentError(f"examples must have the same parts, unlike {examples[0]!r:.80} and {example!r:.80}.")


def as_numbers(item: Any) -> Any:
    """A NumPy array, if the item is a regular block of numbers. Else the item."""
    if hasattr(item, "__array__") or hasattr(item, "__array_interface__"):
        array = np.asarray(item)
    elif isinstance(item, int | float | complex | list):
        try:
            array = np.array(item) if item != [] else np.zeros(0, np.int64)
        except ValueError:  # its rows differ in length
            return item
        array = array if isinstance(item, list) and item and hasattr(item[0], "dtype") else _narrowed(array)
    else:
        return item
    return array if holds_numbers(array) else item


def _narrowed(array: np.ndarray) -> np.ndarray:
    """Python floats take the default float, as they do in every op."""
    return array.astype(config.default_float) if array.dtype == np.float64 else array


def _padded(arrays: list[np.ndarray], pad: Any) -> list[np.ndarray]:
    shapes = list(dict.fromkeys(array.shape for array in arrays))
    if pad is None or len({len(shape) for shape in shapes}) > 1:
        raise ShapeError(
            f"examples of the shapes {shapes[0]} and {shapes[1]} cannot be in one batch. Give them one shape with map, "
            "or fill up the shorter ones, as in sc.data.Dataset(data).batches(32, pad=0)."
        )
    dtype = _stacked_dtype([x for x in arrays if x.size] or arrays)  # an empty list has no dtype of its own
    if dtype.kind in "biu" and not (float(pad).is_integer() and extremes(dtype)[0] <= pad <= extremes(dtype)[1]):
        raise DTypeError(f"pad is {pad}, which examples of {dtype} cannot hold. Convert them with map.")
    arrays, longest = [x.astype(dtype, copy=False) for x in arrays], np.max(shapes, axis=0)
    return [np.pad(x, [(0, missing) for missing in longest - x.shape], constant_values=pad) for x in arrays]
