"""A compiled graph: the schedule that each call runs, and the one that prepacks its weights."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from secant.backends.cpu.fixed_program import FixedProgram
from secant.backends.cpu.runtime.allocator import allocator_for
from secant.backends.cpu.runtime.entry_point import entry_point
from secant.backends.cpu.runtime.launch import Launch
from secant.backends.cpu.runtime.prepacking import Prepacking
from secant.backends.cpu.runtime.schedule import Place, Plan, Schedule
from secant.backends.cpu.runtime.undo_log import roll_back
from secant.backends.llvm.targets import Target
from secant.base.caching import Cache
from secant.base.config import config
from secant.base.errors import UnsupportedError
from secant.base.formulas import Formula, FormulaWriter
from secant.compiler.buffer_partition import partition_buffers
from secant.compiler.views import Buffer
from secant.core.graph import Graph
from secant.core.value import ArrayType, Concrete, from_host

KEPT_PLANS = 16  # few, since making one takes microseconds, and least when it reuses the memory of another

# For some sizes: the plan, an allocator for each buffer that the program fills, and the results' types.
_Sized: TypeAlias = tuple[Plan, tuple[Sequence[Callable[[], np.ndarray]], Sequence[ArrayType]]]

_buffer_of = operator.attrgetter("buffer")


def _is_repeatable(step: Any) -> bool:
    return isinstance(step, Launch) and step.is_pure and step.has_fixed_sizes


class Program:
    """Its arrays are, in order: the inputs, the constants, the prepacked weights, and the buffers of the results.

    A copy from disk runs the same, but has no `graph`, `groups` or steps to look at.
    """

    def __init__(self, graph: Graph, target: Target) -> None:
        from secant.backends.cpu.lowering.pipeline import lower

        self.graph, lowered, in_place = lower(graph, target)
        self.groups = lowered.groups
        partition = partition_buffers(lowered, graph.inputs, _is_repeatable)
        self._constants = list(partition.constants.values())
        places: dict[Buffer, Place] = {buffer: (i, 0) for i, buffer in enumerate(partition.external)}
        places |= {new: places[old] for new, old in in_place.old_of.items()}
        arrays, count = [places[buffer][0] for buffer in lowered.outputs], len(graph.outputs)
        self._result_arrays, self._log_arrays, self._logged_writes = arrays[:count], arrays[count:], in_place.writes
        self._input_count = len(graph.inputs)
        types = [*(var.type for var in graph.outputs), *in_place.log_types]
        self._results = _results_formula(types, list(map(lowered.outputs.index, partition.results)))
        state = {*lowered.inputs, *in_place.old_of} - {*in_place.logged, *(lowered.inputs[i] for i in graph.donated)}
        self.prepacking = None
        if partition.prepacked:
            self.prepacking = Prepacking(
                partition, places, target, graph.scope, {*lowered.outputs, *in_place.old_of.values()}
            )
        self.schedule = Schedule(partition.steps, places, target, graph.scope, state)
        self._start()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict.fromkeys(("graph", "groups", "_run", "_results_for", "_sized"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start()

    def _start(self) -> None:
        self._run, self._results_for = entry_point(), self._results.bound()
        self._sized: Cache[_Sized] = Cache(KEPT_PLANS)

    def __call__(
        self,
        inputs: Sequence[Concrete],
        sizes: tuple[int, ...],
        device: str | None,
        run_timed: Callable[..., None] | None = None,
    ) -> list[Concrete]:
        key = sizes, config.num_threads, self.schedule.first_answer is None
        plan, (allocators, types) = self._sized.get(key, self._for_sizes, sizes)
        arrays = self._given_arrays(inputs)
        arrays += map(operator.call, allocators)
        self._execute(plan, arrays, run_timed)
        results = []
        for i, result in zip(self._result_arrays, types):
            # A result that is an input keeps that input's class, and so stays borrowed if it was.
            kind, array = type(inputs[i]) if i < self._input_count else Concrete, arrays[i]
            results.append(kind(result, array if array.shape == result.shape else array.reshape(result.shape), device))
        return results

    def bound(
        self, inputs: Sequence[Concrete], sizes: tuple[int, ...], outputs: int
    ) -> Callable[..., list[np.ndarray]]:
        (plan, (allocators, types)), given = self._for_sizes(sizes), self._given_arrays(inputs)

        def call(*first: np.ndarray, others: Iterable[tuple[int, np.ndarray]] = ()) -> list[np.ndarray]:
            arrays = [*first, *given[len(first) :], *map(operator.call, allocators)]
            for place, array in others:
                arrays[place] = array
            self._execute(plan, arrays)
            return [arrays[i].reshape(result.shape) for i, result in zip(self._result_arrays[:outputs], types)]

        return call

    def _given_arrays(self, inputs: Sequence[Concrete]) -> list[np.ndarray]:
        if self.prepacking:
            return self.prepacking.arrays_for(inputs, self._constants)
        return [*map(_buffer_of, inputs), *self._constants]

    def _execute(self, plan: Plan, arrays: Sequence[np.ndarray], run_timed: Callable[..., None] | None = None) -> None:
        if self._logged_writes:
            arrays[self._log_arrays[0]][...] = 0
        try:
            if run_timed:
                run_timed(self.schedule, plan, arrays)
            elif report := self._run(plan.table, plan.new_arena(), *arrays):
                raise self.schedule.failure(report, plan)
        except BaseException:
            if self._logged_writes:
                roll_back(self._logged_writes, arrays, [arrays[i] for i in self._log_arrays])
            raise

    def _for_sizes(self, sizes: tuple[int, ...]) -> _Sized:
        return self.schedule.plan(sizes), self._results_for(sizes)

    def fixed(self, sizes: tuple[int, ...] = ()) -> FixedProgram:
        """At these sizes, for a program that has no weights, which is what an eager op is."""
        if self._logged_writes:
            raise UnsupportedError("a program that may have to undo its writes has no fixed form.")
        plan, (allocators, types) = self._for_sizes(sizes)
        unread = [from_host(np.empty(0))] * self._input_count  # prepacking reads only the constants
        constants = self._given_arrays(unread)[self._input_count :]
        return FixedProgram(self.schedule, plan, constants, allocators, list(zip(self._result_arrays, types)))


def _results_formula(outputs: Sequence[ArrayType], fresh: Sequence[int]) -> Formula:
    """From the sizes to an allocator for each output that needs new memory, and the type of every output."""
    writer = FormulaWriter()
    types = [writer.call(ArrayType, writer.gathered(map(writer.term, x.shape)), writer.term(x.dtype)) for x in outputs]
    allocators = [writer.call(allocator_for, types[place]) for place in fresh]
    return writer.finish(writer.gathered(map(writer.gathered, (allocators, types))))
