"""Batch: sequences that advance together, and the KV cache that they own meanwhile."""

from collections.abc import Mapping, Sequence

import numpy as np

from secant.base.dtypes import float32, int64
from secant.generation.kv_cache import KvCache
from secant.generation.step import CHUNK, Spare, Step, WeightValues

# Dropping rows copies the cache, so finished ones stay until they are this share of all.
MOST_FINISHED = 1 / 8
# A call of the model costs as much as about 16 tokens of a prompt, so short prompts are quicker together. That takes a
# program of its own, which is not worth compiling for a few.
LONGEST_GROUPED, MOST_PADDING, FEWEST_GROUPED = 64, 16, 6
MOST_GROUP_POSITIONS = 8 * CHUNK  # in a group's cache, which exists beside the batch's for a moment


class Batch:
    """Its sequences are known by number. `logits` holds, for each that goes on, those that follow its last token.

    Long prompts are run one by one, so that no padding is computed and each reuses what it shares with the one before.
    Short ones are run in groups of similar length, after the beginning that all have in common.
    """

    def __init__(self, step: Step, prompts: Mapping[int, Sequence[int]]) -> None:
        self._step, self._weights = step, WeightValues(step)
        self._regimes = {number: step.scaling.regime(len(prompt)) for number, prompt in prompts.items()}
        self._rows: list[int] = []  # the sequence in each row of the cache
        self.logits: dict[int, np.ndarray] = {}
        spare, layout = step.spare.pop(None, None), step.layout
        self._cache = single = spare.cache if spare else KvCache.empty(layout)
        regime = spare.regime if spare and spare.weights.are_current() else None
        capacity = step.capacity_for(max(map(len, prompts.values())))
        arrays = [layout.zeros(type, len(prompts), capacity) for type in layout.types if len(prompts) > 1]

        def prefill(tokens: Sequence[int], own_regime: int) -> np.ndarray:
            nonlocal regime
            shared, regime = _shared_length(single.tokens[0], tokens) if regime == own_regime else 0, own_regime
            return self._prefill(tokens, shared)

        def add(number: int, logits: np.ndarray, cache: KvCache, row: int) -> None:
            cache.copy_into(arrays, row, len(self._rows))
            self.logits[number] = logits
            self._rows.append(number)

        plain = {number: x for number, x in prompts.items() if step.takes_padding and not self._regimes[number]}
        beginning, groups = _grouped(plain, step.chunk(0, CHUNK))
        if beginning:
            prefill(beginning, 0)
        for group in groups:
            cache, logits = self._prefill_together([prompts[number] for number in group], len(beginning))
            for row, number in enumerate(group):
                add(number, logits[row], cache, row)
        for number, prompt in prompts.items():
            if number not in self.logits:
                add(number, prefill(prompt, self._regimes[number]), single, 0)
        if len(prompts) > 1:
            self._cache = KvCache(layout, [list(prompts[number]) for number in self._rows], arrays)

    def _prefill_together(self, prompts: Sequence[Sequence[int]], shared: int) -> tuple[KvCache, np.ndarray]:
        """Their cache and their logits. The first `shared` tokens of each are those of the single sequence's cache."""
        layout, lengths = self._step.layout, list(map(len, prompts))
        arrays = [layout.zeros(type, len(prompts), max(lengths) + 1) for type in layout.types]
        ids = np.zeros((len(prompts), max(lengths) - shared), int64)
        for row, prompt in enumerate(prompts):
            ids[row, : len(prompt) - shared] = prompt[shared:]
            if shared:
                self._cache.copy_into(arrays, 0, row)
        cache = KvCache(layout, [list(prompt[:shared]) for prompt in prompts], arrays)
        logits = self._step.run(ids, cache, lengths)
        cache.tokens = list(map(list, prompts))
        return cache, logits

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


def _grouped(prompts: Mapping[int, Sequence[int]], chunk: int) -> tuple[Sequence[int], list[list[int]]]:
    """The beginning that the prompts share, and the numbers of those that are short after it, in groups."""
    if len(prompts) < FEWEST_GROUPED:
        return (), []
    numbers = sorted(prompts, key=lambda number: len(prompts[number]))
    first = prompts[numbers[0]][:-1]  # the last token gives the logits
    shared = min(_shared_length(first, prompt) for prompt in prompts.values())
    short = [number for number in numbers if len(prompts[number]) - shared <= LONGEST_GROUPED]
    if len(short) < FEWEST_GROUPED:
        return (), []
    groups = [short[:1]]
    for number in short[1:]:
        rows, length = len(groups[-1]) + 1, len(prompts[number])
        is_full = rows * (length - shared) > chunk or rows * length > MOST_GROUP_POSITIONS
        if is_full or length - len(prompts[groups[-1][0]]) > MOST_PADDING:
            groups.append([])
        groups[-1].append(number)
    return first[:shared], groups


def _shared_length(cached: Sequence[int], prompt: Sequence[int]) -> int:
    return next((place for place, (a, b) in enumerate(zip(cached, prompt)) if a != b), min(len(cached), len(prompt)))
