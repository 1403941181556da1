"""The range that each activation takes over the calibration data."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from secant.base.errors import ArgumentError, NonFiniteError
from secant.interop.graph.source import SourceNode
from secant.interop.model.model import Model

REDUCTIONS, VERSION = ("ReduceMin", "ReduceMax"), 13


def ranges(model: Model, names: Sequence[str], batches: Iterable[object]) -> dict[str, np.ndarray]:
    """The lowest and the highest number of each value, and 0. The graph reduces them itself, so none is kept."""
    graph = model._graph
    nodes = [
        SourceNode(f"{op} of {name}", op, VERSION, (name,), (f"{op} of {name}",), {"keepdims": 0})
        for name in names
        for op in REDUCTIONS
    ]
    extended = replace(graph, nodes=(*graph.nodes, *nodes), outputs=tuple(node.name for node in nodes), template=None)
    observer, ends, count = Model(extended.in_order(), model.device), np.zeros((len(names), 2)), 0
    for count, batch in enumerate(batches, 1):
        outputs = observer(*batch) if isinstance(batch, tuple) else observer(batch)
        found = np.reshape([float(x) for x in outputs.values()], (-1, 2))
        ends = np.stack([np.minimum(ends[:, 0], found[:, 0]), np.maximum(ends[:, 1], found[:, 1])], axis=1)
        if unbounded := [name for name, own in zip(names, ends) if not np.isfinite(own).all()]:
            raise NonFiniteError(
                f"in calibration batch {count}, the value {unbounded[0]!r} is NaN or infinite, so no scale fits it. "
                "Leave that batch out, or exclude the layers that read the value."
            )
    if not count:
        raise ArgumentError("calibration holds no batch. Pass some inputs of the model, or None for dynamic int8.")
    return dict(zip(names, ends))
