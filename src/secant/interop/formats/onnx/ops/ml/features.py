"""Preprocessing: scaling, imputing, selecting and encoding features."""

import math
from typing import Any, Literal

import numpy as np

from secant import ops
from secant.base.dtypes import FLOATS, float32, int64
from secant.base.errors import ModelError, ShapeError
from secant.base.sizes import hints, must_equal, product, smaller
from secant.interop.common.checks import one_each, only, require
from secant.interop.formats.onnx.ops.common import also_arrays, from_zero
from secant.interop.formats.onnx.ops.ml.common import NO_FLOATS, NO_INTS, Array, Texts, as_rows, ml_op, one_of
from secant.interop.runtime.lookup import Keys, picked
from secant.tensor import Tensor


def _per_feature(numbers: Array, x: Tensor, name: str) -> Tensor:
    """One number for all features, or one for each."""
    if numbers.size != 1 and not (x.ndim and must_equal(x.shape[-1], numbers.size)):
        raise ShapeError(f"{name} has {numbers.size} numbers, which do not fit an input of {hints(x.shape)}.")
    return ops.asarray(numbers if numbers.size > 1 else numbers[0], dtype=x.dtype)


@ml_op("Scaler")
def scaler(x: Tensor, *, offset: Array, scale: Array) -> Tensor:
    x = x if x.dtype in FLOATS else ops.astype(x, float32)
    return ops.astype((x - _per_feature(offset, x, "offset")) * _per_feature(scale, x, "scale"), float32)


@ml_op("Normalizer")
def normalizer(x: Tensor, *, norm: Literal["MAX", "L1", "L2"] = "MAX") -> Tensor:
    """MAX divides by the highest value, not by the largest magnitude."""
    x = ops.astype(x, float32)
    if norm == "MAX":
        size = ops.max(x, axis=-1, keepdims=True)
    else:
        size = ops.sum(ops.abs(x), -1, keepdims=True) if norm == "L1" else ops.sqrt(ops.sum(x * x, -1, keepdims=True))
    return x / ops.where(size == 0, 1, size)


@ml_op("Binarizer")
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    require(~ops.isnan(x), "the input has a NaN. Impute it first.")
    return ops.astype(x > threshold, x.dtype)


@ml_op("Imputer")
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Array = NO_FLOATS,
    imputed_value_int64s: Array = NO_INTS,
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    values = one_of(imputed_value_floats=imputed_value_floats, imputed_value_int64s=imputed_value_int64s)
    replaced = replaced_value_float if imputed_value_floats.size else replaced_value_int64
    return ops.where(ops.isnan(x) if math.isnan(replaced) else x == replaced, _per_feature(values, x, "the values"), x)


@ml_op("ArrayFeatureExtractor")
@also_arrays(0)
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    return ops.take(ops.atleast_2d(x), from_zero(ops.ravel(indices), x.shape[-1], "the indices"), axis=-1)


@ml_op("FeatureVectorizer")
def feature_vectorizer(*inputs: Tensor, inputdimensions: Array) -> Tensor:
    """Each input is cut or padded to its width."""
    parts = []
    for x, width in zip(inputs, one_each(inputdimensions.tolist(), len(inputs), "inputdimensions")):
        rows = as_rows(x) if x.ndim < 3 else ops.reshape(x, (x.shape[0], product(x.shape[1:])))
        kept = smaller(rows.shape[1], width)
        parts.append(ops.pad(ops.astype(rows[:, :kept], float32), [(0, 0), (0, width - kept)]))
    return ops.concat(parts, axis=1)


class _Lookup:
    def __init__(self, keys: Array, values: Array, default: Any, matches_nan: bool = False) -> None:
        if keys.shape != values.shape or keys.ndim != 1 or not keys.size:
            raise ModelError(f"there must be a value for each key, not {values.size} for {keys.size}.")
        self._keys = Keys(keys, matches_nan)
        self._values = np.append(values, default if values.dtype.kind == "U" else np.array(default, values.dtype))

    def __call__(self, x: Any) -> list[Any]:
        return [picked(self._values, self._keys.find(x))]


@ml_op("OneHotEncoder")
class OneHotEncoder:
    def __init__(self, *, cats_int64s: Array = NO_INTS, cats_strings: Texts = (), zeros: int = 1) -> None:
        self._keys, self._allows_unknown = Keys(one_of(cats_int64s=cats_int64s, cats_strings=cats_strings)), zeros

    def __call__(self, x: Any) -> Tensor:
        places = self._keys.find(x if x.dtype.kind == "U" else ops.astype(x, int64))
        if not self._allows_unknown:
            require(places < self._keys.count, "the input has a category that the encoder does not know.")
        return ops.astype(places[..., None] == ops.arange(self._keys.count), float32)


@ml_op("CategoryMapper")
class CategoryMapper:
    """It maps strings to numbers and numbers to strings. Of two equal keys, the later counts."""

    def __init__(
        self, *, cats_int64s: Array, cats_strings: Texts, default_int64: int = -1, default_string: str = "_Unused"
    ) -> None:
        numbers, texts = cats_int64s[::-1], np.array(cats_strings[::-1], str)
        self._to_number, self._to_text = _Lookup(texts, numbers, default_int64), _Lookup(numbers, texts, default_string)

    def __call__(self, x: Any) -> list[Any]:
        return self._to_number(x) if x.dtype.kind == "U" else self._to_text(x)


@ml_op("LabelEncoder")
class NumberingLabelEncoder(CategoryMapper):
    def __init__(self, *, classes_strings: Texts, default_int64: int = -1, default_string: str = "_Unused") -> None:
        super().__init__(
            cats_int64s=np.arange(len(classes_strings)),
            cats_strings=classes_strings,
            default_int64=default_int64,
            default_string=default_string,
        )


@ml_op("LabelEncoder", since=2)
class LabelEncoder(_Lookup):
    matches_nan = False

    def __init__(
        self,
        *,
        default_float: float = -0.0,
        default_int64: int = -1,
        default_string: str = "_Unused",
        default_tensor: Array = NO_FLOATS,
        keys_floats: Array = NO_FLOATS,
        keys_int64s: Array = NO_INTS,
        keys_strings: Texts = (),
        keys_tensor: Array = NO_FLOATS,
        values_floats: Array = NO_FLOATS,
        values_int64s: Array = NO_INTS,
        values_strings: Texts = (),
        values_tensor: Array = NO_FLOATS,
    ) -> None:
        keys = one_of(
            keys_floats=keys_floats, keys_int64s=keys_int64s, keys_strings=keys_strings, keys_tensor=keys_tensor
        )
        values = one_of(
            values_floats=values_floats,
            values_int64s=values_int64s,
            values_strings=values_strings,
            values_tensor=values_tensor,
        )
        default = {"U": default_string, "f": default_float}.get(values.dtype.kind, default_int64)
        default = only(default_tensor.flat, "default_tensor") if default_tensor.size else default
        super().__init__(keys, values, default, self.matches_nan)


@ml_op("LabelEncoder", since=4)
class LabelEncoderOfNan(LabelEncoder):
    matches_nan = True
