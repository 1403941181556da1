"""Gradients through a quantized ONNX model, as if nothing were rounded: the straight-through estimator.

Integers carry no tangent. So each quantized value of the graph gets a surrogate: the same numbers as floats. A second
node computes it, by calling the same op on the surrogates of its inputs. Where floats come out again, they take their
tangent from that second call. The results stay those of the integer ops, and the compiler shares or drops the repeated
work.
"""

from dataclasses import replace
from typing import Any

from secant import ops
from secant.base.dtypes import FLOATS, float32
from secant.interop.formats.onnx.narrow import widened
from secant.interop.formats.onnx.ops.microsoft import quantized_attention
from secant.interop.formats.onnx.ops.quantization import TAKE_SURROGATES, WithSurrogate
from secant.interop.formats.onnx.tensors import ELEMENT_TYPES
from secant.interop.graph.editing import edited
from secant.interop.graph.op_table import OWN_OPS, Use
from secant.interop.graph.source import SourceGraph, SourceNode
from secant.quantization.straight_through import straight_through
from secant.tensor import Tensor, wrap

# These only move or pick values, so they run on surrogates as they are. So do the ops that only slice or reshape.
_MOVING = """
    Concat DepthToSpace Gather GatherElements GatherND Max MaxPool Min Pad ReduceMax ReduceMin Resize SpaceToDepth Tile
    Where com.microsoft.NhwcMaxPool
"""
MOVING = frozenset(_MOVING.split())

ATTENTION = "com.microsoft.QAttention"
TAKE_FLOATS = (
    "QuantizeLinear",
    "com.microsoft.QuantizeLinear",
    "DynamicQuantizeLinear",
    "com.microsoft.DynamicQuantizeMatMul",
)
GIVE_FLOATS = (
    "DequantizeLinear",
    "com.microsoft.DequantizeLinear",
    "com.microsoft.MatMulIntegerToFloat",
    "com.microsoft.DynamicQuantizeMatMul",
    ATTENTION,
)


@OWN_OPS.register("<straight through>", since=1)
def _with_tangent_of(result: Any, smooth: Tensor) -> Tensor:
    exact = result if isinstance(result, Tensor) and result.dtype in FLOATS else ops.astype(widened(result), float32)
    return wrap(straight_through(exact.value, smooth.value.astype(exact.dtype)))


@OWN_OPS.register("<on surrogates>", since=1)
def _on_surrogates(*inputs: Any, op: str, with_surrogates: tuple[int, ...], options: Any) -> Any:
    """The op's first result. Its inputs come first, and then a surrogate for each place in `with_surrogates`."""
    given = list(inputs[: -len(with_surrogates)])
    for place, surrogate in zip(with_surrogates, inputs[len(given) :]):
        given[place] = WithSurrogate(given[place], surrogate)
    if op == ATTENTION:
        return quantized_attention(*given, **dict(options), output_count=1)[0]
    results = TAKE_SURROGATES[op](*given, **dict(options))
    return results[0] if isinstance(results, list) else results


def with_straight_through(graph: SourceGraph) -> SourceGraph:
    return edited(
        graph, lambda part: _Surrogates(part).graph() if any(n.op in TAKE_FLOATS for n in part.nodes) else part
    )


class _Surrogates:
    def __init__(self, part: SourceGraph) -> None:
        self._part = part
        self._surrogates: dict[str, str] = {}

    def graph(self) -> SourceGraph:
        return replace(self._part, nodes=tuple(new for node in self._part.nodes for new in self._nodes(node)))

    def _nodes(self, node: SourceNode) -> list[SourceNode]:
        """What stands in place of a node."""
        surrogates = {
            place: self._surrogates[name] for place, name in enumerate(node.inputs) if name in self._surrogates
        }
        surrogates |= {0: node.inputs[0]} if node.op in TAKE_FLOATS else {}
        if not surrogates or not any(node.outputs):
            return [node]
        if node.op in TAKE_SURROGATES or node.op == ATTENTION:
            return self._quantized(node, surrogates) if node.outputs[0] else [node]  # it is blank where a cut starts
        if node.op == "Cast" and ELEMENT_TYPES.get(node.attributes["to"]) in FLOATS:
            return _giving_floats(node, surrogates[0])
        op = self._part.dialect.find(node)
        if node.op == "Cast":
            self._surrogates[node.outputs[0]] = surrogates[0]
        elif node.op in MOVING or (op and op.uses(node)[0][1] is Use.CARRIED):
            outputs = node.outputs[:1] if node.op in MOVING else node.outputs
            inputs = tuple(surrogates.get(place, name) for place, name in enumerate(node.inputs))
            moving = replace(node, inputs=inputs, outputs=tuple(name and f"{name}<smooth>" for name in outputs))
            return [node, moving, *(self._surrogate(node, name) for name in outputs if name)]
        return [node]

    def _quantized(self, node: SourceNode, surrogates: dict[int, str]) -> list[SourceNode]:
        attributes = {"op": node.op, "with_surrogates": tuple(surrogates), "options": tuple(node.attributes.items())}
        smooth = f"{node.outputs[0]}<smooth>"
        again = SourceNode(node.name, "<on surrogates>", 1, (*node.inputs, *surrogates.values()), (smooth,), attributes)
        lacks_y_scale = node.op == "com.microsoft.QGemm" and not any(node.inputs[7:8])
        if node.op in GIVE_FLOATS or lacks_y_scale:
            exact, joined = _giving_floats(node, smooth)
            return [exact, again, joined]
        return [node, again, self._surrogate(node, node.outputs[0])]

    def _surrogate(self, node: SourceNode, name: str) -> SourceNode:
        self._surrogates[name] = f"{name}<surrogate>"
        return SourceNode(node.name, "<straight through>", 1, (name, f"{name}<smooth>"), (self._surrogates[name],), {})


def _giving_floats(node: SourceNode, smooth: str) -> list[SourceNode]:
    """The node, and one that gives its first result the tangent of `smooth`."""
    result = node.outputs[0]
    exact = replace(node, outputs=(f"{result}<exact>", *node.outputs[1:]))
    return [exact, SourceNode(node.name, "<straight through>", 1, (exact.outputs[0], smooth), (result,), {})]
