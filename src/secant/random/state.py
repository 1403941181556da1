"""A generator's state: one uint64 in a cell, which every draw reads and raises by one.

As a cell it is an input and an output of a compiled program, loops carry it, and `checkpoint` replays it.
"""

import threading
from typing import Any

from secant.base import system
from secant.base.dtypes import INTEGERS, uint64
from secant.base.errors import ArgumentError, DTypeError, TraceError
from secant.base.weak import WeakValues
from secant.core.backend import to_host
from secant.core.cells import Cell
from secant.core.rng_counter import Counter, entropy, holding_rng_counters, word
from secant.core.tracing import this_thread
from secant.core.value import Concrete, Value
from secant.interpreters.staging import known_elements
from secant.ops._support.arguments import as_int
from secant.tensor import Tensor, wrap

# 2⁶⁴ over the golden ratio. Its multiples are as far apart as can be, so the sequences of nearby seeds do not meet.
SEED_SPACING = 0x9E3779B97F4A7C15

_unseeded: "WeakValues[State]" = WeakValues()
_drawing = threading.RLock()


def _first_state(seed: Any) -> Value:
    if seed is None:
        if this_thread.staging is not None:
            raise TraceError(
                "without a seed, entropy would be read once while tracing, and every call would repeat the same "
                "numbers. Make the generator outside the function, or pass a seed."
            )
        return entropy()
    if this_thread.staging is not None:
        this_thread.staging.scope.is_seeded = True
    if isinstance(seed, Tensor) and known_elements(seed.value) is None:
        if seed.ndim or seed.dtype not in INTEGERS:
            raise DTypeError(f"seed must be a single integer, not {seed.value.type}.")
        return seed.value.astype(uint64) * word(SEED_SPACING)
    number = as_int(seed, "seed")
    if not 0 <= number < 2**64:
        raise ArgumentError(f"seed must be from 0 to 2**64 - 1, not {number}. Pass seed % 2**64.")
    return word(number * SEED_SPACING)


class State:
    def __init__(self, seed: Any) -> None:
        first = _first_state(seed)
        # One that is made inside a trace belongs to it, and starts afresh on each call, as it would in Python.
        is_plain = this_thread.staging is None and isinstance(first, Concrete)
        self._counter: Cell = Counter(first) if is_plain else wrap(first)
        if seed is None:
            _unseeded[id(self)] = self

    def reset(self, seed: Any) -> None:
        self.set(_first_state(seed))
        if seed is None:
            _unseeded[id(self)] = self
        else:
            _unseeded.discard(id(self))

    @holding_rng_counters
    def set(self, state: Value) -> None:
        self._claim(take_over=True).value = state

    def advance(self) -> Value:
        """The state for one draw. No other draw gets it."""
        with _drawing:  # so that eager draws on several threads never clash
            return self._advance()

    @holding_rng_counters
    def _advance(self) -> Value:
        cell = self._claim()
        state = cell.value
        cell.value = word(to_host(state).item() + 1) if isinstance(state, Concrete) else state + word(1)
        return state

    def _claim(self, take_over: bool = False) -> Cell:
        return self._counter.claim(take_over) if isinstance(self._counter, Counter) else self._counter

    def __int__(self) -> int:
        return int(wrap(self._claim().value))

    def __getstate__(self) -> dict[str, int]:
        return {"word": int(self)}

    def __setstate__(self, saved: dict[str, int]) -> None:
        self._counter = Counter(word(saved["word"]))


def _after_fork() -> None:
    """Workers that nobody seeded must not all draw the same numbers."""
    global _drawing
    _drawing = threading.RLock()
    for state in _unseeded.values():
        state.set(entropy())


system.at_fork(after_in_child=_after_fork)
