"""Gradients through a quantized ONNX model, as if nothing were rounded: the straight-through estimator.

Integers carry no tangent. So each value of quantized levels gets a shadow: the same numbers as floats, whose tangent
comes from a twin of the op that works on the shadows. Where floats come out again, they take their twin's tangent.
The results stay those of the integer ops, and no program computes a twin's own numbers.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ml_dtypes

from secant import ops
from secant.base.dtypes import FLOATS, float32
from secant.composites.straight_through import straight_through
from secant.interop.formats.onnx.narrow import is_integer, widened
from secant.interop.formats.onnx.ops import quantization, requantizing
from secant.interop.formats.onnx.ops.images import conv
from secant.interop.formats.onnx.ops.microsoft import quantized_attention
from secant.interop.formats.onnx.tensors import ELEMENT_TYPES
from secant.interop.graph.editing import edited
from secant.interop.graph.op_table import OWN_OPS, Use
from secant.interop.graph.source import SourceGraph, SourceNode
from secant.tensor import Tensor, wrap
from secant.transforms.derivatives import stop_gradient

# These move or pick levels, so they are their own twins, as are the ops that only slice or reshape.
_MOVING = """
    Concat DepthToSpace Gather GatherElements GatherND Max MaxPool Min Pad ReduceMax ReduceMin Resize SpaceToDepth Tile
    Where
"""
MOVING = frozenset(_MOVING.split())


def _floats(x: Any) -> Tensor:
    return ops.astype(widened(x), float32)


def _centred(x: Any, zero_point: Any, axis: int) -> Tensor:
    return _floats(x) if zero_point is None else _floats(x) - quantization.along(_floats(zero_point), x, axis)


def _unsaturated(result: Any, steps: Tensor, zero_point: Any) -> Tensor:
    """Steps on the grid of `result`. Those past its ends do not move, which is how a file leaves out a ReLU."""
    if not is_integer(result.dtype):
        return steps
    limits, levels = ml_dtypes.iinfo(result.dtype), ops.round(steps) + zero_point
    return ops.where((levels >= int(limits.min)) & (levels <= int(limits.max)), steps, 0)


# A twin takes the exact result, then the op's inputs with shadows in place of levels, and its attributes.


def _quantize(
    result: Any, x: Tensor, scale: Any, zero_point: Any = None, *, axis: int = 1, block_size: int = 0, **_: Any
) -> Tensor:
    zero = 0 if zero_point is None else quantization.spread(_floats(zero_point), x, axis, block_size)
    return _unsaturated(result, _floats(x) / quantization.spread(_floats(scale), x, axis, block_size), zero)


def _dequantize(_: Any, x: Tensor, scale: Any, *__: Any, axis: int = 1, block_size: int = 0, **___: Any) -> Tensor:
    return x * quantization.spread(_floats(scale), x, axis, block_size)


def _product(_: Any, a: Any, b: Any, a_zero_point: Any = None, b_zero_point: Any = None) -> Tensor:
    return _centred(a, a_zero_point, -2) @ _centred(b, b_zero_point, -1)


def _convolution(
    _: Any, x: Any, weight: Any, x_zero_point: Any = None, zero_point: Any = None, **window: Any
) -> Tensor:
    return conv(_centred(x, x_zero_point, 1), _centred(weight, zero_point, 0), **window)


def _scaled_product(_: Any, a: Any, b: Any, a_scale: Any, b_scale: Any, *more: Any) -> Tensor:
    a_zero_point, b_zero_point, bias = (*more, None, None, None)[:3]
    y = _product(None, a, b, a_zero_point, b_zero_point) * (a_scale * b_scale)
    return y if bias is None else y + bias


def _dynamic_product(_: Any, a: Tensor, b: Any, b_scale: Any, b_zero_point: Any = None, bias: Any = None) -> Tensor:
    return _scaled_product(None, a, b, 1, b_scale, None, b_zero_point, bias)


def _requantized_product(result: Any, *inputs: Any) -> Tensor:
    a, a_scale, a_zero_point, b, b_scale, b_zero_point, y_scale = inputs[:7]
    total, along = _product(None, a, b, a_zero_point, b_zero_point), quantization.along
    factor = along(a_scale, total, -2) * along(b_scale, total, -1) / along(y_scale, total, -2)
    return _requantized(result, total * factor)


def _requantized_convolution(result: Any, *inputs: Any, **window: Any) -> Tensor:
    x, x_scale, x_zero_point, weight, scale, zero_point, y_scale = inputs[:7]
    total = _convolution(None, x, weight, x_zero_point, zero_point, **window)
    return _requantized(result, total * quantization.spread(x_scale * scale / y_scale, total, 1))


def _unrounded(function: Callable[..., requantizing.Unrounded], result: Any, *inputs: Any, **attributes: Any) -> Tensor:
    numbers, scale, _ = function(*inputs, **attributes)
    return numbers if scale is None else _requantized(result, numbers / scale)


def _attention(_: Any, *inputs: Any, **settings: Any) -> Tensor:
    return quantized_attention(*inputs, **settings, output_count=1)[0]


def _requantized(result: Any, steps: Tensor) -> Tensor:
    """The result tells where it is saturated, so that the product need not be computed in floats too."""
    if not is_integer(result.dtype):
        return steps
    limits = ml_dtypes.iinfo(result.dtype)
    return ops.where((result > int(limits.min)) & (result < int(limits.max)), steps, 0)


GIVE_LEVELS: dict[str, Callable[..., Tensor]] = {
    "QuantizeLinear": _quantize,
    "com.microsoft.QuantizeLinear": _quantize,
    "DynamicQuantizeLinear": lambda _, x, scale: x / scale,
    "MatMulInteger": _product,
    "ConvInteger": _convolution,
    "QLinearMatMul": _requantized_product,
    "QLinearConv": _requantized_convolution,
    **{name: functools.partial(_unrounded, function) for name, function in requantizing.UNROUNDED.items()},
}
GIVE_FLOATS: dict[str, Callable[..., Tensor]] = {
    "Cast": lambda _, x, **__: x,
    "DequantizeLinear": _dequantize,
    "com.microsoft.DequantizeLinear": _dequantize,
    "com.microsoft.QAttention": _attention,
    "com.microsoft.MatMulIntegerToFloat": _scaled_product,
    "com.microsoft.DynamicQuantizeMatMul": _dynamic_product,
}
TAKE_FLOATS = (
    "QuantizeLinear",
    "com.microsoft.QuantizeLinear",
    "DynamicQuantizeLinear",
    "com.microsoft.DynamicQuantizeMatMul",
)


@OWN_OPS.register("<held still>", since=1)
def _held_still(x: Tensor) -> Tensor:
    return stop_gradient(x)


@OWN_OPS.register("<shadow>", since=1)
def _shadow(result: Any, *inputs: Any, twin: str = "", options: Any = ()) -> Tensor:
    """The result as floats that move as its twin does. Without a twin, they move as the one input."""
    smooth = (GIVE_LEVELS | GIVE_FLOATS)[twin](result, *inputs, **dict(options)) if twin else inputs[0]
    exact = result if isinstance(result, Tensor) and result.dtype in FLOATS else _floats(result)
    return wrap(straight_through(exact.value, ops.astype(smooth, exact.dtype).value))


def with_shadows(graph: SourceGraph) -> SourceGraph:
    return edited(graph, lambda part: _Shadows(part).graph() if any(n.op in TAKE_FLOATS for n in part.nodes) else part)


class _Shadows:
    def __init__(self, part: SourceGraph) -> None:
        self._part = part
        self._shadows: dict[str, str] = {}

    def graph(self) -> SourceGraph:
        return replace(self._part, nodes=tuple(new for node in self._part.nodes for new in self._nodes(node)))

    def _nodes(self, node: SourceNode) -> list[SourceNode]:
        """What stands in place of a node."""
        inputs = tuple(self._shadows.get(name, name) for name in node.inputs)
        if inputs == node.inputs and node.op not in TAKE_FLOATS:
            return [node]
        if node.op in GIVE_LEVELS or (node.op in GIVE_FLOATS and not _casts_to_integers(node)):
            return self._twinned(node, inputs)
        op = self._part.dialect.op_table().find(node)
        if node.op == "Cast":
            self._shadows[node.outputs[0]] = inputs[0]
        elif node.op in MOVING or (op and op.uses(node)[0][1] is Use.CARRIED):
            outputs = node.outputs[:1] if node.op in MOVING else node.outputs
            twin = replace(node, inputs=inputs, outputs=tuple(name and f"{name}<twin>" for name in outputs))
            shadows = [self._shadow(node, name, (moved,)) for name, moved in zip(outputs, twin.outputs) if name]
            return [node, twin, *shadows]
        return [node]

    def _twinned(self, node: SourceNode, inputs: tuple[str, ...]) -> list[SourceNode]:
        before, result, options = [], node.outputs[0], {"twin": node.op, "options": tuple(node.attributes.items())}
        if node.op in TAKE_FLOATS:
            before = [SourceNode(node.name, "<held still>", 1, node.inputs[:1], (f"{result}<input>",), {})]
            node = replace(node, inputs=(*before[0].outputs, *node.inputs[1:]))
        if node.op == "DynamicQuantizeLinear":
            scale = node.outputs[1] or f"{result}<scale>"
            node, inputs = replace(node, outputs=(result, scale, *node.outputs[2:])), (*inputs, scale)
        if not result:  # a cut starts there
            return [*before, node]
        if node.op in GIVE_LEVELS and (node.op != "com.microsoft.QGemm" or any(node.inputs[7:8])):  # by its y_scale
            return [*before, node, self._shadow(node, result, inputs, **options)]
        exact = replace(node, outputs=(f"{result}<exact>", *node.outputs[1:]))
        return [*before, exact, SourceNode(node.name, "<shadow>", 1, (exact.outputs[0], *inputs), (result,), options)]

    def _shadow(self, node: SourceNode, levels: str, inputs: tuple[str, ...], **options: Any) -> SourceNode:
        self._shadows[levels] = f"{levels}<shadow>"
        return SourceNode(node.name, "<shadow>", 1, (levels, *inputs), (self._shadows[levels],), options)


def _casts_to_integers(node: SourceNode) -> bool:
    return node.op == "Cast" and ELEMENT_TYPES.get(node.attributes["to"]) not in FLOATS
