"""What a source graph tells before it runs: whether it is supported, what decides its shapes, and what trains."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from secant.base.dtypes import FLOATS
from secant.base.errors import ModelError, UnsupportedError
from secant.interop.source import SourceGraph, SourceNode
from secant.interop.table import Use, table_of
from secant.tensor import Buffer, Parameter, Tensor

LARGEST_PLAIN = 64  # integer constants up to this size are indices and sizes, not weights
LARGEST_EPSILON = 1e-3
MASKED_OUT = -1e4  # what BERT adds to a score to hide it. Others add less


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
    for name, kind in graph.unreadable.items():
        obstacles[f"a value of the type {kind}"].append(name)
    if obstacles:
        lines = [
            f'\n  {what}, at "{places[0]}"' + (f" and {len(places) - 1} more" if places[1:] else "")
            for what, places in sorted(obstacles.items())
        ]
        raise UnsupportedError(
            f"{graph.file} needs what secant does not support:{''.join(lines)}\n"
            "To load a part of the model that does without, pass outputs= or inputs=."
        )


def _backwards(graph: SourceGraph) -> Iterator[tuple[SourceNode, str, Use]]:
    """Each use of a value, from the last node to the first."""
    table = table_of(graph.format)
    for node in reversed(graph.nodes):
        if op := table.find(node):
            yield from ((node, name, use) for name, use in op.uses(node) if name)


def deciding_values(graph: SourceGraph) -> set[str]:
    """The values whose elements decide a shape, and so have to be known while the model is traced."""
    deciding: set[str] = set()
    for node, name, use in _backwards(graph):
        if use in (Use.KNOWN, Use.LISTED) or (use is not Use.MEASURED and not deciding.isdisjoint(node.outputs)):
            deciding.add(name)
    return deciding


def weight_kinds(graph: SourceGraph) -> dict[str, type[Tensor]]:
    """Which constants are Parameters and which Buffers. The others are part of the program."""
    reaches: dict[str, set[Use]] = defaultdict(set)
    for node, name, use in _backwards(graph):
        reaches[name].update(*(reaches[output] for output in node.outputs) if use is Use.CARRIED else [{use}])
    deciding = deciding_values(graph)
    return {
        name: Parameter if _trains(array, reaches[name]) else Buffer
        for name, array in graph.constants.items()
        if name not in deciding and array.ndim and array.size > (0 if array.dtype in FLOATS else LARGEST_PLAIN)
    }


def _trains(array: np.ndarray, uses: set[Use]) -> bool:
    if array.dtype not in FLOATS:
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
    from_weight = set(graph.weights)
    uses = list(_backwards(graph))
    for node, name, use in reversed(uses):
        if use is Use.CARRIED and name in from_weight:
            from_weight.update(node.outputs)
    for node, name, use in uses:
        if name in from_weight:
            readers[name][node.name] = None
            for output in node.outputs if use is Use.CARRIED else ():
                readers[name].update(readers[output])
    return {name: list(readers[name]) for name in graph.weights}
