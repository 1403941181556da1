"""Tracing a function for a file: its dimensions stay dynamic."""

import linecache
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from secant.base.errors import ShapeError, TraceError
from secant.core.cells import Cell, Frame
from secant.core.graph import Graph
from secant.core.observing import Observer, Origin, origins_wanted
from secant.core.rng_counter import Counter
from secant.core.value import ArrayType, Concrete, Value
from secant.interop.formats.onnx.export.draws import fresh_state
from secant.interop.formats.onnx.export.sizes import FileScope
from secant.interop.runtime.export_scope import Exporter
from secant.interpreters.staging import Staging
from secant.tensor import wrap
from secant.transforms.spec import Spec


class Trace(NamedTuple):
    graph: Graph  # (inputs, outside tensors) -> outputs
    scope: FileScope
    outputs: list[str]
    read: list[tuple[Cell, Concrete]]  # the outside tensors
    written: list[Cell]


def traced(
    function: Callable[..., Mapping[str, Value]], specs: Sequence[Spec], hints: Mapping[str, int], exporter: Exporter
) -> Trace:
    """The graph of a function that takes a Tensor for each Spec, with each dynamic dimension at its hint.

    Where an op needs the sizes to be related, as a mask is as long as a cache and a prompt, the hints are made so.
    """
    for _ in hints:
        try:
            return _traced(function, specs, hints, scope := FileScope(exporter))
        except ShapeError:
            if not (mended := scope.mended_hint()):
                raise
            hints = {**hints, **mended}
    return _traced(function, specs, hints, FileScope(exporter))


def _traced(
    function: Callable[..., Mapping[str, Value]], specs: Sequence[Spec], hints: Mapping[str, int], scope: FileScope
) -> Trace:
    dims = {name: scope.dynamic_dim(name, hint) for name, hint in hints.items()}
    read: list[tuple[Cell, Concrete]] = []

    def as_input(cell: Cell, value: Value) -> Value:
        if isinstance(cell, Counter):
            return fresh_state(staging)
        if not isinstance(value, Concrete):
            raise TraceError("the function reads a traced tensor. Export outside jit, grad and the other transforms.")
        read.append((cell, value))
        return staging.new_input(value.type, invariant=True)

    try:
        with Staging(scope) as staging, Frame(as_input) as frame:
            shapes = [tuple(dims[n] if isinstance(n, str) else n for n in spec.shape or ()) for spec in specs]
            results = function(*(wrap(staging.new_input(ArrayType(s, spec.dtype))) for s, spec in zip(shapes, specs)))
            graph = staging.graph(list(results.values()))
    finally:
        scope.is_open = False
    written = [cell for cell, _ in frame.written.values() if not isinstance(cell, Counter)]
    return Trace(graph, scope, list(results), read, written)


@contextmanager
def noting_origins() -> Iterator[None]:
    """Have each node and guard remember the user's line."""
    origins_wanted.append(observer := Observer())
    try:
        yield
    finally:
        origins_wanted.remove(observer)


def shown(origin: Origin | None) -> str:
    """The end of an error's message: the node of a model, or else the user's line."""
    if origin is None:
        return ""
    if origin.place:
        return f"  In {origin.place}."
    return f'\n  File "{origin.file}", line {origin.line}\n    {linecache.getline(origin.file, origin.line).strip()}'


def require_no_choice(scope: FileScope) -> None:
    if choice := scope.broken_choice():
        who = choice.origin.op if choice.origin and choice.origin.op else "the function"
        is_read = choice.guard.relation is operator.eq and choice.guard.outcome
        what = f"the value of a dynamic dimension (it was traced with {choice})" if is_read else f"whether {choice}"
        raise TraceError(
            f"{who} depends on {what}, but the file must be right at every size. Give that size as a number in "
            f"inputs=, or leave the choice to the file with sc.where, sc.cond or sc.scan.{shown(choice.origin)}"
        )
