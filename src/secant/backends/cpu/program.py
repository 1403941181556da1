"""A compiled graph: the schedule that each call runs, and the one that prepares its weights."""

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from secant.backends.cpu.allocator import allocator_for
from secant.backends.cpu.launch import Launch
from secant.backends.cpu.lowering import Lowering
from secant.backends.cpu.optimization import optimize
from secant.backends.cpu.runtime import entry_point
from secant.backends.cpu.schedule import Place, Plan, Schedule
from secant.backends.cpu.targets import Target
from secant.base.caching import Cache, compiling
from secant.base.config import config
from secant.base.dtypes import uint8
from secant.base.sizes import hint
from secant.compiler.memory import hoist, lay_out
from secant.core.graph import Graph
from secant.core.value import ArrayType, Concrete


def _is_repeatable(step: Any) -> bool:
    return isinstance(step, Launch) and step.is_pure and step.has_fixed_sizes


class _Sized(NamedTuple):
    plan: Plan
    allocators: list[Callable[[], np.ndarray]]  # for the buffers that the program fills
    result_types: list[ArrayType]


class Program:
    """Its arrays are, in order: the inputs, the constants, the prepared weights, and the buffers of the results."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph = optimize(graph)
        lowered = Lowering(self.graph, target)
        self.groups = lowered.groups
        self._constants = list(lowered.constants.values())
        given = [*lowered.inputs, *lowered.constants]
        self._filled = [buffer for buffer in dict.fromkeys(lowered.outputs) if buffer not in given]
        self._steady = [i for i, var in enumerate(graph.inputs) if var.steady]
        scalars = {buffer for buffer, array in lowered.constants.items() if array.size == 1}
        steady = {lowered.inputs[i] for i in self._steady} | (lowered.constants.keys() - scalars)
        ahead, rest = hoist(lowered.steps, steady, scalars, {*self._filled, *lowered.rewritten}, _is_repeatable)

        places: dict[Any, Place] = {buffer: (i, 0) for i, buffer in enumerate(given)}
        read_later = {buffer for launch in rest for buffer in launch.reads}
        kept = dict.fromkeys(buffer for launch in ahead for buffer in launch.writes if buffer in read_later)
        offsets, self._prepared_bytes = lay_out([[buffer] for buffer in kept], hint)
        places |= {buffer: (len(given), offset) for buffer, offset in offsets.items()}
        places |= {buffer: (len(given) + 1 + i, 0) for i, buffer in enumerate(self._filled)}
        self._result_arrays = [places[buffer][0] for buffer in lowered.outputs]

        self._run = entry_point()
        self.preparation = Schedule(ahead, places, target)
        self.schedule = Schedule(rest, places, target)
        self._prepared: tuple[list[weakref.ref[Concrete]], np.ndarray] | None = None
        self._sized: Cache[_Sized] = Cache(128)

    def __call__(
        self, inputs: Sequence[Concrete], sizes: tuple[int, ...], device: str | None, run_timed: Any = None
    ) -> list[Concrete]:
        plan, allocators, types = self._sized.get((sizes, config.num_threads), lambda: self._for_sizes(sizes))
        arrays = [value.buffer for value in inputs] + self._constants
        arrays.append(self._prepared_weights(inputs, arrays) if self.preparation.steps else plan.table)
        arrays += [allocate() for allocate in allocators]
        if run_timed:
            run_timed(self.schedule, plan, arrays)
        elif report := self._run(plan.table, plan.new_arena(), *arrays):
            raise self.schedule.failure(report, plan)
        # A result that is an input keeps that input's class, and so stays borrowed if it was.
        return [
            (type(inputs[i]) if i < len(inputs) else Concrete)(result, arrays[i].reshape(result.shape), device)
            for i, result in zip(self._result_arrays, types)
        ]

    @property
    def kept_bytes(self) -> int:
        """Of the prepared weights that it holds now."""
        return self._prepared_bytes if self._prepared else 0

    def _for_sizes(self, sizes: tuple[int, ...]) -> _Sized:
        size_of = self.graph.scope.assign(sizes)
        allocators = [allocator_for(ArrayType((size_of(buffer.size),), buffer.dtype)) for buffer in self._filled]
        types = [ArrayType(tuple(map(size_of, var.shape)), var.dtype) for var in self.graph.outputs]
        return _Sized(self.schedule.plan(size_of), allocators, types)

    def _prepared_weights(self, inputs: Sequence[Concrete], arrays: list[np.ndarray]) -> np.ndarray:
        """Packed and folded weights. Values are immutable, so they hold until a weight is another Value."""
        weights = [inputs[i] for i in self._steady]
        if (block := self._block_for(weights)) is not None:
            return block
        with compiling:
            if (block := self._block_for(weights)) is None:
                self._prepared = None  # its memory can serve again
                plan, block = self.preparation.plan(hint), allocator_for(ArrayType((self._prepared_bytes,), uint8))()
                self._run(plan.table, plan.new_arena(), *arrays, block)
                if not any(weight.borrowed for weight in weights):
                    self._prepared = list(map(weakref.ref, weights)), block
            return block

    def _block_for(self, weights: list[Concrete]) -> np.ndarray | None:
        prepared = self._prepared
        return prepared[1] if prepared and all(map(operator.is_, weights, map(operator.call, prepared[0]))) else None

    def as_function(self, device: str | None) -> Callable[..., Concrete]:
        """A quicker way to call a program of fixed sizes and one result, which is what an eager op is."""
        if self.preparation.steps or len(self._filled) != 1:
            return lambda *inputs: self(inputs, (), device)[0]
        plan, _, (result,) = self._for_sizes(())
        allocate, table, new_arena = allocator_for(result), plan.table, plan.new_arena
        run, constants = self._run, (*self._constants, table)

        def call(*inputs: Concrete) -> Concrete:
            array = allocate()
            if report := run(table, new_arena(), *map(_buffer_of, inputs), *constants, array):
                raise self.schedule.failure(report, plan)
            return Concrete(result, array, device)

        def call_with_two(x: Concrete, y: Concrete) -> Concrete:
            array = allocate()
            if report := run(table, table, x.buffer, y.buffer, table, array):
                raise self.schedule.failure(report, plan)
            return Concrete(result, array, device)

        is_plain = len(self.schedule.steps) == 1 and not self._constants and new_arena() is table
        return call_with_two if is_plain and len(self.graph.inputs) == 2 else call


_buffer_of = operator.attrgetter("buffer")
