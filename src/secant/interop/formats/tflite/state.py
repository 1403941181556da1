"""A model's variables and hash tables: what they hold at first, and keeping the nodes that write to them."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from secant.interop.formats.tensorflow.ops.resources import Table
from secant.interop.formats.tflite.constants import Constants
from secant.interop.formats.tflite.names import IDENTITY
from secant.interop.formats.tflite.records import TensorRecord
from secant.interop.formats.tflite.schema import element_type
from secant.interop.graph.source import SourceGraph, SourceNode
from secant.interop.model.model import Model


class Resources:
    """All are known by their names in the graph."""

    def __init__(self, constants: Constants) -> None:
        self._constants = constants
        self._value_types: dict[str, int | None] = {}  # None for a variable
        self.first: dict[str, list[str]] = {}  # a variable's first value, or a table's keys and values
        self.assigned: dict[str, TensorRecord] = {}  # the variables that a call writes to, with a value that it writes

    def __contains__(self, name: str) -> bool:
        return name in self._value_types

    def declare(self, name: str, value_type: int | None) -> None:
        self._value_types[name] = value_type

    def initialized(self, setup: SourceGraph) -> tuple[list[SourceNode], dict[str, Any]]:
        """The nodes and the constants that define the resources. `setup` computes their first values.

        A variable that no call writes to is just its first value, which may then train and is saved in its place.
        """
        nodes, contents = list(setup.nodes), dict[str, Any]()
        known = set(setup.names)
        wanted = [x for name, values in self.first.items() if self._is_state(name) for x in values if x in known]
        arrays = _computed(setup, wanted)
        for name, value_type in self._value_types.items():
            values = self.first.get(name, [])
            if not known.issuperset(values) or not (values or name in self.assigned):
                contents[name] = "variable or table whose content is not in the file"
            elif value_type is not None:
                contents[name] = _table(value_type, *(arrays[value] for value in values))
            elif name not in self.assigned:
                nodes.append(SourceNode(name, IDENTITY, 1, tuple(values), (name,), {}))
            elif values:
                contents[name] = arrays[values[0]].copy()
            else:
                contents[name] = self._constants.zeros(self.assigned[name], np.dtype(self.assigned[name].type.dtype))
        return nodes, contents

    def _is_state(self, name: str) -> bool:
        return name in self.assigned or self._value_types[name] is not None


def _computed(setup: SourceGraph, names: Sequence[str]) -> dict[str, np.ndarray]:
    arrays = {name: setup.constants[name] for name in names if name in setup.constants}
    if others := [name for name in names if name not in arrays]:
        arrays |= {name: np.array(x) for name, x in Model(setup, "reference", outputs=others)().items()}
    return arrays


def _table(value_type: int, keys: np.ndarray, values: np.ndarray) -> Table:
    table = Table(element_type(value_type).dtype, ())
    table.insert(keys[::-1], values[::-1])  # of two equal keys, the first counts
    return table


def with_effects(nodes: list[SourceNode], effects: Collection[str]) -> list[SourceNode]:
    """The nodes, each waiting for the writes before it, so that pruning keeps those.

    What the writes do not need goes after them. So a model that is cut at such a value still updates all its state.
    """
    needed: set[str] = set()
    for node in reversed(nodes):
        reads_state = needed and (node.op == "READ_VARIABLE" or node.subgraphs)
        if reads_state or any(name in effects or name in needed for name in node.outputs):
            needed.update(filter(None, node.outputs), node.reads)
    ordered, latest = [], tuple[str, ...]()
    for node in sorted(nodes, key=lambda node: needed.isdisjoint(node.outputs)):
        ordered.append(replace(node, after=latest) if latest else node)
        latest = tuple(name for name in node.outputs if name in effects) or latest
    return ordered
