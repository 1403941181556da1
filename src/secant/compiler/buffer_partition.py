"""Sorts a lowered program's buffers by who provides their memory, and its steps by how often they run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic

import numpy as np

from secant.compiler.lowering import BaseLowering
from secant.compiler.memory import AnyStep, hoist
from secant.compiler.views import Buffer
from secant.core.graph import Var


@dataclass
class BufferPartition(Generic[AnyStep]):
    """A buffer that is not listed here is a temporary."""

    inputs: list[Buffer]
    constants: dict[Buffer, np.ndarray]
    prepacked: list[Buffer]  # computed from weights and constants alone, and kept between calls
    results: list[Buffer]  # the outputs that need new memory in each call
    by_value: dict[Buffer, np.ndarray]  # scalar constants that kernels take as arguments
    prepack_steps: list[AnyStep]  # they run again only when a weight has changed
    steps: list[AnyStep]  # they run in each call

    @property
    def external(self) -> list[Buffer]:
        """The buffers that outlive a call, in the order in which a back end lists their memory."""
        return [*self.inputs, *self.constants, *self.prepacked, *self.results]


def partition_buffers(
    lowered: BaseLowering, inputs: Sequence[Var], may_hoist: Callable[[AnyStep], bool]
) -> BufferPartition[AnyStep]:
    scalars = {buffer: array for buffer, array in lowered.constants.items() if array.size == 1}
    by_value = {buffer: scalars[buffer] for buffer in scalars.keys() - lowered.outputs}
    by_value = by_value if lowered.capabilities.passes_scalars_by_value else {}
    given = {*lowered.inputs, *lowered.constants}
    results = [buffer for buffer in dict.fromkeys(lowered.outputs) if buffer not in given]

    weights = [buffer for buffer, var in zip(lowered.inputs, inputs) if var.invariant]
    invariant = {*weights, *(lowered.constants.keys() - scalars)}
    hoisted, steps = hoist(lowered.steps, invariant, scalars, {*results, *lowered.rewritten}, may_hoist)
    read_later = {buffer for step in steps for buffer in step.reads}
    prepacked = list(dict.fromkeys(buffer for step in hoisted for buffer in step.writes if buffer in read_later))
    constants = {buffer: array for buffer, array in lowered.constants.items() if buffer not in by_value}
    return BufferPartition(lowered.inputs, constants, prepacked, results, by_value, hoisted, steps)
