"""Which nodes Ctrl-C may interrupt. After its first write to state, a program has to run to its end.

A short program writes each weight as soon as its gradient is known, which is quickest. A long one does its heavy work
first, at the price of keeping those gradients in memory.
"""

import math

from secant.base.sizes import hint, hints
from secant.composites.attention import Options
from secant.core.graph import Graph, Node, Var

# Work is counted in multiply-adds, for the sizes at which the graph was traced.
LONG_PROGRAM = 1 << 36  # most of a second on two cores
NEGLIGIBLE_STATE = 1 << 20  # with so much work for each element of the state, writing that last costs nothing
HEAVY_NODE = 1 << 24
ELEMENT_WORK = 16  # of an op that is no matmul or convolution
SMALL_K = 1024  # with a smaller K, storing a matmul's result would cost a good part of computing it


def heavy_nodes(graph: Graph) -> set[Node]:
    """The expensive nodes that must run before any state is written, so that they can be interrupted."""
    if not graph.updates:
        return set()
    work = {node: _work(node) for node in graph.nodes if node.primitive.family != "view"}
    state = sum(_size(graph.outputs[place]) for place in graph.updates)
    if sum(work.values()) < min(LONG_PROGRAM, NEGLIGIBLE_STATE * state):
        return set()
    new_state = updating_values(graph)

    def is_part_of_update(node: Node) -> bool:
        return (
            not new_state.isdisjoint(node.outputs) and node.primitive.family != "reduction" and _k_size(node) < SMALL_K
        )

    return {node for node, amount in work.items() if amount >= HEAVY_NODE and not is_part_of_update(node)}


def updating_values(graph: Graph) -> set[Var]:
    """The new state, and what it is made from element by element, back to the matmuls and reductions."""
    found = {graph.outputs[place] for place in graph.updates}
    for node in reversed(graph.nodes):
        if node.primitive.family in ("elementwise", "view") and not found.isdisjoint(node.outputs):
            found.update(node.inputs)
        elif node.primitive.name == "scatter" and node.outputs[0] in found:
            found.add(node.inputs[0])
    return found


def _size(var: Var) -> int:
    return math.prod(hints(var.shape))


def _work(node: Node) -> int:
    counted = node.inputs if node.primitive.family == "reduction" else node.outputs
    counted = node.inputs[1:] if node.primitive.name == "dynamic_update_slice" else counted
    return sum(map(_size, counted)) * max(_k_size(node), ELEMENT_WORK)


def _k_size(node: Node) -> int:
    """How many multiply-adds go into an element of the result."""
    if isinstance(options := node.params.get("options"), Options):  # attention, or its backward pass
        return 2 * hint(options.named(node.inputs[-len(options.given) :]).key.shape[2])
    if node.primitive.family != "product":
        return 1
    left, right, *_ = node.inputs
    is_convolution = "geometry" in node.params  # its right operand is the filters, or else the result's gradient
    return math.prod(hints(right.shape[:-1])) if is_convolution else hint(left.shape[-1])
