"""ONNX's types of 8 bits and fewer that tensors do not have. A value of one is a NumPy array of an ml_dtypes type."""

from collections.abc import Iterable
from typing import Any

import ml_dtypes
import numpy as np

from secant import ops
from secant.base.dtypes import DType
from secant.interop.formats.onnx.schema import TensorProto
from secant.tensor import Tensor
from secant.transforms.spec import Spec

# The code of each type -> its dtype, and how many bits it takes in a file.
_TYPES = {
    TensorProto.FLOAT8E4M3FN: ("float8_e4m3fn", 8),
    TensorProto.FLOAT8E4M3FNUZ: ("float8_e4m3fnuz", 8),
    TensorProto.FLOAT8E5M2: ("float8_e5m2", 8),
    TensorProto.FLOAT8E5M2FNUZ: ("float8_e5m2fnuz", 8),
    21: ("uint4", 4),  # numbers, since older versions of onnx have no names for these
    22: ("int4", 4),
    23: ("float4_e2m1fn", 4),
    24: ("float8_e8m0fnu", 8),
    25: ("uint2", 2),
    26: ("int2", 2),
    27: ("float6_e2m3fn", 6),
    28: ("float6_e3m2fn", 6),
}
NARROW: dict[int, DType] = {code: np.dtype(getattr(ml_dtypes, name)) for code, (name, _) in _TYPES.items()}
BITS: dict[DType, int] = {NARROW[code]: bits for code, (_, bits) in _TYPES.items()}


class NarrowSpec(Spec):
    """The Spec of a narrow value."""

    def __init__(self, shape: Iterable[Any] | None, dtype: DType) -> None:
        super().__init__(shape)
        object.__setattr__(self, "dtype", dtype)

    @property
    def is_tensor(self) -> bool:
        return False


def spec_of(shape: Iterable[Any] | None, dtype: DType) -> Spec:
    return NarrowSpec(shape, dtype) if dtype in BITS else Spec(shape, dtype)


def is_integer(dtype: DType) -> bool:
    return dtype.name.startswith(("int", "uint"))


def widened(x: Any) -> Tensor:
    """A tensor of the same numbers. One that is a tensor already stays as it is."""
    if isinstance(x, Tensor):
        return x
    return ops.asarray(x.astype(np.int8 if is_integer(x.dtype) else np.float32))


def narrowed(x: Tensor, dtype: DType, saturate: bool = True, round_mode: str = "up") -> np.ndarray:
    """x as ONNX casts it. With `saturate`, what is too large for an 8-bit float becomes its largest."""
    numbers = np.asarray(x)
    with np.errstate(all="ignore"):
        if is_integer(dtype):
            return numbers.astype(np.int64).astype(dtype)
        numbers = numbers.astype(np.float64)
        if dtype == ml_dtypes.float8_e8m0fnu:
            return _powers_of_two(numbers, saturate, round_mode).view(dtype)
        if saturate and BITS[dtype] == 8:
            largest = float(ml_dtypes.finfo(dtype).max)
            numbers = np.clip(numbers, -largest, largest)
        return np.asarray(numbers).astype(dtype)


def _powers_of_two(numbers: np.ndarray, saturate: bool, round_mode: str) -> np.ndarray:
    """The biased exponents that e8m0 stores, where 255 is NaN."""
    fraction, exponent = np.frexp(np.abs(numbers))
    rounds_up = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[round_mode]
    biased = np.where(numbers == 0, 0, np.clip(exponent + 126 + rounds_up, 0, 254 if saturate else 255))
    return np.where(np.isfinite(numbers), biased, 255).astype(np.uint8)


def unpacked(raw: np.ndarray, dtype: DType, count: int) -> np.ndarray:
    """Elements from a file's bytes, where they lie end to end with the lowest bit first."""
    bits = BITS[dtype]
    if 8 % bits == 0:
        elements = (raw[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)) & np.uint8(2**bits - 1)
    else:
        stream = np.unpackbits(raw, count=count * bits, bitorder="little")
        elements = np.packbits(stream.reshape(count, bits), axis=1, bitorder="little")
    return elements.ravel()[:count].view(dtype)
