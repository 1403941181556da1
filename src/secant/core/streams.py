"""A counter of which no two threads get the same number, though a compiled program holds it for a whole call.

Nobody waits for that call. Whoever finds the counter lent leaps past all that the borrower can reach, and goes on from
there. On one thread that never happens, so the numbers are those of plain counting.
"""

import os
import threading

import numpy as np

from secant.base.dtypes import uint64
from secant.core.backend import deferred, to_host
from secant.core.cells import Cell
from secant.core.ownership import make_exclusive
from secant.core.value import Concrete, Value, from_host

LEAP = 2**36  # more than one call counts

_lock = threading.Lock()


def word(number: int) -> Concrete:
    return from_host(np.array(number % 2**64, uint64))


class Stream(Cell):
    """A cell that holds one uint64."""

    _lent: Value | None = None  # it is out on loan while this is its value

    def restart(self, first: Value) -> None:
        with _lock:
            self.value = first

    def advance(self) -> Value:
        """The next number."""
        with _lock:
            self._leap_if_lent()
            number = self.value
            if isinstance(number, Concrete):
                self.value = word(to_host(number).item() + 1)
                return number
        self.value = number + word(1)  # a traced number is this thread's own
        return number

    def borrow(self) -> Value:
        """The number from which a program counts, in memory that it may write over."""
        if deferred.settle:  # so that no device is waited for under the lock
            deferred.settle()
        with _lock:
            self._leap_if_lent()
            make_exclusive([self])
            self._lent = self._value
            return self._lent

    def give_back(self, start: Value, end: Value) -> None:
        """End the loan of `start`. If another thread has leapt past it, `end` is of no use."""
        with _lock:
            if self._lent is start:
                self._lent = None
                if self._value is start:
                    self._value = end

    def _leap_if_lent(self) -> None:
        if isinstance(lent := self._lent, Concrete) and lent is self._value:
            self._value = word(to_host(lent).item() + LEAP)


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
