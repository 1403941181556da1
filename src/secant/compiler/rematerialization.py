"""Rematerialization: a kernel that needs several elementwise functions of one value reads it, and recomputes them.

The derivative of an activation saves such functions, as GELU's saves an erf and an exp. Recomputing is cheaper.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from secant.base.sizes import same_shape
from secant.compiler.fusion import LARGEST_GROUP, Group
from secant.core.graph import Node, Var

MOST_REPEATED = 16  # nodes
SHORT_EPILOGUE, MANY_RESULTS = 8, 3


def recompute(groups: Sequence[Group], viewed: Collection[Var]) -> None:
    """Move work into later groups where that leaves less to store. The `viewed` values stay in memory."""
    _thin_epilogues(groups, viewed)
    maker = {var: group for group in groups for var in group.outputs}
    readers = Counter(var for group in groups for var in set(group.inputs) if maker.get(var) is not group)
    for group in groups:
        anchored = group.anchor.inputs if group.anchor else ()
        read = [var for node in group.nodes for var in node.inputs if maker.get(var, group) is not group]
        for source in dict.fromkeys(map(maker.__getitem__, read)):
            if not same_shape(source.shape, group.shape) or len(group.nodes) + MOST_REPEATED > LARGEST_GROUP:
                continue
            # What is stored for this group alone.
            saved = {var for var in read if maker[var] is source and readers[var] == 1}.difference(viewed, anchored)
            nodes = _cheapest_recipe(source, saved, stored={*source.outputs} - saved)
            made = {node.outputs[0] for node in nodes}
            if made.isdisjoint(group.passes) and made.isdisjoint(anchored):
                leaves = [*dict.fromkeys(var for node in nodes for var in node.inputs if var not in made)]
                own = {*source.passes, *(source.anchor.outputs if source.anchor else ())}
                needed = [*(var for var in source.outputs if var not in made), *(var for var in leaves if var in own)]
                source.outputs = [*dict.fromkeys(needed)]
                maker |= dict.fromkeys(source.outputs, source)
                readers.update(leaves)
                group.nodes[:0] = nodes
                group.passes |= dict.fromkeys(made, 0)


def _thin_epilogues(groups: Sequence[Group], viewed: Collection[Var]) -> None:
    """A short epilogue that stores several functions of a matmul's result, as before a norm's gradient, stores only the
    result. No one of its readers would gain by that alone."""
    readers: dict[Var, list[Group]] = defaultdict(list)
    for group in groups:
        for var in dict.fromkeys(group.inputs):
            readers[var].append(group)
    for source in groups:
        if not (source.anchor and 0 < len(source.nodes) <= SHORT_EPILOGUE and len(source.outputs) >= MANY_RESULTS):
            continue
        results = [var for var in source.outputs if var in source.passes]
        takers = {group: None for var in results for group in readers[var] if group is not source}
        if any(var in viewed for var in results) or not all(_can_repeat(group, source) for group in takers):
            continue
        for group in takers:
            needed, nodes = set(group.inputs), []
            for node in reversed(source.nodes):
                if node.outputs[0] in needed:
                    needed.update(node.inputs)
                    nodes.append(node)
            group.nodes[:0] = nodes[::-1]
            group.passes |= {node.outputs[0]: 0 for node in nodes}
        source.nodes, source.passes, source.outputs = [], {}, list(source.anchor.outputs)


def _can_repeat(group: Group, source: Group) -> bool:
    fits = same_shape(group.shape, source.shape) and len(group.nodes) + SHORT_EPILOGUE <= LARGEST_GROUP
    return fits and not group.anchor


def _cheapest_recipe(source: Group, saved: set[Var], stored: set[Var]) -> list[Node]:
    """The nodes that give the saved values from the fewest bytes. Values that are stored anyway cost only a read."""

    def cost(variables: set[Var]) -> int:
        large = (var for var in variables if same_shape(var.shape, source.shape))
        return sum(var.dtype.itemsize * (1 if var in stored else 2) for var in large)

    frontier = set(saved)
    nodes: list[Node] = []
    best, least = 0, cost(frontier)
    for node in reversed(source.nodes):
        result = node.outputs[0]
        is_plain = node.primitive.family == "elementwise" and same_shape(result.shape, source.shape)
        if result in frontier and result not in stored and is_plain and len(nodes) < MOST_REPEATED:
            frontier = frontier - {result} | set(node.inputs)
            nodes.append(node)
            if cost(frontier) < least:
                best, least = len(nodes), cost(frontier)
    return nodes[:best][::-1]
