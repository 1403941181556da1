"""What sparse and ragged ops share: values that may be strings, and indices that decide the size of a result."""

from typing import Any, TypeAlias

import numpy as np

from secant.base.errors import ArgumentError, DTypeError, ShapeError, TraceError
from secant.base.sizes import hints
from secant.core.value import Value, from_host
from secant.interpreters.staging import known_elements
from secant.ops._support.conversion import promoted, value_of
from secant.ops._support.selection import as_indices
from secant.primitives.indexing import take
from secant.primitives.movement import concat, on_device
from secant.primitives.rules import broadcast_to
from secant.tensor import Tensor, wrap

Rows: TypeAlias = Value | np.ndarray  # numbers, or strings

TEXT = np.dtypes.StringDType()


def as_rows(values: Any) -> Rows:
    first = values
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, np.ndarray) and first.size:
        first = first.flat[0]
    if not isinstance(first, str | bytes) and getattr(first, "dtype", np.dtype(int)).kind not in "SUT":
        return value_of(values, "values")
    try:
        return np.asarray(values, TEXT)
    except ValueError as error:
        raise DTypeError(f"values must be UTF-8 strings in rows of one length: {error}") from None


def device_of(*operands: Rows) -> str | None:
    return next((x.device for x in operands if isinstance(x, Value) and x.device), None)


def picked(rows: Rows, sources: Value) -> Any:
    """The rows at indices that are known to be in range."""
    if isinstance(rows, Value):
        return wrap(take(rows, sources, axis=0))
    return rows[known(sources, "which strings are read"), ...]


def with_default(rows: Rows, default: Any) -> Rows:
    """With one more row, which the index -1 reads. By default it is zeros, or empty strings."""
    shape = (1, *rows.shape[1:])
    if isinstance(rows, np.ndarray):
        if not isinstance(default, str | None):
            raise DTypeError(f"the values are strings, so default_value must be one, not {default!r:.60}")
        return np.concatenate([rows, np.full(shape, default or "", TEXT)])
    rows, extra = (rows, rows.like(0)) if default is None else promoted({"values": rows, "default_value": default})
    return concat(rows, broadcast_to(extra, shape), axis=0)


def known(x: Value, what: str, advice: str = "Call this outside jit and vmap, and pass the result in.") -> np.ndarray:
    elements = known_elements(x)
    if elements is None:
        raise TraceError(f"{what} depends on numbers that are being traced. {advice}")
    return elements.astype(x.dtype)


def on(device: str | None, array: np.ndarray) -> Value:
    return on_device(from_host(np.array(array, order="C")), device)


def as_splits(splits: Any, name: str) -> Value:
    value = as_indices(splits, name)
    if value.ndim != 1 or not hints(value.shape)[0]:
        raise ShapeError(f"{name} must be a vector of 0 and each row's end, but has the shape {hints(value.shape)}.")
    return value


def known_splits(splits: Tensor | Value, total: int, name: str) -> np.ndarray:
    """Concrete row splits, checked to cut `total` items into rows."""
    bounds = known(as_splits(splits, name), "the size of the result").astype(np.int64)
    if bounds[0] != 0 or bounds[-1] != total or np.any(bounds[1:] < bounds[:-1]):
        raise ArgumentError(f"{name} must go from 0 to {total} and never fall, but is {bounds.tolist()!r:.60}")
    return bounds


def splits_from(lengths: Any) -> np.ndarray:
    return np.cumulative_sum(np.asarray(lengths, np.int64), include_initial=True)
