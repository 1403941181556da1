"""Timing a schedule. A copy of it has a launch after each step that reads the clock, so the runtime knows nothing.

The log is int64: the clock's last reading, how many stamps there have been, then each step's calls and nanoseconds,
then (step, start, end) for as many stamps as it has room for.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from secant.backends.cpu.runtime.entry_point import entry_point
from secant.backends.cpu.runtime.launch import Launch
from secant.backends.cpu.runtime.schedule import Plan, Schedule
from secant.backends.cpu.runtime.steps import HostStep, Step
from secant.backends.cpu.runtime.system_calls import nanoseconds
from secant.backends.llvm.builder import Function, Pointer, Reg
from secant.base.dtypes import int64
from secant.base.weak import WeakKeys
from secant.compiler.views import Buffer

LAST, COUNT, TOTALS = range(3)
MOST_SPANS = 1 << 16  # in one call, which only a loop reaches. The totals count every iteration


class Timings(NamedTuple):
    """Of one call, as `time.perf_counter_ns` counts. Steps are numbered by their place in the schedule."""

    totals: list[list[int]]  # (calls, time) for each step
    spans: list[list[int]]  # (step, start, end)


def _stamp_kernel(fn: Function, arguments: tuple[Pointer, Reg, Reg], task: Reg) -> None:
    """The step -1 only starts the clock."""
    log, step, first_span = arguments
    start, now, count = log[LAST], nanoseconds(fn), log[COUNT]
    log[LAST] = now
    with fn.when(step >= 0):
        total = log + (TOTALS + 2 * step)
        total[0], total[1] = total[0] + 1, total[1] + (now - start)
        with fn.when(count < MOST_SPANS):
            span = log + (first_span + 3 * count)
            span[0], span[1], span[2], log[COUNT] = step, start, now, count + 1


_stamped: WeakKeys[Schedule] = WeakKeys()


def run_timed(schedule: Schedule, plan: Plan, arrays: Sequence[np.ndarray], note: Callable[[Timings], None]) -> None:
    first_span = TOTALS + 2 * len(schedule.steps)
    log = np.empty(first_span + 3 * MOST_SPANS, np.int64)
    log[:first_span] = 0
    if (stamped := _stamped.get(schedule)) is None:
        buffer = Buffer(int64, log.size)
        steps: list[Step] = [Launch(_stamp_kernel, (buffer, -1, first_span), 1, [])]
        for number, step in enumerate(schedule.steps):
            is_work = isinstance(step, Launch | HostStep)
            steps += [step, Launch(_stamp_kernel, (buffer, number, first_span), 1, [])] if is_work else [step]
        places = {**schedule.places, buffer: (len(arrays), 0)}
        stamped = _stamped[schedule] = Schedule(steps, places, schedule.target, schedule.scope, schedule.state)
    plan = stamped.plan(plan.sizes)
    if report := entry_point()(plan.table, plan.new_arena(), *arrays, log):
        raise stamped.failure(report, plan)
    spans = log[first_span : first_span + 3 * log[COUNT]]
    note(Timings(log[TOTALS:first_span].reshape(-1, 2).tolist(), spans.reshape(-1, 3).tolist()))
