"""Dictionaries that forget dead objects without running Python code.

Python ignores an exception in a finalizer, so a Ctrl-C that is handled there is lost. The weak dictionaries of the
standard library remove their entries in Python functions. Here the callback is `dict.pop` itself.
"""

import weakref
from collections.abc import Hashable
from functools import partial
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")


class WeakValues(Generic[Item]):
    """An entry lasts while something else holds its value."""

    def __init__(self) -> None:
        self._refs: dict[Hashable, weakref.ref[Item]] = {}

    def get(self, key: Hashable) -> Item | None:
        ref = self._refs.get(key)
        return ref() if ref else None

    def __setitem__(self, key: Hashable, value: Item) -> None:
        self._refs[key] = weakref.ref(value, partial(self._refs.pop, key))

    def values(self) -> list[Item]:
        return [value for ref in self._refs.copy().values() if (value := ref()) is not None]

    def discard(self, key: Hashable) -> None:
        self._refs.pop(key, None)


class WeakKeys(Generic[Item]):
    """An entry lasts while something else holds its key, which is found by identity."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[Item, weakref.ref[Any]]] = {}

    def get(self, key: object) -> Item | None:
        entry = self._entries.get(id(key))
        return entry[0] if entry else None

    def __setitem__(self, key: object, value: Item) -> None:
        self._entries[id(key)] = value, weakref.ref(key, partial(self._entries.pop, id(key)))

    def discard(self, key: object) -> None:
        self._entries.pop(id(key), None)
