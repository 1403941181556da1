"""In-place updates of state: a program's steps are ordered so that each new value can reuse the old one's memory.

The step that first writes a new value waits until the old one has been read for the last time, and until every step
that can fail has run. So a failed call leaves all state as it was.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol

from secant.base.sizes import Shape, product, same
from secant.compiler.bodies import Body
from secant.compiler.lowering import BaseLowering
from secant.compiler.views import Buffer, View


class Step(Protocol):
    reads: list[Buffer]
    writes: list[Buffer]
    pointwise: Collection[Buffer]  # buffers that it reads only at the index that it is about to write
    is_pure: bool  # it cannot fail or be interrupted


def read_pointwise(body: Body, views: Sequence[View], shape: Shape) -> set[Buffer]:
    """The buffers whose elements are read in the very order in which the results are written."""
    in_order = [view.is_whole_buffer and same(product(view.shape), product(shape)) for view in views]
    loaded = len(views) - len(body.stores)
    if not all(in_order[loaded:]):
        return set()
    out_of_order = {view.buffer for view, is_in_order in zip(views, in_order) if not is_in_order}
    return {view.buffer for view in views[:loaded] if view.buffer and view.buffer not in out_of_order}


class StateUpdates:
    """Pairs each new value of a lowered program's state with the input that it replaces.

    An output that shares its buffer with state gets a copy, unless that is a new value among `may_be_returned`.
    """

    def __init__(
        self, lowering: BaseLowering, updates: Mapping[int, int], may_be_returned: Collection[Buffer | None] = ()
    ) -> None:
        self._lowering, outputs = lowering, lowering.outputs
        self._olds = olds = {place: lowering.inputs[number] for place, number in updates.items()}
        overwritten, given = set(olds.values()), {*lowering.inputs, *lowering.constants}
        uses = Counter(buffer for place, buffer in enumerate(outputs) if place in olds or buffer not in may_be_returned)
        for place, buffer in enumerate(outputs):
            is_shared = (buffer in given or uses[buffer] > 1) if place in olds else buffer in overwritten
            if is_shared and buffer is not olds.get(place):
                outputs[place] = lowering.copied(_whole(buffer)).buffer
        self.old_of: dict[Buffer, Buffer] = {outputs[i]: old for i, old in olds.items() if outputs[i] is not old}

    def ordered(
        self, steps: Sequence[Any], undoable: Collection[Buffer] = ()
    ) -> tuple[list[Any], dict[Buffer, Buffer]]:
        """As `ordered_for_updates`. The lowering's outputs then name the inputs in which they lie."""
        lowering = self._lowering
        order, in_place = ordered_for_updates(steps, self.old_of, self._copy, undoable)
        lowering.outputs = [self._olds.get(i, in_place.get(x, x)) for i, x in enumerate(lowering.outputs)]
        lowering.rewritten.update(in_place, self._olds.values())
        return order, in_place

    def _copy(self, new: Buffer, old: Buffer) -> Step:
        self._lowering.copy(_whole(new), _whole(old))
        return self._lowering.steps.pop()


def _whole(buffer: Buffer) -> View:
    return View(buffer, 0, (buffer.size,), (1,))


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
    # While a write waits, all later steps that can run do so, and their results pile up. So in a program with a KV
    # cache, what can fail goes first, and a write that it needs does not wait.
    needed_by_impure = _needed_by_impure(steps) if undoable else set()
    steps = sorted(steps, key=lambda step: bool(undoable) and step.is_pure and step not in needed_by_impure)
    followers, waits_for = _dependencies(steps)
    unread = Counter(buffer for step in steps for buffer in set(step.reads))
    impure = sum(not step.is_pure for step in steps)
    started: set[Buffer] = set()

    def too_early(step: Step) -> list[Buffer]:
        fresh = [new for new in step.writes if new in in_place and new not in started]
        cannot_wait = undoable if step in needed_by_impure else ()
        return [new for new in fresh if (impure and new not in cannot_wait) or is_still_read(new, step)]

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


def _needed_by_impure(steps: Sequence[Step]) -> set[Step]:
    needed: set[Step] = set()
    for step, followers in zip(reversed(steps), reversed(_dependencies(steps)[0])):
        if any(not steps[number].is_pure or steps[number] in needed for number in followers):
            needed.add(step)
    return needed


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
