"""`cond`, which runs one of two subgraphs. With a single subgraph it is a checkpoint.

Its derivative is another cond whose branches compute again what they need, so no branch's inner values are saved.
"""

from collections.abc import Sequence
from typing import Any

from secant.base.dtypes import int64
from secant.base.sizes import same
from secant.core.backend import to_host
from secant.core.graph import Subgraph
from secant.core.registry import batchers, gradients, transposes
from secant.core.value import Concrete, Linear, Value
from secant.interpreters.batching import Lanes, batch_size
from secant.interpreters.reverse import transpose
from secant.interpreters.staging import from_sizes
from secant.interpreters.subgraphs import (
    Control,
    Flags,
    batched,
    chosen,
    either,
    filled,
    moved_outputs,
    spread,
    stacked_types,
    subgraph,
    tangents_of,
    types_of,
)
from secant.primitives.elementwise import where
from secant.primitives.indexing import take
from secant.primitives.movement import iota, on_device, stop_gradient
from secant.primitives.reductions import reduce_min, reduce_sum
from secant.primitives.rules import Tangents, reshape_to, zeros_like

Branches = tuple[Subgraph, ...]  # if true, then if false


class _Cond(Control):
    def execute(self, operands: Sequence[Concrete], params: dict[str, Any], device: str | None) -> list[Value]:
        branch = params["branches"][0 if to_host(operands[0]) else -1]
        return [on_device(result, device) for result in branch.evaluate(operands[1:])]


cond = _Cond("cond", lambda *operands, branches: types_of(branches[0].outputs))


@gradients.register("cond")
def _derivative(primals: Sequence[Value], tangents: Tangents, branches: Branches) -> tuple[list[Value], Tangents]:
    varies, given = [tangent is not None for tangent in tangents[1:]], list(filter(None, tangents))
    moves = either(*(moved_outputs(branch, varies) for branch in branches))

    def linear(branch: Subgraph) -> Subgraph:
        return subgraph(
            lambda xs, dxs: filled(tangents_of(branch, xs, dxs, varies), branch.outputs, moves), primals[1:], given
        )

    results = cond(*primals, branches=branches)
    return results, spread(cond(*primals, *given, branches=tuple(map(linear, branches))) if any(moves) else [], moves)


@transposes.register("cond")
def _transpose(cotangents: Tangents, predicate: Value, *operands: Any, branches: Branches) -> Tangents:
    is_linear = [isinstance(operand, Linear) for operand in operands]
    is_known = [not flag for flag in is_linear]
    known, given = chosen(operands, is_known), list(filter(None, cotangents))

    def backward(branch: Subgraph) -> Subgraph:
        def function(xs: list[Value], cts: list[Value]) -> list[Value]:
            return filled(transpose(branch, spread(xs, is_known), spread(cts, cotangents)), operands, is_linear)

        return subgraph(function, known, given)

    return [None, *spread(cond(predicate, *known, *given, branches=tuple(map(backward, branches))), is_linear)]


def any_lane(mask: Value) -> Value:
    return reshape_to(reduce_sum(mask.astype(int64), axes=(0,)), ()) > 0


def only_active(values: Sequence[Value], is_batched: Flags, active: Value) -> list[Value]:
    """The values, with each inactive lane replaced by a copy of an active one. An inactive lane's own data might fail
    a check or loop forever."""
    numbers = iota(shape=active.shape, start=0)
    first = reduce_min(where(active, numbers, from_sizes(active.shape[0] - 1)), axes=(0,))
    sources = where(active, numbers, first)
    return [
        by_lane(active, [x], [take(stop_gradient(x), sources, axis=0)])[0] if flag else x
        for x, flag in zip(values, is_batched, strict=True)
    ]


def by_lane(mask: Value, if_true: Sequence[Value], if_false: Sequence[Value]) -> list[Value]:
    return [where(reshape_to(mask, mask.shape + (1,) * (x.ndim - 1)), x, y) for x, y in zip(if_true, if_false)]


@batchers.register("cond")
def _batch(operands: Sequence[Value], is_batched: Flags, branches: Branches) -> Lanes | list[Value]:
    (predicate, *values), size, flags = operands, batch_size(operands, is_batched), is_batched[1:]
    if not is_batched[0]:
        wanted = either(*(batched(branch, flags, size)[1] for branch in branches))
        widened = tuple(batched(branch, flags, size, wanted)[0] for branch in branches)
        return Lanes(cond(*operands, branches=widened), wanted)

    everything = [True] * len(branches[0].outputs)
    types = stacked_types(branches[0].outputs, everything, size)
    if same(size, 0):
        return list(map(zeros_like, types))
    skipped = subgraph(lambda _: list(map(zeros_like, types)), values)

    def run(branch: Subgraph, active: Value) -> list[Value]:
        taken = batched(branch, flags, size, everything)[0]
        return cond(any_lane(active), *only_active(values, flags, active), branches=(taken, skipped))

    return by_lane(predicate, run(branches[0], predicate), run(branches[-1], ~predicate))
