"""A generator's state: one uint64 in a cell, which every draw reads and raises by one.

As a cell it is an input and an output of a compiled program, loops carry it, and `checkpoint` replays it.
"""

import os
from typing import Any

import numpy as np

from secant.base.dtypes import INTEGERS, uint64
from secant.base.errors import ArgumentError, DTypeError, TraceError
from secant.base.weak import WeakValues
from secant.core.backend import to_host
from secant.core.rng_counter import Stream, word
from secant.core.tracing import this_thread
from secant.core.value import Concrete, Value
from secant.interpreters.staging import known_elements
from secant.ops._support.arguments import as_int
from secant.tensor import Tensor, host_cell, wrap

# 2⁶⁴ over the golden ratio. Its multiples are as far apart as can be, so the streams of nearby seeds do not meet.
SEED_SPACING = 0x9E3779B97F4A7C15

_unseeded: "WeakValues[State]" = WeakValues()


class _Counter(Tensor, Stream):
    pass


def _first_state(seed: Any) -> Value:
    if seed is None:
        if this_thread.staging is not None:
            raise TraceError(
                "without a seed, entropy would be read once while tracing, and every call would repeat the same "
                "numbers. Make the generator outside the function, or pass a seed."
            )
        return word(int.from_bytes(os.urandom(8)))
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
        is_plain = this_thread.staging is None
        self._cell: _Counter = (
            host_cell(to_host(first), _Counter) if is_plain and isinstance(first, Concrete) else wrap(first, _Counter)
        )
        if seed is None:
            _unseeded[id(self)] = self

    def reset(self, seed: Any) -> None:
        self._cell.restart(_first_state(seed))
        if seed is None:
            _unseeded[id(self)] = self
        else:
            _unseeded.discard(id(self))

    def advance(self) -> Value:
        """The state for one draw. No other draw gets it."""
        return self._cell.advance()

    def __getstate__(self) -> dict[str, int]:
        return {"word": int(self._cell)}

    def __setstate__(self, saved: dict[str, int]) -> None:
        self._cell = host_cell(np.array(saved["word"], uint64), _Counter)


def _after_fork() -> None:
    """Workers that nobody seeded must not all draw the same numbers."""
    for state in _unseeded.values():
        state._cell._value = word(int.from_bytes(os.urandom(8)))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
