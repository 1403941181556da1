"""Reverse mode: forward mode whose tangents are written on a tape, which is then transposed.

The primal computation really runs, so Python control flow works. The tape keeps only the values that a rule used.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from secant.core.graph import Graph, Var
from secant.core.registry import transposes
from secant.core.value import Linear, Value, from_host, owned
from secant.interpreters.forward import FlatFunction, jvp
from secant.interpreters.staging import Recorder, Staged
from secant.primitives.rules import Tangents


class Tape(Recorder):
    """Records the ops on tangents. The other values that they meet are the residuals, and become further inputs."""

    def __init__(self) -> None:
        super().__init__()
        self.residuals: dict[Value, Var] = {}

    def var_of(self, value: Value) -> Var:
        if isinstance(value, Staged) and value.interpreter is self:
            assert value.var is not None
            return value.var
        if value not in self.residuals:
            self.residuals[value] = Var(value.type)
        return self.residuals[value]


class Linearization(NamedTuple):
    """A function's derivative at a point: a graph from (tangents, residuals) to the tangents that are not zero."""

    graph: Graph
    residuals: list[Value]
    has_tangent: list[bool]  # for each result of the function

    def pull_back(self, cotangents: Tangents) -> list[Value | None]:
        wanted = [cotangent for cotangent, has in zip(cotangents, self.has_tangent, strict=True) if has]
        return transpose(self.graph, self.residuals, wanted)


def linearize(
    function: FlatFunction, primals: Sequence[Value], varies: Sequence[bool]
) -> tuple[list[Value], Linearization]:
    with Tape() as tape:
        inputs = [tape.new_input(primal.type) if moves else None for primal, moves in zip(primals, varies)]
        results, tangents = jvp(function, primals, inputs)
        graph = tape.graph([tangent for tangent in tangents if tangent is not None])
    used = {var for node in graph.nodes for var in node.inputs}
    residuals = {var: owned(value) for value, var in tape.residuals.items() if var in used}
    graph.inputs = [*graph.inputs, *residuals]
    return results, Linearization(graph, list(residuals.values()), [tangent is not None for tangent in tangents])


def transpose(graph: Graph, residuals: Sequence[Value], cotangents: Tangents) -> list[Value | None]:
    """Run a linear graph backwards. Its last inputs are the residuals; the result has a cotangent for each other."""
    linear_count = len(graph.inputs) - len(residuals)
    known = dict(zip(graph.inputs[linear_count:], residuals))
    totals: dict[Var, Value] = {}

    def operand(var: Var) -> Value | Linear:
        return from_host(var.constant) if var.constant is not None else known.get(var) or Linear(var.type)

    def accumulate(variables: Sequence[Var], parts: Tangents) -> None:
        for var, part in zip(variables, parts, strict=True):
            if part is not None:
                totals[var] = totals[var] + part if var in totals else part

    accumulate(graph.outputs, cotangents)
    for node in reversed(graph.nodes):
        incoming: list[Any] = [totals.pop(var, None) for var in node.outputs]
        if any(incoming):
            operands = [operand(var) for var in node.inputs]
            cotangent = incoming if node.primitive.many_results else incoming[0]
            accumulate(node.inputs, transposes[node.primitive.name](cotangent, *operands, **node.params))
    return [totals.get(var) for var in graph.inputs[:linear_count]]
