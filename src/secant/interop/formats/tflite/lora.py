"""LoRA in a .tflite model. An adapter applies to its whole weight, since a saved file has no place for it but there.

A quantized weight and its adapter are added up and rounded to the weight's own steps, in every call and with a
straight-through gradient. That is quantization-aware training: the file that is saved holds the very values that ran.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from secant.base.dtypes import FLOATS, int8
from secant.core.backend import to_host
from secant.interop.formats.tflite.names import DEQUANTIZE, IDENTITY, QUANTIZE, SPARSE
from secant.interop.formats.tflite.quantization import Quantization, dequantize, quantize
from secant.interop.graph.editing import Readers, Reading
from secant.interop.graph.source import SourceGraph, SourceNode
from secant.interop.model import adapters
from secant.nn.adapter import Layout
from secant.tensor import Tensor

OUTPUTS_LAST = ("BATCH_MATMUL", "CONV_3D", "DEPTHWISE_CONV_2D", "EMBEDDING_LOOKUP", "EMBEDDING_LOOKUP_SPARSE", "GATHER")
SAME_PLACES = ("DENSIFY", "READ_VARIABLE", IDENTITY, SPARSE)  # these leave each value where it is


def uses(readers: Readers, part: SourceGraph, name: str) -> Iterator[tuple[Reading, Layout]]:
    weight = part.weights[name]
    shape = tuple(map(int, weight.shape))
    if len(shape) > 1 and (weight.dtype in FLOATS or _quantization(readers, part, name)):
        for reading in filter(adapters.is_matrix, readers.final(part, name)):
            is_last = reading.node.op in OUTPUTS_LAST
            yield reading, Layout(shape, -1 if is_last else 1, rows_are_outputs=not is_last)


def _quantization(readers: Readers, part: SourceGraph, name: str) -> Quantization | None:
    """That of the stored values, unless they are moved before they are dequantized."""
    for reading in readers.final(part, name):
        steps = [node for node in reading.path if node.op not in SAME_PLACES]
        if steps and steps[0].op == DEQUANTIZE:
            return steps[0].attributes["quantization"]
        if found := next((node.attributes["quantization"] for node in steps if node.op == DEQUANTIZE), None):
            return None if found.scale.ndim or found.zero_point.ndim else found
    return None


def _adapted(graph: SourceGraph) -> dict[str, Quantization]:
    """The quantized weights that have an adapter. LiteRT's int8 kernels count on weights that are never -128."""
    readers, found = Readers(graph), {}
    for name, weight in graph.weights.items():
        if weight.adapter and weight.dtype not in FLOATS and (own := _quantization(readers, graph, name)):
            stored: Any = weight._value  # which stays concrete inside a trace
            is_narrow = weight.dtype == int8 and own.scheme.bits == 8 and bool(np.min(to_host(stored)) > -128)
            found[name] = replace(own, scheme=own.scheme._replace(narrow_range=is_narrow))
    return found


def spliced(graph: SourceGraph) -> SourceGraph:
    """Each weight that has an adapter is replaced by nodes, the last of which has its name."""
    weights, nodes, quantizations = dict(graph.weights), [], _adapted(graph)

    def add(op: str, inputs: list[str], output: str, **attributes: object) -> str:
        nodes.append(SourceNode(output, op, 1, tuple(inputs), (output,), attributes))
        return output

    for name, weight in graph.weights.items():
        if adapter := weight.adapter:
            cells = {f"{name}.{role}": cell for role, cell in {"base": weights.pop(name), **adapter.factors()}.items()}
            weights |= cells
            (base, *factors), own = cells, quantizations.get(name)
            base = add(DEQUANTIZE, [base], f"{name}.dequantized", quantization=own) if own else base
            total = f"{name}.unrounded" if own else name
            add(adapters.LOW_RANK_SUM, [base, *factors], total, scale=adapter.scale, layout=adapter.layout)
            if own:
                add(QUANTIZE, [total], name, quantization=own)
    return replace(graph, nodes=(*nodes, *graph.nodes), weights=weights)


def merging(graph: SourceGraph) -> Callable[[Tensor], Tensor]:
    """A function from each weight of the graph to what a file holds for it."""
    quantizations = {id(graph.weights[name]): own for name, own in _adapted(graph).items()}

    def merged(weight: Tensor) -> Tensor:
        if not (own := quantizations.get(id(weight))):
            return adapters.merged(weight)
        return quantize(weight.adapter.change.added_to(dequantize(weight, quantization=own)), quantization=own)[0]

    return merged
