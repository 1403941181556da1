"""Lookup tables. Numbers are looked up in the compiled program, and strings between its stages."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from secant import ops
from secant.base.dtypes import FLOATS, int64
from secant.base.errors import DTypeError
from secant.interop.common import control_flow
from secant.interop.runtime.export_scope import current_exporter
from secant.interop.runtime.stage_values import HostResult
from secant.tensor import Tensor

Array = np.ndarray


class Keys:
    """Finds where each element first stands among the keys. One that is no key gets the place after the last."""

    def __init__(self, keys: Array, matches_nan: bool = False) -> None:
        self.count, self.is_text = len(keys), keys.dtype.kind == "U"
        self._sorted, self._places = np.unique(keys, return_index=True)
        self._nan_place = self._places[-1] if matches_nan and keys.dtype in FLOATS and np.isnan(keys).any() else None

    def find(self, x: Any) -> Tensor:
        if (x.dtype.kind in "OTU") != self.is_text:
            raise DTypeError(f"the keys are {'strings' if self.is_text else 'numbers'}, but the input is {x.dtype}.")
        if isinstance(x, Tensor) and self._sorted.dtype not in FLOATS and (exporter := current_exporter()):
            return exporter.looked_up(x, self._sorted, self._places, self.count)
        if self.is_text:
            control_flow.require_eager()
            x = x.astype(object).astype(str) if x.dtype.kind != "U" else x
            near = np.minimum(np.searchsorted(self._sorted, x), len(self._sorted) - 1)
            return ops.asarray(np.where(self._sorted[near] == x, self._places[near], self.count))
        keys = ops.asarray(self._sorted)
        at = ops.minimum(ops.searchsorted(keys, x), len(self._sorted) - 1)
        places = ops.where(ops.take(keys, at) == x, ops.take(ops.asarray(self._places), at), self.count)
        return places if self._nan_place is None else ops.where(ops.isnan(x), int(self._nan_place), places)


@dataclass
class PickedTexts(HostResult):
    texts: Array
    indices: Tensor

    def built(self) -> Array:
        return np.asarray(self.texts[np.asarray(self.indices)])


def picked(items: Array, indices: Tensor) -> Any:
    """`items[indices]`, of numbers or strings."""
    if items.dtype.kind == "U" and (exporter := current_exporter()):
        return exporter.looked_up(indices, np.arange(len(items)), items, "")
    if items.dtype.kind == "U":
        return PickedTexts(items, indices)
    if items.dtype == int64 and np.array_equal(items, np.arange(len(items))):
        return ops.astype(indices, int64)
    return ops.take(ops.asarray(items), ops.astype(indices, int64))
