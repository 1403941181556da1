"""Lifting: attention and norms that a graph spells out op by op, as model files do, become composites.

It runs on each finished trace, before any transform of that. A `grad` inside a trace differentiates each op as it
comes, so there the same matchers run op by op. Either way gradients get the composites' own rules and kernels.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from secant.compiler.passes.attention import lifted_attention
from secant.compiler.passes.matching import Matching
from secant.compiler.passes.norms import lifted_norm
from secant.core.graph import Graph, Node, Var
from secant.core.observing import visiting
from secant.core.primitive import Primitive
from secant.core.value import Concrete, Value
from secant.interpreters.forward import ForwardMode
from secant.interpreters.staging import LARGEST_FOLDED, Staged, Staging
from secant.primitives.movement import reshape
from secant.primitives.rules import reshape_to

# The op that a pattern ends in -> what computes that op's result another way, if it can.
MATCHERS: dict[str, Callable[[Matching, Var], Value | None]] = {
    "matmul": lifted_attention,
    "multiply": lifted_norm,
    "divide": lifted_norm,
}
NEEDED = frozenset({"softmax", "sqrt", "rsqrt"})  # every pattern has one of these


def lifted(graph: Graph) -> Graph:
    """It takes over the graph's variables, so nothing else may hold the graph."""
    if not any(node.primitive.name in NEEDED for node in graph.nodes):
        return graph
    readers: dict[Var, list[Node | None]] = defaultdict(list, {var: [None] for var in graph.outputs})
    for node in graph.nodes:
        for var in node.inputs:
            readers[var].append(node)
    with Staging(graph.scope, graph.device) as staging:
        matching = Matching(staging, readers)
        for node in visiting(graph.nodes):
            matcher = MATCHERS.get(node.primitive.name)
            if matcher and (result := matcher(matching, var := node.outputs[0])):
                var.node = node = Node(reshape, (staging.var_of(result),), (var,), {"shape": var.shape})
            staging.nodes.append(node)
    return replace(graph, nodes=staging.nodes).pruned()


class LiftingForwardMode(ForwardMode):
    """Forward mode inside a trace. It keeps a graph of the ops on its own values, for the matchers to look back on.

    When a pattern's last op comes, the composite is bound in its place. The earlier ops and their tangents are dropped
    later, unless something else reads them.
    """

    def __init__(self, staging: Staging) -> None:
        super().__init__()
        self._staging, self._matching = staging, Matching(staging)
        self._vars: dict[Value, Var] = {}

    def process(self, primitive: Primitive, operands: Sequence[Value], params: dict[str, Any]) -> Any:
        if primitive.many_results:
            return super().process(primitive, operands, params)
        var = Var(primitive.type_rule(*(x.type for x in operands), **params))
        var.node = Node(primitive, tuple(map(self._var_of, operands)), (var,), params)
        matcher = None if self._staging.rounds_matmuls else MATCHERS.get(primitive.name)
        found = matcher and matcher(self._matching, var)
        result = reshape_to(found, var.shape) if found else super().process(primitive, operands, params)
        if result not in self._vars:  # else a decomposition or a replacement has recorded its own ops
            var.type, self._vars[result], self._matching.values[var] = result.type, var, result
        return result

    def _var_of(self, value: Value) -> Var:
        if value not in self._vars:
            is_staged = isinstance(value, Staged) and value.interpreter is self._staging
            if is_staged or (isinstance(value, Concrete) and value.size <= LARGEST_FOLDED):
                return self._staging.var_of(value)
            self._vars[value] = var = Var(value.type)
            self._matching.values[var] = value
        return self._vars[value]
