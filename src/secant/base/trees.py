"""Trees: nested tuples, lists and dicts. Anything else is a leaf, but None is an empty tree."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

# None for a leaf, else (type, dict keys, children). It is hashable, so it can key a cache.
Structure: TypeAlias = "tuple[type, tuple[Any, ...], tuple[Structure, ...]] | None"


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _put_together(structure, iter(leaves))


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return unflatten(structure, map(function, leaves))


def leaves_like(structure: Structure, tree: Any) -> list[Any] | None:
    """The parts of `tree` where `structure` has leaves, or None if it does not fit. A dict's order is free."""
    if structure is None:
        return [tree]
    kind, keys, children = structure
    if issubclass(kind, dict):
        parts = [tree[key] for key in keys] if isinstance(tree, dict) and tree.keys() == set(keys) else None
    else:
        parts = [] if tree is None else list(tree) if isinstance(tree, tuple | list) else None
    if parts is None or len(parts) != len(children):
        return None
    found = [leaves_like(child, part) for child, part in zip(children, parts)]
    return None if any(leaves is None for leaves in found) else [leaf for leaves in found for leaf in leaves or ()]


def _take_apart(tree: Any, leaves: list[Any]) -> Structure:
    if isinstance(tree, tuple | list):
        return type(tree), (), tuple([_take_apart(child, leaves) for child in tree])
    if isinstance(tree, dict):
        return dict, tuple(tree), tuple([_take_apart(child, leaves) for child in tree.values()])
    if tree is None:
        return type(None), (), ()
    leaves.append(tree)
    return None


def _put_together(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    parts = [_put_together(child, leaves) for child in children]
    if kind is dict:
        return dict(zip(keys, parts))
    if kind is type(None):
        return None
    return kind(*parts) if hasattr(kind, "_fields") else kind(parts)
