"""Tracing a user's function as the subgraph of a branch, a loop or a custom derivative.

Outside tensors that it reads become further operands, and those that it writes become further results.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from secant.base.sizes import Scope
from secant.base.trees import Structure, flatten
from secant.compiler.passes.lifting import lifted
from secant.core.cells import Cell, Frame, open_frames
from secant.core.graph import Graph
from secant.core.primitive import common_device
from secant.core.rng_counter import with_claimed_counters
from secant.core.tracing import this_thread
from secant.core.value import ArrayType, Value
from secant.interpreters.staging import Staging
from secant.ops._support.conversion import TracedScalar, is_scalar, scalar_as, value_of, widest_dtype
from secant.tensor import Tensor, wrap


@dataclass(frozen=True)
class Leaf:
    """A leaf of a user's tree as a Value. A scalar is held in 64 bits until it meets a tensor."""

    value: Value
    is_scalar: bool = False

    @classmethod
    def of(cls, leaf: Any, name: str) -> "Leaf":
        if is_scalar(leaf):
            return cls(scalar_as(leaf, widest_dtype(leaf), name), is_scalar=True)
        return cls(value_of(leaf, name))

    def as_tensor(self) -> Tensor:
        return wrap(self.value, TracedScalar if self.is_scalar else Tensor)

    def as_result(self) -> Tensor:
        """Outside every transform there is nothing left for a scalar to meet, so it takes its default dtype."""
        return self.as_tensor() if open_frames() else wrap(self.converted(None))

    def converted(self, dtype: Any) -> Value:
        if not self.is_scalar:
            return self.value
        scalar = object.__new__(TracedScalar)  # `wrap` would tie it to the default device
        scalar._value, scalar._made_in = self.value, open_frames()
        return value_of(scalar, "a scalar", dtype)


@dataclass(eq=False)
class Body:
    graph: Graph  # (arguments, the cells read) -> (the result's leaves, the cells written)
    read: list[Cell]
    written: list[Cell]
    results: list[Leaf]  # only their types are still of use
    structure: Structure

    def run(self, arguments: Sequence[Value], state: dict[int, Value]) -> list[Leaf]:
        """Bind the graph. `state` holds each cell's value by its id, and takes the writes."""
        outputs = self.graph.evaluate([*arguments, *(state[id(cell)] for cell in self.read)])
        state.update(zip(map(id, self.written), outputs[len(self.results) :]))
        return [Leaf(value, like.is_scalar) for value, like in zip(outputs, self.results)]


def trace_body(
    name: str, function: Callable[[list[Tensor]], Any], arguments: Sequence[Leaf] = (), types: Any = None
) -> Body:
    """Trace `function` on tensors like the arguments, or of the given types."""
    outer, read = this_thread.staging, []

    def as_input(cell: Cell, value: Value) -> Value:
        read.append(cell)
        staging.device = common_device(staging.device, value.device)
        return staging.new_input(value.type, pin=cell.pin)

    with Staging(outer.scope if outer else Scope(), outer and outer.device) as staging, Frame(as_input) as frame:
        staging.rounds_matmuls = bool(outer and outer.rounds_matmuls)
        kinds: Sequence[ArrayType] = types or [leaf.value.type for leaf in arguments]
        for leaf in arguments:
            staging.device = common_device(staging.device, leaf.value.device)
        inputs = [Leaf(staging.new_input(type), leaf.is_scalar) for type, leaf in zip(kinds, arguments)]
        leaves, structure = flatten(function([leaf.as_tensor() for leaf in inputs]))
        results = [Leaf.of(leaf, f"{name}: a result") for leaf in leaves]
        graph = staging.graph([*(leaf.value for leaf in results), *(value for _, value in frame.written.values())])
    return Body(lifted(graph), read, [cell for cell, _ in frame.written.values()], results, structure)


class Surroundings:
    """The outside cells that some bodies touch: those that they only read, and those that they write."""

    def __init__(self, *bodies: Body) -> None:
        written = {id(cell): cell for body in bodies for cell in body.written}
        read = {id(cell): cell for body in bodies for cell in body.read if id(cell) not in written}
        self._read_ids, self._written_ids = list(read), list(written)
        self.read, self.written = with_claimed_counters(read.values()), with_claimed_counters(written.values())
        self.read_values = [cell.value for cell in self.read]
        self.written_values = [cell.value for cell in self.written]
        self.device = next((body.graph.device for body in bodies if body.graph.device), None)

    def state(self, read: Sequence[Value], written: Sequence[Value]) -> dict[int, Value]:
        return dict(zip([*self._read_ids, *self._written_ids], [*read, *written], strict=True))

    def written_in(self, state: dict[int, Value]) -> list[Value]:
        return [state[key] for key in self._written_ids]
