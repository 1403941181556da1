"""DequantizePacked, whose weights are in GGUF's block formats."""

import math
from typing import Literal

from secant import ops
from secant.base.dtypes import uint8
from secant.base.errors import ShapeError
from secant.interop.formats.onnx.ops.common import onnx_op
from secant.interop.formats.onnx.tensors import FLOAT, dtype_of
from secant.interop.graph.op_table import Ints
from secant.quantization.blocks import BLOCK_SCHEMES, Blocks
from secant.quantization.quantized import Quantized
from secant.tensor import Tensor, wrap

Format = Literal[
    "gguf:q4_0", "gguf:q4_1", "gguf:q5_0", "gguf:q5_1", "gguf:q8_0", "gguf:q8_1", "gguf:iq4_nl", "gguf:mxfp4"
]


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
