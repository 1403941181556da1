"""The dtypes, which are NumPy's own objects, and the rules that combine them."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from secant.base.errors import DTypeError

DType: TypeAlias = np.dtype[Any]

bool_: DType = np.dtype(np.bool_)
int8: DType = np.dtype(np.int8)
int16: DType = np.dtype(np.int16)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
uint8: DType = np.dtype(np.uint8)
uint16: DType = np.dtype(np.uint16)
uint32: DType = np.dtype(np.uint32)
uint64: DType = np.dtype(np.uint64)
float16: DType = np.dtype(np.float16)
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)
complex64: DType = np.dtype(np.complex64)
complex128: DType = np.dtype(np.complex128)

# Each set is a frozenset, so `dtype in FLOATS` is the test of a dtype's kind.
BOOL = frozenset({bool_})
SIGNED = frozenset({int8, int16, int32, int64})
UNSIGNED = frozenset({uint8, uint16, uint32, uint64})
HALVES = frozenset({float16, bfloat16})
FLOATS = HALVES | {float32, float64}
COMPLEX = frozenset({complex64, complex128})
INTEGERS = SIGNED | UNSIGNED
EXACT = BOOL | INTEGERS
INEXACT = FLOATS | COMPLEX
REAL = INTEGERS | FLOATS
ORDERED = BOOL | REAL
NUMERIC = REAL | COMPLEX
ALL = BOOL | NUMERIC


def as_dtype(dtype: Any) -> DType:
    """One of secant's dtypes, from a dtype, a NumPy scalar type or a name."""
    try:
        found = np.dtype(dtype).newbyteorder("=") if dtype is not None else None
    except (TypeError, ValueError):
        found = None
    if found is None or found not in ALL:
        raise DTypeError(f"{dtype!r} is not a dtype that secant has. Use one of: {names(ALL)}.")
    return np.dtype(found.name)


def names(dtypes: frozenset[DType]) -> str:
    return ", ".join(dtype.name for dtype in sorted(dtypes, key=lambda d: (d in INEXACT, d.kind, d.itemsize)))


def real_part(dtype: DType) -> DType:
    """The dtype of each half of a complex number. Any other dtype is its own real part."""
    return {complex64: float32, complex128: float64}.get(dtype, dtype)


def complex_of(dtype: DType) -> DType:
    """The narrowest complex dtype that holds this float."""
    return complex128 if real_part(dtype) == float64 else complex64


def promote(first: DType, second: DType) -> DType:
    """The dtype in which two tensors meet: the Array API's table, and an integer or bool with a float gives that."""
    if first == second:
        return first
    if (first in EXACT) != (second in EXACT):
        return second if first in EXACT else first
    if first in INEXACT:
        return np.promote_types(*(float32 if dtype in HALVES else dtype for dtype in (first, second)))
    common = np.promote_types(first, second)
    if common not in EXACT:
        raise DTypeError(f"no integer dtype holds both {first} and {second}. Convert one with astype.")
    return common


def extremes(dtype: DType) -> tuple[Any, Any]:
    """The lowest and the highest value of an ordered dtype."""
    if dtype in INTEGERS:
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return (False, True) if dtype == bool_ else (-np.inf, np.inf)
