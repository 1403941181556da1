"""TensorFlow's ops, as functions of secant's public ops. Importing a file registers its ops."""

from secant.interop.tensorflow.ops import (  # noqa: F401
    draws,
    elementwise,
    images,
    indexing,
    layers,
    matrices,
    quantization,
    reductions,
    shapes,
    sparse,
    strings,
    windows,
)
from secant.interop.tensorflow.ops.common import TABLE as TABLE
