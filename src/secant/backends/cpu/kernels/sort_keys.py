"""Sort keys: signed integers that are ordered and tied as the elements are, so that one comparison serves every dtype.

A float's key is its magnitude's bits with its sign. So the two zeros tie, and so do all NaNs, just above infinity.
"""

import numpy as np

from secant.backends.llvm.builder import Index, Reg
from secant.base.dtypes import FLOATS, SIGNED, UNSIGNED, DType, bool_, extremes, int32, int64


def key_dtype(dtype: DType) -> DType:
    return int64 if dtype.itemsize == 8 else int32


def _signed(dtype: DType) -> DType:
    return np.dtype(f"i{dtype.itemsize}")


def nan_key(dtype: DType) -> int:
    return int(np.array(np.inf, dtype).view(_signed(dtype))) + 1


def _flipped(keys: Reg, flip: Index) -> Reg:
    return keys ^ keys.fn.index(flip).cast("trunc", keys.dtype).splat(keys.lanes)


def keys_of(x: Reg, flip: Index = 0, nan_first: bool = False) -> Reg:
    """A `flip` of -1 reverses the order. With `nan_first`, NaN has the lowest key in either order."""
    fn, wide = x.fn, key_dtype(x.dtype)
    if x.dtype not in FLOATS:
        keys = x.cast("sext" if x.dtype in SIGNED else "zext", wide)
        return _flipped(keys ^ extremes(wide)[0] if _fills_key(x.dtype) else keys, flip)
    bits = x.cast("bitcast", _signed(x.dtype)).cast("sext", wide)
    magnitude = bits & extremes(_signed(x.dtype))[1]
    keys, is_nan = fn.select(bits < 0, -magnitude, magnitude), magnitude >= nan_key(x.dtype)
    if nan_first:
        return fn.select(is_nan, extremes(wide)[0], _flipped(keys, flip))
    return _flipped(fn.select(is_nan, nan_key(x.dtype), keys), flip)


def elements_of(keys: Reg, dtype: DType, flip: Index) -> Reg:
    """The inverse of `keys_of`, but for the sign of a zero and the bits of a NaN."""
    keys = _flipped(keys, flip)
    if dtype in FLOATS:
        bits = keys.fn.select(keys < 0, -keys | extremes(_signed(dtype))[0], keys)
        return bits.cast("trunc", _signed(dtype)).cast("bitcast", dtype)
    if dtype == bool_:
        return keys.differs(0)
    return (keys ^ extremes(keys.dtype)[0] if _fills_key(dtype) else keys).cast("trunc", dtype)


def is_lost_in_key(x: Reg) -> Reg:
    """Where a float is -0 or NaN."""
    bits, (sign, magnitude) = x.cast("bitcast", _signed(x.dtype)), extremes(_signed(x.dtype))
    return bits.equals(sign) | (bits & magnitude >= nan_key(x.dtype))


def _fills_key(dtype: DType) -> bool:
    """Whether it is unsigned, and its top bit would be the key's sign."""
    return dtype in UNSIGNED and dtype.itemsize >= 4
