"""From a graph of ONNX nodes to protocol buffers. Large tensors are kept apart, since they may not fit in one."""

import functools
import hashlib
import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from secant.base.sizes import Size, Symbolic, same
from secant.core.graph import Graph, Node, Var
from secant.interop.formats.onnx.export.draws import SEEDING_OP
from secant.interop.formats.onnx.export.nodes import SEQUENCE, Operator, onnx_defines, onnx_sizes
from secant.interop.formats.onnx.export.sizes import FileScope

SMALL_BYTES = 1024  # a tensor up to this size always lies in the graph, where shape inference can read it


class Serializer:
    def __init__(self, scope: FileScope, taken: Iterable[str]) -> None:
        self.tensors: dict[str, np.ndarray] = {}  # the initializers
        self.domains: dict[str, int] = {}
        self._scope, self._taken = scope, set(taken)
        self._numbers = itertools.count()
        self._constants: dict[Hashable, str] = {}
        self._main = _Block()
        self._axes: dict[int, tuple[str, int | None]] = {}  # the number of an atom -> a value and its axis

    def main_graph(
        self, graph: Graph, inputs: Sequence[str], weights: Sequence[tuple[str, np.ndarray]], outputs: Sequence[str]
    ) -> onnx.GraphProto:
        """Without its initializers. The graph takes the inputs and then the weights."""
        names = dict(zip(graph.inputs, [*inputs, *(name for name, _ in weights)], strict=True))
        used = {*graph.outputs, *(var for node in graph.nodes for var in node.inputs)}
        self.tensors.update(weight for var, weight in zip(graph.inputs[len(inputs) :], weights) if var in used)
        for name, var in zip(inputs, graph.inputs):
            for axis, size in enumerate(var.shape):
                if isinstance(size, Symbolic):
                    self._axes.setdefault(next(iter(size.terms))[0], (name, axis))
        main = self._graph("main", graph, self._main, names, len(inputs), outputs)
        # A runtime does not take a weight for a constant if a caller may pass another.
        stored = zip(graph.inputs[len(inputs) :], weights)
        main.input.extend(self._described(name, var) for var, (name, x) in stored if var in used and _looks_idle(x))
        return main

    def _graph(
        self, title: str, graph: Graph, block: "_Block", names: dict[Var, str], declared: int, outputs: Sequence[str]
    ) -> onnx.GraphProto:
        wanted = dict(zip(graph.outputs, outputs))

        def name_of(var: Var) -> str:
            return names[var] if var.constant is None else self._constant(var.constant, block)

        for node in graph.nodes:
            if node.primitive is onnx_sizes:
                names[node.outputs[0]] = self._sizes(node.params["sizes"], block)
            elif node.primitive is onnx_defines:
                self._axes[next(iter(node.params["size"].terms))[0]] = name_of(node.inputs[0]), node.params["axis"]
            else:
                given = list(map(name_of, node.inputs))
                names.update(zip(node.outputs, self._node(block, node, given, [wanted.get(y) for y in node.outputs])))
        for var, name in zip(graph.outputs, outputs):
            if name_of(var) != name:
                self._add(block, Operator("Identity"), [name_of(var)], [name])
        inputs = [self._described(names[var], var) for var in graph.inputs[:declared]]
        return helper.make_graph(block.nodes, title, inputs, list(map(self._described, outputs, graph.outputs)))

    def _node(self, block: "_Block", node: Node, given: list[str], wanted: list[str | None]) -> list[str]:
        operator: Operator = node.params["operator"]
        inputs, captured = given[: len(given) - operator.captured], given[len(given) - operator.captured :]
        for place in operator.absent:
            inputs.insert(place, "")
        attributes = tuple(
            (name, self._subgraph(name, value, captured) if isinstance(value, Graph) else value)
            for name, value in operator.attributes
        )
        return self._add(block, operator._replace(attributes=attributes), inputs, wanted)

    def _subgraph(self, title: str, graph: Graph, captured: list[str]) -> onnx.GraphProto:
        own = [self.fresh("in") for _ in graph.inputs[len(captured) :]]
        names = dict(zip(graph.inputs, [*own, *captured]))
        return self._graph(title, graph, _Block(), names, len(own), [self.fresh("out") for _ in graph.outputs])

    def _add(self, block: "_Block", operator: Operator, inputs: list[str], wanted: list[str | None]) -> list[str]:
        """The names of a node's results. An equal node that is already there serves, unless it is of another domain."""
        while inputs and not inputs[-1]:
            inputs = inputs[:-1]
        proto = helper.make_node(operator.name, inputs, [], domain=operator.domain or None)
        for name, value in operator.attributes:
            value = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            kind = onnx.AttributeProto.INTS if isinstance(value, tuple) and not value else None
            proto.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        key = proto.SerializeToString(), len(wanted)
        if operator.domain:
            self.domains[operator.domain] = operator.version
        elif key in block.made and not any(wanted) and operator.name != SEEDING_OP:
            return block.made[key]
        proto.name = self.fresh(operator.label or operator.name)
        block.made[key] = [name or self.fresh(operator.name.lower()) for name in wanted]
        proto.output.extend(block.made[key])
        block.nodes.append(proto)
        return block.made[key]

    def fresh(self, stem: str) -> str:
        return next(name for number in self._numbers if (name := f"{stem}_{number}") not in self._taken)

    def _constant(self, array: np.ndarray, block: "_Block") -> str:
        if block is not self._main and array.dtype == np.int64 and array.nbytes <= SMALL_BYTES:
            return self._op(block, "Constant", value=array)  # shape inference reads no numbers from outside a subgraph
        key = (array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest())
        if key not in self._constants:
            self._constants[key] = self.fresh("constant")
            self.tensors[self._constants[key]] = array
        return self._constants[key]

    def _described(self, name: str, var: Var) -> onnx.ValueInfoProto:
        if len(var.shape) == len(SEQUENCE.shape):
            return helper.make_empty_tensor_value_info(name)
        shape = [repr(size) if isinstance(size, Symbolic) else int(size) for size in var.shape]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(var.dtype), shape)

    # Sizes are computed in the main graph, where every subgraph can read them. Data-dependent ones are computed where
    # they are used. Each is a vector of one element.

    def _op(self, block: "_Block", name: str, *inputs: str, **attributes: Any) -> str:
        return self._add(block, Operator(name, tuple(attributes.items())), list(inputs), [None])[0]

    def _sizes(self, sizes: Sequence[Size], block: "_Block") -> str:
        block = block if any(map(self._scope.data_dependent_atoms, sizes)) else self._main
        parts = [self._size(size, block) for size in sizes]
        return self._op(block, "Concat", *parts, axis=0) if parts[1:] else parts[0]

    def _size(self, size: Size, block: "_Block") -> str:
        if not isinstance(size, Symbolic):
            return self._constant(np.array([size], np.int64), block)
        terms = []
        for term, factor in size.terms.items():
            factors = [self._atom(index, block) for index in term]
            factors += [] if factor == 1 and term else [self._size(factor, block)]
            terms.append(functools.reduce(functools.partial(self._op, block, "Mul"), factors))
        return functools.reduce(functools.partial(self._op, block, "Add"), terms)

    def _atom(self, index: int, block: "_Block") -> str:
        if index not in block.atoms:
            block.atoms[index] = self._computed_atom(index, block)
        return block.atoms[index]

    def _computed_atom(self, index: int, block: "_Block") -> str:
        atom, op = self._scope.atoms[index], functools.partial(self._op, block)
        if index in self._scope.minima:
            return op("Min", *(self._size(size, block) for size in self._scope.minima[index]))
        if atom.scaled_from:
            size, factor = self._size(atom.scaled_from[0], block), np.array([atom.scaled_from[1]])
            real = op("Cast", size, to=helper.np_dtype_to_tensor_dtype(factor.dtype))
            return op("Cast", op("Mul", real, self._constant(factor, block)), to=onnx.TensorProto.INT64)
        if atom.quotient_of is None:
            name, axis = self._axes[index]
            return name if axis is None else op("Gather", op("Shape", name), self._size(axis, block), axis=0)
        dividend, divisor = (self._size(size, block) for size in atom.quotient_of)
        if isinstance(atom.quotient_of[1], Symbolic):
            # A division by 0 may kill a runtime's process. An index past the one element is an ordinary error.
            is_zero = op("Cast", op("Equal", divisor, self._size(0, block)), to=onnx.TensorProto.INT64)
            check = Operator("Gather", label=f"check the divisor of {atom.name}")
            (divisor,) = self._add(block, check, [divisor, is_zero], [None])
        # Div rounds towards 0. And ONNX Runtime takes n × (1 / m) for n / m, even among integers.
        if atom.least < 0 or same(atom.quotient_of[0], 1):
            dividend = op("Sub", dividend, op("Mod", dividend, divisor))
        return op("Div", dividend, divisor)


def _looks_idle(weight: np.ndarray) -> bool:
    """ONNX Runtime drops a sum or product with one float64 that float32 would round to 0 or 1."""
    is_small = weight.dtype == np.float64 and weight.size == 1 and abs(weight.item()) < 2
    return is_small and weight.item() not in (0, 1) and weight.astype(np.float32).item() in (0, 1)


class _Block:
    """The nodes of one graph so far."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.made: dict[Hashable, list[str]] = {}
        self.atoms: dict[int, str] = {}
