"""The counter of a random generator, from which no two threads draw the same numbers.

A transform or a compiled call reads the counter when it starts and writes it when it ends. Another thread cannot wait
for that, since the first may be waiting for it. So a thread that finds the counter in use draws from a fresh random
state until its own call ends. Without such a clash, the numbers are those of plain counting.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from secant.base import system
from secant.base.dtypes import uint64
from secant.core.backend import deferred
from secant.core.cells import Cell
from secant.core.tracing import this_thread
from secant.core.value import ArrayType, Concrete, Value

P = ParamSpec("P")
R = TypeVar("R")
Item = TypeVar("Item")

_WORD = ArrayType((), uint64)

# For each thread that is inside a call: the cell that the call counts in, for each counter that it has used.
_claims: dict[int, dict["Counter", Cell]] = {}


def holding_rng_counters(function: Callable[P, R]) -> Callable[P, R]:
    """The counters that the function uses are in use until it returns or raises. It must cover their last write."""

    @functools.wraps(function)
    def holding(*arguments: P.args, **keywords: P.kwargs) -> R:
        thread = threading.get_ident()
        if thread in _claims:
            return function(*arguments, **keywords)
        try:
            _claims[thread] = {}
            return function(*arguments, **keywords)
        finally:
            del _claims[thread]

    return holding


class Counter(Cell):
    """What a trace records. A call counts in the ordinary cell that `claim` gives."""

    is_host_state = True

    def __init__(self, first: Value) -> None:
        self._current = _host_cell(first)

    @property
    def _value(self) -> Value:  # type: ignore[override]
        return self._current._value

    def claim(self, take_over: bool = False) -> Cell:
        """With `take_over`, for a new seed, it is the other thread's write that is dropped in a clash."""
        own = _claims.get(threading.get_ident())
        if this_thread.staging is not None or own is None:
            return self
        if self not in own or (take_over and own[self] is not self._current):
            own[self] = cell = self._current  # before looking, so that two threads cannot both find it free
            if any(other is not own and other.get(self) is cell for other in list(_claims.values())):
                own[self] = _host_cell(entropy())
                if take_over:
                    self._current = own[self]
        return own[self]

    def advance_if_free(self, draws: int) -> Value | None:
        """The state for so many draws outside any transform. None if a call on any thread may be using the counter."""
        cell = self._current
        state: Any = cell._value
        following = word(state.buffer.item() + draws)
        if deferred.settle or _claims or cell._value is not state:  # no call parts this test from the write
            return None
        cell._value = following
        return state


def with_claimed_counters(cells: Iterable[Item]) -> list[Item | Cell]:
    return [cell.claim() if isinstance(cell, Counter) else cell for cell in cells]


def word(number: int) -> Concrete:
    return Concrete(_WORD, np.array(number % 2**64, uint64), None)


def entropy() -> Concrete:
    return word(int.from_bytes(os.urandom(8)))


def _host_cell(value: Value) -> Cell:
    cell = Cell()
    cell._value, cell.is_host_state = value, True
    return cell


def _forget_other_threads() -> None:
    for thread in _claims.keys() - {threading.get_ident()}:
        del _claims[thread]


system.at_fork(after_in_child=_forget_other_threads)
