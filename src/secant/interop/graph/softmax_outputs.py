"""Which of a model's outputs are a softmax's, so that a loss that takes logits can say where to cut the model."""

from secant.interop.graph.op_table import OpTable, Use, table_of
from secant.interop.graph.source import SourceGraph, SourceNode

SOFTMAXES = ("Softmax", "activations.softmax", "activations.softmax_v2")
PASSING = ("activations.linear", "Flatten", "Reshape", "TimeDistributed")  # besides those whose input is Carried


def logits_of_outputs(graph: SourceGraph) -> dict[str, str]:
    """For each output that holds a softmax's probabilities, the value that the softmax takes."""
    if not any(node.op in SOFTMAXES for node in graph.nodes):
        return {}
    table = table_of(graph.format)
    makers: dict[str | None, SourceNode] = {name: node for node in graph.nodes for name in node.outputs}
    found = {}
    for output in graph.outputs:
        node = makers.get(output)
        while node and node.op not in SOFTMAXES:
            node = makers.get(_handed_on(node, table))
        if node:
            unfolded = f"{makers[output].name}/linear"  # Keras has the logits of a TimeDistributed in their own shape
            is_unfolded = makers[output].op == "TimeDistributed" and unfolded in makers
            found[output] = unfolded if is_unfolded else node.inputs[0]
    return found


def _handed_on(node: SourceNode, table: OpTable) -> str | None:
    """The input whose numbers are the node's result, if there is one."""
    if node.op in PASSING:
        return node.inputs[0]
    uses = op.uses(node) if (op := table.find(node)) else ()
    return next((name for name, use in uses if use is Use.CARRIED), None)
