"""Writes the kernel of a fused loop, by walking its graphs once.

    for a few entries of the batch, if there is one:
        load the state
        while condition(state):  state = body(state)        loops and branches inside are part of it
        store the state

Unlike other kernels it has its small sizes compiled in. Constants and the sizes of indexed axes stay arguments.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from secant.backends.cpu.kernels.fused_loop.arrays import Array, Arrays, InMemory
from secant.backends.cpu.kernels.fused_loop.ops import EMITTERS
from secant.backends.cpu.kernels.fused_loop.vectorizing import Batched, Element, Elements, array_of, require
from secant.backends.cpu.runtime.interrupts import leave_if_interrupted
from secant.backends.cpu.runtime.launch import report_failure
from secant.backends.llvm.builder import Function, Pointer, Reg, Variable
from secant.base.dtypes import EXACT, int64
from secant.base.sizes import Size, same_shape
from secant.compiler.placement import viewed
from secant.compiler.views import Buffer, View
from secant.core.graph import Graph, Node, Subgraph, Var
from secant.core.primitive import Composite
from secant.core.value import Typed
from secant.interpreters.masked_loops import is_masked
from secant.interpreters.staging import decomposed
from secant.interpreters.subgraphs import cut

MOST_INSTRUCTIONS = 8000  # a longer kernel takes too long to compile, and gains little over launches
POLL_INTERVAL = 1 << 12  # iterations
INDEXING = frozenset({"take", "scatter", "dynamic_slice", "dynamic_update_slice"})
QUICKER_BY_CONSTANTS = frozenset({"floor_divide", "remainder", "fmod", "pow"})

Optimizer = Callable[[Graph], Graph]


def indexed_inputs(*graphs: Graph) -> set[int]:
    """The places of the inputs that these graphs, or loops inside them, read or write at a computed position."""
    found: set[int] = set()
    for graph in graphs:
        tables = [node.inputs[0] for node in graph.nodes if _is_computed_access(node)]
        for node in graph.nodes:
            if node.primitive.name == "while_loop":
                tables += [
                    node.inputs[place] for place in indexed_inputs(node.params["condition"], node.params["body"])
                ]
        origins = set(map(viewed, tables))
        found.update(place for place, var in enumerate(graph.inputs) if var in origins)
    return found


def _is_computed_access(node: Node) -> bool:
    name = node.primitive.name
    return name in INDEXING and not (name == "take" and node.inputs[1].constant is not None)


class _Registers:
    """A small value that changes from one iteration, or one branch, to another."""

    def __init__(self, arrays: Arrays, like: Typed, first: Elements) -> None:
        self._vectorizer, self._shape = arrays.vectorizer, like.shape
        self._variables = list(map(Variable, self._vectorizer.packed(first, like.shape)))

    def get(self) -> Elements:
        return self._vectorizer.unpacked([variable.value for variable in self._variables], self._shape)

    def set(self, x: Elements) -> None:
        for variable, register in zip(self._variables, self._vectorizer.packed(x, self._shape), strict=True):
            variable.value = register


class Emitter:
    """`view_of` gives a constant's memory, and `optimize` a subgraph as the CPU runs it. Each of the
    `checks` has a buffer, where its failure leaves a flag and the offending number."""

    def __init__(self, arrays: Arrays, view_of: Callable[[Var], View], optimize: Optimizer) -> None:
        self.arrays, self.fn = arrays, arrays.fn
        self._view_of, self._optimize = view_of, optimize
        self.checks: list[tuple[Node, Buffer]] = []
        with self.fn.at_entry():
            self._iterations = Variable(self.fn.index(0))
        self._depth = 0

    def run(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]:
        values: dict[Var, Array] = dict(zip(graph.inputs, inputs, strict=True))

        def read(var: Var, reader: str = "") -> Array:
            if var in values:
                return values[var]
            assert var.constant is not None
            if reader in QUICKER_BY_CONSTANTS and var.dtype in EXACT and not var.ndim:
                return array_of([Element(self.fn.constant(var.constant.item(), var.dtype))], ())
            return self.arrays.given(self._view_of(var))

        for node in graph.nodes:
            results = self._emit(node, [read(var, node.primitive.name) for var in node.inputs])
            for var, x in zip(node.outputs, results, strict=True):
                require(isinstance(x, InMemory) or x.shape == self.arrays.vectorizer.own_shape(var.shape))
                values[var] = x
            require(self.fn.length <= MOST_INSTRUCTIONS)
        return list(map(read, graph.outputs))

    def _emit(self, node: Node, operands: list[Array]) -> list[Array]:
        name = node.primitive.name
        if name == "while_loop":
            return self.loop(operands, **node.params)
        if name == "cond":
            return self._branch(node, operands, **node.params)
        if name == "checked":
            return [self._check(node, operands[0], node.params["low"], node.params["high"])]
        if isinstance(node.primitive, Composite):  # one that has a kernel of its own for large arrays
            return self.run(decomposed(node.primitive, node), operands)
        emit: Any = EMITTERS.get(name) or EMITTERS.get(node.primitive.family)
        require(emit)
        return [emit(self.arrays, node, *operands, **node.params)]

    def _check(self, node: Node, x: Array, low: Size, high: Size) -> Elements:
        arrays, (checked,), failure = self.arrays, node.inputs, Buffer(int64, 2)
        self.checks.append((node, failure))
        x, report, vectorizer = arrays.elements(x), arrays.arguments.pointer(failure), arrays.vectorizer
        least, most = map(arrays.arguments.number, (low, high))
        is_batched = vectorizer.batch_axes(checked.shape)
        for found in vectorizer.packed(x, checked.shape) if is_batched else arrays.scalars(x, checked):
            is_outside = (found < least.splat(found.lanes)) | (found > most.splat(found.lanes))
            if isinstance(vectorizer, Batched) and is_batched:
                is_outside &= vectorizer.lanes.mask
            with self.fn.when(is_outside.any(), rarely=True):
                report[0], report[1] = 1, _first(found, is_outside)
                self.fn.leave()
        return x

    def loop(self, operands: Sequence[Array], condition: Subgraph, body: Subgraph, fixed: int) -> list[Array]:
        arrays, vectorizer = self.arrays, self.arrays.vectorizer
        test, step = self._optimize(condition), self._optimize(body)
        indexed = indexed_inputs(test, step)
        constants, start = cut(self._loaded_unless_indexed(operands, step.inputs, indexed), fixed)
        state: list[InMemory | _Registers] = [
            arrays.for_writing(x, var) if isinstance(x, InMemory) or place in indexed else _Registers(arrays, var, x)
            for place, (x, var) in enumerate(zip(start, step.inputs[fixed:]), fixed)
        ]
        outside = arrays.writable

        def current() -> list[Array]:
            return [arrays.renewed(x) if isinstance(x, InMemory) else x.get() for x in state]

        def goes_on() -> Reg:
            arrays.writable = set()
            if self._stops_by_entry(condition, body, fixed):
                assert isinstance(vectorizer, Batched) and isinstance(state[0], _Registers)
                (active,) = vectorizer.packed(state[0].get(), vectorizer.batch)
                return (active & vectorizer.lanes.mask).any()
            return arrays.scalars(self.run(test, [*constants, *current()])[0], test.outputs[0])[0]

        self._nest(+1)
        with self.fn.repeat_while(goes_on):
            arrays.writable = {x.pointer for x in state if isinstance(x, InMemory)}
            self._carry_on(self.run(step, [*constants, *current()]), state)
            self._iterations.value += 1
            leave_if_interrupted(self.fn, (self._iterations.value & POLL_INTERVAL - 1).equals(0))
        self._nest(-1)
        arrays.writable = outside
        return current()

    def _loaded_unless_indexed(self, operands: Sequence[Array], like: Sequence[Var], indexed: set[int]) -> list[Array]:
        fits = self.arrays.vectorizer.fits
        return [
            self.arrays.elements(x) if place not in indexed and fits(var.shape) else x
            for place, (x, var) in enumerate(zip(operands, like))
        ]

    def _stops_by_entry(self, condition: Subgraph, body: Subgraph, fixed: int) -> bool:
        """Whether these entries of the batch may stop once they are done, without waiting for the others."""
        batch = self.arrays.vectorizer.batch
        return bool(batch) and is_masked(condition, body, fixed) and same_shape(body.inputs[fixed].shape, batch)

    def _nest(self, levels: int) -> None:
        self._depth += levels
        if isinstance(self.arrays.vectorizer, Batched):
            self.arrays.vectorizer.may_gather = not self._depth

    def _carry_on(self, following: Sequence[Array], state: Sequence[InMemory | _Registers]) -> None:
        """Write the next state over the last, as if all at once."""
        arrays = self.arrays
        moves = [(arrays.elements(new), old) for new, old in zip(following, state) if not self._lies_in(new, old)]
        for new, old in moves:
            if isinstance(old, InMemory):
                require(old.pointer not in arrays.write_only)
                arrays.store(arrays.renewed(old), new)
            else:
                old.set(new)

    def _lies_in(self, new: Array, old: InMemory | _Registers) -> bool:
        is_same = isinstance(new, InMemory) and isinstance(old, InMemory) and new.pointer is old.pointer
        return is_same and isinstance(new, InMemory) and new.is_whole and self.arrays.is_current(new)

    def _branch(self, node: Node, operands: Sequence[Array], branches: Sequence[Subgraph]) -> list[Array]:
        arrays, (predicate, *inputs) = self.arrays, operands
        if len(branches) == 1:
            return self.run(self._optimize(branches[0]), inputs)
        (chosen,), before, after = arrays.scalars(predicate, node.inputs[0]), arrays.versions, []
        small = {var: self._zeros(var) for var in node.outputs if arrays.vectorizer.fits(var.shape)}
        large: dict[Var, Any] = {}  # both branches must leave it in the same memory
        for branch, is_taken in zip(branches, (chosen, ~chosen)):
            arrays.versions = dict(before)
            with self.fn.when(is_taken):
                for var, x in zip(node.outputs, self.run(self._optimize(branch), inputs)):
                    if var in small:
                        small[var].set(arrays.elements(x))
                    else:
                        require(self._lies_in(x, large.setdefault(var, x)))
            after.append(arrays.versions)
        arrays.versions = {x: max(versions.get(x, 0) for versions in after) for x in after[0] | after[1]}
        return [
            small[var].get()
            if var in small
            else replace(large[var], version=arrays.versions.get(large[var].pointer, 0))
            for var in node.outputs
        ]

    def _zeros(self, like: Typed) -> _Registers:
        shape = self.arrays.vectorizer.own_shape(like.shape)
        zero = Element(self.fn.constant(0, like.dtype))
        return _Registers(self.arrays, like, array_of(iter(lambda: zero, None), shape))


def _first(x: Reg, mask: Reg) -> Reg:
    """The first lane that the mask picks."""
    if x.lanes == 1:
        return x
    numbers = x.fn.vector(range(x.lanes), int64)
    lane = x.fn.select(mask, numbers, x.lanes).across("smin")
    return x.fn.select(numbers.equals(lane.splat(x.lanes)), x, 0).across("add")


def report_kernel(fn: Function, failure: Pointer, task: Reg) -> None:
    """Raise the error of one of a fused loop's checks, if it has failed."""
    with fn.when(failure[0] > 0, rarely=True):
        report_failure(fn, failure[1])
