"""Python functions that are written at run time, for hot paths on which a loop or a further call would show."""

import functools
import itertools
from collections.abc import Callable
from typing import Any


class FunctionSource:
    """A function's lines. Objects enter as closure variables and never as text, so like functions share one code."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._objects: list[Any] = []
        self._numbers = itertools.count()

    def bind(self, item: Any) -> str:
        """A name for an object."""
        self._objects.append(item)
        return f"c{len(self._objects) - 1}"

    def variable(self) -> str:
        return f"v{next(self._numbers)}"

    def assign(self, expression: str) -> str:
        """A new variable that holds the expression's value."""
        self.add(f"{(name := self.variable())} = {expression}")
        return name

    def instance(self, kind: type, **attributes: str) -> str:
        """An object with these attributes, made without the cost of calling `__init__`."""
        name = self.assign(f"{self.bind(object.__new__)}({self.bind(kind)})")
        self._lines += [f"{name}.{attribute} = {value}" for attribute, value in attributes.items()]
        return name

    def add(self, line: str) -> None:
        self._lines.append(line)

    def function(self, *parameters: str) -> Callable[..., Any]:
        return _maker(len(self._objects), parameters, tuple(self._lines))(*self._objects)


@functools.lru_cache(maxsize=1024)
def _maker(objects: int, parameters: tuple[str, ...], lines: tuple[str, ...]) -> Callable[..., Callable[..., Any]]:
    text = f"def make({', '.join(f'c{i}' for i in range(objects))}):\n    def call({', '.join(parameters)}):\n"
    namespace: dict[str, Any] = {"__name__": __name__}
    exec(text + "".join(f"        {line}\n" for line in lines) + "    return call", namespace)
    return namespace["make"]
