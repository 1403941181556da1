"""The source graph: a model file's contents as plain data, the same for every format."""

from __future__ import annotations

import functools
import heapq
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from secant.base.errors import ArgumentError, ModelError
from secant.interop.graph.dialect import Dialect
from secant.interop.graph.template import Template
from secant.nn.provenance import Provenance
from secant.tensor import Tensor
from secant.transforms.spec import Spec


def as_json(metadata: Any) -> str:
    """Users put arrays and other objects among a model's metadata too."""
    return json.dumps(metadata, separators=(",", ":"), default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x))


@dataclass(frozen=True)
class SourceNode:
    """One op of the file. An empty name stands for an optional input or output that is left out."""

    name: str
    op: str
    version: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]  # numbers, text, arrays, SourceGraphs, and tuples of those
    after: tuple[str, ...] = ()  # the results of checks that run first, although the node reads none of them

    @functools.cached_property
    def subgraphs(self) -> list[SourceGraph]:
        groups = (attribute if isinstance(attribute, tuple) else (attribute,) for attribute in self.attributes.values())
        return [item for group in groups for item in group if isinstance(item, SourceGraph)]

    @functools.cached_property
    def reads(self) -> list[str]:
        """Its inputs, and the values that its subgraphs take from outside."""
        return [*filter(None, self.inputs), *(name for graph in self.subgraphs for name in graph.captured)]

    @functools.cached_property
    def instances(self) -> dict[Any, Any]:
        """For an op that is a class: what was made of this node's attributes."""
        return {}

    def __str__(self) -> str:
        return f'node "{self.name}" ({self.op})'


@dataclass(frozen=True, init=False, repr=False)
class Contained(Spec):
    """The Spec of the tensors in a sequence or an optional, or of the values in a map."""

    containers: tuple[str, ...]  # "sequence", "optional" or "map", the outermost first
    key_type: type | None  # of a map: int or str

    def __init__(self, container: str, inner: Spec, key_type: type | None = None) -> None:
        super().__init__(inner.shape, inner.dtype)
        object.__setattr__(self, "key_type", key_type or getattr(inner, "key_type", None))
        object.__setattr__(self, "containers", (container, *getattr(inner, "containers", ())))

    @property
    def is_tensor(self) -> bool:
        return False

    def __repr__(self) -> str:
        return " of ".join([*self.containers, super().__repr__()])


class Unknown(Spec):
    """The Spec of a value whose type the file does not declare, and that cannot be told without running the model."""

    def __init__(self) -> None:
        vars(self).update(shape=None, dtype=None)

    def __repr__(self) -> str:
        return "Spec(unknown)"


@dataclass(frozen=True, eq=False)
class SourceGraph:
    dialect: Dialect
    file: str  # as errors name it
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[SourceNode, ...]
    constants: dict[str, Any]  # mostly arrays
    declared: dict[str, Spec]  # the file's types: enforced for inputs, only a hint for other values
    unreadable: dict[str, str] = field(default_factory=dict)  # value -> its type, which secant does not have
    metadata: dict[str, Any] = field(default_factory=dict)
    template: Template | None = None  # of a format that can be saved back
    weights: dict[str, Tensor] = field(default_factory=dict)  # a Model moves its weights here from `constants`
    trainable: dict[str, bool] = field(default_factory=dict)  # the constants that the format itself calls weights
    provenance: dict[str, Provenance] = field(default_factory=dict)  # what the exporter noted of each constant
    aliases: dict[str, str] = field(default_factory=dict)  # another name that users may give -> the value's own
    shown_as: dict[str, str] = field(default_factory=dict)  # an output -> its name in the file, if an input shares it
    labels: dict[str, list[str]] = field(default_factory=dict)  # an output -> the names of its classes
    defaults: dict[str, Spec] = field(default_factory=dict)  # the inputs that have a value unless a caller passes one
    side_files: dict[str, bytes] = field(default_factory=dict)  # a language model's tokenizer and configs, by name
    precision: str | None = None  # of its matmuls and convolutions, as `sc.load` was asked

    @property
    def names(self) -> list[str]:
        """Every value that the graph defines."""
        results = [name for node in self.nodes for name in node.outputs if name]
        return list(dict.fromkeys([*self.inputs, *self.weights, *self.constants, *self.unreadable, *results]))

    @functools.cached_property
    def captured(self) -> list[str]:
        """The values that a subgraph reads from the graphs around it."""
        own = set(self.names)
        return [name for name in (*(n for node in self.nodes for n in node.reads), *self.outputs) if name not in own]

    @functools.cached_property
    def makers(self) -> dict[str, SourceNode]:
        return {name: node for node in self.nodes for name in node.outputs if name}

    def output_named(self, name: str) -> str:
        """The value that a user means by this name, among outputs."""
        return next((own for own, shown in self.shown_as.items() if shown == name), self.aliases.get(name, name))

    def is_identity(self, node: SourceNode) -> bool:
        """Whether each of the node's outputs is just one of its inputs."""
        roles = self.dialect.roles
        is_complete = len(node.inputs) >= len(node.outputs) and all(node.inputs)
        return (node.op in roles.identities or node.op in roles.forks) and is_complete

    def origin(self, name: str) -> str:
        """The value that this one is, behind any identity nodes."""
        return self._origins.get(name, name)

    @functools.cached_property
    def _origins(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for node in self.nodes:
            if self.is_identity(node):
                given = node.inputs[:1] * len(node.outputs) if node.op in self.dialect.roles.forks else node.inputs
                found.update((new, found.get(old, old)) for old, new in zip(given, node.outputs) if new)
        return found

    def all_graphs(self) -> list[SourceGraph]:
        """This graph and its subgraphs, each once."""
        found = [self]
        seen = set(found)
        for graph in found:
            inside = [inner for node in graph.nodes for inner in node.subgraphs if inner not in seen]
            found += dict.fromkeys(inside)
            seen.update(inside)
        return found

    def all_nodes(self) -> Iterator[SourceNode]:
        return (node for graph in self.all_graphs() for node in graph.nodes)

    def nodes_matching(self, patterns: Iterable[str]) -> list[SourceNode]:
        """The nodes, in subgraphs too, whose op matches one of these globs."""
        nodes = list(self.all_nodes())
        ops = {op for op in {node.op for node in nodes} if any(fnmatchcase(op, pattern) for pattern in patterns)}
        return [node for node in nodes if node.op in ops]

    def in_order(self) -> SourceGraph:
        """With each node after those that it reads, and otherwise in the file's order."""
        makers: dict[str, int] = {}
        given = {*self.inputs, *self.constants}
        for number, node in enumerate(self.nodes):
            for name in filter(None, node.outputs):
                if name in makers or name in given:
                    raise ModelError(f"{self.file} defines the value {name!r} twice, the second time in {node}.")
                makers[name] = number
        waits_for = [{makers[name] for name in node.reads if name in makers} for node in self.nodes]
        readers = defaultdict(list)
        for number, earlier in enumerate(waits_for):
            for maker in earlier:
                readers[maker].append(number)
        ready, ordered = [number for number, earlier in enumerate(waits_for) if not earlier], []
        while ready:
            ordered.append(heapq.heappop(ready))
            for reader in readers[ordered[-1]]:
                waits_for[reader].remove(ordered[-1])
                if not waits_for[reader]:
                    heapq.heappush(ready, reader)
        if len(ordered) < len(self.nodes):
            stuck = next(node for node, earlier in zip(self.nodes, waits_for) if earlier)
            raise ModelError(f"{self.file} has a cycle: {stuck} waits for a value that depends on itself.")
        return replace(self, nodes=tuple(self.nodes[number] for number in ordered))

    def between(self, inputs: Collection[str], outputs: Collection[str]) -> SourceGraph:
        """The part that computes `outputs`, with the checks that they wait for.

        Its inputs are `inputs`, then those of this graph that it still needs.
        """
        self.require(inputs, "inputs")
        self.require(outputs, "outputs")
        given = set(inputs)
        nodes, needed = self._needs(given, outputs, checks=())
        if any(node.after for node in self.nodes):
            # A check never adds an input: a cut leaves out those on the inputs that it does without.
            absent = set(self.inputs) - given - needed
            for node in self.nodes:
                absent.update(() if absent.isdisjoint(node.reads) else set(node.outputs) - given)
            nodes, needed = self._needs(given, outputs, self.makers.keys() - absent - given)
        return replace(
            self,
            inputs=(*inputs, *(name for name in self.inputs if name in needed)),
            outputs=tuple(outputs),
            nodes=tuple(nodes),
            constants={name: array for name, array in self.constants.items() if name in needed},
            weights={name: weight for name, weight in self.weights.items() if name in needed},
            unreadable={name: kind for name, kind in self.unreadable.items() if name in needed},
        )

    def _needs(
        self, given: set[str], outputs: Collection[str], checks: Collection[str]
    ) -> tuple[list[SourceNode], set[str]]:
        """The nodes that `outputs` need, with those of `checks` that they wait for, and the values that these read."""
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if any(name in needed and name not in given for name in node.outputs):
                results = tuple("" if name in given else name for name in node.outputs)
                nodes.append(replace(node, outputs=results, after=tuple(name for name in node.after if name in checks)))
                needed.update(node.reads, nodes[-1].after)
        return nodes[::-1], needed - given

    def require(self, names: Iterable[str], argument: str) -> None:
        known = set(self.names)
        for name in names:
            if name not in known:
                import difflib

                close = difflib.get_close_matches(name, known)
                advice = f"Did you mean {' or '.join(map(repr, close))}?" if close else "model.values lists them."
                raise ArgumentError(f"{argument}: {self.file} has no value named {name!r}. {advice}")
