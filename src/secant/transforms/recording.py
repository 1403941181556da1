"""Tracing a user's function once into a Graph, and replaying that for later calls.

Tensors, arrays and numbers among the arguments become inputs, and so does every outside tensor that the function
reads. Every tensor that it writes becomes an output. Anything else is part of the recording, which is guarded on the
Python state that it came from.
"""

import copy
import functools
import operator
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from secant.base.caching import Cache
from secant.base.errors import DTypeError, TraceError
from secant.base.sizes import Scope, Shape, Size, Symbolic
from secant.base.trees import Structure, flatten, unflatten
from secant.compiler.passes.lifting import lifted
from secant.core import compile_cache
from secant.core.backend import DEFAULT_DEVICE, Bindable, backend_of, deferred, to_host
from secant.core.cells import Cell, Frame, Snapshot, Watched, assign_all, open_frames
from secant.core.graph import Graph
from secant.core.observing import observers
from secant.core.ownership import make_exclusive
from secant.core.primitive import common_device
from secant.core.rng_counter import Counter, holding_rng_counters, with_claimed_counters
from secant.core.tracing import running, this_thread
from secant.core.value import ArrayType, Concrete, Value, from_host, owned
from secant.interpreters.calls import call, compiled
from secant.interpreters.staging import Staged, Staging
from secant.ops._support.conversion import TracedScalar, is_scalar, value_of
from secant.tensor import Tensor, wrap
from secant.transforms.call_arguments import Arguments, Guarded, Static, is_guardable
from secant.transforms.outside_state import LiveCell, OutsideState, Store
from secant.transforms.shape_guards import matcher
from secant.transforms.state_guards import StateGuards

# For each input, for each axis: a name if the dimension is dynamic, else None.
DynamicDims: TypeAlias = Sequence[Sequence[str | None]]

CALLS_TO_WARM_UP = 2  # a program from the disk cache loads its code for new sizes only in its second call

_value_of = operator.attrgetter("_value")


class NumbersWanted(Exception):
    """Ends a trace that needs the numbers of one of its inputs. jit then makes a program for each value of it."""

    def __init__(self, number: int) -> None:
        self.number = number


class _Tracing(Staging):
    """The staging of a jitted function, whose first inputs are its arguments."""

    guardable: Sequence[bool] = ()


def want_numbers(value: Value) -> None:
    """If this is a small integer argument of the function that jit is tracing, have it traced again as a constant."""
    if isinstance(value, Staged) and isinstance(staging := value.interpreter, _Tracing):
        var = value.var
        while var and var.node and var.node.primitive.name in ("convert", "checked", "reshape"):
            var = var.node.inputs[0]
        for number, (own, may_guard) in enumerate(zip(staging.inputs, staging.guardable)):
            if own is var and may_guard:
                raise NumbersWanted(number)


@dataclass(eq=False)
class Recording:
    graph: Graph  # (arguments, outside cells) -> (result's tensors, stored tensors, written cells)
    shapes: list[Shape]  # of the arguments, with dynamic dimensions
    cells: list[Cell]
    written: list[Cell | int]  # outside cells, then the numbers of arguments
    result_leaves: list[Any]  # with the class Tensor where a graph output goes
    result_structure: Structure
    guards: StateGuards | None = None
    stores: Sequence[Store] = ()
    _locks: dict[int, Any] = field(default_factory=dict)  # a lock for each process

    @functools.cached_property
    def is_current(self) -> Callable[[], bool]:
        return self.guards.checker() if self.guards else lambda: True

    @functools.cached_property
    def sizes_for(self) -> Callable[[Sequence[Shape]], Any]:
        """From the arguments' shapes to the dynamic dimensions' values, as a plain tuple, or else to a Mismatch."""
        return matcher(self.shapes, self.graph.scope).bound()

    @functools.cached_property
    def outside(self) -> frozenset[int]:
        """The ids of the cells that the function reaches other than as arguments."""
        return frozenset(id(cell) for cell in (*self.cells, *self.written) if isinstance(cell, Cell))

    @functools.cached_property
    def has_effects(self) -> bool:
        return bool(self.written or self.stores)

    def shared_with(self, arguments: Arguments) -> frozenset[int]:
        """Arguments that the function also reaches from outside. Writes and `grad` must see each as one tensor."""
        outside = self.outside
        if self.written and self._live:
            outside |= {id(source) for cell in self._live if isinstance(source := cell.fetch(), Cell)}
        return outside.intersection(map(id, arguments.sources))

    @functools.cached_property
    def _live(self) -> list[LiveCell]:
        return [cell for cell in self.cells if isinstance(cell, LiveCell)]

    def replay(self, arguments: Arguments, sizes: tuple[Size, ...]) -> Any:
        if not self.has_effects or this_thread.staging is not None or open_frames():
            return self._replay(arguments, sizes, may_donate=False)
        with self._lock():  # so that no thread's update is lost
            return self._replay(arguments, sizes, may_donate=True)

    @holding_rng_counters
    def _replay(self, arguments: Arguments, sizes: tuple[Size, ...], may_donate: bool) -> Any:
        cells, written = self.cells, self.written
        if self._draws:
            cells, written = with_claimed_counters(cells), with_claimed_counters(written)
        graph = self._donating(arguments, written) if may_donate else self.graph
        inputs = [*arguments.values, *map(operator.attrgetter("value" if running else "_value"), cells)]
        if this_thread.staging is None:
            outputs = iter(call(*inputs, graph=graph, sizes=sizes))
        else:
            for snapshot in self.guards.snapshots if self.guards else ():
                Watched.watch(snapshot.subject)
            outputs = iter(graph.evaluate(inputs, sizes))
        result = self.result(outputs, sizes)
        if self.has_effects:
            plain = functools.partial(self._plain, sizes=sizes)
            assignments = [(store.slot, store.filled(outputs, plain)) for store in self.stores]
            _write(arguments, written, outputs)
            for slot, content in assignments:
                slot.set(content)
        return result

    def bound(self, arguments: Arguments, sizes: tuple[int, ...], varying: int) -> Callable[..., list[np.ndarray]]:
        """A function from host arrays, which replace the first `varying` arguments, to the results on the host.

        It costs no Python for each weight or further argument, as a model's step for one token must not. So the
        caller must own the tensors that are written, and drop the function before any tensor changes otherwise.
        """
        tensors, outputs = arguments.sources[varying:], self.result_leaves.count(Tensor)

        def replayed(*first: np.ndarray) -> list[np.ndarray]:
            leaves = flatten(self.replay(Arguments((*first, *tensors)), sizes))[0]
            return [to_host(leaf.value) for leaf in leaves if isinstance(leaf, Tensor)]  # type: ignore[arg-type]

        if self._written_cells or self.stores or self._live or observers:
            return replayed
        graph = self._donating(arguments, self.written)
        inputs: list[Any] = [*arguments.values, *(cell._value for cell in self.cells)]
        program = compiled(graph, functools.reduce(common_device, [x.device for x in inputs], graph.device))
        return program.bound(inputs, sizes, outputs) if isinstance(program, Bindable) else replayed

    def repeater(self, arrays: Sequence[np.ndarray]) -> Callable[..., list[np.ndarray] | None] | None:
        """A function from host arrays like these to the results on the host, or None if there can be none.

        It also writes the outside cells that the recording writes, by way of copies, so those should be small. It holds
        on to the values of the other cells, and gives None once one of them has changed.
        """
        if self.stores or self._live or self._draws or len(self.written) > self._written_cells:
            return None
        arguments, count = Arguments(tuple(arrays)), self.result_leaves.count(Tensor)
        inputs: list[Any] = [*arguments.values, *(cell._value for cell in self.cells)]
        program = compiled(self._updating_graph if self.written else self.graph, DEFAULT_DEVICE)
        if not isinstance(program, Bindable) or any(x.borrowed for x in inputs[len(arrays) :]):
            return None
        run = program.bound(inputs, self.sizes_for([x.shape for x in arrays]), count)
        state: list[Any] = self.written
        places = list(self._updating_graph.updates.values()) if state else []
        weights = [cell for cell in self.cells if not any(cell is other for other in state)]
        held, is_current, types = list(map(_value_of, weights)), self.is_current, [cell._value.type for cell in state]
        names = ["_value"] * len(state)
        examples = run(*arrays, others=[(place, inputs[place].buffer.copy()) for place in places])
        if any(np.may_share_memory(result, x) for result in examples for x in arrays):
            return None

        def repeat(*given: np.ndarray) -> list[np.ndarray] | None:
            if not (all(map(operator.is_, map(_value_of, weights), held)) and is_current()):
                return None
            if not state:
                return run(*given)
            with self._lock():
                if deferred.settle:
                    deferred.settle()
                copies = [cell._value.buffer.copy() for cell in state]
                results = run(*given, others=zip(places, copies))
                values = [Concrete(type, copy, DEFAULT_DEVICE) for type, copy in zip(types, copies)]
                list(map(setattr, state, names, values))  # one step, which Ctrl-C cannot split
            return results

        return repeat

    def _lock(self) -> Any:
        return self._locks.get(process := os.getpid()) or self._locks.setdefault(process, threading.RLock())

    def prepare(self, arguments: Arguments, sizes: tuple[int, ...]) -> None:
        """Compile the program that `replay` would run and prepack its weights, but run nothing."""
        device = functools.reduce(common_device, [value.device for value in arguments.values], self.graph.device)
        updates = self.has_effects and backend_of[device].updates_in_place
        program = compiled(self._updating_graph if updates else self.graph, device)
        if isinstance(program, Bindable):
            inputs: list[Any] = [*arguments.values, *(cell._value for cell in self.cells)]
            for _ in range(CALLS_TO_WARM_UP):
                program.bound(inputs, sizes, 0)

    @functools.cached_property
    def _draws(self) -> bool:
        return any(isinstance(cell, Counter) for cell in self.cells)

    def _donating(self, arguments: Arguments, written: Sequence[Any]) -> Graph:
        """If the back end can write over the cells' memory, make that their own and give the graph that says so."""
        device = functools.reduce(common_device, [value.device for value in arguments.values], self.graph.device)
        if not backend_of[device].updates_in_place or any(value.interpreter for value in arguments.values):
            return self.graph
        make_exclusive(written[: self._written_cells])
        for number in written[self._written_cells :]:
            arguments.make_exclusive(number)
        return self._updating_graph

    @functools.cached_property
    def _written_cells(self) -> int:
        return sum(isinstance(target, Cell) for target in self.written)

    @functools.cached_property
    def _updating_graph(self) -> Graph:
        """The graph with the written cells' inputs donated."""
        inputs = {id(cell): place for place, cell in enumerate(self.cells, len(self.shapes))}
        places = enumerate(self.written, len(self.graph.outputs) - len(self.written))
        updates = {place: cell if isinstance(cell, int) else inputs[id(cell)] for place, cell in places}
        graph = copy.copy(self.graph)  # the nodes of one from disk stay unread
        graph.updates, graph.derived = updates, Cache(4)
        own = compile_cache.fingerprint_of(self.graph)
        compile_cache.keep_fingerprint(graph, own and compile_cache.fingerprint((own, updates)))
        return graph

    def result(self, outputs: Iterator[Value], sizes: tuple[Size, ...]) -> Any:
        """What the function returns, made of the first of the graph's outputs."""
        if self.result_structure is None and self.result_leaves[0] is Tensor:
            return wrap(next(outputs))
        leaves = [wrap(next(outputs)) if leaf is Tensor else self._plain(leaf, sizes) for leaf in self.result_leaves]
        return unflatten(self.result_structure, leaves)

    def _plain(self, leaf: Any, sizes: tuple[Size, ...]) -> Any:
        return self.graph.scope.assign(sizes)(leaf) if isinstance(leaf, Symbolic) else leaf


def _write(arguments: Arguments, written: Sequence[Cell | int], outputs: Iterator[Value]) -> None:
    cells, values = [], []
    for target, value in zip(written, outputs):
        cell = arguments.sources[target] if isinstance(target, int) else target
        if isinstance(cell, Cell):
            cells.append(cell)
            values.append(owned(value))
    assign_all(cells, values)


def record(
    function: Callable[[Any], Any],
    arguments: Arguments,
    dynamic: DynamicDims,
    may_guard: bool = False,
    keeps_arrays: bool = False,
    outside: OutsideState | None = None,
) -> Recording:
    """Trace `function(tree of arguments)`. The flags are those of `Jitted`."""
    scope, outside = Scope(), outside or OutsideState(())
    shapes = _with_dynamic_dims(arguments.shapes, dynamic, scope)
    cells: list[Cell] = []

    def as_input(cell: Cell, value: Value) -> Value:
        if value.interpreter is not None:
            value.interpreter.require_running()
        cells.append(cell)
        staging.device = common_device(staging.device, value.device)
        return staging.new_input(ArrayType(tuple(map(int, value.shape)), value.dtype), invariant=True, pin=cell.pin)

    with _Tracing(scope) as staging, Frame(as_input) as frame:
        staging.guardable = [may_guard and is_guardable(value) for value in arguments.values]
        passed, guards = [], {slot.number: slot for slot in arguments.slots if isinstance(slot, Guarded)}
        for number, (shape, value, source) in enumerate(zip(shapes, arguments.values, arguments.sources)):
            staging.device = common_device(staging.device, value.device)
            kind = TracedScalar if is_scalar(source) else Tensor
            tensor = wrap(staging.new_input(ArrayType(shape, value.dtype)), kind)
            if number in guards and kind is Tensor:
                tensor = wrap(from_host(guards[number].content))
            passed.append(tensor.standing_for(source) if keeps_arrays or isinstance(source, Tensor) else tensor)
        frame.watched.update({id(x): Snapshot(x) for x in flatten(arguments.statics)[0] if _is_plain_object(x)})
        before = [tensor.value for tensor in passed]
        tree = [_content(slot, passed) for slot in arguments.slots]
        with outside.tracing(staging, frame):
            leaves, structure = flatten(called_with_copies(function, unflatten(arguments.structure, tree)))
        _refuse_hidden_tensors(leaves, staging)
        is_output = [isinstance(leaf, Tensor | np.ndarray) for leaf in leaves]
        outputs = [value_of(leaf, "jit: a result") for leaf, is_out in zip(leaves, is_output) if is_out]
        written: list[tuple[Any, Value]] = [*frame.written.values()]
        written += [(i, tensor.value) for i, tensor in enumerate(passed) if tensor.value is not before[i]]
        read = set(map(id, cells))
        for cell in (cell for cell, _ in frame.written.values() if id(cell) not in read):
            as_input(cell, cell._value)  # its memory receives the new value
        graph = staging.graph([*outputs, *outside.stored, *(value for _, value in written)])
    graph = lifted(graph)
    scope.is_open = False
    graph = _with_quantized_weights(graph)
    state = outside.guards(frame, cells, set(map(id, arguments.sources)))
    for cell, var in zip(cells, graph.inputs[len(passed) :]):
        var.invariant = id(cell) not in frame.written and not isinstance(cell, LiveCell)
    leaves = [Tensor if is_out else leaf for leaf, is_out in zip(leaves, is_output)]
    return Recording(graph, shapes, cells, [cell for cell, _ in written], leaves, structure, state, outside.stores)


def _with_quantized_weights(graph: Graph) -> Graph:
    """Make a matmul by dequantized weights one op, before any transform takes it apart."""
    if any(node.primitive.name == "dequantize" for node in graph.nodes):
        from secant.compiler.passes import quantized  # most programs never need it

        graph = quantized.lifted(graph)
    return graph


def _content(slot: int | Static, passed: Sequence[Tensor]) -> Any:
    if isinstance(slot, Guarded) and isinstance(slot.content, np.ndarray):
        return passed[slot.number]
    return passed[slot] if isinstance(slot, int) else slot.content


def called_with_copies(function: Callable[[Any], Any], tree: Any) -> Any:
    """The function gets copies of the caller's lists and dicts, so a change to one would be lost."""
    leaves, structure = flatten(tree)
    result = function(tree)
    now, structure_now = flatten(tree)
    if structure_now != structure or not all(map(operator.is_, now, leaves)):
        raise TraceError(
            "jit: the function changes a list or a dict among its arguments, which the caller would not see. Write "
            "into the tensor, as in state['w'][...] = new, or change a copy and return that."
        )
    return result


def _is_plain_object(leaf: Any) -> bool:
    return not isinstance(leaf, Watched | Cell | type | ModuleType) and isinstance(getattr(leaf, "__dict__", 0), dict)


def _refuse_hidden_tensors(results: Sequence[Any], staging: Staging) -> None:
    for result in filter(_is_plain_object, results):
        if any(isinstance(x, Tensor) and x._value.interpreter is staging for x in flatten(vars(result))[0]):
            raise DTypeError(
                f"jit: the function returns a {type(result).__name__} with tensors in it, where jit cannot reach "
                "them. Return them in a tuple, a NamedTuple, a list or a dict."
            )


def _with_dynamic_dims(shapes: Sequence[Shape], dynamic: DynamicDims, scope: Scope) -> list[Shape]:
    """Dimensions with the same name share a symbol if they are equal now. 0 and 1 are never dynamic."""
    symbols: dict[tuple[str, int], Size] = {}

    def symbol(name: str | None, size: int) -> Size:
        if name is None or size < 2:
            return size
        if (name, size) not in symbols:
            primes = "'" * sum(other == name for other, _ in symbols)
            symbols[name, size] = scope.dynamic_dim(name + primes, size)
        return symbols[name, size]

    return [tuple(map(symbol, names, map(int, shape))) for names, shape in zip(dynamic, shapes)]
