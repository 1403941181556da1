"""The time of each kernel, in eager ops and inside compiled programs."""

import functools
import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from secant.base.atomic import write_file
from secant.base.contexts import set_to
from secant.core.backend import DEFAULT_DEVICE, Executable
from secant.core.graph import Graph, with_sizes
from secant.core.observing import Observer, now, timers
from secant.core.primitive import Primitive
from secant.core.value import ArrayType, Concrete
from secant.debug.modes import observed_by
from secant.ops._support.arguments import as_int

SHOWN_ROWS = 30
WIDEST_NAME = 56
MOST_SPANS = 1_000_000  # in a saved trace. The table counts every call


class Kernel(NamedTuple):
    """A row of a profile: the ops fused in a kernel, its operands' and results' types, and its calls and their time.

    `where` is the device that really ran it, or for a transfer its direction, as in "cpu -> webgpu".
    """

    name: str
    shapes: str
    is_compiled: bool
    calls: int
    seconds: float
    where: str


class _Key(NamedTuple):
    """Calls with the same key share a row of the profile."""

    name: str
    operands: tuple[ArrayType, ...]
    results: tuple[ArrayType, ...]
    is_compiled: bool
    where: str

    @property
    def shapes(self) -> str:
        return " -> ".join(" ".join(map(str, types)) for types in (self.operands, self.results)).strip()


class Profile:
    """What `sc.profile` measured. Printing it shows the kernels that took longest."""

    def __init__(self) -> None:
        self._totals: dict[_Key, tuple[int, int]] = {}  # calls and nanoseconds
        self._spans: list[tuple[_Key, int, int, int]] = []  # with the thread, the start and the end
        self._start, self._lock = now(), threading.Lock()

    def _note(self, totals: Iterable[tuple[_Key, Sequence[int]]], spans: Iterable[tuple[_Key, int, int]]) -> None:
        thread = threading.get_native_id()
        with self._lock:
            for key, (calls, nanoseconds) in totals:
                before = self._totals.get(key, (0, 0))
                self._totals[key] = before[0] + calls, before[1] + nanoseconds
            if len(self._spans) < MOST_SPANS:
                self._spans += [(key, thread, start, end) for key, start, end in spans]

    @property
    def kernels(self) -> list[Kernel]:
        """Every kernel that ran, the slowest first."""
        rows = [
            Kernel(key.name, key.shapes, key.is_compiled, calls, nanoseconds / 1e9, key.where)
            for key, (calls, nanoseconds) in self._totals.copy().items()
            if calls
        ]
        return sorted(rows, key=lambda kernel: -kernel.seconds)

    def table(self, rows: int | None = SHOWN_ROWS) -> str:
        """The slowest kernels as text, or with None all of them."""
        kernels, rows = self.kernels, None if rows is None else as_int(rows, "rows", least=0)
        total = sum(kernel.seconds for kernel in kernels)
        cells = [("total ms", "share", "calls", "each µs", "run", "where", "kernel", "shapes")]
        for name, shapes, is_compiled, calls, seconds, where in kernels[:rows]:
            numbers = (
                f"{seconds * 1e3:.3f}",
                f"{seconds / (total or 1):.1%}",
                str(calls),
                f"{seconds / calls * 1e6:.1f}",
            )
            short = name if len(name) <= WIDEST_NAME else f"{name[: WIDEST_NAME - 1]}…"
            cells.append((*numbers, "compiled" if is_compiled else "eager", where, short, shapes))
        widths = [max(map(len, column)) for column in zip(*cells)]
        lines = ["  ".join([*map(str.rjust, row[:4], widths), *map(str.ljust, row[4:], widths[4:])]) for row in cells]
        hidden = len(kernels) - len(cells) + 1
        summary = f"{total * 1e3:.3f} ms in {len(kernels)} kernels" + f", {hidden} of them not shown" * bool(hidden)
        return "\n".join([*map(str.rstrip, lines), summary])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write each call as a Chrome trace, which ui.perfetto.dev and chrome://tracing open."""
        events = [
            {
                "name": key.name,
                "cat": "compiled" if key.is_compiled else "eager",
                "ph": "X",
                "ts": (start - self._start) / 1e3,
                "dur": (end - start) / 1e3,
                "pid": os.getpid(),
                "tid": thread,
                "args": {"shapes": key.shapes, "where": key.where},
            }
            for key, thread, start, end in self._spans.copy()
        ]
        write_file(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ns"}))

    def __repr__(self) -> str:
        return self.table()


class _Timer(Observer):
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._is_compiled = ContextVar("is_compiled", default=False)

    def note_work(self, name: str, operands: Any, results: Any, where: str, start: int, end: int) -> None:
        self._note_once(_Key(name, operands, results, self._is_compiled.get(), where), start, end)

    def around_op(self, run: Callable[..., Any], primitive: Primitive) -> Callable[..., Any]:
        def timed(*operands: Concrete) -> Any:
            start, result, end = now(), run(*operands), now()
            results = result if primitive.many_results else [result]
            self._note_once(_Key(primitive.name, _types(operands), _types(results), False, _where(results)), start, end)
            return result

        return run if hasattr(run, "reports_its_work") else timed

    def around_program(self, program: Executable, graph: Graph) -> Executable:
        from secant.backends.cpu.program import Program

        def as_a_whole(inputs: Sequence[Concrete], sizes: tuple[int, ...], device: str | None) -> list[Concrete]:
            start, results, end = now(), program(inputs, sizes, device), now()
            key = _Key(f"a program of {len(graph.nodes)} ops", (), _types(results), True, _where(results))
            self._note_once(key, start, end)
            return results

        def reporting(*arguments: Any) -> list[Concrete]:
            with set_to(self._is_compiled, True):
                return program(*arguments)

        if hasattr(program, "reports_its_work"):
            return reporting
        if not isinstance(program, Program):
            return as_a_whole
        if program.graph is None:  # it came from disk, without its steps
            target = program.schedule.target
            program = graph.derived.get(("with steps", target), Program, graph, target)
        return functools.partial(self._step_by_step, program)

    def _step_by_step(self, program: Any, inputs: Any, sizes: tuple[int, ...], device: str | None) -> list[Concrete]:
        from secant.backends.cpu.listing import captions
        from secant.backends.cpu.runtime.timing import Timings, run_timed

        def note(timings: Timings) -> None:
            named = with_sizes(captions(program.schedule.steps, program.groups), program.graph.scope.assign(sizes))
            keys = [_Key(name, operands, results, True, DEFAULT_DEVICE) for name, operands, results in named]
            self._profile._note(zip(keys, timings.totals), ((keys[i], a, b) for i, a, b in timings.spans))

        return program(inputs, sizes, device, functools.partial(run_timed, note=note))

    def _note_once(self, key: _Key, start: int, end: int) -> None:
        self._profile._note([(key, (1, end - start))], [(key, start, end)])


def _types(values: Sequence[Concrete]) -> tuple[ArrayType, ...]:
    return tuple(value.type for value in values)


def _where(results: Sequence[Concrete]) -> str:
    return next((value.device for value in results if value.device), DEFAULT_DEVICE)


@contextmanager
def profile() -> Iterator[Profile]:
    """Time every kernel that runs inside the `with` block, on any thread. Tracing and compiling are not counted.

    >>> f, x = sc.jit(lambda x: sc.tanh(x @ x + 1)), sc.ones((64, 64))
    >>> with sc.profile() as p:
    ...     y = f(x)
    >>> "matmul, add, tanh" in [kernel.name for kernel in p.kernels]
    True
    """
    found = Profile()
    timer = _Timer(found)
    timers.append(timer.note_work)
    try:
        with observed_by(timer):
            yield found
    finally:
        timers.remove(timer.note_work)
