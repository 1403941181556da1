"""The cache of prepacked weights: buffers that follow from weights alone, such as by packing or folding.

Values are immutable, so such a buffer holds until one of its weights is another Value. One model has several programs:
for a batch of 1 and for more, for a prompt and for each next token. So that they do not each hold a packed copy of it,
a prepacked buffer is keyed by its recipe and its weights, and is shared.
"""

import itertools
import operator
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from secant.base.caching import compiling
from secant.base.disk_cache import digest
from secant.base.sizes import hint
from secant.base.weak import WeakValues
from secant.compiler.buffer_partition import BufferPartition
from secant.compiler.memory import AnyStep
from secant.compiler.views import Buffer
from secant.core.value import Concrete

Storage = TypeVar("Storage")  # a back end's memory for one buffer


class Recipe(NamedTuple):
    digest: str  # of the kernels, their arguments and the constants
    inputs: tuple[int, ...] = ()  # of the program, that go into it
    steps: frozenset[int] = frozenset()


@dataclass(eq=False)
class Prepacked(Generic[Storage]):
    storage: Storage
    nbytes: int
    weights: list[weakref.ref[Concrete]]


# (a recipe's digest, the ids of its weights) -> the buffer, for as long as a program holds it
_shared: WeakValues[Prepacked[Any]] = WeakValues()


class PrepackedWeights(Generic[Storage]):
    """One program's part of the cache.

    `describe(step)` lists the step's buffers, and things whose reprs tell its kernel, arguments and device apart.
    """

    _held: tuple[list[weakref.ref[Concrete]], list[Storage], list[Prepacked[Storage]]] | None = None

    def __init__(self, partition: BufferPartition[AnyStep], describe: Callable[[AnyStep], Sequence[object]]) -> None:
        recipes, writers = _recipes(partition, describe), defaultdict(set)
        for number, step in enumerate(partition.prepack_steps):
            for buffer in step.writes:
                writers[buffer].add(number)
        self._recipes = [recipes[buffer] for buffer in partition.prepacked]
        self._sizes = [hint(buffer.nbytes) for buffer in partition.prepacked]
        self._writers = [writers[buffer] for buffer in partition.prepacked]
        used = {number for recipe in self._recipes for number in recipe.inputs}
        self._is_used = [number in used for number in range(len(partition.inputs))]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_held": None}

    def current(self, inputs: Sequence[Concrete]) -> list[Storage] | None:
        """The buffers of the last call, if the weights are still the same."""
        held, weights = self._held, list(itertools.compress(inputs, self._is_used))
        return held[1] if held and list(map(operator.call, held[0])) == weights else None

    def refresh(
        self,
        inputs: Sequence[Concrete],
        allocate: Callable[[Sequence[int]], Sequence[Storage]],
        run: Callable[[Collection[int], Sequence[Prepacked[Storage]]], None],
    ) -> list[Storage]:
        """Find the buffers for these weights, and compute those that no other program has.

        `allocate` is given sizes in bytes. `run` is given the numbers of the steps to run, and all the buffers.
        """
        with compiling:
            candidates = (_find(recipe, inputs) for recipe in self._recipes)
            found = {number: each for number, each in enumerate(candidates) if each}
            self._held = None  # free the stale buffers first, so that their memory is reused
            missing, steps = self._missing(found)
            for number, storage in zip(missing, allocate([self._sizes[n] for n in missing]) if missing else ()):
                sources = [weakref.ref(inputs[i]) for i in self._recipes[number].inputs]
                found[number] = Prepacked(storage, self._sizes[number], sources)
            prepacked = [found[number] for number in range(len(self._recipes))]
            storages = [each.storage for each in prepacked]
            if missing:
                run(steps, prepacked)
            for number in missing:
                if not any(inputs[i].borrowed for i in self._recipes[number].inputs):
                    _shared[_key(self._recipes[number], inputs)] = found[number]
            weights = list(itertools.compress(inputs, self._is_used))
            if not any(weight.borrowed for weight in weights):
                self._held = list(map(weakref.ref, weights)), storages, prepacked
            return storages

    def _missing(self, found: Collection[int]) -> tuple[list[int], set[int]]:
        """The buffers to compute, and the steps for them. Whatever else those steps write needs new memory too, since
        its old memory is shared."""
        missing, steps = set[int](), set[int]()
        while more := [
            number
            for number, writers in enumerate(self._writers)
            if number not in missing and (number not in found or not steps.isdisjoint(writers))
        ]:
            missing.update(more)
            steps.update(*(self._recipes[number].steps for number in more))
        return sorted(missing), steps


def prepacked_bytes() -> int:
    with compiling:
        return sum(each.nbytes for each in _shared.values())


def _key(recipe: Recipe, inputs: Sequence[Concrete]) -> tuple[str | int, ...]:
    return recipe.digest, *(id(inputs[number]) for number in recipe.inputs)


def _find(recipe: Recipe, inputs: Sequence[Concrete]) -> Prepacked[Any] | None:
    found = _shared.get(_key(recipe, inputs))
    is_alive = found and all(ref() is inputs[number] for ref, number in zip(found.weights, recipe.inputs))
    return found if is_alive else None  # otherwise a weight was freed and its id reused


def _recipes(
    partition: BufferPartition[AnyStep], describe: Callable[[AnyStep], Sequence[object]]
) -> dict[Buffer, Recipe]:
    constants = partition.constants | partition.by_value
    recipes = {buffer: Recipe("input", (number,)) for number, buffer in enumerate(partition.inputs)}
    for number, step in enumerate(partition.prepack_steps):
        words = describe(step)
        buffers = list(dict.fromkeys(word for word in words if isinstance(word, Buffer)))
        for buffer in buffers:
            if buffer not in recipes:
                content = constants[buffer].tobytes() if buffer in constants else b""
                recipes[buffer] = Recipe(f"{digest(content)} {buffer.dtype} {hint(buffer.size)}")
        parts = [recipes[buffer] for buffer in buffers]
        sources = list(dict.fromkeys(source for part in parts for source in part.inputs))
        origins = [(part.digest, list(map(sources.index, part.inputs))) for part in parts]
        spelled = [buffers.index(word) if isinstance(word, Buffer) else word for word in words]
        whole = digest(repr((spelled, origins)).encode())
        needed = frozenset({number}).union(*(part.steps for part in parts))
        recipes |= {x: Recipe(f"{whole} {buffers.index(x)}", tuple(sources), needed) for x in step.writes}
    return recipes
