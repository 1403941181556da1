"""Small groups of primitives that are one op in ONNX, and that runtimes fuse with their neighbours only as that op."""

from collections.abc import Callable
from typing import Any

from secant.base.dtypes import FLOATS
from secant.base.sizes import product, same, same_shape
from secant.compiler.rewriting import made_by, uniform_number
from secant.core.primitive import Primitive
from secant.core.value import ArrayType, Value
from secant.interop.formats.onnx.export.forms import elementwise  # noqa: F401  (its forms serve where no pattern fits)
from secant.interop.formats.onnx.export.forms.layers import SINGLE
from secant.interop.formats.onnx.export.forms.structure import reduced
from secant.interop.formats.onnx.export.nodes import forms, node, onnx_node, private
from secant.interop.formats.onnx.export.sizes import can_be_zero
from secant.interop.formats.onnx.export.translation import first_rules
from secant.primitives import elementwise as p
from secant.primitives.movement import iota, transpose
from secant.primitives.reductions import Reduction, reduce_sum

reduce_mean = private(Reduction("onnx_mean", "add", FLOATS, identity=None))
forms["onnx_mean"] = lambda result, x, axes: reduced("ReduceMean", x, axes, result)


@first_rules.append
def _mean(primitive: Primitive, *operands: Value, **_: Any) -> Value | None:
    if primitive is not p.divide or operands[0].dtype not in FLOATS or operands[1].ndim:
        return None
    transposed = made_by(operands[0], transpose)
    summed = made_by(transposed.operands[0] if transposed else operands[0], reduce_sum)
    if not summed:
        return None
    (x,), axes = summed.operands, summed.params["axes"]
    count, converted = product(x.shape[axis] for axis in axes), made_by(operands[1], p.convert)
    if converted and (counted := made_by(converted.operands[0], iota)):
        is_count = same(counted.params["start"], count)
    else:
        is_count = isinstance(count, int) and uniform_number(operands[1]) == count
    if not is_count or can_be_zero(count):
        return None
    mean = reduce_mean(x, axes=axes)
    return transpose(mean, **transposed.params) if transposed else mean


def _inputs_of(y: Value, name: str) -> list[Value] | None:
    made = made_by(y, onnx_node)
    return made.operands if made and made.params["operator"].name == name else None


def _is(first: Any, second: Any) -> bool:
    return first.var is not None and first.var is second.var


def _number(x: Value) -> Any:
    return None if x.ndim else uniform_number(x)


def _clip(result: ArrayType, x: Value, high: Value) -> Value | None:
    raised = _inputs_of(x, "Max")
    if not raised or x.dtype not in SINGLE or None in (_number(raised[1]), _number(high)):
        return None
    return node("Clip", *raised, high, like=result) if _number(raised[1]) <= _number(high) else None


def _prelu(result: ArrayType, condition: Value, if_true: Value, if_false: Value) -> Value | None:
    """where(x < 0, x * slope, x), or the same the other way round."""
    compared = _inputs_of(condition, "Less")
    if not compared or result.dtype not in SINGLE:
        return None
    for (x, zero), (scaled, kept) in ((compared, (if_true, if_false)), (compared[::-1], (if_false, if_true))):
        slopes = [factor for factor in _inputs_of(scaled, "Mul") or () if not _is(factor, x)]
        if _number(zero) == 0 and _is(kept, x) and len(slopes) == 1 and same_shape(x.shape, result.shape):
            return node("PRelu", x, slopes[0], like=result)
    return None


def _first_trying(pattern: Callable[..., Value | None], usual: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *arguments: pattern(*arguments) or usual(*arguments)


forms["minimum"], forms["where"] = _first_trying(_clip, forms["minimum"]), _first_trying(_prelu, forms["where"])
