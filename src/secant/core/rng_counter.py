"""A counter of which no two threads get the same number, though a program or a transform holds it for a whole call.

Nobody waits for that call. Whoever finds the counter lent leaps past all that the borrower can reach, and goes on from
there. On one thread that never happens, so the numbers are those of plain counting.
"""

import functools
import os
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np

from secant.base.dtypes import uint64
from secant.core.backend import deferred, to_host
from secant.core.cells import Cell, is_held_by_frame, open_frames
from secant.core.ownership import make_exclusive
from secant.core.tracing import this_thread
from secant.core.value import Concrete, Value, from_host

P = ParamSpec("P")
R = TypeVar("R")

LEAP = 2**36  # more than one call counts

_lock = threading.Lock()


class _Reserved(threading.local):
    streams: "dict[int, Stream] | None" = None  # by id, while a transform runs on this thread


_reserved = _Reserved()


def reserving_rng_counters(transform: Callable[P, R]) -> Callable[P, R]:
    """For a transform, up to its last write. What it has reserved is free again afterwards, even if it raises."""

    @functools.wraps(transform)
    def reserving(*arguments: P.args, **keywords: P.kwargs) -> R:
        if _reserved.streams is not None:
            return transform(*arguments, **keywords)
        streams: dict[int, Stream] = {}
        try:
            _reserved.streams = streams
            return transform(*arguments, **keywords)
        finally:
            _reserved.streams = None
            for stream in streams.values():
                stream.cancel()

    return reserving


def word(number: int) -> Concrete:
    return from_host(np.array(number % 2**64, uint64))


def _following(number: Value) -> Value:
    return word(to_host(number).item() + 1) if isinstance(number, Concrete) else number + word(1)


class Stream(Cell):
    """A cell that holds one uint64."""

    is_shared = True
    _lent: Value | None = None  # it is out on loan while this is its value
    _reserved_by: int | None = None  # the thread whose transform has that loan, if no program has it
    _overtaken: frozenset[int] = frozenset()  # threads whose transform another has leapt past

    def restart(self, first: Value) -> None:
        if this_thread.staging is None:
            self.cancel()  # a new start counts, even if another thread has leapt past the old one
        with _lock:
            self._leap_if_lent()  # and no other thread's transform writes over it
            self.value = first

    def advance(self) -> Value:
        """The next number."""
        if open_frames():
            number = self.reserve()
            self.value = _following(number)
            return number
        with _lock:
            self._leap_if_lent()
            number = self.value
            self.value = _following(number)
            return number

    def reserve(self) -> Value:
        if _reserved.streams is None or this_thread.staging is not None or is_held_by_frame(self):
            return self.value
        _reserved.streams[id(self)] = self
        with _lock:
            self._leap_if_lent()
            self._lent, self._reserved_by = self._value, threading.get_ident()
            self._overtaken -= {self._reserved_by}
            return self._lent

    def release(self, end: Value) -> None:
        with _lock:
            if threading.get_ident() not in self._overtaken:
                self._leap_if_lent()  # another thread can have it only if `end` comes of a new start
                self._value = end

    def cancel(self) -> None:
        """End this thread's reservation."""
        thread = threading.get_ident()
        with _lock:
            self._overtaken -= {thread}
            if self._reserved_by == thread:
                self._lent = self._reserved_by = None

    def borrow(self, loans: dict[int, Value]) -> None:
        """Note in `loans`, by this cell's id, the number from which a program counts, in memory that it may write over.
        It is noted before it is lent, so that Ctrl-C cannot leave a loan that nobody gives back."""
        if deferred.settle:  # so that no device is waited for under the lock
            deferred.settle()
        with _lock:
            self._leap_if_lent()
            make_exclusive([self])
            loans[id(self)] = self._value
            self._lent, self._reserved_by = self._value, None

    def give_back(self, start: Value, end: Value) -> None:
        """End the loan of `start`. If another thread has leapt past it, `end` is of no use."""
        with _lock:
            if self._lent is start:
                self._lent = None
                if self._value is start:
                    self._value = end

    def _leap_if_lent(self) -> None:
        lent, thread = self._lent, self._reserved_by
        if isinstance(lent, Concrete) and lent is self._value and thread != threading.get_ident():
            self._value = word(to_host(lent).item() + LEAP)
            self._overtaken |= set() if thread is None else {thread}


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
