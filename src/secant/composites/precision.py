"""The precision in which ops of several steps work."""

from secant.base.dtypes import HALVES, float32
from secant.core.value import Value


def widened(x: Value) -> Value:
    """x in float32 at least, so that the result is rounded to a narrower dtype only once."""
    return x.astype(float32) if x.dtype in HALVES else x
