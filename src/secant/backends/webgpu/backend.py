"""The WebGPU back end. An eager op is a compiled program too, of one node."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from secant.backends.webgpu.adapters import chosen_adapter
from secant.backends.webgpu.device import Device
from secant.backends.webgpu.probe import probed_arithmetic
from secant.backends.webgpu.program import Program, optimize
from secant.backends.webgpu.residence import Residence, Stored, is_on_host
from secant.backends.webgpu.wgsl import SUPPORTED
from secant.base.config import config
from secant.core.backend import Backend, Executable, backend_of
from secant.core.graph import Graph
from secant.core.observing import timers
from secant.core.primitive import Primitive
from secant.core.value import ArrayType, Concrete
from secant.interpreters.staging import stage_primitive

WRITERS = ("update_slice", "scatter")  # their result is their first operand with some elements replaced


def _is_donated(first: Concrete, *others: Concrete) -> bool:
    """No kernel may both read and write one buffer."""
    shared = [other.buffer.memory for other in others if not is_on_host(other)]
    return not is_on_host(first) and first.buffer.memory.is_donated and first.buffer.memory not in shared


class WebGpuBackend(Backend):
    def __init__(self, name: str = "webgpu") -> None:
        self.device = Device(chosen_adapter(), is_portable=config.gpu_limits == "portable")
        self.device.target = self.device.target._replace(arithmetic=probed_arithmetic(self.device))
        self._residence = Residence(self.device, name)

    def prepare(
        self, primitive: Primitive, types: Sequence[ArrayType], params: dict[str, Any], device: str | None
    ) -> Callable[..., Any]:
        result = primitive.type_rule(*types, **params)
        all_types = [*types, *(result if primitive.many_results else [result])]
        is_small = all(math.prod(shape) <= config.gpu_threshold for shape, _ in all_types)
        is_for_cpu = is_small or all(dtype not in SUPPORTED for _, dtype in all_types)
        # The program would send these to the CPU too, but far more slowly.
        on_cpu = functools.cache(lambda: backend_of["cpu"].prepare(primitive, types, params, device))

        @functools.cache
        def program(in_place: bool) -> Program:
            graph = optimize(stage_primitive(primitive, types, params))
            return Program(graph, self._residence, donated=graph.inputs[:in_place])

        def run(*operands: Concrete) -> Any:
            if is_for_cpu and not timers and all(map(is_on_host, operands)):
                return on_cpu()(*operands)
            results = program(primitive.name in WRITERS and _is_donated(*operands))(operands, (), device)
            return results if primitive.many_results else results[0]

        run.reports_its_work = True  # type: ignore[attr-defined]
        return run

    def compile(self, graph: Graph) -> Executable:
        return Program(optimize(graph), self._residence)

    def read(self, buffer: Stored) -> np.ndarray:
        return self._residence.read([buffer])[0]

    @contextmanager
    def overwriting(self, buffer: Stored) -> Iterator[None]:
        self._residence.settle()  # the indices must be known to be good, since a write cannot be undone
        buffer.memory.is_donated = True
        try:
            yield
        finally:
            buffer.memory.is_donated = False

    def release_memory(self) -> None:
        self.device.release_idle()

    def wait(self) -> None:
        self.device.wait()
        self._residence.settle()
