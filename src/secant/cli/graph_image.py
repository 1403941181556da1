"""An image of a model as its file has it. A box is a node, with its op, its name, its weights and its results."""

from collections.abc import Mapping

import numpy as np

from secant.base.errors import UnsupportedError
from secant.cli.terminal import described, printable, type_text
from secant.debug.graph_image import Box, Picture, image_of
from secant.interop.graph.source import SourceGraph
from secant.transforms.spec import Spec

MOST_NODES = 20_000
MOST_LISTED = 4  # constants or results in one box


def draw(graph: SourceGraph, specs: Mapping[str, Spec]) -> Picture:
    if (count := sum(1 for _ in graph.all_nodes())) > MOST_NODES:
        raise UnsupportedError(f"{graph.file} has {count:,} nodes, and an image holds {MOST_NODES:,} at most.")
    titles = {
        inner: printable(f"{number} of {len(node.subgraphs)} in {node}")
        for node in graph.all_nodes()
        for number, inner in enumerate(node.subgraphs, 1)
    }
    panels = [(title, _boxes(inner, inner.declared)) for inner, title in titles.items()]
    return image_of([("", _boxes(graph, specs)), *panels])


def _boxes(graph: SourceGraph, specs: Mapping[str, Spec]) -> list[Box]:
    def types(*names: str) -> list[str]:
        return [type_text(described(specs[name])) for name in names if name in specs][:MOST_LISTED]

    box_of = {name: Box([name, *types(name)], "input") for name in (*graph.inputs, *graph.captured)}
    boxes = list(box_of.values())
    for node in graph.nodes:
        constants = [graph.constants.get(name) for name in node.inputs]
        weights = [f"with {list(x.shape)}" for x in constants if isinstance(x, np.ndarray) and x.ndim][:MOST_LISTED]
        sources = [box_of[name] for name in dict.fromkeys(node.reads) if name in box_of]
        boxes.append(Box([node.op, node.name, *weights, *types(*node.outputs)], "" if weights else "view", sources))
        box_of.update(dict.fromkeys(node.outputs, boxes[-1]))
    ends = [Box([name, *types(name)], "output", [box_of[name]] if name in box_of else []) for name in graph.outputs]
    return boxes + ends
