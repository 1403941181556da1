"""The ops of ONNX's default domain, as functions of secant's public ops. Importing a file registers its ops."""

from secant.interop.onnx.ops import activations, elementwise, images, indexing, layers, reductions, shapes  # noqa: F401
from secant.interop.onnx.ops.common import TABLE as TABLE
