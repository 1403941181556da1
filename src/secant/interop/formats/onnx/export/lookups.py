"""Lookup tables as LabelEncoder nodes, which are also all that the exporter does with strings."""

from typing import Any

import numpy as np

from secant.base.dtypes import int64
from secant.base.errors import UnsupportedError
from secant.core.value import ArrayType
from secant.interop.formats.onnx.export.nodes import Operator, onnx_node
from secant.tensor import Tensor, wrap

TEXT = np.dtype(str)


def looked_up(x: Tensor, keys: np.ndarray, values: np.ndarray, default: str | int) -> Tensor:
    is_text = isinstance(default, str)
    attributes = (
        _listed("keys", keys),
        _listed("values", values),
        ("default_string" if is_text else "default_int64", default),
    )
    operator = Operator("LabelEncoder", attributes, domain="ai.onnx.ml", version=2)
    given = x if x.dtype.kind == "U" else x.astype(int64)
    return wrap(onnx_node(given.value, operator=operator, results=(ArrayType(x.shape, TEXT if is_text else int64),))[0])


def _listed(role: str, items: np.ndarray) -> tuple[str, tuple[Any, ...]]:
    if items.dtype.kind != "U":
        return f"{role}_int64s", tuple(items.tolist())
    try:
        return f"{role}_strings", tuple(item.encode() for item in items.tolist())
    except UnicodeEncodeError as error:
        raise UnsupportedError(f"a lookup table holds {error.object!r:.60}, but ONNX's strings are UTF-8.") from None
