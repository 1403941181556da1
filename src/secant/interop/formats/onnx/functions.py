"""A model's own functions, written out in place of each call."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from secant.base.errors import ModelError
from secant.interop.formats.onnx.schema import AttributeProto, FunctionProto, GraphProto, NodeProto

DEEPEST_CALL = 64
MOST_NODES = 1_000_000  # from all the calls together


class Inliner:
    def __init__(self, functions: Iterable[FunctionProto], label: str) -> None:
        self._functions = {(f.domain, f.name, f.overload): f for f in functions}
        self._label, self._calls, self._room = label, itertools.count(), MOST_NODES
        self._sizes: dict[tuple[str, str, str], int] = {}

    def expanded(self, nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
        for node in nodes:
            if _key(node) in self._functions:
                self._room -= self._size(node, depth=0)
                if self._room < 0:
                    raise ModelError(f"the functions of {self._label} expand to more than {MOST_NODES:,} nodes.")
            yield from self._written_out(node)

    def _size(self, node: NodeProto, depth: int) -> int:
        """How many nodes this one becomes, counted before any is made."""
        inside = [inner for attribute in node.attribute for inner in attribute.g.node]
        key = _key(node)
        if key in self._functions and key not in self._sizes:
            if depth >= DEEPEST_CALL:
                raise ModelError(f"the functions of {self._label} call themselves, or nest over {DEEPEST_CALL} deep.")
            self._sizes[key] = 1 + sum(self._size(inner, depth + 1) for inner in self._functions[key].node)
        return self._sizes.get(key, 1) + sum(self._size(inner, depth + 1) for inner in inside)

    def _written_out(self, call: NodeProto) -> Iterator[NodeProto]:
        function = self._functions.get(_key(call))
        if function is None:
            yield call
            return
        prefix = f"{call.name or function.name!s}#{next(self._calls)}/"
        names = dict(zip(function.input, itertools.chain(call.input, itertools.repeat("")))) | {"": ""}
        attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}

        def renamed(name: str) -> str:
            return names.get(name, f"{prefix}{name}")

        for node in function.node:
            copy = NodeProto()
            copy.CopyFrom(node)
            _rewrite(copy, renamed, attributes)
            copy.name = f"{prefix}{node.name or node.op_type}"
            yield from self._written_out(copy)
        for own, outer in zip(function.output, call.output):
            if outer:
                yield NodeProto(op_type="Identity", input=[renamed(own)], output=[outer])


def _key(node: NodeProto) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def _rewrite(node: NodeProto, renamed: Callable[[str], str], given: dict[str, AttributeProto]) -> None:
    """Give a function's node the names and the attributes of one call."""
    node.input[:], node.output[:] = list(map(renamed, node.input)), list(map(renamed, node.output))
    for attribute in list(node.attribute):
        name, reference = attribute.name, attribute.ref_attr_name
        if reference in given:
            attribute.CopyFrom(given[reference])
            attribute.name = name
        elif reference:
            node.attribute.remove(attribute)
        elif attribute.type == AttributeProto.GRAPH:
            _rewrite_graph(attribute.g, renamed, given)


def _rewrite_graph(graph: GraphProto, renamed: Callable[[str], str], given: dict[str, AttributeProto]) -> None:
    named: Sequence = (*graph.input, *graph.output, *graph.value_info, *graph.initializer)
    for item in named:
        item.name = renamed(item.name)
    for node in graph.node:
        _rewrite(node, renamed, given)
