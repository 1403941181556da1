"""The shape and dtype of each value in a model, worked out without running it."""

from contextlib import suppress
from typing import Any

from secant.base.errors import SecantError
from secant.base.sizes import Scope, Size, Symbolic
from secant.core.backend import DEFAULT_DEVICE
from secant.core.cells import Frame
from secant.core.value import ArrayType
from secant.interop.common import control_flow
from secant.interop.graph.source import SourceGraph
from secant.interop.runtime.interpreter import Runner, Values
from secant.interpreters.staging import Staging
from secant.tensor import Tensor, wrap
from secant.transforms.spec import Spec

STAND_IN_SIZES = (64, 224)  # the sizes that dynamic dimensions are traced with. They suit most strides and windows


def infer_specs(graph: SourceGraph) -> dict[str, Spec]:
    """The type of each value, from traces with symbolic sizes. Where they cannot tell, what the file declares."""
    first, second = (_traced_specs(graph, size) for size in STAND_IN_SIZES)
    both = {name: _joined(name, first[name], second[name]) for name in first if name in second}
    known = graph.declared | first | second | both
    return {name: known[name] for name in graph.names if name in known}


def _joined(name: str, first: Spec, second: Spec) -> Spec:
    """A size on which two traces differ is dynamic, although one of them, or both, had to fix it."""
    if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
        return Spec(None, first.dtype)
    pairs = enumerate(zip(first.shape, second.shape))
    return Spec([one if one == other else f"{name}_{axis}" for axis, (one, other) in pairs], first.dtype)


def _traced_specs(graph: SourceGraph, stand_in: int) -> dict[str, Spec]:
    declared = {name: graph.declared.get(name) for name in graph.inputs}
    inputs = {name: spec for name, spec in declared.items() if spec and spec.is_tensor and spec.shape is not None}
    scope, table, runner = Scope(), graph.dialect.op_table(), Runner(graph, DEFAULT_DEVICE)
    labels = dict.fromkeys(size for spec in inputs.values() for size in spec.shape or () if isinstance(size, str))
    dims: dict[Any, Size] = {label: scope.dynamic_dim(label, stand_in) for label in labels}
    with (
        Staging(scope) as staging,
        Frame(lambda _, value: staging.new_input(value.type)),
        control_flow.tracing_stage(),
    ):
        values = Values(graph, {})
        values.update({name: values[name] for name in (*graph.constants, *graph.weights)})
        for name, spec in inputs.items():
            shape: Any = tuple(dims.get(size, size) for size in spec.shape or ())
            values[name] = wrap(staging.new_input(ArrayType(shape, spec.dtype)))
        for node in graph.nodes:
            if table.find(node) and all(name in values for name in node.reads):
                with suppress(SecantError):
                    runner.run_node(node, values)
    return {
        name: Spec([repr(size) if isinstance(size, Symbolic) else size for size in x.shape], x.dtype)
        for name, x in values.items()
        if isinstance(x, Tensor)
    }
