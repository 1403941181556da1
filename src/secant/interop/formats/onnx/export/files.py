"""Writing an ONNX model to disk, with its weights inside it or, if they do not fit, in one file beside it."""

import os
from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from secant.base.atomic import remove_companions, replacing
from secant.interop.formats.onnx.export.serializing import SMALL_BYTES
from secant.interop.formats.onnx.narrow import BITS
from secant.interop.formats.onnx.protos import all_tensors

LARGEST_FILE = 2**31 - 2**24  # a protocol buffer must be under 2 GiB, with its framing
ALIGNMENT = 4096  # of each tensor in external data, so that a runtime can map it
DATA_SUFFIX = ".data"


def write_model(
    model: onnx.ModelProto,
    tensors: Mapping[str, np.ndarray],
    path: str | os.PathLike[str],
    placed: Iterable[tuple[onnx.TensorProto, np.ndarray]] = (),
    is_external: bool = False,
) -> None:
    """Add `tensors` to the model as initializers, and write it to `path`, atomically replacing any file there.

    `placed` pairs each TensorProto that is already in the model, but has no data yet, with the array that fills it.
    """
    waiting = list(placed)
    for name, array in tensors.items():
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        waiting.append((model.graph.initializer.add(name=name, dims=array.shape, data_type=code), array))
    large = sum(array.nbytes for _, array in waiting if array.nbytes > SMALL_BYTES)
    is_external = (is_external and large > 0) or model.ByteSize() + sum(x.nbytes for _, x in waiting) > LARGEST_FILE
    with replacing(path) as draft:
        stale = _data_files(draft.target)
        with draft.companion(DATA_SUFFIX).open("wb") if is_external else nullcontext() as data:
            for tensor, array in waiting:
                _fill(tensor, array, data if array.nbytes > SMALL_BYTES else None)
        draft.path.write_bytes(model.SerializeToString())
    remove_companions(path, stale)


def _fill(tensor: onnx.TensorProto, array: np.ndarray, data: BinaryIO | None) -> None:
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    is_packed = array.dtype in BITS
    raw = numpy_helper.from_array(array).raw_data if is_packed else np.ravel(array).view(np.uint8).data
    if data is None:
        tensor.raw_data = bytes(raw)
        return
    offset = data.seek(-data.tell() % ALIGNMENT, os.SEEK_CUR)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": Path(data.name).name, "offset": offset, "length": data.write(raw)}.items():
        tensor.external_data.add(key=key, value=str(value))


def _data_files(path: Path) -> set[str]:
    """The external data that the model at `path` names. Whatever else is there, or nothing, names none."""
    with suppress(OSError, DecodeError):
        if any(path.parent.glob(f"*{DATA_SUFFIX}")):
            tensors = all_tensors(onnx.ModelProto.FromString(path.read_bytes()).graph)
            return {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    return set()
