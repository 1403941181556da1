"""Reverse mode: forward mode whose tangents are written on a tape, which is then transposed.

The primal computation really runs, so Python control flow works. The tape keeps only the values that a rule used.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from secant.base.caching import Cache
from secant.base.dtypes import bool_
from secant.base.errors import UnsupportedError
from secant.core.graph import Graph, Node, Var
from secant.core.observing import visiting
from secant.core.primitive import Composite, Primitive
from secant.core.registry import gradients, transposes
from secant.core.tracing import this_thread
from secant.core.value import ArrayType, Linear, Value, from_host, owned
from secant.interpreters.forward import FlatFunction, ForwardMode, NewMode, jvp
from secant.interpreters.staging import Recorder, Staged, decomposed
from secant.interpreters.zero_masks import PRODUCTS, is_live
from secant.interpreters.zero_tracking import Tracking, may_be_singular
from secant.primitives.matmul import is_product
from secant.primitives.rules import Tangents, full

_result_types: Cache[ArrayType] = Cache(2048)


class Tape(Recorder):
    """Records the ops on tangents. The other values that they meet are the residuals, and become further inputs."""

    def __init__(self) -> None:
        super().__init__()
        self.scope.is_open = False  # tangents have their primals' shapes, which are settled
        self.residuals: dict[Value, tuple[Var, Value]] = {}

    def process(self, primitive: Primitive, operands: Sequence[Value], params: dict[str, Any]) -> Any:
        if primitive.many_results or this_thread.staging is not None:
            return super().process(primitive, operands, params)
        # Eager sizes are all ints, so the types can key a cache.
        inputs, types = tuple(map(self.var_of, operands)), [x.type for x in operands]
        key = primitive, *types, *params.items()
        var = Var(_result_types.get(key, lambda: primitive.type_rule(*types, **params)))
        var.node = Node(primitive, inputs, (var,), params)
        self.nodes.append(var.node)
        return Staged(self, var.type, var)

    def var_of(self, value: Value) -> Var:
        if isinstance(value, Staged) and value.interpreter is self:
            assert value.var is not None
            return value.var
        if value not in self.residuals:
            self.residuals[value] = Var(value.type), owned(value)  # now, since the caller may fill its array again
        return self.residuals[value][0]


class Linearization(NamedTuple):
    """A function's derivative at a point: a graph from (tangents, residuals) to the tangents that are not zero."""

    graph: Graph
    residuals: list[Value]
    has_tangent: list[bool]  # for each result of the function

    def pull_back(self, cotangents: Tangents) -> list[Value | None]:
        """The inputs' cotangents, from the caller's own. Zeros among those are structural."""
        if not any(may_be_singular(node.primitive) for node in self.graph.nodes):
            return self.transposed(cotangents)
        with Tracking() as tracking:
            return tracking.untracked(self.transposed(tracking.seeded(cotangents)))

    def transposed(self, cotangents: Tangents) -> list[Value | None]:
        wanted = [cotangent for cotangent, has in zip(cotangents, self.has_tangent, strict=True) if has]
        unknown = [None] * (len(self.graph.inputs) - len(self.residuals))
        return transpose(self.graph, [*unknown, *self.residuals], wanted)[: len(unknown)]


def linearize(
    function: FlatFunction, primals: Sequence[Value], varies: Sequence[bool], new_mode: NewMode = ForwardMode
) -> tuple[list[Value], Linearization]:
    with Tape() as tape:
        inputs = [tape.new_input(primal.type) if moves else None for primal, moves in zip(primals, varies)]
        results, tangents = jvp(function, primals, inputs, new_mode)
        graph = tape.graph([tangent for tangent in tangents if tangent is not None])
    used = {var for node in graph.nodes for var in node.inputs}
    residuals = {var: value for var, value in tape.residuals.values() if var in used}
    graph.inputs = [*graph.inputs, *residuals]
    return results, Linearization(graph, list(residuals.values()), [tangent is not None for tangent in tangents])


def transpose(graph: Graph, inputs: Sequence[Value | None], cotangents: Tangents) -> list[Value | None]:
    """Run backwards a graph that is linear in the inputs given as None, and give each input's cotangent.

    Nodes that depend only on the other inputs are run forwards first.
    """
    known = {var: value for var, value in zip(graph.inputs, inputs, strict=True) if value}
    totals: dict[Var, Value] = {}

    def operand(var: Var) -> Any:
        return from_host(var.constant) if var.constant is not None else known.get(var) or Linear(var.type)

    def accumulate(variables: Sequence[Var], parts: Tangents) -> None:
        for var, part in zip(variables, parts, strict=True):
            if part is not None and var not in known and var.constant is None:
                totals[var] = totals[var] + part if var in totals else part

    linear_nodes = []
    for node in visiting(graph.nodes):
        if all(var in known or var.constant is not None for var in node.inputs):
            result = node.primitive(*map(operand, node.inputs), **node.params)
            known.update(zip(node.outputs, result if node.primitive.many_results else [result]))
        elif node.primitive is is_live:  # of a `jvp` inside a user's rule. The cotangent has a mask of its own
            known[node.outputs[0]] = full(node.outputs[0].shape, True, bool_)
        else:
            linear_nodes.append(node)

    accumulate(graph.outputs, cotangents)
    for node in visiting(reversed(linear_nodes), backward=True):
        incoming = [totals.pop(var, None) for var in node.outputs]
        if not any(incoming):
            continue
        primitive, operands = node.primitive, list(map(operand, node.inputs))
        if isinstance(primitive, Composite) and primitive.name not in transposes and primitive.name not in gradients:
            given = [None if isinstance(x, Linear) else x for x in operands]  # a user's rule has pooled a tangent, say
            accumulate(node.inputs, transpose(decomposed(primitive, node), given, incoming))
        else:
            _require_linear(node, operands)
            cotangent = incoming if node.primitive.many_results else incoming[0]
            accumulate(node.inputs, transposes[node.primitive.name](cotangent, *operands, **node.params))
    return [totals.get(var) for var in graph.inputs]


def _require_linear(node: Node, operands: Sequence[Any]) -> None:
    name, are_linear = node.primitive.name, [isinstance(operand, Linear) for operand in operands]
    is_square = (name in PRODUCTS or is_product(node.primitive)) and all(are_linear[:2])
    is_divisor_or_condition = (name == "divide" and are_linear[1]) or (name == "where" and are_linear[0])
    if name not in transposes or is_square or is_divisor_or_condition:
        raise UnsupportedError(
            f"reverse mode cannot go back through {name} of a tangent. A derivative rule must be linear in its "
            "tangents: only add them, move them, and multiply them by other values. Compute anything else outside "
            "the cond or scan that handles them."
        )
