"""Which of a model's outputs are a softmax's, so that a loss that takes logits can say where to cut the model."""

from secant.interop.graph.op_table import Use
from secant.interop.graph.source import SourceGraph, SourceNode


def logits_of_outputs(graph: SourceGraph) -> dict[str, str]:
    """For each output that holds a softmax's probabilities, the value that the softmax takes."""
    dialect, found = graph.dialect, {}
    if not any(node.op in dialect.roles.softmaxes for node in graph.nodes):
        return {}
    for output in graph.outputs:
        node = graph.makers.get(output)
        while node and node.op not in dialect.roles.softmaxes:
            node = graph.makers.get(_carried_input(graph, node))
        if node:
            found[output] = dialect.logits(graph, output, node) if dialect.logits else node.inputs[0]
    return found


def _carried_input(graph: SourceGraph, node: SourceNode) -> str:
    """The input whose numbers are the node's result, or "" if there is none."""
    if node.op in graph.dialect.roles.reshapes:
        return node.inputs[0]
    uses = op.uses(node) if (op := graph.dialect.find(node)) else ()
    return next((name for name, use in uses if use is Use.CARRIED), "")
