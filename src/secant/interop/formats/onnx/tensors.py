"""ONNX's element types, and its stored tensors as NumPy arrays."""

import hashlib
import math
from pathlib import Path
from typing import Any

import numpy as np

from secant.base import dtypes
from secant.base.dtypes import DType
from secant.base.errors import ModelError, UnsupportedError
from secant.interop.formats.onnx.narrow import BITS, NARROW, unpacked
from secant.interop.formats.onnx.schema import TensorProto
from secant.interop.io.files import ModelFile, read_weight, refuse_impostor
from secant.interop.io.protobuf import weight_bytes

FLOAT: int = TensorProto.FLOAT
INT32: int = TensorProto.INT32
STRING: int = TensorProto.STRING

DTYPES: dict[int, DType] = {
    TensorProto.BOOL: dtypes.bool_,
    TensorProto.INT8: dtypes.int8,
    TensorProto.INT16: dtypes.int16,
    TensorProto.INT32: dtypes.int32,
    TensorProto.INT64: dtypes.int64,
    TensorProto.UINT8: dtypes.uint8,
    TensorProto.UINT16: dtypes.uint16,
    TensorProto.UINT32: dtypes.uint32,
    TensorProto.UINT64: dtypes.uint64,
    TensorProto.FLOAT16: dtypes.float16,
    TensorProto.BFLOAT16: dtypes.bfloat16,
    TensorProto.FLOAT: dtypes.float32,
    TensorProto.DOUBLE: dtypes.float64,
    TensorProto.COMPLEX64: dtypes.complex64,
    TensorProto.COMPLEX128: dtypes.complex128,
}
ELEMENT_TYPES: dict[int, DType] = {**DTYPES, **NARROW, STRING: np.dtype(str)}  # the others are NumPy arrays


def type_name(code: int) -> str:
    return TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else f"number {code}"


def dtype_of(code: int) -> DType:
    if code not in DTYPES:
        raise UnsupportedError(f"secant has no dtype for the ONNX type {type_name(code)}.")
    return DTYPES[code]


def element_type(code: int) -> DType:
    """The dtype of any value: a tensor's, or that of an array of strings or of narrow numbers."""
    return ELEMENT_TYPES[code] if code in ELEMENT_TYPES else dtype_of(code)


def read_tensor(tensor: TensorProto, name: str, file: ModelFile, digests: dict[Path, str]) -> np.ndarray:
    """A tensor's numbers. `digests` keeps those of the files of external data, so that each is hashed once.

    Nothing is allocated for what a tensor claims to hold, only for the bytes that are there.
    """
    dtype, shape = element_type(tensor.data_type), tuple(tensor.dims)
    subject = f"in {file.label}, the tensor {name!r} of {dtype}{list(shape)}"
    if min(shape, default=0) < 0:
        raise ModelError(f"{subject} has a negative size.")
    size = -(-math.prod(shape) * BITS.get(dtype, 8 * dtype.itemsize) // 8)
    try:
        if tensor.data_type == STRING:
            return np.array([text.decode(errors="surrogateescape") for text in tensor.string_data], str).reshape(shape)
        if tensor.data_location == TensorProto.EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            raw = _external_bytes(entries, size, file, subject)
            if entries.get("checksum") and not _matches(entries, raw, file, digests):
                raise ModelError(
                    f"{subject} lies in {entries['location']}, whose checksum differs. That file is damaged."
                )
        elif tensor.HasField("raw_data"):
            raw = weight_bytes(tensor.raw_data)
        else:
            from onnx import numpy_helper

            return np.require(numpy_helper.to_array(tensor), dtype, ["C", "A"])
        if raw.size != size:
            raise ModelError(f"{subject} needs {size:,} bytes, but has {raw.size:,}. The file is damaged.")
        if dtype in BITS:
            return unpacked(raw, dtype, math.prod(shape)).reshape(shape)
        return (raw != 0 if dtype == dtypes.bool_ else raw.view(dtype)).reshape(shape)
    except ModelError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise ModelError(f"{subject} does not hold what it claims ({error}). The file is damaged.") from error


def _matches(entries: dict[str, Any], raw: np.ndarray, file: ModelFile, digests: dict[Path, str]) -> bool:
    """The specification asks for the SHA-1 of the whole file. That of the tensor alone proves as much."""
    path, checksum = file.beside(entries["location"]), entries["checksum"].lower()
    if path not in digests:
        with path.open("rb") as data:
            digests[path] = hashlib.file_digest(data, "sha1").hexdigest()
    return checksum == digests[path] or checksum == hashlib.sha1(raw.data).hexdigest()


def _external_bytes(entries: dict[str, Any], size: int, file: ModelFile, subject: str) -> np.ndarray:
    location, offset, length = entries.get("location", ""), int(entries.get("offset", 0)), entries.get("length")
    path = file.beside(location)
    if length is not None and int(length) not in (0, size):
        raise ModelError(f"{subject} needs {size:,} bytes, but is given {int(length):,}. The file is damaged.")
    try:
        with path.open("rb") as data:
            refuse_impostor(data.read(256), f"{location}, which holds the weights of {file.label},")
            if not 0 <= offset <= path.stat().st_size - size:
                raise ModelError(
                    f"{subject} needs {size:,} bytes from offset {offset:,} of {location}, which has only "
                    f"{path.stat().st_size:,}. That file is cut off, or the model is damaged."
                )
            return read_weight(data, offset, size)
    except OSError as error:
        raise ModelError(f"{subject} lies in {location}, which cannot be read: {error.strerror}.") from error
