"""TensorFlow's types, shapes, stored tensors and attributes as plain Python and NumPy values."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from secant.base import dtypes
from secant.interop.formats.tensorflow.schema import REFERENCE, TYPE_NAMES
from secant.interop.io.protobuf import weight_bytes

MOST_FILLED = 2**30  # bytes of a model's constants that are stored as one number to repeat

# A type's name -> its dtype, and the field of a tensor that lists its elements
TYPES: dict[str, tuple[Any, str]] = {
    "bool": (dtypes.bool_, "bool_val"),
    "int8": (dtypes.int8, "int_val"),
    "int16": (dtypes.int16, "int_val"),
    "int32": (dtypes.int32, "int_val"),
    "int64": (dtypes.int64, "int64_val"),
    "uint8": (dtypes.uint8, "int_val"),
    "uint16": (dtypes.uint16, "int_val"),
    "uint32": (dtypes.uint32, "uint32_val"),
    "uint64": (dtypes.uint64, "uint64_val"),
    "qint8": (dtypes.int8, "int_val"),
    "quint8": (dtypes.uint8, "int_val"),
    "half": (dtypes.float16, "half_val"),
    "bfloat16": (dtypes.bfloat16, "half_val"),
    "float": (dtypes.float32, "float_val"),
    "double": (dtypes.float64, "double_val"),
    "complex64": (dtypes.complex64, "scomplex_val"),
    "complex128": (dtypes.complex128, "dcomplex_val"),
    "string": (str, "string_val"),
}


def type_name(code: int) -> str:
    number = code - REFERENCE if code > REFERENCE else code
    return TYPE_NAMES[number] if 0 <= number < len(TYPE_NAMES) else f"number {code}"


def dtype_of(code: int) -> Any:
    """A dtype, `str` for strings, or the name of a type that secant does not have."""
    name = type_name(code)
    return TYPES[name][0] if name in TYPES else name


def shape_of(shape: Any) -> tuple[int, ...] | None:
    return None if shape.unknown_rank else tuple(dim.size for dim in shape.dim)


def decoded(data: bytes) -> str:
    """A TensorFlow string is any bytes. Those that are not UTF-8 become surrogates, which encode back to them."""
    return data.decode(errors="surrogateescape")


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def strings(items: Iterable[bytes]) -> np.ndarray:
    return np.array([decoded(item) for item in items], object)


def from_bytes(raw: np.ndarray, dtype: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    if raw.size != size or min(shape, default=0) < 0:
        raise ValueError(f"the tensor {name!r} of {dtype}{list(shape)} needs {size:,} bytes, but has {raw.size:,}")
    return (raw != 0 if dtype == dtypes.bool_ else raw.view(dtype)).reshape(shape)


class Decoder:
    """Decodes the tensors and attributes of one model."""

    def __init__(self) -> None:
        self._filled = 0
        self._readers: dict[str, Callable[[Any], Any]] = {
            "s": decoded,
            "type": self.dtype,
            "shape": shape_of,
            "tensor": lambda tensor: self.tensor(tensor, "of an attribute"),
            "func": lambda function: function.name,
            "list": self._list,
        }

    def dtype(self, code: int) -> Any:
        return dtype_of(code)

    def constant(self, node: Any) -> np.ndarray | str:
        """The value of a Const node."""
        return self.tensor(node.attr["value"].tensor, node.name)

    def attribute(self, proto: Any) -> Any:
        kind = proto.WhichOneof("value")
        return self._read(kind, getattr(proto, kind)) if kind else ()

    def _read(self, kind: str, value: Any) -> Any:
        return self._readers[kind](value) if kind in self._readers else value

    def _list(self, proto: Any) -> tuple[Any, ...]:
        return tuple(self._read(field.name, item) for field, items in proto.ListFields() for item in items)

    def tensor(self, proto: Any, name: str) -> np.ndarray | str:
        """Its elements, or the name of its type if secant has none such. That matters only if the value is needed."""
        kind, shape = type_name(proto.dtype), shape_of(proto.tensor_shape)
        if kind not in TYPES:
            return kind
        if shape is None or min(shape, default=0) < 0:
            raise ValueError(f"the tensor {name!r} has the shape {shape}")
        dtype, field = TYPES[kind]
        if dtype is not str and (content := proto.tensor_content):
            return from_bytes(weight_bytes(content), dtype, shape, name)
        listed = _listed(getattr(proto, field), dtype, field)
        missing = math.prod(shape) - listed.size
        self._filled += missing * listed.itemsize
        if missing < 0 or self._filled > MOST_FILLED:
            raise ValueError(f"the tensor {name!r} claims the shape {list(shape)}, but lists {listed.size} elements")
        if missing:  # the last element stands for all that follow
            filler = listed[-1:] if listed.size else strings([b""]) if dtype is str else np.zeros(1, dtype)
            listed = np.concatenate([listed, np.broadcast_to(filler, missing)])
        return listed.reshape(shape)


def _listed(items: Any, dtype: Any, field: str) -> np.ndarray:
    if dtype is str:
        return strings(items)
    if field == "half_val":  # their bits
        return np.array(items, np.int32).astype(np.uint16).view(dtype)
    if dtype.kind == "c":
        return np.array(items, np.finfo(dtype).dtype).view(dtype)
    return np.array(items, np.int32 if field == "int_val" else dtype).astype(dtype, copy=False)
