"""The ops of ONNX and of ONNX Runtime, as functions of secant's public ops. Importing a file registers its ops."""

from secant.interop.formats.onnx.ops import (  # noqa: F401
    activations,
    attention,
    blocks,
    casts,
    control,
    elementwise,
    images,
    indexing,
    layers,
    losses,
    microsoft,
    quantization,
    random,
    recurrent,
    reductions,
    requantizing,
    sampling,
    scattering,
    searching,
    sequences,
    shapes,
    signals,
    text,
    training,
)
from secant.interop.formats.onnx.ops.common import TABLE as TABLE
