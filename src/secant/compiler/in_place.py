"""In-place updates of state: a program's steps are ordered so that each new value can reuse the old one's memory.

The step that first writes a new value waits until the old one has been read for the last time, and until every step
that can fail has run. So a failed call leaves all state as it was.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol

from secant.compiler.views import Buffer


class Step(Protocol):
    reads: list[Buffer]
    writes: list[Buffer]
    pointwise: Collection[Buffer]  # buffers that it reads only at the index that it is about to write
    is_pure: bool  # it cannot fail or be interrupted


def ordered_for_updates(
    steps: Sequence[Any],
    old_of: Mapping[Buffer, Buffer],
    copy: Callable[[Buffer, Buffer], Any],
    undoable: Collection[Buffer] = (),
) -> tuple[list[Any], dict[Buffer, Buffer]]:
    """The steps in such an order, and for each new buffer that is written in place, the old one.

    A new value that is needed too early keeps memory of its own, and a last step, `copy(new, old)`, moves it. But if
    the target can undo its writes, it is written in place even before a step that can fail.
    """
    in_place = dict(old_of)
    followers, waits_for = _dependencies(steps)
    unread = Counter(buffer for step in steps for buffer in set(step.reads))
    impure = sum(not step.is_pure for step in steps)
    started: set[Buffer] = set()

    def too_early(step: Step) -> list[Buffer]:
        fresh = [new for new in step.writes if new in in_place and new not in started]
        return [new for new in fresh if impure or is_still_read(new, step)]

    def is_still_read(new: Buffer, step: Step) -> bool:
        return unread[in_place[new]] > (in_place[new] in step.pointwise)

    ready = [number for number, count in enumerate(waits_for) if not count]
    held: list[int] = []
    order = []
    while ready or held:
        if not ready:
            ready.append(heapq.heappop(held))
            for new in too_early(steps[ready[0]]):
                if new in undoable and not is_still_read(new, steps[ready[0]]):
                    started.add(new)
                else:
                    del in_place[new]
        step = steps[number := heapq.heappop(ready)]
        if too_early(step):
            heapq.heappush(held, number)
            continue
        order.append(step)
        started.update(step.writes)
        unread.subtract(set(step.reads))
        impure -= not step.is_pure
        for follower in followers[number]:
            waits_for[follower] -= 1
            if not waits_for[follower]:
                heapq.heappush(ready, follower)
        if not impure:
            for freed in [number for number in held if not too_early(steps[number])]:
                held.remove(freed)
                heapq.heappush(ready, freed)
            heapq.heapify(held)
    return [*order, *(copy(new, old) for new, old in old_of.items() if new not in in_place)], in_place


def _dependencies(steps: Sequence[Step]) -> tuple[list[list[int]], list[int]]:
    """For each step, those that must come after it, and how many must come before."""
    followers: list[list[int]] = [[] for _ in steps]
    waits_for = []
    writer: dict[Buffer | None, int] = {}  # steps that can fail keep their order, as if all wrote to None
    readers: dict[Buffer | None, list[int]] = {}
    for number, step in enumerate(steps):
        writes = [*step.writes, *([] if step.is_pure else [None])]
        before = {writer[buffer] for buffer in (*step.reads, *writes) if buffer in writer}
        before.update(reader for buffer in writes for reader in readers.pop(buffer, ()))
        for earlier in before:
            followers[earlier].append(number)
        waits_for.append(len(before))
        writer.update(dict.fromkeys(writes, number))
        for buffer in step.reads:
            readers.setdefault(buffer, []).append(number)
    return followers, waits_for
