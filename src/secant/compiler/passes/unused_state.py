"""Dead code in loops: a carried or collected value that nothing reads is dropped, along with the work for it."""

from dataclasses import replace

from secant.core.graph import Graph, Node, Subgraph, Var
from secant.interpreters.loops import while_loop
from secant.interpreters.subgraphs import chosen, cut, either, fixed_point


def without_unused_state(graph: Graph) -> Graph:
    """It edits the graph's nodes, so the graph must be a fresh one."""
    if not any(node.primitive is while_loop for node in graph.nodes):
        return graph
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if node.has_effect or not needed.isdisjoint(node.outputs):
            if node.primitive is while_loop:
                _narrow(node, [var in needed for var in node.outputs], **node.params)
            needed.update(node.inputs)
            kept.append(node)
    return replace(graph, nodes=kept[::-1])


def _narrow(loop: Node, is_read: list[bool], condition: Subgraph, body: Subgraph, fixed: int) -> None:
    def part(graph: Subgraph, outputs: list[Var]) -> Graph:
        return Graph(graph.inputs, graph.nodes, outputs, graph.scope).pruned()

    def inputs_read(carried: list[bool]) -> list[bool]:
        return either(_reads(condition), _reads(part(body, chosen(body.outputs, carried))))

    carried = fixed_point(is_read, lambda now: inputs_read(now)[fixed:])
    constants = cut(inputs_read(carried), fixed)[0]
    flags, step = constants + carried, part(body, chosen(body.outputs, carried))
    loop.inputs, loop.outputs = tuple(chosen(loop.inputs, flags)), tuple(chosen(loop.outputs, carried))
    loop.params = {
        "condition": Subgraph(chosen(condition.inputs, flags), condition.nodes, condition.outputs, condition.scope),
        "body": Subgraph(chosen(body.inputs, flags), step.nodes, step.outputs, body.scope),
        "fixed": sum(constants),
    }


def _reads(graph: Graph) -> list[bool]:
    read = {*graph.outputs, *(var for node in graph.nodes for var in node.inputs)}
    return [var in read for var in graph.inputs]
