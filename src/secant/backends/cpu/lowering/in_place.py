"""Outputs that replace inputs, such as the weights after a training step, are written over them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.runtime.steps import Jump, Label, Step
from secant.compiler.in_place import ordered_for_updates
from secant.compiler.views import Buffer, View
from secant.core.graph import Node


class _Stretch:
    """Steps that Ctrl-C may interrupt, so they must come before any write to state. They are one heavy step, or all
    those from the first jump to the last, which can only move together."""

    is_pure = False
    pointwise = ()

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps
        self.reads = [buffer for step in steps for buffer in step.reads]
        self.writes = [*dict.fromkeys(buffer for step in steps for buffer in step.writes)]


def write_over_inputs(lowering: Lowering, updates: Mapping[int, int], heavy: set[Node]) -> dict[Buffer, Buffer]:
    """Reorder the steps and redirect the outputs. Gives the buffers that now lie in the memory of an input."""
    olds = {place: lowering.inputs[number] for place, number in updates.items()}
    overwritten, given, uses = set(olds.values()), {*lowering.inputs, *lowering.constants}, Counter(lowering.outputs)
    for place, buffer in enumerate(lowering.outputs):
        is_shared = (buffer in given or uses[buffer] > 1) if place in olds else buffer in overwritten
        if is_shared and buffer is not olds.get(place):
            lowering.outputs[place] = lowering.copied(_whole(buffer)).buffer

    def copy(new: Buffer, old: Buffer) -> Step:
        lowering.copy(_whole(new), _whole(old))
        return lowering.steps.pop()

    old_of = {lowering.outputs[place]: old for place, old in olds.items() if lowering.outputs[place] is not old}

    def is_heavy(step: Any) -> bool:
        group = lowering.groups.get(step)
        return group is not None and not heavy.isdisjoint([group.anchor, *group.nodes])

    units = [_Stretch([unit]) if is_heavy(unit) else unit for unit in _movable(lowering.steps)]
    units, in_place = ordered_for_updates(units, old_of, copy)
    lowering.steps = [step for unit in units for step in (unit.steps if isinstance(unit, _Stretch) else [unit])]
    lowering.outputs = [olds.get(place, buffer) for place, buffer in enumerate(lowering.outputs)]
    lowering.rewritten.update(in_place, overwritten)
    return in_place


def _whole(buffer: Buffer) -> View:
    return View(buffer, 0, (buffer.size,), (1,))


def _movable(steps: Sequence[Step]) -> list[Any]:
    jumps = [number for number, step in enumerate(steps) if isinstance(step, Jump | Label)]
    if not jumps:
        return list(steps)
    return [*steps[: jumps[0]], _Stretch(steps[jumps[0] : jumps[-1] + 1]), *steps[jumps[-1] + 1 :]]
