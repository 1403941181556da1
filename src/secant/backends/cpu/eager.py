"""The programs of eager calls: one primitive, or all those of a public op, on operands that may be strided.

A program is either **fused**, as under `jit`, or a **chain** of the very kernels that its primitives run one by one.
A chain gives their bits and compiles no kernel, so a call can switch to it unnoticed.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from secant.backends.cpu.fixed_program import FixedProgram
from secant.backends.cpu.varying_shapes import fixed_program, known_program, wiring
from secant.base.dtypes import COMPLEX, float32
from secant.base.sizes import hints, product
from secant.base.source import FunctionSource
from secant.core.backend import DEFAULT_DEVICE
from secant.core.graph import Graph, Node, Var
from secant.core.primitive import Primitive, kept_eager_op, prepared
from secant.core.registry import cpu_overrides
from secant.core.value import ArrayType, Concrete, Value
from secant.interpreters.staging import stage, stage_primitive
from secant.primitives.matmul import matmul, swap_last
from secant.primitives.matrices import is_oblong
from secant.primitives.rules import reshape_to

LEAST_SHARED_COPY = 1 << 14  # elements. NumPy copies fewer as quickly as a program does
LEAST_GEMV, LEAST_GEMV_SIDE = 1 << 17, 64  # elements of the matrix
FREE_IN_CHAINS = frozenset({"slice", "transpose", "broadcast", "reshape", "stop_gradient"})
REAL_ONLY = frozenset({"cholesky", "det", "eigvalsh", "inv", "qr", "slogdet", "solve", "svdvals"})  # their kernels

Strides: TypeAlias = tuple[int, ...] | None  # in bytes, as NumPy has them. None for a dense operand


def _alone_type(*operands: ArrayType, primitive: Primitive, params: tuple[tuple[str, Any], ...]) -> list[ArrayType]:
    result = primitive.type_rule(*operands, **dict(params))
    return result if primitive.many_results else [result]


# An input's memory, read with these strides from its first element on. They may be negative.
as_strided = Primitive("as_strided", lambda x, shape, strides: ArrayType(shape, x.dtype), family="view")
# A link of a chain: a primitive that no pass combines with its neighbours.
alone = Primitive("alone", _alone_type, many_results=True, effect=True)
# Copy the second operand over the first.
overwrite = Primitive("overwrite", lambda destination, source: [], many_results=True, effect=True)


def is_for_numpy(primitive: Primitive, operands: Sequence[Any]) -> bool:
    """Whether a program would only call its NumPy kernel, which an eager call can do at less cost."""
    if primitive.name in cpu_overrides:
        return False
    if primitive.name in REAL_ONLY:
        return operands[0].dtype in COMPLEX
    return primitive.family == "host" and not (primitive.name in ("svd", "pinv") and is_oblong(operands[0]))


def eager_program(graph: Graph, strides: Sequence[Strides], fuses: bool, overwrites: bool = False) -> FixedProgram:
    """The program of a graph that has no constants. With `overwrites`, its result replaces its first input."""
    fuses = fuses or len(graph.nodes) == 1  # then the two are the same
    inputs = tuple(zip([var.type for var in graph.inputs], strides, strict=True))
    key = (fuses, overwrites, inputs, wiring(graph))
    return kept_eager_op(key, lambda: _compiled(graph, inputs, fuses, overwrites))


def _compiled(graph: Graph, inputs: Sequence[tuple[ArrayType, Strides]], fuses: bool, overwrites: bool) -> FixedProgram:
    def on_memory(*memory: Value) -> list[Value]:
        operands = [x if strides is None else _viewed(x, type, strides) for x, (type, strides) in zip(memory, inputs)]
        return graph.evaluate(operands, apply=_with_gemv if fuses else _chained)

    # A view's memory is given one element too many, so that no result can be taken for the whole of it.
    types = [type if strides is None else ArrayType((product(type.shape) + 1,), type.dtype) for type, strides in inputs]
    is_plain = fuses and not any(own for _, own in inputs) and not any(map(_is_large_matvec, graph.nodes))
    staged = graph if is_plain else stage(on_memory, list(map(Var, types)))
    staged.updates = {0: 0} if overwrites else {}
    return fixed_program(staged)


def _viewed(memory: Value, type: ArrayType, strides: tuple[int, ...]) -> Value:
    return as_strided(memory, shape=type.shape, strides=tuple(stride // type.dtype.itemsize for stride in strides))


def _is_large_matvec(node: Node) -> bool:
    if node.primitive is not matmul or "matmul" in cpu_overrides or any(x.dtype != float32 for x in node.inputs):
        return False
    matrix, vector = (hints(var.shape) for var in node.inputs)
    return vector[-1] == 1 and min(matrix[-2:]) >= LEAST_GEMV_SIDE and math.prod(matrix[-2:]) >= LEAST_GEMV


def _with_gemv(node: Node, operands: list[Value], params: dict[str, Any]) -> Any:
    """What `matrix_by_vectors` leaves, such as a stack, is otherwise a multiply and a sum with nothing to fuse with."""
    if _is_large_matvec(node):
        matrix, vector = operands
        row = reshape_to(vector, (*vector.shape[:-2], 1, vector.shape[-2]))
        return reshape_to(matmul(row, swap_last(matrix), **params), node.outputs[0].shape)
    return node.primitive(*operands, **params)


def _chained(node: Node, operands: list[Value], params: dict[str, Any]) -> Any:
    if node.primitive.name in FREE_IN_CHAINS and node.primitive.name not in cpu_overrides:
        return node.primitive(*operands, **params)
    results = alone(*operands, primitive=node.primitive, params=tuple(params.items()))
    return results if node.primitive.many_results else results[0]


def primitive_function(
    primitive: Primitive,
    types: Sequence[ArrayType],
    params: dict[str, Any],
    device: str | None,
    strides: Sequence[Strides] | None = None,
) -> Callable[..., Any]:
    """A function that runs one primitive: on dense Concretes, or with `strides` on NumPy's arrays."""
    source, constants = FunctionSource(), []
    if strides is not None or not (program := known_program(primitive, types, params)):
        constants = constants_of(graph := stage_primitive(primitive, types, params))
        program = eager_program(*with_constants_as_inputs(graph, strides or [None] * len(types)), True)
    operands = [source.variable() for _ in types]
    arrays = [f"{name}.buffer" for name in operands] if strides is None else operands
    arrays = program.write_call(source, [*arrays, *(source.bind(var.constant) for var in constants)])
    results = [concrete(source, array, type, device) for array, (_, type) in zip(arrays, program.results)]
    source.add(f"return [{', '.join(results)}]" if primitive.many_results else f"return {results[0]}")
    return source.function(*operands)


def constants_of(graph: Graph) -> list[Var]:
    used = [*(var for node in graph.nodes for var in node.inputs), *graph.outputs]
    return [var for var in dict.fromkeys(used) if var.constant is not None]


def with_constants_as_inputs(graph: Graph, strides: Sequence[Strides]) -> tuple[Graph, list[Strides]]:
    """So that calls which differ only in a number share a program, and no pass treats some numbers specially."""
    constants = constants_of(graph)
    lifted = Graph([*graph.inputs, *constants], graph.nodes, graph.outputs, graph.scope)
    return lifted, [*strides, *[None] * len(constants)]


def concrete(source: FunctionSource, array: str, type: ArrayType, device: str | None) -> str:
    return source.instance(Concrete, type=source.bind(type), buffer=array, device=source.bind(device))


def copy_into(destination: np.ndarray, source: np.ndarray) -> None:
    """Copy between two arrays of one dtype that do not overlap, on all threads. The source is broadcast."""
    if destination.size < LEAST_SHARED_COPY:
        destination[...] = source
        return
    types = [ArrayType(x.shape, x.dtype) for x in (destination, source)]
    strides = destination.strides, source.strides
    make = functools.partial(primitive_function, overwrite, types, {}, DEFAULT_DEVICE, strides)
    (prepared.get(key := (overwrite, *types, strides)) or kept_eager_op(key, make))(destination, source)
