"""How each dtype is spelled in WGSL, which has only f32, i32, u32 and bool.

In a register a narrower integer is extended to 32 bits, and a half keeps its bits in a u32. A 64-bit integer is two
words, the low one first.
"""

import numpy as np

from secant.base.dtypes import (
    ALL,
    HALVES,
    SIGNED,
    UNSIGNED,
    DType,
    bool_,
    complex64,
    complex128,
    float32,
    float64,
    uint16,
)

SUPPORTED = ALL - {float64, complex128}

# Every shader has this uniform, which is 0. Its compiler cannot know that, and so cannot see through it.
ZERO = "u.zero"


def words(dtype: DType) -> int:
    return 2 if dtype.itemsize == 8 else 1


def stored_type(dtype: DType) -> str:
    return "u32" if words(dtype) == 1 else "vec2<u32>"


def type_of(dtype: DType, lanes: int = 1) -> str:
    if lanes > 1:
        return f"vec{lanes}<{type_of(dtype)}>"
    if dtype in SIGNED and words(dtype) == 1:
        return "i32"
    return {bool_: "bool", float32: "f32", complex64: "vec2<f32>"}.get(dtype, stored_type(dtype))


def from_words(code: str, dtype: DType) -> str:
    if dtype == bool_:
        return f"({code} != 0u)"
    return code if type_of(dtype) == stored_type(dtype) else f"bitcast<{type_of(dtype)}>({code})"


def extracted(word: str, shift: str, dtype: DType) -> str:
    """The number that starts at this bit of a word in memory."""
    if dtype.itemsize >= 4:
        return from_words(word, dtype)
    bits = f"extractBits({f'bitcast<i32>({word})' if dtype in SIGNED else word}, {shift}, {8 * dtype.itemsize}u)"
    return f"({bits} != 0u)" if dtype == bool_ else bits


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
    if dtype in UNSIGNED and words(dtype) == 1:
        return f"{array}u"
    hidden = f" | {ZERO}" if dtype in (float32, complex64) else ""
    parts = ", ".join(f"{word:#x}u{hidden}" for word in _register_words(array))
    return from_words(f"{stored_type(dtype)}({parts})", dtype)


def _register_words(array: np.ndarray) -> np.ndarray:
    flat = array.reshape(-1).view(uint16) if array.dtype in HALVES else array.reshape(-1)
    return (flat.astype(np.int32) if flat.itemsize < 4 else flat).view(np.uint32)
