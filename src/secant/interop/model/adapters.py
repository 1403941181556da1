"""LoRA in a loaded model: where an adapter can go, the graph that runs with them, and what a saved file holds.

An adapter hangs on its weight's cell, so every cut of the model has it. In ONNX it applies to the nodes that the
pattern chose, as ordinary nodes. In the other formats it applies to every use of the weight.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from secant.base.dtypes import FLOATS
from secant.core.cells import Watched
from secant.interop.graph.editing import Readers, Reading, edited
from secant.interop.graph.op_table import OWN_OPS, Use, table_of
from secant.interop.graph.source import SourceGraph, SourceNode
from secant.nn.adapter import Layout, Site, low_rank_sum
from secant.tensor import Tensor

if TYPE_CHECKING:
    from secant.interop.formats.onnx.lora import Splice

NO_MATRICES = ("affine", "alpha", "bias", "extra", "peepholes", "scale", "shift", "slope")  # as ops name such inputs


@OWN_OPS.register("<low-rank sum>", since=1)
def _sum(weight: Tensor, lora_a: Tensor, lora_b: Tensor, *, scale: float, layout: Layout) -> Tensor:
    return low_rank_sum(weight, lora_a, lora_b, scale, layout)


def is_matrix(reading: Reading) -> bool:
    """Whether the op takes a matrix, a filter or a table here."""
    op = table_of(reading.part.format).find(reading.node)
    return reading.use is Use.WEIGHT and op is not None and op.input_name(reading.position) not in NO_MATRICES


def sites(graph: SourceGraph, holder: Watched) -> Iterator[Site]:
    readers = Readers(graph)
    for part in graph.all_graphs():
        for name, weight in part.weights.items():
            paths = weight.provenance.paths
            own = (name, *paths, *(path.rpartition(".")[0] for path in paths if "." in path))  # and its layer's name
            if graph.format == "onnx":
                from secant.interop.formats.onnx.lora import adaptable

                for reading, layout in adaptable(readers, part, name):
                    yield Site(weight, layout, (*own, *_node_names(reading)), holder, reading.node.name)
            elif weight.ndim > 1 and weight.dtype in FLOATS:
                names = [x for use in filter(is_matrix, readers.final(part, name)) for x in _node_names(use)]
                if names:
                    yield Site(weight, _outputs_last(tuple(map(int, weight.shape))), (*own, *names), holder)


def _node_names(reading: Reading) -> list[str]:
    return [name for node in (reading.node, *reading.path) for name in (node.name, node.name.removesuffix("/linear"))]


def _outputs_last(shape: tuple[int, ...]) -> Layout:
    """A depthwise filter ends in an axis of 1, after its channels."""
    return Layout(shape, -2 if len(shape) > 2 and shape[-1] == 1 else -1, rows_are_outputs=False)


def _has_adapters(graph: SourceGraph) -> bool:
    return any(weight.adapter for part in graph.all_graphs() for weight in part.weights.values())


def with_adapters(graph: SourceGraph) -> SourceGraph:
    """The graph as it runs."""
    if not _has_adapters(graph):
        return graph
    if graph.format != "onnx":
        return edited(graph, _summing)
    from secant.interop.formats.onnx.lora import Splicer

    return edited(graph, Splicer(graph).applied_to)


def _summing(part: SourceGraph) -> SourceGraph:
    """Each weight that has an adapter leaves its name to the sum of the two."""
    weights, sums = dict(part.weights), []
    for name, weight in part.weights.items():
        if adapter := weight.adapter:
            terms = {f"{name}.{role}": cell for role, cell in {"base": weights.pop(name), **adapter.factors()}.items()}
            weights |= terms
            attributes = {"scale": adapter.scale, "layout": adapter.layout}
            sums.append(SourceNode(name, "<low-rank sum>", 1, tuple(terms), (name,), attributes))
    return replace(part, nodes=(*sums, *part.nodes), weights=weights)


@dataclass(frozen=True)
class Saved:
    """How a model's adapters go into its file: merged into weights, or as nodes and arrays more in each graph."""

    merged: frozenset[int]  # the ids of the weights
    splices: dict[SourceGraph, list["Splice"]]
    arrays: dict[SourceGraph, dict[str, np.ndarray]]

    def value(self, weight: Tensor) -> Tensor:
        """What the file holds for a weight."""
        return weight.adapter.added_to(weight) if id(weight) in self.merged else weight


def for_saving(graph: SourceGraph) -> Saved:
    """An adapter merges if its weight is float and has one use, or if it applies to every use by its format."""
    parts = graph.all_graphs()
    adapted = [(part, name, weight) for part in parts for name, weight in part.weights.items() if weight.adapter]
    if graph.format != "onnx" or not adapted:
        return Saved(frozenset(id(weight) for *_, weight in adapted), {p: [] for p in parts}, {p: {} for p in parts})
    from secant.interop.formats.onnx.lora import Splicer, merges

    readers = Readers(graph)
    merged = frozenset(id(weight) for part, name, weight in adapted if merges(readers, part, name))
    splicer = Splicer(graph, merged)
    arrays = {p: splicer.constants[p] | {name: np.asarray(x) for name, x in splicer.weights[p].items()} for p in parts}
    return Saved(merged, {part: list(splicer.splices[part].values()) for part in parts}, arrays)
