"""Reading and writing safetensors files one tensor at a time, so that no weight is ever in memory twice.

The safetensors library checks a file. Its own reader would keep the whole file mapped beside the copies that it makes,
and its writer needs every tensor at once.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors

from secant.base.dtypes import DType, bfloat16, float16, float32, float64
from secant.base.errors import ModelError, UnsupportedError
from secant.interop.io.files import refuse_impostor, weight_memory

DTYPES = {"F32": float32, "BF16": bfloat16, "F16": float16, "F64": float64}
LENGTH_BYTES = 8


class StoredTensor(NamedTuple):
    path: Path
    label: str  # its file and its name, for messages
    dtype_name: str
    shape: tuple[int, ...]
    offset: int

    @property
    def dtype(self) -> DType:
        if self.dtype_name not in DTYPES:
            raise UnsupportedError(
                f"{self.label} holds {self.dtype_name}, but secant reads weights of {', '.join(DTYPES)}. Load the "
                "model's float weights, or a GGUF file of it."
            )
        return DTYPES[self.dtype_name]


def list_tensors(path: Path, label: str) -> dict[str, StoredTensor]:
    """The tensors of a file whose header agrees with its size."""
    try:
        with path.open("rb") as file:
            refuse_impostor(file.read(256), label)
            with safetensors.safe_open(path, "np"):
                file.seek(0)
                length = int.from_bytes(file.read(LENGTH_BYTES), "little")
                header = json.loads(file.read(length))
        header.pop("__metadata__", None)
        start = LENGTH_BYTES + length
        return {
            name: StoredTensor(
                path, f"{name!r} in {label}", x["dtype"], tuple(x["shape"]), start + x["data_offsets"][0]
            )
            for name, x in header.items()
        }
    except ModelError:
        raise
    except (safetensors.SafetensorError, ValueError, TypeError, RecursionError) as error:
        raise ModelError(f"{label} is cut off or damaged: {str(error)[:200]!r}. Download it again.") from error
    except OSError as error:
        raise ModelError(f"{label} cannot be read: {error.strerror or error}.") from error


def read_joined(parts: Sequence[StoredTensor], shape: tuple[int, ...]) -> np.ndarray:
    """One array of this shape, which holds the elements of the parts one after another."""
    first = parts[0]
    if unlike := [part for part in parts if (part.dtype, part.shape) != (first.dtype, first.shape)]:
        raise ModelError(f"{unlike[0].label} must have the dtype and the shape of {first.label}.")
    size = math.prod(first.shape) * first.dtype.itemsize
    if not size or len(shape) > 3:
        raise ModelError(f"{first.label} has the shape {str(first.shape)[:80]}, which no weight of a decoder has.")
    memory = weight_memory(size * len(parts))
    for part, place in zip(parts, memory.reshape(len(parts), size)):
        with part.path.open("rb") as file:
            file.seek(part.offset)
            if file.readinto(place.data) != size:
                raise ModelError(f"{part.label} was cut off while it was being read.")
    return memory.view(first.dtype).reshape(shape)


def read_tensor(tensor: StoredTensor) -> np.ndarray:
    return read_joined([tensor], tensor.shape)


class PendingTensor(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    compute: Callable[[], np.ndarray]


def write_tensors(path: Path, tensors: Mapping[str, PendingTensor]) -> None:
    names = {dtype: name for name, dtype in DTYPES.items()}
    ordered = sorted(tensors.items(), key=lambda item: -item[1].dtype.itemsize)  # which keeps each one aligned
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, tensor in ordered:
        start, end = end, end + math.prod(tensor.shape) * tensor.dtype.itemsize
        header[name] = {"dtype": names[tensor.dtype], "shape": tensor.shape, "data_offsets": (start, end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % LENGTH_BYTES)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(LENGTH_BYTES, "little") + text)
        for _, tensor in ordered:
            file.write(np.ascontiguousarray(tensor.compute(), tensor.dtype).reshape(-1).view(np.uint8).data)
