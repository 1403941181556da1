"""The Step of a Decoder, and telling whether its layers are still those that were traced."""

import copy
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from secant import ops
from secant.core import compile_cache
from secant.core.cells import contents_of
from secant.core.value import ArrayType
from secant.generation.kv_cache import Layout
from secant.generation.step import LengthScaling
from secant.generation.traced_step import StepFunction, TracedStep
from secant.language.decoder import Decoder
from secant.nn.module import Module, edits
from secant.tensor import Tensor
from secant.transforms.slots import are_same
from secant.transforms.state_guards import StateGuards

# Attributes of a Decoder that a step does not read. So a copy of a model's file finds the same traces on disk.
NOT_TRACED = ("tokenizer", "generation_config", "training", "origin", "metadata", "gradient_checkpointing")
ACTIVATION_ELEMENTS = 2 << 20  # a wide model takes shorter chunks, so that no activation has many more than this
CHUNK_UNIT = 192  # tokens; the matmuls unpack each weight once for so many


class DecoderStep(TracedStep):
    takes_padding = True

    def __init__(self, lm: Decoder) -> None:
        members = [member for _, member in lm._walk()]
        weights = [member for member in members if isinstance(member, Tensor)]
        self._lm, self._attributes = weakref.ref(lm), _attributes(lm)
        self._adapters = [weight.adapter for weight in weights]
        structure = type(lm), self._attributes, [weight._value.type for weight in weights], self._adapters, lm.device
        super().__init__(weights, compile_cache.fingerprint(structure, weights))
        self.may_be_kept = self._fingerprint is not None  # a user's own layer may read any Python state
        self._last_edit = edits.latest
        self._modules_hold = _guard(vars(x) for x in members[1:] if isinstance(x, Module))
        containers = [x for x in members if isinstance(x, list | dict) and x is not lm.generation_config]
        self._containers_hold = _guard([*containers, *(vars(x) for x in self._adapters if x)])

        cache_type = ArrayType((1, lm.config.num_key_value_heads, 0, lm.config.head_dim), lm.cache_dtype)
        self.layout = Layout([cache_type] * 2 * len(lm.config.layers), lm.device)
        self.vocabulary, self.context = lm.config.vocab_size, lm.config.context_length
        experts = lm.config.experts
        inner = experts.per_token * experts.intermediate_size if experts else lm.config.intermediate_size
        self._widest = max(inner, lm.config.hidden_size)
        self.scaling = LengthScaling()
        for rotary in (layer.rotary for layer in lm.config.layers if layer.rotary):
            if rotary.short_length is not None:
                is_dynamic = rotary.dynamic_factor is not None
                self.scaling = LengthScaling(rotary.short_length, is_dynamic, lm.config.family.recomputes_cache)

    def chunk(self, start: int, length: int) -> int:
        fitting = max(ACTIVATION_ELEMENTS // self._widest // CHUNK_UNIT, 1) * CHUNK_UNIT
        return min(super().chunk(start, length), fitting)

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

    def _function(self) -> StepFunction:
        lm = self._in_eval_mode()

        def step(ids: Tensor, starts: Tensor, lengths: Tensor, cache: Sequence[Tensor]) -> Tensor:
            counts = ops.minimum(lengths - starts, ops.full_like(starts, ids.shape[1]))
            return lm.step(ids, starts, counts, cache, lengths)

        return step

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
