"""The ONNX form of each primitive, by family. Importing a family registers its forms."""

from secant.interop.formats.onnx.export.forms import (  # noqa: F401
    complex_numbers,
    control,
    doubles,
    elementwise,
    layers,
    matrices,
    patterns,
    quantized,
    scalar,
    structure,
    suppression,
)
