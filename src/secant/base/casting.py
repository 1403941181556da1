"""Conversion between dtypes on the host, defined for every value and rounded once."""

import numpy as np

from secant.base import dtypes
from secant.base.dtypes import DType


def cast(array: np.ndarray, dtype: DType) -> np.ndarray:
    """A float becomes an integer by truncation, saturating, with NaN as 0. A complex one loses its imaginary part."""
    return array if array.dtype == dtype else _converted(array, dtype)


@np.errstate(all="ignore")  # quicker as a decorator than as a block
def _converted(array: np.ndarray, dtype: DType) -> np.ndarray:
    if array.dtype.kind == "c" and dtype not in dtypes.COMPLEX and dtype != dtypes.bool_:
        array = array.real
    if array.dtype in dtypes.FLOATS and dtype in dtypes.INTEGERS:
        return _saturated(array.astype(np.float64), dtype)
    if dtype == dtypes.bfloat16 and array.dtype.itemsize >= 4 and array.dtype != dtypes.float32:
        array = _rounded_to_odd(array)
    elif array.dtype == dtypes.bfloat16:
        array = array.astype(np.float32)
    return array.astype(dtype, order="C")


def _saturated(array: np.ndarray, dtype: DType) -> np.ndarray:
    low, high = (np.array(limit, dtype) for limit in dtypes.extremes(dtype))
    inside = np.where((array > float(low)) & (array < float(high)), array, 0).astype(dtype)
    return np.asarray(np.where(array >= float(high), high, np.where(array <= float(low), low, inside)), order="C")


def _rounded_to_odd(array: np.ndarray) -> np.ndarray:
    """To float32, with the last bit set if any was lost. Rounding that again is like rounding the original once."""
    if array.dtype in (dtypes.int64, dtypes.uint64):  # the same, to what float64 holds exactly
        odd = (array >> 11 | (array & 0x7FF != 0)) << 11
        array = np.where(np.abs(array.astype(np.float64)) < 2**53, array, odd)
    exact = array.astype(np.float64)
    nearest = exact.astype(np.float32)
    toward_zero = np.where(np.abs(nearest) > np.abs(exact), np.nextafter(nearest, np.float32(0)), nearest)
    return np.asarray(toward_zero.view(np.uint32) | (toward_zero != exact)).view(np.float32)
