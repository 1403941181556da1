"""Which of a model's outputs are a softmax's, so that a loss that takes logits can say where to cut the model."""

from secant.interop.source import SourceGraph
from secant.interop.table import Use, table_of

SOFTMAXES = ("Softmax", "activations.softmax", "activations.softmax_v2")
PASSING = ("activations.linear", "TimeDistributed")  # besides the ops that only cast, slice or reshape


def logits_of_outputs(graph: SourceGraph) -> dict[str, str]:
    """For each output that holds a softmax's probabilities, the value that the softmax takes."""
    if not any(node.op in SOFTMAXES for node in graph.nodes):
        return {}
    table, makers = table_of(graph.format), {name: node for node in graph.nodes for name in node.outputs}
    found = {}
    for output in graph.outputs:
        node = makers.get(output)
        while node and node.op not in SOFTMAXES:
            op = table.find(node)
            carried = [name for name, use in op.uses(node) if use is Use.CARRIED] if op else []
            node = makers.get(node.inputs[0] if node.op in PASSING else carried[0] if carried else None)  # type: ignore[arg-type]
        if node:
            unfolded = f"{makers[output].name}/linear"  # Keras has the logits of a TimeDistributed in their own shape
            found[output] = (
                unfolded if makers[output].op == "TimeDistributed" and unfolded in makers else node.inputs[0]
            )
    return found
