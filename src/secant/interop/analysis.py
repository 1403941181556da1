"""What a source graph tells before it runs: whether it is supported, what decides its shapes, and what trains."""

import re
from collections import defaultdict
from typing import Any, TypeAlias

import numpy as np

from secant.base.dtypes import ALL, FLOATS
from secant.base.errors import ModelError, UnsupportedError
from secant.interop.source import SourceGraph, SourceNode
from secant.interop.table import Use, table_of
from secant.tensor import Buffer, Parameter, Tensor

LARGEST_PLAIN = 64  # integer constants up to this size are indices and sizes, not weights
LARGEST_EPSILON = 1e-3
MASKED_OUT = -1e4  # what BERT adds to a score to hide it. Others add less
# A batch norm that was written as plain arithmetic adds and multiplies its statistics, so only their names tell them.
STATISTIC = re.compile(r"(moving|running)_(mean|var|variance)(:0)?$")
READS_LEVELS = re.compile("Integer|Q[A-Z]|[qQ]uantize|NBits")  # ops whose integer matrices are weights, however small


def require_supported(graph: SourceGraph) -> None:
    """Raise one error that lists everything in the graph that secant cannot run."""
    table = table_of(graph.format)
    obstacles = defaultdict(list)
    for node in graph.all_nodes():
        op = table.find(node)
        if op is None:
            obstacles[f"{node.op} of version {node.version}" if node.op in table else node.op].append(node.name)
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
        raise UnsupportedError(
            f"{graph.file} needs what secant does not support:{''.join(lines)}\n"
            f'To supply one, call sc.extend.importer_op(NAME, function, format="{graph.format}") before loading. '
            "To load a part of the model that does without, pass outputs= or inputs=."
        )


Uses: TypeAlias = list[tuple[SourceNode, str, Use]]


def _backwards(graph: SourceGraph) -> Uses:
    """Each use of a value, from the last node to the first, and in subgraphs too."""
    table = table_of(graph.format)
    ops = [(node, table.find(node)) for part in reversed(graph.all_graphs()) for node in reversed(part.nodes)]
    return [(node, name, use) for node, op in ops if op for name, use in op.uses(node) if name]


def _bulky_values(graph: SourceGraph) -> set[str]:
    """The values that follow from weights or from inputs such as images, and so are never known while tracing."""
    table = table_of(graph.format)
    bulky: set[str] = set()
    for part in graph.all_graphs():
        bulky.update(part.weights, part.trainable)
        bulky.update(name for name, x in part.constants.items() if _is_weighty(x) and x.size > LARGEST_PLAIN)
        specs = [(name, spec) for name in part.inputs if (spec := part.declared.get(name)) and spec.dtype in FLOATS]
        bulky.update(name for name, spec in specs if spec.shape is None or len(spec.shape) > 1)
        for node in part.nodes:
            op = table.find(node)
            if op and any(name in bulky and use is not Use.MEASURED for name, use in op.uses(node)):
                bulky.update(node.outputs)
    return bulky


def deciding_values(graph: SourceGraph, uses: Uses | None = None) -> set[str]:
    """The values whose elements decide a shape, and are best known while the model is traced."""
    deciding: set[str] = set()
    bulky = _bulky_values(graph)
    for node, name, use in uses or _backwards(graph):
        feeds = use is not Use.MEASURED and any(x in deciding and x not in bulky for x in node.outputs)
        if feeds or use in (Use.KNOWN, Use.LISTED):
            deciding.add(name)
    return deciding


def _flowing_values(graph: SourceGraph, uses: Uses) -> set[str]:
    """The values whose numbers reach an output, other than by deciding a shape."""
    flowing = {name for part in graph.all_graphs() for name in part.outputs}
    for node, name, use in uses:
        if use not in (Use.KNOWN, Use.LISTED, Use.MEASURED) and not flowing.isdisjoint(node.outputs):
            flowing.add(name)
    return flowing


def _is_weighty(constant: Any) -> bool:
    return isinstance(constant, np.ndarray) and constant.dtype in ALL and constant.ndim > 0


def weight_kinds(graph: SourceGraph) -> dict[SourceGraph, dict[str, type[Tensor]]]:
    """For the graph and each subgraph, which constants are Parameters and which Buffers. The rest are program."""
    reaches: dict[str, set[Use]] = defaultdict(set)
    uses = _backwards(graph)
    for node, name, use in uses:
        reaches[name].update(*(reaches[output] for output in node.outputs) if use is Use.CARRIED else [{use}])
    scales = _scales_of_levels(graph)
    levels = {name for node in graph.all_nodes() if READS_LEVELS.search(node.op) for name in node.inputs}
    deciding, flowing = deciding_values(graph, uses), _flowing_values(graph, uses)

    def kind_of(name: str, array: Any, marked: bool | None) -> type[Tensor] | None:
        if marked is not None and isinstance(array, np.ndarray) and array.dtype in ALL:
            marked = marked or _is_held_back(graph.format, name, reaches[name])
            return Parameter if marked and array.dtype in FLOATS and Use.ASSIGNED not in reaches[name] else Buffer
        if not _is_weighty(array):
            return None
        if array.size <= (0 if array.dtype in FLOATS or (array.ndim > 1 and name in levels) else LARGEST_PLAIN):
            return None
        trains = name not in scales and not STATISTIC.search(name) and _trains(array, reaches[name])
        if name in deciding and not (trains and name in flowing):
            return None
        return Parameter if trains else Buffer

    return {
        part: {name: kind for name, x in part.constants.items() if (kind := kind_of(name, x, part.trainable.get(name)))}
        for part in graph.all_graphs()
    }


def _is_held_back(format: str, name: str, uses: set[Use]) -> bool:
    """Whether a weight that the file does not train is one of a Keras layer that was frozen, and so could train."""
    return format == "keras" and Use.WEIGHT in uses and not STATISTIC.search(name)


def _scales_of_levels(graph: SourceGraph) -> set[str]:
    """What a dynamically quantized product multiplies its input's scale by: the scale of its integer weight."""
    nodes = list(graph.all_nodes())
    dynamic = {name for node in nodes if node.op == "DynamicQuantizeLinear" for name in node.outputs[1:2]}
    return {name for node in nodes if node.op == "Mul" and not dynamic.isdisjoint(node.inputs) for name in node.inputs}


def _trains(array: np.ndarray, uses: set[Use]) -> bool:
    if array.dtype not in FLOATS or Use.ASSIGNED in uses:
        return False
    return Use.WEIGHT in uses or (Use.TERM in uses and not _is_epsilon(array) and not _is_mask(array))


def _is_epsilon(array: np.ndarray) -> bool:
    """One small number that is round or minute, as training would not leave it."""
    number = float(array.flat[0])
    if array.size > 1 or not 0 < number <= LARGEST_EPSILON * 1.01:
        return False
    return number < 1e-6 or array.dtype.type(f"{number:.0e}") == array.flat[0]


def _is_mask(array: np.ndarray) -> bool:
    """Two values: one that hides, and one that lets through."""
    low, high = float(array.min()), float(array.max())
    return (low <= MASKED_OUT * 0.99 or (low, high) == (0, 1)) and bool(np.all((array == low) | (array == high)))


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
            readers[name].update(dict.fromkeys([node.name, node.name.removesuffix("/linear")]))  # a layer, too
            for output in node.outputs if use is Use.CARRIED else ():
                readers[name].update(readers[output])
    return {name: list(readers[name]) for name in weights}
