"""The order in which Keras runs the calls of a Functional model, which matters to a shared stateful layer."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

CallId: TypeAlias = tuple[str, int]  # a layer's name, and the number of its call


def depths(outputs: Sequence[CallId], inputs_of: Callable[[CallId], Iterable[CallId]]) -> dict[CallId, int]:
    """How far each call lies from the outputs. The deepest run first, and those of one depth in this dict's order."""
    found: dict[CallId, int] = {}
    of_layer = defaultdict[str, int](int)
    for call in reversed(_post_order(outputs, inputs_of)):
        depth = found[call] = of_layer[call[0]] = max(found.get(call, 0), of_layer[call[0]])
        for earlier in inputs_of(call):
            found[earlier] = max(found.get(earlier, 0), depth + 1)
    return found


def _post_order(outputs: Sequence[CallId], inputs_of: Callable[[CallId], Iterable[CallId]]) -> list[CallId]:
    ordered, seen, pending = [], set(), [(call, False) for call in reversed(outputs)]
    while pending:
        call, is_done = pending.pop()
        if is_done:
            ordered.append(call)
        elif call not in seen:
            seen.add(call)
            pending += [(call, True), *((earlier, False) for earlier in reversed(list(inputs_of(call))))]
    return ordered
