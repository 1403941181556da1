"""Trees: nested tuples, lists and dicts. Anything else is a leaf, but None is an empty tree."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

# None for a leaf, else (type, dict keys, children). It is hashable, so it can key a cache.
Structure: TypeAlias = "tuple[type, tuple[Any, ...], tuple[Structure, ...]] | None"


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    if not isinstance(tree, _CONTAINERS):
        return [tree], None
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _put_together(structure, iter(leaves))


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return unflatten(structure, map(function, leaves))


def leaves_like(structure: Structure, tree: Any) -> list[Any] | None:
    """The parts of `tree` where `structure` has leaves, or None if it does not fit. A dict's order is ignored."""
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


_CONTAINERS = (tuple, list, dict, type(None))


def _take_apart(tree: Any, leaves: list[Any]) -> Structure:
    kind, keys, parts = (dict, tuple(tree), tree.values()) if isinstance(tree, dict) else (type(tree), (), tree or ())
    children: list[Structure] = []
    for part in parts:  # every jitted call comes here, so a leaf costs no call of its own
        if isinstance(part, _CONTAINERS):
            children.append(_take_apart(part, leaves))
        else:
            leaves.append(part)
            children.append(None)
    return kind, keys, tuple(children)


def _put_together(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    parts = [next(leaves) if child is None else _put_together(child, leaves) for child in children]
    if kind is dict:
        return dict(zip(keys, parts))
    if kind is type(None):
        return None
    return kind(*parts) if kind is not tuple and hasattr(kind, "_fields") else kind(parts)
