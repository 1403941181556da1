"""What padding shares with pooling and sampling: the widths of a border, and where its elements come from."""

from collections.abc import Callable
from typing import Any

from secant.base.errors import ArgumentError
from secant.base.sizes import same
from secant.core.value import Value
from secant.ops._support.arguments import listed
from secant.primitives import movement
from secant.primitives.elementwise import maximum, minimum, remainder
from secant.primitives.movement import Widths


def _bounced(i: Value, period: Value, mirror: Value) -> Value:
    phase = remainder(i, period)
    return minimum(phase, mirror - phase)


# Where the element at position i comes from, for an axis of n elements and any i, however far outside.
SOURCES: dict[str, Callable[[Value, Value], Value]] = {
    "edge": lambda i, n: minimum(maximum(i, i.like(0)), n - 1),
    "wrap": remainder,
    "reflect": lambda i, n: _bounced(i, 2 * n - 2, 2 * n - 2),
    "symmetric": lambda i, n: _bounced(i, 2 * n, 2 * n - 1),
}


def padded(x: Value, widths: Widths, filler: Value) -> Value:
    return x if all(same(width, 0) for pair in widths for width in pair) else movement.pad(x, filler, widths=widths)


def pairs_for(given: Any, rank: int, name: str) -> list[list[Any]]:
    """What is given, broadcast to the shape (rank, 2)."""
    items = listed(given)
    is_nested = any(isinstance(item, tuple | list) or getattr(item, "shape", ()) for item in items)
    rows = [listed(item) for item in items] if is_nested else [items]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise ArgumentError(f"{name} must be a number, a pair (before, after) or {rank} such pairs, not {given!r:.60}")
    return [[row[0], row[-1]] for row in (rows * rank if len(rows) == 1 else rows)]
