"""Registrations. Each overrides entries of the registries, and they can be undone in any order."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

from secant.base.caching import compiling, empty_all
from secant.base.errors import ArgumentError, DTypeError
from secant.core.primitive import Primitive, forget_eager_ops
from secant.core.registry import primitives, registrations

ABSENT = object()

OpLike: TypeAlias = str | Callable[..., object]  # an op's name, a user's `Op`, or a function such as `sc.tan`


class Change(NamedTuple):
    table: dict[Any, Any]
    key: Hashable
    entry: object  # ABSENT hides what was there


# (the table's id, key) -> the stack of (registration, entry), oldest first. The built-in entry's is None.
_layers: dict[tuple[int, Hashable], list[tuple["Registration | None", object]]] = {}


class Registration:
    """What every function of `sc.extend` returns. It is in effect until `restore()`, or the end of its `with` block.

    >>> with sc.extend.gradient("floor", lambda dx, x, y: dx, replace=True):
    ...     sc.grad(sc.floor)(2.5)
    Tensor(1., dtype=float32)
    >>> sc.grad(sc.floor)(2.5)
    Tensor(0., dtype=float32)
    """

    def __init__(self, kind: str, name: str, changes: Sequence[Change], owner: "Registration | None" = None) -> None:
        self.kind, self.name = kind, name
        self._changes, self._owner = changes, owner
        with compiling:
            for table, key, entry in changes:
                _layers.setdefault((id(table), key), [(None, table.get(key, ABSENT))]).append((self, entry))
                _put(table, key, entry)
            registrations.append(self)
            _clear_caches()

    def restore(self) -> None:
        """Put back what was there before. For an op, the kernels and rules that were given to it go too."""
        with compiling:
            if self not in registrations:
                return
            for dependent in [other for other in in_effect() if other._owner is self]:
                dependent.restore()
            registrations.remove(self)
            for table, key, _ in self._changes:
                layers = _layers[id(table), key]
                layers[:] = [layer for layer in layers if layer[0] is not self]
                _put(table, key, layers[-1][1])
                if len(layers) == 1:
                    del _layers[id(table), key]
            _clear_caches()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.restore()

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name!r}{'' if self in registrations else ', restored'}>"


def in_effect() -> list[Registration]:
    return [registration for registration in registrations if isinstance(registration, Registration)]


def _put(table: dict[Any, Any], key: Hashable, entry: object) -> None:
    if entry is ABSENT:
        table.pop(key, None)
    else:
        table[key] = entry


def _clear_caches() -> None:
    forget_eager_ops()
    empty_all()


def owner_of(name: str) -> Registration | None:
    """The user's registration that defines an op at present, if there is one."""
    return _layers.get((id(primitives), name), [(None, None)])[-1][0]


def is_built_in(name: str) -> bool:
    return _layers.get((id(primitives), name), [(None, primitives.get(name, ABSENT))])[0][1] is not ABSENT


def unlisted(primitive: Primitive) -> Primitive:
    """Take a new primitive back out of the registry, to which its constructor added it."""
    return primitives.pop(primitive.name)


def primitive_of(op: OpLike) -> Primitive:
    """The primitive or composite that a name, a user's op or a function such as `sc.tan` stands for."""
    name = op if isinstance(op, str) else getattr(op, "__name__", "")
    if name not in primitives:
        raise ArgumentError(
            f"there is no primitive or composite {name or op!r}. sc.extend.registered() lists them, and "
            "print(sc.trace(f, x)) shows those that a function is made of."
        )
    return primitives[name]


def require_free(exists: bool, what: str, replace: bool) -> None:
    if exists and not replace:
        raise ArgumentError(f"{what} exists already. Pass replace=True to replace it.")


def require_name(name: object) -> None:
    if not isinstance(name, str) or not name:
        raise DTypeError(f"name must be a string that is not empty, not {name!r:.60}")


def require_functions(argument: str, *functions: object) -> None:
    for function in functions:
        if not callable(function):
            raise DTypeError(f"{argument} must be a function, not {type(function).__name__}.")
