"""Runs a graph that extends KV caches, so that a step whose caches come from an earlier one copies none of them."""

import functools
from collections.abc import Callable, Sequence

from secant.backends.cpu.runtime.kv_cache import KvCache, reserve
from secant.base.caching import Cache
from secant.base.formulas import FormulaWriter, Term
from secant.compiler.kv_caches import Append, appending_in_place, starts_graph
from secant.core.backend import DEFAULT_DEVICE, Executable
from secant.core.graph import Graph
from secant.core.observing import observed, observers
from secant.core.value import ArrayType, Concrete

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
    def __init__(self, graph: Graph, appends: Sequence[Append], compile: Compile) -> None:
        self._run = _observable(appending_in_place(graph, appends), compile)
        starts = starts_graph(graph, appends)
        self._find_starts = _observable(starts, compile) if starts.outputs else lambda *_: []
        self._starts_inputs = list(map(graph.inputs.index, starts.inputs))
        self._caches = [(x.input, x.output, x.axis, bool(x.starts), x.node.params.get("clears", True)) for x in appends]
        writer = FormulaWriter()
        self._types_for = writer.finish(writer.gathered(map(functools.partial(_types, writer), appends))).bound()

    def __call__(self, inputs: Sequence[Concrete], sizes: tuple[int, ...], device: str | None) -> list[Concrete]:
        found = iter(self._find_starts([inputs[place] for place in self._starts_inputs], sizes, device))
        given, presents = list(inputs), []
        for cache, (storage, present, length) in zip(self._caches, self._types_for(sizes)):
            place, output, axis, has_starts, clears = cache
            past = given[place]
            assert isinstance(past, KvCache)
            starts = next(found).buffer.ravel().tolist() if has_starts else [past.shape[axis]] * past.shape[0]
            prefix = reserve(past, storage, axis, starts, length, clears)
            given[place] = Concrete(storage, prefix.storage, device)
            presents.append((output, present, prefix))
        results = self._run(given, sizes, device)
        for output, present, prefix in presents:
            if results[output].buffer is not prefix.storage:  # a program is free not to use what is donated
                prefix = prefix._replace(storage=results[output].buffer, right_to_append=[])
            results[output] = KvCache.of(present, prefix, device)
        return results


def _types(writer: FormulaWriter, append: Append) -> Term:
    """Of the storage and of the present, and then the number of new rows."""
    types = [
        writer.call(ArrayType, writer.gathered(map(writer.term, shape)), writer.term(dtype))
        for shape, dtype in (append.storage, append.node.outputs[0].type)
    ]
    return writer.gathered([*types, writer.term(append.node.inputs[1].shape[append.axis])])
