"""Users write their rules on Tensors, with the public ops. The engine works on Values. Tracing joins the two."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from secant.base.dtypes import INEXACT, DType
from secant.base.errors import ArgumentError, DTypeError, ShapeError, TraceError
from secant.base.sizes import Scope, Shape, Symbolic, hints, must_equal
from secant.core.cells import Cell, Frame
from secant.core.graph import Graph
from secant.core.primitive import Primitive
from secant.core.value import ArrayType, Value
from secant.interpreters.custom import evaluate_rule
from secant.interpreters.staging import Staging
from secant.ops._support.conversion import is_scalar, scalar_as, value_of
from secant.tensor import Tensor, wrap

# What users write their rules and decompositions as: `function(*tensors, **params)`.
TensorFunction: TypeAlias = Callable[..., Tensor | float | Sequence[Tensor]]


class Shaped(Protocol):
    """A Value, a Var, an ArrayType or a NumPy array."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...


def traced(function: TensorFunction, types: Sequence[ArrayType], what: str) -> Graph:
    """The graph of a function of Tensors, which returns one or a sequence of them. `what` names it in errors."""

    def refuse(cell: Cell, value: Value) -> Value:
        raise TraceError(
            f"{what} reads a {value.type} tensor from outside, which could change without its knowledge. "
            "Make that an operand of the op, or a NumPy array if it is a constant."
        )

    def as_value(result: Any) -> Value:
        name = f"the result of {what}"
        is_number = is_scalar(result) and types and types[0].dtype in INEXACT
        return scalar_as(result, types[0].dtype, name) if is_number else value_of(result, name)

    scopes = (size.scope for type in types for size in type.shape if isinstance(size, Symbolic))
    with Staging(next(scopes, None) or Scope()) as staging, Frame(refuse):
        results = function(*(wrap(staging.new_input(type)) for type in types))
        return staging.graph(list(map(as_value, results if isinstance(results, tuple | list) else [results])))


def applied(function: TensorFunction, values: Sequence[Value], what: str) -> list[Value]:
    """What a function of Tensors gives for these Values."""
    return traced(function, [value.type for value in values], what).evaluate(values)


def applied_linearly(
    function: TensorFunction, values: Sequence[Value], count: int, expected: Sequence[Shaped], what: str
) -> list[Value | None]:
    """The same, where the first `count` are tangents. A result that depends on none is zero."""
    graph = traced(function, [value.type for value in values], what)
    require_types(graph.outputs, expected, what)
    results, linear = evaluate_rule(graph, values, graph.inputs[:count])
    if linear.isdisjoint(graph.outputs):
        raise ArgumentError(f"{what} does not use its first argument. Multiply by it, or give None for a zero rule.")
    return [result if var in linear else None for var, result in zip(graph.outputs, results)]


def listed(primitive: Primitive, results: Any) -> list[Any]:
    return list(results) if primitive.many_results else [results]


def as_returned(primitive: Primitive, results: Sequence[Any]) -> Any:
    return list(results) if primitive.many_results else results[0]


def result_types(primitive: Primitive, operands: Sequence[Shaped], params: dict[str, Any]) -> list[ArrayType]:
    return listed(primitive, primitive.type_rule(*(ArrayType(x.shape, x.dtype) for x in operands), **params))


def require_types(results: Sequence[Shaped], expected: Sequence[Shaped], what: str) -> None:
    """Compiled code trusts types, so nothing that a user's function gives goes on unchecked."""
    if len(results) != len(expected):
        raise ShapeError(f"{what} gave {len(results)} results, but must give {len(expected)}.")
    for result, wanted in zip(results, expected):
        if len(result.shape) != len(wanted.shape) or not all(map(must_equal, result.shape, wanted.shape)):
            raise ShapeError(f"{what} gave the shape {hints(result.shape)}, but must give {hints(wanted.shape)}.")
        if result.dtype != wanted.dtype:
            raise DTypeError(f"{what} gave {result.dtype}, but must give {wanted.dtype}. Convert it with astype.")
