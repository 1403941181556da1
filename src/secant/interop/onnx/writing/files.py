"""Writing an ONNX model to disk, with its weights inside it or, if they do not fit, in one file beside it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from secant.base.atomic import remove_companions, replacing
from secant.interop.onnx.writing.serializing import SMALL_BYTES

LARGEST_FILE = 2**31 - 2**24  # a protocol buffer must be under 2 GiB, with its framing
ALIGNMENT = 4096  # of each tensor in external data, so that a runtime can map it
DATA_SUFFIX = ".data"


def write_model(model: onnx.ModelProto, tensors: Mapping[str, np.ndarray], path: str | os.PathLike[str]) -> None:
    """Add `tensors` to the model as initializers, and put it in place of whatever is at `path`."""
    fits = model.ByteSize() + sum(len(name) + array.nbytes for name, array in tensors.items()) <= LARGEST_FILE
    with replacing(path) as draft:
        stale = _data_files(draft.target)
        if fits:
            for name, array in tensors.items():
                model.graph.initializer.append(numpy_helper.from_array(array, name))
        else:
            with draft.companion(DATA_SUFFIX).open("xb") as data:
                model.graph.initializer.extend(_stored(tensors, data))
        draft.path.write_bytes(model.SerializeToString())
    remove_companions(path, stale)


def _stored(tensors: Mapping[str, np.ndarray], data: BinaryIO) -> Iterator[onnx.TensorProto]:
    for name, array in tensors.items():
        if array.nbytes <= SMALL_BYTES:
            yield numpy_helper.from_array(array, name)
            continue
        offset = data.seek(-data.tell() % ALIGNMENT, os.SEEK_CUR)
        data.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        place = {"location": Path(data.name).name, "offset": offset, "length": array.nbytes}
        yield onnx.TensorProto(
            name=name,
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=onnx.TensorProto.EXTERNAL,
            external_data=[onnx.StringStringEntryProto(key=key, value=str(value)) for key, value in place.items()],
        )


def _data_files(path: Path) -> set[str]:
    """The external data that the model at `path` names. Whatever else is there, or nothing, names none."""
    with suppress(OSError, DecodeError):
        if any(path.parent.glob(f"*{DATA_SUFFIX}")):
            tensors = onnx.ModelProto.FromString(path.read_bytes()).graph.initializer
            return {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    return set()
