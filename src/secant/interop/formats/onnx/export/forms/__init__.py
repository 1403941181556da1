"""The ONNX form of each primitive, by family. Importing a family registers its forms."""

from secant.interop.formats.onnx.export.forms import (  # noqa: F401
    control,
    doubles,
    elementwise,
    layers,
    matrices,
    pairs,
    patterns,
    scalar,
    structure,
    suppression,
)
