"""TensorFlow Lite's ops, as functions of TensorFlow's and of secant's public ops. Importing a file registers them."""

from secant.interop.formats.tflite import quantization  # noqa: F401
from secant.interop.formats.tflite.ops import (  # noqa: F401
    control,
    detection,
    elementwise,
    flex,
    layers,
    lookup,
    mediapipe,
    random_bits,
    recurrent,
    shapes,
    stablehlo,
)
from secant.interop.formats.tflite.ops.common import TABLE as TABLE
