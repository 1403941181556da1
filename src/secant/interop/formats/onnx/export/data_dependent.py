"""Data-dependent sizes: those that only the running file knows, such as how many boxes a detector keeps."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from secant.base.dtypes import DType, int32, int64
from secant.base.sizes import Size, Symbolic, same
from secant.core.backend import to_host
from secant.core.graph import Var
from secant.core.tracing import this_thread
from secant.core.value import ArrayType, Concrete, Value
from secant.interop.formats.onnx.export import nodes
from secant.interop.formats.onnx.export.nodes import onnx_defines, onnx_node, operator_of
from secant.interop.formats.onnx.export.sizes import FileScope
from secant.interpreters.staging import Staged, from_sizes
from secant.tensor import Tensor, wrap

# Every data-dependent size is traced as this number, so that two that are equal at run time are equal in the trace.
STAND_IN = 64

Outline: TypeAlias = Sequence[Size | None]  # a shape, with None for each size that is not known


def scope() -> FileScope:
    return this_thread.staging.scope


def filled(outline: Outline) -> tuple[Size, ...]:
    return tuple(scope().data_dependent_size(STAND_IN) if size is None else size for size in outline)


def measure(x: Value, outline: Outline) -> None:
    """Have the file read the sizes that `outline` leaves unknown from the shape of x."""
    for axis, size in enumerate(outline):
        if size is None:
            onnx_defines(x, size=x.shape[axis], axis=axis)


def typed(
    make: Callable[[list[ArrayType]], Sequence[Value]], outlines: Sequence[Outline], dtypes: Sequence[DType]
) -> list[Value]:
    """The results of an ONNX node, which `make` adds once it is given their types."""
    results = list(make([ArrayType(filled(outline), dtype) for outline, dtype in zip(outlines, dtypes)]))
    for result, outline in zip(results, outlines):
        measure(result, outline)
    return results


def onnx_op(name: str, *inputs: Tensor, outline: Outline, of: DType, **attributes: Any) -> Tensor:
    """The one result of an ONNX node, whose dtype it is `of`."""

    def make(types: list[ArrayType]) -> Any:
        return onnx_node(*(x.value for x in inputs), operator=operator_of(name, attributes), results=tuple(types))

    return wrap(typed(make, [outline], [of])[0])


def common(first: Outline, second: Outline) -> Outline:
    return [a if a is not None and b is not None and same(a, b) else None for a, b in zip(first, second, strict=True)]


def outside(outline: Outline, first_inner: int) -> Outline:
    """An outline as it is known outside a subgraph, whose own atoms are those from a number on."""
    is_inner = [
        size is not None and max(scope().data_dependent_atoms(size), default=-1) >= first_inner for size in outline
    ]
    return [None if inner else size for size, inner in zip(outline, is_inner)]


def known(x: Tensor) -> list[Any]:
    """The elements of a small tensor, with None for each that depends on data. Unlike `elements`, it fixes no size."""
    value = x.value
    if isinstance(value, Concrete):
        return to_host(value).ravel().tolist()
    assert isinstance(value, Staged)
    return _spelled(value.interpreter.var_of(value)) if value.known is None else value.known.ravel().tolist()


def _spelled(var: Var) -> list[Any]:
    """Shapes are mostly put together from single numbers, of which some are constants."""
    while var.node and var.node.primitive.name in ("reshape", "convert") and _holds_counts(var, var.node.inputs[0]):
        var = var.node.inputs[0]
    node, shape = var.node, list(map(int, var.shape))
    if var.constant is not None:
        return var.constant.ravel().tolist()
    if node and node.primitive.name == "iota" and math.prod(shape) == 1:
        return [node.params["start"]]
    if node and node.primitive.name == "concat":
        parts = [np.array(_spelled(part), object).reshape(list(map(int, part.shape))) for part in node.inputs]
        return np.concatenate(parts, axis=node.params["axis"]).ravel().tolist()
    return [None] * math.prod(shape)


def _holds_counts(*variables: Var) -> bool:
    return all(var.dtype in (int32, int64) for var in variables)


def is_symbolic(x: Any) -> bool:
    """Whether a tensor is made of sizes, so that an op on it would decide something about them."""
    value = x.value if isinstance(x, Tensor) else None
    elements = value.known if isinstance(value, Staged) else None
    return elements is not None and any(isinstance(element, Symbolic) for element in elements.flat)


def opaque(x: Tensor) -> Tensor:
    """The same tensor, of which no op can learn the elements. To learn them could fix a dynamic size."""
    return wrap(nodes.node("Identity", x.value, like=x.value.type))


def as_sizes(x: Tensor) -> Tensor:
    """A tensor of counts as symbolic sizes. Unknown ones become data-dependent, as do those traced as 0 or 1."""
    flat, sizes = x.reshape((-1,)).astype(int64), known(x)
    for place, size in enumerate(sizes):
        if size is None or (isinstance(size, Symbolic) and size.hint < 2):
            sizes[place] = scope().data_dependent_size(STAND_IN)
            onnx_defines(flat[place : place + 1].value, size=sizes[place], axis=None)
    return wrap(from_sizes(np.array(sizes, object).reshape(x.shape), x.dtype))
