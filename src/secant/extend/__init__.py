"""Add your own ops, kernels, gradients, back ends and importer ops, or replace the built-in ones."""

from secant.core.backend import Backend
from secant.core.value import ArrayType, Concrete
from secant.extend.devices import NumpyBackend, backend, kernel
from secant.extend.exporters import onnx_form, onnx_node
from secant.extend.importers import importer_op
from secant.extend.listing import OpEntry, Registered, registered
from secant.extend.operations import Op, composite, elementwise, primitive
from secant.extend.registration import Registration
from secant.extend.rules import batching, gradient, transpose

__all__ = [
    "ArrayType",
    "Backend",
    "Concrete",
    "NumpyBackend",
    "Op",
    "OpEntry",
    "Registered",
    "Registration",
    "backend",
    "batching",
    "composite",
    "elementwise",
    "gradient",
    "importer_op",
    "kernel",
    "onnx_form",
    "onnx_node",
    "primitive",
    "registered",
    "transpose",
]
