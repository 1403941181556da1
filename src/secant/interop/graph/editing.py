"""Making an edited copy of a source graph and its subgraphs, and following a weight to where it is used."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from secant.base.trees import map_leaves
from secant.interop.graph.op_table import Use
from secant.interop.graph.source import SourceGraph, SourceNode


def edited(graph: SourceGraph, edit: Callable[[SourceGraph], SourceGraph]) -> SourceGraph:
    """With `edit(part)` in place of the graph and of each subgraph. It is the same object if nothing was changed."""
    done: dict[SourceGraph, SourceGraph] = {}  # a subgraph that several nodes share stays one

    def converted(part: Any) -> Any:
        if not isinstance(part, SourceGraph):
            return part
        if part not in done:
            done[part] = new = edit(part)
            if any(converted(inner) is not inner for node in new.nodes for inner in node.subgraphs):
                done[part] = replace(new, nodes=tuple(map(relinked, new.nodes)))
        return done[part]

    def relinked(node: SourceNode) -> SourceNode:
        return replace(node, attributes=map_leaves(converted, node.attributes)) if node.subgraphs else node

    result = converted(graph)
    done.clear()  # the functions above form a cycle, which would hold on to the old graphs
    return result


def with_input(node: SourceNode, position: int, name: str) -> SourceNode:
    return replace(node, inputs=(*node.inputs[:position], name, *node.inputs[position + 1 :]))


class Reading(NamedTuple):
    """One use of a weight: an input of a node, which it reaches through the nodes of `path`."""

    part: SourceGraph
    node: SourceNode
    position: int
    use: Use
    path: tuple[SourceNode, ...]


class Readers:
    """Who reads each value of a graph, in its subgraphs too."""

    def __init__(self, graph: SourceGraph) -> None:
        self._direct: dict[SourceGraph, dict[str, list[Reading]]] = {}
        for part in graph.all_graphs():
            direct = self._direct[part] = defaultdict(list)
            for node in part.nodes:
                for position, (name, use) in enumerate(op.uses(node) if (op := graph.dialect.find(node)) else ()):
                    direct[name].append(Reading(part, node, position, use, ()))
        self._inner = {part: [inner for node in part.nodes for inner in node.subgraphs] for part in self._direct}

    def _scope(self, part: SourceGraph, name: str) -> list[SourceGraph]:
        """The graphs in which a value of this one is seen."""
        parts = [part]
        for outer in parts:
            parts += [inner for inner in self._inner[outer] if name in inner.captured and inner not in parts]
        return parts

    def direct(self, part: SourceGraph, name: str) -> list[Reading]:
        return [reading for seeing in self._scope(part, name) for reading in self._direct[seeing].get(name, ())]

    def is_output(self, part: SourceGraph, name: str) -> bool:
        return any(name in seeing.outputs for seeing in self._scope(part, name))

    def final(self, part: SourceGraph, name: str, through: Collection[str] = ()) -> Iterator[Reading]:
        """The uses behind casts, slices and reshapes, and behind the ops `through` if it is their first input."""
        pending = self.direct(part, name)
        for reading in pending:
            if reading.use is Use.CARRIED or (reading.node.op in through and not reading.position):
                path = (*reading.path, reading.node)
                for output in filter(None, reading.node.outputs):
                    pending += [onward._replace(path=path) for onward in self.direct(reading.part, output)]
            elif reading.use is not Use.MEASURED:
                yield reading
