"""TensorFlow 1 graphs hold both modes, and choose by a flag that is false unless it is fed. `train()` sets it."""

from dataclasses import replace

import numpy as np

from secant.interop.graph.editing import edited
from secant.interop.graph.source import SourceGraph, SourceNode

FLAG_NAMES = ("keras_learning_phase", "is_training", "phase_train", "training")


def with_training_flags(graph: SourceGraph) -> SourceGraph:
    def edit(part: SourceGraph) -> SourceGraph:
        flags = {node.outputs[0]: np.array(True) for node in part.nodes if _is_flag(node)}
        nodes = tuple(node for node in part.nodes if not _is_flag(node))
        return replace(part, nodes=nodes, constants=part.constants | flags) if flags else part

    return edited(graph, edit)


def _is_flag(node: SourceNode) -> bool:
    is_optional_bool = node.op == "PlaceholderWithDefault" and node.attributes.get("dtype") == np.bool_
    return is_optional_bool and bool(node.outputs[0]) and node.name.rpartition("/")[2] in FLAG_NAMES
