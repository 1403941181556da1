"""The ONNX form of each primitive, by family. Importing a family registers its forms."""

from secant.interop.onnx.writing.forms import control, elementwise, layers, structure  # noqa: F401
