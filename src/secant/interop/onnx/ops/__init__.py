"""The ops of ONNX's default domain, as functions of secant's public ops. Importing a file registers its ops."""

from secant.interop.onnx.ops import (  # noqa: F401
    activations,
    control,
    elementwise,
    images,
    indexing,
    layers,
    reductions,
    sequences,
    shapes,
)
from secant.interop.onnx.ops.common import TABLE as TABLE
