"""Slots: the places where Python keeps a value, such as a variable, an attribute or an item of a list."""

import functools
import operator
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

MISSING: Any = type("Missing", (), {"__repr__": lambda _: "MISSING"})()  # what an empty slot holds
ATOMS = (bool, int, float, complex, str, bytes, type(None), np.number, np.bool_, np.dtype, range)


@dataclass(frozen=True, eq=False)
class Slot:
    """An item of a dict or a list, or else an attribute: of a class, a closure's cell or an object with `__slots__`.
    Globals and ordinary attributes are items of their namespace."""

    holder: Any
    key: Any
    name: str = field(default="", compare=False)  # for messages

    def __hash__(self) -> int:
        return hash((id(self.holder), self.key))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Slot) and self.holder is other.holder and self.key == other.key

    @functools.cached_property
    def get(self) -> Callable[[], Any]:
        """Every jitted call reads its slots, so where it can this runs no Python code."""
        holder, key = self.holder, self.key
        if isinstance(holder, dict):
            return functools.partial(dict.get, holder, key, MISSING)
        if isinstance(holder, list):
            return lambda: holder[key] if key < len(holder) else MISSING
        if isinstance(holder, type):
            return functools.partial(vars(holder).get, key, MISSING)
        return functools.partial(getattr, holder, key, MISSING)

    def set(self, value: Any) -> None:
        """Bypasses the holder's own hooks, which have run for the value or are not meant to."""
        holder, key = self.holder, self.key
        if isinstance(holder, dict) and value is MISSING:
            holder.pop(key, None)
        elif isinstance(holder, dict) and key in holder:
            dict.__setitem__(holder, key, value)
        elif isinstance(holder, dict | list):
            holder[key] = value
        else:
            base: Any = next(kind for kind in (type, threading.local, object) if isinstance(holder, kind))
            base.__delattr__(holder, key) if value is MISSING else base.__setattr__(holder, key, value)


def is_same(first: Any, second: Any) -> bool:
    """Whether no program could tell two values apart: they are one object, or equal numbers, text or tuples of such."""
    if first is second or type(first) is not type(second):
        return first is second
    if issubclass(type(first), tuple):
        return len(first) == len(second) and all(map(is_same, first, second))
    if issubclass(type(first), float | complex | np.inexact):
        return np.asarray(first).tobytes() == np.asarray(second).tobytes()  # -0.0 is not 0.0, and NaN is NaN
    return issubclass(type(first), ATOMS) and bool(first == second)


def are_same(firsts: list[Any], seconds: list[Any]) -> bool:
    return len(firsts) == len(seconds) and (
        all(map(operator.is_, firsts, seconds))
        or all(is_same(first, second) for first, second in zip(firsts, seconds) if first is not second)
    )
