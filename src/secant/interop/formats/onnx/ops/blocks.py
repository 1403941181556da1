"""GGUF's formats that pack 32 weights into a block: a scale, perhaps an offset, and then the quantized values."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from secant import ops
from secant.base import dtypes
from secant.base.errors import ShapeError
from secant.interop.formats.onnx.ops.common import onnx_op
from secant.interop.formats.onnx.tensors import FLOAT, dtype_of
from secant.interop.graph.op_table import Ints
from secant.tensor import Tensor

BLOCK = 32

# What the quantized values of two formats stand for.
NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.float32)
TWICE_FLOAT4 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], np.float32)


def _half(blocks: Tensor, place: int = 0) -> Tensor:
    """The float16 at a place in each block, looked up by its bits."""
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    return ops.astype(ops.take(every, blocks[:, place, None] | blocks[:, place + 1, None] << 8), dtypes.float32)


def _four_bits(blocks: Tensor) -> Tensor:
    return ops.concat([blocks[:, -16:] & 15, blocks[:, -16:] >> 4], axis=1)


def _five_bits(blocks: Tensor) -> Tensor:
    highest = (blocks[:, -20:-16, None] >> ops.arange(8, dtype=blocks.dtype)) & 1
    return _four_bits(blocks) | ops.reshape(highest, (blocks.shape[0], BLOCK)) << 4


def _microscaled(blocks: Tensor) -> Tensor:
    halved_scales = np.ldexp(np.float32(1), np.arange(256) - 128)
    return ops.take(halved_scales, blocks[:, :1]) * ops.take(TWICE_FLOAT4, _four_bits(blocks))


def _eight_bits(blocks: Tensor) -> Tensor:
    return _half(blocks) * ops.astype(blocks[:, -BLOCK:], dtypes.int8)


# name -> the bytes of a block, and its weights from those
FORMATS: dict[str, tuple[int, Callable[[Tensor], Tensor]]] = {
    "gguf:q4_0": (18, lambda blocks: _half(blocks) * (_four_bits(blocks) - 8)),
    "gguf:q4_1": (20, lambda blocks: _half(blocks) * _four_bits(blocks) + _half(blocks, 2)),
    "gguf:q5_0": (22, lambda blocks: _half(blocks) * (_five_bits(blocks) - 16)),
    "gguf:q5_1": (24, lambda blocks: _half(blocks) * _five_bits(blocks) + _half(blocks, 2)),
    "gguf:q8_0": (34, _eight_bits),
    "gguf:q8_1": (36, _eight_bits),
    "gguf:iq4_nl": (18, lambda blocks: _half(blocks) * ops.take(NONLINEAR, _four_bits(blocks))),
    "gguf:mxfp4": (17, _microscaled),
}
Format = Literal[
    "gguf:q4_0", "gguf:q4_1", "gguf:q5_0", "gguf:q5_1", "gguf:q8_0", "gguf:q8_1", "gguf:iq4_nl", "gguf:mxfp4"
]


@onnx_op("DequantizePacked", since=29)
def dequantize_packed(x: Tensor, *, format: Format, shape: Ints, output_dtype: int = FLOAT) -> Tensor:
    (size, decode), count = FORMATS[format], math.prod(shape) // BLOCK
    if shape[-1] % BLOCK or x.shape != (count * size,):
        raise ShapeError(f"{x.size} bytes are not the blocks of {format} for the shape {shape}.")
    weights = decode(ops.astype(ops.reshape(x, (count, size)), dtypes.int32))
    return ops.astype(ops.reshape(weights, shape), dtype_of(output_dtype))
