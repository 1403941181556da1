"""Walking and editing the graphs of an ONNX file as protocol buffers."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from onnx import AttributeProto, GraphProto, NodeProto, TensorProto


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH]


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """A graph, and then those inside it. Each may be edited before the next is asked for."""
    pending = [graph]
    while pending:
        yield (graph := pending.pop())
        pending += [inner for node in graph.node for inner in subgraphs(node)]


def all_tensors(graph: GraphProto) -> Iterator[TensorProto]:
    for part in all_graphs(graph):
        yield from part.initializer
        yield from (attribute.t for node in part.node for attribute in node.attribute if attribute.HasField("t"))


def refill(field: Any, items: Iterable[Any]) -> None:
    """Set a repeated field of messages, perhaps to some of its own."""
    items = list(items)
    del field[:]
    field.extend(items)


def sole_readers(graph: GraphProto) -> dict[str, NodeProto]:
    """The node that reads a value, for each value that is used just once, and is no output."""
    uses = Counter(name for part in all_graphs(graph) for node in part.node for name in node.input)
    uses.update(info.name for part in all_graphs(graph) for info in part.output)
    return {name: node for node in graph.node for name in node.input if uses[name] == 1}


def prune(graph: GraphProto) -> set[str]:
    """Drop the nodes and initializers that no output needs, at any depth. Gives the names that are needed."""
    needed, nodes = {info.name for info in graph.output}, []
    for node in reversed(graph.node):
        if not needed.isdisjoint(filter(None, node.output)):
            nodes.append(node)
            needed.update(node.input, *map(prune, subgraphs(node)))
    unused = {tensor.name for tensor in graph.initializer} - needed
    refill(graph.node, reversed(nodes))
    for field in (graph.initializer, graph.input):  # old files list their weights as inputs too
        refill(field, [item for item in field if item.name not in unused])
    return needed


def rename(graph: GraphProto, renamed: Callable[[str], str]) -> None:
    """Rename every value, at any depth."""
    for part in all_graphs(graph):
        for item in (*part.input, *part.output, *part.value_info, *part.initializer):
            item.name = renamed(item.name)
        for node in part.node:
            for names in (node.input, node.output):
                names[:] = [name and renamed(name) for name in names]
