"""The whole table of ops. These files may add older versions of the common ops, but never newer ones."""

from secant.interop.formats.onnx.ops import (  # noqa: F401
    blocks,
    distances,
    experts,
    group_query_attention,
    linear_attention,
    losses,
    microsoft,
    ml,
    optimized,
    quantization,
    random,
    recurrent,
    requantizing,
    retired,
    sampling,
    scattering,
    searching,
    sequences,
    signals,
    text,
    training,
)
from secant.interop.formats.onnx.ops.common import TABLE as TABLE
