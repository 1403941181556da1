"""Telling the zeros that `grad` gives for an unused weight from a gradient that was computed and is zero.

An optimizer skips the first, as PyTorch's skip a gradient of None, and applies weight decay and momentum to the second.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from secant.base.dtypes import bool_
from secant.base.trees import map_leaves
from secant.core.value import Value, constant, from_host
from secant.ops.manipulation import stack
from secant.tensor import Tensor, wrap

# Whether the loss used a weight. It is a scalar Value where that shows only at run time, as on several ranks.
Usage: TypeAlias = bool | Value


def _keeping_usage(name: str, is_sum: bool = False) -> Callable[..., Any]:
    def operator(self: Tensor, *others: Any) -> Any:
        terms = [x for x in others if is_sum and not (type(x) is int and x == 0)]  # Python's `sum` starts from 0
        used = any_used(map(usage, [self, *terms]))
        return marked(getattr(Tensor, name)(self, *others), used)

    return operator


class MarkedGradient(Tensor):
    """A gradient whose weight may be unused. Scaling it or adding another keeps the mark, and other writes end it."""

    _mark: tuple[Value | None, Usage] = None, True  # the value that was marked, and its usage

    __mul__, __rmul__, __imul__ = map(_keeping_usage, ("__mul__", "__rmul__", "__imul__"))
    __truediv__, __itruediv__, __neg__ = map(_keeping_usage, ("__truediv__", "__itruediv__", "__neg__"))
    __add__, __radd__, __iadd__ = (_keeping_usage(name, is_sum=True) for name in ("__add__", "__radd__", "__iadd__"))

    def __repr__(self) -> str:
        return repr(wrap(self.value))

    def _attributes(self) -> dict[str, Any]:
        return {}  # a copy has no mark


def marked(gradient: Tensor, used: Usage) -> Any:
    """The same tensor, with its usage noted."""
    if used is not True:
        gradient.__class__ = MarkedGradient
        vars(gradient)["_mark"] = gradient.value, used
    return gradient


def usage(gradient: Any) -> Usage:
    return gradient._mark[1] if type(gradient) is MarkedGradient and gradient._mark[0] is gradient.value else True


def any_used(usages: Iterable[Usage]) -> Usage:
    found: Usage = False
    for used in usages:
        if used is True:
            return True
        if used is not False:
            found = used if isinstance(found, bool) else found | used
    return found


def as_flags(usages: Sequence[Usage]) -> Value:
    """A vector of bools."""
    if all(isinstance(used, bool) for used in usages):
        return from_host(np.array(usages, bool_))
    return stack([wrap(constant(used, bool_) if isinstance(used, bool) else used) for used in usages]).value


class _Packed(tuple[Any, ...]):
    """A gradient and its usage as a node of a tree. `unflatten` calls the class, which gives the marked gradient."""

    def __new__(cls, parts: Any) -> Any:
        gradient, used = parts
        return marked(gradient, used is not None and used.value) if isinstance(gradient, Tensor) else tuple(parts)


def with_marks_as_nodes(tree: Any) -> Any:
    """A tree whose structure holds the marks, so that they come back when it is rebuilt from other tensors."""

    def packed(leaf: Any) -> Any:
        used = usage(leaf)
        return leaf if used is True else tuple.__new__(_Packed, (leaf, None if used is False else wrap(used)))

    return map_leaves(packed, tree)
