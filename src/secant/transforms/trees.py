"""Trees are tuples, lists and dicts, nested in any way. All else is a leaf, but None is an empty tree."""

from collections.abc import Callable, Iterable
from typing import Any

from secant.base import trees
from secant.base.errors import ArgumentError
from secant.transforms.arguments import require_function


def tree_map(f: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    """The tree with `f` applied to each leaf, and to what the other trees have in its place.

    >>> sc.tree_map(lambda w, g: w - g, {"a": 5, "b": [7]}, {"b": [2], "a": 1})
    {'a': 4, 'b': [5]}
    """
    require_function("tree_map", f=f)
    leaves, structure = trees.flatten(tree)
    others = [trees.leaves_like(structure, other) for other in rest]
    if any(other is None for other in others):
        raise ArgumentError("tree_map: the trees must be nested as the first one is, with the same keys and lengths.")
    return trees.unflatten(structure, map(f, leaves, *(other or () for other in others)))


def tree_leaves(tree: Any) -> list[Any]:
    """The leaves. Those of a dict come in its own order.

    >>> sc.tree_leaves({"a": 1, "b": (2, None)})
    [1, 2]
    """
    return trees.flatten(tree)[0]


def tree_flatten(tree: Any) -> tuple[list[Any], trees.Structure]:
    """The leaves, and the structure from which `tree_unflatten` builds a tree again.

    >>> sc.tree_flatten([1, [2]])[0]
    [1, 2]
    """
    return trees.flatten(tree)


def tree_unflatten(structure: trees.Structure, leaves: Iterable[Any]) -> Any:
    """The tree of this structure with these leaves.

    >>> sc.tree_unflatten(sc.tree_flatten([1, [2]])[1], "ab")
    ['a', ['b']]
    """
    if structure is not None and not (isinstance(structure, tuple) and structure and isinstance(structure[0], type)):
        raise ArgumentError("tree_unflatten: the structure from tree_flatten comes first, and then the leaves.")
    if len(leaves := list(leaves)) != (count := _leaf_count(structure)):
        raise ArgumentError(f"tree_unflatten: the structure has {count} leaves, not {len(leaves)}.")
    return trees.unflatten(structure, leaves)


def _leaf_count(structure: trees.Structure) -> int:
    return 1 if structure is None else sum(map(_leaf_count, structure[2]))
