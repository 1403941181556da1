"""Eager calls whose shapes keep changing, such as those on a mask's selection or on sequences of any length.

Lowering a graph takes far longer than a small kernel. So once graphs that differ only in their sizes have come a few
times, one program with dynamic dimensions serves them all, and a new size needs only its plan. The bits are the same.
"""

from collections.abc import Hashable, Sequence
from typing import Any

from secant.backends.cpu.fixed_program import FixedProgram
from secant.backends.cpu.program import Program
from secant.backends.llvm.targets import current_target
from secant.base.sizes import Scope, Size, hints, product
from secant.core.graph import Graph, Node
from secant.core.primitive import Primitive, kept_eager_op, prepared
from secant.core.registry import registrations
from secant.core.value import ArrayType, Value
from secant.interpreters.staging import Staging

FIXED_PROGRAMS = 8  # a family gets so many first, since dynamic dimensions may need new kernels
LARGEST_STATIC = 4  # kernels treat axes this short in their own ways
LARGEST_UNTRACED = 1 << 17  # elements. A larger op may be restated before it is lowered

# Any size of these may be dynamic. Others, such as attention, rely on their op to have fixed some.
_FAMILIES = ("elementwise", "reduction", "view")
_OTHERS = frozenset(
    {"matmul", "concat", "take", "checked", "scatter", "pad", "arg_extreme", "relu", "gelu", "softmax", "log_softmax"}
    | {"nn.layer_norm", "nn.rms_norm", "random_bernoulli", "random_integers", "random_normal", "random_uniform"}
)


def fixed_program(graph: Graph) -> FixedProgram:
    """For a graph of static shapes. The caller holds the lock under which programs are made."""
    can_vary = all(node.primitive.family in _FAMILIES or node.primitive.name in _OTHERS for node in graph.nodes)
    if registrations or graph.updates or not can_vary:
        return Program(graph, current_target()).fixed()
    shapes = [node.params.get("shape") for node in graph.nodes]
    key, sizes = _key_and_sizes([var.type for var in graph.inputs], shapes, wiring(graph, "shape"))
    return kept_eager_op(key, _Family).program(graph, sizes)


def known_program(primitive: Primitive, types: Sequence[ArrayType], params: dict[str, Any]) -> FixedProgram | None:
    """That of one primitive on small dense operands, if its family has dynamic dimensions. Nothing is traced."""
    node = (primitive, *range(len(types)), *(item for item in params.items() if item[0] != "shape"))
    key, sizes = _key_and_sizes(types, [params.get("shape")], (node, (len(types),)))
    family: Any = prepared.get(key)
    if not family or not types or primitive.many_results or any(product(x.shape) >= LARGEST_UNTRACED for x in types):
        return None
    return None if (values := family.values_for(sizes)) is None else family.dynamic.fixed(values)


def _key_and_sizes(inputs: Sequence[ArrayType], shapes: Sequence[Any], wiring: Hashable) -> tuple[Any, list[int]]:
    """A family's key, and the different sizes in the inputs and in the nodes' `shape` params."""
    shapes = [*(x.shape for x in inputs), *(shape or () for shape in shapes)]
    sizes = list(dict.fromkeys([size for shape in shapes for size in shape if size > LARGEST_STATIC]))
    # Kernels are tuned to the sizes that they are first made for, so a family's are within a factor of 8.
    names = {size: (number, size.bit_length() // 3) for number, size in enumerate(sizes)}
    pattern = [tuple(map(names.get, shape, shape)) for shape in shapes]
    return (_Family, wiring, *pattern, *(x.dtype for x in inputs)), sizes


def wiring(graph: Graph, without: str = "") -> Hashable:
    """Its nodes and outputs, but for one of the params."""
    numbers = {var: i for i, var in enumerate([*graph.inputs, *(var for node in graph.nodes for var in node.outputs)])}
    nodes = [
        (node.primitive, *map(numbers.get, node.inputs), *(item for item in node.params.items() if item[0] != without))
        for node in graph.nodes
    ]
    return *nodes, tuple(map(numbers.get, graph.outputs))


class _Family:
    """Graphs that differ only in their sizes. Those sizes that have changed are dynamic."""

    def __init__(self) -> None:
        self.dynamic: Program | None = None
        self._scope, self._first, self._varying, self._misses = Scope(), list[int](), list[int](), 0

    def values_for(self, sizes: Sequence[int]) -> tuple[int, ...] | None:
        """Those of the dynamic dimensions, if the program serves these sizes."""
        if not self.dynamic or self._changed(sizes) != self._varying:
            return None
        values = tuple(sizes[i] for i in self._varying)
        size_of = self._scope.assign(values)
        holds = all(guard.relation(size_of(guard.size), 0) == guard.outcome for guard in self._scope.guards.values())
        return values if holds else None

    def program(self, graph: Graph, sizes: list[int]) -> FixedProgram:
        if self.dynamic and (values := self.values_for(sizes)) is not None:
            return self.dynamic.fixed(values)
        self._first, self._misses = self._first or sizes, self._misses + 1
        if (varying := self._changed(sizes)) != self._varying:
            self.dynamic, self._varying = None, varying
        if self._misses <= FIXED_PROGRAMS:
            return Program(graph, current_target()).fixed()
        dynamic = _with_dynamic_dims(graph, values := tuple(sizes[i] for i in varying))
        self.dynamic, self._scope, self._misses = Program(dynamic, current_target()), dynamic.scope, 0
        return self.dynamic.fixed(values)

    def _changed(self, sizes: Sequence[int]) -> list[int]:
        return [i for i, size in enumerate(sizes) if size != self._first[i] or i in self._varying]


def _with_dynamic_dims(graph: Graph, values: Sequence[int]) -> Graph:
    scope = Scope()
    dims = {size: scope.dynamic_dim(f"n{number}", size) for number, size in enumerate(values)}

    def dynamic(shape: Sequence[Size]) -> tuple[Size, ...]:
        return tuple(dims.get(size, size) for size in hints(shape))

    def apply(node: Node, operands: list[Value], params: dict[str, Any]) -> Any:
        return node.primitive(
            *operands, **(params | {"shape": dynamic(params["shape"])} if params.get("shape") else params)
        )

    with Staging(scope) as staging:
        inputs = [staging.new_input(ArrayType(dynamic(var.shape), var.dtype)) for var in graph.inputs]
        result = staging.graph(graph.evaluate(inputs, apply=apply))
    scope.is_open = False
    return result
