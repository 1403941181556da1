"""Rewriting a graph by tracing it again under rules. What a rule emits is rewritten too, and equal nodes are shared."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from secant.base.sizes import structural_key
from secant.core.graph import Graph, Var
from secant.core.primitive import Primitive
from secant.core.value import Value
from secant.interpreters.staging import LARGEST_FOLDED, Staged, Staging
from secant.primitives.indexing import checked
from secant.primitives.movement import broadcast

# rule(primitive, *operands, **params) gives the result another way, or None to leave the op alone.
Rule: TypeAlias = Callable[..., Any]

KEEP = object()  # a rule gives this to keep the op from every later rule, as for a composite that has a kernel


class Rules(dict[str, list[Rule]]):
    """Rules by the name or the family of the primitive that they apply to."""

    def on(self, *names: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            for name in names:
                self.setdefault(name, []).append(rule)
            return rule

        return register


class Made(NamedTuple):
    """The operands and params of the node that computed a value."""

    operands: list[Value]
    params: dict[str, Any]


def made_by(value: Value, primitive: Primitive) -> Made | None:
    node = value.var.node if isinstance(value, Staged) and value.var else None
    if node is None or node.primitive is not primitive or not isinstance(value, Staged):
        return None
    return Made([Staged(value.interpreter, var.type, var, var.constant) for var in node.inputs], node.params)


def maker_of(value: Value) -> Primitive | None:
    node = value.var.node if isinstance(value, Staged) and value.var else None
    return node.primitive if node else None


def is_computed(value: Value) -> bool:
    return maker_of(value) is not None


def uniform_number(value: Value) -> Any:
    """The number in every element, if the value is such a constant. Else None."""
    known = value.known if isinstance(value, Staged) else None
    if (
        known is None
        or not 0 < known.size <= LARGEST_FOLDED
        or known.tobytes() != known.flat[:1].tobytes() * known.size
    ):
        return None
    return known.item(0)


def is_zeros(value: Value) -> bool:
    """Whether it is a constant whose elements are all 0, and not -0."""
    made = made_by(value, broadcast)
    number = uniform_number(made.operands[0] if made else value)
    return number == 0 and math.copysign(1, number.real) > 0


def settled(value: Value) -> Value:
    """Mark a value whose node a rule has put where it belongs, so that rules do not move it again."""
    if isinstance(value, Staged) and isinstance(value.interpreter, _Rewriter):
        value.interpreter.settled.add(value.var)
    return value


def is_settled(value: Value) -> bool:
    return (
        isinstance(value, Staged)
        and isinstance(value.interpreter, _Rewriter)
        and value.var in value.interpreter.settled
    )


class _Rewriter(Staging):
    def __init__(self, graph: Graph, rule_sets: Sequence[Mapping[str, list[Rule]]]) -> None:
        super().__init__(graph.scope, graph.device)
        self._rule_sets = rule_sets
        self.settled: set[Var | None] = set()
        self._seen: dict[Hashable, Any] = {}

    def process(self, primitive: Primitive, operands: Sequence[Value], params: dict[str, Any]) -> Any:
        staged = [self.lift(operand) for operand in operands]
        if (primitive.effect and primitive is not checked) or primitive.many_results:
            return self._rewritten(primitive, staged, params)
        key = (primitive, tuple(map(self._identity, staged)), structural_key(tuple(sorted(params.items()))))
        if key not in self._seen:
            self._seen[key] = self._rewritten(primitive, staged, params)
        return self._seen[key]

    def _rewritten(self, primitive: Primitive, operands: list[Staged], params: dict[str, Any]) -> Any:
        for rules in self._rule_sets:
            for rule in (*rules.get(primitive.name, ()), *rules.get(primitive.family, ())):
                if (result := rule(primitive, *operands, **params)) is not None:
                    return super().process(primitive, operands, params) if result is KEEP else result
        return super().process(primitive, operands, params)

    def _identity(self, value: Staged) -> Hashable:
        if value.known is not None and value.known.size <= LARGEST_FOLDED:
            return value.type, value.known.tobytes()
        return self.var_of(value)


def rewrite(graph: Graph, *rule_sets: Mapping[str, list[Rule]]) -> Graph:
    with _Rewriter(graph, rule_sets) as rewriter:
        inputs = [rewriter.new_input(var.type, var.invariant) for var in graph.inputs]
        return replace(rewriter.graph(graph.evaluate(inputs)), updates=graph.updates)
