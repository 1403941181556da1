"""The memory plan: a program's temporary buffers share one arena, and steps that read only weights are hoisted."""

from collections.abc import Callable, Collection, Sequence
from typing import Protocol, TypeVar

from secant.base.sizes import hint
from secant.compiler.views import Buffer

ALIGNMENT = 64
MOST_SLACK = 8  # a buffer takes no slot that is more than so many times its size


class Step(Protocol):
    """What the plan needs to know of a kernel launch."""

    reads: list[Buffer]
    writes: list[Buffer]


AnyStep = TypeVar("AnyStep", bound=Step)


class Arena:
    """Buffers whose lifetimes do not overlap share a slot. Slots are assigned once, and resized for each call."""

    def __init__(self, steps: Sequence[Step], outside: Collection[Buffer]) -> None:
        last_use = {buffer: step for step in steps for buffer in (*step.reads, *step.writes)}
        self.slots: list[list[Buffer]] = []
        widths: list[int] = []
        slot_of: dict[Buffer, int] = {}
        free: list[int] = []  # the latest first, since its bytes are the likeliest to be in the cache
        for step in steps:
            for buffer in step.writes:
                if buffer in outside or buffer in slot_of:
                    continue
                need = hint(buffer.nbytes)
                fitting = [slot for slot in free if need <= widths[slot] <= MOST_SLACK * need]
                smaller = [slot for slot in free if widths[slot] < need]
                slot = fitting[0] if fitting else max(smaller, key=widths.__getitem__, default=len(widths))
                if slot == len(widths):
                    self.slots.append([])
                    widths.append(0)
                else:
                    free.remove(slot)
                self.slots[slot].append(buffer)
                slot_of[buffer], widths[slot] = slot, max(widths[slot], need)
            ended = dict.fromkeys(b for b in (*step.reads, *step.writes) if b in slot_of and last_use[b] is step)
            free[:0] = [slot_of[buffer] for buffer in ended]


def hoist(
    steps: Sequence[AnyStep],
    invariant: Collection[Buffer],
    scalars: Collection[Buffer],
    stay: Collection[Buffer],
    may_move: Callable[[AnyStep], bool],
) -> tuple[list[AnyStep], list[AnyStep]]:
    """Split off the steps that depend only on invariant buffers and scalar constants: (those, the rest).

    Steps that write a buffer in `stay` are never among them.
    """
    varying = set(stay)
    while True:
        ready, moved, fills = set(invariant), set(), []
        for place, step in enumerate(steps):
            reads = [buffer for buffer in step.reads if buffer not in scalars]
            if may_move(step) and ready.issuperset(reads) and varying.isdisjoint(step.writes):
                if reads:
                    ready.update(step.writes)
                    moved.add(place)
                elif step.writes:
                    fills.append(place)
        # A step that reads nothing moves only with the rest of its buffer, as the border of a padded weight does.
        moved.update(place for place in fills if ready.issuperset(steps[place].writes))
        ahead = [step for place, step in enumerate(steps) if place in moved]
        rest = [step for place, step in enumerate(steps) if place not in moved]
        contested = {buffer for step in rest for buffer in step.writes} & ready
        if not contested:
            return ahead, rest
        varying |= contested
