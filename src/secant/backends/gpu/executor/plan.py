"""A plan: launches as a driver's command list for actual sizes, with a place for each of their buffers."""

import functools
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, TypeAlias

from secant.backends.gpu.lowering.pipeline import Sized
from secant.backends.gpu.memory.pool import Memory, block_sizes
from secant.backends.gpu.memory.residence import Residence
from secant.base.sizes import hint
from secant.compiler.memory import Arena

Timer: TypeAlias = Callable[[int], AbstractContextManager[None]]  # it is given the number of a launch


class _Span(NamedTuple):
    """Consecutive dispatches that fit in one submit."""

    which: range
    work: int


class Plan:
    """Its memories are those of the external buffers, and then a slot for each set of temporaries that share one."""

    def __init__(self, residence: Residence, sized: Sized) -> None:
        dispatches, origins, external = sized
        self._device, self._pools = residence.device, residence.pools
        places = {buffer: place for place, buffer in enumerate(external)}
        slots = Arena(dispatches, places).slots
        assigned = {*external, *(buffer for slot in slots for buffer in slot)}
        read = dict.fromkeys(buffer for dispatch in dispatches for buffer in dispatch.reads)
        slots += [[buffer] for buffer in read if buffer not in assigned]  # empty ones, which nothing writes
        places |= {buffer: place for place, slot in enumerate(slots, len(external)) for buffer in slot}
        page_bytes, most_work = self._device.target.page_bytes, self._device.target.most_work
        self._sizes = [block_sizes(max(hint(buffer.nbytes) for buffer in slot), page_bytes) for slot in slots]
        pages = [[(places[buffer], page) for buffer, page in dispatch.pages] for dispatch in dispatches]
        self._pages = list(dict.fromkeys(page for own in pages for page in own))  # (which memory, which of its blocks)
        numbers = {page: number for number, page in enumerate(self._pages)}
        self._commands = self._device.driver.load(dispatches, [[numbers[page] for page in own] for own in pages])
        self._origins, self._work = origins, [dispatch.work for dispatch in dispatches]
        # Not a Cache, whose lock must not be taken while the device's is held.
        self._spans_of = functools.lru_cache(8)(functools.partial(_spans, origins, self._work, most_work))

    def temporaries(self) -> list[Memory]:
        """The caller holds the device's lock, as in `record`."""
        return [Memory(self._pools.temporaries, sizes) for sizes in self._sizes]

    def record(self, memories: Sequence[Memory], launches: range | frozenset[int], timer: Timer | None = None) -> None:
        """Add the dispatches of these launches to the batch."""
        device, blocks = self._device, [memories[place].blocks[page] for place, page in self._pages]
        for which, work in self._spans_of(launches):
            if not timer:
                device.dispatch(self._commands, which, blocks, work)
                continue
            for number in which:
                device.wait()
                with timer(self._origins[number]):
                    device.dispatch(self._commands, range(number, number + 1), blocks, self._work[number])
                    device.wait()


def _spans(origins: Sequence[int], works: Sequence[int], most_work: int, launches: Collection[int]) -> list[_Span]:
    spans = list[_Span]()
    for number, (origin, work) in enumerate(zip(origins, works)):
        if origin not in launches:
            continue
        if spans and spans[-1].which.stop == number and spans[-1].work + work <= most_work:
            spans[-1] = _Span(range(spans[-1].which.start, number + 1), spans[-1].work + work)
        else:
            spans.append(_Span(range(number, number + 1), work))
    return spans
