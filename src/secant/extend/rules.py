"""Rules, which carry an op through the transforms. They are written on tensors, with secant's ops."""

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

from secant.base.dtypes import INEXACT
from secant.base.errors import ArgumentError, UnsupportedError
from secant.core.graph import Node
from secant.core.primitive import Composite, Primitive
from secant.core.registry import Registry, batchers, gradients, transposes
from secant.core.value import ArrayType, Linear, Value
from secant.extend.adapting import (
    TensorFunction,
    applied,
    applied_linearly,
    as_returned,
    listed,
    require_types,
    result_types,
)
from secant.extend.registration import (
    Change,
    OpLike,
    Registration,
    owner_of,
    primitive_of,
    require_free,
    require_functions,
)
from secant.interpreters.batching import batch_size
from secant.interpreters.custom import call_with_rule, is_inexact
from secant.interpreters.subgraphs import chosen, filled, spread, subgraph
from secant.primitives.rules import Tangents, add_tangents, all_batched, zeros_like

Rule = TypeVar("Rule")


def gradient(op: OpLike, *rules: TensorFunction | None, replace: bool = False) -> Registration:
    """Give an op its derivative: for each operand a `rule(tangent, *operands, result, **params)`, or None for zero.

    A rule returns how the result moves when that operand moves by `tangent`, and must be linear in it. That one form
    serves `jvp`, `grad` and every higher order. For an op with several results, `result` and the return are tuples.

    >>> with sc.extend.primitive("fast_exp", lambda x: x, np.exp) as fast_exp:
    ...     _ = sc.extend.gradient(fast_exp, lambda dx, x, y: dx * y)
    ...     sc.grad(fast_exp)(0.0)
    Tensor(1., dtype=float32)
    """
    primitive = primitive_of(op)
    what = f"the gradient of {primitive.name!r}"

    def derivative(primals: Sequence[Value], tangents: Tangents, **params: Any) -> tuple[Any, Any]:
        _require_one_each(rules, primals, what)
        results, count = listed(primitive, primitive(*primals, **params)), len(primals)

        def moved(rule: TensorFunction, dx: Value) -> Tangents:
            def call(*tensors: Any) -> Any:
                return rule(*tensors[: 1 + count], _as_given(primitive, tensors[1 + count :]), **params)

            return applied_linearly(call, [dx, *primals, *results], 1, results, what)

        terms = [moved(rule, dx) for rule, dx in zip(rules, tangents) if rule and dx]
        totals = [
            add_tangents([term[i] for term in terms]) if result.dtype in INEXACT else None
            for i, result in enumerate(results)
        ]
        return as_returned(primitive, results), as_returned(primitive, totals)

    more = []
    if isinstance(primitive, Composite) and primitive.name not in batchers:
        more.append(Change(batchers, primitive.name, _KeepingDerivative(primitive)))
    return _registered("gradient", primitive, gradients, derivative, rules, replace, more)


class _KeepingDerivative:
    """A batching rule for a composite. Merely decomposing it would leave its own derivative behind."""

    def __init__(self, composite: Composite) -> None:
        self._composite = composite

    def __call__(self, operands: Sequence[Value], is_batched: Sequence[bool], **params: Any) -> Any:
        composite = self._composite
        lanes = [ArrayType(x.shape[flag:], x.dtype) for x, flag in zip(operands, is_batched)]

        def function(xs: list[Value]) -> list[Value]:
            return listed(composite, composite.decomposition(*xs, **params))

        def rule(xs: list[Value], dxs: list[Value]) -> list[Value]:
            results, moved = gradients[composite.name](xs, spread(dxs, is_inexact(xs)), **params)
            results = listed(composite, results)
            return [*results, *filled(listed(composite, moved), results, is_inexact(results))]

        def decomposed(node: Node, operands: list[Value], params: dict[str, Any]) -> Any:
            return (self._composite.decomposition if node.primitive is composite else node.primitive)(
                *operands, **params
            )

        tangents = chosen(lanes, is_inexact(lanes))
        whole = subgraph(rule, lanes, tangents)  # it holds the composite itself, and batching that would never end

        opened = subgraph(lambda xs: whole.evaluate(xs, apply=decomposed), whole.inputs)
        graphs = {"function": subgraph(function, lanes), "rule": opened}
        found = batchers[call_with_rule.name](operands, is_batched, **graphs, arguments=len(operands))
        size = batch_size(operands, is_batched)
        return as_returned(composite, found.widened(size, [True] * len(found.values)))


def transpose(op: OpLike, *rules: TensorFunction | None, replace: bool = False) -> Registration:
    """Give an op that a gradient applies to tangents its transpose, with which `grad` runs it backwards.

    For each operand there is a `rule(cotangent, *operands, **params)` that returns its cotangent, or None if the op is
    not linear in it. Operands that are tangents have no numbers by then, and come as their `ArrayType`.

    >>> with sc.extend.primitive("running", lambda x: x, np.cumsum) as running:
    ...     _ = sc.extend.gradient(running, lambda dx, x, y: running(dx))
    ...     _ = sc.extend.transpose(running, lambda ct, x: running(ct[::-1])[::-1])
    ...     sc.grad(lambda x: running(x).sum())(sc.ones(3))
    Tensor([3., 2., 1.], dtype=float32)
    """
    primitive = primitive_of(op)
    what = f"the transpose of {primitive.name!r}"

    def transposed(cotangent: Any, *operands: Any, **params: Any) -> Tangents:
        _require_one_each(rules, operands, what)
        types = result_types(primitive, operands, params)
        cotangents = [ct or zeros_like(type) for ct, type in zip(listed(primitive, cotangent), types)]
        known, count = [x for x in operands if not isinstance(x, Linear)], len(cotangents)

        def pulled_back(place: int) -> Value | None:
            rule = rules[place]
            if rule is None:
                raise UnsupportedError(f"{what} has no rule for operand {place + 1}, but that is a tangent.")

            def call(*tensors: Any) -> Any:
                given = iter(tensors[count:])
                arguments = [x.type if isinstance(x, Linear) else next(given) for x in operands]
                return rule(_as_given(primitive, tensors[:count]), *arguments, **params)

            return applied_linearly(call, [*cotangents, *known], count, [operands[place]], what)[0]

        return [pulled_back(place) if isinstance(x, Linear) else None for place, x in enumerate(operands)]

    return _registered("transpose", primitive, transposes, transposed, rules, replace)


def batching(op: OpLike, rule: TensorFunction, *, replace: bool = False) -> Registration:
    """Tell `vmap` how to apply an op to a batch: `rule(*operands, **params)`, all with the batch axis first.

    An op that already works on any number of leading axes is its own rule.

    >>> with sc.extend.primitive("ordered", lambda x: x, np.sort) as ordered:
    ...     _ = sc.extend.batching(ordered, ordered)
    ...     sc.vmap(ordered, in_axes=1)(sc.asarray([[4, 1], [3, 2]]))
    Tensor([[3, 4],
            [1, 2]], dtype=int64)
    """
    primitive = primitive_of(op)
    require_functions("rule", rule)
    what = f"the batching rule of {primitive.name!r}"

    def batcher(operands: Sequence[Value], is_batched: Sequence[bool], **params: Any) -> Any:
        batches = all_batched(operands, is_batched)
        lanes = result_types(primitive, [ArrayType(x.shape[1:], x.dtype) for x in batches], params)
        found = applied(functools.partial(rule, **params), batches, what)
        require_types(found, [ArrayType((batches[0].shape[0], *lane.shape), lane.dtype) for lane in lanes], what)
        return as_returned(primitive, found)

    return _registered("batching rule", primitive, batchers, batcher, [rule], replace)


def _registered(
    kind: str,
    primitive: Primitive,
    table: Registry[str, Rule],
    entry: Rule,
    rules: Sequence[TensorFunction | None],
    replace: bool,
    more: Sequence[Change] = (),
) -> Registration:
    name = primitive.name
    if not rules:
        raise ArgumentError(f"a {kind} needs a rule, or None, for each operand.")
    require_functions("each rule", *(rule for rule in rules if rule is not None))
    require_free(name in table and not isinstance(table[name], _KeepingDerivative), f"a {kind} of {name!r}", replace)
    return Registration(f"{kind} of", name, [Change(table, name, entry), *more], owner_of(name))


def _require_one_each(rules: Sequence[object], operands: Sequence[object], what: str) -> None:
    if len(rules) != len(operands):
        raise ArgumentError(f"{what} has {len(rules)} rules for {len(operands)} operands. Give one each, or None.")


def _as_given(primitive: Primitive, tensors: Sequence[Any]) -> Any:
    return tuple(tensors) if primitive.many_results else tensors[0]
