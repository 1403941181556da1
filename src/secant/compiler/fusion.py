"""Fusion: nodes are gathered into groups, and each group becomes one kernel whose inner values stay in registers.

A group is one of:
- elementwise ops of one shape, with any reductions of that shape over the same axes, and the ops on their results.
  Where a result is broadcast back, as in softmax or a norm, the kernel makes several passes over each row;
- a matmul or a convolution with elementwise ops as its epilogue;
- any other node, alone.
"""

import itertools
from dataclasses import dataclass, field

from secant.base.sizes import Shape, hint, is_one, is_static, product, same_shape
from secant.compiler.interrupting import heavy_nodes, updating_values
from secant.core.graph import Graph, Node, Var

LARGEST_GROUP = 96  # nodes; longer kernels spill registers and compile slowly
LONGEST_ROW = 16384  # a reduction of more elements than this to one number is split among threads


@dataclass(eq=False)
class Group:
    shape: Shape  # what the kernel loops over
    position: float  # groups run in this order
    anchor: Node | None = None  # the node that is neither elementwise nor a reduction
    nodes: list[Node] = field(default_factory=list)  # the others
    axes: tuple[int, ...] = ()  # reduced
    passes: dict[Var, int] = field(default_factory=dict)  # for each value, the first pass over a row that has it
    outputs: list[Var] = field(default_factory=list)  # the values that something outside reads
    readers: set["Group"] = field(default_factory=set)
    merged_into: "Group | None" = None

    @property
    def inputs(self) -> list[Var]:
        return [var for node in ([self.anchor] if self.anchor else []) + self.nodes for var in node.inputs]

    @property
    def row_shape(self) -> Shape:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(self.shape))

    @property
    def is_split(self) -> bool:
        """Whether it reduces everything to one number, in parts that a second kernel combines. No op in the group can
        then read that number."""
        is_short = is_static(self.shape) and hint(product(self.shape)) <= LONGEST_ROW
        return bool(self.axes) and all(map(is_one, self.row_shape)) and not is_short

    def accepts(self, node: Node) -> bool:
        if len(self.nodes) >= LARGEST_GROUP or (self.anchor and not _takes_epilogue(self.anchor)):
            return False
        reads_reduction = any(self.passes.get(var) for var in node.inputs)
        if reads_reduction and self.is_split:
            return False
        if node.primitive.family == "reduction":
            fits = same_shape(node.inputs[0].shape, self.shape) and self.axes in ((), node.params["axes"])
            return fits and not self.anchor
        shape = node.outputs[0].shape
        if same_shape(shape, self.shape):  # a second pass pays only if a row is still in the cache
            return not reads_reduction or all(map(is_one, self.row_shape[self.axes[0] :]))
        return reads_reduction and same_shape(shape, self.row_shape)

    def add(self, node: Node) -> None:
        self.nodes.append(node)
        is_reduction = node.primitive.family == "reduction"
        self.axes = node.params["axes"] if is_reduction else self.axes
        self.passes[node.outputs[0]] = max(self.passes.get(var, 0) for var in node.inputs) + is_reduction

    def can_absorb(self, other: "Group") -> bool:
        """Whether an earlier group of plain elementwise ops can wait, and run as a part of this one."""
        is_plain = not other.anchor and not other.axes and same_shape(other.shape, self.shape)
        can_wait = all(reader.current.position > self.position for reader in other.readers)
        return is_plain and can_wait and len(self.nodes) + len(other.nodes) < LARGEST_GROUP

    def absorb(self, other: "Group") -> None:
        self.nodes[:0] = other.nodes
        self.passes |= other.passes
        self.readers |= other.readers
        other.merged_into = self

    @property
    def current(self) -> "Group":
        group = self
        while group.merged_into:
            group = group.merged_into
        return group


def fuse(graph: Graph) -> list[Group]:
    """The graph's groups, in an order in which they can run. View nodes are in none: their readers resolve them."""
    positions = itertools.count()
    groups: list[Group] = []
    source: dict[Var, Group] = {}  # the group that computes a value, or the value that it is a view of
    last_check = 0.0  # state is written after every check, so an update must not fuse with a check's operands
    heavy = heavy_nodes(graph)  # nor with these, which Ctrl-C may interrupt
    new_state = updating_values(graph) if heavy else set()
    for node in graph.nodes:
        family = node.primitive.family
        if family == "view":
            source.update(zip(node.outputs, [source[var] for var in node.inputs if var in source]))
            continue
        producers = list(dict.fromkeys(source[var].current for var in node.inputs if var in source))
        viewed = {source[var].current for var in node.inputs if var in source and _is_view(var)}
        is_loop = family in ("elementwise", "reduction")
        earliest = max([last_check, *(group.position for group in producers)])
        is_update = family == "elementwise" and node.outputs[0] in new_state
        hosts = [x for x in producers if heavy.isdisjoint([x.anchor, *x.nodes])] if is_update else producers
        group = _host(node, hosts, viewed, earliest) if is_loop else None
        if group is None:
            shape = next((var.shape for var in (node.inputs if family == "reduction" else node.outputs)), ())
            group = Group(shape, next(positions), anchor=None if is_loop else node)
            groups.append(group)
            last_check = group.position if graph.updates and node.has_effect else last_check
        elif group.position < earliest:
            group.position = next(positions)
        for other in producers:
            if other is not group and is_loop and other not in viewed and group.can_absorb(other):
                group.absorb(other)
            elif other is not group:
                other.readers.add(group)
        if is_loop:
            group.add(node)
        source.update(dict.fromkeys(node.outputs, group))
    groups = sorted((group for group in groups if not group.merged_into), key=lambda group: group.position)
    _find_outputs(graph, source)
    return groups


def _is_view(var: Var) -> bool:
    return var.node is not None and var.node.primitive.family == "view"


def _host(node: Node, producers: list[Group], viewed: set[Group], earliest: float) -> Group | None:
    """The producer that the node joins. It must run after the other producers, or have no reader and so be movable."""
    candidates = [
        group
        for group in producers
        if group not in viewed and (group.position == earliest or not group.readers) and group.accepts(node)
    ]
    return max(candidates, key=lambda group: (bool(group.anchor or group.axes), group.position), default=None)


def _find_outputs(graph: Graph, source: dict[Var, Group]) -> None:
    escaping = dict.fromkeys(graph.outputs)
    for node in graph.nodes:
        home = source[node.outputs[0]].current if node.primitive.family in ("elementwise", "reduction") else None
        escaping.update({var: None for var in node.inputs if var in source and source[var].current is not home})
    for var in escaping:
        if var in source and not _is_view(var):
            source[var].current.outputs.append(var)


def _takes_epilogue(anchor: Node) -> bool:
    return anchor.primitive.family == "product" or anchor.primitive.name in ("quantized_matmul", "expert_matmul")
