"""The precision in which ops of several steps work."""

from secant.base.dtypes import HALVES, DType, float32
from secant.core.value import Value


def wide_dtype(dtype: DType) -> DType:
    return float32 if dtype in HALVES else dtype


def widened(x: Value) -> Value:
    """x in float32 at least, so that the result is rounded to a narrower dtype only once."""
    return x.astype(float32) if x.dtype in HALVES else x
