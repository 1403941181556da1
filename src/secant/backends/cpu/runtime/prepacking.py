"""Prepacking: work on weights alone, such as packing and folding. It runs again only when a weight has changed.

One model has several programs: for a batch of 1 and for more, for a prompt and for each next token. So that they do not
each hold a packed copy of it, a prepacked buffer is keyed by its recipe and its weights, and is shared.
"""

import itertools
import operator
import weakref
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from secant.backends.cpu.runtime.allocator import allocator_for, in_small_pages
from secant.backends.cpu.runtime.entry_point import entry_point
from secant.backends.cpu.runtime.launch import Computed, Launch, term_for
from secant.backends.cpu.runtime.linker import Library
from secant.backends.cpu.runtime.schedule import Place, Schedule, words_of
from secant.backends.llvm.targets import Target
from secant.base.caching import compiling
from secant.base.disk_cache import digest
from secant.base.dtypes import uint8
from secant.base.formulas import FormulaWriter
from secant.base.sizes import Scope, hint, hints, rounded_up
from secant.base.weak import WeakValues
from secant.compiler.memory import ALIGNMENT
from secant.compiler.views import Buffer
from secant.core.value import ArrayType, Concrete


class Recipe(NamedTuple):
    digest: str  # of the kernels, their arguments and the constants
    inputs: tuple[int, ...] = ()  # of the program, that go into it
    steps: frozenset[int] = frozenset()


@dataclass(eq=False)
class _Prepacked:
    array: np.ndarray
    weights: list[weakref.ref[Concrete]]


# (a recipe's digest, the ids of its weights) -> the buffer, for as long as a program holds it
_shared: WeakValues[_Prepacked] = WeakValues()


class Prepacking(Schedule):
    """Its arrays are the program's inputs and constants, and then the `kept` buffers that it fills."""

    _held: tuple[list[weakref.ref[Concrete]], list[np.ndarray], list[_Prepacked]] | None = None

    def __init__(
        self,
        steps: Sequence[Launch],
        kept: Sequence[Buffer],
        inputs: Sequence[Buffer],
        constants: Mapping[Buffer, np.ndarray],
        places: Mapping[Buffer, Place],
        target: Target,
        scope: Scope,
    ) -> None:
        super().__init__(steps, places, target, scope)
        recipes = _recipes(steps, inputs, constants, target)
        self._recipes, self._sizes = [recipes[buffer] for buffer in kept], [hint(buffer.nbytes) for buffer in kept]
        writers = defaultdict(set)
        for number, step in enumerate(steps):
            for buffer in step.writes:
                writers[buffer].add(number)
        self._writers = [writers[buffer] for buffer in kept]
        used = {number for recipe in self._recipes for number in recipe.inputs}
        self._is_used = [number in used for number in range(len(inputs))]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_held": None}

    def arrays_for(self, inputs: Sequence[Concrete], given: Sequence[np.ndarray]) -> list[np.ndarray]:
        held, weights = self._held, list(itertools.compress(inputs, self._is_used))
        if held and list(map(operator.call, held[0])) == weights:
            return held[1]
        with compiling:
            found = [_find(recipe, inputs) for recipe in self._recipes]
            self._held = held = None  # free the stale buffers first, so that their memory is reused
            prepacked = self._completed(found, inputs, given)
            arrays = [each.array for each in prepacked]
            if not any(weight.borrowed for weight in weights):
                self._held = list(map(weakref.ref, weights)), arrays, prepacked
            return arrays

    def _completed(self, found: list[Any], inputs: Sequence[Concrete], given: Sequence[np.ndarray]) -> list[_Prepacked]:
        """Run the steps that the missing buffers need. Their other outputs get new memory too: the old is shared."""
        missing, steps = set[int](), set[int]()
        while more := [
            number
            for number, each in enumerate(found)
            if number not in missing and (each is None or not steps.isdisjoint(self._writers[number]))
        ]:
            missing.update(more)
            steps.update(*(self._recipes[number].steps for number in more))
        if not missing:
            return found
        # Kernels stream through packed weights, so huge pages would gain nothing and delay the first result.
        starts = [0, *itertools.accumulate(rounded_up(self._sizes[number], ALIGNMENT) for number in missing)]
        block = allocator_for(ArrayType((starts[-1],), uint8), in_small_pages)()
        for number, start in zip(missing, starts):
            weights = [weakref.ref(inputs[i]) for i in self._recipes[number].inputs]
            found[number] = _Prepacked(block[start : start + self._sizes[number]], weights)
        plan = self.plan(hints(self.scope.dynamic_dims))
        plan.table[[place for number, place in enumerate(self.task_places) if number not in steps]] = 0
        entry_point()(plan.table, plan.new_arena(), *given, *(each.array for each in found))
        for number in missing:
            if not any(inputs[i].borrowed for i in self._recipes[number].inputs):
                _shared[_key(self._recipes[number], inputs)] = found[number]
        return found


def _key(recipe: Recipe, inputs: Sequence[Concrete]) -> tuple[Any, ...]:
    return recipe.digest, *(id(inputs[number]) for number in recipe.inputs)


def _find(recipe: Recipe, inputs: Sequence[Concrete]) -> _Prepacked | None:
    found = _shared.get(_key(recipe, inputs))
    is_alive = found and all(ref() is inputs[number] for ref, number in zip(found.weights, recipe.inputs))
    return found if is_alive else None  # otherwise a weight was freed and its id reused


def prepacked_bytes() -> int:
    with compiling:
        return sum(each.array.nbytes for each in _shared.values())


def _recipes(
    steps: Sequence[Launch], inputs: Sequence[Buffer], constants: Mapping[Buffer, np.ndarray], target: Target
) -> dict[Buffer, Recipe]:
    recipes = {buffer: Recipe("input", (number,)) for number, buffer in enumerate(inputs)}
    for number, step in enumerate(steps):
        words = words_of(step, target)
        buffers = list(dict.fromkeys(word for word in words if isinstance(word, Buffer)))
        for buffer in buffers:
            if buffer not in recipes:
                content = constants[buffer].tobytes() if buffer in constants else b""
                recipes[buffer] = Recipe(f"{digest(content)} {buffer.dtype} {hint(buffer.size)}")
        parts = [recipes[buffer] for buffer in buffers]
        sources = list(dict.fromkeys(source for part in parts for source in part.inputs))
        described = [(part.digest, list(map(sources.index, part.inputs))) for part in parts]
        whole = digest(repr(([_spelled(word, buffers) for word in words], described)).encode())
        needed = frozenset({number}).union(*(part.steps for part in parts))
        recipes |= {x: Recipe(f"{whole} {buffers.index(x)}", tuple(sources), needed) for x in step.writes}
    return recipes


def _spelled(word: Any, buffers: list[Buffer]) -> Any:
    if isinstance(word, Computed):
        writer = FormulaWriter()
        return writer.finish(term_for(word, writer)).bound()(())
    return word.key if isinstance(word, Library) else buffers.index(word) if isinstance(word, Buffer) else word
