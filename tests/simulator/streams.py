"""Streams, whose work is done as late as CUDA allows: when something waits for it. So a missing wait shows."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.simulator.gpu import Gpu


@dataclass(eq=False)
class Stream:
    gpu: Gpu
    queue: deque[Callable[[], None]] = field(default_factory=deque)
    done: int = 0

    @property
    def end(self) -> int:
        return self.done + len(self.queue)

    def run_until(self, position: int) -> None:
        while self.done < position:
            work, self.done = self.queue.popleft(), self.done + 1
            work()

    def finish(self) -> None:
        self.run_until(self.end)


@dataclass(eq=False)
class Event:
    gpu: Gpu
    wait: Callable[[], None] = lambda: None  # for the work that came before it was last recorded

    def record(self, stream: Stream) -> None:
        position = stream.end
        self.wait = lambda: stream.run_until(position)
