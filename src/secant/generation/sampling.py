"""Choosing the next token from its logits, with transformers' rules in transformers' order.

The vocabulary is never sorted. Top-p draws by rejection instead, as FlashInfer does, which gives the same distribution.
"""

import math
import random
from collections.abc import Sequence

import numpy as np

from secant.base.errors import ArgumentError, NonFiniteError
from secant.generation.settings import Settings

BLOCK = 256  # tokens whose weights are summed at once
EXTREME = 1e30  # a factor beyond this would be 0 or infinite in float32


class Sampler:
    """For one sequence, whose prompt is `tokens`."""

    def __init__(self, settings: Settings, tokens: Sequence[int], seed: int) -> None:
        self._settings, self._random = settings, random.Random(seed)
        self._prompt_length, self._fewest = len(tokens), settings.fewest_tokens(len(tokens))

    def choose(self, logits: np.ndarray, tokens: Sequence[int]) -> int:
        """`tokens` are all that the sequence has so far, and `logits` are the float32 ones that follow them."""
        best = int(logits.argmax())  # or the first NaN
        if not math.isfinite(logits[best]):
            raise NonFiniteError(
                f"the model's logits after {len(tokens):,} tokens hold {logits[best]}. Its weights may be damaged, or "
                "training may have diverged."
            )
        settings, banned = self._settings, self._banned(tokens, len(logits))
        if not (banned or settings.temperature or settings.repetition_penalty != 1):
            return best
        with np.errstate(all="ignore"):
            logits = penalized(logits, tokens, settings.repetition_penalty)
            logits[banned] = -np.inf
            if logits[best := int(logits.argmax())] == -np.inf:
                raise ArgumentError("the model's generation config forbids every token here.")
            return draw(logits, logits[best], settings, self._random) if settings.temperature else best

    def _banned(self, tokens: Sequence[int], vocabulary: int) -> list[int]:
        settings, made = self._settings, len(tokens) - self._prompt_length
        banned = [*settings.suppress_tokens, *completing_ngrams(tokens, settings.no_repeat_ngram_size)]
        banned += settings.begin_suppress_tokens if made == 0 else ()
        banned += settings.eos_token_id if made < self._fewest else ()
        return [token for token in banned if 0 <= token < vocabulary]


def penalized(logits: np.ndarray, tokens: Sequence[int], penalty: float) -> np.ndarray:
    """A copy in which each token that has occurred, however often, is less likely."""
    logits = logits.copy()
    if penalty != 1:
        seen = np.asarray(tokens)
        own = logits[seen]
        logits[seen] = np.nan_to_num(np.where(own < 0, own * penalty, own / penalty), neginf=-np.inf)
    return logits


def completing_ngrams(tokens: Sequence[int], size: int) -> list[int]:
    """The tokens that would repeat an n-gram of this size."""
    if not 0 < size <= len(tokens):
        return []
    ngrams = np.lib.stride_tricks.sliding_window_view(np.asarray(tokens), size)
    return ngrams[(ngrams[:, :-1] == ngrams[-1, 1:]).all(axis=1), -1].tolist()


def draw(logits: np.ndarray, peak: float, settings: Settings, source: random.Random) -> int:
    """A token by temperature, top-k, top-p and min-p. It overwrites the logits, of which `peak` is the largest."""
    tokens = top_k(logits, settings.top_k) if 0 < settings.top_k < len(logits) else None
    weights = logits if tokens is None else logits[tokens]
    weights -= peak
    weights *= min(max(1 / settings.temperature, 1 / EXTREME), EXTREME)
    np.exp(weights, out=weights)  # the likeliest token weighs 1
    budget = settings.top_p * weights.sum() if settings.top_p < 1 else math.inf

    def narrow(is_kept: np.ndarray) -> None:
        nonlocal tokens, weights
        kept = np.flatnonzero(is_kept)
        tokens, weights = kept if tokens is None else tokens[kept], weights[kept]

    if settings.min_p:
        narrow(weights >= settings.min_p)
    while True:
        place = _weighted_choice(weights, source)
        token = place if tokens is None else int(tokens[place])
        if budget == math.inf:
            return token
        # A token is in the nucleus if those ahead of it weigh less than the budget. If not, only those can be.
        is_ahead = weights > weights[place]
        is_ahead[:place] |= weights[:place] == weights[place]
        narrow(is_ahead)
        if not len(weights) or weights.sum() < budget:
            return token


def top_k(logits: np.ndarray, k: int) -> np.ndarray:
    """The tokens whose logits are at least the k-th largest, in their own order."""
    groups = 8 * max(k, 128)
    # The k-th largest of the groups' maxima is a bound, and leaves few tokens to select from.
    rows = len(logits) // groups
    maxima = logits[: rows * groups].reshape(rows, groups).max(axis=0) if rows > 1 else logits
    tokens = np.flatnonzero(logits >= np.partition(maxima, -k)[-k])
    return tokens[logits[tokens] >= np.partition(logits[tokens], -k)[-k]]


def _weighted_choice(weights: np.ndarray, source: random.Random) -> int:
    """First a block and then a place in it, since a running sum over the whole vocabulary is not vectorized."""
    start = 0
    if len(weights) > 4 * BLOCK:
        start = BLOCK * _weighted_choice(np.add.reduceat(weights, np.arange(0, len(weights), BLOCK)), source)
        weights = weights[start : start + BLOCK]
    sums = weights.cumsum(dtype=np.float64)
    return start + int(sums.searchsorted((1 - source.random()) * sums[-1]))  # above 0, so never a weight of 0
