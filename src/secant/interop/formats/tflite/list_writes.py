"""The converter's spelling of `list[i] = item`, with which the loops of recurrent layers collect their outputs.

It joins the rows before i, the item, and the rows after i. Those slices have another shape in each iteration, so the
loop could not be compiled as a whole. Here they become one write.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from secant.interop.formats.tflite.names import SET_ITEM
from secant.interop.graph.source import SourceNode


def with_list_writes(nodes: list[SourceNode], outputs: Sequence[str], constants: Mapping[str, Any]) -> list[SourceNode]:
    makers = {name: node for node in nodes for name in node.outputs}
    reads = Counter([*outputs, *(name for node in nodes for name in node.reads)])

    def operands(name: str, op: str, count: int) -> tuple[str, ...] | None:
        node = makers.get(name)
        is_plain = node and node.op == op and node.attributes.get("activation", "NONE") == "NONE"
        return (
            node.inputs if node and is_plain and len(node.inputs) == count and not node.attributes.get("axis") else None
        )

    def is_all(name: str, number: int) -> bool:
        return isinstance(array := constants.get(name), np.ndarray) and bool(np.all(array == number))

    def first_of(vector: str, rest: int) -> str | None:
        """The scalar i, if the vector is (i, rest, rest, ...)."""
        parts = operands(vector, "CONCATENATION", 2)
        head = parts[0] if parts and is_all(parts[1], rest) else vector
        found = operands(head, "RESHAPE", 2) or operands(head, "EXPAND_DIMS", 2)
        return found[0] if found else None

    def written(node: SourceNode) -> tuple[str, str, str] | None:
        """The list, the index and the item."""
        if not (parts := operands(node.outputs[0], "CONCATENATION", 3)) or reads[parts[0]] + reads[parts[2]] > 2:
            return None
        before, after = operands(parts[0], "SLICE", 3), operands(parts[2], "SLICE", 3)
        if not (before and after and before[0] == after[0] and is_all(before[1], 0) and is_all(after[2], -1)):
            return None
        index, following = first_of(before[2], -1), operands(first_of(after[1], 0) or "", "ADD", 2)
        is_next = index and following and following[0] == index and is_all(following[1], 1)
        return (before[0], index, parts[1]) if index and is_next else None

    writes = {node.outputs[0]: found for node in nodes if (found := written(node))}
    slices = {part for name in writes for part in makers[name].inputs[::2]}
    return [
        replace(node, op=SET_ITEM, inputs=writes[name], attributes={}) if name in writes else node
        for node in nodes
        if (name := node.outputs[0]) not in slices
    ]
