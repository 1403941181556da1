"""The constants of a file: each tensor's array and quantization, and where the array came from."""

import math
from typing import NamedTuple

import numpy as np

from secant.base import dtypes
from secant.interop.formats.tflite.quantization import Quantization
from secant.interop.formats.tflite.records import ABSENT, Affine, Blockwise, ModelRecord, TensorRecord, item_at
from secant.interop.formats.tflite.tensors import Encoding, decoded
from secant.quantization.scheme import Plain, scheme_of

# Sparse tensors, shared buffers and state take more memory than file: at most this much, and this many times the file.
SPARE_BYTES, MOST_EXPANSION = 2**29, 32


class Place(NamedTuple):
    subgraph: int
    tensor: int


class Constants:
    def __init__(self, model: ModelRecord) -> None:
        self._model = model
        self._limit = self._left = SPARE_BYTES + MOST_EXPANSION * len(model.content.data)
        self.arrays: dict[Place, np.ndarray] = {}
        self.encodings: dict[Place, Encoding] = {}

    def tensor(self, place: Place) -> TensorRecord:
        return item_at(self._model.subgraph(place.subgraph).tensors, place.tensor, "tensor")

    def has_data(self, place: Place) -> bool:
        tensor = self.tensor(place)
        return bool(self._model.span(tensor.buffer).size or tensor.sparsity or 0 in tensor.shape)

    def array(self, place: Place) -> np.ndarray:
        if place not in self.arrays:
            self.arrays[place], self.encodings[place] = self._decoded(self.tensor(place))
        return self.arrays[place]

    def zeros(self, tensor: TensorRecord, dtype: np.dtype) -> np.ndarray:
        self._charge(tensor, dtype.itemsize * math.prod(tensor.shape))
        return np.zeros(tensor.shape, dtype)

    def quantization(self, place: Place) -> Quantization | None:
        tensor = self.tensor(place)
        stored, dtype = tensor.quantization, tensor.type.dtype
        if stored is None:
            return None
        scheme = scheme_of(dtype)._replace(bits=tensor.type.packed_bits or 8 * dtype.itemsize)
        if isinstance(stored, Blockwise):
            scale, zero_point = self._by_block(place, stored)
            scheme = scheme._replace(group_size=stored.block_size, layout=Plain(-1))
        else:
            scale, zero_point = _along_axis(tensor, stored)
        if not np.isfinite(scale).all() or np.any((zero_point < scheme.limits[0]) | (zero_point > scheme.limits[1])):
            raise ValueError(f"the tensor {tensor.name!r} has a scale or a zero point out of range")
        return Quantization(scheme, scale, zero_point.astype(dtype))

    def _by_block(self, place: Place, stored: Blockwise) -> tuple[np.ndarray, np.ndarray]:
        *rows, length = self.tensor(place).shape
        if stored.block_size < 1 or length % stored.block_size:
            raise ValueError(f"rows of {length} do not consist of blocks of {stored.block_size}")

        def parameter(index: int) -> np.ndarray:
            array, _ = self._decoded(self.tensor(Place(place.subgraph, index)))
            return array.reshape(*rows, length // stored.block_size)

        zero_point = np.zeros((), int) if stored.zero_points == ABSENT else parameter(stored.zero_points)
        return parameter(stored.scales).astype(dtypes.float32), zero_point

    def _decoded(self, tensor: TensorRecord) -> tuple[np.ndarray, Encoding]:
        start, size = self._model.span(tensor.buffer)
        # A sparse tensor also gets a mask and its indices.
        self._charge(tensor, size + (16 * math.prod(tensor.shape) if tensor.sparsity else 0))
        return decoded(tensor, np.frombuffer(self._model.content.data, np.uint8, size, start).copy())

    def _charge(self, tensor: TensorRecord, size: int) -> None:
        self._left -= abs(size)
        if self._left < 0:
            raise ValueError(f"with {tensor.name!r} of {list(tensor.shape)}, its tensors exceed {self._limit:,} bytes")


def _along_axis(tensor: TensorRecord, stored: Affine) -> tuple[np.ndarray, np.ndarray]:
    """The scale and the zero point, shaped to broadcast against the tensor."""
    scale, zero_point, axis = stored
    zero_point = zero_point if zero_point.size else np.zeros(1, int)
    axis = axis if len(tensor.shape) > 1 else 0  # old files give a bias the axis of its filter

    def shaped(parameter: np.ndarray) -> np.ndarray:
        if parameter.size > 1 and parameter.size != item_at(tensor.shape, axis, "axis"):
            raise ValueError(f"the tensor {tensor.name!r} of {list(tensor.shape)} has {parameter.size} scales")
        if np.all(parameter == parameter[0]):
            return parameter[:1].reshape(())
        return parameter.reshape(-1, *[1] * (len(tensor.shape) - axis - 1))

    return shaped(scale), shaped(zero_point)
