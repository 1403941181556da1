"""The ops of ONNX and of ONNX Runtime, as functions of secant's public ops. Importing a file registers its ops.

These are the files that most networks need. `complete.py` imports the others.
"""

from secant.interop.formats.onnx.ops import (  # noqa: F401
    activations,
    attention,
    casts,
    control,
    elementwise,
    images,
    indexing,
    layers,
    reductions,
    shapes,
)
