"""Runs of nodes with no transfer inside: on the device as a list of dispatches, or on the host as a CPU program."""

import functools
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

from secant.backends.gpu.executor.plan import Plan, Timer
from secant.backends.gpu.lowering.context import Launch
from secant.backends.gpu.lowering.pipeline import Lowered
from secant.backends.gpu.memory.pool import Memory
from secant.backends.gpu.memory.residence import Check, Residence, Stored
from secant.backends.gpu.target import BeyondLimits
from secant.base.caching import Cache
from secant.base.sizes import Size, hint
from secant.compiler.prepacking import Prepacked, PrepackedWeights
from secant.core.backend import backend_of
from secant.core.graph import Graph, with_sizes
from secant.core.observing import timed, timers
from secant.core.value import ArrayType, Borrowed, Concrete

# A call's dispatches wait for a read to take them along, unless they are many, or the next call finds enough of them.
SUBMIT_BEFORE_CALL, SUBMIT_AFTER_CALL = 64, 256


class HostStage:
    def __init__(self, graph: Graph, residence: Residence) -> None:
        self._residence, self._run = residence, backend_of["cpu"].compile(graph)
        self._name = ", ".join(dict.fromkeys(node.primitive.name for node in graph.nodes))
        self._graph = graph

    def __call__(self, inputs: Sequence[Concrete], sizes: tuple[int, ...], device: str | None) -> list[Concrete]:
        inputs = self._residence.on_host(inputs)
        if not timers:
            return self._run(inputs, sizes, device)
        results = with_sizes([var.type for var in self._graph.outputs], self._graph.scope.assign(sizes))
        with timed(self._name, [value.type for value in inputs], results, "cpu"):
            return self._run(inputs, sizes, device)


class _Sized(NamedTuple):
    plan: Plan
    size_of: Callable[[Size], int]
    result_bytes: list[int]
    types: list[ArrayType]  # of the outputs


def _result(stored: Stored, device: str | None) -> Concrete:
    """It may lie in the memory of an input."""
    return (Borrowed if stored.memory.is_foreign else Concrete)(stored.type, stored, device)


class DeviceStage:
    """Its memories are, in order: the inputs, the constants, the prepacked weights, and those of the results."""

    def __init__(self, graph: Graph, residence: Residence, donated: Collection[int] = ()) -> None:
        self._graph, self._residence, self._device = graph, residence, residence.device
        self._lowered = lowered = Lowered(graph, residence.device.target, donated)
        self._partition, self._overwritten = lowered.partition, {*donated, *graph.updates.values()}
        places = {buffer: place for place, buffer in enumerate(self._partition.external)}
        self._outputs = [places[buffer] for buffer in lowered.lowering.outputs[: len(graph.outputs)]]
        self._checks = [(places[check.numbers], check) for check in lowered.lowering.checks]
        self._prepacked = PrepackedWeights[Memory](self._partition, self._described)
        self._constants: list[Memory] | None = None
        self._by_sizes: Cache[_Sized | None] = Cache(128)

    def _described(self, launch: Launch) -> list[object]:
        return [id(self._residence), launch.run.__name__, *launch.leaves]

    def _for_sizes(self, sizes: tuple[int, ...]) -> _Sized | None:
        size_of = self._graph.scope.assign(sizes)
        try:
            plan = Plan(self._residence, self._lowered.sized(self._partition.steps, size_of))
            if self._partition.prepacked:
                self._prepack_plan  # noqa: B018  (it too must be within the limits)
        except BeyondLimits:
            return None
        types = with_sizes([var.type for var in self._graph.outputs], size_of)
        return _Sized(plan, size_of, [size_of(buffer.nbytes) for buffer in self._partition.results], types)

    @functools.cached_property
    def _prepack_plan(self) -> Plan:
        sized = self._lowered.sized(self._partition.prepack_steps, hint)
        count = len(sized.external) - len(self._partition.results)
        return Plan(self._residence, sized._replace(external=sized.external[:count]))

    @functools.cached_property
    def _on_host(self) -> HostStage:
        return HostStage(replace(self._graph, updates={}), self._residence)

    def __call__(self, inputs: Sequence[Concrete], sizes: tuple[int, ...], device: str | None) -> list[Concrete]:
        outputs, commit = self.begin(inputs, sizes, device)
        if commit:
            commit()
        return outputs

    def begin(
        self, inputs: Sequence[Concrete], sizes: tuple[int, ...], device: str | None
    ) -> tuple[list[Concrete], Callable[[], None] | None]:
        """Do all that can fail. If it updates state, the outputs are valid once the function has been called."""
        sized, gpu = self._by_sizes.get(sizes, self._for_sizes, sizes), self._device
        if sized is None:
            return self._on_host(inputs, sizes, device), None
        plan, first_write, steps = sized.plan, self._lowered.commit, self._partition.steps
        if first_write < len(steps) and not self._checks:  # nothing before it can fail, so all is one CUDA graph
            first_write = 0
        timer = functools.partial(self._timed, steps, sized.size_of) if timers else None
        memories = self._given(inputs)

        def record(launches: range) -> None:
            with gpu.recording():
                plan.record(memories, launches, timer)
                if gpu.waiting >= SUBMIT_AFTER_CALL:
                    gpu.submit()

        with gpu.recording():
            memories += [*map(self._residence.allocate, sized.result_bytes), *plan.temporaries()]
        record(range(first_write))
        checks = self._checks_of(inputs, memories, sized.size_of)
        outputs = [_result(Stored(memories[i], x, checks), device) for i, x in zip(self._outputs, sized.types)]
        if first_write == len(steps):
            return outputs, None
        self._residence.settle(checks)  # a write cannot be undone
        return outputs, functools.partial(record, range(first_write, len(steps)))

    def _given(self, inputs: Sequence[Concrete]) -> list[Memory]:
        """The memories of the inputs, the constants and the prepacked weights."""
        residence, gpu = self._residence, self._device
        with gpu.recording():
            if gpu.waiting >= SUBMIT_BEFORE_CALL:
                gpu.submit()
            if self._constants is None:
                self._constants = list(map(residence.uploaded, self._partition.constants.values()))
            memories = [residence.memory_of(x, place in self._overwritten) for place, x in enumerate(inputs)]
        memories += self._constants
        if not self._partition.prepacked:
            return memories
        prepack = functools.partial(self._prepack, memories)
        return memories + (self._prepacked.current(inputs) or self._prepacked.refresh(inputs, self._allocate, prepack))

    def _allocate(self, sizes: Sequence[int]) -> list[Memory]:
        with self._device.recording():
            return list(map(self._residence.allocate, sizes))

    def _prepack(self, given: Sequence[Memory], launches: Collection[int], kept: Sequence[Prepacked[Memory]]) -> None:
        prepacked = [each.storage for each in kept]
        plan, steps = self._prepack_plan, self._partition.prepack_steps
        timer: Timer | None = functools.partial(self._timed, steps, hint) if timers else None
        with self._device.recording():
            plan.record([*given, *prepacked, *plan.temporaries()], frozenset(launches), timer)

    def _checks_of(
        self, inputs: Sequence[Concrete], memories: Sequence[Memory], size_of: Callable[[Size], int]
    ) -> tuple[Check, ...]:
        """Those that the results depend on: the stage's own, and those of its inputs that are still open."""
        own = []
        for place, (buffer, low, high, complaint) in self._checks:
            numbers = Stored(memories[place], ArrayType((size_of(buffer.size),), buffer.dtype))
            own.append(Check(numbers, size_of(low), size_of(high), complaint))
        if own:
            self._residence.defer(own)
        earlier = [check for x in inputs if type(x.buffer) is Stored for check in x.buffer.checks]
        return *(check for check in dict.fromkeys(earlier) if not check.has_passed), *own

    def _timed(
        self, launches: Sequence[Launch], size_of: Callable[[Size], int], number: int
    ) -> AbstractContextManager[None]:
        name, operands, results = with_sizes(self._lowered.lowering.caption(launches[number]), size_of)
        return timed(name, operands, results, self._residence.name)
