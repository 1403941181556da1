"""TensorFlow's quantization ops, which give a range in place of a scale and a zero point."""

from typing import Any, Literal

from secant import ops
from secant.base.dtypes import DType, float32
from secant.base.errors import ModelError
from secant.base.sizes import same
from secant.core.value import Value
from secant.interop.common.checks import axis_of, require
from secant.interop.formats.tensorflow.ops.common import tf_op
from secant.quantization import ranges
from secant.quantization.scheme import Scheme, scheme_of
from secant.tensor import Tensor, wrap
from secant.transforms.derivatives import stop_gradient

Rounding = Literal["HALF_TO_EVEN", "HALF_UP"]
MODES: dict[str, ranges.RangeMode] = {"MIN_COMBINED": "span", "MIN_FIRST": "span with zero", "SCALED": "symmetric"}


def _ends(low: Tensor, high: Tensor, dtype: DType, rank: int = 0, axis: int | None = None) -> tuple[Value, Value]:
    """The ends of a range. With an axis, they are vectors that lie along it."""
    if axis is not None:
        low, high = (ops.reshape(end, (end.size, *[1] * (rank - 1 - axis))) for end in (low, high))
    return low.value.astype(dtype), high.value.astype(dtype)


@tf_op("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quantize(x: Tensor, low: Tensor, high: Tensor, *, num_bits: int = 8, narrow_range: bool = False) -> Tensor:
    return wrap(ranges.fake_quantize(x.value, *_ends(low, high, x.dtype), Scheme(num_bits, narrow_range=narrow_range)))


@tf_op("FakeQuantWithMinMaxArgs")
def fake_quantize_by_attributes(
    x: Tensor, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    if not min < max:
        raise ModelError(f"min={min} must be less than max={max}.")
    low, high = ops.asarray(min, dtype=float32), ops.asarray(max, dtype=float32)
    return fake_quantize(x, low, high, num_bits=num_bits, narrow_range=narrow_range)


@tf_op("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(
    x: Tensor,
    low: Tensor,
    high: Tensor,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: Rounding = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,  # -1 means no axis: the whole tensor has one range
) -> Tensor:
    kept = None if axis == -1 else axis_of(axis, x.ndim)
    if range_given:
        require(low <= high, "the range ends below its start.")
    if same(x.size, 0):
        return x
    if not range_given:
        over: dict[str, Any] = {"axis": tuple(one for one in range(x.ndim) if one != kept)}
        low, high = stop_gradient(ops.min(x, **over)), stop_gradient(ops.max(x, **over))
    scheme = Scheme(num_bits, "signed", narrow_range=narrow_range) if signed_input else Scheme(num_bits)
    ends = _ends(low, high, x.dtype, x.ndim, kept)
    return wrap(
        ranges.fake_quantize_symmetric(x.value, *ends, scheme, clips=range_given, ties_up=round_mode == "HALF_UP")
    )


@tf_op("Dequantize")
def dequantize(
    x: Tensor,
    low: Tensor,
    high: Tensor,
    *,
    mode: Literal["MIN_COMBINED", "MIN_FIRST", "SCALED"] = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
    dtype: DType = float32,
) -> Tensor:
    """Frozen graphs store their weights this way, in a quarter of the space."""
    ends = _ends(low, high, float32, x.ndim, None if axis == -1 else axis_of(axis, x.ndim))
    scheme = scheme_of(x.dtype)._replace(narrow_range=narrow_range and mode == "SCALED")
    return wrap(ranges.over_range(x.value, *ends, scheme, MODES[mode]).dequantized(dtype))
