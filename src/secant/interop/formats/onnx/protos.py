"""Walking and editing the graphs of an ONNX file as protocol buffers."""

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


def rename(graph: GraphProto, renamed: Callable[[str], str]) -> None:
    """Rename every value, at any depth."""
    for part in all_graphs(graph):
        for item in (*part.input, *part.output, *part.value_info, *part.initializer):
            item.name = renamed(item.name)
        for node in part.node:
            for names in (node.input, node.output):
                names[:] = [name and renamed(name) for name in names]
