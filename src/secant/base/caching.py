"""The bounded cache that holds traces, programs and machine code, and the lock under which they are made."""

import gc
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from secant.base import system
from secant.base.weak import WeakValues

Entry = TypeVar("Entry")

# One lock for all compilation: callers on many threads compile once, and a fork never copies work half done.
compiling = threading.RLock()
system.at_fork(before=compiling.acquire, after_in_parent=compiling.release)
system.at_fork(after_in_child=lambda: compiling._at_fork_reinit())  # type: ignore[attr-defined]


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which would take a third of the time of allocation-heavy work such as importing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Cache(Generic[Entry]):
    """An LRU cache. A hit takes no lock."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[Hashable, Entry] = OrderedDict()

    def get(self, key: Hashable, make: Callable[..., Entry], *arguments: Any) -> Entry:
        entry = self._entries.get(key)
        if entry is not None:
            try:  # noqa: SIM105  (suppress would double the time)
                self._entries.move_to_end(key)
            except KeyError:  # another thread has just dropped it
                pass
            return entry
        with compiling:
            entry = self._entries.get(key)
            if entry is None:
                entry = self._entries[key] = make(*arguments)
                _filled[id(self)] = self
                if len(self._entries) > self._capacity:
                    self._entries.popitem(last=False)
            return entry

    def find(self, key: Hashable) -> Entry | None:
        return self._entries.get(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self._capacity,)

    def __len__(self) -> int:
        return len(self._entries)


_filled: WeakValues[Cache[Any]] = WeakValues()


def empty_all() -> None:
    """Empty every Cache, so that whatever was traced, derived or compiled is made afresh when it is next needed."""
    with compiling:
        for cache in _filled.values():
            cache._entries.clear()
