"""A schedule: steps in order, linked, and laid out as the table that the native runtime walks."""

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from secant.backends.cpu.allocator import allocator_for
from secant.backends.cpu.launch import Computed, Launch, link
from secant.backends.cpu.linker import Library
from secant.backends.cpu.runtime import HEADER_WORDS
from secant.backends.cpu.steps import HOST_STEP, JUMP, HostStep, Jump, Label, Step
from secant.backends.cpu.targets import Target
from secant.base.dtypes import uint8
from secant.base.errors import OutOfMemoryError
from secant.base.sizes import Size, Symbolic
from secant.compiler.memory import Arena
from secant.compiler.views import Buffer
from secant.core.value import ArrayType

ARENA_BASE = 1
FIRST_ARRAY_BASE = 2
LONG_WORK_BYTES = 64 << 10  # below this, releasing the GIL costs more than it gives other threads

Place = tuple[int, int]  # which array, counted from 0, and how many bytes in


class Plan(NamedTuple):
    """A schedule for actual sizes. Run it as `run(table, new_arena(), *arrays)`."""

    table: np.ndarray
    new_arena: Callable[[], np.ndarray]
    size_of: Callable[[Size], int]


class Schedule:
    """`places` says where the buffers lie that the caller provides. The rest go into the arena."""

    def __init__(self, steps: Sequence[Step], places: Mapping[Buffer, Place], target: Target) -> None:
        self.steps, self.places, self.target = steps, places, target
        self._arena = Arena(steps, places)
        self._libraries: list[Library] = []
        words: list[Any] = [0] * HEADER_WORDS
        self._starts: dict[Step, int] = {}
        for step in steps:
            self._starts[step] = len(words)
            if not isinstance(step, Label):
                own = self._words_of(step, target)
                words += [len(own) + 1, *own]
        words = [len(words), *(self._starts[word] if isinstance(word, Label) else word for word in words[1:])]
        self._task_places = [start + 1 for step, start in self._starts.items() if isinstance(step, Launch)]
        self._has_jumps = any(isinstance(step, Jump) for step in steps)
        self._buffers = {word for word in words if isinstance(word, Buffer)}
        self._sized = [(i, word) for i, word in enumerate(words) if isinstance(word, Symbolic | Computed)]
        self._temporary: list[tuple[int, Buffer]] = []
        for i, buffer in enumerate(words):
            if isinstance(buffer, Buffer):
                array, offset = places.get(buffer, (ARENA_BASE - FIRST_ARRAY_BASE, 0))
                words[i : i + 2] = FIRST_ARRAY_BASE + array, offset
                self._temporary += [(i + 1, buffer)] * (buffer not in places)
        self._words = [word if isinstance(word, int) else 0 for word in words]

    def _words_of(self, step: Launch | HostStep | Jump, target: Target) -> list[Any]:
        if isinstance(step, Launch):
            return [step.tasks, *link(step.generator, step.arguments, ["i64"], target, self._libraries)]
        if isinstance(step, HostStep):
            return [HOST_STEP, id(step), *step.words]
        flag = step.unless
        return [JUMP, step.target, *([flag.buffer, flag.buffer, flag.offset] if flag else [])]

    def plan(self, size_of: Callable[[Size], int]) -> Plan:
        words = self._words.copy()
        offsets, arena_bytes = self._arena.layout(size_of)
        for i, buffer in self._temporary:
            words[i] = offsets[buffer]
        for i, size in self._sized:
            words[i] = size.evaluate(size_of) if isinstance(size, Computed) else size_of(size)
        words[2] = any(words[i] > 1 for i in self._task_places)
        touched = sum(size_of(buffer.size) * buffer.dtype.itemsize for buffer in self._buffers)
        words[1] = words[2] or self._has_jumps or touched > LONG_WORK_BYTES
        try:
            table = np.array(words, np.int64)
        except OverflowError:
            raise OutOfMemoryError("a tensor is too large for its elements to be counted in 64 bits.") from None
        return Plan(table, allocator_for(ArrayType((arena_bytes,), uint8)) if arena_bytes else lambda: table, size_of)

    def failure(self, report: Any, plan: Plan) -> Exception:
        """The error for what the runtime gave back when a check failed."""
        place, found = struct.unpack("qq", report)
        launch: Any = next(step for step, start in self._starts.items() if start == place and isinstance(step, Launch))
        return launch.on_failure(found, plan.size_of)
