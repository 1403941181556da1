"""Step: what generation needs of a model, whether it is a Decoder or a file's graph."""

import operator
import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from secant.generation.kv_cache import KvCache, Layout
from secant.nn.module import Module
from secant.tensor import Tensor

CHUNK = 512  # tokens of a prompt in one call, which bounds the memory of the activations

_value_of = operator.attrgetter("_value")


class LengthScaling(NamedTuple):
    """Rotary frequencies that depend on the length of the whole sequence, once it is above `short_length`."""

    short_length: float = float("inf")
    is_gradual: bool = False  # they change with every further token, and not just once
    recomputes: bool = False  # the cache is computed again when a sequence grows past `short_length`

    def regime(self, length: int) -> int:
        """Sequences of the same regime have the same frequencies."""
        return 0 if length <= self.short_length else length if self.is_gradual else 1


class Spare(NamedTuple):
    """The cache of one sequence, left by a call for the next."""

    cache: KvCache
    regime: int
    weights: "WeightValues"


class Step(ABC):
    """It outlives a call, and must not refer to its model, which it would keep alive."""

    layout: Layout
    vocabulary: int | None
    context: int | None  # the most tokens that a sequence may have
    scaling: LengthScaling
    takes_padding = False  # whether a row of ids may go on past the length of its sequence
    may_be_kept = True  # whether `is_current` sees every change to the model

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self.weights = weights
        self.spare: dict[None, Spare] = {}  # whoever pops its one entry owns that

    @abstractmethod
    def is_current(self, lm: Module) -> bool:
        """Whether the model still has the layers, weights and adapters that this was made for."""

    def is_still_current(self, lm: Module) -> bool:
        """The same between the tokens of a stream, where it must be quick."""
        return self.is_current(lm)

    @abstractmethod
    def capacity_for(self, length: int) -> int:
        """Of a new cache whose longest sequence has this length."""

    @abstractmethod
    def rewind(self, cache: KvCache, kept: int, length: int) -> None:
        """Prepare a cache of one sequence for a prompt of this length. It keeps `kept` tokens at most."""

    def chunk(self, start: int, length: int) -> int:
        """How many tokens, from `start` on, to pass in one call, for a prompt of this length."""
        return CHUNK

    @abstractmethod
    def run(self, ids: np.ndarray, cache: KvCache, lengths: Sequence[int]) -> np.ndarray:
        """Add ids (rows, tokens) to the cache's tensors, and give the logits after the last: (rows, vocabulary).

        `lengths` are those of the whole sequences, of which a chunk is only a part.
        """


class WeightValues:
    """Tells whether any weight has been written since. When an old value dies, the spare cache goes with it."""

    def __init__(self, step: Step) -> None:
        # The spare cache refers to this, and a cycle would keep all the weights in memory after their model has gone.
        self._weights, owner = step.weights, weakref.ref(step)

        def drop_spare(_: object) -> None:
            if (alive := owner()) is not None:
                alive.spare.clear()

        self._values = [weakref.ref(weight._value, drop_spare) for weight in step.weights]

    def are_current(self) -> bool:
        return all(map(operator.is_, map(operator.call, self._values), map(_value_of, self._weights)))
