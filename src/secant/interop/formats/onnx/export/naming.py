"""Matching a function's arguments and results with the names that they get in a file."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Number
from typing import Any

from secant.base.errors import ArgumentError, DTypeError
from secant.base.sizes import hints
from secant.base.trees import flatten, unflatten
from secant.interop.model.model import Model
from secant.nn.module import Module
from secant.ops._support.conversion import value_of
from secant.tensor import Tensor
from secant.transforms.spec import Spec


def with_names(
    f: Callable[..., Any], inputs: Any, outputs: str | Sequence[str] | None
) -> tuple[dict[str, Spec], Callable[[dict[str, Tensor]], dict[str, Any]]]:
    """The Spec of each of the file's inputs, and `f` as a function from named tensors to named tensors."""
    if not isinstance(outputs, str | list | tuple | None):
        raise DTypeError(f"outputs must be a name or a list of names, not {type(outputs).__name__}.")
    signature = _signature(f)
    own = list(f.inputs) if isinstance(f, Model) else _positional(signature)
    arguments = _by_name(f.inputs if inputs is None and isinstance(f, Model) else inputs, own)
    for name, given in arguments.items():
        if isinstance(given, tuple | list) and any(isinstance(item, str | Number) for item in flatten(given)[0]):
            raise DTypeError(f"the input {name!r} must be an array or a sc.Spec(shape, dtype), not {given!r:.60}")
    leaves, structure = flatten(arguments)
    names = _distinct([name for name, _ in _named_leaves(arguments, "")], "inputs")
    call = f if isinstance(f, Model) else _caller(f, signature, list(arguments))

    def function(tensors: dict[str, Tensor]) -> dict[str, Any]:
        return _named_results(call(unflatten(structure, [tensors[name] for name in names])), outputs)

    return dict(zip(names, map(_as_spec, leaves, names))), function


def _signature(f: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(f.forward if isinstance(f, Module) else f)
    except ValueError:  # a built-in function may not tell
        return inspect.signature(lambda *inputs: None)


def _positional(signature: inspect.Signature) -> list[str]:
    return [p.name for p in signature.parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _by_name(inputs: Any, own: list[str]) -> dict[str, Any]:
    if inputs is None or isinstance(inputs, Mapping):
        _distinct(list(inputs or {}), "inputs")
        return dict(inputs or {})
    given = inputs if isinstance(inputs, tuple | list) else [inputs]
    return dict(zip(own if len(own) >= len(given) else _numbered("input", len(given)), given))


def _numbered(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}_{number}" for number in range(count)]


def _caller(f: Callable[..., Any], signature: inspect.Signature, names: list[str]) -> Callable[[dict[str, Any]], Any]:
    """Inputs go by keyword if they are named as the parameters are, else by position, else as one dict."""

    def takes(*positional: Any, **keywords: Any) -> bool:
        try:
            signature.bind(*positional, **keywords)
        except TypeError:
            return False
        return True

    def by_keyword(arguments: dict[str, Any]) -> Any:
        bound = signature.bind(**arguments)  # which makes them positional where it can, as grad needs
        return f(*bound.args, **bound.kwargs)

    if takes(**dict.fromkeys(names)) and (set(names) <= set(signature.parameters) or not takes(*names)):
        return by_keyword
    if takes(*names):
        return lambda arguments: f(*arguments.values())
    if names and takes(names):
        return f
    raise ArgumentError(
        f"the function takes {signature}, but inputs names {names}. Describe each argument, as in "
        "inputs={'x': sc.Spec(('batch', 3), sc.float32)}."
    )


def _as_spec(given: Any, name: str) -> Spec:
    if isinstance(given, Spec):
        return given
    value = value_of(given, f"the example for the input {name!r}")
    return Spec(hints(value.shape), value.dtype)


def _named_leaves(tree: Any, name: str) -> Iterator[tuple[str, Any]]:
    """In the order of `flatten`, each under the keys that lead to it, joined by dots."""
    if isinstance(tree, dict | tuple | list):
        keys = tree if isinstance(tree, dict) else getattr(tree, "_fields", range(len(tree)))
        for key, child in zip(keys, tree.values() if isinstance(tree, dict) else tree):
            yield from _named_leaves(child, f"{name}.{key}" if name else str(key))
    elif tree is not None:
        yield name, tree


def _named_results(results: Any, outputs: str | Sequence[str] | None) -> dict[str, Any]:
    if not isinstance(results, dict) and not hasattr(results, "_fields"):
        parts = results if isinstance(results, tuple | list) else [results]
        results = dict(zip(_numbered("output", len(parts)), parts))
    found = list(_named_leaves(results, ""))
    if not found:
        raise ArgumentError("the function returns no tensor.")
    own = [name for name, _ in found]
    names = _distinct(own if outputs is None else [outputs] if isinstance(outputs, str) else list(outputs), "outputs")
    if names and set(names) <= set(own):
        return {name: dict(found)[name] for name in names}
    if len(names) != len(found):
        raise ArgumentError(f"outputs must rename all the results {own} or pick some of them, but is {names}.")
    return {name: result for name, (_, result) in zip(names, found)}


def _distinct(names: list[str], argument: str) -> list[str]:
    if not all(isinstance(name, str) and name for name in names) or len(set(names)) < len(names):
        raise ArgumentError(f"the names of the {argument} must be strings, not empty and all different: {names}.")
    return names
