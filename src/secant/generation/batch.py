"""Batch: sequences that advance together, and the KV cache that they own meanwhile."""

from collections.abc import Mapping, Sequence

import numpy as np

from secant.base.dtypes import float32, int64
from secant.generation.kv_cache import KvCache
from secant.generation.step import Spare, Step, WeightValues

# Dropping rows copies the cache, so finished ones stay until they are this share of all.
MOST_FINISHED = 1 / 8


class Batch:
    """Its sequences are known by number. `logits` holds, for each that goes on, those that follow its last token.

    Prompts are run one by one, so that no padding is computed and each reuses what it shares with the one before.
    """

    def __init__(self, step: Step, prompts: Mapping[int, Sequence[int]]) -> None:
        self._step, self._weights = step, WeightValues(step)
        self._rows = list(prompts)  # the sequence in each row of the cache
        self._regimes = {number: step.scaling.regime(len(prompt)) for number, prompt in prompts.items()}
        self.logits: dict[int, np.ndarray] = {}
        spare, layout = step.spare.pop(None, None), step.layout
        self._cache = single = spare.cache if spare else KvCache.empty(layout)
        regime = spare.regime if spare and spare.weights.are_current() else None
        capacity = step.capacity_for(max(map(len, prompts.values())))
        arrays = [layout.zeros(type, len(prompts), capacity) for type in layout.types if len(prompts) > 1]
        for row, (number, prompt) in enumerate(prompts.items()):
            shared = _shared_length(single.tokens[0], prompt) if regime == self._regimes[number] else 0
            self.logits[number], regime = self._prefill(prompt, shared), self._regimes[number]
            if len(prompts) > 1:
                single.copy_into(arrays, row)
        if len(prompts) > 1:
            self._cache = KvCache(layout, list(map(list, prompts.values())), arrays)

    def _prefill(self, prompt: Sequence[int], shared: int) -> np.ndarray:
        self._step.rewind(self._cache, min(shared, len(prompt) - 1), len(prompt))  # the last token gives the logits
        while True:
            start = self._cache.lengths[0]
            logits = self._run([prompt[start : start + self._step.chunk(start, len(prompt))]], [len(prompt)])
            if self._cache.lengths[0] == len(prompt):
                return logits[0]

    def _run(self, ids: Sequence[Sequence[int]], lengths: Sequence[int]) -> np.ndarray:
        logits = self._step.run(np.array(ids, int64), self._cache, lengths)
        for tokens, new in zip(self._cache.tokens, ids):
            tokens += new
        return logits.astype(float32, copy=False)

    def is_stale(self, sequences: Mapping[int, Sequence[int]]) -> bool:
        """Whether the cache must be computed again, since a sequence has grown into other rotary frequencies."""
        scaling = self._step.scaling
        if not scaling.recomputes:
            return False
        return any(len(sequences.get(number, ())) == scaling.short_length + 1 for number in self._rows)

    def has_current_weights(self) -> bool:
        return self._weights.are_current()

    def advance(self, sequences: Mapping[int, Sequence[int]]) -> None:
        """Each of `sequences` has gained a token. One of this batch's that is not among them has finished."""
        cache = self._cache
        live = [row for row, number in enumerate(self._rows) if number in sequences]
        if len(live) <= (1 - MOST_FINISHED) * len(self._rows) or self._has_full_row():
            cache.rebuild(live, self._step.capacity_for(max(len(cache.tokens[row]) for row in live)))
            self._rows = [self._rows[row] for row in live]
        ids = [sequences[number][-1:] if number in sequences else [0] for number in self._rows]
        self.logits = dict(zip(self._rows, self._run(ids, [length + 1 for length in cache.lengths])))

    def _has_full_row(self) -> bool:
        return self._step.context in self._cache.lengths

    def release(self) -> None:
        """Leave the cache to the next call, if it has one sequence whose keys are those that a prompt would give."""
        regime = self._regimes[self._rows[0]]
        is_uniform = len(self._rows) == 1 and regime == self._step.scaling.regime(self._cache.lengths[0])
        self._cache.bound_steps.clear()
        if is_uniform and self.has_current_weights():
            self._step.spare[None] = Spare(self._cache, regime, self._weights)


def _shared_length(cached: Sequence[int], prompt: Sequence[int]) -> int:
    return next((place for place, (a, b) in enumerate(zip(cached, prompt)) if a != b), min(len(cached), len(prompt)))
