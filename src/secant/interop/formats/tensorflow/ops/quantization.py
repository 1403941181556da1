"""Floats on a grid. Where quantization-aware training rounds to one, the gradient passes within its range."""

from typing import Any, Literal

from secant import ops
from secant.base.dtypes import DType, extremes, float32
from secant.base.errors import ModelError
from secant.base.sizes import same
from secant.interop.common.checks import axis_of, require
from secant.interop.formats.tensorflow.ops.common import tf_op
from secant.tensor import Tensor
from secant.transforms.derivatives import stop_gradient

Rounding = Literal["HALF_TO_EVEN", "HALF_UP"]


def _straight_through(x: Tensor, rounded: Tensor) -> Tensor:
    return stop_gradient(rounded) + (x - stop_gradient(x))


@tf_op("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quantize(x: Tensor, low: Tensor, high: Tensor, *, num_bits: int = 8, narrow_range: bool = False) -> Tensor:
    """The range is moved so that 0 lies on the grid. One from 0 to 0 gives zeros."""
    first, last, is_unset = int(narrow_range), 2**num_bits - 1, (low == 0) & (high == 0)
    span = ops.where(is_unset, 1, high - low)
    step = span / (last - first)
    zero = ops.floor(ops.clip(first - low / step, first, last) + 0.5)
    bottom = (first - zero) * step
    inside = ops.clip(x, bottom, (last - zero) * step)
    rounded = ops.floor((inside - bottom) * ((last - first) / span) + 0.5) * step + bottom
    return ops.where(is_unset, 0, _straight_through(inside, rounded))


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
    axis: int = -1,  # this one means none: the whole tensor has one range
) -> Tensor:
    """The grid is centred on 0, and as fine as lets it hold both ends of the range."""
    kept = None if axis == -1 else axis_of(axis, x.ndim)
    if range_given:
        require(low <= high, "the range ends below its start.")
    if same(x.size, 0):
        return x
    if not range_given:
        over: dict[str, Any] = {"axis": tuple(one for one in range(x.ndim) if one != kept), "keepdims": True}
        low, high = stop_gradient(ops.min(x, **over)), stop_gradient(ops.max(x, **over))
    elif kept is not None:
        low, high = (ops.reshape(end, (end.size, *[1] * (x.ndim - 1 - kept))) for end in (low, high))
    first = narrow_range - 2 ** (num_bits - 1) if signed_input else 0
    last, largest = 2 ** (num_bits - signed_input) - 1, float(ops.finfo(x.dtype).max)
    by_low, by_high = ops.where(first * low > 0, first / low, largest), ops.where(last * high > 0, last / high, largest)
    scale, step = ops.minimum(by_low, by_high), ops.where(by_low < by_high, low / first, high / last)
    inside = ops.clip(x, first * step, last * step) if range_given else x
    whole = ops.round(inside * scale) if round_mode == "HALF_TO_EVEN" else ops.floor(inside * scale + 0.5)
    return _straight_through(inside, whole * step)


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
    """Frozen graphs store their weights so, in a quarter of the space."""
    (first, last), whole = map(float, extremes(x.dtype)), ops.astype(x, float32)
    if axis != -1:
        low, high = (ops.reshape(end, (end.size, *[1] * (x.ndim - 1 - axis_of(axis, x.ndim)))) for end in (low, high))
    if mode == "SCALED":
        return ops.astype(
            whole * (ops.maximum(low / (first + narrow_range), high / last) if first else high / last), dtype
        )
    step = (high - low) / (last - first)
    if mode == "MIN_FIRST":  # the range is moved so that 0 lies on the grid
        steps = low / ops.where(step == 0, 1, step)
        low = ops.where(step == 0, low, ops.trunc(steps + ops.copysign(0.5, steps)) * step)
    return ops.astype((whole - first) * step + low, dtype)
