"""Runs a source graph by calling each node's op in turn. This happens only while a model is traced."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from secant.base.errors import ModelError, SecantError, UnsupportedError, located
from secant.base.sizes import Scope, Size, Symbolic
from secant.core.value import ArrayType, from_host
from secant.interop.source import SourceGraph, SourceNode
from secant.interop.table import Use, elements, table_of
from secant.interpreters.staging import Staging
from secant.tensor import Tensor, wrap
from secant.transforms.spec import Spec

STAND_IN_SIZES = (64, 224)  # for free sizes that have no value yet. They suit most strides and windows


def evaluate(graph: SourceGraph, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The graph's outputs. Its constants become part of the trace, and its weights, being cells, inputs of it."""
    values = {**_constants(graph), **graph.weights, **inputs}
    for node in graph.nodes:
        _run(graph, node, values)
    return {name: values[name] for name in graph.outputs}


def _constants(graph: SourceGraph) -> dict[str, Tensor]:
    return {name: wrap(from_host(array)) for name, array in graph.constants.items()}


def _run(graph: SourceGraph, node: SourceNode, values: dict[str, Tensor]) -> None:
    op = table_of(graph.format).find(node)
    with located(f"{graph.file}, {node}"):
        if op is None:
            raise UnsupportedError("the op was registered when the model was loaded, but no longer is.")
        try:
            inputs = [_argument(name, use, values) for name, use in op.uses(node)]
            results = op.function(*inputs, **op.keywords(node))
        except SecantError:
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise ModelError(f"the node's inputs and attributes do not fit its op ({error}).") from error
        results = [results] if isinstance(results, Tensor) else results
        if any(node.outputs[len(results) :]):
            raise ModelError(f"the node has {len(node.outputs)} outputs, but its op gives {len(results)}.")
    values.update(zip(node.outputs, results))


def _argument(name: str, use: Use, values: Mapping[str, Tensor]) -> Any:
    if not name:
        return None
    return elements(values[name]) if use is Use.LISTED else values[name]


def infer_specs(graph: SourceGraph) -> dict[str, Spec]:
    """The type of each value, from traces with free sizes. Where they cannot tell, what the file declares."""
    first, second = (_traced_specs(graph, size) for size in STAND_IN_SIZES)
    both = {name: _joined(name, first[name], second[name]) for name in first if name in second}
    known = graph.declared | first | second | both
    return {name: known[name] for name in graph.names if name in known}


def _joined(name: str, first: Spec, second: Spec) -> Spec:
    """A size on which two traces differ is free, although one of them, or both, had to fix it."""
    if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
        return Spec(None, first.dtype)
    pairs = enumerate(zip(first.shape, second.shape))
    return Spec([one if one == other else f"{name}_{axis}" for axis, (one, other) in pairs], first.dtype)


def _traced_specs(graph: SourceGraph, stand_in: int) -> dict[str, Spec]:
    inputs = {name: spec for name in graph.inputs if (spec := graph.declared.get(name)) and spec.shape is not None}
    scope, table = Scope(), table_of(graph.format)
    labels = dict.fromkeys(size for spec in inputs.values() for size in spec.shape or () if isinstance(size, str))
    free: dict[Any, Size] = {label: scope.free_size(label, stand_in) for label in labels}
    with Staging(scope) as staging:
        values = _constants(graph)
        for name, weight in graph.weights.items():
            values[name] = wrap(staging.new_input(ArrayType(weight.shape, weight.dtype)))
        for name, spec in inputs.items():
            shape = tuple(free.get(size, size) for size in spec.shape or ())
            values[name] = wrap(staging.new_input(ArrayType(shape, spec.dtype)))  # type: ignore[arg-type]
        for node in graph.nodes:
            if table.find(node) and all(name in values for name in node.reads):
                with suppress(SecantError):
                    _run(graph, node, values)
    return {
        name: Spec([repr(size) if isinstance(size, Symbolic) else size for size in x.shape], x.dtype)
        for name, x in values.items()
    }
