"""Runs of nodes with no crossing inside: on the device as a list of dispatches, or on the host as a CPU program."""

import functools
import operator
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from secant.backends.webgpu.device import Device, Kernel
from secant.backends.webgpu.lowering import Launch, Lowering, generated
from secant.backends.webgpu.residence import Check, Memory, Residence, Stored, device_bytes
from secant.backends.webgpu.shader import BeyondLimits, Dispatches
from secant.base.caching import Cache
from secant.base.sizes import Size, hint
from secant.compiler.memory import Arena, hoist
from secant.compiler.views import Buffer
from secant.core.backend import backend_of
from secant.core.graph import Graph, Node, with_sizes
from secant.core.observing import timed, timers
from secant.core.value import ArrayType, Concrete, Value
from secant.interpreters.staging import stage
from secant.primitives.indexing import checked
from secant.primitives.movement import concat
from secant.primitives.reductions import reduce_max, reduce_min

# A call's dispatches wait for a read to take them along, unless they are many, or the next call finds enough of them.
SUBMIT_BEFORE_CALL, SUBMIT_AFTER_CALL = 64, 256
LARGEST_CHECKED = 4096  # of more integers than this, the host is shown only the lowest and the highest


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


class _Step(NamedTuple):
    kernel: Kernel
    bindings: list[tuple[int, int]]  # (which memory, which page)
    launch: Launch


class _Plan:
    """Dispatches for actual sizes. Its memories are those that it is given, then those that it fills, then slots."""

    def __init__(
        self,
        device: Device,
        launches: Sequence[Launch],
        scalars: dict[Buffer, Any],
        given: Sequence[Buffer],
        filled: Sequence[Buffer],
        size_of: Callable[[Size], int],
    ) -> None:
        dispatches, origins, sized = generated(launches, device.target, scalars, size_of)
        places = {sized(buffer): place for place, buffer in enumerate([*given, *filled])}
        slots = [[sized(buffer)] for buffer in filled] + _slots(dispatches, places)
        places |= {buffer: place for place, slot in enumerate(slots, len(given)) for buffer in slot}
        self._device, self.size_of, self._filled = device, size_of, len(filled)
        self._sizes = [device.page_sizes(max(device_bytes(hint(b.size), b.dtype) for b in slot)) for slot in slots]
        self._steps = [
            _Step(kernel, [(places[buffer], page) for buffer, page in dispatch.bindings], launch)
            for kernel, dispatch, launch in zip(device.kernels(dispatches.found), dispatches.found, origins)
        ]

    def record(self, given: Sequence[Memory], time: Callable[[Launch], Any] | None) -> list[Memory]:
        device = self._device
        memories = [*given, *[Memory(device, sizes) for sizes in self._sizes]]
        for kernel, bindings, launch in self._steps:
            blocks = [memories[place].blocks[page] for place, page in bindings]
            if time:
                device.wait()
                with time(launch):
                    device.dispatch(kernel, blocks)
                    device.wait()
            else:
                device.dispatch(kernel, blocks)
        return memories[len(given) : len(given) + self._filled]


def _slots(dispatches: Dispatches, outside: Collection[Buffer]) -> list[list[Buffer]]:
    """The temporary buffers, in groups that share memory."""
    slots = Arena(dispatches.found, outside).slots
    known = {*outside, *(buffer for slot in slots for buffer in slot)}
    empty = {buffer for dispatch in dispatches.found for buffer in dispatch.reads} - known  # which nothing writes
    return [*slots, *([buffer] for buffer in empty)]


def without_checks(graph: Graph) -> tuple[Graph, list[dict[str, Any]]]:
    """The graph with more outputs in place of its checks, namely the numbers to look at. And each check's params."""
    checks: list[tuple[Value, dict[str, Any]]] = []

    def apply(node: Node, operands: list[Value], params: dict[str, Any]) -> Any:
        if node.primitive is not checked:
            return node.primitive(*operands, **params)
        (x,), axes = operands, tuple(range(operands[0].ndim))
        is_long = hint(x.size) > LARGEST_CHECKED
        checks.append((concat(reduce_min(x, axes=axes), reduce_max(x, axes=axes), axis=0) if is_long else x, params))
        return x

    unchecked = stage(lambda *xs: [*graph.evaluate(xs, apply=apply), *(x for x, _ in checks)], graph.inputs, like=graph)
    return unchecked, [params for _, params in checks]


class DeviceStage:
    """Its memories are, in order: the inputs, the constants, the prepared weights, and those of the results."""

    def __init__(self, graph: Graph, residence: Residence, donated: Sequence[int]) -> None:
        self._residence, self._original, self._donated = residence, graph, donated
        self._graph, self._checks = without_checks(graph)
        self._lowered = lowered = Lowering(self._graph, residence.device.target, donated)
        self._scalars = lowered.scalars
        self._constants = [buffer for buffer in lowered.constants if buffer not in self._scalars]
        self._given = [*lowered.inputs, *self._constants]
        self._filled = [buffer for buffer in dict.fromkeys(lowered.outputs) if buffer not in self._given]
        invariant = [*(buffer for buffer, var in zip(lowered.inputs, graph.inputs) if var.invariant), *self._constants]
        stay = {*self._filled, *lowered.rewritten}
        self._ahead, self._rest = hoist(
            lowered.steps, invariant, self._scalars, stay, lambda step: step.has_fixed_sizes
        )
        read_ahead, read_later = ({b for launch in part for b in launch.reads} for part in (self._ahead, self._rest))
        self._weights = [place for place, buffer in enumerate(lowered.inputs) if buffer in read_ahead]
        self._kept = list(dict.fromkeys(b for launch in self._ahead for b in launch.writes if b in read_later))
        places = {buffer: place for place, buffer in enumerate([*self._given, *self._kept, *self._filled])}
        self._results = [places[buffer] for buffer in lowered.outputs]
        self._uploaded: list[Memory] | None = None
        self._prepared: tuple[list[weakref.ref[Concrete]], list[Memory]] | None = None
        self._plans: Cache[tuple[_Plan, _Plan, list[ArrayType]] | None] = Cache(128)

    def _plans_for(self, sizes: tuple[int, ...]) -> tuple[_Plan, _Plan, list[ArrayType]] | None:
        size_of, device = self._graph.scope.assign(sizes), self._residence.device
        try:
            plan = _Plan(device, self._rest, self._scalars, [*self._given, *self._kept], self._filled, size_of)
            return self._preparation, plan, with_sizes([var.type for var in self._graph.outputs], size_of)
        except BeyondLimits:
            return None

    @functools.cached_property
    def _preparation(self) -> _Plan:
        return _Plan(self._residence.device, self._ahead, self._scalars, self._given, self._kept, hint)

    @functools.cached_property
    def _on_host(self) -> HostStage:
        return HostStage(self._original, self._residence)

    def __call__(self, inputs: Sequence[Concrete], sizes: tuple[int, ...], device: str | None) -> list[Concrete]:
        plans, residence, gpu = self._plans.get(sizes, self._plans_for, sizes), self._residence, self._residence.device
        if plans is None:
            return self._on_host(inputs, sizes, device)
        preparation, plan, types = plans
        time = functools.partial(self._timed, plan.size_of, device) if timers else None
        with gpu.recording():
            if gpu.waiting >= SUBMIT_BEFORE_CALL:
                gpu.submit()
            if self._uploaded is None:
                self._uploaded = [residence.uploaded(self._lowered.constants[buffer]) for buffer in self._constants]
            memories = [*map(residence.memory_of, inputs), *self._uploaded]
            for place in self._donated:
                residence.hand_over(inputs[place])
            if self._ahead:
                memories += self._prepared_weights(inputs, lambda: preparation.record(memories, time))
            memories += plan.record(memories, time)
            if gpu.waiting >= SUBMIT_AFTER_CALL:
                gpu.submit()
        outputs = [Stored(memories[place], type) for place, type in zip(self._results, types)]
        return self._finished(inputs, outputs, plan, device)

    def _finished(
        self, inputs: Sequence[Concrete], outputs: list[Stored], plan: _Plan, device: str | None
    ) -> list[Concrete]:
        """The results, each of which knows the checks that it depends on."""
        count = len(self._original.outputs)
        own = [Check(x, **with_sizes(params, plan.size_of)) for x, params in zip(outputs[count:], self._checks)]
        earlier = [check for x in inputs if type(x.buffer) is Stored for check in x.buffer.checks]
        checks = (*(check for check in dict.fromkeys(earlier) if not check.has_passed), *own)
        if own:
            self._residence.defer(own)
        return [Concrete(type, Stored(memory, type, checks), device) for memory, type, _ in outputs[:count]]

    def _prepared_weights(self, inputs: Sequence[Concrete], prepare: Callable[[], list[Memory]]) -> list[Memory]:
        """What follows from weights alone. Values are immutable, so it holds until a weight is another Value."""
        weights = [inputs[place] for place in self._weights]
        if self._prepared and all(map(operator.is_, weights, map(operator.call, self._prepared[0]))):
            return self._prepared[1]
        self._prepared = None  # its memory can serve again
        memories = prepare()
        if not any(weight.borrowed for weight in weights):
            self._prepared = list(map(weakref.ref, weights)), memories
        return memories

    def _timed(self, size_of: Callable[[Size], int], device: Any, launch: Launch) -> Any:
        name, operands, results = with_sizes(self._lowered.caption(launch), size_of)
        return timed(name, operands, results, device)
