"""The primitives behind custom_jvp and custom_vjp."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from secant.base.dtypes import INEXACT
from secant.base.errors import TraceError
from secant.core.graph import Graph, Node, Subgraph, Var
from secant.core.primitive import Composite
from secant.core.registry import batchers, gradients, transposes
from secant.core.value import ArrayType, Concrete, Linear, Value
from secant.interpreters.batching import Lanes, batch, batch_size
from secant.interpreters.forward import jvp
from secant.interpreters.reverse import linearize, transpose
from secant.interpreters.subgraphs import Flags, batched, chosen, cut, filled, spread, subgraph, types_of
from secant.interpreters.zero_tracking import opaquely
from secant.interpreters.zero_tracking_graphs import flows
from secant.primitives.elementwise import chain, convert, divide, multiply, reciprocal, scale_singular
from secant.primitives.movement import on_device
from secant.primitives.rules import Tangents, sum_to, zeros_like


class _Inlined(Composite):
    def __init__(self, decomposition: Callable[..., Any], type_rule: Callable[..., Any]) -> None:
        super().__init__(decomposition, type_rule, many_results=True)

    def execute(self, operands: Sequence[Concrete], params: dict[str, Any], device: str | None) -> list[Value]:
        return [on_device(result, device) for result in self.decomposition(*operands, **params)]


class NoRule(NamedTuple):
    """A derivative rule that could not be traced. That matters only if it is asked for."""

    error: Exception


def is_inexact(items: Sequence[Any]) -> list[bool]:
    return [item.dtype in INEXACT for item in items]


def closure_error() -> TraceError:
    return TraceError(
        "a function with a custom derivative reads a tensor from outside that is also being differentiated, and its "
        "rule cannot account for that. Pass the tensor as an argument."
    )


def _is_mask(var: Var) -> bool:
    """Whether it is a constant, or was converted from bools or integers."""
    is_converted = var.node is not None and var.node.primitive is convert and var.node.inputs[0].dtype not in INEXACT
    return is_converted or var.constant is not None


def evaluate_rule(rule: Graph, inputs: Sequence[Value], tangents: Sequence[Var]) -> tuple[list[Value], set[Var]]:
    """The outputs of a user's derivative rule, and the variables that depend on its `tangents`. Nothing is known of
    what it multiplies a tangent by, so that may be singular."""
    linear = set(tangents)

    def apply(node: Node, operands: list[Value], params: dict[str, Any]) -> Any:
        flags = [var in linear for var in node.inputs]
        linear.update(chosen(node.outputs, flows(node.primitive, flags, params, node.outputs)))
        if node.primitive is divide and flags == [True, False]:
            return scale_singular(operands[0], reciprocal(operands[1]))
        if node.primitive is multiply and sum(flags) == 1:
            product = chain if _is_mask(node.inputs[flags[0]]) else scale_singular
            return product(*(operands if flags[0] else operands[::-1]))
        return node.primitive(*operands, **params)

    return rule.evaluate(inputs, apply=apply), linear


def custom_call(*operands: Value, function: Subgraph, rule: Subgraph | NoRule, arguments: int) -> list[Value]:
    """`function` of its arguments and of what it closes over. `rule` also takes a tangent for each inexact argument,
    and gives the function's results and then a tangent for each inexact one."""
    return function.evaluate(operands)


call_with_rule = _Inlined(custom_call, lambda *operands, function, **_: types_of(function.outputs))


@gradients.register("custom_call")
def _call_derivative(
    primals: Sequence[Value], tangents: Tangents, function: Subgraph, rule: Subgraph | NoRule, arguments: int
) -> tuple[list[Value], Tangents]:
    if not any(tangents[:arguments]):
        return jvp(function.evaluate, primals, tangents)
    if any(tangents[arguments:]):
        raise closure_error()
    if isinstance(rule, NoRule):
        raise rule.error
    given = filled(tangents[:arguments], primals[:arguments], is_inexact(primals[:arguments]))
    results, moved = cut(evaluate_rule(rule, [*primals, *given], rule.inputs[len(primals) :])[0], len(function.outputs))
    return results, spread(moved, is_inexact(results))


@transposes.register("custom_call")
def _call_transpose(cotangents: Tangents, *operands: Any, function: Subgraph, **_: Any) -> Tangents:
    return transpose(function, [None if isinstance(x, Linear) else x for x in operands], cotangents)


@batchers.register("custom_call")
def _call_batch(
    operands: Sequence[Value], is_batched: Flags, function: Subgraph, rule: Subgraph | NoRule, arguments: int
) -> Lanes:
    size = batch_size(operands, is_batched)
    flags = batched(function, is_batched, size)[1]
    if not isinstance(rule, NoRule):
        inputs = [*is_batched, *chosen(is_batched[:arguments], is_inexact(operands[:arguments]))]
        of_results, of_tangents = cut(batched(rule, inputs, size)[1], len(flags))
        moved = spread(of_tangents, is_inexact(function.outputs))
        flags = [any(column) for column in zip(flags, of_results, moved)]
        rule = batched(rule, inputs, size, flags + chosen(flags, is_inexact(function.outputs)))[0]
    widened = batched(function, is_batched, size, flags)[0]
    return Lanes(call_with_rule(*operands, function=widened, rule=rule, arguments=arguments), flags)


# (residuals, then a cotangent for each result) -> a cotangent for each tangent
Backward = Subgraph | Callable[[list[Value]], list[Value]]


def _as_function(backward: Backward) -> Callable[[list[Value]], list[Value]]:
    return backward.evaluate if isinstance(backward, Subgraph) else backward


def custom_linear(*operands: Value, backward: Backward, residuals: int, results: tuple[ArrayType, ...]) -> list[Value]:
    """The linear map of tangents whose transpose is `backward`. Forward mode finds it by transposing that again."""
    saved, tangents = cut(operands, residuals)
    zeros = list(map(zeros_like, results))
    _, linearization = linearize(lambda cts: _as_function(backward)(saved + cts), zeros, [True] * len(zeros))
    return filled(linearization.transposed(tangents), zeros, [True] * len(zeros))


linear_with_transpose = _Inlined(custom_linear, lambda *operands, results, **_: list(results))


@transposes.register("custom_linear")
def _linear_transpose(cotangents: Tangents, *operands: Any, backward: Backward, residuals: int, results: Any) -> Any:
    given = filled(cotangents, results, [True] * len(results))
    return [*[None] * residuals, *opaquely(_as_function(backward), [*operands[:residuals], *given])]


@batchers.register("custom_linear")
def _linear_batch(
    operands: Sequence[Value], is_batched: Flags, backward: Backward, residuals: int, results: tuple[ArrayType, ...]
) -> list[Value]:
    size, everything = batch_size(operands, is_batched), [True] * len(results)
    types = tuple(ArrayType((size, *result.shape), result.dtype) for result in results)

    def over_lanes(saved: list[Value], cts: list[Value]) -> list[Value]:
        lanes = batch(_as_function(backward), saved + cts, [*is_batched[:residuals], *everything])
        wide = lanes.widened(size, [True] * len(lanes.values))
        return [sum_to(ct, tangent.shape) for ct, tangent in zip(wide, operands[residuals:])]

    widened = subgraph(over_lanes, operands[:residuals], types)
    return linear_with_transpose(*operands, backward=widened, residuals=residuals, results=types)
