"""How a loaded model learns that it is called in a trace for export, where it may have no graph break."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from secant.base.sizes import Scope
from secant.core.tracing import this_thread

if TYPE_CHECKING:
    import numpy as np

    from secant.interop.runtime.interpreter import Runner, Values
    from secant.nn.module import Module
    from secant.tensor import Tensor


class Exporter(Protocol):
    """The exporter's side of a call of a loaded model."""

    def note_call(self, model: Module) -> None: ...

    def trace_graph(self, runner: Runner, values: Values) -> None:
        """Trace a graph or a subgraph. `values` holds its inputs, and receives its outputs."""

    def looked_up(self, x: Tensor, keys: np.ndarray, values: np.ndarray, default: str | int) -> Tensor:
        """The value of each element's key. Both are integers or strings, which an exported Tensor may hold."""


class ExportScope(Scope):
    """The scope of a trace for export. The traces of its branches and loops share it."""

    is_exported = True

    def __init__(self, exporter: Exporter | None = None) -> None:
        super().__init__()
        self.exporter = exporter


def current_exporter() -> Exporter | None:
    """That of the trace which is being recorded, if it is for export."""
    scope = this_thread.staging.scope if this_thread.staging is not None else None
    return scope.exporter if isinstance(scope, ExportScope) else None
