"""The Step of a Decoder: its `step` method, traced for any sizes, with a cache that is written in place.

`jit` would test every attribute of every layer for each token, and could not keep its traces on disk. Here the model
is tested once for each call, and a trace is found by a fingerprint of the model's structure.
"""

import copy
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from secant import ops
from secant.base.caching import Cache, collector_paused
from secant.base.config import config
from secant.base.dtypes import float32, int64
from secant.base.sizes import Shape, Size, hints
from secant.core import compile_cache
from secant.core.cells import contents_of
from secant.core.value import ArrayType, Concrete
from secant.generation.kv_cache import KvCache, Layout
from secant.generation.step import CHUNK, LengthScaling, Step
from secant.language.decoder import Decoder
from secant.nn.module import Module, edits
from secant.tensor import Tensor, wrap
from secant.transforms.call_arguments import Arguments
from secant.transforms.recording import Recording, record
from secant.transforms.slots import are_same
from secant.transforms.state_guards import StateGuards

NOT_TRACED = ("tokenizer", "generation_config", "training")  # attributes of a Decoder
SPARE_ROWS = 128  # a cache grows by this or by a quarter, whichever is more
# Kernels are tuned to the sizes that are traced, so those are typical ones, and not those of the first prompt.
TYPICAL_ROWS, TYPICAL_CAPACITY = 4, 4 * CHUNK


class DecoderStep(Step):
    def __init__(self, lm: Decoder) -> None:
        members = [member for _, member in lm._walk()]
        super().__init__([member for member in members if isinstance(member, Tensor)])
        self._lm, self._attributes = weakref.ref(lm), _attributes(lm)
        self._adapters = [weight.adapter for weight in self.weights]
        self._last_edit = edits.latest
        self._modules_hold = _guard(vars(x) for x in members[1:] if isinstance(x, Module))
        containers = [x for x in members if isinstance(x, list | dict) and x is not lm.generation_config]
        self._containers_hold = _guard([*containers, *(vars(x) for x in self._adapters if x)])
        self._traces: Cache[list[Recording]] = Cache(8)
        types = [weight._value.type for weight in self.weights]
        structure = type(lm), self._attributes, types, self._adapters, lm.device
        self._fingerprint = compile_cache.fingerprint(structure, self.weights)
        self.may_be_kept = self._fingerprint is not None  # a user's own layer may read any Python state

        cache_type = ArrayType((1, lm.config.num_key_value_heads, 0, lm.config.head_dim), lm.cache_dtype)
        self.layout = Layout([cache_type] * 2 * len(lm.config.layers), lm.device)
        self.vocabulary, self.context = lm.config.vocab_size, lm.config.context_length
        self.scaling = LengthScaling()
        for rotary in (layer.rotary for layer in lm.config.layers if layer.rotary):
            if rotary.short_length is not None:
                is_dynamic = rotary.dynamic_factor is not None
                self.scaling = LengthScaling(rotary.short_length, is_dynamic, lm.config.family.recomputes_cache)

    def is_current(self, lm: Module) -> bool:
        return (
            are_same(contents_of(_attributes(lm)), contents_of(self._attributes))
            and are_same([weight.adapter for weight in self.weights], self._adapters)
            and self._modules_hold()
            and self._containers_hold()
        )

    def is_still_current(self, lm: Module) -> bool:
        if (latest := edits.latest) is self._last_edit:
            return self._containers_hold()
        if is_current := self.is_current(lm):
            self._last_edit = latest
        return is_current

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
        lm = self._in_eval_mode()

        def step(arguments: Sequence[Tensor]) -> Tensor:
            ids, starts, lengths, *cache = arguments
            counts = ops.full_like(starts, ids.shape[1])
            return lm.step(ids, starts, counts, cache, lengths)

        types = [ArrayType(shape, int64) for shape in ((rows, width), (rows,), (rows,))]
        types += [ArrayType((rows, shape[1], capacity, shape[3]), dtype) for shape, dtype in self.layout.types]
        dynamic: list[list[str | None]] = [["rows", "tokens"], ["rows"], ["rows"]]
        dynamic += [["rows", None, "capacity", None]] * len(self.layout.types)
        placeholders = tuple(wrap(Concrete(type, None, self.layout.device)) for type in types)
        recording = replace(record(step, Arguments(placeholders), dynamic), guards=None)
        for var in recording.graph.inputs:  # an invariant float32 matrix would be prepacked, and so held twice
            var.invariant &= var.dtype != float32 or var.ndim != 2
        return recording

    def _in_eval_mode(self) -> Decoder:
        """The model, or else a copy with the same weights, since another thread may be training it."""
        lm = self._lm()
        assert lm is not None  # the call of `generate` holds it
        if not any(module.training for module in lm.named_modules().values()):
            return lm
        return copy.deepcopy(lm, {id(shared): shared for shared in (*self.weights, lm.tokenizer)}).eval()


def _guard(containers: Iterable[list[Any] | dict[Any, Any]]) -> Callable[[], bool]:
    guards = StateGuards()
    for container in containers:
        guards.add_container(container, contents_of(container), "")
    return guards.checker()


def _attributes(lm: Module) -> dict[str, Any]:
    return {name: x for name, x in vars(lm).items() if name[0] != "_" and name not in NOT_TRACED}
