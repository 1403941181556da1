"""From a file's subgraphs to a source graph.

Each value gets a name that is unique in the whole model, and all constants belong to the outermost graph. A subgraph
reads what does not change inside it by that name, so a weight that is passed to it is still seen to be a weight.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from secant.base.dtypes import FLOATS, INTEGERS, float32, int32, uint8
from secant.interop.formats.tensorflow.tensors import Decoder
from secant.interop.formats.tflite.constants import Constants, Place
from secant.interop.formats.tflite.custom_options import custom_attributes
from secant.interop.formats.tflite.dialect import DIALECT
from secant.interop.formats.tflite.list_writes import with_list_writes
from secant.interop.formats.tflite.names import DEQUANTIZE, IDENTITY, QUANTIZE, SPARSE
from secant.interop.formats.tflite.ops import TABLE
from secant.interop.formats.tflite.quantization import MOVING, Quantization
from secant.interop.formats.tflite.records import ABSENT, ModelRecord, Operator, TensorRecord
from secant.interop.formats.tflite.schema import INT8
from secant.interop.formats.tflite.state import Resources, with_effects
from secant.interop.graph.source import SourceGraph, SourceNode
from secant.quantization.scheme import scheme_of
from secant.transforms.spec import Spec

MOST_NESTING = 50  # of loops, branches and composites in each other
SPARE_NODES = 50_000  # beyond the file's own, since a subgraph is converted once for each use

# An op -> the positions of its input, its weights and its bias, whose scale is the product of theirs
LAYERS = {**dict.fromkeys(["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"], (0, 1, 2)), "TRANSPOSE_CONV": (2, 1, 3)}

# The ops that get the dtype of an output as their attribute `dtype`, with that output's position
TYPED = dict.fromkeys(["ARG_MAX", "ARG_MIN", "BITCAST", "CAST", "MULTINOMIAL", "SHAPE"], 0)
TYPED |= {"TOPK_V2": 1, "UNIQUE": 1, "STABLEHLO_RNG_BIT_GENERATOR": 1}

# These take integers as they are, whatever their scale. So does an op that secant does not know.
_UNSCALED = "ASSIGN_VARIABLE BITCAST CAST FILL RANK READ_VARIABLE SHAPE IF WHILE STABLEHLO_CASE"
UNSCALED = frozenset(_UNSCALED.split())

# The options that hold the index of a subgraph, which is given all of the op's inputs but the first
BRANCHES = {"IF": ("then_branch", "else_branch"), "STABLEHLO_CASE": ("branches",)}


@dataclass
class Scope:
    """One use of a subgraph."""

    subgraph: int
    depth: int
    names: dict[int, str]  # of its tensors, as far as they have been computed
    nodes: list[SourceNode] = field(default_factory=list)
    floats: dict[str, str] = field(default_factory=dict)  # a quantized value -> its numbers

    def place(self, tensor: int) -> Place:
        return Place(self.subgraph, tensor)


class Conversion:
    def __init__(self, model: ModelRecord, file: str) -> None:
        self._model, self._file, self._decoder = model, file, Decoder()
        self.constants = Constants(model)
        self._resources = Resources(self.constants)
        self._nodes_left = SPARE_NODES + sum(len(subgraph.operators) for subgraph in model.subgraphs)
        self._taken: Counter[str] = Counter()
        self._wanted: dict[Place, str] = {}  # the names that the signature gives to results
        self._stored: dict[Place, str] = {}  # the names of the constants
        self._contents: dict[str, Any] = {}  # by name: an array, or the name of a type that secant does not have
        self._first_nodes: list[SourceNode] = []  # they run before the others, and depend on no input
        self._handles: dict[tuple[Any, ...], str] = {}
        self._called_once: set[int] = set()
        self._effects: set[str] = set()  # the results of the nodes that write state

    def graph(self, index: int, inputs: Mapping[str, int], outputs: Mapping[str, int]) -> SourceGraph:
        """The subgraph, with these names for its inputs and outputs."""
        scope = Scope(index, 0, {tensor: self._fresh(name) for name, tensor in inputs.items()})
        starts, ends = list(scope.names.values()), {self._fresh(name): tensor for name, tensor in outputs.items()}
        if all(operator.outputs for subgraph in self._model.subgraphs for operator in subgraph.operators):
            self._wanted = {scope.place(tensor): name for name, tensor in ends.items()}  # else outputs wait for state
        self._convert(scope)
        for name, tensor in ends.items():
            if (value := self._value(scope, tensor)) != name:
                scope.nodes.append(_node(IDENTITY, [value], name))
        tensors = dict(zip(starts, inputs.values())) | ends
        specs = {name: self._spec(name, scope.place(tensor)) for name, tensor in tensors.items()}
        hidden = {name for name, tensor in ends.items() if not self._tensor(scope, tensor).shape}  # it may be untrue
        nodes, contents = self._resources.initialized(self._part([], [], self._first_nodes, self._contents))
        graph = self._part(
            starts, list(ends), [*nodes, *with_effects(scope.nodes, self._effects)], self._contents | contents
        )
        own_names = {self._tensor(scope, tensor).name: name for name, tensor in tensors.items()}
        return replace(
            graph,
            declared={name: spec for name, spec in specs.items() if isinstance(spec, Spec) and name not in hidden},
            unreadable=graph.unreadable | {name: type for name in starts if isinstance(type := specs[name], str)},
            aliases={alias: name for alias, name in own_names.items() if alias and alias not in self._taken},
            shown_as={name: shown for name, shown in zip(ends, outputs) if shown and name != shown},
        )

    def _part(
        self, inputs: Sequence[str], outputs: Sequence[str], nodes: list[SourceNode], contents: Mapping[str, Any]
    ) -> SourceGraph:
        return SourceGraph(
            dialect=DIALECT,
            file=self._file,
            inputs=tuple(inputs),
            outputs=tuple(outputs),
            nodes=tuple(nodes),
            constants={name: content for name, content in contents.items() if not isinstance(content, str)},
            declared={},
            unreadable={name: content for name, content in contents.items() if isinstance(content, str)},
        )

    def _spec(self, name: str, place: Place) -> Spec | str:
        tensor = self.constants.tensor(place)
        if tensor.type.dtype is None:
            return tensor.type.name
        tells_ranks = any(other.has_rank for other in self._model.subgraph(place.subgraph).tensors[:100])
        if tells_ranks and not tensor.has_rank and not tensor.shape:
            return Spec(None, tensor.type.dtype)
        return Spec(
            [n if n >= 0 else f"{name}_{axis}" for axis, n in enumerate(tensor.dynamic_shape)], tensor.type.dtype
        )

    # Values

    def _fresh(self, wanted: str) -> str:
        name = wanted = wanted or "tensor"
        while name in self._taken:
            self._taken[wanted] += 1
            name = f"{wanted}_{self._taken[wanted]}"
        self._taken[name] = 0
        return name

    def _tensor(self, scope: Scope, index: int) -> TensorRecord:
        return self.constants.tensor(scope.place(index))

    def _defined(self, scope: Scope, index: int) -> str:
        """A name for a tensor that an op computes."""
        if index == ABSENT:
            return ""
        scope.names[index] = self._wanted.pop(scope.place(index), "") or self._fresh(self._tensor(scope, index).name)
        return scope.names[index]

    def _value(self, scope: Scope, index: int) -> str:
        if index == ABSENT or index in scope.names:
            return scope.names.get(index, "")
        if (place := scope.place(index)) not in self._stored:
            self._stored[place] = self._constant(place)
        return self._stored[place]

    def _constant(self, place: Place) -> str:
        tensor = self.constants.tensor(place)
        name = self._fresh(tensor.name)
        if tensor.type.dtype is None:
            self._contents[name] = tensor.type.name
        elif tensor.is_variable:  # a recurrent op's state, which is kept in floats
            self._contents[name] = self.constants.zeros(tensor, float32)
        elif self.constants.has_data(place):
            self._contents[name] = self.constants.array(place)
        else:
            raise ValueError(f"the tensor {tensor.name!r} has no data, and is read before any op computes it")
        if place in self.constants.encodings and (mask := self.constants.encodings[place].mask) is not None:
            self._first_nodes.append(_node(SPARSE, [name], self._fresh(f"{name}/dense"), mask=mask))
            return self._first_nodes[-1].name
        return name

    def _quantization(self, scope: Scope, index: int, op: str) -> Quantization | None:
        """Most ops take 32-bit and 64-bit integers as they are, even if they have a scale."""
        if index == ABSENT or (tensor := self._tensor(scope, index)).is_variable or not tensor.quantization:
            return None
        is_scaled = tensor.type.dtype.itemsize < 4 or op in (*LAYERS, "QUANTIZE", "DEQUANTIZE") or _is_recurrent(op)
        return self.constants.quantization(scope.place(index)) if is_scaled else None

    def _numbers(self, scope: Scope, name: str, quantization: Quantization, is_shared: bool = True) -> str:
        """The floats that a quantized value stands for."""
        if is_shared and name in scope.floats:
            return scope.floats[name]
        numbers = self._fresh(f"{name}/dequantized")
        scope.nodes.append(_node(DEQUANTIZE, [name], numbers, quantization=quantization))
        return scope.floats.setdefault(name, numbers) if is_shared else numbers

    # Operators

    def _convert(self, scope: Scope) -> None:
        operators = self._model.subgraph(scope.subgraph).operators
        self._nodes_left -= len(operators) + 1
        if scope.depth > MOST_NESTING or self._nodes_left < 0:
            raise ValueError("its subgraphs call themselves, or each other too often")
        for operator in operators:
            if operator.op in ("VAR_HANDLE", "HASHTABLE"):
                self._handle(scope, operator)
            elif operator.op == "CALL_ONCE":
                self._call_once(scope, operator.options["subgraph"])
            elif operator.op == "STABLEHLO_COMPOSITE":
                self._inline(scope, operator)
            elif operator.op == "WHILE":
                self._loop(scope, operator)
            elif not self._sets_up_state(scope, operator):
                self._operator(scope, operator)

    def _operator(self, scope: Scope, operator: Operator) -> None:
        op, attributes = operator.op, self._attributes(scope, operator)
        self._retype_old_weights(scope, operator)
        inputs = [self._value(scope, index) for index in operator.inputs]
        if op in BRANCHES:
            for option in BRANCHES[op]:
                attributes[option] = self._branches(scope, attributes[option], inputs[1:])
            del inputs[1:]
        elif "reducer" in operator.options:
            attributes["reducer"] = " ".join(each.op for each in self._model.subgraph(attributes["reducer"]).operators)
        taken, given = ([self._quantization(scope, x, op) for x in own] for own in (operator.inputs, operator.outputs))
        if op == "BATCH_MATMUL" and self._tensor(scope, operator.outputs[0]).type.dtype == int32:
            attributes["integer_sums"], given = True, [None]
        elif op in UNSCALED or op not in TABLE or self._only_moves(scope, operator, [*taken, *given]):
            if op in ("PAD", "PADV2") and given[0] and not any(inputs[2:]):
                inputs[2:] = [self._fresh("zero point")]
                self._contents[inputs[2]] = given[0].zero_point
            given = [None] * len(given)
        else:
            inputs = self._dequantized(scope, operator, inputs, taken)
        results = [self._defined(scope, index) for index in operator.outputs]
        outputs = [self._fresh(f"{name}/unrounded") if own else name for name, own in zip(results, given)]
        self._add(scope, operator, inputs, outputs, attributes, name=next(filter(None, results), ""))
        for numbers, name, own in zip(outputs, results, given):
            scope.nodes += [_node(QUANTIZE, [numbers], name, quantization=own)] if own else []

    def _add(
        self, scope: Scope, operator: Operator, inputs: list[str], outputs: list[str], attributes: Any, name: str = ""
    ) -> None:
        """An op without outputs is run for its effect. It gets one, which other nodes can wait for."""
        node = SourceNode(name, operator.op, max(operator.version, 1), tuple(inputs), tuple(outputs), attributes)
        if not any(outputs):
            node = replace(node, outputs=(self._fresh("/".join([*inputs[:1], operator.op.lower()])),))
        result = next(filter(None, node.outputs))
        inside = (x for graph in node.subgraphs for inner in graph.nodes for x in inner.outputs)
        if not any(outputs) or not self._effects.isdisjoint(inside):
            self._effects.add(result)
        scope.nodes.append(replace(node, name=name or result))

    def _only_moves(self, scope: Scope, operator: Operator, quantizations: list[Quantization | None]) -> bool:
        """Whether the op copies quantized values. Of the moving ops, only a concatenation heeds their scales."""
        if operator.op not in MOVING or operator.options.get("activation", "NONE") != "NONE":
            return False
        if operator.op == "CONCATENATION" and (last := quantizations[-1]):
            return all(last.is_like(other) for other in quantizations if other)
        return self._tensor(scope, operator.outputs[0]).type.dtype not in FLOATS

    def _attributes(self, scope: Scope, operator: Operator) -> dict[str, Any]:
        if operator.custom_options is not None:
            return custom_attributes(operator.op, operator.custom_options, self._decoder)
        if operator.op not in TYPED:
            return dict(operator.options)
        result = self._tensor(scope, operator.outputs[TYPED[operator.op]])
        type, shape = result.type, {"shape": result.shape} if operator.op == "STABLEHLO_RNG_BIT_GENERATOR" else {}
        typed = {"dtype": type.dtype} if type.dtype and not type.packed_bits else {type.name: True}
        return operator.options | typed | shape

    def _retype_old_weights(self, scope: Scope, operator: Operator) -> None:
        """The first dynamic-range models call their int8 weights uint8."""
        if not operator.outputs or self._tensor(scope, operator.outputs[0]).type.dtype not in FLOATS:
            return
        if operator.op in (*LAYERS, "EMBEDDING_LOOKUP") or _is_recurrent(operator.op):
            for index in set(operator.inputs[1:]) - {ABSENT, *scope.names}:
                if (tensor := self._tensor(scope, index)).type.dtype == uint8 and tensor.quantization:
                    tensor.type = INT8

    def _dequantized(
        self, scope: Scope, operator: Operator, inputs: list[str], taken: list[Quantization | None]
    ) -> list[str]:
        numbers = list(inputs)
        x, weights, bias = LAYERS.get(operator.op, (0, 0, len(inputs)))
        dtype: Any = self._tensor(scope, operator.inputs[bias]).type.dtype if any(inputs[bias:]) else None
        if dtype in INTEGERS and (left := taken[x]) and (right := taken[weights]):
            sums = Quantization(scheme_of(dtype), left.scale.ravel() * right.scale.ravel(), np.zeros((), dtype))
            numbers[bias], taken[bias] = self._numbers(scope, inputs[bias], sums, is_shared=False), None
        return [self._numbers(scope, name, own) if own else name for name, own in zip(numbers, taken)]

    # Subgraphs

    def _called(self, caller: Scope, index: int, arguments: Sequence[str], nodes: list[SourceNode]) -> list[str]:
        """Add a subgraph's nodes, for these arguments, and give its results."""
        subgraph = self._model.subgraph(index)
        scope = Scope(index, caller.depth + 1, dict(zip(subgraph.inputs, arguments, strict=True)), nodes)
        self._convert(scope)
        return [self._value(scope, tensor) for tensor in subgraph.outputs]

    def _inline(self, scope: Scope, operator: Operator) -> None:
        arguments = [self._value(scope, index) for index in operator.inputs]
        results = self._called(scope, operator.options["subgraph"], arguments, scope.nodes)
        for result, index in zip(results, operator.outputs, strict=True):
            scope.nodes.append(_node(IDENTITY, [result], self._defined(scope, index)))

    def _branches(self, scope: Scope, indices: int | tuple[int, ...], arguments: list[str]) -> Any:
        if isinstance(indices, tuple):
            return tuple(self._branches(scope, index, arguments) for index in indices)
        nodes: list[SourceNode] = []
        return self._part([], self._called(scope, indices, arguments, nodes), nodes, {})

    def _loop(self, scope: Scope, operator: Operator) -> None:
        """Only what an iteration changes is carried."""
        body, start = self._model.subgraph(operator.options["body"]), [self._value(scope, x) for x in operator.inputs]
        slots = enumerate(zip(body.inputs, body.outputs, start, operator.outputs, strict=True))
        carried = [slot for slot, (old, new, name, _) in slots if old != new and name not in self._resources]
        attributes = {}
        for role in ("cond", "body"):
            names = {slot: self._fresh(f"{start[slot]}/{role}") for slot in carried}
            arguments, nodes = [names.get(slot, name) for slot, name in enumerate(start)], list[SourceNode]()
            results = self._called(scope, operator.options[role], arguments, nodes)
            results = [results[slot] for slot in carried] if role == "body" else results[:1]
            attributes[role] = self._part(
                list(names.values()), results, with_list_writes(nodes, results, self._contents), {}
            )
        scope.names.update(zip(operator.outputs, start))
        outputs = [self._defined(scope, operator.outputs[slot]) for slot in carried]
        self._add(scope, operator, [start[slot] for slot in carried], outputs, attributes)

    # State

    def _handle(self, scope: Scope, operator: Operator) -> None:
        """In the graph, an op gets the variable or the table itself in place of its handle."""
        (index,), key = operator.outputs, (operator.op, *operator.options.values())
        if key not in self._handles:
            self._handles[key] = self._fresh(operator.options.get("shared_name") or self._tensor(scope, index).name)
            self._resources.declare(self._handles[key], operator.options.get("value_type"))
        scope.names[index] = self._handles[key]

    def _call_once(self, scope: Scope, index: int) -> None:
        if index not in self._called_once:
            self._called_once.add(index)
            self._convert(Scope(index, scope.depth + 1, {}, self._first_nodes))

    def _sets_up_state(self, scope: Scope, operator: Operator) -> bool:
        """Note what the op does to a variable or a table. True if that is done once, so that it needs no node."""
        if operator.op not in ("ASSIGN_VARIABLE", "READ_VARIABLE", "HASHTABLE_IMPORT"):
            return False
        resource, *values = (self._value(scope, index) for index in operator.inputs)
        is_first = scope.nodes is self._first_nodes or operator.op == "HASHTABLE_IMPORT"
        if operator.op == "READ_VARIABLE":
            scope.names |= {operator.outputs[0]: self._resources.first[resource][0]} if is_first else {}
        elif is_first:
            self._resources.first[resource] = values
        else:
            self._resources.assigned[resource] = self._tensor(scope, operator.inputs[1])
        return is_first


def _node(op: str, inputs: list[str], output: str, **attributes: Any) -> SourceNode:
    return SourceNode(output, op, 1, tuple(inputs), (output,), attributes)


def _is_recurrent(op: str) -> bool:
    return op.endswith(("LSTM", "RNN", "SVDF"))
