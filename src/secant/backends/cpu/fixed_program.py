"""A program of fixed sizes, whose call is written into a generated function. That is the quickest way to run one."""

import functools
from collections.abc import Callable, Collection, Sequence

import numpy as np

from secant.backends.cpu.runtime.allocator import allocator_for
from secant.backends.cpu.runtime.entry_point import IS_LONG, entry_point
from secant.backends.cpu.runtime.schedule import LONG_WORK_BYTES, Plan, Schedule
from secant.backends.cpu.runtime.steps import HostStep
from secant.base.dtypes import uint8
from secant.base.source import FunctionSource
from secant.core.value import ArrayType


@functools.cache
def _shared_arena() -> np.ndarray:
    """For the programs that hold the GIL from start to end, of which no two can run at once."""
    return allocator_for(ArrayType((LONG_WORK_BYTES,), uint8))()


class FixedProgram:
    def __init__(
        self,
        schedule: Schedule,
        plan: Plan,
        constants: Sequence[np.ndarray],
        allocators: Sequence[Callable[[], np.ndarray]],
        results: Sequence[tuple[int, ArrayType]],
    ) -> None:
        """Each result has the number of its array, among the inputs, the constants and those that are allocated."""
        self._plan, self._constants, self._allocators, self.results = plan, constants, allocators, results
        self._has_steps = bool(schedule.steps)
        holds_gil = not plan.table[IS_LONG] and not any(isinstance(step, HostStep) for step in schedule.steps)
        self._shares_arena = not plan.arena_bytes or (holds_gil and plan.arena_bytes <= LONG_WORK_BYTES)
        self._schedule = schedule.stripped()  # since thousands of these are kept

    def write_call(self, source: FunctionSource, inputs: Sequence[str], shareable: Collection[str] = ()) -> list[str]:
        """Add the lines that run it on these arrays, and give the text of each result's array.

        A result that is an input is copied, unless that input is `shareable`.
        """
        given = [*inputs, *map(source.bind, self._constants)]
        arrays = [*given, *(source.assign(f"{source.bind(allocate)}()") for allocate in self._allocators)]
        if self._has_steps:
            plan = self._plan
            arena = source.bind(_shared_arena()) if self._shares_arena else f"{source.bind(plan.new_arena)}()"
            run = f"{source.bind(entry_point())}({', '.join([source.bind(plan.table), arena, *arrays])})"
            source.add(f"if report := {run}: raise {source.bind(self._schedule.failure)}(report, {source.bind(plan)})")
        found, shaped = [], set(range(len(given), len(arrays)))  # new arrays have the shape of their first result
        for number, type in self.results:
            array = arrays[number] if number in shaped else f"{arrays[number]}.reshape({source.bind(type.shape)})"
            found.append(array if number >= len(given) or arrays[number] in shareable else f"{array}.copy()")
            shaped.discard(number)
        return found
