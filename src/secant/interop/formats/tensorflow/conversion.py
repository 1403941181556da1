"""From expanded nodes to a source graph: control inputs become an order, and a signature's keys become names."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from google.protobuf import json_format

from secant.base.errors import ModelError
from secant.interop.formats.tensorflow import schema
from secant.interop.formats.tensorflow.assertions import Waits, simplify_assertions
from secant.interop.formats.tensorflow.dialect import DIALECT
from secant.interop.formats.tensorflow.frames import structured
from secant.interop.formats.tensorflow.functions import Expander
from secant.interop.formats.tensorflow.nodes import (
    HANDING_ON,
    TABLES,
    VARIABLES,
    Body,
    Node,
    Nodes,
    ancestors,
    everywhere,
    in_order,
    maker,
    needed,
    origin,
    port,
    value_name,
)
from secant.interop.formats.tensorflow.ops import TABLE
from secant.interop.formats.tensorflow.ops.common import IMPLIED_ATTRIBUTES, RESULT_TYPES, is_text
from secant.interop.formats.tensorflow.ports import PORTS
from secant.interop.formats.tensorflow.tensors import Decoder
from secant.interop.graph.source import SourceGraph, SourceNode
from secant.transforms.spec import Spec

MOST_OUTPUTS = 10_000  # of one node

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")

# The ops whose first input is a variable or a table. Unsupported ones match too, so that none is silently left out.
READS_STATE = re.compile(r"ReadVariableOp|ResourceGather(Nd)?|VariableShape|VarIsInitializedOp|LookupTable.*")
WRITES_STATE = re.compile(
    r"Assign.*|Resource(?!Gather).*|(Sparse)?Apply.*|Scatter(Nd)?(Update|Add|Sub|Mul|Div|Min|Max)|CountUpTo"
    r"|StridedSliceAssign|LookupTable(Insert|Remove|Import).*|InitializeTable.*"
)
SEED = re.compile(r"(.*/)?seed_generator_state(_\d+)?")  # the name that Keras gives a generator's variable


class Conversion:
    """The part of a GraphDef that some values need.

    `stored` gives the content of a variable or a table, or else says in words what it is. `fed` are values that the
    caller supplies, whatever makes them.
    """

    def __init__(
        self,
        expander: Expander,
        decoder: Decoder,
        roots: Iterable[str],
        stored: Callable[[Node], Any],
        fed: Mapping[str, Spec | str] | None = None,
    ) -> None:
        self._decoder, self._stored, self._fed, self._fresh = decoder, stored, dict(fed or {}), expander.fresh
        self._index = expanded = expander.expand(roots, self._fed)
        for value in self._fed:
            if not port(value) or maker(value) not in expanded:
                expanded[maker(value)] = Node(maker(value), "NoOp")
        self._contents: dict[str, Any] = {}
        self.nodes = structured(expanded, expander.fresh, self._truth)
        for node in list(everywhere(expanded)):
            for body in node.all_bodies:
                body.nodes = structured(body.nodes, expander.fresh, self._truth)
        self._index = {node.name: node for node in everywhere(self.nodes)}
        simplify_assertions(self._index, self._text, self.writes)
        self._output_counts: dict[str, int] = defaultdict(lambda: 1)
        self._names: dict[str, str] = {}
        self._file = ""

    def source(self, value: str) -> Node:
        """The node that a value comes from, past those that only hand it on."""
        name = maker(origin(value, self._index, HANDING_ON))
        return self._index.get(name) or Node(name, "")

    def writes(self, node: Node) -> bool:
        """Whether the node changes a variable or a table. Freezing leaves some that would assign to a constant."""
        inside = everywhere({node.name: node})
        return any(WRITES_STATE.fullmatch(n.op) and n.inputs and self.source(n.inputs[0]).op != "Const" for n in inside)

    def graph(self, file: str, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> SourceGraph:
        """`inputs` and `outputs` map the names that the model shows to values."""
        for node in self._index.values():
            self._count(*node.inputs, *(value for body in node.all_bodies for value in body.outputs))
        self._count(*outputs.values())
        self._file = file
        writers = self._writers(self._without_idle_seeds(needed(self.nodes, outputs.values(), self._fed), outputs))
        keys = {key for key, value in [*inputs.items(), *outputs.items()] if key != value or writers}
        self._names = {key: f"{key}:0" for key in keys if ":" not in key} | {v: key for key, v in inputs.items()}
        ends = {self._fresh(key) if key in inputs and inputs[key] != v else key: v for key, v in outputs.items()}
        nodes, waits = self._nodes(self.nodes)
        copied = {key: v for key, v in ends.items() if key != self._name(v) and key not in inputs}
        nodes += [waits.added(self._copy(v, key, writers), maker(v)) for key, v in copied.items()]
        used = {*inputs, *ends, *(name for node in nodes for name in node.reads)}  # freezing leaves stray placeholders
        declared = {name: spec for value, spec in self._fed.items() if (name := self._name(value)) in used}
        contents = {self._name(name): content for name, content in self._contents.items()} | declared
        graph = SourceGraph(
            dialect=DIALECT,
            file=file,
            inputs=(*inputs, *(name for name in declared if name not in inputs)),
            outputs=tuple(ends),
            nodes=tuple(nodes),
            constants={name: x for name, x in contents.items() if not isinstance(x, str | Spec)},
            declared={name: spec for name, spec in declared.items() if isinstance(spec, Spec)},
            unreadable={name: kind for name, kind in contents.items() if isinstance(kind, str)},
            defaults=_defaults(nodes),
        )
        if undefined := graph.captured:
            raise ValueError(f"the value {undefined[0]!r} is not defined where it is read")
        defined = set(graph.names)
        aliases = {f"{name}:0": name for name in defined if ":" not in name}
        for value, key in self._names.items():
            aliases |= {value: key, f"{value}:0": key} if key in defined else {}
        return replace(graph, aliases={other: name for other, name in aliases.items() if other not in defined})

    def _truth(self, predicate: str) -> bool | None:
        node = self._index.get(predicate)
        return bool(np.all(self._constant(node))) if node and node.op == "Const" else None

    def _text(self, value: str) -> str | None:
        node = self.source(value)
        content: Any = self._constant(node) if node.op == "Const" else None
        return content.item() if is_text(content) and content.size == 1 else None

    def _constant(self, node: Node) -> Any:
        name = node.attributes["stored_as"]
        if name not in self._contents:
            self._contents[name] = self._decoder.constant(node.attributes["proto"])
        return self._contents[name]

    def _count(self, *values: str) -> None:
        for value in values:
            if port(value) > MOST_OUTPUTS:
                raise ValueError(f"it reads {value!r}, but a node may have {MOST_OUTPUTS:,} outputs at most")
            self._output_counts[maker(value)] = max(self._output_counts[maker(value)], port(value) + 1)

    def _name(self, value: str) -> str:
        return self._names.get(value, value)

    def _writers(self, nodes: Nodes) -> list[str]:
        return [self._name(name) for name, node in nodes.items() if self.writes(node)]

    def _without_idle_seeds(self, nodes: Nodes, outputs: Mapping[str, str]) -> Nodes:
        """Keras' recurrent layers draw dropout masks outside training too. Such a generator need not be advanced."""
        variables = {name: self.source(n.inputs[0]).name for name, n in nodes.items() if n.op == "AssignVariableOp"}
        seeds = {name: variable for name, variable in variables.items() if SEED.fullmatch(variable)}
        if not seeds:
            return nodes

        def read_by(name: str) -> list[str]:
            inside = list(everywhere({name: nodes[name]})) if name in nodes else []
            values = [value for node in inside for value in node.inputs]
            values += [value for node in inside for body in node.all_bodies for value in body.outputs]
            return [maker(origin(value, self._index)) for value in values]

        roots = [maker(origin(value, self._index)) for value in outputs.values()]
        roots += [name for name, node in nodes.items() if name not in seeds and self.writes(node)]
        read = ancestors(roots, read_by)
        return {name: node for name, node in nodes.items() if name not in seeds or seeds[name] in read}

    def _copy(self, value: str, name: str, writers: Sequence[str] = ()) -> SourceNode:
        """A value under another name. Reading the results of `writers` keeps them from being pruned."""
        return SourceNode(name, "IdentityN" if writers else "Identity", 1, (self._name(value), *writers), (name,), {})

    def _nodes(self, nodes: Nodes) -> tuple[list[SourceNode], Waits]:
        waits = Waits(nodes, self._name)
        return [waits.added(new, node.name) for node in in_order(nodes) for new in self._converted(node)], waits

    def _converted(self, node: Node) -> list[SourceNode]:
        name = node.name
        if node.op == "NoOp":
            return []
        if node.op in PLACEHOLDERS:
            self._fed[name] = spec_of(name, node.attributes["dtype"], node.attributes.get("shape"))
            return []
        if node.op in VARIABLES | TABLES:
            self._contents[name] = self._stored(node)
            return []
        if node.op == "Const":
            self._constant(node)
            first = node.attributes["stored_as"]
            return [] if first == name else [self._copy(first, self._name(name))]
        if node.op == "IdentityN":  # one node for each, so that those that nobody reads are pruned
            copies = {value_name(name, index): value for index, value in enumerate(node.inputs)}
            return [self._copy(value, self._name(copy)) for copy, value in copies.items() if copy not in self._fed]
        inputs = list(node.inputs)
        if inputs and (READS_STATE.fullmatch(node.op) or WRITES_STATE.fullmatch(node.op)):
            inputs[0] = held.name if (held := self.source(inputs[0])).op in VARIABLES | TABLES else inputs[0]
        implied = IMPLIED_ATTRIBUTES - {RESULT_TYPES.get(node.op)}
        attributes = {key: value for key, value in node.attributes.items() if key not in implied}
        for key, body in node.bodies.items():
            attributes[key] = tuple(map(self._subgraph, body)) if isinstance(body, tuple) else self._subgraph(body)
        results = (value_name(name, index) for index in range(self._output_count(node)))
        outputs = tuple("" if value in self._fed else self._name(value) for value in results)
        return [SourceNode(name, node.op, 1, tuple(map(self._name, inputs)), outputs, attributes)]

    def _output_count(self, node: Node) -> int:
        """Files do not say. It covers those that are read, and others if the op is known to give them."""
        known = min(len(PORTS.get(node.op, ())), TABLE[node.op][-1].outputs or 0) if node.op in TABLE else 0
        if node.op in ("Split", "SplitV", "Unpack"):
            known = min(node.attributes.get("num_split") or node.attributes.get("num", 0), MOST_OUTPUTS)
        return max(self._output_counts[node.name], known)

    def _subgraph(self, body: Body) -> SourceGraph:
        (nodes, waits), writers = self._nodes(body.nodes), self._writers(body.nodes)
        results = body.outputs
        if not results:  # a branch that only assigns or checks still gives something to wait for
            results = [self._fresh("done")]
            self._contents[results[0]] = np.array(True)
        ends = [self._copy(v, self._fresh("result"), () if n else writers) for n, v in enumerate(results)]
        ends[0] = waits.added(ends[0], *body.nodes)
        inputs, outputs = tuple(map(self._name, body.inputs)), tuple(end.name for end in ends)
        return SourceGraph(DIALECT, self._file, inputs, outputs, (*nodes, *ends), {}, {}).between(inputs, outputs)


def node_from_json(described: Any) -> SourceNode:
    """A lone node, which another format holds as the JSON of its protobuf message."""
    try:
        proto = json_format.Parse(json.dumps(described), schema.new("Node"), ignore_unknown_fields=True)
    except json_format.ParseError as error:
        raise ModelError(f"its node is damaged ({error}).") from error
    implied, decoder = IMPLIED_ATTRIBUTES - {RESULT_TYPES.get(proto.op)}, Decoder()
    attributes = {key: decoder.attribute(x) for key, x in proto.attr.items() if key not in implied and key[0] != "_"}
    return SourceNode(proto.name, proto.op, 1, tuple(proto.input), (proto.name,), attributes)


def _defaults(nodes: Iterable[SourceNode]) -> dict[str, Spec]:
    optional = {node.outputs[0]: node.attributes for node in nodes if node.op == "PlaceholderWithDefault"}
    specs = {name: spec_of(name, given.get("dtype", ""), given.get("shape")) for name, given in optional.items()}
    return {name: spec for name, spec in specs.items() if isinstance(spec, Spec)}


def spec_of(name: str, dtype: Any, shape: tuple[int, ...] | None) -> Spec | str:
    """An input's Spec, or the name of its type if secant has none such."""
    if isinstance(dtype, str):
        return dtype
    return Spec(None if shape is None else [n if n >= 0 else f"{name}_{axis}" for axis, n in enumerate(shape)], dtype)
