"""TensorFlow's ops, as functions of secant's public ops. Importing a file registers its ops."""

from secant.interop.formats.tensorflow.ops import (  # noqa: F401
    control,
    draws,
    elementwise,
    images,
    indexing,
    layers,
    lists,
    matrices,
    quantization,
    reductions,
    resources,
    sequences,
    shapes,
    sparse,
    strings,
    windows,
)
from secant.interop.formats.tensorflow.ops.common import TABLE as TABLE
