"""The CPU back end. An eager op is a compiled program too, of one node, kept by its primitive and types."""

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from secant.backends.cpu import lower_data, lower_loops, lower_products  # noqa: F401  (they register the kernels)
from secant.backends.cpu.program import Program
from secant.backends.cpu.targets import current_target
from secant.base.caching import compiling
from secant.base.config import listeners
from secant.core.backend import Backend, Executable
from secant.core.graph import Graph
from secant.core.primitive import Primitive
from secant.core.value import Concrete
from secant.interpreters.staging import stage_primitive

KEPT_EAGER_PROGRAMS = 2048

_type_of = operator.attrgetter("type")


class CpuBackend(Backend):
    def __init__(self) -> None:
        # A plain dict that forgets its oldest entry: this lookup is on the path of every eager call.
        self._eager: dict[Hashable, Callable[..., Any]] = {}
        listeners.append(self._eager.clear)

    def execute(
        self, primitive: Primitive, operands: Sequence[Concrete], params: dict[str, Any], device: str | None
    ) -> Any:
        key = (primitive, *map(_type_of, operands), *params.items())
        run = self._eager.get(key) or self._compile_eager(key, primitive, operands, params)
        return run(operands, device)

    def compile(self, graph: Graph) -> Executable:
        return Program(graph, current_target())

    def _compile_eager(
        self, key: Hashable, primitive: Primitive, operands: Sequence[Concrete], params: dict[str, Any]
    ) -> Callable[..., Any]:
        with compiling:
            program = Program(stage_primitive(primitive, [x.type for x in operands], params), current_target())
            run = (lambda xs, device: program(xs, (), device)) if primitive.many_results else program.as_function()
            if len(self._eager) >= KEPT_EAGER_PROGRAMS:
                del self._eager[next(iter(self._eager))]
            self._eager[key] = run
            return run
