"""The schedule that fills a program's prepacked weights, which `compiler/prepacking.py` caches."""

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from secant.backends.cpu.runtime.allocator import allocator_for, in_small_pages
from secant.backends.cpu.runtime.entry_point import entry_point
from secant.backends.cpu.runtime.launch import Computed, Launch, term_for
from secant.backends.cpu.runtime.linker import Library
from secant.backends.cpu.runtime.schedule import Place, Schedule, words_of
from secant.backends.llvm.targets import Target
from secant.base.dtypes import uint8
from secant.base.formulas import FormulaWriter
from secant.base.sizes import Scope, hints, rounded_up
from secant.compiler.buffer_partition import BufferPartition
from secant.compiler.memory import ALIGNMENT
from secant.compiler.prepacking import PrepackedWeights
from secant.compiler.views import Buffer
from secant.core.value import ArrayType, Concrete


class Prepacking(Schedule):
    """Its arrays are the program's inputs and constants, and then the prepacked buffers that it fills."""

    def __init__(
        self, partition: BufferPartition[Launch], places: Mapping[Buffer, Place], target: Target, scope: Scope
    ) -> None:
        super().__init__(partition.prepack_steps, places, target, scope)
        self._cache = PrepackedWeights[np.ndarray](partition, lambda step: [*map(_spelled, words_of(step, target))])

    def arrays_for(self, inputs: Sequence[Concrete], given: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._cache.current(inputs) or self._cache.refresh(inputs, _arrays, functools.partial(self._run, given))

    def _run(self, given: Sequence[np.ndarray], steps: Collection[int], prepacked: Sequence[np.ndarray]) -> None:
        plan = self.plan(hints(self.scope.dynamic_dims))
        plan.table[[place for number, place in enumerate(self.task_places) if number not in steps]] = 0
        entry_point()(plan.table, plan.new_arena(), *given, *prepacked)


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
