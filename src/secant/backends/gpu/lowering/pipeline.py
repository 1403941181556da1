"""From a stage's graph to its launches and buffers, and from those to dispatches for actual sizes."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from secant.backends.gpu.dispatch import Dispatch, Dispatches
from secant.backends.gpu.lowering import attention, data, gemm  # noqa: F401  (they register the kernels)
from secant.backends.gpu.lowering.checks import with_checks_as_outputs
from secant.backends.gpu.lowering.context import Launch, Lowering, lowerings
from secant.backends.gpu.target import Target
from secant.base.sizes import Size
from secant.base.trees import map_leaves
from secant.compiler.buffer_partition import BufferPartition, partition_buffers
from secant.compiler.in_place import StateUpdates
from secant.compiler.views import Buffer, View
from secant.core.graph import Graph
from secant.core.primitive import Primitive


class Sized(NamedTuple):
    dispatches: list[Dispatch]
    origins: list[int]  # for each dispatch, the number of its launch
    external: list[Buffer]  # what stands for each of the partition's external buffers


def has_lowering(primitive: Primitive) -> bool:
    return primitive.family in ("view", "elementwise", "reduction") or primitive.name in lowerings


class Lowered:
    """It may overwrite the `donated` inputs at any time, and those in `graph.updates` after all of its checks."""

    def __init__(self, graph: Graph, target: Target, donated: Collection[int] = ()) -> None:
        self.lowering = lowering = Lowering(with_checks_as_outputs(graph), target, donated)
        self._old_of: dict[Buffer, Buffer] = {}  # the new values that lie in the memory of an input
        if graph.updates:
            # A result may share a state's memory: the next call then finds that state shared, and copies it.
            updates = StateUpdates(lowering, graph.updates, may_be_returned=set(lowering.outputs))
            steps, self._old_of = updates.ordered(lowering.steps)
            lowering.steps = [step for step in steps if not self._copies_old_value(step)]
        self.partition: BufferPartition[Launch] = partition_buffers(
            lowering, graph.inputs, lambda launch: launch.may_be_hoisted
        )
        # The launches from here on must all run once one has, since the first writes state.
        state, steps = {*self._old_of, *(lowering.inputs[i] for i in graph.updates.values())}, self.partition.steps
        self.commit = next((n for n, step in enumerate(steps) if not state.isdisjoint(step.writes)), len(steps))

    def _copies_old_value(self, launch: Launch) -> bool:
        return launch.is_copy and [self._old_of.get(launch.writes[0])] == launch.reads

    def sized(self, launches: Sequence[Launch], size_of: Callable[[Size], int]) -> Sized:
        @functools.cache
        def sized(buffer: Buffer) -> Buffer:
            if buffer in self._old_of:
                return sized(self._old_of[buffer])
            return buffer if buffer in self.partition.by_value else Buffer(buffer.dtype, size_of(buffer.size))

        def actual(leaf: View | Size) -> View | Size:
            if not isinstance(leaf, View):
                return size_of(leaf)
            shape, strides = tuple(map(size_of, leaf.shape)), tuple(map(size_of, leaf.strides))
            return View(leaf.buffer and sized(leaf.buffer), size_of(leaf.offset), shape, strides)

        dispatches, origins = Dispatches(self.lowering.target, self.partition.by_value), list[int]()
        for number, launch in enumerate(launches):
            dispatches.target.launcher(launch.run)(dispatches, *map_leaves(actual, launch.arguments))
            origins += [number] * (len(dispatches.found) - len(origins))
        return Sized(dispatches.found, origins, list(map(sized, self.partition.external)))
