"""A tied weight that an exporter has stored twice, the second time transposed.

Both copies stay weights, under the file's names. Each gets the gradient of all the uses of either, so an optimizer
moves them together, as it would move the one weight of the source.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from secant.interop.graph.op_table import OWN_OPS
from secant.interop.graph.source import SourceGraph, SourceNode
from secant.nn.provenance import Provenance, Reason
from secant.quantization.straight_through import straight_through
from secant.tensor import Parameter, Tensor, wrap

Ties = tuple[tuple[str, str], ...]  # the names of each copy and its source


def transposed_copies(graph: SourceGraph, weights: Collection[str]) -> dict[str, str]:
    """For each constant that was folded from a parameter and is exactly its transpose, the name of that parameter.

    Only the constants that `weights` names count.
    """

    def matrices(reason: Reason) -> Mapping[str, Provenance]:
        known = {name: x for name, x in graph.provenance.items() if x.reason is reason and x.paths}
        return {name: x for name, x in known.items() if name in weights and graph.constants[name].ndim == 2}

    by_path = {path: name for name, provenance in matrices(Reason.PARAMETER).items() for path in provenance.paths}
    copies = {}
    for name, provenance in matrices(Reason.FOLDED).items():
        if source := by_path.get(provenance.paths[0]):
            copy, original = graph.constants[name], graph.constants[source]
            if copy.dtype == original.dtype and np.array_equal(copy, original.T):
                copies[name] = source
    return copies


def trainable_ties(weights: Mapping[str, Tensor]) -> Ties:
    """The ties whose copy and source both train. Freezing only one of them lets the other train by itself."""
    names = {id(x): name for name, x in weights.items() if isinstance(x, Parameter) and not x.frozen}
    pairs = [(name, weights[name].provenance.tied_to) for name in names.values()]
    return tuple((name, names[id(source)]) for name, source in pairs if id(source) in names)


@OWN_OPS.register("<tied>", since=1, outputs=None)
def _tied(source: Tensor, *copies: Tensor) -> list[Tensor]:
    """The weights as they are. The tangent of each is the sum of all their tangents."""
    total = sum((copy.T for copy in copies), source)
    tied_copies = [wrap(straight_through(copy.value, total.T.value)) for copy in copies]
    return [wrap(straight_through(source.value, total.value)), *tied_copies]


def with_ties(graph: SourceGraph, ties: Ties) -> SourceGraph:
    """The graph with a node that ties each source to its copies, and whose outputs take their names."""
    if not (ties := tuple(tie for tie in ties if graph.weights.keys() >= set(tie))):  # an override may prune some
        return graph
    weights, nodes = dict(graph.weights), []
    for source in dict.fromkeys(source for _, source in ties):
        names = (source, *(copy for copy, own in ties if own == source))
        stored = {f"{name}<stored>": weights.pop(name) for name in names}
        weights |= stored
        nodes.append(SourceNode(source, "<tied>", 1, tuple(stored), names, {}))
    return replace(graph, nodes=(*nodes, *graph.nodes), weights=weights)
