"""Finding attention in a graph, where its scores are large and nothing else needs them, and lowering it whole."""

from collections import Counter
from dataclasses import replace
from typing import Any

from secant.backends.webgpu.kernels.attention import MOST_KEYS, WIDEST_HEAD, run_attention
from secant.backends.webgpu.lowering import Launch, Lowering
from secant.base.dtypes import float32
from secant.base.sizes import hint, is_static, same_shape
from secant.compiler.fusion import Group
from secant.compiler.views import View
from secant.composites.activations import softmax
from secant.core.graph import Graph, Node, Var
from secant.core.primitive import Composite
from secant.core.registry import kernels
from secant.core.value import ArrayType, Value
from secant.primitives.rules import broadcast_shapes

# With less, a thread for each query would leave the GPU idle, and the scores would fit its cache anyway.
FEWEST_QUERIES, FEWEST_KEYS = 16384, 256
LARGEST_SCALE = 2**60  # so that a scale and its inverse are both ordinary float32 numbers


def whole_attention(q: Value, k: Value, v: Value, *bias: Value, scale: float) -> Value:
    scores = (q @ k) * scale
    return softmax(scores + bias[0] if bias else scores, axis=scores.ndim - 1) @ v


def _type(q: ArrayType, k: ArrayType, v: ArrayType, *bias: ArrayType, scale: float) -> ArrayType:
    return ArrayType((*broadcast_shapes(*(x.shape[:-2] for x in (q, k, v))), q.shape[-2], v.shape[-1]), q.dtype)


attention = Composite(whole_attention, _type)


def with_attention(graph: Graph) -> Graph:
    uses = Counter([*graph.outputs, *(var for node in graph.nodes for var in node.inputs)])
    nodes = [
        (node.primitive.name == "matmul" and not node.params and _matched(node, uses)) or node for node in graph.nodes
    ]
    return graph if nodes == graph.nodes else replace(graph, nodes=nodes).pruned()


def _matched(last: Node, uses: Counter[Var]) -> Node | None:
    weights, v = last.inputs

    def maker(var: Var, *names: str) -> Any:
        is_own = uses[var] == 1 and same_shape(var.shape, weights.shape)
        return var.node if is_own and var.node and var.node.primitive.name in names else None

    normalising = maker(weights, "softmax")
    if not normalising or normalising.params["axis"] != weights.ndim - 1 or weights.dtype != float32:
        return None
    (scores,), bias, scale = normalising.inputs, [], 1.0
    if adding := maker(scores, "add"):
        scores, *bias = sorted(adding.inputs, key=lambda var: not maker(var, "matmul", "multiply", "divide"))
    if scaling := maker(scores, "multiply", "divide"):
        divides = scaling.primitive.name == "divide"
        scores, number = scaling.inputs[:: 1 if divides or scaling.inputs[0].node else -1]
        if number.constant is None or number.constant.size != 1:
            return None
        if not 1 / LARGEST_SCALE < abs(number.constant.item()) < LARGEST_SCALE:
            return None
        scale = number.constant.item() ** (-1 if divides else 1)
    if not (first := maker(scores, "matmul")) or first.params:
        return None
    widths, keys = (first.inputs[0].shape[-1], v.shape[-1]), hint(weights.shape[-1])
    fits = is_static(widths) and all(0 < width <= WIDEST_HEAD and not width % 4 for width in widths)
    is_worthwhile = FEWEST_KEYS <= keys <= MOST_KEYS and hint(weights.size) >= FEWEST_QUERIES * keys
    inputs = (*first.inputs, v, *bias)
    return Node(attention, inputs, last.outputs, {"scale": scale}, last.origin) if fits and is_worthwhile else None


@kernels.register(("webgpu", attention.name))
def lower_attention(lowering: Lowering, group: Group, *operands: View, scale: float) -> None:
    out, batch = lowering.result(group), group.shape[:-2]
    q, k, v = (view.broadcast((*batch, *view.shape[-2:])) for view in operands[:3])
    bias = operands[3].broadcast((*batch, q.shape[-2], k.shape[-1])) if operands[3:] else None
    k = k.transposed((*range(len(batch)), len(batch) + 1, len(batch)))
    lowering.steps.append(Launch(run_attention, (q, k, v, bias, out, scale), [out.buffer]))
