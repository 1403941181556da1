"""Maps, which are Python's dicts."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from secant.base.dtypes import float32, int64
from secant.base.errors import OutOfRangeError
from secant.interop.formats.onnx.ops.ml.common import NO_INTS, Array, Texts, as_rows, ml_op, one_of
from secant.interop.runtime.stage_values import HostResult, Map
from secant.tensor import Tensor

MOST_SLOTS = 2**28


@dataclass
class ScoresByLabel(HostResult):
    labels: Array
    scores: Tensor

    def built(self) -> list[dict[Any, float]]:
        labels = self.labels.tolist()
        return [dict(zip(labels, row)) for row in np.asarray(self.scores).tolist()]


@ml_op("ZipMap")
def zip_map(x: Tensor, *, classlabels_int64s: Array = NO_INTS, classlabels_strings: Texts = ()) -> list[Any]:
    labels = one_of(classlabels_int64s=classlabels_int64s, classlabels_strings=classlabels_strings)
    return [ScoresByLabel(labels, as_rows(x, len(labels)))]


@ml_op("DictVectorizer")
def dict_vectorizer(x: Map, *, int64_vocabulary: Array = NO_INTS, string_vocabulary: Texts = ()) -> list[Array]:
    keys, absent = string_vocabulary or int64_vocabulary.tolist(), x.dtype.type()
    return [np.array([[x.get(key, absent) for key in keys]], x.dtype)]


@ml_op("CastMap")
def cast_map(
    x: Map,
    *,
    cast_to: Literal["TO_FLOAT", "TO_STRING", "TO_INT64"] = "TO_FLOAT",
    map_form: Literal["DENSE", "SPARSE"] = "DENSE",
    max_map: int = 1,
) -> list[Array]:
    """The values in the order of their keys. SPARSE has a slot for each key below `max_map`."""
    keys = np.array(sorted(x), int64)
    values = np.array([x[key] for key in keys.tolist()], x.dtype)
    if cast_to == "TO_STRING":  # ONNX Runtime's digits, and its filler
        values = np.array([item if isinstance(item, str) else f"{item:f}" for item in values.tolist()], object)
    else:
        values = values.astype(np.float64).astype(float32 if cast_to == "TO_FLOAT" else int64)
    if map_form == "SPARSE":
        if not 0 < max_map <= MOST_SLOTS or (keys < 0).any():
            raise OutOfRangeError(f"no key may be negative, and max_map must be from 1 to {MOST_SLOTS:,}.")
        slots = np.full(max_map, "0.f" if cast_to == "TO_STRING" else 0, values.dtype)
        slots[keys[keys < max_map]] = values[keys < max_map]
        values = slots
    return [values[None].astype(str if cast_to == "TO_STRING" else values.dtype)]
