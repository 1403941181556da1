"""From a tensor's bytes to an array, and back: plain, packed, sparse or strings."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from secant.base.sizes import ceil_divide
from secant.interop.formats.tensorflow.tensors import from_bytes, strings
from secant.interop.formats.tflite.records import Sparsity, TensorRecord
from secant.interop.formats.tflite.schema import ElementType
from secant.quantization.packing import pack_bits


class Encoding(NamedTuple):
    """How an array lies in its buffer."""

    type: ElementType
    mask: np.ndarray | None = None  # of a sparse tensor: which elements are stored
    order: np.ndarray | None = None  # and their flat indices, in the order in which they are

    def size(self, array: np.ndarray) -> int:
        """In bytes."""
        count = array.size if self.order is None else self.order.size
        return ceil_divide(count * (self.type.packed_bits or 8 * array.itemsize), 8)

    def encoded(self, array: np.ndarray) -> np.ndarray:
        flat = array.ravel() if self.order is None else array.ravel()[self.order]
        if bits := self.type.packed_bits:
            return pack_bits(flat.view(np.uint8)[None] & (2**bits - 1), bits, 8 // bits)[0]
        return flat.view(np.uint8)


def decoded(tensor: TensorRecord, raw: np.ndarray) -> tuple[np.ndarray, Encoding]:
    """A sparse tensor becomes dense, and 4-bit and 2-bit integers take a byte each."""
    if tensor.type.dtype is str:
        return _strings(raw).reshape(tensor.shape), Encoding(tensor.type)
    if not tensor.sparsity:
        return _numbers(tensor, raw, tensor.shape), Encoding(tensor.type)
    order = _stored_indices(tensor.shape, tensor.sparsity, most=raw.size * 4)
    dense, mask = np.zeros(tensor.shape, tensor.type.dtype), np.zeros(tensor.shape, bool)
    dense.flat[order], mask.flat[order] = _numbers(tensor, raw, order.shape), True
    return dense, Encoding(tensor.type, mask, order)


def _numbers(tensor: TensorRecord, raw: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    dtype, bits, count = tensor.type.dtype, tensor.type.packed_bits, math.prod(shape)
    if not bits:
        return from_bytes(raw[: count * dtype.itemsize], dtype, shape, tensor.name)  # LiteRT allows spare bytes
    # Each value is moved to the top of a byte, so that the shift back extends its sign.
    topmost = raw[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    values = topmost.view(dtype).ravel()[:count] >> (8 - bits)
    return from_bytes(values.view(np.uint8), dtype, shape, tensor.name)


def _strings(raw: np.ndarray) -> np.ndarray:
    """The buffer holds their count, the offset of each and of the end, and then their bytes."""
    count = int(raw[:4].view(np.uint32)[0]) if raw.size else 0
    offsets = raw[4 : 4 * count + 8].view(np.uint32).tolist()
    if offsets != sorted(offsets):
        raise ValueError("a tensor's strings overlap")
    return strings(raw[start:end].tobytes() for start, end in itertools.pairwise(offsets))


def _stored_indices(shape: tuple[int, ...], sparsity: Sparsity, most: int) -> np.ndarray:
    """The flat index of each stored element, in the format of TACO (Kjolstad et al., 2017).

    The levels run over the tensor's axes, counted in blocks, and then over the axes of a block.
    """
    order, block_map, levels = sparsity
    rank = len(shape)
    if sorted(order) != list(range(rank + len(block_map))) or len(levels) != len(order):
        raise ValueError("a sparse tensor's axes do not fit its shape")
    strides = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    steps = strides + [strides[axis] for axis in block_map]
    for inner, axis in enumerate(block_map, rank):
        steps[axis] *= levels[order.index(inner)].size
    flat = np.zeros(1, np.int64)
    for axis, (size, segments, indices) in zip(order, levels):
        if segments is None or indices is None:
            if flat.size * size > max(most, math.prod(shape)):
                raise ValueError("a sparse tensor has more elements than its shape")
            flat = (flat[:, None] + np.arange(size * bool(flat.size)) * steps[axis]).ravel()
        else:
            counts = np.diff(segments)
            if counts.sum() != indices.size:
                raise ValueError("a sparse tensor's segments do not fit its indices")
            flat = np.repeat(flat, counts) + indices * steps[axis]
    if flat.min(initial=0) < 0:
        raise ValueError("a sparse tensor has a negative index")
    return flat
