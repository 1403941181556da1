"""`while_loop` and `scan`. Operands come in the order: values that stay fixed, values that are carried, sequences.

The derivative of a scan saves little more than what is carried into each step (`residuals.py`), and computes the rest
of the step again.
"""

from collections.abc import Sequence
from typing import Any

from secant.base.errors import UnsupportedError
from secant.base.sizes import Size, same
from secant.composites.precision import widened
from secant.core.graph import Graph, Subgraph
from secant.core.registry import batchers, gradients, transposes
from secant.core.value import ArrayType, Linear, Value
from secant.interpreters.batching import Lanes, batch_size
from secant.interpreters.branches import any_lane, by_lane, only_active
from secant.interpreters.forward import jvp
from secant.interpreters.masked_loops import any_active, is_harmless, is_masked, with_mask
from secant.interpreters.residuals import choose_residuals, depending_on, needed_for
from secant.interpreters.reverse import transpose
from secant.interpreters.subgraphs import (
    Control,
    Flags,
    batched,
    chosen,
    cut,
    filled,
    fixed_point,
    moved_outputs,
    spread,
    subgraph,
    types_of,
    with_tangents,
)
from secant.primitives.movement import permuted
from secant.primitives.rules import Tangents, zeros_like

# `condition` and `body` both take (fixed, carried). One gives a bool, and the other what is carried next.
while_loop = Control("while_loop", lambda *operands, condition, body, fixed: types_of(body.outputs))


@gradients.register("while_loop")
def _while_derivative(
    primals: Sequence[Value], tangents: Tangents, condition: Subgraph, body: Subgraph, fixed: int
) -> tuple[list[Value], Tangents]:
    (constants, start), (d_constants, d_start) = cut(primals, fixed), cut(tangents, fixed)
    varies = [tangent is not None for tangent in d_constants]
    moves = fixed_point([tangent is not None for tangent in d_start], lambda now: moved_outputs(body, varies + now))
    groups = constants, list(filter(None, d_constants)), start, filled(d_start, start, moves)

    def step(cs: list[Value], dcs: list[Value], xs: list[Value], dxs: list[Value]) -> list[Value]:
        results, moved = jvp(body.evaluate, cs + xs, spread(dcs + dxs, varies + moves))
        return results + filled(moved, results, moves)

    # The results come from a loop of their own, so that they never depend on a tangent.
    results = while_loop(*primals, condition=condition, body=body, fixed=fixed)
    joint = while_loop(
        *(x for group in groups for x in group),
        condition=subgraph(lambda cs, _, xs, __: condition.evaluate(cs + xs), *groups),
        body=subgraph(step, *groups),
        fixed=fixed + sum(varies),
    )
    return results, spread(joint[len(start) :], moves)


@transposes.register("while_loop")
def _while_transpose(*operands: Any, **params: Any) -> Tangents:
    raise UnsupportedError(
        "grad cannot go back through while_loop, since the number of iterations is not known in advance. Use "
        "sc.scan with a fixed length, a Python `while` outside jit, or forward mode (sc.jvp, sc.jacfwd)."
    )


@batchers.register("while_loop")
def _while_batch(
    operands: Sequence[Value], is_batched: Flags, condition: Subgraph, body: Subgraph, fixed: int
) -> Lanes:
    size, (constants, start), (outer, inner) = (
        batch_size(operands, is_batched),
        cut(operands, fixed),
        cut(is_batched, fixed),
    )
    if is_masked(condition, body, fixed):
        carried = [True] * len(start)
        step = batched(body, outer + carried, size, carried)[0]
        return Lanes(_masked_loop(step, constants, Lanes(start, inner).widened(size, carried)), carried)
    carried = fixed_point(inner, lambda now: batched(body, outer + now, size)[1])
    (lanes_differ,) = batched(condition, outer + carried, size)[1]
    carried = [True] * len(start) if lanes_differ else carried
    start = Lanes(start, inner).widened(size, carried)
    test, step = batched(condition, outer + carried, size)[0], batched(body, outer + carried, size, carried)[0]
    if same(size, 0) and lanes_differ:
        return Lanes(start, carried)
    if not lanes_differ:
        return Lanes(while_loop(*constants, *start, condition=test, body=step, fixed=fixed), carried)

    if is_harmless(body) and is_harmless(condition):
        flags = outer + [True] * (1 + len(start))
        masked = batched(with_mask(condition, body, fixed), flags, size, flags[fixed:])[0]
        return Lanes(_masked_loop(masked, constants, test.evaluate(constants + start) + start)[1:], carried)

    def step_active_lanes(inputs: list[Value]) -> list[Value]:
        (active,) = test.evaluate(inputs)
        return by_lane(active, step.evaluate(only_active(inputs, outer + carried, active)), inputs[fixed:])

    any_left = subgraph(lambda inputs: [any_lane(*test.evaluate(inputs))], test.inputs)
    masked = subgraph(step_active_lanes, test.inputs)
    return Lanes(while_loop(*constants, *start, condition=any_left, body=masked, fixed=fixed), carried)


def _masked_loop(body: Subgraph, constants: list[Value], start: list[Value]) -> list[Value]:
    condition = subgraph(lambda _, state: [any_active(state[0])], constants, start)
    return while_loop(*constants, *start, condition=condition, body=body, fixed=len(constants))


def _scan_type(*operands: ArrayType, body: Subgraph, fixed: int, carried: int, length: Size, reverse: bool) -> Any:
    state, collected = cut(body.outputs, carried)
    return [*types_of(state), *(ArrayType((length, *var.shape), var.dtype) for var in collected)]


# `body` takes (fixed, carried, an element of each sequence), and gives (carried, an element of each result).
scan = Control("scan", _scan_type)


def _scan_of(step: Any, constants: list[Value], start: list[Value], sequences: list[Value], **course: Any) -> Any:
    """Bind a scan of `step(constants, state, elements)`."""
    body = subgraph(step, constants, start, [ArrayType(x.shape[1:], x.dtype) for x in sequences])
    return scan(*constants, *start, *sequences, body=body, fixed=len(constants), carried=len(start), **course)


@gradients.register("scan")
def _scan_derivative(
    primals: Sequence[Value], tangents: Tangents, body: Subgraph, fixed: int, carried: int, **course: Any
) -> tuple[list[Value], Tangents]:
    constants, start, sequences = cut(primals, fixed, carried)
    d_constants, d_start, d_sequences = cut(tangents, fixed, carried)
    outer, inner, along = cut([tangent is not None for tangent in tangents], fixed, carried)
    inner = fixed_point(inner, lambda now: moved_outputs(body, outer + now + along)[:carried])
    varies = outer + inner + along
    moves = inner + moved_outputs(body, varies)[carried:]

    joint, has_tangent = with_tangents(body, varies)
    (inputs, d_inputs), (outputs, d_outputs) = cut(joint.inputs, len(primals)), cut(joint.outputs, len(moves))
    tangent_values = depending_on(joint.nodes, d_inputs)
    primal_nodes = [node for node in joint.nodes if tangent_values.isdisjoint(node.inputs)]
    linear_nodes = [node for node in needed_for(joint.nodes, d_outputs) if not tangent_values.isdisjoint(node.inputs)]
    wanted = [*(var for node in linear_nodes for var in node.inputs), *d_outputs]
    fixed_inputs, state, elements = cut(inputs, fixed, carried)
    saved = choose_residuals(primal_nodes, state, [var for var in wanted if var not in tangent_values])

    def forward(*groups: list[Value]) -> list[Value]:
        given = [x for group in groups for x in group]
        if tangent_values.isdisjoint(outputs):
            return Graph(inputs, primal_nodes, [*outputs, *saved], joint.scope).pruned().evaluate(given)
        # A custom rule has computed a result and its tangent in one op.
        return body.evaluate(given) + Graph(inputs, needed_for(primal_nodes, saved), saved, joint.scope).evaluate(given)

    results, history = cut(_scan_of(forward, constants, start, sequences, **course), len(outputs))
    taken = [*fixed_inputs, *saved, *elements, *d_inputs]
    linear = Graph(taken, needed_for(joint.nodes, d_outputs, saved), d_outputs, joint.scope)

    def step(cs: list[Value], d_state: list[Value], elements: list[Value]) -> list[Value]:
        known, dxs = cut(elements, len(history) + len(sequences))
        moved = linear.evaluate([*cs[:fixed], *known, *cs[fixed:], *d_state, *dxs])
        return filled(spread(moved, has_tangent), body.outputs, moves)

    if not any(moves):
        return results, [None] * len(results)
    operands = [*constants, *filter(None, d_constants)], filled(d_start, start, inner)
    return results, spread(
        _scan_of(step, *operands, [*history, *sequences, *filter(None, d_sequences)], **course), moves
    )


@transposes.register("scan")
def _scan_transpose(
    cotangents: Tangents, *operands: Any, body: Subgraph, fixed: int, carried: int, length: Size, reverse: bool
) -> Tangents:
    """A scan the other way. It carries the state's cotangent, and the sums of the fixed operands' cotangents."""
    is_linear = [isinstance(x, Linear) or fixed <= i < fixed + carried for i, x in enumerate(operands)]
    is_known = [not flag for flag in is_linear]
    constants, start, sequences = cut(operands, fixed, carried)
    summed = chosen(constants, is_linear[:fixed])
    known_sequences = chosen(sequences, is_known[fixed + carried :])
    for_state, for_results = cut(cotangents, carried)

    fixed_known, given = chosen(constants, is_known[:fixed]), list(filter(None, for_results))

    def pulled(flows: Flags, cs: list[Value], ct_state: list[Value], elements: list[Value]) -> list[Value | None]:
        xs, cts = cut(elements, len(known_sequences))
        return transpose(body, spread(cs + xs, is_known), [*spread(ct_state, flows), *spread(cts, for_results)])

    def reached(flows: Flags) -> list[bool]:
        found: list[bool] = []
        elements = [ArrayType(x.shape[1:], x.dtype) for x in (*known_sequences, *given)]

        def probe(*inputs: list[Value]) -> list[Value]:
            found.extend(map(bool, pulled(flows, *inputs)))
            return []

        subgraph(probe, fixed_known, chosen(start, flows), elements)
        return found[fixed : fixed + carried]

    # A part of the state that no cotangent reaches gets none, not zeros: zero times infinity would be NaN.
    flows = fixed_point(list(map(bool, for_state)), reached)
    wanted = [*is_linear[:fixed], *flows, *is_linear[fixed + carried :]]

    def step(cs: list[Value], state: list[Value], elements: list[Value]) -> list[Value]:
        sums, ct_state = cut(state, len(summed))
        terms, rest = cut(filled(pulled(flows, cs, ct_state, elements), body.inputs, wanted), len(summed))
        return [*(total + widened(term) for total, term in zip(sums, terms)), *rest]

    # The sums are in float32 at least. In bfloat16, one of equal terms would stop growing after 256 steps.
    first = [*(widened(zeros_like(x)) for x in summed), *filled(for_state, start, flows)]
    results = _scan_of(step, fixed_known, first, known_sequences + given, length=length, reverse=not reverse)
    sums, rest = cut(results, len(summed))
    return spread([*(total.astype(x.dtype) for total, x in zip(sums, summed)), *rest], wanted)


@batchers.register("scan")
def _scan_batch(
    operands: Sequence[Value], is_batched: Flags, body: Subgraph, fixed: int, carried: int, **course: Any
) -> Lanes:
    def swapped(values: list[Value], flags: Flags) -> list[Value]:
        return [permuted(x, (1, 0, *range(2, x.ndim))) if flag else x for x, flag in zip(values, flags)]

    size, (constants, start, sequences) = batch_size(operands, is_batched), cut(operands, fixed, carried)
    outer, first, along = cut(is_batched, fixed, carried)
    inner = fixed_point(first, lambda now: batched(body, outer + now + along, size)[1][:carried])
    step, flags = batched(body, outer + inner + along, size, inner + [False] * (len(body.outputs) - carried))
    widened = [*constants, *Lanes(start, first).widened(size, inner), *swapped(sequences, along)]
    state, collected = cut(scan(*widened, body=step, fixed=fixed, carried=carried, **course), carried)
    return Lanes(state + swapped(collected, flags[carried:]), flags)
