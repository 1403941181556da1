"""How each dtype is spelled in WGSL and stored in 32-bit words.

WGSL has only f32, i32, u32 and bool. A narrower number takes a whole word, so that no two threads write to one: an
integer is extended, and a half keeps its bits. A 64-bit integer is two words, the low one first.
"""

import numpy as np

from secant.base.dtypes import ALL, HALVES, SIGNED, DType, bool_, complex64, complex128, float32, float64, uint16

SUPPORTED = ALL - {float64, complex128}

# Every shader has this uniform, which is 0. Its compiler cannot know that, and so cannot see through it.
ZERO = "u.zero"


def words(dtype: DType) -> int:
    return 2 if dtype.itemsize == 8 else 1


def stored_type(dtype: DType) -> str:
    return "u32" if words(dtype) == 1 else "vec2<u32>"


def type_of(dtype: DType) -> str:
    if dtype in SIGNED and words(dtype) == 1:
        return "i32"
    return {bool_: "bool", float32: "f32", complex64: "vec2<f32>"}.get(dtype, stored_type(dtype))


def from_words(code: str, dtype: DType) -> str:
    if dtype == bool_:
        return f"({code} != 0u)"
    return code if type_of(dtype) == stored_type(dtype) else f"bitcast<{type_of(dtype)}>({code})"


def to_words(code: str, dtype: DType) -> str:
    if dtype == bool_:
        return f"u32({code})"
    return code if type_of(dtype) == stored_type(dtype) else f"bitcast<{stored_type(dtype)}>({code})"


def literal(number: object, dtype: DType) -> str:
    """WGSL has no infinity or NaN, and its compilers drop `+ 0` and fold `* 0`. So those floats are hidden."""
    array = np.array(number, dtype)
    if dtype == bool_:
        return "true" if array else "false"
    if dtype == float32 and np.isfinite(array) and abs(array) >= np.finfo(float32).smallest_normal:
        return f"({float(array)!r}f)"
    hidden = f" | {ZERO}" if dtype in (float32, complex64) else ""
    parts = ", ".join(f"{word:#x}u{hidden}" for word in packed(array))
    return from_words(f"{stored_type(dtype)}({parts})", dtype)


def packed(array: np.ndarray) -> np.ndarray:
    """A host array as the words that a device stores."""
    flat = np.ascontiguousarray(array).reshape(-1)
    if flat.dtype in HALVES:
        flat = flat.view(uint16)
    return (flat.astype(np.int32) if flat.itemsize < 4 else flat).view(np.uint32)


def unpacked(stored: np.ndarray, dtype: DType) -> np.ndarray:
    if dtype in HALVES:
        return stored.astype(uint16).view(dtype)
    return stored.astype(dtype) if dtype.itemsize < 4 else stored.view(dtype)
