"""A depthwise convolution's launch, joined with those of the direct convolutions before and after it."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from secant.backends.cpu.kernels.access import Axis
from secant.backends.cpu.kernels.direct import DirectTasks, can_join
from secant.backends.cpu.kernels.loops import Loop
from secant.backends.cpu.kernels.separable import Separable
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.epilogues import steps_of_byte
from secant.backends.cpu.lowering.separable import separable_launch
from secant.backends.cpu.passes.int16_activations import steps_to_int16
from secant.backends.cpu.runtime.launch import Computed, Fixed, Launch
from secant.backends.cpu.runtime.steps import Step
from secant.base.sizes import Size, is_one, product, same
from secant.compiler.bodies import Body
from secant.compiler.views import Buffer


class _Flow:
    """Which steps write and read each buffer."""

    def __init__(self, lowering: Lowering) -> None:
        self._lowering, self._places = lowering, {step: place for place, step in enumerate(lowering.steps)}
        self._writers: dict[Buffer, list[Any]] = defaultdict(list)
        self._readers: dict[Buffer, list[Any]] = defaultdict(list)
        for step in lowering.steps:
            for users, buffers in (self._writers, step.writes), (self._readers, step.reads):
                for buffer in buffers:
                    users[buffer].append(step)

    def direct_before(self, step: Launch) -> Launch | None:
        buffer = step.arguments.left
        return self._if_direct(self._writers[buffer]) if self._is_private(buffer) else None

    def direct_after(self, step: Launch) -> Launch | None:
        after = self._if_direct(self._readers[step.writes[0]]) if self._is_private(step.writes[0]) else None
        return after if after and after.arguments.left is step.writes[0] else None

    def can_wait(self, first: Launch, last: Launch) -> bool:
        """Whether the first may run where the last does."""
        between = self._lowering.steps[self._places[first] : self._places[last] + 1]
        changing = self._lowering.rewritten.intersection(first.reads)
        return all(isinstance(step, Launch) and changing.isdisjoint(step.writes) for step in between)

    def _is_private(self, buffer: Buffer) -> bool:
        """Whether it is all that one step writes, and is read in just one place."""
        writers, is_output = self._writers[buffer], buffer in self._lowering.outputs
        return len(writers) == len(self._readers[buffer]) == 1 and writers[0].writes == [buffer] and not is_output

    @staticmethod
    def _if_direct(steps: list[Any]) -> Launch | None:
        is_direct = isinstance(steps[0], Launch) and isinstance(steps[0].arguments, DirectTasks)
        return steps[0] if is_direct and can_join(steps[0].arguments.stage.arguments) else None


def join_separable(lowering: Lowering) -> None:
    """Joined launches run where the last of them did."""
    depthwise = [step for step in lowering.steps if isinstance(step, Launch) and isinstance(step.arguments, Separable)]
    if not depthwise:
        return
    flow, changes = _Flow(lowering), dict[Step, list[Launch]]()
    for step in depthwise:
        conv, parts = step.arguments, [step]
        before, after = flow.direct_before(step), flow.direct_after(step)
        is_free = before not in changes  # and not the projection of an earlier one
        if (
            before
            and is_free
            and flow.can_wait(before, step)
            and (joined := _with_source(lowering, conv, before.arguments))
        ):
            conv, parts = joined, [before, step]
        if (
            after
            and all(flow.can_wait(part, after) for part in parts)
            and (joined := _with_projection(conv, after.arguments))
        ):
            launch = separable_launch(joined, [*step.writes, *after.writes], after.arguments.columns)
            rest = replace(after, tasks=Computed(_unless, launch.arguments.cut.projects, after.tasks))
            parts, launches, lowering.groups[rest] = [*parts, after], [launch, rest], lowering.groups[after]
        else:
            launches = [separable_launch(conv, step.writes)]
        first, *others = groups = [lowering.groups[part] for part in parts]
        nodes = [*first.nodes, *(node for group in others for node in (group.anchor, *group.nodes) if node)]
        lowering.groups[launches[0]] = replace(first, nodes=nodes, outputs=groups[-1].outputs)
        changes.update({part: launches if part is parts[-1] else [] for part in parts})
    lowering.steps = [new for step in lowering.steps for new in changes.get(step, [step])]


def _unless(flag: int, tasks: int) -> int:
    return 0 if flag else tasks


def _is_dense(offset: Size, rows: tuple[Axis, ...], operand: int, channels: Size) -> bool:
    """Whether an operand's rows lie one after another, from the start of its buffer."""
    strides = [channels * product(axis.size for axis in rows[i + 1 :]) for i in range(len(rows))]
    return same(offset, 0) and all(
        is_one(axis.size) or same(axis.strides[operand], own) for axis, own in zip(rows, strides)
    )


def _redirected(loop: Loop, channels: Size, rows: Size) -> tuple[Loop, int] | None:
    """An epilogue without its one store, and the step that was stored. None unless that filled a dense matrix."""
    is_whole = same(loop.inner.size, channels) and same(product(axis.size for axis in loop.rows), rows)
    if not is_whole or not _is_dense(loop.offsets[-1], loop.rows, -1, channels) or not same(loop.inner.strides[-1], 1):
        return None
    *axes, inner = (Axis(axis.size, axis.strides[:-1]) for axis in (*loop.rows, loop.inner))
    ((step, _),) = loop.body.stores
    return Loop(Body(loop.body.steps, ()), loop.memory[:-1], loop.offsets[:-1], tuple(axes), inner), Fixed(step)


def _with_source(lowering: Lowering, conv: Separable, source: DirectTasks) -> Separable | None:
    copy, stage, channels = conv.source.arguments, source.stage, conv.result[-1]
    direct = stage.arguments
    found = _redirected(direct.epilogue, channels, product((conv.result[0], *conv.size)))
    if not found or not _is_dense(copy.offset, copy.pixels, 0, channels):
        return None
    (loop, step), zero = found, copy.zero
    if zero and (steps := steps_of_byte(lowering, loop.body, step, loop.memory, zero[0])) is not None:
        step, zero = Fixed(steps), None
    elif loop.body.steps[step].name == steps_to_int16.name:
        step = Fixed(loop.body.steps[step].operands[0])
    stage = replace(stage, arguments=direct._replace(epilogue=loop, ring_step=step, ring_zero=zero))
    return conv._replace(left=source.left, source=stage)


def _with_projection(conv: Separable, after: DirectTasks) -> Separable | None:
    direct, depthwise, channels = after.stage.arguments, conv.depthwise.arguments, conv.result[-1]
    found = _redirected(depthwise.epilogue, channels, after.rows)
    is_pointwise = len(direct.k_axes) == 1 and same(direct.k_axes[0].size, channels)
    if not found or not is_pointwise or not _is_dense(direct.offset, direct.rows, 0, channels):
        return None
    stage = replace(conv.depthwise, arguments=depthwise._replace(epilogue=found[0], passed_step=found[1]))
    return conv._replace(depthwise=stage, projection=after.stage, between=after.left)
