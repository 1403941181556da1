"""Editor: rewrites an ONNX graph node by node, and gives each rule the numbers of the weights that a node reads."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, helper

from secant.base.dtypes import FLOATS
from secant.core.backend import DEFAULT_DEVICE
from secant.interop.formats.onnx import protos
from secant.interop.formats.onnx.patching import Patched
from secant.interop.graph.source import SourceGraph
from secant.interop.runtime.interpreter import Runner, Values
from secant.nn.provenance import Provenance
from secant.tensor import Parameter, Tensor

MICROSOFT = "com.microsoft"
# What exporters put between a stored weight and its layer, such as a transpose or weight normalization
MOVES = {"Identity", "Cast", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Concat", "Slice", "Split"}
FOLDED = {*MOVES, "Add", "Sub", "Mul", "Div", "Neg", "Sqrt", "Pow", "Reciprocal", "ReduceL2"}

Operand = str | np.ndarray  # a value's name, or numbers to store
Rule = Callable[["Editor", NodeProto], str | None]  # adds nodes and names their result, or gives None to keep the node


class File:
    """What the graphs of one file share. New constants lie in the main graph, so each is stored once."""

    def __init__(self, model: Patched, excluded: Sequence[Tensor]) -> None:
        self.model, self.excluded = model, set(map(id, excluded))
        self.arrays: dict[str, np.ndarray] = {}
        self.provenance: dict[str, Provenance] = {}
        self.constant_nodes: list[NodeProto] = []  # they compute from `arrays` alone
        self.constants: set[str] = set()  # the names of those arrays and of those nodes' results
        self.made: dict[Hashable, Any] = {}  # what `once` and `add_node` have made
        self.rounded = 0  # how many weights
        graphs = list(protos.all_graphs(model.proto.graph))
        self._taken = {x.name for graph in graphs for x in (*graph.input, *graph.initializer)}
        self._taken.update(name for graph in graphs for node in graph.node for name in node.output)

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            name = f"{stem}{len(self._taken)}" if name == stem else f"{name}'"
        self._taken.add(name)
        return name

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self.made:
            self.made[key] = make()
        return self.made[key]

    def store(self, array: np.ndarray, stem: str = "c") -> str:
        name = self.once(fingerprint(array), lambda: self.fresh(stem))
        self.arrays[name] = array
        self.constants.add(name)
        return str(name)

    def finish(self) -> None:
        """Add the new constants to the main graph, and drop all that no output needs."""
        graph = self.model.proto.graph
        protos.refill(graph.node, [*self.constant_nodes, *graph.node])
        needed = protos.prune(graph)
        for name, array in self.arrays.items():
            if name in needed:
                code = helper.np_dtype_to_tensor_dtype(array.dtype)
                self.model.put(graph.initializer.add(name=name, dims=array.shape, data_type=code), array)
        imported = self.model.proto.opset_import
        domains = {node.domain for part in protos.all_graphs(graph) for node in part.node}
        if MICROSOFT in domains - {opset.domain for opset in imported}:
            imported.add(domain=MICROSOFT, version=1)


def fingerprint(array: np.ndarray) -> Hashable:
    return array.dtype, array.shape, hashlib.sha256(np.ravel(array).view(np.uint8).data).digest()


class Editor:
    def __init__(self, file: File, proto: GraphProto, source: SourceGraph, outer: Editor | None = None) -> None:
        self.file, self.proto, self._source, self._outer = file, proto, source, outer
        self._nodes: list[NodeProto] = []
        self._made: dict[Hashable, NodeProto] = {}
        self._runner = Runner(source, DEFAULT_DEVICE)
        # For each constant, the stored weights that it is computed from
        around: dict[str, dict[str, Tensor]] = outer._sources if outer else {}
        self._sources: dict[str, dict[str, Tensor]] = {name: around[name] for name in source.captured if name in around}
        self._sources |= {name: {} for name in source.constants}
        self._sources |= {name: {name: weight} for name, weight in source.weights.items()}
        for node in source.nodes:
            if node.op in FOLDED and all(name in self._sources for name in node.reads):
                found = {key: x for name in node.reads for key, x in self._sources[name].items()}
                self._sources |= dict.fromkeys(filter(None, node.outputs), found)

    def inner(self) -> Iterator[Editor]:
        """Those of the subgraphs, at any depth."""
        for node in self.proto.node:
            maker = next(filter(None, map(self._source.makers.get, node.output)), None)
            for attribute in node.attribute:
                if maker and attribute.type == AttributeProto.GRAPH:
                    yield (editor := Editor(self.file, attribute.g, maker.attributes[attribute.name], self))
                    yield from editor.inner()

    # Reading

    def constant(self, name: str) -> np.ndarray | None:
        """A value's numbers, if they are floats that follow from what the file stores."""
        if name in self.file.arrays:
            return self.file.arrays[name]
        value = self._folded(name, Values(self._source, {})) if name in self._sources else None
        return np.asarray(value) if isinstance(value, Tensor) and value.dtype in FLOATS else None

    def weight(self, node: NodeProto, place: int) -> np.ndarray | None:
        """An input that may be rounded: a finite constant that the user has not excluded."""
        name = node.input[place] if place < len(node.input) else ""
        if (array := self.constant(name)) is None or not array.size or not np.isfinite(array).all():
            return None
        return array if self.file.excluded.isdisjoint(map(id, self.sources(name).values())) else None

    def is_learned(self, name: str) -> bool:
        """Unlike a table of sines or of anchors, whose last digits matter."""
        return any(isinstance(x, Parameter) for x in self.sources(name).values())

    def sources(self, name: str) -> dict[str, Tensor]:
        """The stored weights that a constant is computed from."""
        return self._sources.get(name, {})

    def _folded(self, name: str, values: Values) -> Any:
        if name in self._source.captured and self._outer:
            return self._outer._folded(name, Values(self._outer._source, {}))
        if name not in values and (node := self._source.makers.get(name)):
            values.update({read: self._folded(read, values) for read in node.reads})
            self._runner.run_node(node, values)
        return values[name]

    # Writing

    def rewrite(self, rule: Rule) -> None:
        self._nodes, self._made = [], {}
        for node in self.proto.node:
            count = len(self._nodes)
            if (result := rule(self, node)) is None:
                self._nodes.append(node)
            elif len(self._nodes) > count and self._nodes[-1].output[0] == result:
                self._nodes[-1].output[0] = node.output[0]
            else:
                self._nodes.append(helper.make_node("Identity", [result], node.output))
        protos.refill(self.proto.node, self._nodes)

    def add(self, op: str, *inputs: Operand, name: str = "", **attributes: Any) -> str:
        """Add a node, and name its result."""
        domain, _, op = op.rpartition(".")
        node = helper.make_node(op, [], [""], name or None, domain=domain or None, **attributes)
        return self.add_like(node, *inputs)[0]

    def add_like(self, model: NodeProto, *inputs: Operand) -> Sequence[str]:
        """Add a copy of a node with other inputs, and name its results. An equal one that was added before serves."""
        file, node = self.file, copy.deepcopy(model)
        node.input[:] = [x if isinstance(x, str) else file.store(x) for x in inputs]
        is_constant = file.constants.issuperset(filter(None, node.input))
        made, nodes = (file.made, file.constant_nodes) if is_constant else (self._made, self._nodes)
        if (key := node.SerializeToString()) not in made:
            node.output[:] = [file.fresh("q") for _ in node.output]
            file.constants.update(node.output if is_constant else ())
            nodes.append(made.setdefault(key, node))
        return list(made[key].output)

    def derived(self, array: np.ndarray, original: str) -> str:
        """Store new floats that stand for a weight."""
        name = self.file.store(array)
        self._sources[name] = self.sources(original)
        return name

    def rounded(self, array: np.ndarray, original: str) -> str:
        """Store a weight's rounded values, so that the patterns which found the weight find them."""
        sources = self.sources(original)
        own, weight = max(sources.items(), key=lambda item: item[1].size, default=(original, None))
        name = self.file.store(array, f"{own}_{array.dtype}")
        if weight is not None and weight.provenance:
            self.file.provenance[name] = Provenance(weight.provenance.reason, weight.provenance.paths or (own,))
        self.file.rounded += 1
        return name


def op_of(node: NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def attributes_of(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
