"""The schedule that fills a program's prepacked weights, which `compiler/prepacking.py` caches."""

import functools
import itertools
import operator
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from secant.backends.cpu.runtime.allocator import allocator_for, in_small_pages
from secant.backends.cpu.runtime.entry_point import entry_point
from secant.backends.cpu.runtime.launch import Computed, Launch, term_for
from secant.backends.cpu.runtime.linker import Library
from secant.backends.cpu.runtime.schedule import Place, Schedule, words_of
from secant.backends.cpu.runtime.unpacking import Unpack
from secant.backends.llvm.targets import Target
from secant.base.dtypes import uint8
from secant.base.formulas import FormulaWriter
from secant.base.sizes import Scope, hint, hints, rounded_up
from secant.compiler.buffer_partition import BufferPartition
from secant.compiler.memory import ALIGNMENT
from secant.compiler.prepacking import Prepacked, PrepackedWeights
from secant.compiler.views import Buffer
from secant.core.ownership import owns_its_memory
from secant.core.released import release, unpacked
from secant.core.value import ArrayType, Concrete, from_host

LEAST_RELEASED = 48 << 20  # bytes, of a program's weights. A smaller model keeps them, ready to be read
BATCH_BYTES = 16 << 20  # of weights that are packed before they are released

_UNREAD = from_host(np.empty(0))
_buffer_of = operator.attrgetter("buffer")


class _Copy(NamedTuple):
    """A prepacked buffer that has all of a weight's numbers. Both are counted by their place."""

    weight: int
    prepacked: int
    unpack: Unpack


class Prepacking(Schedule):
    """Its arrays are the program's inputs and constants, and then the prepacked buffers that it fills.

    A large model's weights are released as they are packed, so that each is held once. That happens only the first
    time, since weights that change are being trained, and so are read again.
    """

    _is_first = True

    def __init__(
        self,
        partition: BufferPartition[Launch],
        places: Mapping[Buffer, Place],
        target: Target,
        scope: Scope,
        kept: Collection[Buffer],
    ) -> None:
        """`kept` are the buffers that a call needs even if no step reads them."""
        super().__init__(partition.prepack_steps, places, target, scope)
        self._cache = PrepackedWeights[np.ndarray](partition, lambda step: [*map(_spelled, words_of(step, target))])
        inputs = {buffer: number for number, buffer in enumerate(partition.inputs)}
        prepacked = {buffer: number for number, buffer in enumerate(partition.prepacked)}
        needed = {*kept, *(buffer for step in partition.steps for buffer in (*step.reads, *step.writes))}
        self._reads = [[inputs[x] for x in step.reads if x in inputs] for step in partition.prepack_steps]
        last_reader = {weight: number for number, weights in enumerate(self._reads) for weight in weights}
        self._only_prepacked = [weight for weight in last_reader if partition.inputs[weight] not in needed]
        self._copies = {  # by the step that makes each
            number: _Copy(weight, prepacked[step.writes[0]], step.inverse)
            for number, step in enumerate(partition.prepack_steps)
            for weight in self._reads[number]
            if step.inverse and step.writes[0] in prepacked and step.reads[0] not in needed
            if last_reader[weight] == number
        }
        if sum(hint(partition.inputs[copy.weight].nbytes) for copy in self._copies.values()) < LEAST_RELEASED:
            self._copies = {}

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_is_first": True}

    def arrays_for(self, inputs: Sequence[Concrete], constants: Sequence[np.ndarray]) -> list[np.ndarray]:
        """All that the program is given. An empty array stands for a weight that it reads only prepacked."""
        prepacked = self._cache.current(inputs)
        if prepacked is None:
            prepacked = self._cache.refresh(inputs, _arrays, functools.partial(self._run, inputs, constants))
            self._is_first = False
        read = list(inputs)
        for weight in self._only_prepacked:
            read[weight] = _UNREAD
        return [*map(_buffer_of, read), *constants, *prepacked]

    def _run(
        self,
        inputs: Sequence[Concrete],
        constants: Sequence[np.ndarray],
        steps: Collection[int],
        prepacked: Sequence[Prepacked[np.ndarray]],
    ) -> None:
        plan, others = self.plan(hints(self.scope.dynamic_dims)), [*constants, *(each.storage for each in prepacked)]
        # A pooled arena would stay, although most weights are packed only once.
        arena = (
            in_small_pages(plan.arena_bytes) if self._is_first and plan.arena_bytes > BATCH_BYTES else plan.new_arena()
        )
        places, copies = np.array(self.task_places), self._copies if self._is_first else {}
        tasks = plan.table[places]
        for batch in self._batches(inputs, sorted(steps)) if copies else [list(steps)]:
            plan.table[places] = 0
            plan.table[places[batch]] = tasks[batch]
            read = {weight for step in batch for weight in self._reads[step]}
            entry_point()(
                plan.table, arena, *(unpacked(x if i in read else _UNREAD) for i, x in enumerate(inputs)), *others
            )
            for copy in filter(None, map(copies.get, batch)):
                if _can_release(weight := inputs[copy.weight]):
                    release(weight, functools.partial(_unpacked, copy.unpack, prepacked[copy.prepacked]))

    def _batches(self, inputs: Sequence[Concrete], steps: Sequence[int]) -> Iterator[list[int]]:
        sizes = [sum(hint(inputs[i].size) * inputs[i].dtype.itemsize for i in self._reads[step]) for step in steps]
        numbered = zip(itertools.accumulate(sizes), steps)
        for _, batch in itertools.groupby(numbered, lambda pair: pair[0] // BATCH_BYTES):
            yield [step for _, step in batch]


def _can_release(weight: Concrete) -> bool:
    return type(weight) is Concrete and getattr(weight, "views", None) is None and owns_its_memory(weight)


def _unpacked(unpack: Unpack, prepacked: Prepacked[np.ndarray]) -> np.ndarray:
    """The weight holds the cache's entry, so that later programs find it too."""
    return unpack(prepacked.storage)


def _arrays(sizes: Sequence[int]) -> list[np.ndarray]:
    # Kernels stream through packed weights, so huge pages would gain nothing and delay the first result.
    starts = [0, *itertools.accumulate(rounded_up(size, ALIGNMENT) for size in sizes)]
    block = allocator_for(ArrayType((starts[-1],), uint8), in_small_pages)()
    return [block[start : start + size] for start, size in zip(starts, sizes)]


def _spelled(word: object) -> object:
    if isinstance(word, Computed):
        writer = FormulaWriter()
        return writer.finish(term_for(word, writer)).bound()(())
    return word.key if isinstance(word, Library) else word
