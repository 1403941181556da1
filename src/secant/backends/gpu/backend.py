"""The back end of a GPU, given its driver. An eager op is a compiled program too, of one node."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from secant.backends.gpu.device import Device
from secant.backends.gpu.driver import Driver
from secant.backends.gpu.executor.copies import Copier
from secant.backends.gpu.executor.program import WRITERS, Program
from secant.backends.gpu.memory.residence import Residence, Stored, is_on_host
from secant.backends.gpu.passes import optimize
from secant.base.config import config
from secant.core.backend import Backend, Executable, backend_of
from secant.core.graph import Graph
from secant.core.observing import timers
from secant.core.primitive import Primitive
from secant.core.value import ArrayType, Concrete
from secant.interpreters.staging import stage_primitive


def _is_donated(first: Concrete, *others: Concrete) -> bool:
    """Not if another operand lies in the same memory, which would change while it is read."""
    shared = [other.buffer.memory for other in others if not is_on_host(other)]
    return not is_on_host(first) and first.buffer.memory.is_donated and first.buffer.memory not in shared


class GpuBackend(Backend):
    updates_in_place = True

    def __init__(self, name: str, driver: Driver) -> None:
        self.device = Device(driver)
        self.residence = Residence(self.device, name)
        self._copier = Copier(self.residence)

    def prepare(
        self, primitive: Primitive, types: Sequence[ArrayType], params: dict[str, Any], device: str | None
    ) -> Callable[..., Concrete | list[Concrete]]:
        result, supported = primitive.type_rule(*types, **params), self.device.target.capabilities.dtypes
        all_types = [*types, *(result if primitive.many_results else [result])]
        is_small = all(math.prod(shape) <= config.gpu_threshold for shape, _ in all_types)
        is_for_cpu = is_small or all(dtype not in supported for _, dtype in all_types)
        # The program would send these to the CPU too, but far more slowly.
        on_cpu = functools.cache(lambda: backend_of["cpu"].prepare(primitive, types, params, device))

        @functools.cache
        def program(in_place: bool) -> Program:
            return self._program(stage_primitive(primitive, types, params), donated=range(in_place))

        def run(*operands: Concrete) -> Concrete | list[Concrete]:
            if is_for_cpu and not timers and all(map(is_on_host, operands)):
                return on_cpu()(*operands)
            in_place = primitive.name in WRITERS and _is_donated(*operands)
            if in_place:  # the indices must be known to be good, since a write cannot be undone
                self.residence.settle(check for x in operands if not is_on_host(x) for check in x.buffer.checks)
            results = program(in_place)(operands, (), device)
            return results if primitive.many_results else results[0]

        run.reports_its_work = True  # type: ignore[attr-defined]
        return run

    def compile(self, graph: Graph) -> Executable:
        return self._program(graph, graph.donated)

    def _program(self, graph: Graph, donated: Sequence[int]) -> Program:
        return Program(optimize(graph, self.device.target), self.residence, self.copy, donated)

    def read(self, buffer: Stored) -> np.ndarray:
        return self.residence.read([buffer])[0]

    def copy(self, buffer: Stored) -> Stored:
        return self._copier(buffer)

    @contextmanager
    def overwriting(self, buffer: Stored) -> Iterator[None]:
        buffer.memory.is_donated = True
        try:
            yield
        finally:
            buffer.memory.is_donated = False

    def release_memory(self) -> None:
        self.residence.pools.release_idle()

    def wait(self) -> None:
        self.device.wait()
        self.residence.settle()
