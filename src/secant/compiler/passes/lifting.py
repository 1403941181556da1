"""Lifting: attention and norms that a graph spells out op by op, as model files do, become composites.

It runs on each trace before any transform, so gradients get the composites' own rules and kernels too.
"""

from collections.abc import Callable
from dataclasses import replace

from secant.compiler.passes.attention import lifted_attention
from secant.compiler.passes.matching import Matching
from secant.compiler.passes.norms import lifted_norm
from secant.core.graph import Graph, Node, Var
from secant.core.observing import visiting
from secant.core.value import Value
from secant.interpreters.staging import Staging
from secant.primitives.movement import reshape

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
    with Staging(graph.scope, graph.device) as staging:
        matching = Matching(graph, staging)
        for node in visiting(graph.nodes):
            matcher = MATCHERS.get(node.primitive.name)
            if matcher and (result := matcher(matching, var := node.outputs[0])):
                var.node = node = Node(reshape, (staging.var_of(result),), (var,), {"shape": var.shape})
            staging.nodes.append(node)
    return replace(graph, nodes=staging.nodes).pruned()
