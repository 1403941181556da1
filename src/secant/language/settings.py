"""Reading a transformers-style config, whose values come from a file and may be anything."""

import math
from collections.abc import Collection, Mapping
from typing import NoReturn

from secant.base.errors import ModelError, UnsupportedError, some

LARGEST_COUNT = 2**31 - 1


class Settings:
    """Each method returns a setting of one type, or raises an error that names it. A null counts as left out."""

    def __init__(self, values: Mapping[str, object], label: str) -> None:
        self.values, self.label = values, label

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def count(self, key: str, default: int | None = None, least: int = 1, most: int = LARGEST_COUNT) -> int:
        value = self._get(key, default)
        if type(value) is not int or not least <= value <= most:
            self.reject(key, f"a whole number from {least} to {most:,}")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        value = self._get(key, default)
        if isinstance(value, bool) or not isinstance(value, int | float) or not 1e-30 < value < 1e30:
            self.reject(key, "a positive number")
        return float(value)

    def optional_number(self, key: str) -> float | None:
        return self.number(key) if self.values.get(key) else None

    def flag(self, key: str, default: bool = False) -> bool:
        value = self._get(key, default)
        if value not in (True, False):
            self.reject(key, "true or false")
        return bool(value)

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        value = self._get(key, default)
        if not isinstance(value, str) or value not in choices:
            self.refuse(key, f"It has {', '.join(choices)}")
        return value

    def items(self, key: str, length: int | None = None) -> list[object]:
        value = self._get(key, [])
        if not isinstance(value, list | tuple) or length not in (None, len(value)):
            self.reject(key, "a list" if length is None else f"a list of {length}")
        return list(value)

    def numbers(self, key: str, length: int) -> tuple[float, ...]:
        return tuple(Settings({key: item}, self.label).number(key, math.nan) for item in self.items(key, length))

    def section(self, key: str) -> dict[str, object]:
        value = self._get(key, {})
        if not isinstance(value, Mapping):
            self.reject(key, "an object")
        return dict(value)

    def allow_only(self, keys: Collection[str], what: str) -> None:
        if unknown := [key for key in self.values if key not in keys and key in self]:
            raise UnsupportedError(f"{self.label} gives {what} {some(unknown)}, which secant does not know.")

    def reject(self, key: str, expected: str) -> NoReturn:
        raise ModelError(f"{self.label}: {key} must be {expected}, not {self.values.get(key)!r:.80}.")

    def refuse(self, key: str, advice: str) -> NoReturn:
        raise UnsupportedError(
            f"{self.label} has {key}={self.values.get(key)!r:.80}, which secant does not run. {advice}."
        )

    def _get(self, key: str, default: object) -> object:
        return self.values[key] if key in self else default
