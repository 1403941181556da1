"""TensorFlow's lookup tables, with the content that they have as the file is written."""

from typing import Any

import numpy as np

from secant import ops
from secant.base.errors import UnsupportedError
from secant.interop.formats.tensorflow.ops import resources
from secant.interop.formats.tensorflow.to_onnx.forms import tf_form
from secant.interop.runtime.lookup import Keys, picked
from secant.tensor import Tensor


@tf_form("LookupTableFind", "LookupTableFindV2")
def find(table: resources.Table, keys: Any, default: Any, *, Tin: Any = None, Tout: Any = None) -> Any:
    if not isinstance(keys, Tensor):
        return resources.find(table, keys, default)
    is_text = table.dtype == object
    if is_text and (isinstance(default, Tensor) or default.ndim or table.shape):
        raise UnsupportedError("a table of strings needs one string for each key, and a constant default.")
    count = len(table.entries)
    places = Keys(np.array(list(table.entries))).find(keys) if count else ops.zeros(keys.shape, dtype=np.int64)
    if is_text:
        return picked(np.array([*table.entries.values(), default.item()], str), places)
    rows = np.array([*table.entries.values(), np.zeros(table.shape, table.dtype)], table.dtype)
    is_found = ops.reshape(places < count, (*keys.shape, *[1] * len(table.shape)))
    return ops.where(is_found, ops.take(ops.asarray(rows), places, axis=0), default)


@tf_form("LookupTableInsert", "LookupTableInsertV2", "LookupTableRemoveV2", "LookupTableImport", "LookupTableImportV2")
@tf_form("InitializeTable", "InitializeTableV2")
def change(*inputs: Any, **attributes: Any) -> None:
    raise UnsupportedError("it changes a lookup table, but an ONNX file keeps no state. End before it, with outputs=.")
