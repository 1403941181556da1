"""The Modules and weights that a user's function refers to, as `lambda x: body(x)` refers to `body`."""

import copy
import functools
import inspect
import itertools
import operator
from collections.abc import Iterator
from types import CellType, FunctionType, MethodType
from typing import Any

from secant.base.bytecode import Step, names_in
from secant.base.callers import is_library
from secant.core.cells import Trainable
from secant.tensor import Buffer, Parameter

_HOLDERS = (Trainable, Parameter, Buffer, list, tuple, dict)


def referents(function: Any) -> Iterator[tuple[str, Any]]:
    """What the function names that may hold weights, and the functions that it names. Nothing is called."""
    return ((name, x) for name, x in _named_by(function) if isinstance(x, _HOLDERS) or _is_function(x))


def _is_function(x: Any) -> bool:
    return callable(x) and not isinstance(x, type)


def _named_by(function: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(function, functools.partial):
        yield from [("func", function.func), ("args", function.args), *function.keywords.items()]
    elif isinstance(function, MethodType) and isinstance(function.__self__, Trainable):
        yield "self", function.__self__
    elif isinstance(function, MethodType):
        yield from _attributes_named_by(function.__func__, function.__self__, set())
    elif isinstance(function, FunctionType) and not is_library(function.__globals__):
        variables = _variables(function)
        for root, steps in names_in(function.__code__).paths:
            if root in variables:
                yield _followed(root, variables[root], steps)
        positional = function.__code__.co_varnames[: function.__code__.co_argcount]
        yield from zip(positional[::-1], (function.__defaults__ or ())[::-1])
        yield from (function.__kwdefaults__ or {}).items()
    elif wrapped := getattr(function, "__dict__", {}).get("__wrapped__"):  # as by jit or checkpoint
        yield "wrapped", wrapped
    else:
        yield from _attributes_named_by(inspect.getattr_static(function, "__call__", None), function, set())


def _attributes_named_by(method: Any, owner: Any, seen: set[str]) -> Iterator[tuple[str, Any]]:
    """Only the attributes that the code names: an object that is not a Module may hold many unrelated ones."""
    if isinstance(method, FunctionType) and not is_library(method.__globals__):
        yield from _named_by(method)
        for name in [name for name in names_in(method.__code__).attributes if name not in seen]:
            seen.add(name)
            if name in getattr(owner, "__dict__", ()):
                yield name, vars(owner)[name]
            else:
                yield from _attributes_named_by(inspect.getattr_static(owner, name, None), owner, seen)


def _variables(function: FunctionType) -> dict[str, Any]:
    """The values of the globals and the closure's variables that it names, if they have any yet."""
    variables = {}
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    for name in names_in(function.__code__).variables:
        if name in cells and cells[name] != CellType():
            variables[name] = cells[name].cell_contents
        elif name not in cells and name in function.__globals__:
            variables[name] = function.__globals__[name]
    return variables


def _followed(name: str, value: Any, steps: tuple[Step, ...]) -> tuple[str, Any]:
    """The end of a path such as `model.layers[0]`, so that the rest of `model` is left out."""
    for is_attribute, key in steps:
        if isinstance(value, Parameter | Buffer):
            break
        members = dict(value.members()) if isinstance(value, Trainable) else {}
        if str(key) in members:
            found = members[str(key)]
        elif is_attribute:
            found = inspect.getattr_static(value, key, None)
            if hasattr(type(found), "__get__") and key not in getattr(value, "__dict__", ()):  # a method or a property
                return name, MethodType(found, value) if isinstance(found, FunctionType) else value
        elif isinstance(value, list | tuple | dict) and not isinstance(key, slice) and _has(value, key):
            found = value[key]
        else:
            break
        name, value = f"{name}.{key}", found
    return name, value


def _has(container: Any, key: Any) -> bool:
    return key in (container if isinstance(container, dict) else range(-len(container), len(container)))


def copy_functions(memo: dict[int, Any], start: int) -> None:
    """In what deepcopy has made since its memo had `start` entries, replace each function that refers to weights by one
    that refers to their copies. deepcopy keeps functions, so a Module's copy would go on using the original's weights.
    """
    while start < len(memo):
        entries, start = list(itertools.islice(memo.items(), start, None)), len(memo)
        for key, made in entries:
            if key not in (id(made), id(memo)):  # those hold originals
                _replace_functions_in(made, memo)


def _replace_functions_in(holder: Any, memo: dict[int, Any]) -> None:
    if isinstance(holder, functools.partial):
        function, arguments = _with_copied_functions((holder.func, holder.args), memo)
        holder.__setstate__((function, arguments, holder.keywords, vars(holder)))  # type: ignore[attr-defined]
        _replace_functions_in(holder.keywords, memo)
    places = holder if isinstance(holder, list | dict) else getattr(holder, "__dict__", {})
    for place, old in list(enumerate(places) if isinstance(places, list) else places.items()):
        if (new := _with_copied_functions(old, memo)) is not old:
            places[place] = new


def _with_copied_functions(x: Any, memo: dict[int, Any]) -> Any:
    if isinstance(x, FunctionType) and refers_to_weights(x):
        return memo.get(id(x)) or _copied_function(x, memo)
    if isinstance(x, tuple):
        items = [_with_copied_functions(item, memo) for item in x]
        return x if all(map(operator.is_, items, x)) else tuple.__new__(type(x), items)
    return x


def _copied_function(function: FunctionType, memo: dict[int, Any]) -> FunctionType:
    code = function.__code__
    copied = {name: x for name, x in _variables(function).items() if _leads_to_weights(x, set())}
    cells = [CellType() if name in copied else old for name, old in zip(code.co_freevars, function.__closure__ or ())]
    namespace = dict(function.__globals__) if copied.keys() - set(code.co_freevars) else function.__globals__
    new = FunctionType(code, namespace, closure=tuple(cells))
    memo[id(function)] = memo[id(new)] = new

    def duplicate(x: Any) -> Any:
        return _with_copied_functions(copy.deepcopy(x, memo), memo) if _leads_to_weights(x, set()) else x

    for name, value in copied.items():
        if name in code.co_freevars:
            cells[code.co_freevars.index(name)].cell_contents = duplicate(value)
        else:
            namespace[name] = duplicate(value)
    vars(new).update({name: duplicate(x) for name, x in vars(function).items()})
    new.__defaults__ = function.__defaults__ and tuple(map(duplicate, function.__defaults__))
    new.__kwdefaults__ = {name: duplicate(x) for name, x in (function.__kwdefaults__ or {}).items()} or None
    return new


def refers_to_weights(function: Any) -> bool:
    return _is_function(function) and not isinstance(function, Trainable) and _leads_to_weights(function, set())


def _leads_to_weights(x: Any, seen: set[int]) -> bool:
    if isinstance(x, Trainable | Parameter | Buffer):
        return True
    if id(x) in seen or not (isinstance(x, _HOLDERS) or _is_function(x)):
        return False
    seen.add(id(x))
    inside = x.values() if isinstance(x, dict) else x if isinstance(x, list | tuple) else dict(referents(x)).values()
    return any(_leads_to_weights(item, seen) for item in inside)
