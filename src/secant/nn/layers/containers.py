"""Modules that hold other Modules."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from secant.base.errors import DTypeError, OutOfRangeError
from secant.nn.module import Module

__all__ = ["Sequential"]


class Sequential(Module):
    """Layers or functions, each called on the result of the one before. They are named by position, or by a dict.

    The first takes all the arguments. A dict of one value, such as a loaded model returns, is unwrapped.

    >>> model = sc.nn.Sequential(sc.nn.Linear(4, 8), sc.nn.ReLU(), sc.nn.Linear(8, 2))
    >>> list(model.parameters())
    ['0.weight', '0.bias', '2.weight', '2.bias']
    """

    def __init__(self, *layers: Any) -> None:
        is_named = len(layers) == 1 and isinstance(layers[0], Mapping)
        self._layers: dict[str, Any] = {}
        for name, layer in layers[0].items() if is_named else enumerate(layers):
            self._layers[str(name)] = _callable(layer)

    def members(self) -> Iterable[tuple[str, Any]]:
        return [*self._layers.items(), *(member for member in super().members() if member[0] != "_layers")]

    def forward(self, /, *arguments: Any, **keywords: Any) -> Any:
        if not self._layers:
            return arguments[0]
        first, *rest = self._layers.values()
        x = _unwrapped(first(*arguments, **keywords))
        for layer in rest:
            x = _unwrapped(layer(x))
        return x

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._layers.values())

    def __getitem__(self, key: int | str | slice) -> Any:
        """A layer, or for a slice a Sequential that shares these layers and their names."""
        if isinstance(key, slice):
            return Sequential(dict(list(self._layers.items())[key]))
        return self._layers[self._name(key)]

    def __setitem__(self, key: int | str, layer: Any) -> None:
        self._layers[self._name(key)] = _callable(layer)

    def append(self, layer: Any) -> Self:
        number = max([len(self), *(int(name) + 1 for name in self._layers if name.isdecimal())])
        self._layers[str(number)] = _callable(layer)
        return self

    def _name(self, key: int | str) -> str:
        if key not in (self._layers if isinstance(key, str) else range(-len(self), len(self))):
            raise OutOfRangeError(f"Sequential: there is no layer {key!r} among {list(self._layers)}.")
        return key if isinstance(key, str) else list(self._layers)[key]


def _callable(layer: Any) -> Any:
    if isinstance(layer, type):
        raise DTypeError(f"Sequential: {layer.__name__} is a class. Make a layer of it: {layer.__name__}().")
    if not callable(layer):
        advice = " Write Sequential(*layers)." if isinstance(layer, list | tuple) else ""
        raise DTypeError(f"Sequential: a layer must be a Module or a function, not {type(layer).__name__}.{advice}")
    return layer


def _unwrapped(x: Any) -> Any:
    return next(iter(x.values())) if isinstance(x, dict) and len(x) == 1 else x
