"""The `call` primitive, which runs a graph as one compiled program.

Its derivative and its transpose are calls of other graphs, made once and kept with the original. So differentiating a
jitted function or a model never runs it op by op.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from secant.base.config import config
from secant.base.sizes import Size
from secant.core.backend import Executable, backend_of
from secant.core.graph import Graph, Var
from secant.core.observing import observed, observers
from secant.core.primitive import Primitive, common_device
from secant.core.registry import batchers, gradients, transposes
from secant.core.value import ArrayType, Concrete, Linear, Value, from_host
from secant.interpreters.batching import Lanes, batch, batch_size
from secant.interpreters.reverse import linearize, transpose
from secant.interpreters.staging import Staged, stage
from secant.interpreters.subgraphs import chosen, cut, spread, stacked_types
from secant.primitives.rules import Tangents


def compiled(graph: Graph, device: str | None) -> Executable:
    backend = backend_of[device]
    return graph.derived.get((backend, config.instruction_set), backend.compile, graph)


class _Call(Primitive):
    def execute(self, operands: Sequence[Concrete], params: dict[str, Any], device: str | None) -> list[Concrete]:
        graph = params["graph"]
        device = common_device(device, graph.device)
        program = compiled(graph, device)
        return (observed(program, graph) if observers else program)(operands, params["sizes"], device)


def _call_type(*operands: ArrayType, graph: Graph, sizes: tuple[Size, ...]) -> list[ArrayType]:
    size_of = graph.scope.assign(sizes)
    return [ArrayType(tuple(map(size_of, var.shape)), var.dtype) for var in graph.outputs]


call = _Call("call", _call_type, many_results=True)


class _Split(NamedTuple):
    forward: Graph  # inputs -> results, then residuals
    linear: Graph  # tangents, then residuals -> the tangents that are not zero
    has_tangent: list[bool]


def _split(graph: Graph, varies: tuple[bool, ...]) -> _Split:
    found = []

    def forward(*inputs: Value) -> list[Value]:
        results, linearization = linearize(graph.evaluate, inputs, varies)
        found.append(linearization)
        return [*results, *(value for value in linearization.residuals if _constant(value) is None)]

    forward_graph = stage(forward, graph.inputs, like=graph)
    tape, residuals, has_tangent = found[0]
    tangents = tape.inputs[: sum(varies)]

    def linear(*inputs: Value) -> list[Value]:
        saved = iter(inputs[len(tangents) :])
        return tape.evaluate([*inputs[: len(tangents)], *(_constant(value) or next(saved) for value in residuals)])

    saved_vars = forward_graph.outputs[len(graph.outputs) :]
    return _Split(forward_graph, stage(linear, [*tangents, *saved_vars], like=graph), has_tangent)


def _constant(value: Value) -> Value | None:
    """A residual that needs no saving, since it is the same on every call."""
    if isinstance(value, Staged):
        return from_host(value.known) if value.known is not None and value.known.dtype != object else None
    return value


@gradients.register("call")
def _call_derivative(
    primals: Sequence[Value], tangents: Tangents, graph: Graph, sizes: tuple[Size, ...]
) -> tuple[list[Value], Tangents]:
    varies = tuple(tangent is not None for tangent in tangents)
    split = graph.derived.get(("split", varies), lambda: _split(graph, varies))
    outputs = call(*primals, graph=split.forward, sizes=sizes)
    results, residuals = outputs[: len(graph.outputs)], outputs[len(graph.outputs) :]
    moved = call(*filter(None, tangents), *residuals, graph=split.linear, sizes=sizes)
    return results, spread(moved, split.has_tangent)


def _transposed(graph: Graph, is_known: tuple[bool, ...], given: tuple[bool, ...]) -> tuple[Graph, list[bool]]:
    reached: list[bool] = []

    def backward(*inputs: Value) -> list[Value]:
        cotangents, known = cut(inputs, sum(given))
        totals = transpose(graph, spread(known, is_known), spread(cotangents, given))
        reached.extend(total is not None for total in totals)
        return list(filter(None, totals))

    inputs = [*(Var(var.type) for var in chosen(graph.outputs, given)), *chosen(graph.inputs, is_known)]
    return stage(backward, inputs, like=graph), reached


@transposes.register("call")
def _call_transpose(cotangents: Tangents, *operands: Any, graph: Graph, sizes: tuple[Size, ...]) -> Tangents:
    is_known, given = tuple(not isinstance(x, Linear) for x in operands), tuple(ct is not None for ct in cotangents)
    backward, reached = graph.derived.get(("transposed", is_known, given), lambda: _transposed(graph, is_known, given))
    return spread(call(*filter(None, cotangents), *chosen(operands, is_known), graph=backward, sizes=sizes), reached)


def _batched(graph: Graph, is_batched: tuple[bool, ...], size: Size) -> tuple[Graph, list[bool]]:
    found: list[bool] = []

    def over_lanes(*inputs: Value) -> list[Value]:
        lanes = batch(graph.evaluate, inputs, is_batched)
        found.extend(lanes.is_batched)
        return lanes.values

    types = stacked_types(graph.inputs, is_batched, size)
    inputs = [
        Var(type, invariant=var.invariant and not flag) for type, var, flag in zip(types, graph.inputs, is_batched)
    ]
    return stage(over_lanes, inputs, like=graph), found


@batchers.register("call")
def _call_batch(operands: Sequence[Value], is_batched: Sequence[bool], graph: Graph, sizes: tuple[Size, ...]) -> Lanes:
    flags, size = tuple(is_batched), int(batch_size(operands, is_batched))
    widened, found = graph.derived.get(("batched", flags, size), lambda: _batched(graph, flags, size))
    return Lanes(call(*operands, graph=widened, sizes=sizes), found)
