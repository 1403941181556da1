"""Runs each primitive with its NumPy kernel."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from secant.backends.reference import (  # noqa: F401  (their kernels)
    control,
    elementwise,
    fourier,
    linalg,
    random,
    sorting,
    special,
    structure,
    suppression,
    trees,
)
from secant.base.casting import cast
from secant.base.errors import OutOfMemoryError
from secant.core.backend import Backend, Executable, to_host
from secant.core.graph import Graph, Node
from secant.core.primitive import Composite, Primitive
from secant.core.registry import kernels
from secant.core.value import ArrayType, Concrete, from_host
from secant.interpreters.staging import stage_primitive


class ReferenceBackend(Backend):
    name = "reference"  # the kernels that are registered under this name come first

    def prepare(
        self, primitive: Primitive, types: Sequence[ArrayType], params: dict[str, Any], device: str | None
    ) -> Callable[..., Any]:
        return lambda *operands: self.execute(primitive, operands, params, device)

    def execute(
        self, primitive: Primitive, operands: Sequence[Concrete], params: dict[str, Any], device: str | None
    ) -> Any:
        types = [operand.type for operand in operands]
        result_type = primitive.type_rule(*types, **params)
        key = (self.name if (self.name, primitive.name) in kernels else "reference", primitive.name)
        if isinstance(primitive, Composite) and key not in kernels:
            results = self.compile(stage_primitive(primitive.decomposition, types, params))(operands, (), device)
            return results if primitive.many_results else results[0]
        if primitive.family == "control":
            params = {**params, "run": functools.partial(self._run_subgraph, device)}
        arrays = [to_host(operand) for operand in operands]
        borrowed = [array for array, operand in zip(arrays, operands) if operand.borrowed]

        def own(result: Any, type: ArrayType) -> Concrete:
            array = cast(np.asarray(result), type.dtype)
            must_copy = any(np.may_share_memory(array, other) for other in borrowed)
            return Concrete(type, np.array(array, order="C", copy=must_copy or None), device)

        try:
            with np.errstate(all="ignore"):
                result = kernels[key](*arrays, **params)
            return list(map(own, result, result_type)) if primitive.many_results else own(result, result_type)
        except MemoryError:
            raise OutOfMemoryError(f"there is not enough memory for a result of {result_type}.") from None

    def _run_subgraph(self, device: str | None, graph: Graph, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return list(map(to_host, self.compile(graph)(list(map(from_host, arrays)), (), device)))

    def compile(self, graph: Graph) -> Executable:
        def run(inputs: Sequence[Concrete], sizes: tuple[int, ...], device: str | None) -> list[Concrete]:
            def apply(node: Node, operands: Any, params: dict[str, Any]) -> Any:
                return self.execute(node.primitive, operands, params, device)

            outputs: list[Any] = graph.evaluate(inputs, sizes, apply)
            return [type(output)(output.type, output.buffer, device) for output in outputs]

        return run
