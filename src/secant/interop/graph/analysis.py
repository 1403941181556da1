"""What a source graph tells before it runs: whether it is supported, what decides its shapes, and what trains."""

from collections import defaultdict
from typing import Any, TypeAlias

import numpy as np

from secant.base.dtypes import ALL, FLOATS
from secant.base.errors import ModelError, UnsupportedError
from secant.interop.graph.op_table import Use
from secant.interop.graph.source import SourceGraph, SourceNode
from secant.interop.graph.trainability import SHAPING, STATISTIC, Guesser
from secant.nn.provenance import Reason
from secant.tensor import Buffer, Parameter, Tensor

LARGEST_PLAIN = 64  # integer constants up to this size are indices and sizes, not weights


def require_supported(graph: SourceGraph) -> None:
    """Raise one error that lists everything in the graph that secant cannot run."""
    obstacles = defaultdict(list)
    for node in graph.all_nodes():
        op = graph.dialect.find(node)
        if op is None:
            is_known = node.op in graph.dialect.op_table()
            obstacles[f"{node.op} of version {node.version}" if is_known else node.op].append(node.name)
        elif lacking := op.lacks(node):
            obstacles[f"{node.op} with {' and '.join(lacking)}"].append(node.name)
        elif fault := op.fault(node):
            raise ModelError(f"in {graph.file}, {node} {fault}.")
    for name, kind in (item for part in graph.all_graphs() for item in part.unreadable.items()):
        obstacles[f"a value of the type {kind}"].append(name)
    if obstacles:
        lines = [
            f'\n  {what}, at "{places[0]}"' + (f" and {len(places) - 1} more" if places[1:] else "")
            for what, places in sorted(obstacles.items())
        ]
        for start, advice in (graph.dialect.advice or {}).items():
            lines += [f"\n{advice}"] if any(what.startswith(start) for what in obstacles) else []
        raise UnsupportedError(
            f"{graph.file} needs what secant does not support:{''.join(lines)}\n"
            f'To supply one, call sc.extend.importer_op(NAME, function, format="{graph.dialect.name}") before loading. '
            "To load a part of the model that does without, pass outputs= or inputs=."
        )


Uses: TypeAlias = list[tuple[SourceNode, str, Use]]


def _backwards(graph: SourceGraph) -> Uses:
    """Each use of a value, from the last node to the first, and in subgraphs too."""
    find = graph.dialect.find
    ops = [(node, find(node)) for part in reversed(graph.all_graphs()) for node in reversed(part.nodes)]
    return [(node, name, use) for node, op in ops if op for name, use in op.uses(node) if name]


def _runtime_values(graph: SourceGraph) -> set[str]:
    """The values that follow from weights or from inputs such as images, and so are never known while tracing."""
    runtime: set[str] = set()
    for part in graph.all_graphs():
        runtime.update(part.weights, part.trainable)
        runtime.update(name for name, x in part.constants.items() if _is_numeric_array(x) and x.size > LARGEST_PLAIN)
        specs = [(name, spec) for name in part.inputs if (spec := part.declared.get(name)) and spec.dtype in FLOATS]
        runtime.update(name for name, spec in specs if spec.shape is None or len(spec.shape) > 1)
        for node in part.nodes:
            op = graph.dialect.find(node)
            if op and any(name in runtime and use is not Use.MEASURED for name, use in op.uses(node)):
                runtime.update(node.outputs)
    return runtime


def deciding_values(graph: SourceGraph, uses: Uses | None = None) -> set[str]:
    """The values whose elements decide a shape. Knowing them while the model is traced avoids a graph break."""
    deciding: set[str] = set()
    runtime = _runtime_values(graph)
    for node, name, use in uses or _backwards(graph):
        feeds = use is not Use.MEASURED and any(x in deciding and x not in runtime for x in node.outputs)
        if feeds or use in (Use.KNOWN, Use.LISTED):
            deciding.add(name)
    return deciding


def _flowing_values(graph: SourceGraph, uses: Uses) -> set[str]:
    """The values whose numbers reach an output, other than by deciding a shape."""
    flowing = {name for part in graph.all_graphs() for name in part.outputs}
    for node, name, use in uses:
        if use not in SHAPING and not flowing.isdisjoint(node.outputs):
            flowing.add(name)
    return flowing


def _is_numeric_array(constant: Any) -> bool:
    return isinstance(constant, np.ndarray) and constant.dtype in ALL and constant.ndim > 0


def weight_kinds(graph: SourceGraph) -> dict[SourceGraph, dict[str, type[Tensor]]]:
    """For the graph and each subgraph, which constants are Parameters and which Buffers. The rest are program."""
    return {
        part: {name: Parameter if reason.makes_parameter else Buffer for name, reason in reasons.items()}
        for part, reasons in weight_reasons(graph).items()
    }


def weight_reasons(graph: SourceGraph) -> dict[SourceGraph, dict[str, Reason]]:
    """For the graph and each subgraph, the constants that are weights, and why each trains or does not."""
    dialect, uses = graph.dialect, _backwards(graph)
    guesser, scales = Guesser(graph, uses), dialect.weight_scales(graph) if dialect.weight_scales else set()
    quantized = {name for node in graph.nodes_matching(dialect.roles.quantized) for name in node.inputs}
    deciding, flowing = deciding_values(graph, uses), _flowing_values(graph, uses)
    marks_weights = any(part.trainable for part in graph.all_graphs())  # then no other constant trains

    def is_weight(name: str, array: np.ndarray, stated: Reason | None) -> bool:
        is_float = array.dtype in FLOATS
        if not array.ndim:
            return is_float and stated is not None and stated.makes_parameter and name not in deciding
        if array.size <= (0 if is_float or (array.ndim > 1 and name in quantized) else LARGEST_PLAIN):
            return False
        return name not in deciding or (is_float and name in flowing and guesser.by_use(name, array).makes_parameter)

    def reason_of(part: SourceGraph, name: str, array: Any) -> Reason | None:
        marked, reaches = part.trainable.get(name), guesser.reaches[name]
        stated = part.provenance[name].reason if name in part.provenance else None
        if not isinstance(array, np.ndarray) or array.dtype not in ALL:
            return None
        if marked is None and Use.ASSIGNED not in reaches and not is_weight(name, array, stated):
            return None
        if array.dtype not in FLOATS:
            return Reason.NOT_FLOAT
        if Use.ASSIGNED in reaches:
            return Reason.ASSIGNED
        if marked:
            return stated or Reason.PARAMETER
        if marks_weights:
            is_frozen_layer = dialect.marks_frozen_layers and Use.WEIGHT in reaches and not STATISTIC.search(name)
            return Reason.FROZEN if is_frozen_layer else Reason.BUFFER
        return stated or (Reason.SCALE if name in scales else guesser.guess(name, array))

    return {
        part: {name: reason for name, x in part.constants.items() if (reason := reason_of(part, name, x))}
        for part in graph.all_graphs()
    }


def readers_of_weights(graph: SourceGraph) -> dict[str, list[str]]:
    """For each weight, the nodes that read it, also behind casts, slices and reshapes."""
    readers: dict[str, dict[str, None]] = defaultdict(dict)
    from_weight = {name for part in graph.all_graphs() for name in part.weights}
    weights = list(from_weight)
    uses = list(_backwards(graph))
    for node, name, use in reversed(uses):
        if use is Use.CARRIED and name in from_weight:
            from_weight.update(node.outputs)
    for node, name, use in uses:
        if name in from_weight:
            readers[name].update(dict.fromkeys(graph.dialect.names_of(node)))
            for output in node.outputs if use is Use.CARRIED else ():
                readers[name].update(readers[output])
    return {name: list(readers[name]) for name in weights}
