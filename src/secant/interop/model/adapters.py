"""LoRA in a loaded model: where an adapter can go, and the graph that runs with the adapters.

An adapter is stored on its weight, so every cut of the model has it. It applies to every use of the weight, unless the
dialect has LoRA hooks, which apply it only to the nodes that the user's pattern chose.
"""

from collections.abc import Iterator
from dataclasses import replace

from secant.base.dtypes import FLOATS, DType
from secant.core.cells import Watched
from secant.interop.graph.editing import Readers, Reading, edited
from secant.interop.graph.op_table import OWN_OPS, Use
from secant.interop.graph.source import SourceGraph, SourceNode
from secant.nn.adapter import Layout, LowRank, Site
from secant.tensor import Tensor

LOW_RANK_SUM = "<low-rank sum>"
NO_MATRICES = ("affine", "alpha", "bias", "extra", "peepholes", "scale", "shift", "slope")  # as ops name such inputs


@OWN_OPS.register(LOW_RANK_SUM, since=1)
def _sum(weight: Tensor, lora_a: Tensor, lora_b: Tensor, *, scale: float, layout: Layout) -> Tensor:
    return LowRank(lora_a, lora_b, scale, layout).added_to(weight)


@OWN_OPS.register("<low-rank change>", since=1)
def _change(lora_a: Tensor, lora_b: Tensor, *, scale: float, layout: Layout, dtype: DType) -> Tensor:
    return LowRank(lora_a, lora_b, scale, layout).whole().astype(dtype)


@OWN_OPS.register("<low-rank matmul>", since=1)
def _matmul(
    lora_a: Tensor, lora_b: Tensor, x: Tensor, *, scale: float, layout: Layout, dtype: DType, transposed: bool
) -> Tensor:
    return LowRank(lora_a, lora_b, scale, layout).times(x, transposed).astype(dtype)


@OWN_OPS.register("<low-rank rows>", since=1)
def _rows(lora_a: Tensor, lora_b: Tensor, indices: Tensor, *, scale: float, layout: Layout, dtype: DType) -> Tensor:
    return LowRank(lora_a, lora_b, scale, layout).rows(indices).astype(dtype)


def is_matrix(reading: Reading) -> bool:
    """Whether the op takes a matrix, a filter or a table here."""
    op = reading.part.dialect.find(reading.node)
    return reading.use is Use.WEIGHT and op is not None and op.input_name(reading.position) not in NO_MATRICES


def sites(graph: SourceGraph, holder: Watched) -> Iterator[Site]:
    readers = Readers(graph)
    for part in graph.all_graphs():
        for name, weight in part.weights.items():
            paths = weight.provenance.paths
            own = (name, *paths, *(path.rpartition(".")[0] for path in paths if "." in path))  # and its layer's name
            if hooks := graph.dialect.lora:
                for reading, layout in hooks.uses(readers, part, name):
                    yield Site(weight, layout, (*own, *_node_names(reading)), holder, reading.node.name)
            elif weight.ndim > 1 and weight.dtype in FLOATS:
                names = [x for use in filter(is_matrix, readers.final(part, name)) for x in _node_names(use)]
                if names:
                    shape = tuple(map(int, weight.shape))
                    layout = Layout(shape, 1, True) if graph.dialect.has_outputs_first else _outputs_last(shape)
                    yield Site(weight, layout, (*own, *names), holder)


def _node_names(reading: Reading) -> list[str]:
    return [name for node in (reading.node, *reading.path) for name in reading.part.dialect.names_of(node)]


def _outputs_last(shape: tuple[int, ...]) -> Layout:
    """A depthwise filter ends in an axis of 1, after its channels."""
    return Layout(shape, -2 if len(shape) > 2 and shape[-1] == 1 else -1, rows_are_outputs=False)


def _has_adapters(graph: SourceGraph) -> bool:
    return any(weight.adapter for part in graph.all_graphs() for weight in part.weights.values())


def with_adapters(graph: SourceGraph) -> SourceGraph:
    """The graph as it runs."""
    if not _has_adapters(graph):
        return graph
    return graph.dialect.lora.spliced(graph) if graph.dialect.lora else edited(graph, _summing)


def _summing(part: SourceGraph) -> SourceGraph:
    """Replace each weight that has an adapter by a node, of the same name, that adds the two."""
    weights, sums = dict(part.weights), []
    for name, weight in part.weights.items():
        if adapter := weight.adapter:
            terms = {f"{name}.{role}": cell for role, cell in {"base": weights.pop(name), **adapter.factors()}.items()}
            weights |= terms
            attributes = {"scale": adapter.scale, "layout": adapter.layout}
            sums.append(SourceNode(name, LOW_RANK_SUM, 1, tuple(terms), (name,), attributes))
    return replace(part, nodes=(*sums, *part.nodes), weights=weights)


def merged(weight: Tensor) -> Tensor:
    """A weight with its adapter, if it has one, added to it."""
    return weight.adapter.added_to(weight) if weight.adapter else weight
