"""Runs a graph that extends KV caches, so that a step whose caches come from an earlier one copies none of them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from secant.backends.cpu.runtime.kv_cache import KvCache, reserve
from secant.base.caching import Cache
from secant.base.errors import SecantError
from secant.base.formulas import FormulaWriter, Term
from secant.compiler.kv_caches import Append, appending_in_place, starts_graph
from secant.core.backend import DEFAULT_DEVICE, Executable
from secant.core.graph import Graph
from secant.core.observing import observed, observers
from secant.core.value import ArrayType, Concrete, from_host

Compile = Callable[[Graph], Executable]


class DecodingProgram:
    """It compiles the graph as it is for caches from elsewhere, such as NumPy arrays, and in place for its own."""

    reports_its_work = True  # the programs inside do

    def __init__(self, graph: Graph, appends: Sequence[Append], compile: Compile) -> None:
        self._graph, self._appends, self._compile = graph, appends, compile
        self._programs: Cache[Executable] = Cache(2)

    def __call__(self, inputs: Sequence[Concrete], sizes: tuple[int, ...], device: str | None) -> list[Concrete]:
        for each in self._appends:
            if type(inputs[each.input]) is not KvCache:
                break
        else:
            return self._programs.get("in place", _InPlace, self._graph, self._appends, self._compile)(
                inputs, sizes, device
            )
        results = self._programs.get("copying", _observable, self._graph, self._compile)(inputs, sizes, device)
        for each in self._appends if device == DEFAULT_DEVICE else ():
            present = results[each.output]
            if not present.borrowed:
                results[each.output] = KvCache(present.type, present.buffer, device)
        return results


def _observable(graph: Graph, compile: Compile) -> Executable:
    program = compile(graph)
    return lambda *arguments: (observed(program, graph) if observers else program)(*arguments)


class _InPlace:
    """The starts of the new rows are computed by the graph, but are needed before it runs. So a call first assumes that
    each sequence goes on where it ended, and only otherwise runs the part of the graph that computes them."""

    def __init__(self, graph: Graph, appends: Sequence[Append], compile: Compile) -> None:
        self._run = _observable(appending_in_place(graph, appends), compile)
        starts = starts_graph(graph, appends)
        self._find_starts = _observable(starts, compile) if starts.outputs else None
        self._starts_inputs = list(map(graph.inputs.index, starts.inputs))
        self._with_starts = [each.input for each in appends if each.starts]
        self._caches = [(x.input, x.output, x.axis, x.node.params.get("clears", True)) for x in appends]
        writer = FormulaWriter()
        self._types_for = writer.finish(writer.gathered(map(functools.partial(_types, writer), appends))).bound()

    def __call__(self, inputs: Sequence[Any], sizes: tuple[int, ...], device: str | None) -> list[Concrete]:
        if self._find_starts is None:
            return self._appended(inputs, sizes, device, {})
        ends = {place: prefix.ends for place in self._with_starts if (prefix := inputs[place].prefix)}
        if len(ends) == len(self._with_starts):
            try:
                return self._appended(inputs, sizes, device, ends)
            except SecantError:  # if that was for another reason, it is raised again below
                pass
        found = self._find_starts([inputs[place] for place in self._starts_inputs], sizes, device)
        starts = {place: x.buffer.ravel().tolist() for place, x in zip(self._with_starts, found)}
        return self._appended(inputs, sizes, device, starts)

    def _appended(
        self, inputs: Sequence[Any], sizes: tuple[int, ...], device: str | None, starts: dict[int, list[int]]
    ) -> list[Concrete]:
        given, presents = list(inputs), []
        for (place, output, axis, clears), (storage, present, length) in zip(self._caches, self._types_for(sizes)):
            shape = given[place].type.shape
            own = starts[place] if place in starts else [shape[axis]] * shape[0]
            prefix = reserve(given[place], storage, axis, own, length, clears)
            given[place] = Concrete(storage, prefix.storage, device)
            presents.append((output, present, prefix))
        given += map(_column, map(tuple, starts.values()))
        results = self._run(given, sizes, device)
        for output, present, prefix in presents:
            if results[output].buffer is not prefix.storage:  # a program is free not to use what is donated
                prefix = prefix._replace(storage=results[output].buffer, right_to_append=[])
            results[output] = KvCache.of(present, prefix, device)
        return results


@functools.lru_cache(maxsize=2)  # the layers of a model share their starts
def _column(starts: tuple[int, ...]) -> Concrete:
    return from_host(np.array(starts, np.int64)[:, None])


def _types(writer: FormulaWriter, append: Append) -> Term:
    """Of the storage and of the present, and then the number of new rows."""
    types = [
        writer.call(ArrayType, writer.gathered(map(writer.term, shape)), writer.term(dtype))
        for shape, dtype in (append.storage, append.node.outputs[0].type)
    ]
    return writer.gathered([*types, writer.term(append.node.inputs[1].shape[append.axis])])
