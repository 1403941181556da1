"""A schedule: steps in order, linked, and laid out as the table that the native runtime walks."""

import collections
import functools
import operator
import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from secant.backends.cpu.runtime.allocator import new_arena
from secant.backends.cpu.runtime.entry_point import COMMIT, HEADER_WORDS, IS_LONG, IS_PARALLEL
from secant.backends.cpu.runtime.launch import TASK_PARAMETERS, Computed, Launch, Row, link, term_for
from secant.backends.cpu.runtime.linker import Library
from secant.backends.cpu.runtime.steps import HOST_STEP, JUMP, LENGTH, TASKS, HostStep, Jump, Label, Step
from secant.backends.llvm.targets import Target
from secant.base.config import config
from secant.base.errors import OutOfMemoryError
from secant.base.formulas import FormulaWriter, Term
from secant.base.sizes import Scope, Size, Symbolic, hints, same
from secant.compiler.memory import ALIGNMENT, Arena
from secant.compiler.views import Buffer
from secant.core.plain_data import Deferred

ARENA_BASE = 1
FIRST_ARRAY_BASE = 2
LONG_WORK_BYTES = 64 << 10  # below this, releasing the GIL costs more than it gives other threads

Place = tuple[int, int]  # which array, counted from 0, and how many bytes in


class Plan(NamedTuple):
    """A schedule for actual sizes. Run it as `run(table, new_arena(), *arrays)`."""

    table: np.ndarray
    arena_bytes: int
    sizes: tuple[int, ...]

    def new_arena(self) -> np.ndarray:
        return new_arena(self.arena_bytes) if self.arena_bytes else self.table


class Schedule:
    """`places` says where the buffers lie that the caller provides. The rest go into the arena. Those in
    `state` lie in memory that outlasts a failed call.

    It is kept as a table with gaps, and a formula for what fills them. A copy from disk has only those, and no steps.
    """

    _is_linked = False
    _planner: tuple[int, Callable[[Any], Any]] | None = None  # the formula, bound for a number of threads
    # In a copy from disk: sizes, threads, and what the formula gives for them. This spares the first call importing
    # the formula's functions. If sizes are free it serves only once, so that the import falls on no later new size.
    first_answer: tuple[tuple[int, ...], int, Sequence[int]] | None = None

    def __init__(
        self,
        steps: Sequence[Step],
        places: Mapping[Buffer, Place],
        target: Target,
        scope: Scope,
        state: Collection[Buffer] = (),
    ) -> None:
        self.steps, self.places, self.target, self.scope, self.state = steps, places, target, scope, state
        words: list[Any] = [0] * HEADER_WORDS
        starts: dict[Step, int] = {}
        for step in steps:
            starts[step] = len(words)
            if not isinstance(step, Label):
                own = words_of(step, target)
                words += [len(own) + 1, *own]
        words[LENGTH] = len(words)
        words[COMMIT] = next((starts[step] for step in steps if any(x in state for x in step.writes)), len(words))
        launches = {start: step for step, start in starts.items() if isinstance(step, Launch)}
        self.task_places = [start + TASKS for start in launches]  # where each launch's number of tasks is
        self._on_failure = Deferred({start: step.on_failure for start, step in launches.items() if step.on_failure})
        self._addressed = [(i, word) for i, word in enumerate(words) if isinstance(word, Library | HostStep)]

        writer, rows = FormulaWriter(), [x for step in steps for x in step.writes if isinstance(x, Row)]
        offsets, arena_bytes = _arena_layout(Arena(steps, {*places, *rows}), writer)
        buffers = dict.fromkeys(word for word in words if isinstance(word, Buffer))
        offsets = {x: 0 for x in buffers if same(x.size, 0)} | offsets  # no step need write an empty buffer
        for i, word in enumerate(words):
            if isinstance(word, Row):
                words[i : i + 2] = word.base, 0
            elif isinstance(word, Buffer):
                array, offset = places.get(word) or (ARENA_BASE - FIRST_ARRAY_BASE, offsets[word])
                words[i : i + 2] = FIRST_ARRAY_BASE + array, offset
            elif isinstance(word, Symbolic | Computed):
                words[i] = term_for(word, writer)
            elif isinstance(word, Label):
                words[i] = starts[word]
        words[IS_PARALLEL] = writer.call(operator.ge, _largest([words[place] for place in self.task_places], writer), 2)
        is_large = writer.call(operator.ge, writer.term(_total_bytes(buffers)), LONG_WORK_BYTES)
        has_loops = any(isinstance(step, Jump) for step in steps) or any(x.is_unbounded for x in launches.values())
        words[IS_LONG] = 1 if has_loops else writer.call(operator.or_, words[IS_PARALLEL], is_large)

        gaps = {i: word for i, word in enumerate(words) if isinstance(word, str)}
        numbers = {term: number for number, term in enumerate(dict.fromkeys([arena_bytes, *gaps.values()]))}
        self._gaps, self._fillers = np.array(list(gaps)), np.array([numbers[term] for term in gaps.values()])
        self._formula = Deferred(writer.finish(writer.gathered(numbers)))
        self._table = _as_words([word if isinstance(word, int) else 0 for word in words]).copy()

    def __getstate__(self) -> dict[str, Any]:
        sizes = hints(self.scope.dynamic_dims)
        answer = sizes, config.num_threads, self._numbers(sizes)
        dropped: dict[str, Any] = {"steps": (), "places": {}, "state": (), "_planner": None, "_is_linked": False}
        return vars(self) | dropped | {"first_answer": answer}

    def _fill_in_addresses(self) -> None:
        """Not before the first plan, so that all of a program's kernels are compiled side by side."""
        owners = dict.fromkeys(owner for _, owner in self._addressed)
        addresses = {x: x.addresses["kernel"] if isinstance(x, Library) else id(x) for x in owners}
        for place, owner in self._addressed:
            self._table[place] = addresses[owner]
        self._is_linked = True

    def _numbers(self, sizes: tuple[int, ...]) -> Sequence[int]:
        planner, threads = self._planner, config.num_threads
        if planner is None or planner[0] != threads:
            answer, self.first_answer = self.first_answer, None if sizes else self.first_answer
            if answer and answer[:2] == (sizes, threads):
                return answer[2]
            planner = self._planner = threads, self._formula.item.bound()
        return planner[1](sizes)

    def plan(self, sizes: tuple[int, ...] = ()) -> Plan:
        if not self._is_linked:
            self._fill_in_addresses()
        numbers, table = self._numbers(sizes), self._table.copy()
        table[self._gaps] = _as_words(numbers)[self._fillers]
        return Plan(table, numbers[0], sizes)

    def stripped(self) -> "Schedule":
        """All that a plan needs to run and to fail: this keeps its kernels loaded."""
        rest = object.__new__(Schedule)
        rest.scope, rest._on_failure, rest._addressed = self.scope, self._on_failure, self._addressed
        return rest

    def failure(self, report: Any, plan: Plan) -> Exception:
        """The error for what the runtime gave back when a check failed."""
        place, found = struct.unpack("qq", report)
        return self._on_failure.item[place](found, self.scope.assign(plan.sizes))


def words_of(step: Launch | HostStep | Jump, target: Target) -> list[Any]:
    if isinstance(step, Launch):
        return [step.tasks, *link(step.generator, step.arguments, TASK_PARAMETERS, target)]
    if isinstance(step, HostStep):
        return [HOST_STEP, step, *step.words]
    flag = step.unless
    return [JUMP, step.target, *([flag.buffer, flag.buffer, flag.offset] if flag else [])]


def _as_words(numbers: Sequence[int]) -> np.ndarray:
    try:
        return np.frombuffer(struct.pack(f"{len(numbers)}q", *numbers), np.int64)
    except struct.error:
        raise OutOfMemoryError("a tensor is too large for its elements to be counted in 64 bits.") from None


def _arena_layout(arena: Arena, writer: FormulaWriter) -> tuple[dict[Buffer, Term], Term]:
    """Each buffer's offset in bytes, and the total."""
    offsets: dict[Buffer, Term] = {}
    total: Term = 0
    for slot in arena.slots:
        offsets.update(dict.fromkeys(slot, total))
        distinct = {(writer.term(buffer.size), buffer.dtype): buffer for buffer in slot}.values()
        padded = _largest([writer.term(buffer.nbytes + (ALIGNMENT - 1)) for buffer in distinct], writer)
        total = writer.call(operator.add, total, writer.call(operator.and_, padded, -ALIGNMENT))
    return offsets, total


def _largest(terms: Sequence[Term], writer: FormulaWriter) -> Term:
    known: Term = max((term for term in terms if isinstance(term, int)), default=0)
    others: list[Term] = sorted({term for term in terms if isinstance(term, str)})  # the constants first
    return functools.reduce(functools.partial(writer.call, max), [known, *others] if known or not others else others)


def _total_bytes(buffers: Mapping[Buffer, Any]) -> Size:
    """Equal sizes are counted first, since arithmetic on symbolic ones is slow."""
    sizes = {id(buffer.size): buffer.size for buffer in buffers}
    weights: collections.Counter[int] = collections.Counter()
    for buffer in buffers:
        weights[id(buffer.size)] += buffer.dtype.itemsize
    return sum(sorted((sizes[key] * weight for key, weight in weights.items()), key=lambda x: isinstance(x, Symbolic)))
