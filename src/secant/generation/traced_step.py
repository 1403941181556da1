"""A Step that is traced for any sizes, with a cache that has room to spare and is written in place.

`jit` would test every attribute of every layer for each token, and could not keep its traces on disk. Here the model
is tested once for each call, and a trace is found by a fingerprint of the model's structure.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from secant.base.caching import Cache, collector_paused
from secant.base.config import config
from secant.base.dtypes import float32, int64
from secant.base.sizes import Shape, Size, hints
from secant.core import compile_cache
from secant.core.value import ArrayType, Concrete
from secant.generation.kv_cache import KvCache
from secant.generation.step import CHUNK, Step
from secant.tensor import Tensor, wrap
from secant.transforms.call_arguments import Arguments
from secant.transforms.recording import Recording, record

SPARE_ROWS = 128  # a cache grows by this or by a quarter, whichever is more
# Kernels are tuned to the sizes that are traced, so those are typical ones, and not those of the first prompt.
TYPICAL_ROWS, TYPICAL_CAPACITY = 4, 4 * CHUNK

# From the ids, each row's start and whole length, and the cache that it writes, to the logits after the last ids
StepFunction: TypeAlias = Callable[[Tensor, Tensor, Tensor, Sequence[Tensor]], Tensor]


class TracedStep(Step):
    def __init__(self, weights: Sequence[Tensor], fingerprint: str | None) -> None:
        """Without a fingerprint, the traces are not kept on disk."""
        super().__init__(weights)
        self._fingerprint, self._traces = fingerprint, Cache[list[Recording]](8)

    @abstractmethod
    def _function(self) -> StepFunction: ...

    def capacity_for(self, length: int) -> int:
        return length + max(SPARE_ROWS, length // 4)

    def rewind(self, cache: KvCache, kept: int, length: int) -> None:
        del cache.tokens[0][kept:]
        if not length < cache.capacity <= 2 * self.capacity_for(length):
            cache.rebuild([0], self.capacity_for(length))

    def run(self, ids: np.ndarray, cache: KvCache, lengths: Sequence[int]) -> np.ndarray:
        starts, (rows, width) = cache.lengths, ids.shape
        if max(starts) + width > cache.capacity:
            cache.rebuild(range(rows), self.capacity_for(max(lengths)))
        varying = ids, np.array(starts, int64), np.array(lengths, int64)
        if ids.shape not in cache.bound_steps:
            cache.bound_steps.clear()  # else they would share the tensors' memory, which would then be copied
            arguments = Arguments((*varying, *cache.tensors))
            recording, sizes = self._trace_for(arguments.shapes)
            cache.bound_steps[ids.shape] = recording.bound(arguments, hints(sizes), len(varying))
        return cache.bound_steps[ids.shape](*varying)[0]

    def _trace_for(self, shapes: Sequence[Shape]) -> tuple[Recording, tuple[Size, ...]]:
        rows, width = hints(shapes[0])
        typical = TYPICAL_ROWS if rows > 1 else 1, CHUNK if width > 1 else 1, TYPICAL_CAPACITY
        traces = self._traces.get((typical, config.default_float), lambda: [self._stored_trace(*typical)])
        for trace in traces:
            if type(sizes := trace.sizes_for(shapes)) is tuple:
                return trace, sizes
        traces.append(trace := self._stored_trace(rows, width, int(shapes[-1][-2])))  # the step branches on a size
        return trace, trace.sizes_for(shapes)

    def _stored_trace(self, *sizes: int) -> Recording:
        def make() -> tuple[Recording, str | None]:
            recording = self._trace(*sizes)
            return recording, compile_cache.fingerprint_of(recording.graph)

        key = self._fingerprint and compile_cache.fingerprint((self._fingerprint, sizes))
        with collector_paused():
            recording, fingerprint = compile_cache.cached(key, make, self.weights)
        compile_cache.keep_fingerprint(recording.graph, fingerprint)
        return recording

    def _trace(self, rows: int, width: int, capacity: int) -> Recording:
        types = [ArrayType(shape, int64) for shape in ((rows, width), (rows,), (rows,))]
        types += [ArrayType((rows, shape[1], capacity, shape[3]), dtype) for shape, dtype in self.layout.types]
        dynamic: list[list[str | None]] = [["rows", "tokens"], ["rows"], ["rows"]]
        dynamic += [["rows", None, "capacity", None]] * len(self.layout.types)
        placeholders = tuple(wrap(Concrete(type, None, self.layout.device)) for type in types)
        step = self._function()
        recording = replace(
            record(lambda x: step(x[0], x[1], x[2], x[3:]), Arguments(placeholders), dynamic), guards=None
        )
        for var in recording.graph.inputs:  # an invariant float32 matrix would be prepacked, and so held twice
            var.invariant &= var.dtype != float32 or var.ndim != 2
        return recording
