"""Partitions a graph into stages that run on the GPU, on the CPU, or as a loop or branch that Python drives.

The CPU runs what has no exact kernel on a GPU. It also runs small work on values that are on the host already, if a
result of that is wanted on the host: by another of its nodes, by a check, by a loop or branch, or by the caller.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from secant.backends.gpu.lowering.pipeline import has_lowering
from secant.backends.gpu.memory.residence import is_small
from secant.backends.gpu.target import Target
from secant.base.config import config
from secant.base.dtypes import EXACT
from secant.base.sizes import Size
from secant.core.graph import Graph, Node, Var
from secant.primitives.indexing import checked

INTEGERS_PER_FLOAT = 16  # results stay on the host up to this many times the size, if they are integers
HOST, DEVICE, CONTROL = KINDS = range(3)  # stages alternate in this order


def has_kernel(node: Node, target: Target) -> bool:
    dtypes = target.capabilities.dtypes
    if node.primitive.family == "control":  # the nodes inside are placed when their subgraph is compiled
        return all(var.dtype in dtypes for var in node.outputs)
    return has_lowering(node.primitive) and all(var.dtype in dtypes for var in (*node.inputs, *node.outputs))


def host_nodes(
    graph: Graph, target: Target, on_host: Sequence[bool], size_of: Callable[[Size], int]
) -> frozenset[Node]:
    """`on_host` says for each input where it lies."""
    available = {var for var, flag in zip(graph.inputs, on_host) if flag}
    forced, allowed = set(), set()
    for node in graph.nodes:
        if not has_kernel(node, target):
            forced.add(node)
        elif all(var in available or var.constant is not None for var in node.inputs) and (
            node.primitive.family == "view"
            or all(is_small(size_of(var.size), var.dtype) for var in (*node.inputs, *node.outputs))
        ):
            allowed.add(node)
        else:
            continue
        available.update(node.outputs)

    def is_tiny(var: Var) -> bool:
        """Integers are mostly indices and counters, which are best kept where they will be checked."""
        if var.dtype in EXACT:
            return not var.ndim or size_of(var.size) <= INTEGERS_PER_FLOAT * config.gpu_threshold
        return size_of(var.size) <= config.gpu_threshold

    wanted = set(filter(is_tiny, graph.outputs))
    for node in reversed(graph.nodes):
        if node in allowed and (node.primitive.effect or not wanted.isdisjoint(node.outputs)):
            forced.add(node)
        if node in forced:
            wanted.update(node.inputs)
        elif node.primitive.family == "control":
            wanted.update(filter(is_tiny, node.inputs))
    return frozenset(forced)


class Part(NamedTuple):
    kind: int
    graph: Graph  # its inputs and outputs are the whole graph's own Vars


def partition(graph: Graph, on_host: Collection[Node]) -> list[Part]:
    """As few stages as the transfers allow. A loop or a branch is one by itself."""
    phases: dict[Node, int] = {}
    last_effect = 0
    for node in graph.nodes:
        kind = HOST if node in on_host else CONTROL if node.primitive.family == "control" else DEVICE
        is_ordered = node.has_effect and node.primitive is not checked
        earliest = max([last_effect * is_ordered, *(phases[var.node] for var in node.inputs if var.node)])
        phases[node] = earliest + (kind - earliest) % len(KINDS)
        last_effect = phases[node] if is_ordered else last_effect

    # A view costs nothing only in the stage that reads it.
    first_read: dict[Var, int] = {}
    for node in reversed(graph.nodes):
        read = first_read.get(node.outputs[0]) if node.primitive.family == "view" else None
        if read is not None and read % len(KINDS) == phases[node] % len(KINDS):
            phases[node] = read
        first_read.update({var: min(phases[node], first_read.get(var, phases[node])) for var in node.inputs})

    stages: dict[tuple[int, int], list[Node]] = {}
    for number, node in enumerate(graph.nodes):
        stages.setdefault((phases[node], number if phases[node] % len(KINDS) == CONTROL else 0), []).append(node)
    parts, needed = [], set(graph.outputs)
    for (phase, _), nodes in sorted(stages.items(), reverse=True):
        made = dict.fromkeys(var for node in nodes for var in node.outputs)
        read_here = dict.fromkeys(var for node in nodes for var in node.inputs)
        inputs = [var for var in read_here if var not in made and var.constant is None]
        outputs = [var for var in made if var in needed]
        parts.append(Part(phase % len(KINDS), Graph(inputs, nodes, outputs, graph.scope)))
        needed.update(inputs)
    return parts[::-1]
