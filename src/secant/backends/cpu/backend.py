"""The CPU back end. An eager op is a compiled program too, of one node."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from secant.backends.cpu.decoding import DecodingProgram
from secant.backends.cpu.eager import copy_into, is_for_numpy, primitive_function
from secant.backends.cpu.program import Program
from secant.backends.cpu.runtime.allocator import release_heap
from secant.backends.cpu.runtime.entry_point import runtime_library
from secant.backends.cpu.views import dense_copy, is_view, prepare_view
from secant.backends.llvm.codegen import COMPILER
from secant.backends.llvm.targets import current_target
from secant.base.caching import collector_paused
from secant.compiler.kv_caches import find_appends
from secant.core import compile_cache
from secant.core.backend import Backend, Executable, backend_of
from secant.core.graph import Graph
from secant.core.observing import observers
from secant.core.primitive import Primitive, kept_eager_op, prepared
from secant.core.registry import registrations
from secant.core.strided import Strided
from secant.core.value import ArrayType, Concrete
from secant.interpreters.subgraphs import ops_in

LARGE_PROGRAM = 128  # nodes. Compiling one leaves tens of MB of freed memory


class CpuBackend(Backend):
    updates_in_place = True

    def __init__(self) -> None:
        runtime_library()  # another core compiles it while the first program is traced

    def prepare(
        self, primitive: Primitive, types: Sequence[ArrayType], params: dict[str, Any], device: str | None
    ) -> Callable[..., Any]:
        if is_for_numpy(primitive, types):
            return backend_of["reference"].prepare(primitive, types, params, device)
        if is_view(primitive):
            return prepare_view(primitive, types[0], params, device)
        return primitive_function(primitive, types, params, device)

    def execute_on_views(
        self, primitive: Primitive, operands: Sequence[Concrete], params: dict[str, Any], device: str | None
    ) -> Any:
        if observers or is_view(primitive) or is_for_numpy(primitive, operands):
            return super().execute_on_views(primitive, operands, params, device)
        types = [x.type for x in operands]
        arrays = [x.array if type(x) is Strided else x.buffer for x in operands]
        strides = tuple(None if array.flags.c_contiguous else array.strides for array in arrays)
        key = (primitive, strides, *types, *params.items())
        make = functools.partial(primitive_function, primitive, types, params, device, strides)
        return (prepared.get(key) or kept_eager_op(key, make))(*arrays)

    def copy(self, buffer: np.ndarray) -> np.ndarray:
        return dense_copy(buffer)

    def copy_into(self, destination: np.ndarray, source: np.ndarray) -> None:
        copy_into(destination, source)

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
