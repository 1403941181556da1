"""Ops whose weights are in another library's block formats: GGUF's, and those of bitsandbytes."""

import math
from typing import Literal

from secant import ops
from secant.base.dtypes import uint8
from secant.base.errors import ShapeError
from secant.base.sizes import ceil_divide
from secant.interop.formats.onnx.ops.common import in_float32, onnx_op
from secant.interop.formats.onnx.tensors import FLOAT, dtype_of
from secant.interop.graph.op_table import Flag, Ints
from secant.quantization.blocks import BLOCK_SCHEMES, Blocks
from secant.quantization.packing import Packed
from secant.quantization.quantized import Quantized
from secant.quantization.scheme import Scheme
from secant.tensor import Tensor, wrap

Format = Literal[
    "gguf:q4_0", "gguf:q4_1", "gguf:q5_0", "gguf:q5_1", "gguf:q8_0", "gguf:q8_1", "gguf:iq4_nl", "gguf:mxfp4"
]

FP4 = tuple(sign * twelfths / 12 for sign in (1, -1) for twelfths in (0, 0.0625, 8, 12, 4, 6, 2, 3))
# Quantiles of the normal distribution, from Dettmers et al., "QLoRA", 2023
NF4 = (
    *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
)


@onnx_op("DequantizePacked", since=29)
def dequantize_packed(x: Tensor, *, format: Format, shape: Ints, output_dtype: int = FLOAT) -> Tensor:
    scheme = BLOCK_SCHEMES[format.removeprefix("gguf:")]
    assert isinstance(scheme.layout, Blocks)
    blocks, rest = divmod(shape[-1], scheme.layout.values.length)
    stored = (*shape[:-1], blocks * scheme.layout.size)
    if rest or x.shape != (math.prod(stored),):
        raise ShapeError(f"{x.size} bytes are not the blocks of {format} for the shape {shape}.")
    rows = ops.astype(ops.reshape(x, stored), uint8)
    return wrap(Quantized(scheme, (rows.value,)).dequantized(dtype_of(output_dtype)))


@onnx_op("com.microsoft.MatMulBnb4", since=1)
@in_float32
def matmul_bitsandbytes(
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: Flag,
    training_mode: Flag = 0,
    transB: Literal[1] = 1,
) -> Tensor:
    """The blocks run on from row to row, and a byte holds its first weight in its high bits."""
    spare = ceil_divide(N * K, block_size) * block_size // 2 - packed.size
    if packed.size != ceil_divide(N * K, 2) or spare < 0:
        raise ShapeError(f"{packed.size} bytes are not the {N} × {K} weights in blocks of {block_size}.")
    row = ops.pad(ops.ravel(packed << 4 | packed >> 4), [(0, spare)])
    scheme = Scheme(4, "unsigned", block_size, 0, Packed(N * K), codebook=NF4 if quant_type else FP4)
    flat = Quantized(scheme, (row[None].value, ops.reshape(scales, (1, -1)).value)).dequantized(x.dtype)
    weights = ops.reshape(wrap(flat), (N, K))
    return x @ weights.T
