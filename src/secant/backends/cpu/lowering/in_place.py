"""Outputs that replace inputs, such as the weights after a training step, are written over them.

State is normally written after every step that can fail. But a KV cache is written first and read afterwards, perhaps
by such a step. Its slices are then saved in an undo log, from which a failed call restores them.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from secant.backends.cpu.kernels.loops import copy_kernel
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.dynamic_slices import slice_copy
from secant.backends.cpu.runtime.launch import Launch
from secant.backends.cpu.runtime.steps import Jump, Label, Step
from secant.backends.cpu.runtime.undo_log import LoggedWrite
from secant.base.dtypes import int64
from secant.base.sizes import same_shape
from secant.compiler.in_place import StateUpdates
from secant.compiler.views import Buffer, View
from secant.core.graph import Graph, Node
from secant.core.value import ArrayType


class InPlace(NamedTuple):
    old_of: Mapping[Buffer, Buffer] = {}  # the buffers that lie in the memory of an input, each with that input
    logged: Collection[Buffer] = ()  # those of them whose writes can be undone
    writes: Sequence[LoggedWrite] = ()
    log_types: Sequence[ArrayType] = ()  # of the outputs that were added for the undo log


class _Stretch:
    """Steps that Ctrl-C may interrupt, so they must come before any write to state. They are one heavy step, or all
    those from the first jump to the last, which can only move together."""

    is_pure = False
    pointwise = ()

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps
        self.reads = [buffer for step in steps for buffer in step.reads]
        self.writes = [*dict.fromkeys(buffer for step in steps for buffer in step.writes)]


def write_over_inputs(lowering: Lowering, graph: Graph, heavy: set[Node]) -> InPlace:
    """Reorder the steps and redirect the outputs."""
    # A cache that is also returned shares its memory with that result, since a copy would cost its whole capacity.
    updates = StateUpdates(lowering, graph.updates, {write.whole.buffer for write in lowering.slice_writes.values()})

    def is_heavy(step: Any) -> bool:
        group = lowering.groups.get(step)
        return group is not None and not heavy.isdisjoint([group.anchor, *group.nodes])

    units = [_Stretch([unit]) if is_heavy(unit) else unit for unit in _movable(lowering.steps)]
    undoable = _written_by_slices(units, updates.old_of, lowering, graph)
    units, in_place = updates.ordered(units, undoable)
    units = [unit for unit in units if not _copies_old_value(unit, in_place)]
    last_fallible = max((number for number, unit in enumerate(units) if not unit.is_pure), default=0)
    logged = {new for unit in units[:last_fallible] for new in unit.writes if new in in_place}
    lowering.steps = [step for unit in units for step in (unit.steps if isinstance(unit, _Stretch) else [unit])]
    return _with_undo_log(lowering, in_place, logged) if logged else InPlace(in_place)


def _copies_old_value(step: Any, old_of: Mapping[Buffer, Buffer]) -> bool:
    return isinstance(step, Launch) and step.generator is copy_kernel and [old_of.get(step.writes[0])] == step.reads


def _written_by_slices(
    units: Sequence[Any], old_of: Mapping[Buffer, Buffer], lowering: Lowering, graph: Graph
) -> set[Buffer]:
    """The new values that are their old ones with some slices replaced."""
    shapes = {buffer: var.shape for buffer, var in zip(lowering.inputs, graph.inputs)}
    found, started = set(old_of), set()
    for unit in units:
        write = lowering.slice_writes.get(unit)
        for new in found.intersection(unit.writes):
            is_slice = write is not None and same_shape(write.whole.shape, shapes[old_of[new]])
            if not (is_slice if new in started else _copies_old_value(unit, old_of)):
                found.remove(new)
            started.add(new)
    return found


def _with_undo_log(lowering: Lowering, old_of: Mapping[Buffer, Buffer], logged: set[Buffer]) -> InPlace:
    """Save each slice before it is overwritten, and then count it. A call that runs to its end has nothing to undo."""
    steps, lowering.steps = lowering.steps, []
    log, writes = [count := View.new(ArrayType((), int64))], []
    for step in steps:
        if (write := lowering.slice_writes.get(step)) and (new := write.whole.buffer) in logged:
            old = View.new(write.type)
            lowering.steps.append(slice_copy(write.whole, old, write.starts, write.axes, is_write=False))
            log += [old, lowering.copied(write.starts)]
            writes.append((lowering.inputs.index(old_of[new]), write.axes))
            lowering.copy(_number(len(writes)), count)
        lowering.steps.append(step)
    lowering.copy(_number(0), count)
    lowering.outputs += [view.buffer for view in log]
    return InPlace(old_of, logged, writes, [view.type for view in log])


def _number(number: int) -> View:
    return View(None, number, (), ())


def _movable(steps: Sequence[Step]) -> list[Any]:
    jumps = [number for number, step in enumerate(steps) if isinstance(step, Jump | Label)]
    if not jumps:
        return list(steps)
    return [*steps[: jumps[0]], _Stretch(steps[jumps[0] : jumps[-1] + 1]), *steps[jumps[-1] + 1 :]]
