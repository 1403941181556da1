"""From a GraphDef's messages to nodes. A call is replaced by its function's nodes, and If and While get bodies."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from secant.interop.formats.tensorflow.nodes import (
    MOST_NESTING,
    Body,
    Node,
    Nodes,
    canonical,
    needed,
    origin,
    value_name,
)
from secant.interop.formats.tensorflow.ports import PORTS
from secant.interop.formats.tensorflow.tensors import Decoder, type_name

MOST_NODES = 500_000  # that calls may add. A few functions that each call the next twice would make billions

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
LOOPS = ("While", "StatelessWhile")
BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
BY_REFERENCE = ("RefEnter", "RefExit", "RefMerge", "RefNextIteration", "RefSwitch", "RefIdentity")


class Expander:
    """Expands one GraphDef. Every node that it makes has a name of its own, such as "call/inner/Relu"."""

    def __init__(self, graph: Any, decoder: Decoder) -> None:
        self._decoder = decoder
        self._functions = {function.signature.name: function for function in graph.library.function}
        self._first_names: dict[tuple[str, str], str] = {}
        self.written = self._nodes(graph.node, in_function=False)
        self._taken = dict.fromkeys(self.written, 0)  # with how often each was asked for again

    def expand(self, roots: Iterable[str], fed: Collection[str] = ()) -> Nodes:
        """The part of the graph that the roots need."""
        expanded: Nodes = {}
        for node in needed(self.written, roots, fed).values():
            copy = replace(node, inputs=[*node.inputs], after=[*node.after], attributes={**node.attributes})
            self._add(copy, expanded, 0)
        return expanded

    def fresh(self, wanted: str) -> str:
        if len(self._taken) > len(self.written) + MOST_NODES:
            raise ValueError(f"its functions expand to more than {MOST_NODES:,} nodes")
        name = wanted
        while name in self._taken:
            self._taken[wanted] += 1
            name = f"{wanted}_{self._taken[wanted]}"
        self._taken[name] = 0
        return name

    def _nodes(self, protos: Iterable[Any], in_function: bool) -> Nodes:
        nodes: Nodes = {}
        for proto in protos:
            if proto.name in nodes or not proto.name or ":" in proto.name:
                raise ValueError(f"the name {proto.name!r} does not identify one node")
            op = proto.op.removeprefix("Ref") if proto.op in BY_REFERENCE else proto.op
            inputs = [name if in_function else canonical(name) for name in proto.input if name[:1] != "^"]
            after = [name[1:] for name in proto.input if name[:1] == "^"]
            if op == "Const":  # which is decoded only if it is needed
                attributes = {"proto": proto, "stored_as": proto.name}
            else:
                names = sorted(name for name in proto.attr if name[:1] != "_")
                attributes = {name: self._decoder.attribute(proto.attr[name]) for name in names}
            nodes[proto.name] = Node(proto.name, op, inputs, after, attributes)
        for name in nodes.keys() & {name for node in nodes.values() for name in node.after}:
            nodes[name].is_awaited = True
        return nodes

    def _add(self, node: Node, nodes: Nodes, depth: int) -> None:
        if node.op in CALLS or node.op in self._functions:
            self._inline(node, nodes, depth)
        elif node.op in LOOPS:
            self._loop(node, nodes, depth)
        elif node.op in BRANCHES:
            self._branches(node, depth)
        nodes[node.name] = node

    def _inline(self, call: Node, nodes: Nodes, depth: int) -> None:
        body = self._body(call.attributes["f"] if call.op in CALLS else call.op, call.name, call.inputs, depth)
        start = Node(self.fresh(f"{call.name}/start"), "NoOp", after=call.earlier)
        for node in body.nodes.values():
            node.after.append(start.name)
        nodes |= {start.name: start, **body.nodes}
        call.op, call.inputs, call.after, call.attributes = "IdentityN", body.outputs, [start.name, *body.nodes], {}

    def _branches(self, node: Node, depth: int) -> None:
        def branch(function: str, role: str) -> Body:
            return self._body(function, f"{node.name}/{role}", node.inputs[1:], depth)

        if "branches" in node.attributes:
            node.enclose({"branches": tuple(branch(f, str(n)) for n, f in enumerate(node.attributes["branches"]))})
        else:
            node.enclose({f"{r}_branch": branch(node.attributes[f"{r}_branch"], r) for r in ("then", "else")})
        node.inputs, node.attributes = node.inputs[:1], {}

    def _loop(self, node: Node, nodes: Nodes, depth: int) -> None:
        """What no iteration changes is read from outside, so that a weight stays a weight and a constant a constant."""
        changing = self._changing(self._function(node.attributes["body"]))
        loop = Node(self.fresh(f"{node.name}/loop"), node.op, [node.inputs[i] for i in changing], node.after)
        bodies = {}
        for role in ("cond", "body"):
            state = {index: self.fresh(f"{node.name}/{role}/input_{index}") for index in changing}
            arguments = [state.get(index, value) for index, value in enumerate(node.inputs)]
            bodies[role] = self._body(node.attributes[role], f"{node.name}/{role}", arguments, depth)
            bodies[role].inputs = list(state.values())
        bodies["body"].outputs = [bodies["body"].outputs[index] for index in changing]
        loop.enclose(bodies)
        nodes[loop.name] = loop
        results = {index: value_name(loop.name, position) for position, index in enumerate(changing)}
        node.op, node.after, node.attributes = "IdentityN", [loop.name], {}
        node.inputs = [results.get(index, value) for index, value in enumerate(node.inputs)]

    def _changing(self, step: Any) -> list[int]:
        copies = {n.name: Node(n.name, n.op, list(n.input)) for n in step.node_def if n.op == "Identity"}
        pairs = zip(step.signature.input_arg, step.signature.output_arg, strict=True)
        return [
            index
            for index, (given, result) in enumerate(pairs)
            if type_name(given.type) != "resource" and origin(step.ret[result.name], copies) != given.name
        ]

    def _function(self, name: str) -> Any:
        if name not in self._functions:
            raise ValueError(f"it calls the function {name!r}, which its library lacks")
        return self._functions[name]

    def _body(self, name: str, scope: str, arguments: Sequence[str], depth: int) -> Body:
        """A copy of a function, whose nodes read the arguments directly."""
        function = self._function(name)
        if depth >= MOST_NESTING:
            raise ValueError(f"the function {name!r} calls itself, or calls nest more than {MOST_NESTING} deep")
        parameters = [argument.name for argument in function.signature.input_arg]
        if len(parameters) != len(arguments):
            raise ValueError(f"the function {name!r} takes {len(parameters)} inputs, but is given {len(arguments)}")
        bound, written = dict(zip(parameters, arguments)), self._nodes(function.node_def, in_function=True)
        names = {inner: self.fresh(f"{scope}/{inner}") for inner in written}
        first_ports: dict[str, str] = {}

        def value(reference: str) -> str:
            if reference in bound:
                return bound[reference]
            inner, *rest = reference.split(":")
            if inner not in names:
                raise ValueError(f"the function {name!r} reads {reference!r}, which nothing defines")
            index = int(rest.pop()) if rest and rest[-1].isdigit() else 0
            if rest and (outputs := self._ports(written[inner].op, written[inner].attributes)):
                index += outputs.index(rest[0])
            elif rest and first_ports.setdefault(inner, rest[0]) != rest[0]:
                written[inner].attributes["outputs of an unknown order"] = True  # which no op accepts
            return value_name(names[inner], index)

        outputs = [value(function.ret[result.name]) for result in function.signature.output_arg]
        for node in written.values():
            node.inputs = [value(reference) for reference in node.inputs]
        nodes: Nodes = {}
        for inner, node in written.items():
            node.name, node.after = names[inner], [names[other] for other in node.after if other not in bound]
            if node.op == "Const":  # one stored tensor is one weight, however often its function is called
                node.attributes["stored_as"] = self._first_names.setdefault((name, inner), node.name)
            elif node.op == "Enter":
                node.attributes["frame_name"] = f"{scope}/{node.attributes['frame_name']}"
            self._add(node, nodes, depth + 1)
        return Body([], outputs, nodes)

    def _ports(self, op: str, attributes: dict[str, Any]) -> list[str]:
        if op == "RaggedGather":  # a list of outputs, and then one more
            return ["output_nested_splits"] * min(attributes["OUTPUT_RAGGED_RANK"], 64) + ["output_dense_values"]
        if op in self._functions:
            return [result.name for result in self._functions[op].signature.output_arg]
        return PORTS.get(op, [])
