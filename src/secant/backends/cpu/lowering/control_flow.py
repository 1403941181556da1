"""Branches and loops. Their subgraphs are lowered in line, between jumps, so the whole program is one native call.
A loop over small arrays is a single kernel instead (`fused_loops.py`)."""

import functools
from collections.abc import Sequence
from typing import Any

from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.fused_loops import fuse_loop
from secant.backends.cpu.lowering.loop_rows import reserve_rows
from secant.backends.cpu.passes.optimize import optimize_body
from secant.backends.cpu.runtime.steps import Jump, Label, Step
from secant.compiler.fusion import Group
from secant.compiler.memory import hoist
from secant.compiler.views import View
from secant.core.graph import Subgraph
from secant.core.registry import kernels


def _jump_unless(lowering: Lowering, condition: View, target: Label) -> None:
    reads: list[Any] = [condition.buffer]
    lowering.steps.append(Jump(target, condition, reads))


@kernels.register(("cpu", "cond"))
def lower_cond(
    lowering: Lowering, group: Group, predicate: View, *operands: View, branches: Sequence[Subgraph]
) -> None:
    assert group.anchor is not None
    invariant = [var in lowering.invariant for var in group.anchor.inputs[1:]]
    if len(branches) == 1:
        for var, view in zip(group.anchor.outputs, lowering.inline(optimize_body(branches[0]), operands, invariant)):
            is_new = view.buffer not in [operand.buffer for operand in operands]
            lowering.views[var] = view if is_new else lowering.copied(view)  # an operand's memory may be reused later
        return
    # A result that one branch leaves as it came lies in that operand's memory, which the other branch may write to.
    inputs, results, taken = list(operands), [], set()
    for place, var in enumerate(group.anchor.outputs):
        kept = (b.inputs.index(b.outputs[place]) for b in branches if b.outputs[place] in b.inputs)
        source = next((number for number in kept if number not in taken), None)
        if source is None:
            results.append(View.new(var.type))
        else:
            taken.add(source)
            inputs[source], invariant[source] = lowering.writable(group, 1 + source), False
            results.append(inputs[source])
    lowering.rewritten.update(result.buffer for result in results)
    otherwise, end = Label(), Label()
    _jump_unless(lowering, predicate, otherwise)
    endings: list[list[Step]] = [[Jump(end, None, []), otherwise], [end]]
    for branch, ending in zip(branches, endings):
        _carry_on(lowering, lowering.inline(optimize_body(branch), inputs, invariant, disposable=results), results)
        lowering.steps += ending
    lowering.holds(group.anchor.outputs, results)


@kernels.register(("cpu", "while_loop"))
def lower_while(
    lowering: Lowering, group: Group, *operands: View, condition: Subgraph, body: Subgraph, fixed: int
) -> None:
    assert group.anchor is not None
    optimized = functools.cache(optimize_body)
    if fuse_loop(lowering, group, operands, optimized):
        return
    state = [lowering.writable(group, place) for place in range(fixed, len(operands))]
    inputs, invariant = [*operands[:fixed], *state], [True] * fixed + [False] * len(state)
    before, lowering.steps = lowering.steps, []
    top, end, outer_sequences = Label(), Label(), lowering.sequences
    lowering.sequences = outer_sequences | {view.buffer for view in operands[:fixed]}
    _jump_unless(lowering, lowering.inline(optimized(condition), inputs, invariant)[0], end)
    reserve_rows(lowering, optimized(body), inputs, fixed)
    _carry_on(lowering, lowering.inline(optimized(body), inputs, invariant, disposable=state), state)
    lowering.sequences = outer_sequences

    # What is the same in every iteration, such as packing a weight, is done once before the loop.
    written = {buffer for step in lowering.steps for buffer in step.writes} | {view.buffer for view in state}
    unchanging = {buffer for step in lowering.steps for buffer in step.reads} - written
    once, each_turn = hoist(lowering.steps, unchanging, (), lowering.rewritten, lambda step: step.is_pure)
    needed: list[Any] = [*unchanging, *(b for step in once for b in step.writes), *(view.buffer for view in state)]
    lowering.steps = [*before, *once, top, *each_turn, Jump(top, None, needed), end]
    lowering.holds(group.anchor.outputs, state)


def _carry_on(lowering: Lowering, following: Sequence[View], state: Sequence[View]) -> None:
    """Write the next state over the last, as if all at once."""
    carried = {view.buffer for view in state}
    moves = [(new, old) for new, old in zip(following, state) if not (new.buffer is old.buffer and new.is_whole_buffer)]
    for new, old in [(lowering.copied(new) if new.buffer in carried else new, old) for new, old in moves]:
        lowering.copy(new, old)
