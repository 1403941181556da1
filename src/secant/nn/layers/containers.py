"""Modules that hold other Modules. A plain list or dict serves too, as an attribute of your own Module."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any, Self

from secant.base.errors import DTypeError, OutOfRangeError, SecantError
from secant.nn.building import Layer
from secant.nn.layers.shapes import Identity
from secant.nn.module import Module
from secant.tensor import Parameter, Tensor

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


class _Container(Module):
    """Its items are named as if they were its attributes."""

    _items: Any

    def _named_items(self) -> Iterable[tuple[str, Any]]:
        return self._items.items()

    def _accepted(self, item: Any) -> Any:
        kind = type(self).__name__
        if isinstance(item, type):
            raise DTypeError(f"{kind}: {item.__name__} is a class. Make a layer of it: {item.__name__}().")
        if not callable(item):
            advice = f" Write {kind}(*layers)." if isinstance(item, list | tuple) and kind == "Sequential" else ""
            raise DTypeError(f"{kind}: a layer must be a Module or a function, not {type(item).__name__}.{advice}")
        return item

    def members(self) -> Iterable[tuple[str, Any]]:
        return [*self._named_items(), *(member for member in super().members() if member[0] != "_items")]

    def __len__(self) -> int:
        return len(self._items)


class Sequential(_Container):
    """Layers or functions, each called on the result of the one before. They are named by position, or by a dict.

    The first takes all the arguments. A dict of one value, such as a loaded model returns, is unwrapped.

    >>> model = sc.nn.Sequential(sc.nn.Linear(4, 8), sc.nn.ReLU(), sc.nn.Linear(8, 2))
    >>> list(model.parameters())
    ['0.weight', '0.bias', '2.weight', '2.bias']
    """

    def __init__(self, *layers: Any) -> None:
        named = layers[0].items() if len(layers) == 1 and isinstance(layers[0], Mapping) else enumerate(layers)
        self._items = {str(name): self._accepted(layer) for name, layer in named}

    def forward(self, /, *arguments: Any, **keywords: Any) -> Any:
        first = next(iter(self._items), None)
        for name, layer in self._items.items():
            try:
                if name != first and isinstance(layer, Layer) and not isinstance(layer, Identity):
                    _require_one(arguments[0])
                arguments, keywords = (_unwrapped(layer(*arguments, **keywords)),), {}
            except SecantError as error:
                error.place = error.place or f"layer {name} of a Sequential ({type(layer).__name__})"
                raise
        return arguments[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items.values())

    def __getitem__(self, key: int | str | slice) -> Any:
        """A layer, or for a slice a Sequential that shares these layers and their names."""
        if isinstance(key, slice):
            return Sequential(dict(list(self._items.items())[key]))
        return self._items[self._name(key)]

    def __setitem__(self, key: int | str, layer: Any) -> None:
        self._items[self._name(key)] = self._accepted(layer)

    def __delitem__(self, key: int | str | slice) -> None:
        """The other layers keep their names, and so do their weights."""
        for name in list(self._items)[key] if isinstance(key, slice) else [self._name(key)]:
            del self._items[name]

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_items", ()):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self._items[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_items", ()):
            self[name] = value
        else:
            super().__setattr__(name, value)

    def append(self, layer: Any) -> Self:
        """Add a layer at the end."""
        number = max([len(self), *(int(name) + 1 for name in self._items if name.isdecimal())])
        self._items[str(number)] = self._accepted(layer)
        return self

    def _name(self, key: int | str) -> str:
        if key not in (self._items if isinstance(key, str) else range(-len(self), len(self))):
            raise OutOfRangeError(f"Sequential: there is no layer {key!r} among {list(self._items)}.")
        return key if isinstance(key, str) else list(self._items)[key]


def _require_one(x: Any) -> None:
    """Refuse a tuple, such as a recurrent layer's (outputs, state), which the next op would stack as one tensor."""
    if isinstance(x, tuple | dict):
        keys = list(x) if isinstance(x, dict) else list(range(len(x)))
        raise DTypeError(
            f"the layer before gave a {type(x).__name__} with the entries {keys}, but this one takes a tensor. Put a "
            "function between them that picks one, as in lambda results: results[key]."
        )


def _unwrapped(x: Any) -> Any:
    return next(iter(x.values())) if isinstance(x, dict) and len(x) == 1 else x


class ModuleList(_Container, MutableSequence[Any]):
    """A list of Modules."""

    def __init__(self, items: Iterable[Any] = ()) -> None:
        self._items = list(map(self._accepted, items))

    def _named_items(self) -> Iterable[tuple[str, Any]]:
        return [(str(number), item) for number, item in enumerate(self._items)]

    def __getitem__(self, key: Any) -> Any:
        return type(self)(self._items[key]) if isinstance(key, slice) else self._items[key]

    def __setitem__(self, key: Any, item: Any) -> None:
        self._items[key] = list(map(self._accepted, item)) if isinstance(key, slice) else self._accepted(item)

    def __delitem__(self, key: Any) -> None:
        del self._items[key]

    def insert(self, index: int, value: Any) -> None:
        self._items.insert(index, self._accepted(value))


class ModuleDict(_Container, MutableMapping[str, Any]):
    """A dict of Modules."""

    __eq__, __hash__ = object.__eq__, object.__hash__  # compared by identity, as every Module is

    def __init__(self, items: Any = ()) -> None:
        self._items = {name: self._accepted(item) for name, item in dict(items).items()}

    def __getitem__(self, name: str) -> Any:
        return self._items[name]

    def __setitem__(self, name: str, item: Any) -> None:
        self._items[name] = self._accepted(item)

    def __delitem__(self, name: str) -> None:
        del self._items[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)


class _OfParameters:
    def _accepted(self, item: Any) -> Tensor:
        return item if isinstance(item, Parameter) else Parameter(item)


class ParameterList(_OfParameters, ModuleList):
    """A list of Parameters. Other tensors and arrays become Parameters."""


class ParameterDict(_OfParameters, ModuleDict):
    """A dict of Parameters. Other tensors and arrays become Parameters."""
