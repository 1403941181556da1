"""ONNX's protobuf messages, without the rest of the onnx package, which takes longer to import than all of secant."""

import importlib.util
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING, Any

__all__ = ["AttributeProto", "FunctionProto", "GraphProto", "ModelProto", "NodeProto", "TensorProto", "TypeProto"]


def _messages() -> Any:
    """Protobuf keeps one class for each message, so these are the very ones that `import onnx` gives."""
    package: Any = importlib.util.find_spec("onnx")
    spec: Any = PathFinder.find_spec("onnx.onnx_ml_pb2", package.submodule_search_locations)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto
else:
    globals().update({name: item for name, item in vars(_messages()).items() if name in __all__})
