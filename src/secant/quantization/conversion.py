"""The composites that turn numbers into quantized values and back."""

from functools import partial

import numpy as np

from secant.base.dtypes import FLOATS, DType, float32, int64, promote
from secant.core.primitive import Composite
from secant.core.value import ArrayType, Value, from_host
from secant.primitives import elementwise
from secant.primitives.elementwise import maximum, minimum, select
from secant.primitives.indexing import take
from secant.primitives.rules import lane_by_lane
from secant.quantization.scheme import Scheme, Terms
from secant.quantization.straight_through import straight_through


def tensor_type(*arrays: ArrayType, scheme: Scheme, dtype: DType) -> ArrayType:
    return ArrayType(scheme.layout.shape(scheme, arrays), dtype)


@partial(Composite, type_rule=tensor_type)
def quantize(x: Value, *parameters: Value, scheme: Scheme, dtype: DType) -> Value:
    """The nearest values of a `Plain` scheme, saturated. x is divided in its own dtype, and a tie goes to even.

    Integers have no tangent. With a float `dtype`, the values have that of x / scale wherever they do not saturate.
    A scheme of narrow floats is rounded by the caller's cast to its type.
    """
    _, scale, zero_point, _ = scheme.layout.terms(scheme, [x, *parameters])
    steps = (x / scale.astype(x.dtype)).astype(promote(x.dtype, float32))
    values = steps if scheme.kind == "float" else elementwise.round(steps)
    values = values if zero_point is None else values + zero_point.astype(values.dtype)
    if scheme.kind == "float" or (dtype not in FLOATS and scheme.limits == (np.iinfo(dtype).min, np.iinfo(dtype).max)):
        return values.astype(dtype)  # which saturates
    low, high = map(values.like, scheme.limits)
    saturated = minimum(maximum(values, low), high)
    if dtype in FLOATS:
        saturated = straight_through(saturated, select(saturated.equals(values), steps, 0))
    return saturated.astype(dtype)


@partial(Composite, type_rule=tensor_type)
def dequantize(*arrays: Value, scheme: Scheme, dtype: DType) -> Value:
    """The numbers that a quantized tensor's arrays stand for, computed in float32 at least and rounded once."""
    terms = scheme.layout.terms(scheme, arrays)
    centered = _centered(terms, scheme)
    numbers = centered * terms.scale.astype(centered.dtype)
    numbers = numbers if terms.minimum is None else numbers + terms.minimum.astype(numbers.dtype)
    return scheme.layout.ungrouped(numbers).astype(dtype)


lane_by_lane(dequantize)


def _centered(terms: Terms, scheme: Scheme) -> Value:
    working = promote(terms.scale.dtype, float32) if terms.scale.dtype in FLOATS else float32
    values = terms.values
    if scheme.codebook:
        values = take(from_host(np.array(scheme.codebook, working)), values.astype(int64), axis=0)
    values = values.astype(working)
    return values if terms.zero_point is None else values - terms.zero_point.astype(working)
