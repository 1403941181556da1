"""Sorting, searching and reductions by segment in NumPy."""

import numpy as np

from secant.base import dtypes
from secant.core.registry import kernels

Array = np.ndarray

LONG_LINE = 256  # from here on, the alternatives to a plain stable sort repay their extra steps


def _comparable(x: Array) -> Array:
    """NumPy orders bfloat16's NaNs wrongly, and float16 slowly."""
    return x.astype(np.float32) if x.dtype in dtypes.HALVES else x


def _keys(x: Array) -> Array:
    """Integers that fit an int32, and are ordered and tied along each line as the elements of x are."""
    if x.dtype == dtypes.float32:
        bits = np.where(np.isnan(x), np.nan, x + 0).view(np.int32)  # adding 0 turns -0 into 0
        return bits ^ ((bits >> 31) & 0x7FFFFFFF)
    if x.dtype in dtypes.EXACT and int(x.min()) >= -(2**31) and int(x.max()) < 2**31:
        return x
    order, ranks = np.argsort(x), np.zeros(x.shape, np.int32)
    line = np.take_along_axis(x, order, -1)
    rises = (line[..., 1:] != line[..., :-1]) & ~np.isnan(line[..., :-1])
    np.put_along_axis(ranks, order[..., 1:], np.cumsum(rises, -1, np.int32), -1)
    return ranks


def _stable_order(x: Array, descending: bool) -> Array:
    if LONG_LINE <= x.shape[-1] < 2**31 and x.size and x.dtype not in dtypes.COMPLEX:
        # Only NumPy's unstable sort is vectorised. With its index in the low bits, no key ties with another.
        keys = _keys(x).astype(np.int64)
        packed = ((~keys if descending else keys) << 32) | np.arange(x.shape[-1])
        packed.sort()
        return packed & 0xFFFFFFFF
    if not descending:
        return np.argsort(x, kind="stable")
    return x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]


@kernels.register(("reference", "argsort"))
def argsort(x: Array, count: int, descending: bool) -> Array:
    x, size = _comparable(x), x.shape[-1]
    if size < LONG_LINE or not 0 < count <= size // 4 or x.dtype in dtypes.COMPLEX:
        return _stable_order(x, descending)[..., :count]
    rank = size - count if descending else count - 1
    last = np.partition(x, rank)[..., rank, None]
    is_candidate = ~(x < last if descending else x > last)  # which NaNs always are
    result = np.empty((*x.shape[:-1], count), np.int64)
    for line in np.ndindex(x.shape[:-1]):
        (places,) = np.nonzero(is_candidate[line])
        result[line] = places[_stable_order(x[line][places], descending)[:count]]
    return result


@kernels.register(("reference", "searchsorted"))
def searchsorted(table: Array, x: Array, side: str) -> Array:
    table, x, result = _comparable(table), _comparable(x), np.empty(x.shape, np.int64)
    for line in np.ndindex(table.shape[:-1]):
        result[line] = table[line].searchsorted(x[line], "left" if side == "left" else "right")
    return result


@kernels.register(("reference", "segment_reduce"))
def segment_reduce(rows: Array, ids: Array, count: int, combine: str) -> Array:
    rows = _comparable(rows)
    identity = 1 if combine == "multiply" else dtypes.extremes(rows.dtype)[combine == "minimum"]
    result = np.full((count, *rows.shape[1:]), identity, rows.dtype)
    getattr(np, combine).at(result, ids, rows)
    return result
