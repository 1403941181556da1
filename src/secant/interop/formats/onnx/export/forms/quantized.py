"""Quantizing and dequantizing as QuantizeLinear and DequantizeLinear, around which runtimes compute in integers."""

from typing import Any

from secant.base.dtypes import DType, float32, int8, int32, uint8
from secant.base.sizes import is_one
from secant.compiler.rewriting import uniform_number
from secant.core.primitive import Primitive
from secant.core.value import ArrayType, Value, constant
from secant.interop.formats.onnx.export.nodes import early_forms, form, node, private
from secant.interpreters.staging import Staged
from secant.primitives.rules import broadcast_to, reshape_to
from secant.quantization.products import BYTES
from secant.quantization.scheme import Scheme, scheme_of


def _converted_type(x: ArrayType, dtype: DType, **_: Any) -> ArrayType:
    return ArrayType(x.shape, dtype)


# Either op, with one scale and one zero point. It moves through transposes as any elementwise op does.
onnx_conversion = private(Primitive("onnx_conversion", _converted_type, family="elementwise"))


@form(onnx_conversion.name)
def _conversion(result: ArrayType, x: Value, dtype: DType, op: str, scale: float, zero: int) -> Value:
    stored = x.dtype if dtype == float32 else dtype
    return node(op, x, constant(scale, float32), constant(zero, stored), like=result)


@form("quantize", table=early_forms)
def _quantize(result: ArrayType, x: Value, *parameters: Value, scheme: Scheme, dtype: DType) -> Value | None:
    is_plain = x.dtype == float32 and dtype in BYTES and scheme == scheme_of(dtype)
    return _linear("QuantizeLinear", result, x, dtype, *parameters) if is_plain else None


@form("dequantize", table=early_forms)
def _dequantize(result: ArrayType, x: Value, *parameters: Value, scheme: Scheme, dtype: DType) -> Value | None:
    if dtype != float32 or x.dtype not in (*BYTES, int32) or scheme != scheme_of(x.dtype):
        return None
    if x.dtype == int8 and isinstance(x, Staged) and x.var and x.var.invariant:
        # On CPUs without VNNI, ONNX Runtime saturates sums of products by int8 weights. By uint8 ones it is exact.
        x, zero = ((y.astype(int32) + 128).astype(uint8) for y in (x, parameters[1]))
        parameters = parameters[0], zero
    has_offset = x.dtype == int32 and uniform_number(parameters[1]) != 0  # which ONNX does not allow
    return None if has_offset else _linear("DequantizeLinear", result, x, x.dtype, *parameters)


def _linear(op: str, result: ArrayType, x: Value, stored: DType, scale: Value, zero: Value) -> Value | None:
    """None unless the scale and the zero point vary along at most one axis."""
    axes = {axis for y in (scale, zero) for axis in range(-y.ndim, 0) if not is_one(y.shape[axis])}
    if (scale.dtype, zero.dtype) != (float32, stored) or len(axes) > 1 or max(scale.ndim, zero.ndim) > x.ndim:
        return None
    step, offset = uniform_number(scale), uniform_number(zero)
    if not axes and step is not None and offset is not None and isinstance(x, Staged) and x.known is None:
        return onnx_conversion(x, dtype=result.dtype, op=op, scale=step, zero=int(offset))
    shape = tuple(x.shape[axis] for axis in axes)
    parameters = (broadcast_to(reshape_to(y, (y.size,) * len(axes)), shape) for y in (scale, zero))
    return node(op, x, *parameters, like=result, **({"axis": axes.pop() + x.ndim} if axes else {}))
