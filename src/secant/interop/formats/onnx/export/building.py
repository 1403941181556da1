"""A whole ONNX model from a function of named tensors. `sc.export` and `sc.save` both come here."""

from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
from onnx import ModelProto, helper

from secant.base.contexts import set_to
from secant.base.dtypes import COMPLEX, int64
from secant.base.errors import ArgumentError, DTypeError, ShapeError, TraceError, UnsupportedError
from secant.base.sizes import Symbolic
from secant.core.backend import to_host
from secant.core.graph import Graph
from secant.core.value import ArrayType, Value
from secant.interop.formats.onnx.export import checks, draws, forms, nodes
from secant.interop.formats.onnx.export.nodes import OPSETS
from secant.interop.formats.onnx.export.serializing import Serializer
from secant.interop.formats.onnx.export.sizes import Assumption
from secant.interop.formats.onnx.export.tracing import Trace, noting_origins, require_no_choice, shown, traced
from secant.interop.formats.onnx.export.translation import translated
from secant.interop.runtime.export_scope import Exporter
from secant.interpreters.staging import stage
from secant.ops._support.arguments import as_int
from secant.ops._support.conversion import is_scalar, value_of
from secant.tensor import Tensor
from secant.transforms.spec import Spec

DEFAULT_OPSET = 20  # the first with Gelu

# A dynamic dimension is traced with each of these sizes, until one suits the function's windows and tables.
STAND_INS = (64, 960, 12, 2)

NamedFunction = Callable[[dict[str, Tensor]], Mapping[str, Any]]


def built_model(
    function: NamedFunction,
    inputs: Mapping[str, Spec],
    exporter: Exporter,
    *,
    opset: int | None = None,
    weights: Mapping[str, Tensor] | None = None,
    ties_sizes: bool = False,
    takes_text: bool = False,
) -> tuple[ModelProto, dict[str, np.ndarray]]:
    """`function({name: tensor}) -> {name: tensor}` as an ONNX model, and the initializers that it still lacks.

    `weights` names the outside tensors that it may read. With `ties_sizes`, two dynamic dimensions that an op needs to
    be equal get one name, instead of being an error. With `takes_text`, inputs may be strings, for a lookup table.
    """
    opset = DEFAULT_OPSET if opset is None else as_int(opset, "opset")
    if opset not in OPSETS:
        raise ArgumentError(f"opset must be from {OPSETS[0]} to {OPSETS[-1]}, not {opset}.")
    for name, spec in inputs.items():
        if spec.shape is None:
            raise ShapeError(f"the input {name!r} needs a shape. Pass inputs={{{name!r}: sc.Spec(('batch', 3))}}.")
        if not (takes_text and spec.dtype.kind == "U"):
            _require_plain(spec.dtype, f"the input {name!r}")
    with set_to(nodes.opset, opset), noting_origins():
        trace, graph = _graph_of(function, dict(inputs), exporter, ties_sizes)
    known = {id(weight): name for name, weight in reversed(list((weights or {}).items()))}
    _require_stateless(trace, known)
    for name, var in zip(trace.outputs, graph.outputs):
        if name in inputs and var is not graph.inputs[list(inputs).index(name)]:
            raise ArgumentError(f"{name!r} names both an input and an output. Give outputs= another name.")

    ports = {*inputs, *trace.outputs}
    serializer = Serializer(trace.scope, ports | set(known.values()))
    names = [known.get(id(cell)) for cell, _ in trace.read]
    stored = [
        (name if name and name not in ports else serializer.fresh(name or "weight"), to_host(value))
        for name, (_, value) in zip(names, trace.read)
    ]
    main = serializer.main_graph(graph, list(inputs), stored, trace.outputs)
    own = helper.make_opsetid("", opset)
    model = helper.make_model(
        main,
        opset_imports=[own, *map(helper.make_opsetid, serializer.domains, serializer.domains.values())],
        ir_version=helper.find_min_ir_version_for([own]),
        producer_name="secant",
        producer_version=version("secant"),
    )
    return model, serializer.tensors


def _graph_of(
    function: NamedFunction, inputs: dict[str, Spec], exporter: Exporter, ties_sizes: bool
) -> tuple[Trace, Graph]:
    """If no stand-in suits, the error is that of the first."""
    dims = dict.fromkeys(size for spec in inputs.values() for size in spec.shape or () if isinstance(size, str))

    def on_tensors(*tensors: Tensor) -> dict[str, Value]:
        return {name: _as_output(x, name) for name, x in function(dict(zip(inputs, tensors))).items()}

    errors = []
    for stand_in in STAND_INS if dims else STAND_INS[:1]:
        try:
            trace = traced(on_tensors, list(inputs.values()), dict.fromkeys(dims, stand_in), exporter)
            if tied := _tied_sizes(trace):
                if not ties_sizes:
                    raise TraceError(
                        f"the function needs {tied[0]}, so a size is not as free as inputs= says. Write both alike."
                        + shown(tied[0].origin)
                    )
                return _graph_of(function, _with_tie(inputs, tied[0]), exporter, ties_sizes)
            require_no_choice(trace.scope)
            with set_to(draws.is_unseeded, trace.scope.seeding_nodes > 0 and not trace.scope.is_seeded):
                graph = translated(_with_size_checks(trace))
            require_no_choice(trace.scope)  # for the composites that ONNX turned out to have no op for
            return trace, graph
        except (ShapeError, IndexError, TraceError, ZeroDivisionError) as error:
            errors.append(error)
    if dims and isinstance(errors[0], ShapeError):
        errors[0].add_note(f"The dimensions {list(dims)} were traced as {STAND_INS[0]}. Give a fixed one as a number.")
    raise errors[0]


def _as_output(x: Any, name: str) -> Value:
    if isinstance(x, Tensor) and x.dtype.kind == "U":  # from a lookup table
        return x.value
    if not (isinstance(x, Tensor | np.ndarray | np.generic | Symbolic) or is_scalar(x)):
        raise DTypeError(f"the output {name!r} must be a tensor, not {type(x).__name__}.")
    _require_plain(getattr(x, "dtype", int64), f"the output {name!r}")
    return value_of(x, f"the output {name!r}")


def _require_plain(dtype: Any, what: str) -> None:
    if dtype in COMPLEX:
        raise UnsupportedError(f"{what} is {dtype}, which no ONNX op takes. Use two tensors, for its two parts.")
    if dtype.kind in "OSU":
        raise UnsupportedError(f"{what} holds strings, which cannot be traced. Cut the model where it has numbers.")


def _require_stateless(trace: Trace, names: Mapping[int, str]) -> None:
    for cell in trace.written:
        what = repr(names[id(cell)]) if id(cell) in names else f"a tensor from outside ({cell.value.type})"
        raise UnsupportedError(
            f"the function writes to {what}, but an ONNX file keeps no state between calls. Put a Module in eval() "
            "mode, or take the state as an input and return the new one. A loaded model that assigns a variable must "
            "be cut before that node, with outputs=, or be exported again without it."
        )


def _tied_sizes(trace: Trace) -> list[Assumption]:
    """The requirements that a dynamic dimension is another one, or a number."""

    def is_tie(size: Symbolic) -> bool:
        atoms = [term for term in size.terms if term]
        is_plain = all(len(term) == 1 and term[0] < len(trace.scope.names) for term in atoms)
        return is_plain and len(size.terms) == 2 and (len(atoms) == 1 or sum(size.terms.values()) == 0)

    return [each for each in trace.scope.equalities() if is_tie(each.guard.size)]


def _with_tie(inputs: dict[str, Spec], tie: Assumption) -> dict[str, Spec]:
    atoms = [tie.guard.size.scope.atoms[term[0]] for term in tie.guard.size.terms if term]
    old, new = atoms[-1].name, atoms[0].name if atoms[1:] else atoms[0].hint
    return {name: Spec([new if n == old else n for n in spec.shape or ()], spec.dtype) for name, spec in inputs.items()}


def _with_size_checks(trace: Trace) -> Graph:
    """The file must fail where an unproved choice goes the other way, and where unequal sizes might broadcast."""
    needed = [*((each, each.breach()) for each in trace.scope.equalities()), *trace.scope.unproved.values()]
    if not needed:
        return trace.graph
    assumed, breaches = zip(*needed)

    def checked(*inputs: Value) -> list[Value]:
        total = nodes.node("ReduceL1", nodes.vector(breaches), like=ArrayType((), int64), keepdims=0)
        zero = checks.zeros_or_failure(total, f"check that {' and '.join(map(str, assumed))}")
        return [forms.structure.reshaped(y, nodes.vector(y.shape) + zero, y.type) for y in trace.graph.evaluate(inputs)]

    return stage(checked, trace.graph.inputs, like=trace.graph)
