"""The CPU back end. An eager op is a compiled program too, of one node."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from secant.backends.cpu.decoding import DecodingProgram
from secant.backends.cpu.program import Program
from secant.backends.cpu.runtime.allocator import release_heap
from secant.backends.llvm.codegen import COMPILER
from secant.backends.llvm.targets import current_target
from secant.base.caching import collector_paused
from secant.compiler.kv_caches import find_appends
from secant.core import compile_cache
from secant.core.backend import Backend, Executable, backend_of
from secant.core.graph import Graph
from secant.core.primitive import Primitive
from secant.core.registry import cpu_overrides, registrations
from secant.core.value import ArrayType, Concrete
from secant.interpreters.staging import stage_primitive
from secant.interpreters.subgraphs import ops_in
from secant.primitives.movement import region

LARGE_PROGRAM = 128  # nodes. Compiling one leaves tens of MB of freed memory
SMALL_SLICE = 4096  # elements


def _sliced_on_host(result: ArrayType, params: dict[str, Any], device: str | None) -> Callable[[Concrete], Concrete]:
    """`x[i]` in a Python loop is another slice each time, and so small that a program for it would cost far more."""
    key = region(**params)
    return lambda x: Concrete(result, x.buffer[key].copy(), device)


def _reshaped(result: ArrayType, device: str | None) -> Callable[[Concrete], Concrete]:
    """The same bytes, which stay borrowed if they were."""
    shape = result.shape
    return lambda x: type(x)(result, x.buffer.reshape(shape), device)


class CpuBackend(Backend):
    updates_in_place = True

    def prepare(
        self, primitive: Primitive, types: Sequence[ArrayType], params: dict[str, Any], device: str | None
    ) -> Callable[..., Any]:
        if primitive.family == "host" and primitive.name not in cpu_overrides:
            return backend_of["reference"].prepare(primitive, types, params, device)
        if primitive.name == "slice" and math.prod(params["shape"]) <= SMALL_SLICE and "slice" not in cpu_overrides:
            return _sliced_on_host(ArrayType(params["shape"], types[0].dtype), params, device)
        if primitive.name == "reshape" and "reshape" not in cpu_overrides:
            return _reshaped(primitive.type_rule(*types, **params), device)
        program = Program(stage_primitive(primitive, types, params), current_target())
        if primitive.many_results:
            return lambda *operands: program(operands, (), device)
        return program.as_function(device)

    def compile(self, graph: Graph) -> Executable:
        appends = find_appends(graph)
        return DecodingProgram(graph, appends, self._program) if appends else self._program(graph)

    def _program(self, graph: Graph) -> Executable:
        target = current_target()
        key = (own := compile_cache.fingerprint_of(graph)) and compile_cache.fingerprint((own, target, COMPILER))
        # An entry lists the ops that the passes have met, but not those inside a composite with a kernel of its own.
        if not key or (registrations and compile_cache.has_registration(ops_in(graph))):
            return Program(graph, target)
        with collector_paused():
            program = compile_cache.cached(key, lambda: Program(graph, target))
        if program.graph is not None and len(program.graph.nodes) > LARGE_PROGRAM:  # it was compiled just now
            release_heap()
        return program
