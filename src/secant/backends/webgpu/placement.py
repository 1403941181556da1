"""Which nodes of a graph the CPU runs, and the stages into which that cuts it.

The CPU runs what has no exact kernel on a GPU. It also runs small work on values that are on the host already, if a
result of that is wanted on the host: by another of its nodes, by a check, by a loop or branch, or by the caller.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from secant.backends.webgpu.residence import is_small
from secant.backends.webgpu.wgsl import SUPPORTED
from secant.base.config import config
from secant.base.dtypes import EXACT
from secant.base.sizes import Size
from secant.core.graph import Graph, Node, Var
from secant.core.registry import kernels
from secant.primitives.indexing import checked

INTEGERS_PER_FLOAT = 16  # results stay on the host up to so many times the size, if they are integers
HOST, DEVICE, CONTROL = KINDS = range(3)  # stages take turns in this order


def has_kernel(node: Node) -> bool:
    primitive = node.primitive
    if primitive.family == "control":  # the nodes inside are placed in their turn
        return all(var.dtype in SUPPORTED for var in node.outputs)
    is_known = primitive.family in ("view", "elementwise", "reduction") or ("webgpu", primitive.name) in kernels
    return (is_known or primitive is checked) and all(var.dtype in SUPPORTED for var in (*node.inputs, *node.outputs))


def host_nodes(graph: Graph, on_host: Sequence[bool], size_of: Callable[[Size], int]) -> frozenset[Node]:
    """`on_host` says for each input where it lies."""
    available = {var for var, flag in zip(graph.inputs, on_host) if flag}
    forced, allowed = set(), set()
    for node in graph.nodes:
        if not has_kernel(node):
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


class Cut(NamedTuple):
    kind: int
    graph: Graph  # its inputs and outputs are the whole graph's own Vars


def cut(graph: Graph, on_host: Collection[Node]) -> list[Cut]:
    """As few stages as the crossings allow. A loop or a branch is one by itself."""
    turns: dict[Node, int] = {}
    last_effect = 0
    for node in graph.nodes:
        kind = HOST if node in on_host else CONTROL if node.primitive.family == "control" else DEVICE
        is_ordered = node.has_effect and node.primitive is not checked
        earliest = max([last_effect * is_ordered, *(turns[var.node] for var in node.inputs if var.node)])
        turns[node] = earliest + (kind - earliest) % len(KINDS)
        last_effect = turns[node] if is_ordered else last_effect

    # A view costs nothing only in the stage that reads it.
    first_read: dict[Var, int] = {}
    for node in reversed(graph.nodes):
        read = first_read.get(node.outputs[0]) if node.primitive.family == "view" else None
        if read is not None and read % len(KINDS) == turns[node] % len(KINDS):
            turns[node] = read
        first_read.update({var: min(turns[node], first_read.get(var, turns[node])) for var in node.inputs})

    stages: dict[tuple[int, int], list[Node]] = {}
    for number, node in enumerate(graph.nodes):
        stages.setdefault((turns[node], number if turns[node] % len(KINDS) == CONTROL else 0), []).append(node)
    cuts, needed = [], set(graph.outputs)
    for (turn, _), nodes in sorted(stages.items(), reverse=True):
        made = dict.fromkeys(var for node in nodes for var in node.outputs)
        read_here = dict.fromkeys(var for node in nodes for var in node.inputs)
        inputs = [var for var in read_here if var not in made and var.constant is None]
        cuts.append(Cut(turn % len(KINDS), Graph(inputs, nodes, [var for var in made if var in needed], graph.scope)))
        needed.update(inputs)
    return cuts[::-1]
