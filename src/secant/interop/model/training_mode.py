"""What `model.train()` makes of a source graph: batch norms use the batch's statistics, and dropout drops."""

from dataclasses import replace

from secant.base.errors import UnsupportedError
from secant.interop.graph.editing import Readers, edited, with_input
from secant.interop.graph.op_table import LEARNING, Use
from secant.interop.graph.source import SourceGraph, SourceNode
from secant.tensor import Buffer


def in_training(graph: SourceGraph) -> SourceGraph:
    cells = _running_statistics(graph)

    def switched(part: SourceGraph, node: SourceNode) -> SourceNode:
        op = graph.dialect.find(node)
        if op is None or not op.learns:
            return node
        for position in range(len(node.inputs)):  # it writes to the cell itself, not to a copy that was read from it
            if name := cells.get((part, node.outputs, position)):
                node = with_input(node, position, name)
        return replace(node, attributes=node.attributes | {LEARNING: True})

    def edit(part: SourceGraph) -> SourceGraph:
        nodes = tuple(switched(part, node) for node in part.nodes)
        return part if all(new is old for new, old in zip(nodes, part.nodes)) else replace(part, nodes=nodes)

    learning = edited(graph, edit)
    return graph.dialect.for_training(learning) if graph.dialect.for_training else learning


def _running_statistics(graph: SourceGraph) -> dict[tuple[SourceGraph, tuple[str, ...], int], str]:
    """For each input of a node that takes a running statistic, the weight that holds it."""
    readers, cells = Readers(graph), {}
    for part in graph.all_graphs():
        for name, weight in part.weights.items():
            uses = list(readers.final(part, name))
            for reading in (reading for reading in uses if reading.use is Use.STATISTIC):
                is_shared = len(uses) > 1 and name not in part.trainable  # a layer that is called twice may share one
                if is_shared or not isinstance(weight, Buffer):
                    raise UnsupportedError(
                        f"train: in {graph.file}, {reading.node} cannot update its running statistic {name!r}, which "
                        "also serves as another weight. Fine-tune the model in eval mode."
                    )
                cells[reading.part, reading.node.outputs, reading.position] = name
    return cells
